// What the int8 convolution's products share: their input and the output stage.
#if defined(FOOTHILL_KERNELS_QUANT_INT8_STRIP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QUANT_INT8_STRIP_INL_H_
#undef FOOTHILL_KERNELS_QUANT_INT8_STRIP_INL_H_
#else
#define FOOTHILL_KERNELS_QUANT_INT8_STRIP_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "kernels/common/cache.h"
#include "kernels/qconv/int8_columns-inl.h"
#include "kernels/quantize/packed_scale.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

// `count` output positions of one group, from `first` on, and room for their columns.
struct Strip {
  int64_t group;
  int64_t first;
  int64_t count;
  Columns columns;
  const Window* windows;

  int64_t vectors() const { return divide_up(count, kLanes); }
  void gather(const Int8Conv& conv) const {
    ColumnGatherer(conv, group, windows, columns).gather(vectors());
  }
};

// Calls body(Strip) on some vectors, which count through the output positions of each group in
// turn. next_strip(positions left) says how many to take.
template <class NextStrip, class Body>
void for_each_strip(const Int8Conv& conv, TileSpan vectors, const Columns& columns,
                    const NextStrip& next_strip, const Body& body) {
  const int64_t positions = conv.shape.batch * conv.shape.output_plane();
  const int64_t group_vectors = divide_up(positions, kLanes);
  Window windows[kStripColumns / kLanes];
  for (int64_t next = vectors.begin; next < vectors.end;) {
    const int64_t group = next / group_vectors;
    const int64_t first = next % group_vectors * kLanes;
    const int64_t count = next_strip(std::min(positions - first, (vectors.end - next) * kLanes));
    next += divide_up(count, kLanes);
    open_windows(conv.shape, first, count, windows);
    body(Strip{group, first, count, columns, windows});
  }
}

HWY_INLINE Words load_sums(const int32_t* sums) {
  return hn::LoadU(WordTag(), sums);
}

HWY_INLINE Words load_sums(const float* sums) {
  return hn::NearestInt(hn::LoadU(FloatTag(), sums));
}

// Takes one filter's sums to its results.
class Dequantizer {
 public:
  HWY_INLINE Dequantizer(const Int8Conv& conv, int64_t filter)
      : bias_(splat_word(conv.bias == nullptr ? 0 : conv.bias[filter])),
        scale_(hn::Set(FloatTag(), scale_of(conv.scale[filter]))) {}

  HWY_INLINE Floats operator()(Words sums) const {
    return hn::Mul(hn::ConvertTo(FloatTag(), hn::Add(sums, bias_)), scale_);
  }

 private:
  Words bias_;
  Floats scale_;
};

// Writes `count` results of one filter. It may read a whole vector of sums where it needs fewer.
template <class Sum>
HWY_INLINE void dequantize_sums(const Int8Conv& conv, const Sum* sums, int64_t count,
                                int64_t filter, int64_t at) {
  const FloatTag d;
  const Dequantizer dequantize(conv, filter);
  Float16* to = conv.output + at;
  const auto result = [&](int64_t i) HWY_ATTR { return dequantize(load_sums(sums + i)); };
  if (count < kLanes) return store(result(0), d, to, count);
  for (int64_t i = 0; i < count - kLanes; i += kLanes) store(result(i), d, to + i);
  store(result(count - kLanes), d, to + count - kLanes);
}

// Takes the sums of some columns of a strip to the output. Filters count from the group's first.
class OutputStage {
 public:
  OutputStage(const Int8Conv& conv, const Strip& strip, TileSpan columns)
      : conv_(conv),
        plane_(conv.shape.output_plane()),
        image_size_(conv.shape.groups * conv.shape.filters * plane_),
        first_filter_(strip.group * conv.shape.filters),
        count_(columns.end - columns.begin),
        position_((strip.first + columns.begin) % plane_),
        image_((strip.first + columns.begin) / plane_ * image_size_) {}

  int64_t plane() const { return plane_; }

  // How many of the columns lie in the first one's image.
  int64_t adjacent() const { return std::min(count_, plane_ - position_); }

  Float16* row(int64_t filter) const {
    return conv_.output + image_ + (first_filter_ + filter) * plane_ + position_;
  }

  HWY_INLINE void prefetch_rows(int64_t filter, int64_t rows) const {
    for (int64_t i = 0; i < rows; ++i) prefetch<kL1>(row(filter + i), 0, adjacent() + 31);
  }

  // For columns that are all adjacent, and fill the vectors.
  template <size_t kCount>
  HWY_INLINE void finish_row(const Words (&sums)[kCount], int64_t filter) const {
    const Dequantizer dequantize(conv_, first_filter_ + filter);
    Float16* const to = row(filter);
#pragma GCC unroll 16
    for (size_t v = 0; v < kCount; ++v) store(dequantize(sums[v]), FloatTag(), to + v * kLanes);
  }

  HWY_INLINE void finish(const int32_t* sums, int64_t pitch, int64_t filter, int64_t rows) const {
    const Int8Conv conv = conv_;
    filter += first_filter_;
    int64_t at = image_ + position_;
    int64_t image = image_;
    for (int64_t done = 0, length = adjacent(); done < count_;) {
      for (int64_t i = 0; i < rows; ++i) {
        dequantize_sums(conv, sums + i * pitch + done, length, filter + i,
                        at + (filter + i) * plane_);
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
