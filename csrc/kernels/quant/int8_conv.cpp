// Filters are the rows of the product and output positions its columns, so results come out in NCHW
// order. The columns of one strip at a time are gathered from the image.
#include <algorithm>
#include <cstdint>
#include <span>

#include "kernels/cache.h"
#include "kernels/quant/conv.h"
#include "kernels/quant/depthwise.h"
#include "kernels/quant/grid.h"
#include "kernels/quant/packed_scale.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quant/int8_conv.cpp"
#include <hwy/foreach_target.h>

#include "kernels/quant/int8_core-inl.h"
#include "kernels/quant/window-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

using namespace int8;

int64_t depth_of(const QuantConvShape& shape) {
  return shape.taps() * divide_up(shape.channels, kPerWord);
}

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

constexpr int64_t kChunk = 16 / kPerWord;

// Makes the words of a few channels from the image's bytes.
template <class Reader>
class ChunkReader {
 public:
  // The last word may repeat a channel, against weights of zero.
  ChunkReader(const Reader& read, const QuantConvShape& shape, int64_t group, int64_t first_word)
      : read_(read) {
    for (int64_t i = 0; i < kChunk * kPerWord; ++i) {
      const int64_t channel = std::min(first_word * kPerWord + i, shape.channels - 1);
      planes_[i] = (group * shape.channels + channel) * shape.input_plane();
    }
  }

  HWY_INLINE Words operator()(int64_t position, int64_t word) const {
    const int64_t* runs = planes_ + word * kPerWord;
#if FOOTHILL_VNNI
    if constexpr (Reader::kKnownStride != 0) {
      if (HWY_LIKELY(read_.can_load_whole(position + runs[0]) &&
                     read_.can_load_whole(position + runs[3]))) {
        return column_word<Reader::kKnownStride>(read_.data() + position, runs);
      }
    }
#endif
    return column_word([&](int i) HWY_ATTR { return read_(position + runs[i]); });
  }

 private:
  Reader read_;
  int64_t planes_[kChunk * kPerWord];
};

HWY_INLINE Words padding_word(const Int8Conv& conv) {
  const Words byte = splat_word(static_cast<uint8_t>(conv.padding_value));
  return column_word([&](int) HWY_ATTR { return byte; });
}

// Where vector v of a strip has its word of the given depth.
HWY_INLINE int32_t* column_at(int32_t* columns, int64_t depth, int64_t v, int64_t word) {
  return columns + (v / kTileVectors * depth + word) * kTileColumns + v % kTileVectors * kLanes;
}

// A few channels at a time, so that all taps find their input in the first-level cache.
template <class Reader>
HWY_NOINLINE void gather_columns(const Int8Conv& conv, const Reader read, int64_t group,
                                 const Window* windows, TileSpan vectors, int32_t* columns) {
  const QuantConvShape shape = conv.shape;
  const int64_t words = divide_up(shape.channels, kPerWord);
  const int64_t depth = depth_of(shape);
  const Words padding = padding_word(conv);
  for (int64_t first = 0; first < words; first += kChunk) {
    const ChunkReader<Reader> read_word(read, shape, group, first);
    for (int64_t v = vectors.begin; v < vectors.end; ++v) {
      int32_t* to = column_at(columns, depth, v, first);
      for (int64_t row = 0; row < shape.y.kernel; ++row) {
        for (int64_t column = 0; column < shape.x.kernel; ++column, to += words * kTileColumns) {
          gather_tap(shape, windows[v], Tap(shape, row, column), read_word, padding,
                     std::min(kChunk, words - first), to, kTileColumns);
        }
      }
    }
  }
}

// The stretch of each plane that a strip reads, as words.
struct Patch {
  static constexpr int64_t kMaxWords = 6 << 10;

  int64_t first = INT64_MAX;
  int64_t length = 0;

  Patch(const QuantConvShape& shape, const Window* windows, int64_t vectors) {
    int64_t last = INT64_MIN;
    for (const Window& window : std::span(windows, vectors)) {
      const auto [low, high] = std::ranges::minmax(std::span(window.origin, window.runs));
      first = std::min(first, low);
      last = std::max(last, high);
    }
    const Tap corner(shape, shape.y.kernel - 1, shape.x.kernel - 1);
    length = round_up(last + corner.offset - first + kLanes * shape.x.stride, kLanes);
  }
};

// All taps of one run of a window, for kWords words. `from` is where lane 0 has its corner.
template <int kStride, int64_t kWords, bool kMerge>
HWY_INLINE void gather_run(const QuantConvShape& shape, const Window& window, int32_t run,
                           const int32_t* from, int64_t length, Words padding,
                           int32_t* HWY_RESTRICT to, int64_t tap_stride) {
  const WordTag d;
  const hn::RebindToUnsigned<WordTag> du;
  const auto within = [&](Words at, const ConvAxis& axis) HWY_ATTR {
    return hn::RebindMask(
        d, hn::Lt(hn::BitCast(du, at), hn::Set(du, static_cast<uint32_t>(axis.size))));
  };
  Words y = hn::Load(d, window.top);
  for (int64_t row = 0; row < shape.y.kernel; ++row, from += shape.y.dilation * shape.x.size) {
    const WordMask in_row = hn::And(window.lanes_of(run), within(y, shape.y));
    Words x = hn::Load(d, window.left);
    for (int64_t column = 0; column < shape.x.kernel; ++column, to += tap_stride) {
      const WordMask lanes = hn::And(in_row, within(x, shape.x));
      for (int64_t i = 0; i < kWords; ++i) {
        const int32_t* start = from + column * shape.x.dilation + i * length;
        Words word = hn::LoadU(d, start);
#if HWY_TARGET != HWY_SCALAR
        if constexpr (kStride == 2) word = hn::ConcatEven(d, hn::LoadU(d, start + kLanes), word);
#endif
        const Words others = kMerge ? hn::Load(d, to + i * kTileColumns) : padding;
        hn::Store(hn::IfThenElse(lanes, word, others), d, to + i * kTileColumns);
      }
      x = hn::Add(x, splat_word(static_cast<int32_t>(shape.x.dilation)));
    }
    y = hn::Add(y, splat_word(static_cast<int32_t>(shape.y.dilation)));
  }
}

// Where taps overlap, each word is made once and then copied. This does kWords words at a time
// from `first` on, and leaves the rest to a narrower pass.
template <int kStride, int64_t kWords = 4>
HWY_NOINLINE void gather_from_patch(const Int8Conv& conv, const Patch patch, int64_t group,
                                    const Window* windows, int64_t vectors, int32_t* columns,
                                    int64_t first = 0) {
  const QuantConvShape shape = conv.shape;
  const int64_t words = divide_up(shape.channels, kPerWord);
  const int64_t depth = depth_of(shape);
  const Words padding = padding_word(conv);
  QuantConvShape unstrided = shape;
  unstrided.x.stride = 1;
  HWY_ALIGN int32_t made[Patch::kMaxWords];
  for (; first + kWords <= words && kWords * patch.length <= Patch::kMaxWords; first += kWords) {
    const ChunkReader read_word(ByteReader<1>(conv.input, unstrided), shape, group, first);
    for (int64_t i = 0; i < kWords; ++i) {
      for (int64_t at = 0; at < patch.length; at += kLanes) {
        hn::Store(read_word(patch.first + at, i), WordTag(), made + i * patch.length + at);
      }
    }
    for (int64_t v = 0; v < vectors; ++v) {
      const Window& window = windows[v];
      int32_t* to = column_at(columns, depth, v, first);
      gather_run<kStride, kWords, false>(shape, window, 0, made + (window.origin[0] - patch.first),
                                         patch.length, padding, to, words * kTileColumns);
      for (int32_t run = 1; run < window.runs; ++run) {
        gather_run<kStride, kWords, true>(shape, window, run,
                                          made + (window.origin[run] - patch.first), patch.length,
                                          padding, to, words * kTileColumns);
      }
    }
  }
  if constexpr (kWords > 1) {
    if (first < words)
      gather_from_patch<kStride, 1>(conv, patch, group, windows, vectors, columns, first);
  }
}

#if FOOTHILL_VNNI
bool is_pointwise(const QuantConvShape& shape) {
  return shape.taps() == 1 && shape.x.stride == 1 && shape.x.padding == 0 && shape.y.padding == 0;
}

// How many of the first windows of a pointwise kernel read one unbroken stretch of each plane.
int64_t adjacent_windows(const Window* windows, int64_t count) {
  int64_t i = 0;
  while (i < count && windows[i].runs == 1 && windows[i].run[kLanes - 1] == 0 &&
         windows[i].origin[0] == windows[0].origin[0] + i * kLanes) {
    ++i;
  }
  return i;
}

// Such a stretch needs no masks, and whole vectors of bytes each serve four windows.
HWY_NOINLINE void interleave_planes(const Int8Conv& conv, int64_t group, int64_t position,
                                    TileSpan vectors, int32_t* columns) {
  const QuantConvShape shape = conv.shape;
  const int64_t depth = depth_of(shape);
  const auto* first = reinterpret_cast<const uint8_t*>(conv.input) + position +
                      group * shape.channels * shape.input_plane();
  int32_t* places[kStripColumns / kLanes];
  for (int64_t v = vectors.begin; v < vectors.end; ++v) places[v] = column_at(columns, depth, v, 0);
  for (int64_t word = 0; word < depth; ++word) {
    int64_t planes[kPerWord];
    for (int64_t i = 0; i < kPerWord; ++i) {
      planes[i] = std::min(word * kPerWord + i, shape.channels - 1) * shape.input_plane();
    }
    const uint8_t* from = first;
    for (int64_t v = vectors.begin; v < vectors.end; v += kPerWord, from += kPerWord * kLanes) {
      column_words(from, planes, [&](int i, Words words) HWY_ATTR {
        hn::Store(words, WordTag(), places[v + i] + word * kTileColumns);
      });
    }
  }
}
#endif

void gather_strip(const Int8Conv& conv, int64_t group, const Window* windows, int64_t vectors,
                  int32_t* columns) {
  const QuantConvShape& shape = conv.shape;
  if (shape.taps() > 1 && shape.x.stride <= 2) {
    const Patch patch(shape, windows, vectors);
    if (patch.length <= std::min(Patch::kMaxWords, vectors * kLanes * shape.taps() / 2)) {
      if (shape.x.stride == 1)
        return gather_from_patch<1>(conv, patch, group, windows, vectors, columns);
      return gather_from_patch<2>(conv, patch, group, windows, vectors, columns);
    }
  }
  const auto gather = [&](TileSpan some) {
    with_byte_reader(conv.input, shape, [&](const auto& read) {
      gather_columns(conv, read, group, windows, some, columns);
    });
  };
  int64_t done = 0;
#if FOOTHILL_VNNI
  for (int64_t v = 0; v < vectors && is_pointwise(shape); v = std::max(done, v + 1)) {
    const int64_t length = adjacent_windows(windows + v, vectors - v) / kPerWord * kPerWord;
    if (length == 0) continue;
    if (done < v) gather({done, v});
    done = v + length;
    interleave_planes(conv, group, windows[v].origin[0], {v, done}, columns);
  }
#endif
  if (done < vectors) gather({done, vectors});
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
    gather_strip(conv, group, windows, divide_up(count, kLanes), columns.get());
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
