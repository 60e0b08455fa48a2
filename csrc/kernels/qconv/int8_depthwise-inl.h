// Depthwise int8 convolution with VNNI. A word holds four neighbouring taps of one output position,
// so a 3x3 kernel takes three products, and one byte permutation makes the words of a whole vector.
#if defined(FOOTHILL_KERNELS_QUANT_INT8_DEPTHWISE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QUANT_INT8_DEPTHWISE_INL_H_
#undef FOOTHILL_KERNELS_QUANT_INT8_DEPTHWISE_INL_H_
#else
#define FOOTHILL_KERNELS_QUANT_INT8_DEPTHWISE_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "kernels/common/shared_work.h"
#include "kernels/qconv/depthwise.h"
#include "kernels/qgemm/int8_core-inl.h"
#include "kernels/quantize/packed_scale.h"

#if FOOTHILL_VNNI
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

// One thread's work. A job is a band of rows of one plane, taken one column of vectors at a time.
class WordDepthwise {
 public:
  // The bytes for a vector of words must lie within one vector.
  static bool suits(const QuantConvShape& shape) {
    return is_depthwise(shape) &&
           (kLanes - 1) * shape.x.stride +
                   (std::min(kPerWord, shape.x.kernel) - 1) * shape.x.dilation <
               kBytes;
  }

  static void run(const Int8Conv& conv, const Threads& threads) {
    const QuantConvShape& shape = conv.shape;
    const int64_t height = shape.y.outputs();
    const int64_t rows = round_up(divide_up(height, divide_up(height, kMostRows)), kRowsAtOnce);
    const int64_t bands = divide_up(height, rows);
    const int64_t jobs = shape.batch * shape.groups * bands;
    const int64_t grain =
        (1 << 18) / (rows * round_up(shape.x.outputs(), kLanes) * (shape.taps() + 8));
    const int64_t parts = threads.parts(jobs, grain);
    SharedWork work(jobs, parts);
    threads.run(parts, [&](int64_t part) HWY_ATTR {
      WordDepthwise worker(conv, rows);
      work.take(part, [&](int64_t job, int64_t end) HWY_ATTR {
        for (; job < end; ++job) {
          const int64_t top = job % bands * rows;
          worker.convolve_band(job / bands, top, std::min(rows, height - top));
        }
      });
    });
  }

 private:
  static constexpr int64_t kBytes = kPerWord * kLanes;
  static constexpr int64_t kMostRows = 32;
  static constexpr int64_t kRowsAtOnce = 4;

  WordDepthwise(const Int8Conv& conv, int64_t rows)
      : conv_(conv),
        height_(conv.shape.y.outputs()),
        width_(conv.shape.x.outputs()),
        across_(divide_up(conv.shape.x.kernel, kPerWord)),
        weights_(conv.shape.filters * conv.shape.y.kernel * across_ * kPerWord),
        words_(scratch_words(rows_read(rows) * across_ * kLanes)) {
    const ConvAxis& x = conv.shape.x;
    for (int64_t i = 0; i < kBytes; ++i) {
      offsets_[i] = static_cast<uint8_t>(i / kPerWord * x.stride + i % kPerWord * x.dilation);
    }
    for (int64_t tap = 0; tap < conv.shape.y.kernel * across_; ++tap) {
      places_.push_back((tap / across_ * conv.shape.y.dilation * across_ + tap % across_) * kLanes);
    }
  }

  int64_t rows_read(int64_t rows) const {
    const ConvAxis& y = conv_.shape.y;
    return (round_up(rows, kRowsAtOnce) - 1) * y.stride + (y.kernel - 1) * y.dilation + 1;
  }

  HWY_NOINLINE void convolve_band(int64_t plane, int64_t top, int64_t rows) {
    const QuantConvShape& shape = conv_.shape;
    const int64_t first_filter = plane % shape.groups * shape.filters;
    read_filters(first_filter);
    for (int64_t left = 0; left < width_; left += kLanes) {
      make_words(conv_.input + plane * shape.input_plane(), top, left, rows_read(rows));
      for (int64_t f = 0; f < shape.filters; ++f) {
        sum_taps(f, scale_of(conv_.scale[first_filter + f]), rows, std::min(kLanes, width_ - left),
                 conv_.output + ((plane * shape.filters + f) * height_ + top) * width_ + left);
      }
    }
  }

  // Each row of a filter is padded with zeros to whole words.
  HWY_INLINE void read_filters(int64_t first) {
    const QuantConvShape shape = conv_.shape;
    const float* from = static_cast<const float*>(conv_.packed_weight) + first * shape.taps();
    int8_t* to = weights_.data();
    for (int64_t f = 0; f < shape.filters; ++f) {
      uint32_t start = conv_.bias == nullptr ? 0 : conv_.bias[first + f];
      for (int64_t row = 0; row < shape.y.kernel; ++row, to += across_ * kPerWord) {
        HWY_UNROLL(1)
        for (int64_t i = 0; i < shape.x.kernel; ++i) {
          to[i] = static_cast<int8_t>(*from++);
          start -= 128 * to[i];
        }
      }
      starts_[f] = static_cast<int32_t>(start);
    }
  }

  // The words of `rows` input rows, for the outputs from `top` and `left` on.
  HWY_INLINE void make_words(const int8_t* image, int64_t top, int64_t left, int64_t rows) const {
    const ConvAxis y = conv_.shape.y;
    const ConvAxis x = conv_.shape.x;
    const int64_t pitch = across_ * kLanes;
    const int64_t first_row = top * y.stride - y.padding;
    const int64_t end_row = first_row + rows;
    const __m512i sign = _mm512_set1_epi8(-128);
    const __m512i padding = _mm512_set1_epi8(conv_.padding_value);
    for (int64_t word = 0; word < across_; ++word) {
      const int64_t corner = left * x.stride - x.padding + word * kPerWord * x.dilation;
      const int64_t start = std::clamp<int64_t>(corner, 0, x.size);
      const int64_t skipped = std::clamp<int64_t>(start - corner, 0, kBytes);
      const int64_t count = std::min(kBytes - skipped, x.size - start);
      const __mmask64 loaded = _bzhi_u64(~uint64_t{0}, count);
      const __m512i order = _mm512_sub_epi8(_mm512_load_si512(offsets_),
                                            _mm512_set1_epi8(static_cast<char>(skipped)));
      const __mmask64 inside =
          _mm512_cmplt_epu8_mask(order, _mm512_set1_epi8(static_cast<char>(count)));
      int32_t* to = words_.get() + word * kLanes;
      const auto put = [&](__m512i bytes) HWY_ATTR {
        _mm512_store_si512(to, _mm512_xor_si512(bytes, sign));
        to += pitch;
      };
      int64_t row = first_row;
      for (; row < std::min<int64_t>(end_row, 0); ++row) put(padding);
      for (; row < std::min(end_row, y.size); ++row) {
        const __m512i bytes = _mm512_maskz_loadu_epi8(loaded, image + row * x.size + start);
        put(_mm512_mask_permutexvar_epi8(padding, inside, order, bytes));
      }
      for (; row < end_row; ++row) put(padding);
    }
  }

  HWY_INLINE void sum_taps(int64_t f, float scale, int64_t rows, int64_t count,
                           Float16* HWY_RESTRICT to) const {
    const FloatTag d;
    const int64_t taps = std::ssize(places_);
    const int64_t* places = places_.data();
    const int8_t* weights = weights_.data() + f * taps * kPerWord;
    const int64_t step = conv_.shape.y.stride * across_ * kLanes;
    const int64_t width = width_;
    const Words start = splat_word(starts_[f]);
    const int32_t* from = words_.get();
    for (int64_t top = 0; top < rows; top += kRowsAtOnce, from += kRowsAtOnce * step) {
      Words sums[kRowsAtOnce];
      HWY_UNROLL(4)
      for (Words& sum : sums) sum = start;
      for (int64_t tap = 0; tap < taps; ++tap) {
        int32_t weight = 0;
        std::memcpy(&weight, weights + tap * kPerWord, kPerWord);
        HWY_UNROLL(4)
        for (int64_t r = 0; r < kRowsAtOnce; ++r) {
          accumulate(sums[r], hn::Load(WordTag(), from + places[tap] + r * step),
                     splat_word(weight));
        }
      }
      HWY_UNROLL(4)
      for (int64_t r = 0; r < kRowsAtOnce; ++r, to += width) {
        if (top + r == rows) break;
        store(hn::Mul(hn::ConvertTo(d, sums[r]), hn::Set(d, scale)), d, to, count);
      }
    }
  }

  const Int8Conv& conv_;
  int64_t height_;
  int64_t width_;
  int64_t across_;  // Words in a row of the kernel.
  std::vector<int8_t> weights_;
  int32_t starts_[kMostDepthwiseFilters] = {};
  hwy::AlignedFreeUniquePtr<int32_t[]> words_;
  std::vector<int64_t> places_;          // Of each word of the kernel, among `words_`.
  alignas(64) uint8_t offsets_[kBytes];  // Of each byte of a vector, from its first.
};

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();
#endif

#endif
