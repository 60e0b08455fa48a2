// The int8 convolution's product by the tiles of int8_core-inl.h.
#if defined(FOOTHILL_KERNELS_QUANT_INT8_PANELS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QUANT_INT8_PANELS_INL_H_
#undef FOOTHILL_KERNELS_QUANT_INT8_PANELS_INL_H_
#else
#define FOOTHILL_KERNELS_QUANT_INT8_PANELS_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "kernels/qconv/int8_strip-inl.h"

#if FOOTHILL_VNNI || !FOOTHILL_BYTE_COLUMNS
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

// Fetches what the next strip will read, a few channels before each piece of work on this one. The
// hardware does not foresee such short runs of many planes.
class InputPrefetcher {
 public:
  // Only a 1x1 kernel does little enough with its input to wait for it.
  InputPrefetcher(const Int8Conv& conv, const Strip& strip, int64_t pieces)
      : input_(conv.input), plane_(conv.shape.input_plane()), length_(strip.count) {
    const QuantConvShape& shape = conv.shape;
    if (shape.taps() * shape.x.stride * shape.y.stride > 1) return;
    const Window& last = strip.windows[(strip.count - 1) / kLanes];
    next_ = std::max<int64_t>(last.origin[last.runs - 1] + kLanes, 0) +
            strip.group * shape.channels * plane_;
    end_ = std::min(next_ + shape.channels * plane_, shape.input_size() - length_);
    channels_at_once_ = divide_up(shape.channels, std::max<int64_t>(pieces, 1));
  }

  HWY_INLINE void advance() {
    for (int64_t i = 0; i < channels_at_once_ && next_ < end_; ++i, next_ += plane_) {
      prefetch<kL2>(input_, next_, length_);
    }
  }

 private:
  const int8_t* input_;
  int64_t plane_;
  int64_t length_;
  int64_t next_ = 0;
  int64_t end_ = 0;
  int64_t channels_at_once_ = 0;
};

// Spans of filters start at multiples of kTileRows.
class PanelProduct {
 public:
  static int64_t most_columns(int64_t depth) { return strip_width<int32_t>(depth); }

  static int64_t packed_words(const QuantConvShape& shape) {
    return divide_up(shape.filters, kTileRows) * panel_words(depth_of(shape));
  }

  // Packs some filters of one group.
  static void pack(const QuantConvShape& shape, const int8_t* weight, TileSpan filters,
                   int32_t* packed) {
    for (int64_t first = filters.begin; first < filters.end; first += kTileRows) {
      pack_panel(weight + first * shape.channels * shape.taps(),
                 std::min<int64_t>(kTileRows, filters.end - first), shape.channels, shape.taps(),
                 packed + first / kTileRows * panel_words(depth_of(shape)));
    }
  }

  static int64_t strip_columns(int64_t depth, int64_t /*left*/) { return most_columns(depth); }

  PanelProduct(const Int8Conv& conv, TileSpan filters)
      : conv_(conv), filters_(filters), depth_(depth_of(conv.shape)) {}

  void multiply(const Strip& strip) {
    strip.gather(conv_);
    const int32_t* const packed =
        static_cast<const int32_t*>(conv_.packed_weight) + strip.group * packed_words(conv_.shape);
    const OutputStage all(conv_, strip, {0, strip.count});
    const int64_t whole = all.adjacent() / kTileColumns * kTileColumns;
    const OutputStage rest(conv_, strip, {whole, strip.count});
    InputPrefetcher next_input(
        conv_, strip,
        divide_up(filters_.end - filters_.begin, kTileRows) * divide_up(strip.count, kTileColumns));
    for (int64_t filter = filters_.begin; filter < filters_.end; filter += kTileRows) {
      const int64_t rows = std::min<int64_t>(kTileRows, filters_.end - filter);
      const int32_t* panel = packed + filter / kTileRows * panel_words(depth_);
      const int64_t fused = rows == kTileRows ? whole : 0;
      if (fused > 0) {
        multiply_and_dequantize(conv_, panel, strip.columns.data, fused, depth_,
                                strip.group * conv_.shape.filters + filter, all.row(filter),
                                all.plane(), next_input);
      }
      if (fused == strip.count) continue;
      multiply_strip(panel, rows, strip.columns.data + fused * depth_, strip.count - fused, depth_,
                     sums_.values);
      (fused == 0 ? all : rest).finish(sums_.values, kStripColumns, filter, rows);
    }
  }

 private:
  // Whole tiles within one image go from the registers straight to the output, at `to`.
  static HWY_NOINLINE void multiply_and_dequantize(const Int8Conv& conv, const int32_t* panel,
                                                   const int32_t* columns, int64_t count,
                                                   int64_t depth, int64_t filter, Float16* to,
                                                   int64_t plane, InputPrefetcher& next_input) {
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

  const Int8Conv& conv_;
  TileSpan filters_;
  int64_t depth_;
  StripSums sums_;
};

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();
#endif

#endif
