// npu_dtype_cast: Tensor.to, and also the encodings for which PyTorch has no dtype.
#include <ATen/ops/zeros_like.h>

#include "chips/rules/quantize.h"
#include "ops/framework/block_scales.h"
#include "ops/npu/quant/operators.h"

namespace foothill::ops::quant {
namespace {

// Whether it needs Foothill's codecs.
bool is_foreign(const Encoding& encoding) {
  return encoding.is(Code::kHiFloat8) || encoding.is(Code::kInt4) || encoding.is_float4();
}

// A float6 type has the mantissa of a float8 type and the lowest of its exponents. So its codes are
// those of value * unit in that type, with the sign in bit 5.
struct Float6 {
  at::ScalarType float8;
  float unit;
  float largest;
};

std::optional<Float6> float6_named(std::optional<int64_t> number) {
  if (number == 294) return Float6{at::kFloat8_e5m2, 0x1p-12F, 28};     // float6_e3m2
  if (number == 295) return Float6{at::kFloat8_e4m3fn, 0x1p-6F, 7.5F};  // float6_e2m3
  return std::nullopt;
}

Tensor from_float6(const Call& call, const Tensor& codes, const Float6& type) {
  call.check_dtype({"self", codes}, {at::kByte, at::kChar});
  if (call.is_meta()) return call.empty(codes.sym_sizes(), at::kFloat);
  const Tensor bytes = codes.view(at::kByte);
  const Tensor widened = bytes.bitwise_and(31).add_(bytes.bitwise_and(32), 4);
  return decoded(call, widened, encoding_of(type.float8)).div_(type.unit);
}

Tensor to_float6(const Call& call, const Tensor& values, const Float6& type) {
  if (call.is_meta()) return call.empty(values.sym_sizes(), at::kByte);
  const Tensor scaled = values.nan_to_num(0).clamp_(-type.largest, type.largest).mul_(type.unit);
  const Tensor bytes = encoded(call, scaled, encoding_of(type.float8)).view(at::kByte);
  return bytes.bitwise_and(31).add_(bytes.ge(128), 32);
}

struct Cast {
  Encoding from;
  Encoding to;
  int64_t dtype;  // The number that named `to`.
  // Where one of these is present, float32 stands for it above.
  std::optional<Float6> from_float6 = {};
  std::optional<Float6> to_float6 = {};
};

Cast cast_of(const Call& call, const args::DtypeCast& a) {
  const std::optional<Float6> from = float6_named(a.input_dtype);
  const std::optional<Float6> to = float6_named(a.dtype);
  return {from ? encoding_of(at::kFloat) : encoding_in(call, a.self, "input_dtype", a.input_dtype),
          to ? encoding_of(at::kFloat) : encoding_named(call, "dtype", a.dtype), a.dtype, from, to};
}

Cast cast_of(const Call& call, const args::DtypeCastBackward& a) {
  const int64_t dtype = a.input_dtype.value_or(static_cast<int64_t>(a.dtype));
  return {encoding_in(call, a.grad, "grad_dtype", a.grad_dtype),
          encoding_named(call, "input_dtype", dtype), dtype};
}

Cast cast_of(const args::PlainCast& a) {
  return {encoding_of(a.self.scalar_type()), encoding_of(a.dtype), static_cast<int64_t>(a.dtype)};
}

void check_cast(const Call& call, const Cast& cast) {
  const int64_t dtype = cast.dtype;
  call.refuse_unless(!cast.from_float6 && !cast.to_float6, chips::rules::kNpuCastNarrowFormats,
                     "float6");
  for (const Encoding& encoding : {cast.from, cast.to}) {
    call.refuse_unless(!encoding.is_float8() && !is_foreign(encoding),
                       chips::rules::kNpuCastNarrowFormats, encoding.name());
  }
  call.check(dtype >= kFirstAscendNumber || !c10::isQIntType(static_cast<at::ScalarType>(dtype)),
             kOpsType, "dtype cannot be one of PyTorch's quantised types");
  call.refuse_unless(!cast.from.is(Code::kInt4), chips::rules::kNpuCastFromInt4);
  for (const auto& [narrow, partner] : {std::pair{cast.from, cast.to}, {cast.to, cast.from}}) {
    if (!is_foreign(narrow) || narrow == partner) continue;
    call.check(!c10::isComplexType(partner.storage), kOpsType, narrow.name(),
               " has no complex form");
    call.refuse_unless(narrow.is(Code::kInt4) || is_kernel_float(partner.storage),
                       chips::rules::kNpuCastNarrowPartner, partner.name());
  }
}

// The values in a native dtype: `wanted`, if they are decoded and the kernel can write it.
Tensor values_of(const Call& call, const Tensor& self, const Encoding& from,
                 at::ScalarType wanted) {
  if (!is_foreign(from)) return self.scalar_type() == from.storage ? self : self.view(from.storage);
  Tensor values =
      call.empty(unpacked_sizes(call, self, from), is_kernel_float(wanted) ? wanted : at::kFloat);
  if (call.is_meta()) return values;
  const Tensor codes = self.contiguous();
  kernels::decode(read_codes(codes, from), write(values), values.numel(), torch_threads());
  return values;
}

Tensor convert(const Call& call, const Tensor& self, const Cast& cast) {
  check_cast(call, cast);
  Tensor values = cast.from_float6 ? from_float6(call, self, *cast.from_float6)
                                   : values_of(call, self, cast.from, cast.to.storage);
  if (cast.to_float6) return to_float6(call, values.to(at::kFloat), *cast.to_float6);
  if (!is_foreign(cast.to)) {
    return values.to(cast.to.storage, /*non_blocking=*/false, /*copy=*/!is_foreign(cast.from));
  }
  Tensor codes = call.empty(packed_sizes(call, values.sym_sizes(), cast.to), cast.to.storage);
  if (call.is_meta()) return codes;
  if (!is_kernel_float(values.scalar_type())) values = values.to(at::kFloat);
  values = (cast.to.is(Code::kInt4) ? values.trunc() : values).contiguous();
  kernels::encode(read(values), write_codes(codes, cast.to), values.numel(), torch_threads());
  return codes;
}

// Codes, and bytes that are read as another dtype, have no derivative.
Stack with_gradient_if_plain(const Call& call, const Tensor& self, const Cast& cast,
                             const Next& next) {
  const bool plain = !is_foreign(cast.from) && !is_foreign(cast.to) && !cast.to_float6 &&
                     cast.from.storage == self.scalar_type();
  if (plain || !needs_gradient(self)) return next.proceed();
  Stack arguments = next.arguments.vec();
  arguments[0] = self.detach();
  return call_operator(c10::str("npu::", call.op()).c_str(), std::move(arguments));
}

}  // namespace

Tensor dtype_cast(const Call& call, const args::DtypeCast& a) {
  return convert(call, a.self, cast_of(call, a));
}

Stack dtype_cast_front(const Call& call, const args::DtypeCast& a, const Next& next) {
  return with_gradient_if_plain(call, a.self, cast_of(call, a), next);
}

Tensor dtype_cast_backward(const Call& call, const args::DtypeCastBackward& a) {
  return convert(call, a.grad, cast_of(call, a));
}

Stack dtype_cast_backward_front(const Call& call, const args::DtypeCastBackward& a,
                                const Next& next) {
  return with_gradient_if_plain(call, a.grad, cast_of(call, a), next);
}

Tensor plain_cast(const Call& call, const args::PlainCast& a) {
  return convert(call, a.self, cast_of(a));
}

Stack plain_cast_front(const Call& call, const args::PlainCast& a, const Next& next) {
  return with_gradient_if_plain(call, a.self, cast_of(a), next);
}

void dtype_cast_in_place(const Call& call, const args::DtypeCastInPlace& a) {
  call.check_shape(a.src, a.self.sym_sizes());
  if (a.self.scalar_type() != a.src.scalar_type()) a.self.copy_(a.src);
}

TwoTensors dtype_cast_in_place_backward(const Call& /*call*/,
                                        const args::DtypeCastInPlaceBackward& a) {
  const Tensor zeros = at::zeros_like(a.grad);
  if (a.grad.scalar_type() == a.src_dtype) return {a.grad.clone(), zeros};
  return {zeros, a.grad.to(a.src_dtype)};
}

}  // namespace foothill::ops::quant
