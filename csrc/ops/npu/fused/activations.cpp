// SiLU and the GELUs, and the gated units built on them.
//
// Source: their manual pages in Ascend/op-plugin. A backward operator that is handed a forward
// result recomputes it from the input instead, which saves a rounding and a read.
#include "kernels/elementwise/activation.h"
#include "ops/framework/gradient.h"
#include "ops/framework/operands.h"

namespace foothill::ops::fused {
namespace {

using kernels::Activation;

// Rows as long as the strides allow. Copying beats rows of a few elements.
int64_t first_pointwise_dim(const Call& call, const Tensor& x) {
  int64_t first = 0;
  for (const Argument& input : call.inputs())
    first = std::max(first, contiguous_from(*input.tensor));
  return row_shape(x, first).length < 16 ? 0 : first;
}

Tensor activate(const Call& call, Activation f, Kernels generations, const Tensor& x) {
  call.require(chips::kFusedPointwise);
  call.choose(generations);
  check_input(call, "self", x);
  Tensor y = result_like(call, x);
  if (x.is_meta()) return y;
  const int64_t first = first_pointwise_dim(call, x);
  kernels::activate(f, row_shape(x, first), RowView(x, first).rows(), write(y), torch_threads());
  return y;
}

// Every tensor of the call must be like x.
Tensor activate_backward(const Call& call, Activation f, Kernels generations, const Tensor& dy,
                         const Tensor& x) {
  call.require(chips::kFusedPointwise);
  call.choose(generations);
  check_input(call, "the input", x);
  check_given(call, "the gradient", dy);
  for (const auto& [name, tensor] : call.inputs()) {
    check_like(call, name, *tensor, x.sym_sizes(), x.scalar_type());
  }
  Tensor dx = result_like(call, x);
  if (x.is_meta()) return dx;
  const int64_t first = first_pointwise_dim(call, x);
  kernels::activate_backward(f, row_shape(x, first), RowView(dy, first).rows(),
                             RowView(x, first).rows(), write(dx), torch_threads());
  return dx;
}

void refuse_bfloat16(const Call& call, const Tensor& x) {
  call.refuse_unless(x.scalar_type() != at::kBFloat16, kOpsType,
                     "the input must be float32 or float16, but got bfloat16");
}

Activation gelu_named(const Call& call, std::string_view approximate) {
  call.check(approximate == "none" || approximate == "tanh", kOpsParam,
             "approximate must be none or tanh, but got ", approximate);
  return approximate == "none" ? Activation::kErfGelu : Activation::kTanhGelu;
}

Tensor gelu(const Tensor& x, std::string_view approximate) {
  const Call call("npu_gelu", {{"self", x}});
  return activate(call, gelu_named(call, approximate), Kernels::kAclnnOnly, x);
}

Tensor gelu_backward(const Tensor& dy, const Tensor& x, std::string_view approximate) {
  const Call call("npu_gelu_backward", {{"self", x}, {"grad_output", dy}});
  return activate_backward(call, gelu_named(call, approximate), Kernels::kAclnnOnly, dy, x);
}

Tensor gelu_with_autograd(const Tensor& x, std::string_view approximate) {
  Tensor y = below_autograd<gelu>("npu::npu_gelu", x, approximate);
  set_backward(y, x, {"npu::npu_gelu_backward", x, {approximate}});
  return y;
}

Tensor fast_gelu(const Tensor& x) {
  return activate(Call("npu_fast_gelu", {{"self", x}}), Activation::kFastGelu, Kernels::kBoth, x);
}

Tensor older_fast_gelu(const Tensor& x) {
  const Call call("fast_gelu", {{"self", x}});
  refuse_bfloat16(call, x);
  return activate(call, Activation::kFastGelu, Kernels::kBoth, x);
}

Tensor fast_gelu_backward(const Tensor& dy, const Tensor& x) {
  const Call call("npu_fast_gelu_backward", {{"self", x}, {"grad", dy}});
  return activate_backward(call, Activation::kFastGelu, Kernels::kBoth, dy, x);
}

template <auto kFunction>
Tensor fast_gelu_with_autograd(const Tensor& x) {
  Tensor y = below_autograd<kFunction>(
      kFunction == &fast_gelu ? "npu::npu_fast_gelu" : "npu::fast_gelu", x);
  set_backward(y, x, {"npu::npu_fast_gelu_backward", x});
  return y;
}

Tensor silu(const Tensor& x) {
  const Call call("npu_silu", {{"self", x}});
  refuse_bfloat16(call, x);
  return activate(call, Activation::kSilu, Kernels::kAclopOnly, x);
}

Tensor silu_backward(const Tensor& dy, const Tensor& x, const Tensor& y) {
  const Call call("npu_silu_backward", {{"x0", x}, {"grad_output", dy}, {"x1", y}});
  check_given(call, "x1", y);
  refuse_bfloat16(call, y);
  return activate_backward(call, Activation::kSilu, Kernels::kAclopOnly, dy, x);
}

Tensor silu_with_autograd(const Tensor& x) {
  Tensor y = below_autograd<silu>("npu::npu_silu", x);
  set_backward(y, x, {"npu::npu_silu_backward", {x, y}});
  return y;
}

// Backward needs the values that are overwritten.
Tensor& silu_in_place(Tensor& x) {
  static const auto op = find_operator<decltype(silu)>("npu::npu_silu");
  return x.copy_(op.call(needs_gradient(x) ? x.clone() : x));
}

// The input of a gated unit: two halves along one dimension, of which one is the gate.
class Halves {
 public:
  Halves(const Call& call, const Tensor& x, int64_t dim, Activation f, bool gate_first)
      : call_(call), x_(x), f_(f), gate_first_(gate_first) {
    call.require(chips::kGatedActivations);
    call.choose(Kernels::kAclnnOnly);
    check_input(call, "self", x);
    call.check(x.dim() > 0, kOpsParam, "self must have at least 1 dimension, but got 0");
    call.check(dim >= -x.dim() && dim < x.dim(), kOpsValue, "dim must be from ", -x.dim(), " to ",
               x.dim() - 1, ", but got ", dim);
    dim_ = dim < 0 ? dim + x.dim() : dim;
    sizes_.assign(x.sym_sizes().begin(), x.sym_sizes().end());
    call.check(sizes_[dim_] % 2 == 0, kOpsParam, "self must have an even size in dimension ", dim,
               ", but got shape ", x.sym_sizes());
    sizes_[dim_] /= 2;
  }

  Tensor empty_half() const { return call_.empty(sizes_, x_.scalar_type()); }

  void check_half(std::string_view name, const Tensor& tensor) const {
    check_like(call_, name, tensor, sizes_, x_.scalar_type());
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

  Tensor backward(const Tensor& dy) const {
    check_half("grad_output", dy);
    Tensor dx = result_like(call_, x_);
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

Halves swiglu_halves(const Call& call, const Tensor& x, int64_t dim) {
  Halves halves(call, x, dim, Activation::kSilu, /*gate_first=*/true);
  refuse_empty(call, "self", x);
  return halves;
}

Tensor swiglu(const Tensor& x, int64_t dim) {
  const Call call("npu_swiglu", {{"self", x}});
  return swiglu_halves(call, x, dim).forward();
}

Tensor swiglu_backward(const Tensor& dy, const Tensor& x, int64_t dim) {
  const Call call("npu_swiglu_backward", {{"self", x}, {"grad_output", dy}});
  return swiglu_halves(call, x, dim).backward(dy);
}

Tensor swiglu_with_autograd(const Tensor& x, int64_t dim) {
  Tensor y = below_autograd<swiglu>("npu::npu_swiglu", x, dim);
  set_backward(y, x, {"npu::npu_swiglu_backward", x, {dim}});
  return y;
}

Halves geglu_halves(const Call& call, const Tensor& x, int64_t dim, int64_t approximate,
                    bool activate_left) {
  call.check(approximate == 0 || approximate == 1, kOpsValue,
             "approximate must be 0 (erf) or 1 (tanh), but got ", approximate);
  return {call, x, dim, approximate == 0 ? Activation::kErfGelu : Activation::kTanhGelu,
          activate_left};
}

TwoTensors geglu(const Tensor& x, int64_t dim, int64_t approximate, bool activate_left) {
  const Call call("npu_geglu", {{"self", x}});
  const Halves halves = geglu_halves(call, x, dim, approximate, activate_left);
  const Tensor activated = halves.empty_half();
  return {halves.forward(activated), activated};
}

Tensor geglu_grad(const Tensor& dy, const Tensor& x, const Tensor& activated, int64_t dim,
                  int64_t approximate, bool activate_left) {
  const Call call("npu_geglu_grad", {{"self", x}, {"grad_output", dy}, {"gelu", activated}});
  const Halves halves = geglu_halves(call, x, dim, approximate, activate_left);
  halves.check_half("gelu", activated);
  return halves.backward(dy);
}

TwoTensors geglu_with_autograd(const Tensor& x, int64_t dim, int64_t approximate,
                               bool activate_left) {
  const auto [y, activated] =
      below_autograd<geglu>("npu::npu_geglu", x, dim, approximate, activate_left);
  set_backward(y, x, {"npu::npu_geglu_grad", {x, activated}, {dim, approximate, activate_left}});
  return {y, activated};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(npu, m) {
  define_with_gradient<gelu, gelu_with_autograd>(
      m, "npu_gelu(Tensor self, *, str approximate='none') -> Tensor");
  define_for_inference<gelu_backward>(
      m, "npu_gelu_backward(Tensor grad_output, Tensor self, *, str approximate='none') -> Tensor");
  define_with_gradient<fast_gelu, fast_gelu_with_autograd<fast_gelu>>(
      m, "npu_fast_gelu(Tensor self) -> Tensor");
  define_with_gradient<older_fast_gelu, fast_gelu_with_autograd<older_fast_gelu>>(
      m, "fast_gelu(Tensor self) -> Tensor");
  define_for_inference<fast_gelu_backward>(
      m, "npu_fast_gelu_backward(Tensor grad, Tensor self) -> Tensor");
  define_with_gradient<silu, silu_with_autograd>(m, "npu_silu(Tensor self) -> Tensor");
  m.def("npu_silu_(Tensor(a!) self) -> Tensor(a!)", silu_in_place);
  define_for_inference<silu_backward>(
      m, "npu_silu_backward(Tensor grad_output, Tensor x0, Tensor x1) -> Tensor");
  define_with_gradient<swiglu, swiglu_with_autograd>(
      m, "npu_swiglu(Tensor self, int dim=-1) -> Tensor");
  define_for_inference<swiglu_backward>(
      m, "npu_swiglu_backward(Tensor grad_output, Tensor self, int dim=-1) -> Tensor");
  define_with_gradient<geglu, geglu_with_autograd>(
      m,
      "npu_geglu(Tensor self, int dim=-1, int approximate=1, bool activate_left=False) -> (Tensor, "
      "Tensor)");
  define_for_inference<geglu_grad>(
      m,
      "npu_geglu_grad(Tensor grad_output, Tensor self, Tensor gelu, int dim=-1, int approximate=1, "
      "bool activate_left=False) -> Tensor");
}

}  // namespace foothill::ops::fused
