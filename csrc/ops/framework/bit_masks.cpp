#include "ops/framework/bit_masks.h"

#include <ATen/Parallel.h>

namespace foothill::ops {
namespace {

constexpr int64_t kBitsGrain = 1 << 15;

}  // namespace

void pack_bits(const Tensor& flags, const Tensor& bits, bool padding) {
  const Tensor dense = flags.contiguous();
  const bool* from = dense.const_data_ptr<bool>();
  const int64_t count = dense.numel();
  auto* to = bits.mutable_data_ptr<uint8_t>();
  at::parallel_for(0, bits.numel(), kBitsGrain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      unsigned byte = 0;
      for (int64_t bit = 0, n = 8 * i; bit < 8; ++bit, ++n) {
        byte |= static_cast<unsigned>(n < count ? from[n] : padding) << bit;
      }
      to[i] = static_cast<uint8_t>(byte);
    }
  });
}

Tensor unpack_bits(const Call& call, const Tensor& bits, at::IntArrayRef sizes) {
  Tensor flags = call.empty(sizes, at::kBool);
  const Tensor dense = bits.contiguous();
  const auto* from = dense.const_data_ptr<uint8_t>();
  bool* to = flags.mutable_data_ptr<bool>();
  at::parallel_for(0, flags.numel(), kBitsGrain, [&](int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) to[n] = (from[n >> 3] >> (n & 7) & 1) != 0;
  });
  return flags;
}

void check_bits(const Call& call, const Argument& bits, const c10::SymInt& count) {
  call.check_dtype(bits, {at::kByte});
  call.check(count == 0 || bits.sym_numel() > (count - 1) / 8, kOpsParam, bits.name,
             " must have a bit for each of ", count, " elements, but has ", bits.sym_numel(),
             " bytes");
}

}  // namespace foothill::ops
