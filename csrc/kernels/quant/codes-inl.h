// Vector codecs. Each turns float32 lanes into codes held in int32 lanes, and back.
#if defined(FOOTHILL_KERNELS_QUANT_CODES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QUANT_CODES_INL_H_
#undef FOOTHILL_KERNELS_QUANT_CODES_INL_H_
#else
#define FOOTHILL_KERNELS_QUANT_CODES_INL_H_
#endif

#include <bit>
#include <cstdint>

#include "kernels/quant/codes.h"
#include "kernels/simd-inl.h"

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

HWY_INLINE Words load_bytes(const uint8_t* from, int64_t count) {
  return hn::PromoteTo(WordTag(), load_first(hn::Rebind<uint8_t, WordTag>(), from, count));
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

// table[index] for indices from 0 to 15. In lanes wider than a byte, entry 0 must be zero, since it
// lands in the upper bytes too.
template <class V>
HWY_INLINE V look_up(const uint8_t (&table)[16], V index) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(hn::DFromV<V>(), table[hn::GetLane(index)]);
#else
  return hn::TableLookupBytes(hn::LoadDup128(hn::Repartition<uint8_t, hn::DFromV<V>>(), table),
                              index);
#endif
}

using ByteTag = hn::ScalableTag<uint8_t>;
using Bytes = hn::Vec<ByteTag>;
inline constexpr int64_t kByteLanes = hn::MaxLanes(ByteTag());

// A value is 2^E * (1 + m / 2^k), where k falls from 3 to 0 as |E| passes 3, 7 and 15. A code is a
// prefix that gives k, then the sign of E, the bits of |E| below its leading one, and m.
struct HiFloat8Codec {
  static constexpr Code kCode = Code::kHiFloat8;

  // By |E|: half a last place, and the code for m = 0.
  alignas(16) static constexpr uint8_t kHalf[16] = {16, 16, 16, 16, 32, 32, 32, 32,
                                                    64, 64, 64, 64, 64, 64, 64, 64};
  alignas(16) static constexpr uint8_t kRising[16] = {8,  16, 32,  40,  64,  68,  72,  76,
                                                      96, 98, 100, 102, 104, 106, 108, 110};
  alignas(16) static constexpr uint8_t kFalling[16] = {8,   24,  48,  56,  80,  84,  88,  92,
                                                       112, 114, 116, 118, 120, 122, 124, 126};

  // Ties go away from zero, so only the top of a float32 matters, and byte lanes suffice. `field`
  // is its exponent field. `rest` has seven mantissa bits, not all zero for NaN, above the sign.
  static HWY_INLINE Bytes encode(Bytes field, Bytes rest) {
    const ByteTag d;
    const auto constant = [d](int value)
                              HWY_ATTR { return hn::Set(d, static_cast<uint8_t>(value)); };
    const Bytes code =
        encode_number(hn::Clamp(field, constant(127 - 24), constant(127 + 16)), rest);
    const auto is_nan = hn::And(hn::Eq(field, constant(255)), hn::Gt(rest, constant(1)));
    return hn::IfThenElse(is_nan, constant(0x80), code);
  }

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3_DL
  // With tables of 64 entries, indexed by the low bits of the field, in half the instructions.
  static HWY_INLINE Bytes encode_number(Bytes field, Bytes rest) {
    struct Tables {
      uint8_t half[64];
      uint8_t code[64];  // For m = 0.
      uint8_t eight_k[64];
      uint8_t mantissa[64];  // By 8 k plus the top three bits.
    };
    static constexpr Tables kTables = [] {
      Tables tables{};
      for (int e = -23; e <= 16; ++e) {
        const int size = e < 0 ? -e : e;
        const int at = (e + 127) % 64;
        const int k = (size <= 3) + (size <= 7) + (size <= 15);
        tables.half[at] = e == 16 ? 0 : 128 >> k;
        tables.code[at] = e == 16    ? 0x6F
                          : e <= -16 ? HWY_MAX(e + 23, 1)
                                     : (e < 0 ? kFalling : kRising)[size];
        tables.eight_k[at] = 8 * k;
      }
      for (int i = 0; i < 32; ++i) tables.mantissa[i] = i % 8 >> (3 - i / 8);
      return tables;
    }();
    const ByteTag d;
    const auto entry = [d](const uint8_t* table, Bytes index) HWY_ATTR {
      return Bytes{_mm512_maskz_permutexvar_epi8(-1, index.raw, hn::LoadU(d, table).raw)};
    };
    const Bytes rounded = hn::Add(rest, entry(kTables.half, field));
    field = hn::IfThenElse(hn::Lt(rounded, rest), hn::Add(field, hn::Set(d, 1)), field);
    const Bytes top = hn::Or(entry(kTables.eight_k, field), hn::ShiftRight<5>(rounded));
    const Bytes code = hn::Add(entry(kTables.code, field), entry(kTables.mantissa, top));
    return hn::IfThenZeroElse(hn::Eq(code, hn::Zero(d)), hn::Or(code, hn::ShiftLeft<7>(rest)));
  }
#else
  static HWY_INLINE Bytes encode_number(Bytes field, Bytes rest) {
    const ByteTag d;
    const hn::RebindToSigned<ByteTag> di;
    const auto constant = [d](int value)
                              HWY_ATTR { return hn::Set(d, static_cast<uint8_t>(value)); };
    const auto above = [d, di](Bytes v, int8_t limit) HWY_ATTR {
      return hn::RebindMask(d, hn::Gt(hn::BitCast(di, v), hn::Set(di, limit)));
    };
    const auto magnitude = [d, di](Bytes v)
                               HWY_ATTR { return hn::BitCast(d, hn::Abs(hn::BitCast(di, v))); };

    const Bytes given = hn::Sub(field, constant(127));
    const Bytes size = magnitude(given);
    const Bytes half =
        hn::IfThenElse(above(size, 15), constant(128), look_up(kHalf, hn::And(size, constant(15))));
    const Bytes rounded = hn::Add(rest, half);
    // A carry may change k, but it also leaves m = 0.
    const Bytes exponent =
        hn::IfThenElse(hn::Lt(rounded, rest), hn::Add(given, constant(1)), given);
    Bytes mantissa =
        hn::IfThenElse(above(size, 3), hn::ShiftRight<6>(rounded), hn::ShiftRight<5>(rounded));
    mantissa = hn::IfThenElse(above(size, 7), hn::ShiftRight<7>(rounded), mantissa);
    const Bytes index = hn::And(magnitude(exponent), constant(15));
    Bytes code = hn::Add(
        hn::IfThenElse(above(exponent, -1), look_up(kRising, index), look_up(kFalling, index)),
        mantissa);
    // 2^-23 rounds up to the smallest denormal. Infinity has the code that 49152 would have.
    code = hn::IfThenElse(above(exponent, -16), code,
                          hn::Max(hn::Add(exponent, constant(23)), constant(1)));
    code = hn::IfThenElse(above(exponent, 15), constant(0x6F), code);
    return hn::IfThenElseZero(above(given, -24), hn::Or(code, hn::ShiftLeft<7>(rest)));
  }
#endif

  // kByteLanes values of float or BFloat16.
  template <class T>
  static HWY_INLINE Bytes encode(const T* from) {
    const ByteTag d;
    const hn::ScalableTag<uint16_t> d16;
    const auto* halves = reinterpret_cast<const uint16_t*>(from);
    // The upper halves, with the lowest bit set if anything lies below, and the sign rotated there.
    const auto top = [&](int64_t first) HWY_ATTR {
      auto bits = hn::LoadU(d16, halves + first * sizeof(T) / 2);
      if constexpr (sizeof(T) == 4) {
        const auto next = hn::LoadU(d16, halves + 2 * first + hn::Lanes(d16));
#if HWY_TARGET == HWY_SCALAR
        bits = hn::Or(next, hn::Min(bits, hn::Set(d16, 1)));
#else
        bits = hn::Or(hn::ConcatOdd(d16, next, bits),
                      hn::Min(hn::ConcatEven(d16, next, bits), hn::Set(d16, 1)));
#endif
      }
      return hn::Or(hn::Add(bits, bits), hn::ShiftRight<15>(bits));
    };
#if HWY_TARGET == HWY_SCALAR
    const uint16_t bits = hn::GetLane(top(0));
    return encode(hn::Set(d, bits >> 8), hn::Set(d, bits & 0xFF));
#else
    const Bytes low = hn::BitCast(d, top(0));
    const Bytes high = hn::BitCast(d, top(kByteLanes / 2));
    return encode(hn::ConcatOdd(d, high, low), hn::ConcatEven(d, high, low));
#endif
  }

  // The low three bits are the end of |E| followed by m, just as float32 has them, once the bits of
  // a negative exponent are inverted. The tables go by bits 3 to 6.
  static HWY_INLINE Floats decode(Words code) {
    // The lowest E that the prefix allows, plus 23.
    alignas(16) static constexpr uint8_t kExponent[16] = {0,  23, 24, 22, 25, 26, 21, 20,
                                                          27, 29, 18, 16, 31, 35, 12, 8};
    alignas(16) static constexpr uint8_t kInverted[16] = {0, 0, 0, 0, 0, 0, 0, 0,
                                                          0, 0, 4, 4, 0, 0, 6, 6};
    alignas(16) static constexpr uint8_t kMantissaBits[16] = {0, 3, 3, 3, 3, 3, 3, 3,
                                                              2, 2, 2, 2, 1, 1, 1, 1};
    const WordTag d;
    const Words body = hn::And(code, splat_word(0x7F));
    const Words prefix = hn::ShiftRight<3>(body);
    const Words low = hn::Xor(hn::And(code, splat_word(7)), look_up(kInverted, prefix));
    const Words exponent = hn::Add(look_up(kExponent, prefix), splat_word(104));
    Words bits = hn::Add(hn::ShiftLeft<23>(exponent),
                         hn::Shr(hn::ShiftLeft<23>(low), look_up(kMantissaBits, prefix)));
    bits = hn::IfThenElse(hn::Eq(body, splat_word(0x6F)), splat_word(0x7F800000), bits);
    bits = hn::OrAnd(bits, hn::ShiftLeft<24>(code), hn::SignBit(d));
    // 0x00 is zero, and 0x80 becomes the quiet NaN 0x7FC00000.
    const Words special = hn::Sub(hn::ShiftLeft<24>(code), hn::ShiftLeft<15>(code));
    return hn::BitCast(FloatTag(), hn::IfThenElse(hn::Eq(body, hn::Zero(d)), special, bits));
  }
};

// IEEE-like formats: a sign, a biased exponent, a mantissa, and subnormals.
template <Code kFormat, int kMantissa, int kBias>
struct MinifloatCodec {
  static constexpr Code kCode = kFormat;
  static constexpr int kSignBit = bits_of(kCode) - 1;
  static constexpr int kRebias = (127 - kBias) << 23;
  static constexpr float kStep = 2.0F / (1 << (kBias + kMantissa));  // Between subnormals.

  static HWY_INLINE Words encode(Floats v) {
    const WordTag d;
    const FloatTag df;
    const Words bits = hn::BitCast(d, v);
    const Words given = hn::And(bits, splat_word(0x7FFFFFFF));
    const Words magnitude = hn::Min(given, splat_word(std::bit_cast<int32_t>(largest(kCode))));
    const Words normal = round_off<23 - kMantissa>(d, hn::Sub(magnitude, splat_word(kRebias)));
    // Adding a number whose last place is kStep leaves the rounded subnormal in the low bits.
    const Floats shifter = hn::Set(df, kStep * 0x1p23F);
    const Words subnormal = hn::Sub(hn::BitCast(d, hn::Add(hn::BitCast(df, magnitude), shifter)),
                                    hn::BitCast(d, shifter));
    Words code =
        hn::IfThenElse(hn::Lt(magnitude, splat_word(kRebias + (1 << 23))), subnormal, normal);
    code = hn::OrAnd(code, hn::ShiftRight<31 - kSignBit>(bits), splat_word(1 << kSignBit));
    return hn::IfThenElse(hn::Gt(given, splat_word(0x7F800000)),
                          splat_word(kSignBit == 7 ? 0x7F : 0), code);
  }

  static HWY_INLINE Floats decode(Words code) {
    const WordTag d;
    const FloatTag df;
    const Words body = hn::And(code, splat_word((1 << kSignBit) - 1));
    const Words normal = hn::Add(hn::ShiftLeft<23 - kMantissa>(body), splat_word(kRebias));
    const Words subnormal = hn::BitCast(d, hn::Mul(hn::ConvertTo(df, body), hn::Set(df, kStep)));
    Words bits = hn::IfThenElse(hn::Lt(body, splat_word(1 << kMantissa)), subnormal, normal);
    if constexpr (kCode == Code::kE5M2) {
      bits = hn::IfThenElse(hn::Gt(body, splat_word(0x7B)), hn::Or(bits, splat_word(0x7F800000)),
                            bits);
    } else if constexpr (kCode == Code::kE4M3) {
      bits = hn::IfThenElse(hn::Eq(body, splat_word(0x7F)), splat_word(0x7FC00000), bits);
    }
    return hn::BitCast(df, hn::OrAnd(bits, hn::ShiftLeft<31 - kSignBit>(code), hn::SignBit(d)));
  }
};

using E4M3Codec = MinifloatCodec<Code::kE4M3, 3, 7>;
using E5M2Codec = MinifloatCodec<Code::kE5M2, 2, 15>;

template <Code kFormat>
struct IntegerCodec {
  static constexpr Code kCode = kFormat;
  static constexpr int kSpareBits = 32 - bits_of(kCode);

  static HWY_INLINE Words encode(Floats v) {
    const FloatTag d;
    const Floats number = hn::IfThenZeroElse(hn::IsNaN(v), v);
    const Words code =
        hn::NearestInt(hn::Clamp(number, hn::Set(d, lowest(kCode)), hn::Set(d, largest(kCode))));
    if constexpr (kCode == Code::kInt32) {
      const auto too_large = hn::RebindMask(WordTag(), hn::Gt(v, hn::Set(d, largest(kCode))));
      return hn::IfThenElse(too_large, splat_word(INT32_MAX), code);
    } else {
      return hn::And(code, splat_word((1 << bits_of(kCode)) - 1));
    }
  }

  static HWY_INLINE Floats decode(Words code) {
    if constexpr (kCode != Code::kUInt8) {
      code = hn::ShiftRight<kSpareBits>(hn::ShiftLeft<kSpareBits>(code));
    }
    return hn::ConvertTo(FloatTag(), code);
  }
};

// Calls `body` with the codec of an 8-bit floating-point format.
template <class Body>
void with_float8_codec(Code code, const Body& body) {
  if (code == Code::kHiFloat8) return body(HiFloat8Codec{});
  if (code == Code::kE4M3) return body(E4M3Codec{});
  body(E5M2Codec{});
}

template <class Body>
void with_codec(Code code, const Body& body) {
  if (code == Code::kInt32) return body(IntegerCodec<Code::kInt32>{});
  if (code == Code::kInt8) return body(IntegerCodec<Code::kInt8>{});
  if (code == Code::kUInt8) return body(IntegerCodec<Code::kUInt8>{});
  if (code == Code::kInt4) return body(IntegerCodec<Code::kInt4>{});
  if (code == Code::kE2M1) return body(MinifloatCodec<Code::kE2M1, 1, 1>{});
  if (code == Code::kE1M2) return body(MinifloatCodec<Code::kE1M2, 2, 1>{});
  with_float8_codec(code, body);
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
