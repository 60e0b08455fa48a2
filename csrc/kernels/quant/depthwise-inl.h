// Convolution with one input channel to a filter, for int8 and float8 alike.
#if defined(FOOTHILL_KERNELS_QUANT_DEPTHWISE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QUANT_DEPTHWISE_INL_H_
#undef FOOTHILL_KERNELS_QUANT_DEPTHWISE_INL_H_
#else
#define FOOTHILL_KERNELS_QUANT_DEPTHWISE_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "kernels/quant/grid.h"
#include "kernels/quant/window-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::depthwise {

// Filters are taken several at a time, so that they share each tap's mask.
inline constexpr int64_t kFilters = 8;
inline constexpr int64_t kPositions = 256;

inline int64_t packed_bytes(const QuantConvShape& shape) {
  return round_up(shape.groups * shape.filters, kFilters) * shape.taps() * 4;
}

// Writes weight(i), a 32-bit value, in the order [filters / kFilters][taps][kFilters].
template <class Sum, class Weight>
void pack(const QuantConvShape& shape, const Weight& weight, Sum* packed) {
  const int64_t filters = shape.groups * shape.filters;
  for (int64_t first = 0; first < filters; first += kFilters) {
    for (int64_t tap = 0; tap < shape.taps(); ++tap) {
      for (int64_t f = first; f < first + kFilters; ++f) {
        *packed++ = f < filters ? weight(f * shape.taps() + tap) : Sum{};
      }
    }
  }
}

// `Arithmetic::add(sum, bytes, weight)` gives the sum with one more product in it.
template <class Arithmetic, class Reader, class Sum>
HWY_NOINLINE void sum_window(const QuantConvShape& shape, const Reader read, uint8_t padding,
                             const Window& window, const int64_t* planes, const Sum* weights,
                             Sum* HWY_RESTRICT sums) {
  const hn::Rebind<Sum, WordTag> d;
  hn::Vec<decltype(d)> total[kFilters];
  HWY_UNROLL(8)
  for (auto& sum : total) sum = hn::Zero(d);
  for (int64_t row = 0; row < shape.y.kernel; ++row) {
    for (int64_t column = 0; column < shape.x.kernel; ++column, weights += kFilters) {
      const Tap tap(shape, row, column);
      const WordMask inside = window.inside(shape, tap);
      Words bytes[kFilters];
      HWY_UNROLL(8)
      for (Words& value : bytes) value = splat_word(padding);
      for (int32_t run = 0; run < window.runs; ++run) {
        const WordMask lanes = hn::And(inside, window.lanes_of(run));
        const int64_t position = window.origin[run] + tap.offset;
        HWY_UNROLL(8)
        for (int64_t f = 0; f < kFilters; ++f) {
          bytes[f] = hn::IfThenElse(lanes, read(position + planes[f]), bytes[f]);
        }
      }
      HWY_UNROLL(8)
      for (int64_t f = 0; f < kFilters; ++f) {
        total[f] = Arithmetic::add(total[f], bytes[f], hn::Set(d, weights[f]));
      }
    }
  }
  HWY_UNROLL(8)
  for (int64_t f = 0; f < kFilters; ++f) hn::Store(total[f], d, sums + f * kPositions);
}

// Calls finish(sums, count, filter, at) on runs of results, `at` being their place in the output.
template <class Arithmetic, class Sum, class Finish>
void convolve(const QuantConvShape& shape, const void* input, uint8_t padding, const Sum* weights,
              const Finish& finish, const Threads& threads) {
  const int64_t plane = shape.output_plane();
  const int64_t positions = shape.batch * plane;
  const int64_t filters = shape.groups * shape.filters;
  const TileGrid grid = {.rows = divide_up(filters, kFilters),
                         .columns = divide_up(positions, kLanes),
                         .column_cost = 0.1,
                         .grain = 1024 / shape.taps()};
  split_grid(grid, threads, [&](TileSpan blocks, TileSpan vectors) HWY_ATTR {
    Window windows[kPositions / kLanes];
    HWY_ALIGN Sum sums[kFilters * kPositions + kLanes] = {};
    const int64_t end = std::min(vectors.end * kLanes, positions);
    for (int64_t first = vectors.begin * kLanes; first < end; first += kPositions) {
      const int64_t count = std::min(kPositions, end - first);
      open_windows(shape, first, count, windows);
      for (int64_t top = blocks.begin * kFilters; top < blocks.end * kFilters; top += kFilters) {
        int64_t planes[kFilters];
        for (int64_t f = 0; f < kFilters; ++f) {
          planes[f] = std::min(top + f, filters - 1) / shape.filters * shape.input_plane();
        }
        with_byte_reader(input, shape, [&](const auto& read) {
          for (int64_t i = 0; i < count; i += kLanes) {
            sum_window<Arithmetic>(shape, read, padding, windows[i / kLanes], planes,
                                   weights + top * shape.taps(), sums + i);
          }
        });
        for_each_image(shape, plane, first, count, [&](int64_t done, int64_t length, int64_t at) {
          for (int64_t f = top; f < std::min(top + kFilters, filters); ++f) {
            finish(sums + (f - top) * kPositions + done, length, f, at + f * plane);
          }
        });
      }
    }
  });
}

}  // namespace foothill::kernels::HWY_NAMESPACE::depthwise
HWY_AFTER_NAMESPACE();

#endif
