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

#include "kernels/buffer.h"

// Highway's emulation of float16 truncates and loses infinities, so only hardware is trusted.
#undef FOOTHILL_HARDWARE_FLOAT16
#define FOOTHILL_HARDWARE_FLOAT16 \
  ((HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || (HWY_ARCH_ARM_A64 && HWY_TARGET < HWY_EMU128))

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
inline constexpr int64_t kLanes = hn::MaxLanes(FloatTag());

// The first `count` lanes, and zero in the others. No memory beyond them is touched.
template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* from, int64_t count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return hn::MaskedLoad(hn::FirstN(d, count), d, from);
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

template <class D>
HWY_INLINE hn::TFromD<D> sum_of_lanes(D d, hn::Vec<D> v) {
  return hn::GetLane(hn::SumOfLanes(d, v));
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
