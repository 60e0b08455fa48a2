// The signs of gradients as bits, for 1-bit Adam. The first value is a byte's lowest bit.
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>

#include "ops/npu/optimizer/operators.h"

namespace foothill::ops::optimizer {
namespace {

void check_rows(const Call& call, const Argument& flat, const c10::SymInt& count, int64_t rows) {
  call.check(flat.dim() == 1, kOpsParam, flat.name, " must have 1 dimension, but has shape ",
             flat.sym_sizes());
  call.check(rows > 0 && count % rows == 0, kOpsParam,
             "size must be positive and divide the result's ", count, " elements, but got ", rows);
}

Tensor bit_places(const Call& call) {
  return at::arange(8, at::device(call.device()).dtype(at::kByte));
}

}  // namespace

Tensor sign_bits_pack(const Call& call, const args::SignBitsPack& a) {
  const c10::SymInt bytes = (a.self.sym_numel() + 7) / 8;
  check_rows(call, a.self, bytes, a.size);
  Tensor packed = call.empty(c10::SymIntArrayRef({a.size, bytes / a.size}), at::kByte);
  if (call.is_meta() || packed.numel() == 0) return packed;

  const int64_t padding = 8 * packed.numel() - a.self.numel();
  const Tensor bits = at::constant_pad_nd(a.self.lt(0).logical_not_().to(at::kByte), {0, padding});
  const Tensor placed = bits.view({a.size, -1, 8}).bitwise_left_shift(bit_places(call));
  return packed.copy_(placed.sum(-1, false, at::kByte));
}

Tensor sign_bits_unpack(const Call& call, const args::SignBitsUnpack& a) {
  const c10::SymInt count = a.input.sym_numel() * 8;
  check_rows(call, a.input, count, a.size);
  call.check(a.dtype == at::kFloat || a.dtype == at::kHalf, kOpsType,
             "dtype must be float32 or float16, but got ", dtype_name(a.dtype));
  Tensor signs = call.empty(c10::SymIntArrayRef({a.size, count / a.size}), a.dtype);
  if (call.is_meta()) return signs;

  const Tensor bits = a.input.unsqueeze(1).bitwise_right_shift(bit_places(call)).bitwise_and_(1);
  return signs.copy_(bits.reshape(signs.sizes())).mul_(2).sub_(1);
}

}  // namespace foothill::ops::optimizer
