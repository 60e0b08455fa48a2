// torch_npu's small helpers, built from ATen, so that gradients and shapes follow by themselves.
//
// Source: their manual pages in Ascend/op-plugin. Every result is a contiguous copy.
#include <ATen/ATen.h>
#include <torch/library.h>

#include <cmath>
#include <limits>

#include "ops/framework/checks.h"
#include "runtime/machine.h"
#include "runtime/report/findings.h"

namespace foothill::ops {
namespace {

using at::IntArrayRef;

Call begin(std::string_view op, const Tensor& self, Kernels kernels = Kernels::kAclopOnly) {
  Call call(op, {{"self", self}});
  call.choose(kernels);
  return call;
}

Tensor copied(const Tensor& view) {
  return view.clone(at::MemoryFormat::Contiguous);
}

Tensor widened(const Tensor& tensor) {
  return tensor.to(at::promote_types(tensor.scalar_type(), at::kFloat));
}

Tensor& store(std::string_view op, const Tensor& self, const Tensor& result, Tensor& out) {
  const Call call(op, {{"self", self}});
  Out checked(call, "out", out, result.sizes(), result.scalar_type());
  checked.dense().copy_(result);
  return checked.commit();
}

// A size of -1 reaches to the end.
Tensor slice(const Tensor& self, IntArrayRef offsets, IntArrayRef size) {
  const Call call = begin("npu_slice", self);
  call.check(std::ssize(offsets) == self.dim() && std::ssize(size) == self.dim(), kOpsParam,
             "offsets and size must have an entry for each of the ", self.dim(),
             " dimensions, but got ", offsets, " and ", size);
  Tensor view = self;
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    call.check(offsets[dim] >= 0 && offsets[dim] <= self.sym_size(dim) && size[dim] >= -1 &&
                   size[dim] <= self.sym_size(dim) - offsets[dim],
               kOpsValue, "offsets ", offsets, " and size ", size, " must lie within ",
               self.sym_sizes());
    view = view.narrow_symint(dim, offsets[dim],
                              size[dim] == -1 ? self.sym_size(dim) - offsets[dim] : size[dim]);
  }
  return copied(view);
}

// Python's view[start:stop:step] along `dim`, where the step may be negative.
Tensor python_slice(const Tensor& view, int64_t dim, std::optional<int64_t> start,
                    std::optional<int64_t> stop, int64_t step) {
  if (step > 0) return view.slice(dim, start, stop, step);
  // Index i is index -1 - i of the reversed tensor, whatever its sign.
  const auto mirrored = [](std::optional<int64_t> i) { return i ? std::optional(~*i) : i; };
  const int64_t forward = -std::max(step, -std::numeric_limits<int64_t>::max());
  return view.flip(dim).slice(dim, mirrored(start), mirrored(stop), forward);
}

// Entry i is begin[i]:end[i]:strides[i] of a Python subscript. Bit i of a mask leaves out its begin
// or its end, or makes it `...`, None or the single index begin[i].
Tensor indexing(const Tensor& self, IntArrayRef first, IntArrayRef end, IntArrayRef strides,
                int64_t begin_mask, int64_t end_mask, int64_t ellipsis_mask, int64_t new_axis_mask,
                int64_t shrink_axis_mask) {
  const Call call = begin("npu_indexing", self, Kernels::kBoth);
  const int64_t entries = std::ssize(first);
  call.check(std::ssize(end) == entries && std::ssize(strides) == entries && entries < 64,
             kOpsParam, "begin, end and strides must have the same length, but got ", first, ", ",
             end, " and ", strides);
  const auto is_set = [](int64_t mask, int64_t i) { return (mask >> i & 1) != 0; };
  int64_t indexed = 0;
  int64_t ellipses = 0;
  for (int64_t i = 0; i < entries; ++i) {
    ellipses += is_set(ellipsis_mask, i);
    indexed += !is_set(ellipsis_mask | new_axis_mask, i);
  }
  call.check(ellipses <= 1, kOpsValue, "ellipsis_mask may have one bit set, but got ",
             ellipsis_mask);
  call.check(indexed <= self.dim(), kOpsParam, indexed, " dimensions are indexed, but self has ",
             self.dim());

  Tensor view = self;
  for (int64_t i = 0, dim = 0; i < entries; ++i) {
    const auto unless = [&](int64_t mask, int64_t bound) {
      return is_set(mask, i) ? std::nullopt : std::optional(bound);
    };
    if (is_set(ellipsis_mask, i)) {
      dim += self.dim() - indexed;
    } else if (is_set(new_axis_mask, i)) {
      view = view.unsqueeze(dim++);
    } else if (is_set(shrink_axis_mask, i)) {
      view = view.select(dim, first[i]);
    } else {
      call.check(strides[i] != 0, kOpsValue, "a stride cannot be 0, but got ", strides);
      view = python_slice(view, dim++, unless(begin_mask, first[i]), unless(end_mask, end[i]),
                          strides[i]);
    }
  }
  return copied(view);
}

// `require_contiguous` only says whether the card copies its input first.
Tensor transpose(const Tensor& self, IntArrayRef perm, bool /*require_contiguous*/) {
  begin("npu_transpose", self);
  return copied(self.permute(perm));
}

Tensor confusion_transpose(const Tensor& self, IntArrayRef perm, IntArrayRef shape,
                           bool transpose_first) {
  begin("npu_confusion_transpose", self, Kernels::kBoth);
  return transpose_first ? copied(self.permute(perm)).view(shape)
                         : copied(self.reshape(shape).permute(perm));
}

Tensor broadcast(const Tensor& self, IntArrayRef size) {
  begin("npu_broadcast", self);
  return copied(self.expand(size));
}

// Zeros before and after each dimension, first dimension first: the reverse of F.pad's order.
Tensor pad(const Tensor& input, IntArrayRef paddings) {
  const Call call = begin("npu_pad", input);
  call.check(std::ssize(paddings) == 2 * input.dim(), kOpsParam, "paddings must have two entries ",
             "for each of the ", input.dim(), " dimensions, but got ", paddings);
  call.check(std::ranges::all_of(paddings, [](int64_t amount) { return amount >= 0; }), kOpsValue,
             "paddings cannot be negative, but got ", paddings);
  c10::DimVector last_first;
  for (int64_t dim = input.dim() - 1; dim >= 0; --dim) {
    last_first.append({paddings[2 * dim], paddings[2 * dim + 1]});
  }
  return at::constant_pad_nd(input, last_first).contiguous();
}

// `axis` is the argument that torch_npu calls num_classes. A class outside the depth is all off.
Tensor one_hot(const Tensor& self, int64_t axis, int64_t depth, const at::Scalar& on_value,
               const at::Scalar& off_value) {
  const Call call = begin("npu_one_hot", self, Kernels::kBoth);
  call.check(at::isIntegralType(self.scalar_type(), /*includeBool=*/false), kOpsType,
             "self must hold integers, but got ", dtype_name(self.scalar_type()));
  call.check(depth >= 0, kOpsValue, "depth cannot be negative, but got ", depth);
  call.check(axis >= -self.dim() - 1 && axis <= self.dim(), kOpsValue,
             "num_classes is the axis to fill, from ", -self.dim() - 1, " to ", self.dim(),
             ", but got ", axis);
  const Tensor classes = at::arange(depth, self.options().dtype(at::kLong));
  const Tensor is_on = (self.unsqueeze(-1) == classes).movedim(-1, axis);
  return at::full_symint(is_on.sym_sizes(), off_value, self.options().dtype(at::kFloat))
      .masked_fill_(is_on, on_value);
}

Tensor sort_values(const Tensor& self, int64_t dim, bool descending) {
  const Call call = begin("npu_sort_v2", self);
  call.require_arithmetic(self.scalar_type());
  if (at::maybe_wrap_dim(dim, self.dim()) < self.dim() - 1) {
    runtime::record_finding(runtime::FindingKind::kUndocumentedDtype, call.op(),
                            "only the last dimension is documented", "Use torch.sort.");
  }
  return std::get<0>(self.sort(dim, descending)).contiguous();
}

template <bool kLargest>
std::tuple<Tensor, Tensor> extreme(const Tensor& self, int64_t dim, bool keepdim) {
  begin(kLargest ? "npu_max" : "npu_min", self).require_arithmetic(self.scalar_type());
  const auto [values, indices] = kLargest ? self.max(dim, keepdim) : self.min(dim, keepdim);
  return {values, indices.to(at::kInt)};
}

void check_linear(const Call& call, const Tensor& input, const Tensor& weight) {
  call.choose(Kernels::kBoth);
  call.check(input.dim() == 2 && weight.dim() == 2 && input.sym_size(1) == weight.sym_size(1),
             kOpsParam, "input and weight must be [M, K] and [N, K], but have shapes ",
             input.sym_sizes(), " and ", weight.sym_sizes());
  call.check_dtype("input", input, {at::kFloat, at::kHalf, at::kBFloat16, at::kInt, at::kChar});
  call.check_dtype("weight", weight, {input.scalar_type()});
  call.refuse_unless(input.scalar_type() != at::kBFloat16, kPtaAcl,
                     "input must be float32, float16, int32 or int8, but got bfloat16");
}

// Integers wrap around in the input's dtype.
Tensor linear(const Tensor& input, const Tensor& weight, const OptionalTensor& optional_bias) {
  const Tensor bias = optional_bias.value_or(Tensor());
  const Call call("npu_linear", {{"input", input}, {"weight", weight}, {"bias", bias}});
  check_linear(call, input, weight);
  if (!bias.defined()) return at::mm(input, weight.t());
  call.check_dtype("bias", bias, {input.is_floating_point() ? input.scalar_type() : at::kInt});
  check_shape(call, "bias", bias, {weight.sym_size(0)});
  return at::addmm(bias.to(input.scalar_type()), input, weight.t());
}

std::tuple<Tensor, Tensor> linear_backward(const Tensor& grad, const Tensor& input,
                                           const Tensor& weight) {
  const Call call("npu_linear_backward", {{"grad", grad}, {"input", input}, {"weight", weight}});
  check_linear(call, input, weight);
  call.check_dtype("grad", grad, {input.scalar_type()});
  check_shape(call, "grad", grad, {input.sym_size(0), weight.sym_size(0)});
  return {at::mm(grad, weight), at::mm(grad.t(), input)};
}

// torch.renorm scales each slice x whose norm n exceeds maxnorm by s = maxnorm / (n + 1e-7). The
// gradient of such a slice is s (g - dn/dx <g, x> / (n + 1e-7)).
Tensor renorm_backward(const Tensor& grad, const Tensor& self, const at::Scalar& power, int64_t dim,
                       const at::Scalar& maxnorm) {
  const Call call("npu_renorm_backward", {{"grad", grad}, {"self", self}});
  call.choose(Kernels::kAclnnOnly);
  call.check_dtype("self", self, {at::kFloat, at::kHalf, at::kBFloat16, at::kDouble});
  call.require_arithmetic(self.scalar_type());
  call.check(self.dim() >= 2 && grad.sym_sizes() == self.sym_sizes(), kOpsParam,
             "grad and self must have one shape of at least two dimensions, but got ",
             grad.sym_sizes(), " and ", self.sym_sizes());
  const double p = power.toDouble();
  call.check(p > 0 && maxnorm.toDouble() >= 0, kOpsValue,
             "p must be positive and maxnorm not negative, but got ", p, " and ",
             maxnorm.toDouble());
  c10::DimVector others;
  for (int64_t i = 0; i < self.dim(); ++i) {
    if (i != at::maybe_wrap_dim(dim, self.dim())) others.push_back(i);
  }
  const Tensor x = widened(self);
  const Tensor g = grad.to(x.scalar_type());
  const Tensor norm = at::linalg_vector_norm(x, p, others, /*keepdim=*/true);
  const Tensor share = x.abs() / norm;
  const Tensor slope = std::isinf(p) ? (share == 1) / (share == 1).sum(others, /*keepdim=*/true)
                                     : share.pow(p - 1).masked_fill(x == 0, 0);
  const Tensor inverse = (norm + 1e-7).reciprocal();
  const Tensor along = (g * x).sum(others, /*keepdim=*/true);
  const Tensor scaled = (g - x.sign() * slope * along * inverse) * inverse * maxnorm;
  return at::where(norm > maxnorm, scaled, g).to(self.scalar_type());
}

// Each channel's sum and sum of squares. `eps` has no part in either.
std::tuple<Tensor, Tensor> batch_norm_reduce(const Tensor& input, double /*eps*/) {
  const Call call = begin("batch_norm_reduce", input, Kernels::kBoth);
  call.check_dtype("input", input, {at::kFloat, at::kHalf, at::kBFloat16});
  call.require_arithmetic(input.scalar_type());
  call.check(input.dim() >= 2, kOpsParam, "input must be [batch, channels, ...], but got ",
             input.sym_sizes());
  const Tensor rows = widened(input).transpose(0, 1).flatten(1);
  return {rows.sum(1), rows.square().sum(1)};
}

// The overflow status is eight numbers, of which the first is the flag.
Tensor float_status(std::string_view op, const Tensor& self, int64_t mode, at::ScalarType dtype) {
  const Call call = begin(op, self);
  if (mode != 0) runtime::not_implemented(c10::str(op, " with mode ", mode));
  return call.empty({8}, dtype).zero_();
}

Tensor get_float_status(const Tensor& self, int64_t mode) {
  Tensor status = float_status("npu_get_float_status", self, mode, at::kInt);
  if (!self.is_meta() && runtime::overflow_flag(self.device().index())) status[0].fill_(1);
  return status;
}

Tensor clear_float_status(const Tensor& self, int64_t mode) {
  Tensor status = float_status("npu_clear_float_status", self, mode, at::kFloat);
  if (!self.is_meta()) runtime::take_overflow_flag(self.device().index());
  return status;
}

// Defines `name` and `name.out`, which differ only in where the result goes.
template <auto kOperator, class... Rest>
void define_with_out(torch::Library& m, const std::string& name, const std::string& arguments,
                     Tensor (* /*signature*/)(const Tensor&, Rest...)) {
  static const std::string op = name;
  m.def((name + "(" + arguments + ") -> Tensor").c_str(), kOperator);
  m.def((name + ".out(" + arguments + ", *, Tensor(a!) out) -> Tensor(a!)").c_str(),
        torch::dispatch(c10::DispatchKey::PrivateUse1,
                        [](const Tensor& self, Rest... rest, Tensor& out) -> Tensor& {
                          const c10::AutoGradMode no_gradient(false);
                          return store(op, self, kOperator(self, rest...), out);
                        }));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(npu, m) {
  define_with_out<slice>(m, "npu_slice", "Tensor self, int[] offsets, int[] size", slice);
  define_with_out<indexing>(
      m, "npu_indexing",
      "Tensor self, int[] begin, int[] end, int[] strides, int begin_mask=0, int end_mask=0, "
      "int ellipsis_mask=0, int new_axis_mask=0, int shrink_axis_mask=0",
      indexing);
  define_with_out<transpose>(m, "npu_transpose",
                             "Tensor self, int[] perm, bool require_contiguous=True", transpose);
  define_with_out<broadcast>(m, "npu_broadcast", "Tensor self, int[] size", broadcast);
  define_with_out<sort_values>(m, "npu_sort_v2", "Tensor self, int dim=-1, bool descending=False",
                               sort_values);
  m.def(
      "npu_confusion_transpose(Tensor self, int[] perm, int[] shape, bool transpose_first) -> "
      "Tensor",
      confusion_transpose);
  m.def("npu_pad(Tensor input, int[] paddings) -> Tensor", pad);
  m.def(
      "npu_one_hot(Tensor self, int num_classes=-1, int depth=1, Scalar on_value=1, "
      "Scalar off_value=0) -> Tensor",
      one_hot);
  m.def("npu_max.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
        extreme<true>);
  m.def("npu_min.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
        extreme<false>);
  m.def("npu_linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", linear);
  m.def("npu_linear_backward(Tensor grad, Tensor input, Tensor weight) -> (Tensor, Tensor)",
        linear_backward);
  m.def(
      "npu_renorm_backward(Tensor grad, Tensor self, Scalar p, int dim, Scalar maxnorm) -> Tensor",
      renorm_backward);
  m.def("batch_norm_reduce(Tensor input, float eps) -> (Tensor, Tensor)", batch_norm_reduce);
  m.def("npu_alloc_float_status(Tensor self) -> Tensor", [](const Tensor& self) {
    return float_status("npu_alloc_float_status", self, 0, at::kFloat);
  });
  m.def("npu_get_float_status(Tensor self, int mode=0) -> Tensor", get_float_status);
  m.def("npu_clear_float_status(Tensor self, int mode=0) -> Tensor", clear_float_status);
}

}  // namespace foothill::ops
