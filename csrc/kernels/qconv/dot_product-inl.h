// The GEMM of gemm_conv-inl.h by the MR x NR micro-kernel: VNNI's dot product of bytes, or one of
// int16 on SSE4, NEON and scalar code. Whole tiles within one image take the epilogue straight from
// the registers, and the others take it from a buffer.
#if defined(FOOTHILL_KERNELS_QCONV_DOT_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QCONV_DOT_PRODUCT_INL_H_
#undef FOOTHILL_KERNELS_QCONV_DOT_PRODUCT_INL_H_
#else
#define FOOTHILL_KERNELS_QCONV_DOT_PRODUCT_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "kernels/qconv/epilogue-inl.h"
#include "kernels/qconv/gemm_conv-inl.h"

#if FOOTHILL_VNNI || !FOOTHILL_BYTE_IM2COL
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

// Ranges of filters start at multiples of MR.
class DotProductGemm {
 public:
  static int64_t max_nc(int64_t k_words) { return choose_nc<int32_t>(k_words); }
  static int64_t next_nc(int64_t k_words, int64_t /*left*/) { return max_nc(k_words); }

  static int64_t words_per_group(const QuantConvShape& shape) {
    return divide_up(shape.filters, kMR) * a_panel_words(k_words_of(shape));
  }

  // Packs up to MR filters of one group.
  static void pack(const QuantConvShape& shape, const int8_t* weight, IndexRange filters,
                   int32_t* packed) {
    pack_a_panel(weight + filters.begin * shape.channels * shape.taps(),
                 filters.end - filters.begin, shape.channels, shape.taps(),
                 packed + filters.begin / kMR * a_panel_words(k_words_of(shape)));
  }

  DotProductGemm(const Int8Conv& conv, IndexRange filters)
      : conv_(conv), filters_(filters), k_words_(k_words_of(conv.shape)) {}

  void multiply(const PixelBlock& block) {
    const int32_t* const packed = static_cast<const int32_t*>(conv_.packed_weight) +
                                  block.group * words_per_group(conv_.shape);
    const BlockEpilogue all(conv_, block, {0, block.count});
    const int64_t whole = all.contiguous() / kNR * kNR;
    const BlockEpilogue rest(conv_, block, {whole, block.count});
    InputPrefetcher prefetcher(
        conv_, block, divide_up(filters_.end - filters_.begin, kMR) * divide_up(block.count, kNR));
    for (int64_t filter = filters_.begin; filter < filters_.end; filter += kMR) {
      const int64_t rows = std::min<int64_t>(kMR, filters_.end - filter);
      const int32_t* a = packed + filter / kMR * a_panel_words(k_words_);
      const int64_t fused = rows == kMR ? whole : 0;
      if (fused > 0) multiply_fused(a, block.b.data, fused, k_words_, filter, all, prefetcher);
      if (fused == block.count) continue;
      multiply_block(a, rows, block.b.data + fused * k_words_, block.count - fused, k_words_,
                     sums_.values);
      (fused == 0 ? all : rest).finish(sums_.values, kMaxNC, filter, rows);
    }
  }

 private:
  static HWY_NOINLINE void multiply_fused(const int32_t* a, const int32_t* b, int64_t columns,
                                          int64_t k_words, int64_t filter,
                                          const BlockEpilogue& epilogue,
                                          InputPrefetcher& prefetcher) {
    Dequantizer dequantize[kMR];
    for (int row = 0; row < kMR; ++row) dequantize[row] = epilogue.dequantizer(filter + row);
    const int64_t plane = epilogue.plane();
    Float16* to = epilogue.row(filter);
    for (const Float16* end = to + columns; to != end; to += kNR, b += k_words * kNR) {
      prefetcher.step();
      for (int row = 0; row < kMR; ++row) prefetch<kL1>(to, row * plane, kNR);
      microkernel<kMR, kNRVectors>(a, b, k_words, [&](int row, int64_t column, Words sum) HWY_ATTR {
        store(dequantize[row](sum), FloatTag(), to + row * plane + column);
      });
    }
  }

  const Int8Conv& conv_;
  IndexRange filters_;
  int64_t k_words_;
  BlockSums sums_;
};

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();
#endif

#endif
