// Gated units: one half of the input, activated, times the other.
#include <algorithm>

#include "kernels/elementwise/activation.h"
#include "ops/framework/bounds.h"
#include "ops/framework/indices.h"
#include "ops/framework/rows.h"
#include "ops/npu/activation/operators.h"

namespace foothill::ops::activation {
namespace {

using kernels::Activation;

// The input of a gated unit: two halves along one dimension, of which one is the gate.
class Halves {
 public:
  Halves(const Call& call, const Argument& x, int64_t dim, Activation f, bool gate_first)
      : call_(call), x_(x), f_(f), gate_first_(gate_first) {
    check_least_rank(call, x, 1);
    const ErrorCode code = f == Activation::kSilu ? kOpsParam : kOpsValue;
    call.check(dim >= -x.dim() && dim < x.dim(), code, "dim must be from ", -x.dim(), " to ",
               x.dim() - 1, ", but got ", dim);
    dim_ = dim < 0 ? dim + x.dim() : dim;
    sizes_.assign(x.sym_sizes().begin(), x.sym_sizes().end());
    call.check(sizes_[dim_] % 2 == 0, kOpsParam, x.name, " must have an even size in dimension ",
               dim, ", but got shape ", x.sym_sizes());
    sizes_[dim_] /= 2;
  }

  int64_t dim() const { return dim_; }

  Tensor empty_half() const { return call_.empty(sizes_, x_.scalar_type()); }

  void check_half(const Argument& tensor) const {
    call_.check_like(tensor, sizes_, x_.scalar_type());
  }

  // Also fills `activated`, if it is defined.
  Tensor forward(const Tensor& activated = {}) const {
    Tensor y = empty_half();
    if (x_.is_meta()) return y;
    const kernels::RowShape shape = row_shape(y, dim_);
    const RowView x(x_, dim_);
    kernels::apply_gate(f_, shape, x.rows() + gate_start(shape), x.rows() + linear_start(shape),
                        write(y), write(activated), torch_threads());
    return y;
  }

  Tensor backward(const Argument& dy) const {
    check_half(dy);
    Tensor dx = call_.empty_like(x_);
    if (x_.is_meta()) return dx;
    const kernels::RowShape shape = row_shape(dy, dim_);
    const RowView x(x_, dim_);
    kernels::apply_gate_backward(f_, shape, RowView(dy, dim_).rows(), x.rows() + gate_start(shape),
                                 x.rows() + linear_start(shape),
                                 {write(dx) + gate_start(shape), write(dx) + linear_start(shape)},
                                 torch_threads());
    return dx;
  }

 private:
  int64_t gate_start(kernels::RowShape shape) const { return gate_first_ ? 0 : shape.length; }
  int64_t linear_start(kernels::RowShape shape) const { return gate_first_ ? shape.length : 0; }

  const Call& call_;
  const Tensor& x_;
  Activation f_;
  bool gate_first_;
  int64_t dim_;
  c10::SymDimVector sizes_;  // Of one half.
};

Halves geglu_halves(const Call& call, const Argument& x, int64_t dim, int64_t approximate,
                    bool activate_left) {
  call.check(approximate == 0 || approximate == 1, kOpsValue,
             "approximate must be 0 (erf) or 1 (tanh), but got ", approximate);
  return {call, x, dim, approximate == 0 ? Activation::kErfGelu : Activation::kTanhGelu,
          activate_left};
}

// The groups lie one after another, and may claim more rows than there are.
int64_t rows_in_groups(const Call& call, const Argument& counts, int64_t rows) {
  int64_t used = 0;
  for (const int64_t count : read_indices(call, counts, 0, INT64_MAX)) {
    used += std::min(count, rows - used);
  }
  return used;
}

}  // namespace

Tensor swiglu(const Call& call, const args::Swiglu& a) {
  return Halves(call, a.self, a.dim, Activation::kSilu, /*gate_first=*/true).forward();
}

Tensor swiglu_backward(const Call& call, const args::SwigluBackward& a) {
  return Halves(call, a.self, a.dim, Activation::kSilu, /*gate_first=*/true)
      .backward(a.grad_output);
}

TwoTensors geglu(const Call& call, const args::Geglu& a) {
  const Halves halves = geglu_halves(call, a.self, a.dim, a.approximate, a.activate_left);
  const Tensor activated = halves.empty_half();
  return {halves.forward(activated), activated};
}

Tensor geglu_grad(const Call& call, const args::GegluGrad& a) {
  const Halves halves = geglu_halves(call, a.self, a.dim, a.approximate, a.activate_left);
  halves.check_half(a.gelu);
  return halves.backward(a.grad_output);
}

Tensor gelu_mul(const Call& call, const args::GeluMul& a) {
  const Activation f = a.approximate == "none" ? Activation::kErfGelu : Activation::kTanhGelu;
  return Halves(call, a.input, -1, f, /*gate_first=*/true).forward();
}

Tensor clipped_swiglu(const Call& call, const args::ClippedSwiglu& a) {
  const Halves halves(call, a.x, a.dim, Activation::kSilu, /*gate_first=*/true);
  if (a.group_index.defined()) call.check_shape(a.group_index, {a.group_index.sym_numel()});
  Tensor y = halves.empty_half();
  if (call.is_meta()) return y;
  const auto [rows, length] = row_shape(y, halves.dim());
  const int64_t used = a.group_index.defined() ? rows_in_groups(call, a.group_index, rows) : rows;
  y.view({rows, length}).slice(0, used).zero_();
  const RowView x(a.x, halves.dim());
  using kernels::ClampedSwiglu;
  const ClampedSwiglu form{a.interleaved ? ClampedSwiglu::kInterleaved : ClampedSwiglu::kGateFirst,
                           static_cast<float>(a.limit), static_cast<float>(a.alpha),
                           static_cast<float>(a.bias)};
  kernels::clamped_swiglu(form, {used, length}, x.rows(), write(y), torch_threads());
  return y;
}

}  // namespace foothill::ops::activation
