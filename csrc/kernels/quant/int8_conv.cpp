// Filters are the rows of the product and output positions its columns, so results come out in NCHW
// order. The columns of one strip at a time are gathered from the image.
#include <algorithm>
#include <cstdint>

#include "kernels/cache.h"
#include "kernels/quant/conv.h"
#include "kernels/quant/depthwise.h"
#include "kernels/quant/grid.h"
#include "kernels/quant/packed_scale.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quant/int8_conv.cpp"
#include <hwy/foreach_target.h>

#include "kernels/quant/int8_columns-inl.h"
#include "kernels/quant/int8_core-inl.h"
#include "kernels/quant/int8_depthwise-inl.h"
#include "kernels/quant/window-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

using namespace int8;

HWY_INLINE Words load_sums(const int32_t* sums) {
  return hn::LoadU(WordTag(), sums);
}

HWY_INLINE Words load_sums(const float* sums) {
  return hn::NearestInt(hn::LoadU(FloatTag(), sums));
}

// The output stage, for `count` results of one filter.
template <class Sum>
HWY_INLINE void dequantize_sums(const Int8Conv& conv, const Sum* sums, int64_t count,
                                int64_t filter, int64_t at) {
  const FloatTag d;
  const Words bias = splat_word(conv.bias == nullptr ? 0 : conv.bias[filter]);
  const Floats scale = hn::Set(d, scale_of(conv.scale[filter]));
  Float16* to = conv.output + at;
  const auto result = [&](int64_t i) HWY_ATTR {
    return hn::Mul(hn::ConvertTo(d, hn::Add(load_sums(sums + i), bias)), scale);
  };
  if (count < kLanes) return store(result(0), d, to, count);
  for (int64_t i = 0; i < count - kLanes; i += kLanes) store(result(i), d, to + i);
  store(result(count - kLanes), d, to + count - kLanes);
}

// Fetches what the next strip will read, a few channels before each tile of this one. The hardware
// does not foresee such short pieces of many planes.
struct InputPrefetcher {
  const int8_t* input;
  int64_t next;
  int64_t end;
  int64_t plane;
  int64_t length;
  int64_t channels_per_tile;

  HWY_INLINE void advance() {
    for (int64_t i = 0; i < channels_per_tile && next < end; ++i, next += plane) {
      prefetch<kL2>(input, next, length);
    }
  }
};

// Only a 1x1 kernel does little enough with its input to wait for it.
InputPrefetcher prefetch_after(const Int8Conv& conv, int64_t group, const Window& last,
                               int64_t count, int64_t tiles) {
  const QuantConvShape& shape = conv.shape;
  if (shape.taps() * shape.x.stride * shape.y.stride > 1) return {};
  const int64_t plane = shape.input_plane();
  const int64_t next =
      std::max<int64_t>(last.origin[last.runs - 1] + kLanes, 0) + group * shape.channels * plane;
  return {conv.input, next,  std::min(next + shape.channels * plane, shape.input_size() - count),
          plane,      count, divide_up(shape.channels, tiles)};
}

// Whole tiles within one image go from the registers straight to the output, at `to`.
HWY_NOINLINE void multiply_and_dequantize(const Int8Conv& conv, const int32_t* panel,
                                          const int32_t* columns, int64_t count, int64_t depth,
                                          int64_t filter, Float16* to, int64_t plane,
                                          InputPrefetcher& next_input) {
  const FloatTag d;
  int32_t bias[kTileRows];
  float scale[kTileRows];
  for (int row = 0; row < kTileRows; ++row) {
    bias[row] = conv.bias == nullptr ? 0 : conv.bias[filter + row];
    scale[row] = scale_of(conv.scale[filter + row]);
  }
  for (const Float16* end = to + count; to != end;
       to += kTileColumns, columns += depth * kTileColumns) {
    next_input.advance();
    for (int row = 0; row < kTileRows; ++row) prefetch<kL1>(to, row * plane, kTileColumns);
    multiply_tile<kTileRows, kTileVectors>(
        panel, columns, depth, [&](int row, int64_t column, Words sum) HWY_ATTR {
          const Floats total = hn::ConvertTo(d, hn::Add(sum, splat_word(bias[row])));
          store(hn::Mul(total, hn::Set(d, scale[row])), d, to + row * plane + column);
        });
  }
}

// `vectors` counts through the output positions of each group in turn.
void convolve_share(const Int8Conv& conv, TileSpan panels, TileSpan vectors) {
  const QuantConvShape& shape = conv.shape;
  const int64_t plane = shape.output_plane();
  const int64_t positions = shape.batch * plane;
  const int64_t group_vectors = divide_up(positions, kLanes);
  const int64_t depth = depth_of(shape);
  const int64_t width = strip_width<int32_t>(depth);
  const auto columns = scratch_words(width * depth);
  Window windows[kStripColumns / kLanes];
  StripSums sums;
  for (int64_t next = vectors.begin; next < vectors.end;) {
    const int64_t group = next / group_vectors;
    const int64_t first = next % group_vectors * kLanes;
    const int64_t count = std::min({width, positions - first, (vectors.end - next) * kLanes});
    next += divide_up(count, kLanes);
    open_windows(shape, first, count, windows);
    ColumnGatherer(conv, group, windows, columns.get()).gather(divide_up(count, kLanes));
    const int32_t* weights = static_cast<const int32_t*>(conv.packed_weight) +
                             group * divide_up(shape.filters, kTileRows) * panel_words(depth);
    const int64_t position = first % plane;
    const int64_t whole = std::min(count, plane - position) / kTileColumns * kTileColumns;
    Float16* output = conv.output + (first - position) * shape.groups * shape.filters + position;
    InputPrefetcher next_input =
        prefetch_after(conv, group, windows[(count - 1) / kLanes], count,
                       (panels.end - panels.begin) * divide_up(count, kTileColumns));
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const int64_t rows = std::min<int64_t>(kTileRows, shape.filters - panel * kTileRows);
      const int64_t top = group * shape.filters + panel * kTileRows;
      const int32_t* filters = weights + panel * panel_words(depth);
      const int64_t fused = rows == kTileRows ? whole : 0;
      if (fused > 0) {
        multiply_and_dequantize(conv, filters, columns.get(), fused, depth, top,
                                output + top * plane, plane, next_input);
      }
      if (fused == count) continue;
      multiply_strip(filters, rows, columns.get() + fused * depth, count - fused, depth, sums);
      const auto finish = [&](int64_t done, int64_t length, int64_t at) HWY_ATTR {
        for (int64_t row = 0; row < rows; ++row) {
          dequantize_sums(conv, sums.row(row) + done, length, top + row, at + (top + row) * plane);
        }
      };
      for_each_image(shape, plane, first + fused, count - fused, finish);
    }
  }
}

}  // namespace

int64_t int8_conv_bytes(const QuantConvShape& shape) {
  if (shape.is_depthwise()) return shape.weight_size() * 4;
  return shape.groups * divide_up(shape.filters, kTileRows) * panel_words(depth_of(shape)) * 4;
}

void pack_int8_filters(const QuantConvShape& shape, const int8_t* weight, int32_t* packed,
                       const Threads& threads) {
  if (shape.is_depthwise()) {
    return decode({reinterpret_cast<const uint8_t*>(weight)}, {packed}, shape.weight_size());
  }
  const int64_t panels = divide_up(shape.filters, kTileRows);
  const int64_t words = panel_words(depth_of(shape));
  threads.split(shape.groups * panels, (1 << 13) / words, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t top = i % panels * kTileRows;
      pack_panel(weight + (i / panels * shape.filters + top) * shape.channels * shape.taps(),
                 std::min<int64_t>(kTileRows, shape.filters - top), shape.channels, shape.taps(),
                 packed + i * words);
    }
  });
}

void convolve_int8(const Int8Conv& conv, const Threads& threads) {
  const QuantConvShape& shape = conv.shape;
#if FOOTHILL_VNNI
  if (WordDepthwise::suits(shape)) return WordDepthwise::run(conv, threads);
#endif
  if (shape.is_depthwise()) {
    const auto finish = [&](const float* sums, int64_t count, int64_t filter, int64_t at)
                            HWY_ATTR { dequantize_sums(conv, sums, count, filter, at); };
    return depthwise_sums(shape, {reinterpret_cast<const uint8_t*>(conv.input)}, conv.padding_value,
                          static_cast<const float*>(conv.packed_weight), finish, threads);
  }
  const TileGrid grid = {
      .rows = divide_up(shape.filters, kTileRows),
      .columns = shape.groups * divide_up(shape.batch * shape.output_plane(), kLanes),
      .row_cost = 0.3,
      .column_cost = 1,
      .grain = 2048 / (depth_of(shape) + 4),
      .strip = strip_width<int32_t>(depth_of(shape)) / kLanes};
  split_grid(grid, threads,
             [&](TileSpan panels, TileSpan vectors) { convolve_share(conv, panels, vectors); });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(int8_conv_bytes);
HWY_EXPORT(pack_int8_filters);
HWY_EXPORT(convolve_int8);

int64_t packed_int8_conv_bytes(const QuantConvShape& shape) {
  return HWY_DYNAMIC_DISPATCH(int8_conv_bytes)(shape);
}

void pack_int8_conv(const QuantConvShape& shape, const int8_t* weight, void* packed,
                    const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(pack_int8_filters)(shape, weight, static_cast<int32_t*>(packed), threads);
}

void int8_conv(const Int8Conv& conv, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(convolve_int8)(conv, threads);
}

}  // namespace foothill::kernels
#endif
