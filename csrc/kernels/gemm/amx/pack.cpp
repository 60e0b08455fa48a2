// Packing for AMX: it splits each value into bfloat16 numbers, pairs them along K (VNNI layout),
// and finds the range of magnitudes on the way.
#include <algorithm>
#include <array>
#include <bit>

#include "kernels/common/cache.h"
#include "kernels/gemm/amx/bf16x3.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/amx/pack.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/amx/amx-inl.h"
#include "kernels/common/registers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

#if FOOTHILL_AMX
namespace {

using WordsTag = hn::RebindToUnsigned<FloatTag>;
using HalvesTag = hn::ScalableTag<uint16_t>;

// Tracks 2 * magnitude, which drops the sign. The minimum is of one less, so that zero wraps round.
template <class D>
class Extremes {
 public:
  HWY_INLINE void include(hn::Vec<D> bits) {
    const auto twice = hn::Add(bits, bits);
    smallest_ = hn::Min(smallest_, hn::Sub(twice, hn::Set(D(), 1)));
    largest_ = hn::Max(largest_, twice);
  }

  HWY_INLINE Magnitudes magnitudes() const {
    const auto halved = [](uint64_t twice) {
      const uint64_t bits = twice / 2 << (32 - 8 * sizeof(hn::TFromD<D>));
      return std::bit_cast<float>(static_cast<uint32_t>(std::min<uint64_t>(bits, 0x7F800000)));
    };
    return {halved(uint64_t{hn::GetLane(hn::MinOfLanes(D(), smallest_))} + 1),
            halved(hn::GetLane(hn::MaxOfLanes(D(), largest_)))};
  }

  HWY_INLINE Extremes()
      : smallest_(hn::Set(D(), hwy::LimitsMax<hn::TFromD<D>>())), largest_(hn::Zero(D())) {}

 private:
  hn::Vec<D> smallest_;
  hn::Vec<D> largest_;
};

// Writes one row of each split's tile. along() takes kAmxK elements that are contiguous in K, and
// across() takes kLanes lines at two adjacent values of k. Only `count` elements are read.
template <class T, int kSplits>
struct Splitter {
  Extremes<WordsTag> extremes;

  HWY_INLINE Splitter() {}  // NOLINT(*-use-equals-default): that would lack the instruction set.

  template <bool kWhole>
  static HWY_INLINE Floats read(const T* from, int64_t count) {
    return kWhole ? load(FloatTag(), from) : load(FloatTag(), from, std::max<int64_t>(count, 0));
  }

  template <bool kWhole>
  HWY_INLINE void along(const T* from, int64_t count, float* to) {
    const Floats low = read<kWhole>(from, count);
    const Floats high = read<kWhole>(from + kLanes, count - kLanes);
    split(hn::ConcatEven(FloatTag(), high, low), hn::ConcatOdd(FloatTag(), high, low), to);
  }

  template <bool kWhole>
  HWY_INLINE void across(const T* even, int64_t count, const T* odd, int64_t odd_count, float* to) {
    split(read<kWhole>(even, count), read<kWhole>(odd, odd_count), to);
  }

  HWY_INLINE void split(Floats even, Floats odd, float* to) {
    const FloatTag d;
    const WordsTag du;
    extremes.include(hn::BitCast(du, even));
    extremes.include(hn::BitCast(du, odd));
    const auto take_split = [&](Floats& rest, bool is_last) FOOTHILL_INLINE_LAMBDA {
      if (is_last) return hn::BitCast(du, rest);
      const auto piece =
          hn::And(hn::Add(hn::BitCast(du, rest), hn::Set(du, 0x8000)), hn::Set(du, 0xFFFF0000));
      rest = hn::Sub(rest, hn::BitCast(d, piece));
      return piece;
    };
    unrolled<kSplits>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
      const auto low = hn::ShiftRight<16>(take_split(even, i == kSplits - 1));
      hn::Store(hn::BitCast(d, hn::Or(low, take_split(odd, i == kSplits - 1))), d,
                to + i * kAmxTileWords);
    });
  }
};

template <>
struct Splitter<BFloat16, 1> {
  Extremes<HalvesTag> extremes;

  HWY_INLINE Splitter() {}  // NOLINT(*-use-equals-default): that would lack the instruction set.

  template <bool kWhole, class D>
  static HWY_INLINE hn::Vec<D> read(D d, const BFloat16* from, int64_t count) {
    const auto* bits = reinterpret_cast<const uint16_t*>(from);
    return kWhole ? hn::LoadU(d, bits) : load_first(d, bits, std::max<int64_t>(count, 0));
  }

  template <bool kWhole>
  HWY_INLINE void along(const BFloat16* from, int64_t count, float* to) {
    put(read<kWhole>(HalvesTag(), from, count), to);
  }

  template <bool kWhole>
  HWY_INLINE void across(const BFloat16* even, int64_t count, const BFloat16* odd,
                         int64_t odd_count, float* to) {
    static constexpr auto kInterleaved = [] {
      std::array<uint8_t, 4 * kLanes> order{};
      for (size_t i = 0; i < order.size(); ++i)
        order[i] = i / 4 * 2 + i % 2 + i % 4 / 2 * 2 * kLanes;
      return order;
    }();
    const hn::Half<HalvesTag> half;
    const auto both = hn::Combine(HalvesTag(), read<kWhole>(half, odd, odd_count),
                                  read<kWhole>(half, even, count));
    put({_mm512_permutexvar_epi8(_mm512_loadu_si512(kInterleaved.data()), both.raw)}, to);
  }

  HWY_INLINE void put(hn::Vec<HalvesTag> pairs, float* to) {
    extremes.include(pairs);
    hn::Store(hn::BitCast(FloatTag(), pairs), FloatTag(), to);
  }
};

HWY_NOINLINE void transpose_tiles(float* tiles, int64_t words) {
  for (const float* end = tiles + words; tiles != end; tiles += kAmxTileWords) {
    Floats tile[kLanes];
    unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
      tile[i] = hn::Load(FloatTag(), tiles + i * kLanes);
    });
    transpose(tile);
    unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
      hn::Store(tile[i], FloatTag(), tiles + i * kLanes);
    });
  }
}

// For a source that is contiguous in K. That gives tiles of A; those of B are their transposes.
template <class T, int kSplits>
HWY_NOINLINE Magnitudes pack_along(const T* data, int64_t stride, int64_t lines, int64_t kc,
                                   bool transposes, const AmxPanels<float> to) {
  const int64_t ahead = 8 * stride;
  Splitter<T, kSplits> splitter;
  for (int64_t top = 0; top < lines; top += kLanes) {
    float* const panel = to.from(top, 0).data;
    for (int64_t line = top; line < top + kLanes; ++line) {
      const T* const from = data + std::min(line, lines - 1) * stride;
      const int64_t length = line < lines ? kc : 0;
      float* row = panel + (line - top) * kLanes;
      int64_t k = 0;
      for (; k + kAmxK <= length; k += kAmxK, row += kSplits * kAmxTileWords) {
        prefetch<kL2>(from, k + ahead, kAmxK);
        splitter.template along<true>(from + k, 0, row);
      }
      for (; k < kc; k += kAmxK, row += kSplits * kAmxTileWords) {
        splitter.template along<false>(from + k, length - k, row);
      }
    }
    if (transposes) transpose_tiles(panel, amx_panel_words(kc, kSplits));
  }
  return splitter.extremes.magnitudes();
}

// For a source that is contiguous across lines. That gives tiles of B.
template <class T, int kSplits>
HWY_NOINLINE Magnitudes pack_across(const T* data, int64_t stride, int64_t lines, int64_t kc,
                                    bool transposes, const AmxPanels<float> to) {
  const int64_t ahead = kAmxK * stride;
  Splitter<T, kSplits> splitter;
  for (int64_t top = 0; top < kc; top += kAmxK) {
    for (int64_t line = 0; line < lines; line += kLanes) {
      float* const tiles = to.from(line, top).data;
      float* row = tiles;
      const int64_t count = lines - line;
      if (count >= kLanes && top + kAmxK <= kc) {
        const T* from = data + top * stride + line;
        for (int64_t k = 0; k < kAmxK; k += 2, row += kLanes, from += 2 * stride) {
          // Two panels of 16-bit values share each cache line, so they take turns.
          prefetch<kL2>(from, ahead + (sizeof(T) == 2 && (line & kLanes) != 0 ? stride : 0));
          if (sizeof(T) == 4) prefetch<kL2>(from, ahead + stride);
          splitter.template across<true>(from, 0, from + stride, 0, row);
        }
      } else {
        const auto at = [&](int64_t k) { return data + std::min(k, kc - 1) * stride + line; };
        for (int64_t k = top; k < top + kAmxK; k += 2, row += kLanes) {
          splitter.template across<false>(at(k), k < kc ? count : 0, at(k + 1),
                                          k + 1 < kc ? count : 0, row);
        }
      }
      if (transposes) transpose_tiles(tiles, kSplits * kAmxTileWords);
    }
  }
  return splitter.extremes.magnitudes();
}

}  // namespace

Magnitudes pack_any_splits(const InputMatrix& from, int64_t lines, int64_t kc, Side side,
                           const AmxPanels<float>& to) {
  const auto pack = [&]<class T, int kSplits>() {
    const T* data = from.data.as<T>();
    return from.column_stride == 1
               ? pack_along<T, kSplits>(data, from.row_stride, lines, kc, side == Side::kB, to)
               : pack_across<T, kSplits>(data, from.column_stride, lines, kc, side == Side::kA, to);
  };
  if (from.data.precision == Precision::kBFloat16) return pack.template operator()<BFloat16, 1>();
  if (from.data.precision == Precision::kFloat16) return pack.template operator()<Float16, 2>();
  if (to.splits == 1) return pack.template operator()<float, 1>();
  return to.splits == 2 ? pack.template operator()<float, 2>()
                        : pack.template operator()<float, 3>();
}

#else

Magnitudes pack_any_splits(const InputMatrix& /*from*/, int64_t /*lines*/, int64_t /*kc*/,
                           Side /*side*/, const AmxPanels<float>& /*to*/) {
  HWY_ABORT("this instruction set has no AMX");
}

#endif

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(pack_any_splits);

Magnitudes pack_splits(const InputMatrix& from, int64_t lines, int64_t kc, Side side,
                       const AmxPanels<float>& to) {
  return HWY_DYNAMIC_DISPATCH(pack_any_splits)(from, lines, kc, side, to);
}

}  // namespace foothill::kernels
#endif
