// The int8 convolution as im2col and a GEMM for each group: M is the filters, N the output pixels
// of the whole batch, and K the taps times the channels, so results come out in NCHW order. A is
// the prepacked weights. Each thread makes one K x NC block of B at a time, and multiplies all its
// filters by it. `Gemm` supplies the micro-kernel and A's format: see dot_product-inl.h and
// sign_trick-inl.h.
#if defined(FOOTHILL_KERNELS_QCONV_GEMM_CONV_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QCONV_GEMM_CONV_INL_H_
#undef FOOTHILL_KERNELS_QCONV_GEMM_CONV_INL_H_
#else
#define FOOTHILL_KERNELS_QCONV_GEMM_CONV_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "kernels/common/cache.h"
#include "kernels/qconv/im2col-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

// Prefetches the input of the next block of pixels, a few channels before each of this block's
// `steps`. Hardware prefetchers miss such short runs of so many planes.
class InputPrefetcher {
 public:
  // Only a 1x1 kernel does little enough with its input to wait for it.
  InputPrefetcher(const Int8Conv& conv, const PixelBlock& block, int64_t steps)
      : input_(conv.input), plane_(conv.shape.input_plane()), length_(block.count) {
    const QuantConvShape& shape = conv.shape;
    if (shape.taps() * shape.x.stride * shape.y.stride > 1) return;
    const PixelVector& last = block.pixels[block.vectors() - 1];
    next_ = std::max<int64_t>(last.origin[last.runs - 1] + kLanes, 0) +
            block.group * shape.channels * plane_;
    end_ = std::min(next_ + shape.channels * plane_, shape.input_size() - length_);
    channels_in_step_ = divide_up(shape.channels, std::max<int64_t>(steps, 1));
  }

  HWY_INLINE void step() {
    for (int64_t i = 0; i < channels_in_step_ && next_ < end_; ++i, next_ += plane_) {
      prefetch<kL2>(input_, next_, length_);
    }
  }

 private:
  const int8_t* input_;
  int64_t plane_;
  int64_t length_;
  int64_t next_ = 0;
  int64_t end_ = 0;
  int64_t channels_in_step_ = 0;
};

template <class Gemm>
class GemmConv {
 public:
  static int64_t words_per_group(const QuantConvShape& shape) {
    return Gemm::words_per_group(shape);
  }

  static void pack(const QuantConvShape& shape, const int8_t* weight, int32_t* packed,
                   const Threads& threads) {
    const int64_t panels = divide_up(shape.filters, kMR);
    const int64_t grain = (1 << 13) / a_panel_words(k_words_of(shape));
    threads.split(shape.groups * panels, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t group = i / panels;
        Gemm::pack(shape, weight + group * shape.filters * shape.channels * shape.taps(),
                   filters_of(shape, {i % panels, i % panels + 1}),
                   packed + group * words_per_group(shape));
      }
    });
  }

  static void run(const Int8Conv& conv, const Threads& threads) {
    const QuantConvShape& shape = conv.shape;
    const int64_t k_words = k_words_of(shape);
    const int64_t vectors = shape.groups * divide_up(shape.batch * shape.output_plane(), kLanes);
    // Threads that divide one image's pixels share a cache line of every filter's output. That
    // costs about as much as 256 words of K with VNNI. Slower micro-kernels hide it.
    const double false_sharing = kVnni && shape.batch % threads.count() != 0 ? 256 : 0;
    const int64_t nc = Gemm::next_nc(k_words, divide_up(vectors, threads.count()) * kLanes);
    const TileGrid grid = {.rows = divide_up(shape.filters, kMR),
                           .columns = vectors,
                           .row_cost = 0.3 + false_sharing / static_cast<double>(k_words + 4),
                           .column_cost = 1,
                           .grain = 2048 / (k_words + 4),
                           .column_block = nc / kLanes};
    split_grid(grid, threads,
               [&](IndexRange panels, IndexRange share) { run_share(conv, panels, share); });
  }

 private:
  static IndexRange filters_of(const QuantConvShape& shape, IndexRange panels) {
    return {panels.begin * kMR, std::min(panels.end * kMR, shape.filters)};
  }

  static void run_share(const Int8Conv& conv, IndexRange panels, IndexRange vectors) {
    const int64_t k_words = k_words_of(conv.shape);
    const auto b = scratch_words(round_up(Gemm::max_nc(k_words), kNR) * k_words);
    Gemm gemm(conv, filters_of(conv.shape, panels));
    for_each_pixel_block(
        conv, vectors, {b.get(), kNR, kNR * k_words},
        [k_words](int64_t left) { return Gemm::next_nc(k_words, left); },
        [&](const PixelBlock& block) {
          block.im2col(conv);
          gemm.multiply(block);
        });
  }
};

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();

#endif
