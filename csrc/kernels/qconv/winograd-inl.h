// The 3x3 int8 convolution by Winograd's F(2x2, 3x3), in 16 products for what takes 36 directly.
//
// A tile of 2x2 outputs reads 4x4 inputs. The input and filter transforms take each to 16 *points*.
// Each point is then a GEMM by the int16 micro-kernel (M filters, N tiles, K channels), and the
// output transform takes the sums back. Along one axis, with the filter doubled:
//
//   inputs d:   d0 - d2,  d1 + d2,       d2 - d1,       d1 - d3
//   filter g:   2 g0,     g0 + g1 + g2,  g0 - g1 + g2,  2 g2
//   outputs:    2 y0 = m0 + m1 + m2,     2 y1 = m1 - m2 - m3
//
// All points fit int16. The sums may wrap, but four times an output fits int32, so it is exact.
// VNNI multiplies bytes twice as fast as int16, which leaves Winograd nothing to gain.
#if defined(FOOTHILL_KERNELS_QCONV_WINOGRAD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QCONV_WINOGRAD_INL_H_
#undef FOOTHILL_KERNELS_QCONV_WINOGRAD_INL_H_
#else
#define FOOTHILL_KERNELS_QCONV_WINOGRAD_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/conv/im2col.h"
#include "kernels/qconv/epilogue-inl.h"

#undef FOOTHILL_WINOGRAD
#define FOOTHILL_WINOGRAD (!FOOTHILL_VNNI && HWY_TARGET != HWY_SCALAR)

#if FOOTHILL_WINOGRAD
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

class WinogradConv {
 public:
  static bool can_run(const QuantConvShape& shape) {
    constexpr int64_t kMaxChannels = INT32_MAX / (4 * 9 * 128 * 128);
    const auto fits = [](const ConvAxis& axis) {
      return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
    };
    return fits(shape.y) && fits(shape.x) && shape.channels > 0 && shape.channels <= kMaxChannels;
  }

  // A group is [filters / MR][point] micro-panels of A.
  static int64_t words_per_group(const QuantConvShape& shape) {
    return divide_up(shape.filters, kMR) * kPoints * a_panel_words(pairs_of(shape));
  }

  static void pack(const QuantConvShape& shape, const int8_t* weight, int32_t* packed,
                   const Threads& threads) {
    const int64_t panels = divide_up(shape.filters, kMR);
    const int64_t size = kPoints * a_panel_words(pairs_of(shape));
    threads.split(shape.groups * panels, (1 << 13) / size, [&](int64_t begin, int64_t end) {
      std::fill(packed + begin * size, packed + end * size, 0);
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first = i % panels * kMR;
        for (int64_t row = 0; row < kMR && first + row < shape.filters; ++row) {
          const int64_t filter = i / panels * shape.filters + first + row;
          pack_filter(shape, weight + filter * shape.channels * 9, packed + i * size + row);
        }
      }
    });
  }

  static void run(const Int8Conv& conv, const Threads& threads) {
    const QuantConvShape& shape = conv.shape;
    const TileGrid grid = {
        .rows = divide_up(shape.filters, kMR),
        .columns =
            shape.groups * divide_up(shape.batch * tiling(conv).shape.output_plane(), kLanes),
        .row_cost = 1,
        .column_cost = 1,
        .grain = 2048 / (kPoints * pairs_of(shape)),
        .column_block = nc_of(shape) / kLanes};
    split_grid(grid, threads, [&](IndexRange panels, IndexRange vectors) {
      WinogradConv(conv).convolve(panels, vectors);
    });
  }

 private:
  static constexpr int64_t kPoints = 16;
  static constexpr int64_t kPairsInWord = kChannelsInWord / 2;
  static_assert(8 * kNR <= kMaxNC, "sums_ and outputs_ need this width");

  static int64_t pairs_of(const QuantConvShape& shape) {
    return divide_up(shape.channels, kChannelsInWord) * kPairsInWord;
  }

  static int64_t nc_of(const QuantConvShape& shape) {
    return std::min(choose_nc<int32_t>(kPoints * pairs_of(shape)), 4 * kNR);
  }

  // The convolution whose output pixels are the tiles: its im2col gathers their 4x4 inputs.
  static Int8Conv tiling(Int8Conv conv) {
    for (ConvAxis* axis : {&conv.shape.y, &conv.shape.x}) {
      *axis = {.size = axis->size,
               .kernel = 4,
               .stride = 2,
               .padding = axis->padding,
               .fixed_outputs = divide_up(axis->outputs(), 2)};
    }
    return conv;
  }

  static constexpr std::array<int32_t, 4> filter_points(int32_t g0, int32_t g1, int32_t g2) {
    return {2 * g0, g0 + g1 + g2, g0 - g1 + g2, 2 * g2};
  }

  template <class V>
  static HWY_INLINE std::array<V, 4> input_points(V d0, V d1, V d2, V d3) {
    return {hn::Sub(d0, d2), hn::Add(d1, d2), hn::Sub(d2, d1), hn::Sub(d1, d3)};
  }

  static HWY_INLINE std::array<Words, 2> outputs_of(Words m0, Words m1, Words m2, Words m3) {
    return {hn::Add(hn::Add(m0, m1), m2), hn::Sub(hn::Sub(m1, m2), m3)};
  }

  static void pack_filter(const QuantConvShape& shape, const int8_t* g, int32_t* panels) {
    const int64_t pitch = a_panel_words(pairs_of(shape));
    int32_t compensation = 0;
    for (int64_t channel = 0; channel < shape.channels; ++channel, g += 9) {
      // A pair is the even or the odd bytes of a word from im2col.
      const int64_t pair = channel / kChannelsInWord * kPairsInWord + channel % kPairsInWord;
      const int64_t shift = channel % kChannelsInWord / kPairsInWord * 16;
      const std::array rows = {filter_points(g[0], g[1], g[2]), filter_points(g[3], g[4], g[5]),
                               filter_points(g[6], g[7], g[8])};
      for (int64_t x = 0; x < 4; ++x) {
        const auto points = filter_points(rows[0][x], rows[1][x], rows[2][x]);
        for (int64_t y = 0; y < 4; ++y) {
          panels[(4 * y + x) * pitch + (1 + pair) * kMR] |=
              static_cast<int32_t>((points[y] & 0xFFFFU) << shift);
        }
        if (x == 1) compensation -= points[1];
      }
    }
    // im2col adds 128 to the inputs, which cancels in every point but (1, 1).
    panels[5 * pitch] = static_cast<int32_t>(int64_t{4} * 128 * compensation);
  }

  explicit WinogradConv(const Int8Conv& conv)
      : conv_(conv),
        tiling_(tiling(conv)),
        pairs_(pairs_of(conv.shape)),
        nc_(nc_of(conv.shape)),
        inputs_(scratch_words(nc_ * k_words_of(tiling_.shape))),
        points_(scratch_words(nc_ / kNR * kPoints * point_stride())) {}

  void convolve(IndexRange panels, IndexRange vectors) {
    const QuantConvShape& shape = conv_.shape;
    const PackedB inputs{inputs_.get(), kNR, kNR * k_words_of(tiling_.shape)};
    const auto next_nc = [this](int64_t /*left*/) { return nc_; };
    for_each_pixel_block(tiling_, vectors, inputs, next_nc, [&](const PixelBlock& block) {
      block.im2col(tiling_);
      for (int64_t v = 0; v < block.vectors(); ++v) transform_inputs(inputs, v);
      const int32_t* const packed =
          static_cast<const int32_t*>(conv_.packed_weight) + block.group * words_per_group(shape);
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        const int64_t rows = std::min<int64_t>(kMR, shape.filters - panel * kMR);
        for (int64_t first = 0; first < block.count; first += kNR) {
          multiply(packed + panel * kPoints * a_panel_words(pairs_), rows,
                   {first, std::min(first + kNR, block.count)});
        }
        write_outputs(block, block.group * shape.filters + panel * kMR, rows);
      }
    });
  }

  // The transformed inputs are [tiles / NR][point] micro-panels of B. A spare line after each
  // spreads them over the cache's sets.
  int64_t point_stride() const { return (pairs_ + 1) * kNR; }

  HWY_NOINLINE void transform_inputs(const PackedB& inputs, int64_t v) const {
    const hn::Repartition<uint16_t, WordTag> d16;
    const int64_t tap_stride = pairs_ / kPairsInWord * kNR;
    const int64_t stride = point_stride();
    const int32_t* from = inputs.at(v, 0);
    int32_t* to = PackedB{points_.get(), kNR, kPoints * stride}.at(v, 0);
    for (const int32_t* end = from + tap_stride; from != end; from += kNR) {
#pragma GCC unroll 2
      for (int64_t pair = 0; pair < kPairsInWord; ++pair, to += kNR) {
        const auto input = [&](int64_t tap) FOOTHILL_INLINE_LAMBDA {
          const auto bytes = hn::BitCast(d16, hn::Load(WordTag(), from + tap * tap_stride));
          return pair == 0 ? hn::And(bytes, hn::Set(d16, 0xFF)) : hn::ShiftRight<8>(bytes);
        };
        const auto row = [&](int64_t y) FOOTHILL_INLINE_LAMBDA {
          return input_points(input(4 * y), input(4 * y + 1), input(4 * y + 2), input(4 * y + 3));
        };
        const std::array rows = {row(0), row(1), row(2), row(3)};
#pragma GCC unroll 4
        for (int64_t x = 0; x < 4; ++x) {
          const auto points = input_points(rows[0][x], rows[1][x], rows[2][x], rows[3][x]);
#pragma GCC unroll 4
          for (int64_t y = 0; y < 4; ++y) {
            hn::Store(hn::BitCast(WordTag(), points[y]), WordTag(), to + (4 * y + x) * stride);
          }
        }
      }
    }
  }

  int32_t* sums_of(int64_t point) { return sums_[point / 8].values + point % 8 * kNR; }

  // The 16 GEMMs and the output transform, for up to MR filters and NR tiles.
  HWY_NOINLINE void multiply(const int32_t* panels, int64_t rows, IndexRange tiles) {
    const int64_t count = tiles.end - tiles.begin;
    for (int64_t point = 0; point < kPoints; ++point) {
      multiply_block(panels + point * a_panel_words(pairs_), rows,
                     points_.get() + (tiles.begin / kNR * kPoints + point) * point_stride(), count,
                     pairs_, sums_of(point));
    }
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t tile = 0; tile < count; tile += kLanes) {
        const auto sum = [&](int64_t point) FOOTHILL_INLINE_LAMBDA {
          return hn::Load(WordTag(), sums_of(point) + row * kMaxNC + tile);
        };
        const auto column = [&](int64_t x) FOOTHILL_INLINE_LAMBDA {
          return outputs_of(sum(x), sum(4 + x), sum(8 + x), sum(12 + x));
        };
        const std::array columns = {column(0), column(1), column(2), column(3)};
#pragma GCC unroll 2
        for (int64_t y = 0; y < 2; ++y) {
          const auto pair = outputs_of(columns[0][y], columns[1][y], columns[2][y], columns[3][y]);
          hn::StoreInterleaved2(hn::ShiftRight<2>(pair[0]), hn::ShiftRight<2>(pair[1]), WordTag(),
                                outputs_[y].values + row * kMaxNC + 2 * (tiles.begin + tile));
        }
      }
    }
  }

  HWY_NOINLINE void write_outputs(const PixelBlock& block, int64_t filter, int64_t rows) const {
    const Int8Conv conv = conv_;
    const int64_t height = conv.shape.y.outputs();
    const int64_t width = conv.shape.x.outputs();
    const int64_t lines = tiling_.shape.y.outputs();
    const auto write_line = [&](int64_t line, int64_t tile, int64_t done, int64_t tiles) HWY_ATTR {
      const int64_t plane = line / lines * conv.shape.groups * conv.shape.filters + filter;
      const int64_t top = line % lines * 2;
      const int64_t length = std::min(2 * tiles, width - 2 * tile);
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t y = top; y < std::min(top + 2, height); ++y) {
          dequantize_row({conv, filter + row}, outputs_[y - top].row(row) + 2 * done, length,
                         conv.output + ((plane + row) * height + y) * width + 2 * tile);
        }
      }
    };
    for_each_line(block.first, block.count, tiling_.shape.x.outputs(), write_line);
  }

  const Int8Conv& conv_;
  Int8Conv tiling_;
  int64_t pairs_;  // Of channels: the words of K.
  int64_t nc_;     // In tiles.
  hwy::AlignedFreeUniquePtr<int32_t[]> inputs_;
  hwy::AlignedFreeUniquePtr<int32_t[]> points_;
  BlockSums sums_[2];     // Eight points lie side by side in each.
  BlockSums outputs_[2];  // The upper and the lower row of a block's tiles.
};

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();
#endif

#endif
