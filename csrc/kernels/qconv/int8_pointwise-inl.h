// The input of a 1x1 int8 convolution, which needs no masks: a strip is a few runs of each plane.
#if defined(FOOTHILL_KERNELS_QUANT_INT8_POINTWISE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QUANT_INT8_POINTWISE_INL_H_
#undef FOOTHILL_KERNELS_QUANT_INT8_POINTWISE_INL_H_
#else
#define FOOTHILL_KERNELS_QUANT_INT8_POINTWISE_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "kernels/common/cache.h"
#include "kernels/qconv/int8_strip-inl.h"

#if FOOTHILL_BYTE_COLUMNS
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

// For a strip of up to kColumns positions, read up to kChannels at a time.
template <int64_t kColumns, int64_t kChannels>
class PointwiseInput {
 public:
  // A byte for each position of each channel. Whole vectors and whole words of channels can be
  // loaded, but what lies beyond the strip or the channels is arbitrary.
  struct Rows {
    const uint8_t* data;
    int64_t pitch;
  };

  static bool suits(const QuantConvShape& shape) {
    return shape.taps() == 1 && shape.x.stride <= 2 && shape.x.padding == 0 && shape.y.padding == 0;
  }

  PointwiseInput(const Int8Conv& conv, const Strip& strip)
      : input_(reinterpret_cast<const uint8_t*>(conv.input)),
        size_(conv.shape.input_size()),
        plane_(conv.shape.input_plane()),
        channels_(conv.shape.channels),
        stride_(conv.shape.x.stride) {
    const QuantConvShape& shape = conv.shape;
    const int64_t outputs = shape.output_plane();
    const int64_t width = stride_ == 1 && shape.y.stride == 1 ? outputs : shape.x.outputs();
    int64_t image = strip.first / outputs * shape.image_size() + strip.group * channels_ * plane_;
    int64_t row = strip.first % outputs / width;
    int64_t column = strip.first % width;
    is_one_run_ = stride_ == 1 && column + strip.count <= width;
    for (int64_t done = 0;; ++count_) {
      pieces_[count_] = {image + row * shape.y.stride * shape.x.size + column * stride_, done};
      if (done == strip.count) break;
      const int64_t length = std::min({kByteLanes / stride_, width - column, strip.count - done});
      done += length;
      column += length;
      if (column < width) continue;
      column = 0;
      if (++row * width < outputs) continue;
      row = 0;
      image += shape.image_size();
    }
  }

  // The channels from `first` on. The result holds until the next call.
  Rows read(int64_t first, int64_t count) {
    const int64_t origin = first * plane_;
    if (is_one_run_ && can_load(origin + (count - 1) * plane_ + pieces_[count_ - 1].from)) {
      return {input_ + origin + pieces_[0].from, plane_};
    }
    count = std::min(count, channels_ - first);
    stride_ == 1 ? copy<1>(origin, count) : copy<2>(origin, count);
    return {rows_, kPitch};
  }

  // The hardware does not foresee such short runs of many planes. Channels beyond the last stand
  // for the first ones of the next strip.
  HWY_INLINE void fetch(TileSpan channels) const {
    const int64_t next_strip = pieces_[count_].from - pieces_[0].from - channels_ * plane_;
    const auto origin_of = [&](int64_t channel) {
      return channel * plane_ + (channel < channels_ ? 0 : next_strip);
    };
    if (is_one_run_) {
      // The strip before has fetched the line in which this one starts.
      const int64_t end = pieces_[0].from + pieces_[count_].to;
      for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
        prefetch<kL2>(input_, origin_of(channel) + end - kCacheLine, 2 * kCacheLine);
      }
      return;
    }
    for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
      const int64_t origin = origin_of(channel);
      for (int64_t i = 0; i < count_; i += kCacheLine / kByteLanes) {
        prefetch<kL2>(input_, origin + pieces_[i].from);
      }
      prefetch<kL2>(input_, origin + pieces_[count_ - 1].from + kByteLanes - 1);
    }
  }

 private:
  static constexpr int64_t kPitch = round_up(kColumns + kByteLanes, kByteLanes);

  // One load from each plane. Its store overruns the next piece's place, which is written later.
  struct Piece {
    int64_t from;
    int64_t to;
  };

  bool can_load(int64_t at) const { return at + kByteLanes <= size_; }

  template <int kStride>
  static HWY_INLINE void copy_vector(const uint8_t* from, uint8_t* to) {
    if constexpr (kStride == 1) {
      hn::StoreU(hn::LoadU(ByteTag(), from), ByteTag(), to);
    } else {
      const hn::Half<ByteTag> half;
      const auto upper = hn::LoadU(half, from + kByteLanes / 2);
      hn::StoreU(hn::ConcatEven(half, upper, hn::LoadU(half, from)), half, to);
    }
  }

  template <int kStride>
  HWY_NOINLINE void copy(int64_t origin, int64_t channels) {
    const uint8_t* const input = input_;
    const int64_t plane = plane_;
    for (int64_t i = 0; i < count_; ++i) {
      const int64_t from = origin + pieces_[i].from;
      uint8_t* const to = rows_ + pieces_[i].to;
      int64_t safe = channels;
      for (; safe > 0 && !can_load(from + (safe - 1) * plane); --safe) {
        for (int64_t k = 0; k < pieces_[i + 1].to - pieces_[i].to; ++k) {
          to[(safe - 1) * kPitch + k] = input[from + (safe - 1) * plane + k * kStride];
        }
      }
#pragma GCC unroll 4
      for (int64_t c = 0; c < safe; ++c)
        copy_vector<kStride>(input + from + c * plane, to + c * kPitch);
    }
  }

  const uint8_t* input_;
  int64_t size_;
  int64_t plane_;
  int64_t channels_;
  int64_t stride_;
  bool is_one_run_;
  int64_t count_ = 0;
  Piece pieces_[kColumns + 1];  // The one after the last starts the next strip.
  HWY_ALIGN uint8_t rows_[kChannels * kPitch];
};

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();
#endif

#endif
