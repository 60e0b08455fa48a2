// npu_dtype_cast: Tensor.to, and also the formats for which PyTorch has no dtype.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "ops/framework/define.h"
#include "ops/npu/quant/formats.h"
#include "runtime/report/findings.h"

namespace foothill::ops::quant {
namespace {

// Whether the format needs Foothill's codecs.
bool is_foreign(const Format& format) {
  return format.is(Code::kHiFloat8) || format.is(Code::kInt4) || format.is_float4();
}

struct Cast {
  Format from;
  Format to;

  bool is_native() const { return !is_foreign(from) && !is_foreign(to); }
};

Cast check_cast(const Call& call, const Tensor& self, int64_t dtype, OptionalInt input_dtype) {
  const Cast cast{format_in(call, self, "input_dtype", input_dtype),
                  format_named(call, "dtype", dtype)};
  for (const Format& format : {cast.from, cast.to}) {
    if (format.is_float8() || is_foreign(format)) call.require(chips::kNarrowCasts);
  }
  if (call.choose(Kernels::kBoth) == Generation::kAclop) {
    call.refuse_unless(dtype < kFirstAscendNumber, kOpsParam,
                       "with jit_compile on, dtype must be a torch.dtype, but got ", dtype);
  }
  call.check(dtype >= kFirstAscendNumber || !c10::isQIntType(static_cast<at::ScalarType>(dtype)),
             kOpsType, "dtype cannot be one of PyTorch's quantised types");
  call.refuse_unless(!cast.from.is(Code::kInt4), kOpsParam, "input_dtype cannot be int4");
  for (const auto& [narrow, partner] : {std::pair{cast.from, cast.to}, {cast.to, cast.from}}) {
    if (!is_foreign(narrow) || narrow == partner) continue;
    call.check(!c10::isComplexType(partner.storage), kOpsType, narrow.name(),
               " has no complex form");
    call.refuse_unless(
        narrow.is(Code::kInt4) || is_kernel_float(partner.storage), kPtaAcl, narrow.name(),
        " converts only to and from float32, float16 and bfloat16, not ", partner.name());
  }
  return cast;
}

// The values in a native dtype: `wanted`, if they are decoded and the kernel can write it.
Tensor values_of(const Call& call, const Tensor& self, const Format& from, at::ScalarType wanted) {
  if (!is_foreign(from)) return self.scalar_type() == from.storage ? self : self.view(from.storage);
  Tensor values =
      call.empty(unpacked_sizes(call, self, from), is_kernel_float(wanted) ? wanted : at::kFloat);
  if (self.is_meta()) return values;
  const Tensor codes = self.contiguous();
  kernels::decode(read_codes(codes, from), write(values), values.numel(), torch_threads());
  return values;
}

Tensor convert(const Call& call, const Tensor& self, const Cast& cast) {
  Tensor values = values_of(call, self, cast.from, cast.to.storage);
  if (!is_foreign(cast.to)) {
    return values.to(cast.to.storage, /*non_blocking=*/false, /*copy=*/!is_foreign(cast.from));
  }
  Tensor codes = call.empty(packed_sizes(call, values.sym_sizes(), cast.to), cast.to.storage);
  if (self.is_meta()) return codes;
  if (!is_kernel_float(values.scalar_type())) values = values.to(at::kFloat);
  values = (cast.to.is(Code::kInt4) ? values.trunc() : values).contiguous();
  kernels::encode(read(values), write_codes(codes, cast.to), values.numel(), torch_threads());
  return codes;
}

Tensor dtype_cast(const Tensor& self, int64_t dtype, OptionalInt input_dtype) {
  const Call call("npu_dtype_cast", {{"self", self}});
  return convert(call, self, check_cast(call, self, dtype, input_dtype));
}

Tensor dispatch_cast(const Tensor& self, int64_t dtype, OptionalInt input_dtype) {
  static const auto op = find_operator<decltype(dtype_cast)>("npu::npu_dtype_cast");
  return op.call(self, dtype, input_dtype);
}

// Tensor.to has the right derivatives of every order. Codes held in bytes can have none.
Tensor differentiable_cast(const Tensor& self, int64_t dtype, OptionalInt input_dtype) {
  const Call call("npu_dtype_cast", {{"self", self}});
  const Cast cast = check_cast(call, self, dtype, input_dtype);
  if (cast.is_native()) return convert(call, self, cast);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return dispatch_cast(self, dtype, input_dtype);
}

Tensor cast_to_dtype(const Tensor& self, at::ScalarType dtype) {
  return dispatch_cast(self, static_cast<int64_t>(dtype), std::nullopt);
}

Tensor cast_backward(const Tensor& grad, at::ScalarType dtype, OptionalInt grad_dtype,
                     OptionalInt input_dtype) {
  return dispatch_cast(grad, input_dtype.value_or(static_cast<int64_t>(dtype)), grad_dtype);
}

Tensor& cast_into(Tensor& self, const Tensor& src) {
  const Call call("npu_dtype_cast_", {{"self", self}, {"src", src}});
  call.choose(Kernels::kAclopOnly);
  call.check(self.sym_sizes() == src.sym_sizes(), kOpsParam, "src must have the shape of self, ",
             self.sym_sizes(), ", but got ", src.sym_sizes());
  if (self.scalar_type() != src.scalar_type()) return self.copy_(src);
  runtime::record_finding(runtime::FindingKind::kUpstreamDefect, call.op(),
                          "nothing is copied when the dtypes are equal", "Use Tensor.copy_.");
  return self;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(npu, m) {
  m.def("npu_dtype_cast(Tensor self, int dtype, int? input_dtype=None) -> Tensor");
  m.def("_npu_dtype_cast(Tensor self, ScalarType dtype) -> Tensor", cast_to_dtype);
  m.def("npu_dtype_cast_(Tensor(a!) self, Tensor src) -> Tensor(a!)", cast_into);
  m.def(
      "npu_dtype_cast_backward(Tensor grad, ScalarType dtype, int? grad_dtype=None, "
      "int? input_dtype=None) -> Tensor",
      cast_backward);
  m.def("_npu_dtype_cast_backward(Tensor grad, ScalarType dtype) -> Tensor", cast_to_dtype);
  m.impl("npu_dtype_cast", c10::DispatchKey::PrivateUse1, dtype_cast);
  m.impl("npu_dtype_cast", c10::DispatchKey::Meta, dtype_cast);
  m.impl("npu_dtype_cast", c10::DispatchKey::Autograd, differentiable_cast);
}

}  // namespace foothill::ops::quant
