// Vector conversion between float32 and the integer, FP8 and FP4 formats. A *code* is the bit
// pattern of a value in such a format, held here in an int32 lane. HiFloat8 works in byte lanes
// instead.
#if defined(FOOTHILL_KERNELS_QUANTIZE_CODES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QUANTIZE_CODES_INL_H_
#undef FOOTHILL_KERNELS_QUANTIZE_CODES_INL_H_
#else
#define FOOTHILL_KERNELS_QUANTIZE_CODES_INL_H_
#endif

#include <bit>
#include <cstdint>

#include "kernels/quantize/codes.h"
#include "kernels/quantize/hifloat8-inl.h"
#include "kernels/quantize/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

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

template <class Body>
void with_codec(Code code, const Body& body) {
  if (code == Code::kInt32) return body(IntegerCodec<Code::kInt32>{});
  if (code == Code::kInt8) return body(IntegerCodec<Code::kInt8>{});
  if (code == Code::kUInt8) return body(IntegerCodec<Code::kUInt8>{});
  if (code == Code::kInt4) return body(IntegerCodec<Code::kInt4>{});
  if (code == Code::kE2M1) return body(MinifloatCodec<Code::kE2M1, 1, 1>{});
  if (code == Code::kE1M2) return body(MinifloatCodec<Code::kE1M2, 2, 1>{});
  if (code == Code::kE4M3) return body(MinifloatCodec<Code::kE4M3, 3, 7>{});
  if (code == Code::kE5M2) return body(MinifloatCodec<Code::kE5M2, 2, 15>{});
  body(HiFloat8Codec{});
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
