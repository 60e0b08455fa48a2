// Weight-only quantised matmul: the floating-point GEMM, whose packing of B dequantises one
// micro-panel at a time from prepacked codes. The whole weight never exists in floating point.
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

// Calls body(i, values) on each vector of `count` codes, from `first` on, in a row of a prepacked
// panel.
template <class Codec, class Body>
HWY_INLINE void decode_row(const uint8_t* row, int64_t first, int64_t count, const Body& body) {
  if constexpr (Codec::kCode == Code::kHiFloat8) {
    static_assert(kMaxNR % kByteLanes == 0);
    HWY_ALIGN BFloat16 values[kMaxNR];
    for (int64_t i = first - first % kByteLanes; i < first + count; i += kByteLanes) {
      Codec::decode(hn::LoadU(ByteTag(), row + i), values + i);
    }
    for (int64_t i = 0; i < count; i += kLanes) body(i, load(FloatTag(), values + first + i));
  } else {
    for (int64_t i = 0; i < count; i += kLanes) body(i, Codec::decode(load_bytes(row + first + i)));
  }
}

// A block never straddles two prepacked panels, since every NR divides the largest.
template <class Codec>
HWY_NOINLINE void dequantize_panel(const WeightOnlyMatmul& job, const Block& block,
                                   float* HWY_RESTRICT to, int64_t stride) {
  const FloatTag d;
  const int64_t columns = block.columns;
  const uint8_t* codes = static_cast<const uint8_t*>(job.packed_weight) +
                         (block.column / kMaxNR * job.k + block.row) * kMaxNR;
  const int64_t first = block.column % kMaxNR;
  HWY_ALIGN float scale[kMaxNR] = {};
  HWY_ALIGN float offset[kMaxNR] = {};
  const int64_t end = block.row + block.rows;
  for (int64_t k = block.row; k < end;) {
    const int64_t group = k / job.group_size;
    convert(job.scale + (group * job.n + block.column), {scale}, columns);
    if (job.offset) convert(job.offset + (group * job.n + block.column), {offset}, columns);
    const int64_t group_end = std::min(end, (group + 1) * job.group_size);
    for (; k < group_end; ++k, codes += kMaxNR, to += stride) {
      decode_row<Codec>(codes, first, columns, [&](int64_t i, Floats value) FOOTHILL_INLINE_LAMBDA {
        const Floats weight = hn::Add(value, hn::Load(d, offset + i));
        hn::StoreU(hn::Mul(weight, hn::Load(d, scale + i)), d, to + i);
      });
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
  const Epilogue epilogue = {.c = {job.output, job.n}, .beta = 1, .addend = {job.bias, 0}};
  matmul({1, job.m, job.k, job.n}, job.x, BlockReader(read), epilogue, threads);
}

}  // namespace foothill::kernels
#endif
