// The floating-point matmul does the work, on weights that are dequantised a panel at a time.
#include <algorithm>
#include <cstdint>

#include "kernels/elementwise/convert.h"
#include "kernels/gemm/matmul.h"
#include "kernels/qgemm/matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/qgemm/weight_only_matmul.cpp"
#include <hwy/foreach_target.h>

#include "kernels/quantize/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

// A block never straddles two packed panels, since every panel width divides the largest.
template <class Codec>
HWY_NOINLINE void dequantize_panel(const WeightOnlyMatmul& job, const Block& block,
                                   float* HWY_RESTRICT to, int64_t stride) {
  const FloatTag d;
  const int64_t columns = block.columns;
  const uint8_t* codes = static_cast<const uint8_t*>(job.packed_weight) +
                         (block.column / kMaxNR * job.k + block.row) * kMaxNR +
                         block.column % kMaxNR;
  HWY_ALIGN float scale[kMaxNR] = {};
  HWY_ALIGN float offset[kMaxNR] = {};
  const int64_t end = block.row + block.rows;
  for (int64_t k = block.row; k < end;) {
    const int64_t group = k / job.group_size;
    convert(job.scale + (group * job.n + block.column), {scale}, columns);
    if (job.offset) convert(job.offset + (group * job.n + block.column), {offset}, columns);
    const int64_t group_end = std::min(end, (group + 1) * job.group_size);
    for (; k < group_end; ++k, codes += kMaxNR, to += stride) {
      for (int64_t i = 0; i < columns; i += kLanes) {
        const Floats weight =
            hn::Add(Codec::decode(load_bytes(codes + i)), hn::Load(d, offset + i));
        hn::StoreU(hn::Mul(weight, hn::Load(d, scale + i)), d, to + i);
      }
    }
  }
}

}  // namespace

void dequantize_weights(const WeightOnlyMatmul& job, const Block& block, float* to,
                        int64_t stride) {
  with_codec(job.code, [&]<class Codec>(Codec) {
    if constexpr (Codec::kCode != Code::kInt32) dequantize_panel<Codec>(job, block, to, stride);
  });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(dequantize_weights);

// The packed form is [n / kMaxNR][k][kMaxNR], with a byte to each code.
int64_t packed_weight_only_bytes(int64_t k, int64_t n) {
  return k * round_up(n, kMaxNR);
}

void pack_weight_only(const CodeMatrix& weight, void* packed, const Threads& threads) {
  const auto [codes, k, n, transposed] = weight;
  const bool nibbles = bits_of(codes.code) == 4;
  const auto pack_panel = [=](int64_t first, uint8_t* to) {
    const int64_t count = std::min(kMaxNR, n - first);
    for (int64_t row = 0; row < k; ++row, to += kMaxNR) {
      for (int64_t j = 0; j < count; ++j) {
        const int64_t i = transposed ? (first + j) * k + row : row * n + first + j;
        to[j] = nibbles ? codes.data[i / 2] >> (i % 2 * 4) & 15 : codes.data[i];
      }
      std::fill(to + count, to + kMaxNR, 0);
    }
  };
  threads.split(divide_up(n, kMaxNR), 512 / (k + 1), [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kMaxNR; first < end * kMaxNR; first += kMaxNR) {
      pack_panel(first, static_cast<uint8_t*>(packed) + first * weight.k);
    }
  });
}

void weight_only_matmul(const WeightOnlyMatmul& job, const Threads& threads) {
  const auto read = [&](const Block& block, float* to, int64_t stride) {
    HWY_DYNAMIC_DISPATCH(dequantize_weights)(job, block, to, stride);
  };
  const Epilogue destination = {.c = {job.output, job.n}, .beta = 1, .addend = {job.bias, 0}};
  matmul({1, job.m, job.k, job.n}, job.x, BlockReader(read), destination, threads);
}

}  // namespace foothill::kernels
#endif
