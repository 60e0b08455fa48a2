// Maps a vector of output pixels to the input that it reads: the index arithmetic of im2col.
//
// Pixels are numbered through rows and images without a break, so small images still fill the
// vectors. The lanes of a vector fall into a few *runs*, whose inputs are evenly spaced in memory.
// A run is one load for any tap and channel, and a mask puts padding where a tap leaves the image.
#if defined(FOOTHILL_KERNELS_QCONV_PIXELS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QCONV_PIXELS_INL_H_
#undef FOOTHILL_KERNELS_QCONV_PIXELS_INL_H_
#else
#define FOOTHILL_KERNELS_QCONV_PIXELS_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "kernels/qconv/conv.h"
#include "kernels/quantize/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

using WordMask = hn::Mask<WordTag>;

HWY_INLINE WordMask within(Words at, const ConvAxis& axis) {
  const hn::RebindToUnsigned<WordTag> du;
  return hn::RebindMask(WordTag(),
                        hn::Lt(hn::BitCast(du, at), hn::Set(du, static_cast<uint32_t>(axis.size))));
}

// One position of the kernel, relative to its top left corner.
struct Tap {
  int32_t down;
  int32_t right;
  int64_t offset;

  Tap(const QuantConvShape& shape, int64_t row, int64_t column)
      : down(static_cast<int32_t>(row * shape.y.dilation)),
        right(static_cast<int32_t>(column * shape.x.dilation)),
        offset(down * shape.x.size + right) {}
};

struct PixelVector {
  HWY_ALIGN int32_t top[kLanes];  // Of each lane's first tap. Padding makes them negative.
  HWY_ALIGN int32_t left[kLanes];
  HWY_ALIGN int32_t run[kLanes];  // -1 in unused lanes.
  int64_t origin[kLanes];         // By run: where lane 0 would read its first tap, in channel 0.
  int64_t image[kLanes];          // By run.
  int32_t runs;

  HWY_INLINE WordMask inside(const QuantConvShape& shape, const Tap& tap) const {
    const WordTag d;
    return hn::And(within(hn::Add(hn::Load(d, top), splat_word(tap.down)), shape.y),
                   within(hn::Add(hn::Load(d, left), splat_word(tap.right)), shape.x));
  }

  HWY_INLINE WordMask lanes_of(int32_t index) const {
    return hn::Eq(hn::Load(WordTag(), run), splat_word(index));
  }
};

// Describes `count` output pixels from `first` on.
inline void locate_pixels(const QuantConvShape& shape, int64_t first, int64_t count,
                          PixelVector* pixels) {
  const WordTag d;
  const int64_t height = shape.y.outputs();
  const int64_t width = shape.x.outputs();
  const int64_t image_size = shape.image_size();
  const Words steps = hn::Mul(hn::Iota(d, 0), splat_word(static_cast<int32_t>(shape.x.stride)));
  int64_t image = first / (height * width);
  int64_t row = first / width % height;
  int64_t column = first % width;
  for (; count > 0; count -= kLanes, ++pixels) {
    const int64_t lanes = std::min(kLanes, count);
    Words top = hn::Zero(d);
    Words left = hn::Zero(d);
    Words run = hn::Zero(d);
    int32_t runs = 0;
    for (int64_t lane = 0; lane < lanes;) {
      const int64_t y = row * shape.y.stride - shape.y.padding;
      const int64_t x = (column - lane) * shape.x.stride - shape.x.padding;
      const int64_t origin = image * image_size + y * shape.x.size + x;
      if (runs == 0 || origin != pixels->origin[runs - 1] || image != pixels->image[runs - 1]) {
        pixels->origin[runs] = origin;
        pixels->image[runs++] = image;
      }
      const WordMask done = hn::FirstN(d, lane);
      top = hn::IfThenElse(done, top, splat_word(static_cast<int32_t>(y)));
      left = hn::IfThenElse(done, left, hn::Add(steps, splat_word(static_cast<int32_t>(x))));
      run = hn::IfThenElse(done, run, splat_word(runs - 1));
      const int64_t length = std::min(lanes - lane, width - column);
      lane += length;
      column += length;
      if (column < width) continue;
      column = 0;
      if (++row < height) continue;
      row = 0;
      ++image;
    }
    hn::Store(top, d, pixels->top);
    hn::Store(left, d, pixels->left);
    hn::Store(hn::IfThenElse(hn::FirstN(d, lanes), run, splat_word(-1)), d, pixels->run);
    pixels->runs = runs;
  }
}

// Loads a byte into each lane, at the horizontal stride. Lanes that will be masked may point
// outside the tensor, and are then not read. kStride is 1, 2, or 0 for any.
template <int kStride>
class ByteReader {
 public:
  ByteReader(const void* data, const QuantConvShape& shape)
      : data_(static_cast<const uint8_t*>(data)),
        size_(shape.input_size()),
        stride_(shape.x.stride),
        safe_starts_(std::max<int64_t>(size_ - kLanes * stride_ + 1, 0)) {}

  HWY_INLINE Words operator()(int64_t at) const {
    if (kStride == 0 || HWY_UNLIKELY(static_cast<uint64_t>(at) >= safe_starts_)) {
      HWY_ALIGN int32_t lanes[kLanes];
      copy_lanes(data_, size_, stride_, at, lanes);
      return hn::Load(WordTag(), lanes);
    }
    if constexpr (kStride == 2 && kLanes > 1) {
      const auto pairs =
          hn::LoadU(hn::Rebind<uint16_t, WordTag>(), reinterpret_cast<const uint16_t*>(data_ + at));
      return hn::And(hn::PromoteTo(WordTag(), pairs), splat_word(0xFF));
    }
    return load_bytes(data_ + at);
  }

 private:
  static HWY_INLINE void copy_lanes(const uint8_t* data, int64_t size, int64_t stride, int64_t at,
                                    int32_t* lanes) {
    HWY_UNROLL(1)
    for (int64_t lane = 0; lane < kLanes; ++lane, at += stride) {
      lanes[lane] = at >= 0 && at < size ? data[at] : 0;
    }
  }

  const uint8_t* data_;
  int64_t size_;
  int64_t stride_;
  uint64_t safe_starts_;
};

template <class Body>
void with_byte_reader(const void* data, const QuantConvShape& shape, const Body& body) {
  if (shape.x.stride == 1) return body(ByteReader<1>(data, shape));
  if (shape.x.stride == 2) return body(ByteReader<2>(data, shape));
  body(ByteReader<0>(data, shape));
}

// Stores `count` vectors, `stride` apart. The i-th is read(position, i) where the tap is inside the
// image, and `padding` elsewhere.
template <class Read>
HWY_INLINE void gather_tap(const QuantConvShape& shape, const PixelVector& pixels, const Tap& tap,
                           const Read& read, Words padding, int64_t count, int32_t* HWY_RESTRICT to,
                           int64_t stride) {
  const WordTag d;
  const WordMask inside = pixels.inside(shape, tap);
  for (int32_t run = 0; run < pixels.runs; ++run) {
    const WordMask lanes = hn::And(inside, pixels.lanes_of(run));
    const int64_t position = pixels.origin[run] + tap.offset;
    for (int64_t i = 0; i < count; ++i) {
      const Words others = run == 0 ? padding : hn::LoadU(d, to + i * stride);
      hn::StoreU(hn::IfThenElse(lanes, read(position, i), others), d, to + i * stride);
    }
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();

#endif
