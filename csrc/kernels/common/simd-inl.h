// Loads that widen to float32 and stores that round from it, for every instruction set.
// Differences between Highway versions stay in this header.
//
// Highway includes it once for each target, so the guard toggles instead of being `#pragma once`.
#if defined(FOOTHILL_KERNELS_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_SIMD_INL_H_
#undef FOOTHILL_KERNELS_SIMD_INL_H_
#else
#define FOOTHILL_KERNELS_SIMD_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "kernels/common/buffer.h"

// Highway's emulation of float16 truncates and loses infinities, so only hardware is trusted.
#undef FOOTHILL_HARDWARE_FLOAT16
#define FOOTHILL_HARDWARE_FLOAT16 \
  ((HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || (HWY_ARCH_ARM_A64 && HWY_TARGET < HWY_EMU128))

// A lambda is not inlined by force unless it says so, and its vectors would go through memory.
#undef FOOTHILL_INLINE_LAMBDA
#define FOOTHILL_INLINE_LAMBDA __attribute__((always_inline)) HWY_ATTR

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
inline constexpr int64_t kLanes = hn::MaxLanes(FloatTag());

// Up to eight bytes from `at` on, of `size` in all, as a little-endian number.
HWY_INLINE int64_t bytes_at(const void* bytes, int64_t at, int64_t size) {
  const auto read = [&]<class Piece>(Piece piece, int64_t offset) {
    __builtin_memcpy(&piece, static_cast<const char*>(bytes) + at + offset, sizeof(piece));
    return static_cast<int64_t>(uint64_t{piece} << 8 * offset);
  };
  const int64_t count = size - at;
  if (count >= 8) return read(uint64_t{}, 0);
  if (count >= 4) return read(uint32_t{}, 0) | read(uint32_t{}, count - 4);
  if (count >= 2) return read(uint16_t{}, 0) | read(uint16_t{}, count - 2);
  return count == 1 ? read(uint8_t{}, 0) : 0;
}

// The first `count` lanes, and zero in the others. No memory beyond them is touched.
template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* from, int64_t count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return hn::MaskedLoad(hn::FirstN(d, count), d, from);
#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  // In registers, because a load must wait long for several smaller stores.
  constexpr int64_t kSize = sizeof(*from);
  if constexpr (hn::MaxLanes(D()) * kSize > 16) {
    const hn::Half<D> half;
    constexpr int64_t kHalf = 16 / kSize;
    if (count < kHalf) return hn::ZeroExtendVector(d, load_first(half, from, count));
    return hn::Combine(d, load_first(half, from + kHalf, count - kHalf), hn::LoadU(half, from));
  } else {
    const int64_t size = HWY_MIN(count, int64_t{hn::MaxLanes(d)}) * kSize;
    const __m128i words = _mm_set_epi64x(bytes_at(from, 8, size), bytes_at(from, 0, size));
    return hn::BitCast(d, hn::Vec<hn::Repartition<uint8_t, D>>{words});
  }
#else
  HWY_ALIGN hn::TFromD<D> lanes[hn::MaxLanes(d)] = {};
  for (int64_t i = 0; i < HWY_MIN(count, int64_t{hn::MaxLanes(d)}); ++i) lanes[i] = from[i];
  return hn::Load(d, lanes);
#endif
}

template <class D>
HWY_INLINE void store_first(hn::Vec<D> v, D d, hn::TFromD<D>* to, int64_t count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  hn::BlendedStore(v, hn::FirstN(d, count), d, to);
#else
  HWY_ALIGN hn::TFromD<D> lanes[hn::MaxLanes(d)];
  hn::Store(v, d, lanes);
  for (int64_t i = 0; i < HWY_MIN(count, int64_t{hn::MaxLanes(d)}); ++i) to[i] = lanes[i];
#endif
}

// The lanes in which T is stored, as many as D has.
template <class T, class D>
using BitsTag = hn::Rebind<std::conditional_t<sizeof(T) == 2, uint16_t, float>, D>;

template <class D>
HWY_INLINE hn::Vec<D> widen(D /*d*/, float /*type*/, hn::Vec<D> v) {
  return v;
}

template <class D>
HWY_INLINE hn::Vec<D> widen(D d, BFloat16 /*type*/, hn::Vec<BitsTag<BFloat16, D>> bits) {
  return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), bits)));
}

template <class D>
HWY_INLINE hn::Vec<D> widen(D d, Float16 /*type*/, hn::Vec<BitsTag<Float16, D>> bits) {
#if FOOTHILL_HARDWARE_FLOAT16
  return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), bits));
#else
  const hn::RebindToSigned<D> di;
  const auto half = hn::PromoteTo(di, bits);
  const auto magnitude = hn::And(half, hn::Set(di, 0x7FFF));
  const auto rebias = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 0x7C00)), hn::Set(di, 112 << 23),
                                     hn::Set(di, 224 << 23));
  const auto normal = hn::BitCast(d, hn::Add(hn::ShiftLeft<13>(magnitude), rebias));
  const auto subnormal = hn::Mul(hn::ConvertTo(d, magnitude), hn::Set(d, 0x1p-24F));
  const auto is_subnormal = hn::RebindMask(d, hn::Lt(magnitude, hn::Set(di, 0x400)));
  const auto sign = hn::BitCast(d, hn::ShiftLeft<31>(hn::ShiftRight<15>(half)));
  return hn::Or(hn::IfThenElse(is_subnormal, subnormal, normal), sign);
#endif
}

// Drops the low kDropped bits of a non-negative integer, rounding to nearest even.
template <int kDropped, class D>
HWY_INLINE hn::Vec<D> round_off(D d, hn::Vec<D> bits) {
  const auto odd = hn::And(hn::ShiftRight<kDropped>(bits), hn::Set(d, 1));
  const auto bias = hn::Add(odd, hn::Set(d, (1 << (kDropped - 1)) - 1));
  return hn::ShiftRight<kDropped>(hn::Add(bits, bias));
}

template <class D>
HWY_INLINE hn::Vec<D> narrow(D /*d*/, float /*type*/, hn::Vec<D> v) {
  return v;
}

// Highway's own conversion truncates before version 1.2.
template <class D>
HWY_INLINE hn::Vec<BitsTag<BFloat16, D>> narrow(D /*d*/, BFloat16 /*type*/, hn::Vec<D> v) {
  const hn::RebindToUnsigned<D> du;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // With masked additions and a permutation of halves it takes half as many instructions.
  if constexpr (hn::MaxLanes(D()) == kLanes) {
    const __m512i given = hn::BitCast(du, v).raw;
    __m512i up = _mm512_mask_add_epi32(_mm512_set1_epi32(0x7FC00000),
                                       _mm512_cmp_ps_mask(v.raw, v.raw, _CMP_ORD_Q), given,
                                       _mm512_set1_epi32(0x7FFF));
    up = _mm512_mask_add_epi32(up, _mm512_test_epi32_mask(given, _mm512_set1_epi32(0x10000)), up,
                               _mm512_set1_epi32(1));
    const hn::Repartition<uint16_t, D> halves;
    const hn::Vec<decltype(halves)> rounded{up};
    return hn::LowerHalf(hn::ConcatOdd(halves, rounded, rounded));
  }
#endif
  const auto bits = hn::IfThenElse(hn::RebindMask(du, hn::IsNaN(v)), hn::Set(du, 0x7FC0),
                                   round_off<16>(du, hn::BitCast(du, v)));
  return hn::DemoteTo(BitsTag<BFloat16, D>(), hn::BitCast(hn::RebindToSigned<D>(), bits));
}

template <class D>
HWY_INLINE hn::Vec<BitsTag<Float16, D>> narrow([[maybe_unused]] D d, Float16 /*type*/,
                                               hn::Vec<D> v) {
  const BitsTag<Float16, D> d16;
#if FOOTHILL_HARDWARE_FLOAT16
  return hn::BitCast(d16, hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), v));
#else
  const hn::RebindToSigned<D> di;
  const auto given = hn::And(hn::BitCast(di, v), hn::Set(di, 0x7FFFFFFF));
  const auto magnitude = hn::Min(given, hn::Set(di, 143 << 23));  // 2^16 rounds to infinity.
  const auto normal = round_off<13>(
      di, hn::Sub(hn::Max(magnitude, hn::Set(di, 112 << 23)), hn::Set(di, 112 << 23)));
  // Adding one half leaves a subnormal's rounded mantissa in the low bits.
  const auto half = hn::Set(d, 0.5F);
  const auto subnormal =
      hn::Sub(hn::BitCast(di, hn::Add(hn::BitCast(d, magnitude), half)), hn::BitCast(di, half));
  auto bits = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 113 << 23)), subnormal, normal);
  bits = hn::IfThenElse(hn::Gt(given, hn::Set(di, 0x7F800000)), hn::Set(di, 0x7E00), bits);
  const auto sign = hn::And(hn::ShiftRight<16>(hn::BitCast(di, v)), hn::Set(di, 0x8000));
  return hn::DemoteTo(d16, hn::Or(bits, sign));
#endif
}

// T is float, Float16 or BFloat16, and D has float lanes. No alignment is needed.
template <class D, class T>
HWY_INLINE hn::Vec<D> load(D d, const T* from) {
  const BitsTag<T, D> bits;
  return widen(d, T{}, hn::LoadU(bits, reinterpret_cast<const hn::TFromD<BitsTag<T, D>>*>(from)));
}

template <class D, class T>
HWY_INLINE hn::Vec<D> load(D d, const T* from, int64_t count) {
  const auto* lanes = reinterpret_cast<const hn::TFromD<BitsTag<T, D>>*>(from);
  return widen(d, T{}, load_first(BitsTag<T, D>(), lanes, count));
}

template <class D, class T>
HWY_INLINE void store(hn::Vec<D> v, D d, T* to) {
  hn::StoreU(narrow(d, T{}, v), BitsTag<T, D>(), reinterpret_cast<hn::TFromD<BitsTag<T, D>>*>(to));
}

template <class D, class T>
HWY_INLINE void store(hn::Vec<D> v, D d, T* to, int64_t count) {
  auto* lanes = reinterpret_cast<hn::TFromD<BitsTag<T, D>>*>(to);
  store_first(narrow(d, T{}, v), BitsTag<T, D>(), lanes, count);
}

// Only whole float32 vectors stream, and they must be aligned.
template <class T, class... Count>
HWY_INLINE void store_or_stream(bool streams, Floats values, T* to, Count... count) {
  const FloatTag d;
  if constexpr (std::is_same_v<T, float> && sizeof...(count) == 0) {
    if (streams) return hn::Stream(values, d, to);
  }
  store(values, d, to, count...);
}

#if HWY_TARGET != HWY_SCALAR
// Two vectors' worth of bfloat16, as the even and the odd elements. Each is half of a float32 lane,
// so no shuffle is needed, and rounding takes half as many instructions as in store().
class BFloat16Pairs {
 public:
  HWY_INLINE explicit BFloat16Pairs(const BFloat16* from)
      : words_(hn::BitCast(Words(), hn::LoadU(Halves(), reinterpret_cast<const uint16_t*>(from)))) {
  }

  HWY_INLINE Floats even() const { return hn::BitCast(FloatTag(), hn::ShiftLeft<16>(words_)); }
  HWY_INLINE Floats odd() const {
    return hn::BitCast(FloatTag(), hn::And(words_, hn::Set(Words(), 0xFFFF0000)));
  }

  // A NaN survives only if its low half is zero, as it is in any arithmetic on bfloat16 values.
  static HWY_INLINE void store(Floats even, Floats odd, BFloat16* to) {
    const Halves h;
    const auto shifted_even = hn::BitCast(h, hn::ShiftRight<16>(hn::BitCast(Words(), even)));
    const auto shifted_odd = hn::BitCast(h, hn::ShiftLeft<16>(hn::BitCast(Words(), odd)));
    const auto kept = hn::OddEven(hn::BitCast(h, odd), shifted_even);
    const auto dropped = hn::OddEven(shifted_odd, hn::BitCast(h, even));
    // Up from one half if what is kept is odd, and from just above one half if it is even.
    const auto up = hn::ShiftRight<15>(hn::SaturatedSub(dropped, hn::AndNot(kept, hn::Set(h, 1))));
    hn::StoreU(hn::Add(kept, up), h, reinterpret_cast<uint16_t*>(to));
  }

 private:
  using Words = hn::RebindToUnsigned<FloatTag>;
  using Halves = hn::Repartition<uint16_t, FloatTag>;

  hn::Vec<Words> words_;
};
#endif

template <class D>
HWY_INLINE hn::TFromD<D> sum_of_lanes(D d, hn::Vec<D> v) {
  return hn::GetLane(hn::SumOfLanes(d, v));
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
