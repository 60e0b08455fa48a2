// Vectors of int32 (*words*) and of bytes, with the loads and table look-ups (pshufb) that the
// codecs and the int8 kernels share.
#if defined(FOOTHILL_KERNELS_QUANTIZE_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QUANTIZE_LANES_INL_H_
#undef FOOTHILL_KERNELS_QUANTIZE_LANES_INL_H_
#else
#define FOOTHILL_KERNELS_QUANTIZE_LANES_INL_H_
#endif

#include <cstdint>

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

using WordTag = hn::RebindToSigned<FloatTag>;
using Words = hn::Vec<WordTag>;

HWY_INLINE Words splat_word(int32_t value) {
  return hn::Set(WordTag(), value);
}

// One byte to each lane, without its sign.
HWY_INLINE Words load_bytes(const uint8_t* from) {
  return hn::PromoteTo(WordTag(), hn::LoadU(hn::Rebind<uint8_t, WordTag>(), from));
}

// The lanes must be from 0 to 255.
HWY_INLINE auto narrow_to_bytes(Words v) {
  return hn::U8FromU32(hn::BitCast(hn::RebindToUnsigned<WordTag>(), v));
}

// Keeps the compiler from fusing a product into the next sum, which only some processors can do:
// results would differ between them.
HWY_INLINE Floats rounded_product(Floats a, Floats b) {
  Floats product = hn::Mul(a, b);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  asm("" : "+v"(product.raw));
#else
  asm("" : "+m"(product));
#endif
  return product;
}

using ByteTag = hn::ScalableTag<uint8_t>;
using SignedByteTag = hn::RebindToSigned<ByteTag>;
using Bytes = hn::Vec<ByteTag>;
inline constexpr int64_t kByteLanes = hn::MaxLanes(ByteTag());

HWY_INLINE Bytes splat_byte(int value) {
  return hn::Set(ByteTag(), static_cast<uint8_t>(value));
}

// table[index] for indices from 0 to 15.
HWY_INLINE Bytes look_up(const uint8_t (&table)[16], Bytes index) {
#if HWY_TARGET == HWY_SCALAR
  return splat_byte(table[hn::GetLane(index)]);
#else
  return hn::TableLookupBytes(hn::LoadDup128(ByteTag(), table), index);
#endif
}

// table[index % 16], or zero where the index has its top bit set.
HWY_INLINE Bytes look_up_wrapped(const uint8_t (&table)[16], Bytes index) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return look_up(table, index);
#else
  return hn::IfThenZeroElse(hn::TestBit(index, splat_byte(0x80)),
                            look_up(table, hn::And(index, splat_byte(15))));
#endif
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
