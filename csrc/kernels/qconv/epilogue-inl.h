// The int8 convolution's epilogue: y = float16(float32(sum + bias) * scale), stored as NCHW.
#if defined(FOOTHILL_KERNELS_QCONV_EPILOGUE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QCONV_EPILOGUE_INL_H_
#undef FOOTHILL_KERNELS_QCONV_EPILOGUE_INL_H_
#else
#define FOOTHILL_KERNELS_QCONV_EPILOGUE_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "kernels/common/cache.h"
#include "kernels/qconv/im2col-inl.h"
#include "kernels/quantize/packed_scale.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

// The formula for one filter, which every path uses.
class Dequantizer {
 public:
  Dequantizer() = default;

  // `compensation` is for sums that did not start from it.
  HWY_INLINE Dequantizer(const Int8Conv& conv, int64_t filter, uint32_t compensation = 0)
      : bias_(static_cast<int32_t>(compensation + (conv.bias == nullptr ? 0 : conv.bias[filter]))),
        scale_(scale_of(conv.scale[filter])) {}

  HWY_INLINE Floats operator()(Words sums) const {
    const FloatTag d;
    return hn::Mul(hn::ConvertTo(d, hn::Add(sums, splat_word(bias_))), hn::Set(d, scale_));
  }

 private:
  int32_t bias_ = 0;
  float scale_ = 0;
};

// Writes `count` results of one filter. It may load a whole vector of sums where it needs fewer.
HWY_INLINE void dequantize_row(const Dequantizer dequantize, const int32_t* sums, int64_t count,
                               Float16* to) {
  const FloatTag d;
  const auto result = [&](int64_t i)
                          HWY_ATTR { return dequantize(hn::LoadU(WordTag(), sums + i)); };
  if (count < kLanes) return store(result(0), d, to, count);
  for (int64_t i = 0; i < count - kLanes; i += kLanes) store(result(i), d, to + i);
  store(result(count - kLanes), d, to + count - kLanes);
}

// For some columns of a block, which may span several images. Filters count from the group's first.
class BlockEpilogue {
 public:
  BlockEpilogue(const Int8Conv& conv, const PixelBlock& block, IndexRange columns)
      : conv_(conv),
        plane_(conv.shape.output_plane()),
        image_size_(conv.shape.groups * conv.shape.filters * plane_),
        first_filter_(block.group * conv.shape.filters),
        count_(columns.end - columns.begin),
        position_((block.first + columns.begin) % plane_),
        image_((block.first + columns.begin) / plane_ * image_size_) {}

  int64_t plane() const { return plane_; }

  // How many of the columns lie in the first one's image, and so are contiguous in the output.
  int64_t contiguous() const { return std::min(count_, plane_ - position_); }

  Float16* row(int64_t filter) const {
    return conv_.output + image_ + (first_filter_ + filter) * plane_ + position_;
  }

  HWY_INLINE Dequantizer dequantizer(int64_t filter) const {
    return {conv_, first_filter_ + filter};
  }

  // From sums in memory, whose rows are `pitch` apart.
  HWY_INLINE void finish(const int32_t* sums, int64_t pitch, int64_t filter, int64_t rows) const {
    const Int8Conv conv = conv_;
    filter += first_filter_;
    int64_t at = image_ + position_;
    int64_t image = image_;
    for (int64_t done = 0, length = contiguous(); done < count_;) {
      for (int64_t i = 0; i < rows; ++i) {
        dequantize_row({conv, filter + i}, sums + i * pitch + done, length,
                       conv.output + at + (filter + i) * plane_);
      }
      done += length;
      length = std::min(count_ - done, plane_);
      at = image += image_size_;
    }
  }

 private:
  const Int8Conv& conv_;
  int64_t plane_;
  int64_t image_size_;
  int64_t first_filter_;
  int64_t count_;
  int64_t position_;  // Of the first column, in its plane.
  int64_t image_;     // Where its image starts in the output.
};

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();

#endif
