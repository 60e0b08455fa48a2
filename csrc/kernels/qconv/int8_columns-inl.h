// Gathers the columns of the int8 convolution's product from an NCHW image, one strip at a time.
#if defined(FOOTHILL_KERNELS_QUANT_INT8_COLUMNS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QUANT_INT8_COLUMNS_INL_H_
#undef FOOTHILL_KERNELS_QUANT_INT8_COLUMNS_INL_H_
#else
#define FOOTHILL_KERNELS_QUANT_INT8_COLUMNS_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/common/cache.h"
#include "kernels/qconv/conv.h"
#include "kernels/qconv/grid.h"
#include "kernels/qconv/window-inl.h"
#include "kernels/qgemm/int8_core-inl.h"

// Whether a word is four bytes even without VNNI, for int8_flips-inl.h.
#undef FOOTHILL_BYTE_COLUMNS
#define FOOTHILL_BYTE_COLUMNS (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2)

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

inline constexpr int64_t kChannelsInWord = FOOTHILL_BYTE_COLUMNS ? 4 : 2;

inline int64_t depth_of(const QuantConvShape& shape) {
  return shape.taps() * divide_up(shape.channels, kChannelsInWord);
}

// A strip's gathered words. A panel_stride of kTileColumns describes plain rows.
struct Columns {
  int32_t* data;
  int64_t row_stride;
  int64_t panel_stride;

  // Where vector v has the given word.
  int32_t* at(int64_t v, int64_t word) const {
    return data + v / kTileVectors * panel_stride + word * row_stride + v % kTileVectors * kLanes;
  }
};

// Makes column words from `value(i)`, the unsigned bytes of each lane's i-th value.
template <class Value>
HWY_INLINE Words column_word(const Value& value) {
  if constexpr (kChannelsInWord == 4) {
    const Words low = hn::Or(value(0), hn::ShiftLeft<8>(value(1)));
    const Words word = hn::Or3(low, hn::ShiftLeft<16>(value(2)), hn::ShiftLeft<24>(value(3)));
    return hn::Xor(word, splat_word(static_cast<int32_t>(0x80808080)));
  } else {
    const Words word = hn::Or(value(0), hn::ShiftLeft<16>(value(1)));
    return hn::Xor(word, splat_word(0x00800080));
  }
}

#if FOOTHILL_BYTE_COLUMNS
// Deals a vector's words out to its 128-bit blocks in turn.
HWY_INLINE Words deal_words(Words words) {
  static constexpr auto kOrder = [] {
    std::array<int32_t, kLanes> order{};
    for (int32_t i = 0; i < kLanes; ++i) order[i] = i % 4 * (kLanes / 4) + i / 4;
    return order;
  }();
  return hn::TableLookupLanes(words, hn::SetTableIndices(WordTag(), kOrder.data()));
}

// Four successive vectors of column words, from the bytes of four channels after deal_words().
HWY_INLINE std::array<Words, 4> interleave_channels(Bytes a, Bytes b, Bytes c, Bytes e) {
  const WordTag d;
  const ByteTag d8;
  const hn::Repartition<uint16_t, WordTag> d16;
  const auto ab_low = hn::BitCast(d16, hn::InterleaveLower(d8, a, b));
  const auto ab_high = hn::BitCast(d16, hn::InterleaveUpper(d8, a, b));
  const auto ce_low = hn::BitCast(d16, hn::InterleaveLower(d8, c, e));
  const auto ce_high = hn::BitCast(d16, hn::InterleaveUpper(d8, c, e));
  const auto word = [d](auto halves) HWY_ATTR {
    return hn::Xor(hn::BitCast(d, halves), splat_word(static_cast<int32_t>(0x80808080)));
  };
  return {word(hn::InterleaveLower(d16, ab_low, ce_low)),
          word(hn::InterleaveUpper(d16, ab_low, ce_low)),
          word(hn::InterleaveLower(d16, ab_high, ce_high)),
          word(hn::InterleaveUpper(d16, ab_high, ce_high))};
}

// The same from a vector of each run's bytes.
HWY_INLINE std::array<Words, 4> column_words(const uint8_t* from, const int64_t* runs) {
  const auto read = [&](int i) HWY_ATTR {
    const Words bytes = hn::BitCast(WordTag(), hn::LoadU(ByteTag(), from + runs[i]));
    return hn::BitCast(ByteTag(), deal_words(bytes));
  };
  return interleave_channels(read(0), read(1), read(2), read(3));
}
#endif

class ColumnGatherer {
 public:
  ColumnGatherer(const Int8Conv& conv, int64_t group, const Window* windows, const Columns& columns)
      : shape_(conv.shape),
        input_(reinterpret_cast<const uint8_t*>(conv.input)),
        padding_(static_cast<uint8_t>(conv.padding_value)),
        plane_(shape_.input_plane()),
        image_size_(shape_.image_size()),
        first_channel_(group * shape_.channels),
        words_(divide_up(shape_.channels, kChannelsInWord)),
        windows_(windows),
        columns_(columns) {}

  void gather(int64_t vectors) const {
    if (words_ == 0) return;
    int64_t done = 0;
#if FOOTHILL_BYTE_COLUMNS
    for (int64_t v = 0; v < vectors && is_pointwise(); v = std::max(done, v + 1)) {
      const int64_t length = adjacent_windows({v, vectors}) / kChannelsInWord * kChannelsInWord;
      if (length == 0) continue;
      gather_with_masks({done, v});
      done = v + length;
      interleave_planes({v, done});
    }
#endif
    gather_with_masks({done, vectors});
  }

 private:
  using Planes = std::array<int64_t, kChannelsInWord>;

  static constexpr int64_t kChannelsAhead = 16;  // The hardware does not foresee many planes.
  static constexpr int64_t kPatchWords = 5 << 10;
  static constexpr int64_t kMadeAtOnce = kChannelsInWord * kLanes;

  // The stretch of a channel that some windows read, were its planes joined from image to image.
  // It is made into words once, so a tap only copies. At stride 2 even positions precede odd ones.
  struct Patch {
    int64_t first;
    int64_t length;
    int64_t pitch = round_up(length + kMadeAtOnce, 2 * kLanes);

    template <int kStride>
    HWY_INLINE int64_t place(int64_t i) const {
      return kStride == 1 ? i : (i & 1) * (pitch >> 1) + (i >> 1);
    }
  };

  // The last word may repeat a channel, against weights of zero.
  HWY_INLINE Planes planes_of(int64_t word) const {
    Planes planes;
    for (int64_t i = 0; i < kChannelsInWord; ++i) {
      planes[i] =
          (first_channel_ + std::min(word * kChannelsInWord + i, shape_.channels - 1)) * plane_;
    }
    return planes;
  }

  HWY_INLINE Words padding_word() const {
    return column_word([&](int) HWY_ATTR { return splat_word(padding_); });
  }

  // Only the matrix unit has another stride, and elsewhere a constant is quicker.
  HWY_INLINE int64_t row_stride() const { return kVnni ? columns_.row_stride : kTileColumns; }

  HWY_INLINE int64_t joined_origin(const Window& window, int32_t run) const {
    return window.origin[run] - window.image[run] * (image_size_ - plane_);
  }

  Patch patch_of(TileSpan vectors) const {
    int64_t first = INT64_MAX;
    int64_t last = INT64_MIN;
    for (int64_t v = vectors.begin; v < vectors.end; ++v) {
      for (int32_t run = 0; run < windows_[v].runs; ++run) {
        first = std::min(first, joined_origin(windows_[v], run));
        last = std::max(last, joined_origin(windows_[v], run));
      }
    }
    const Tap corner(shape_, shape_.y.kernel - 1, shape_.x.kernel - 1);
    return {first, last + corner.offset + kLanes * shape_.x.stride - first};
  }

  void gather_with_masks(TileSpan vectors) const {
    if (vectors.begin == vectors.end) return;
    const Patch patch = patch_of(vectors);
    const int64_t gathered = (vectors.end - vectors.begin) * kLanes * shape_.taps();
    if (shape_.x.stride <= 2 && patch.pitch <= kPatchWords && patch.length <= 2 * gathered) {
      return shape_.x.stride == 1 ? gather_from_patch<1>(vectors, patch)
                                  : gather_from_patch<2>(vectors, patch);
    }
    with_byte_reader(input_, shape_, [&](const auto& read) { gather_from_image(vectors, read); });
  }

  // A few channels at a time, so that all taps find their input in the first-level cache.
  template <class Reader>
  HWY_NOINLINE void gather_from_image(TileSpan vectors, const Reader read) const {
    constexpr int64_t kChunk = kChannelsAhead / kChannelsInWord;
    const int64_t ahead = kChannelsAhead * plane_;
    const QuantConvShape shape = shape_;
    const Words padding = padding_word();
    const int64_t stride = row_stride();
    for (int64_t first = 0; first < words_; first += kChunk) {
      Planes planes[kChunk];
      for (int64_t i = 0; i < kChunk; ++i) planes[i] = planes_of(first + i);
      const auto read_word = [&](int64_t position, int64_t word) HWY_ATTR {
        for (const int64_t plane : planes[word]) prefetch<kL2>(input_, position + plane + ahead);
        return column_word([&](int i) HWY_ATTR { return read(position + planes[word][i]); });
      };
      for (int64_t v = vectors.begin; v < vectors.end; ++v) {
        int32_t* to = columns_.at(v, first);
        for (int64_t row = 0; row < shape.y.kernel; ++row) {
          for (int64_t column = 0; column < shape.x.kernel; ++column, to += words_ * stride) {
            gather_tap(shape, windows_[v], Tap(shape, row, column), read_word, padding,
                       std::min(kChunk, words_ - first), to, stride);
          }
        }
      }
    }
  }

  template <int kStride>
  HWY_NOINLINE void gather_from_patch(TileSpan vectors, const Patch patch) const {
    HWY_ALIGN int32_t made[kPatchWords];
    const int64_t chunk = divide_up(words_, divide_up(words_, kPatchWords / patch.pitch));
    for (int64_t first = 0; first < words_; first += chunk) {
      const TileSpan words{first, std::min(first + chunk, words_)};
      make_patch<kStride>(patch, words, made);
      for (int64_t v = vectors.begin; v < vectors.end; ++v) {
        const int32_t runs = windows_[v].runs;
        if (runs == 1) {
          copy_runs<kStride, 1, false>(v, 0, patch, words, made);
          continue;
        }
        copy_runs<kStride, 2, false>(v, 0, patch, words, made);
        for (int32_t run = 2; run < runs; run += 2)
          copy_runs<kStride, 2, true>(v, run, patch, words, made);
      }
    }
  }

  // Each image's part overruns the next one's, which is written later. What lies outside all images
  // is left as it is, and masked.
  template <int kStride>
  HWY_INLINE void make_patch(const Patch patch, TileSpan words, int32_t* made) const {
    const ByteReader<kStride> read(input_, shape_);
    const int64_t end = std::min(patch.first + patch.length, shape_.batch * plane_);
    for (int64_t start = std::max<int64_t>(patch.first, 0), length; start < end; start += length) {
      length = std::min(end - start, plane_ - start % plane_);
      const int64_t source = start / plane_ * image_size_ + start % plane_;
      int32_t* phases[] = {made + patch.place<kStride>(start - patch.first),
                           made + patch.place<kStride>(start + 1 - patch.first)};
      for (int64_t word = words.begin; word < words.end; ++word) {
        make_words(read, source, planes_of(word), length, phases);
        for (int32_t*& phase : phases) phase += patch.pitch;
      }
    }
  }

  template <int kStride>
  HWY_INLINE void make_words(const ByteReader<kStride>& read, int64_t source, const Planes planes,
                             int64_t length, int32_t* const (&phases)[2]) const {
    const WordTag d;
#if FOOTHILL_BYTE_COLUMNS
    if (HWY_LIKELY(source + planes.back() + length + kMadeAtOnce <= shape_.batch * image_size_)) {
      const uint8_t* const from = input_ + source;
      for (int64_t at = 0; at < length; at += kMadeAtOnce) {
        const auto words = column_words(from + at, planes.data());
        for (int64_t i = 0; i < kChannelsInWord; i += kStride) {
          const int64_t to = (at + i * kLanes) / kStride;
          if constexpr (kStride == 1) {
            hn::StoreU(words[i], d, phases[0] + to);
          } else {
            hn::StoreU(hn::ConcatEven(d, words[i + 1], words[i]), d, phases[0] + to);
            hn::StoreU(hn::ConcatOdd(d, words[i + 1], words[i]), d, phases[1] + to);
          }
        }
      }
      return;
    }
#endif
    for (int64_t at = 0; at < length; at += kStride * kLanes) {
      for (int64_t phase = 0; phase < kStride; ++phase) {
        const auto bytes = [&](int i) HWY_ATTR { return read(source + planes[i] + at + phase); };
        hn::StoreU(column_word(bytes), d, phases[phase] + at / kStride);
      }
    }
  }

  // All taps of kRuns runs of vector v. A run that the window lacks has no lanes.
  template <int kStride, int32_t kRuns, bool kMerge>
  HWY_INLINE void copy_runs(int64_t v, int32_t first_run, const Patch patch, TileSpan words,
                            const int32_t* made) const {
    const WordTag d;
    const ConvAxis y = shape_.y;
    const ConvAxis x = shape_.x;
    const Window& window = windows_[v];
    const Words padding = padding_word();
    const int64_t stride = row_stride();
    const int64_t tap_stride = words_ * stride;
    int64_t corners[kRuns];
    for (int32_t i = 0; i < kRuns; ++i) {
      corners[i] = joined_origin(window, std::min(first_run + i, window.runs - 1)) - patch.first;
    }
    int32_t* HWY_RESTRICT to = columns_.at(v, words.begin);
    Words down = hn::Load(d, window.top);
    for (int64_t row = 0; row < y.kernel; ++row) {
      WordMask in_row[kRuns];
      for (int32_t i = 0; i < kRuns; ++i) {
        in_row[i] = hn::And(window.lanes_of(first_run + i), within(down, y));
      }
      down = hn::Add(down, splat_word(static_cast<int32_t>(y.dilation)));
      Words right = hn::Load(d, window.left);
      for (int64_t column = 0; column < x.kernel; ++column, to += tap_stride) {
        const WordMask in_column = within(right, x);
        right = hn::Add(right, splat_word(static_cast<int32_t>(x.dilation)));
        const int64_t offset = row * y.dilation * x.size + column * x.dilation;
        const int32_t* from = made;
        int64_t k = 0;
        do {
          Words word = kMerge ? hn::Load(d, to + k * stride) : padding;
          for (int32_t i = 0; i < kRuns; ++i) {
            const int64_t at = patch.place<kStride>(corners[i] + offset);
            word = hn::IfThenElse(hn::And(in_row[i], in_column), hn::LoadU(d, from + at), word);
          }
          hn::Store(word, d, to + k * stride);
          from += patch.pitch;
        } while (++k < words.end - words.begin);
      }
    }
  }

#if FOOTHILL_BYTE_COLUMNS
  bool is_pointwise() const {
    return shape_.taps() == 1 && shape_.x.stride == 1 && shape_.x.padding == 0 &&
           shape_.y.padding == 0;
  }

  // How many of the first windows of a pointwise kernel read one unbroken stretch of each plane.
  int64_t adjacent_windows(TileSpan vectors) const {
    const Window* windows = windows_ + vectors.begin;
    int64_t i = 0;
    while (i < vectors.end - vectors.begin && windows[i].runs == 1 &&
           windows[i].run[kLanes - 1] == 0 &&
           windows[i].origin[0] == windows[0].origin[0] + i * kLanes) {
      ++i;
    }
    return i;
  }

  // Such a stretch needs no masks, and no patch.
  HWY_NOINLINE void interleave_planes(TileSpan vectors) const {
    const uint8_t* const first = input_ + windows_[vectors.begin].origin[0];
    const int64_t stride = row_stride();
    int32_t* places[kStripColumns / kLanes];
    for (int64_t v = vectors.begin; v < vectors.end; ++v) places[v] = columns_.at(v, 0);
    for (int64_t word = 0; word < words_; ++word) {
      const Planes planes = planes_of(word);
      const uint8_t* from = first;
      for (int64_t v = vectors.begin; v < vectors.end; v += kChannelsInWord, from += kMadeAtOnce) {
        const auto words = column_words(from, planes.data());
        for (int64_t i = 0; i < kChannelsInWord; ++i) {
          hn::Store(words[i], WordTag(), places[v + i] + word * stride);
        }
      }
    }
  }
#endif

  QuantConvShape shape_;
  const uint8_t* input_;
  uint8_t padding_;
  int64_t plane_;
  int64_t image_size_;
  int64_t first_channel_;
  int64_t words_;  // Of one tap.
  const Window* windows_;
  Columns columns_;
};

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();

#endif
