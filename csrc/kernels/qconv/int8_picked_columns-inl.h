// Gathers the int8 convolution's columns with VBMI's permutation of bytes, four windows at a time.
// Strides, gaps and the joins of images then cost one instruction for each 64 bytes of input.
#if defined(FOOTHILL_KERNELS_QUANT_INT8_PICKED_COLUMNS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QUANT_INT8_PICKED_COLUMNS_INL_H_
#undef FOOTHILL_KERNELS_QUANT_INT8_PICKED_COLUMNS_INL_H_
#else
#define FOOTHILL_KERNELS_QUANT_INT8_PICKED_COLUMNS_INL_H_
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "kernels/common/amx/amx-inl.h"
#include "kernels/common/cache.h"
#include "kernels/qconv/int8_columns-inl.h"

#if FOOTHILL_AMX
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

// Which bytes of a channel up to four windows read for their corners.
class BytePicker {
 public:
  void plan(const Window* windows, int64_t count, int64_t stride) {
    const ByteTag d;
    HWY_ALIGN uint8_t multiples[kByteLanes];
    for (int64_t i = 0; i < kByteLanes; ++i) multiples[i] = static_cast<uint8_t>(i * stride);
    // Bytes are in the order that interleave_channels() wants.
    const __m512i lane_of_byte = deal_words(hn::BitCast(WordTag(), hn::Iota(d, 0))).raw;
    const __m512i spaced = deal_words(hn::BitCast(WordTag(), hn::Load(d, multiples))).raw;
    for (int64_t v = 0; v < count; ++v) {
      for (int32_t run = 0; run < windows[v].runs; ++run) {
        const int64_t origin = windows[v].origin[run] - v * kLanes * stride;
        for (uint64_t left = uint64_t{windows[v].lanes_of(run).raw} << v * kLanes; left != 0;) {
          const int64_t first = std::countr_zero(left);
          const int64_t at = origin + first * stride;
          Load& load = load_with(at);
          const uint64_t lanes =
              _bzhi_u64(left, first + (load.at + kByteLanes - 1 - at) / stride + 1);
          const __mmask64 bytes = _mm512_bitshuffle_epi64_mask(
              _mm512_set1_epi64(static_cast<int64_t>(lanes)), lane_of_byte);
          indices_ = _mm512_mask_add_epi8(indices_, bytes, spaced,
                                          _mm512_set1_epi8(static_cast<char>(origin - load.at)));
          load.bytes |= bytes;
          left &= ~lanes;
        }
      }
    }
  }

  // The stretch that it loads.
  int64_t begin() const { return begin_; }
  int64_t end() const { return end_; }

  // read(i, offset) loads a vector from the i-th channel of a word.
  template <class Read>
  HWY_INLINE std::array<Words, 4> words(const Read& read) const {
    Bytes picked[kChannelsInWord];
    for (int i = 0; i < kChannelsInWord; ++i) {
      picked[i].raw = _mm512_permutexvar_epi8(indices_, read(i, loads_[0].at));
    }
    for (const Load* load = loads_ + 1; load < loads_ + count_; ++load) {
      for (int i = 0; i < kChannelsInWord; ++i) {
        picked[i].raw =
            _mm512_mask_permutexvar_epi8(picked[i].raw, load->bytes, indices_, read(i, load->at));
      }
    }
    return interleave_channels(picked[0], picked[1], picked[2], picked[3]);
  }

 private:
  struct Load {
    int64_t at;
    __mmask64 bytes;
  };

  Load& load_with(int64_t at) {
    if (count_ == 0 || at < loads_[count_ - 1].at || at >= loads_[count_ - 1].at + kByteLanes) {
      loads_[count_++] = {at, 0};
      begin_ = std::min(begin_, at);
      end_ = std::max(end_, at + kByteLanes);
    }
    return loads_[count_ - 1];
  }

  __m512i indices_{};
  Load loads_[kByteLanes];
  int64_t count_ = 0;
  int64_t begin_ = INT64_MAX;
  int64_t end_ = INT64_MIN;
};

// Zero where it lies outside the tensor.
HWY_INLINE __m512i load_within(const int8_t* data, int64_t size, int64_t at) {
  const auto below = [at](int64_t end) HWY_ATTR {
    return _bzhi_u64(UINT64_MAX, std::clamp<int64_t>(end - at, 0, kByteLanes));
  };
  // NOLINTNEXTLINE(*-no-int-to-ptr)
  const auto* from = reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(data) + at);
  return _mm512_maskz_loadu_epi8(below(size) & ~below(0), from);
}

// One tap of `count` windows, for some words of channels. The first channel starts at `at`, and the
// last word may run into other channels, against weights of zero.
HWY_INLINE void pick_tap(const Int8Conv& conv, const BytePicker& picker, const Window* windows,
                         int64_t count, const Tap& tap, int64_t at, int64_t words, int32_t* to,
                         int64_t stride) {
  const int8_t* const input = conv.input;
  const int64_t size = conv.shape.input_size();
  const int64_t plane = conv.shape.input_plane();
  const Words padding = hn::BitCast(WordTag(), splat_byte(conv.padding_value ^ 0x80));
  WordMask inside[4];
  for (int64_t i = 0; i < 4; ++i)
    inside[i] = windows[std::min(i, count - 1)].inside(conv.shape, tap);
  const auto put = [&](const std::array<Words, 4>& made) HWY_ATTR {
    prefetch<kL1>(to, 2 * stride, 4 * kLanes);
    for (int i = 0; i < 4; ++i) {
      if (i < count)
        hn::Store(hn::IfThenElse(inside[i], made[i], padding), WordTag(), to + i * kLanes);
    }
  };
  for (at += tap.offset; words > 0; --words, at += kChannelsInWord * plane, to += stride) {
    if (HWY_LIKELY(at + picker.begin() >= 0 && at + 3 * plane + picker.end() <= size)) {
      put(picker.words([&](int i, int64_t offset) HWY_ATTR {
        return _mm512_loadu_si512(input + (at + i * plane + offset));
      }));
    } else {
      put(picker.words([&](int i, int64_t offset)
                           HWY_ATTR { return load_within(input, size, at + i * plane + offset); }));
    }
  }
}

// ColumnGatherer is quicker with many taps of few channels, and on long runs that need no masks.
inline bool suits_picking(const QuantConvShape& shape) {
  const bool has_long_runs = shape.taps() == 1 && shape.output_plane() == shape.input_plane() &&
                             shape.input_plane() >= 4 * kStripColumns;
  return shape.channels >= 4 * kChannelsInWord && !has_long_runs;
}

// The columns are plain rows.
inline HWY_NOINLINE void pick_columns(const Int8Conv& conv, int64_t group, const Window* windows,
                                      int64_t vectors, const Columns& columns) {
  constexpr int64_t kChunk = 16;  // Words whose input all taps find in the first-level cache.
  const QuantConvShape& shape = conv.shape;
  const int64_t words = divide_up(shape.channels, kChannelsInWord);
  const auto count_from = [vectors](int64_t v) { return std::min<int64_t>(4, vectors - v); };
  BytePicker pickers[kStripColumns / kByteLanes];
  for (int64_t v = 0; v < vectors; v += 4)
    pickers[v / 4].plan(windows + v, count_from(v), shape.x.stride);
  for (int64_t first = 0; first < words; first += kChunk) {
    const int64_t at = (group * shape.channels + first * kChannelsInWord) * shape.input_plane();
    for (int64_t v = 0; v < vectors; v += 4) {
      for (int64_t row = 0, word = first; row < shape.y.kernel; ++row) {
        for (int64_t column = 0; column < shape.x.kernel; ++column, word += words) {
          pick_tap(conv, pickers[v / 4], windows + v, count_from(v), Tap(shape, row, column), at,
                   std::min(kChunk, words - first), columns.at(v, word), columns.row_stride);
        }
      }
    }
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();
#endif

#endif
