// Vector conversion to and from HiFloat8, an 8-bit float with tapered precision. Both directions
// work on the two bytes of a bfloat16 in separate byte lanes, by table look-ups (pshufb, or vpermb
// with VBMI).
#if defined(FOOTHILL_KERNELS_QUANTIZE_HIFLOAT8_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QUANTIZE_HIFLOAT8_INL_H_
#undef FOOTHILL_KERNELS_QUANTIZE_HIFLOAT8_INL_H_
#else
#define FOOTHILL_KERNELS_QUANTIZE_HIFLOAT8_INL_H_
#endif

#include <array>
#include <cstdint>

#include "kernels/quantize/codes.h"
#include "kernels/quantize/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

// A value is 2^E * (1 + m / 2^k), where k falls from 3 to 0 as |E| passes 3, 7 and 15. A code is a
// prefix that gives k, then the sign of E, the bits of |E| below its leading one, and m.
struct HiFloat8Codec {
  static constexpr Code kCode = Code::kHiFloat8;

  static constexpr int mantissa_bits(int e) {
    const int size = e < 0 ? -e : e;
    return (size <= 3) + (size <= 7) + (size <= 15);
  }

  // The code for m = 0. 2^-23 rounds up to the smallest denormal, and infinity has the code that
  // 49152 would have.
  static constexpr uint8_t first_code(int e) {
    constexpr uint8_t kRising[16] = {8,  16, 32,  40,  64,  68,  72,  76,
                                     96, 98, 100, 102, 104, 106, 108, 110};
    constexpr uint8_t kFalling[16] = {8,   24,  48,  56,  80,  84,  88,  92,
                                      112, 114, 116, 118, 120, 122, 124, 126};
    if (e <= -24) return 0;
    if (e <= -16) return HWY_MAX(e + 23, 1);
    if (e >= 16) return 0x6F;
    return e < 0 ? kFalling[-e] : kRising[e];
  }

  // Ties go away from zero, so only the top of a float32 matters, and byte lanes suffice. `field`
  // is its exponent field. `rest` has seven mantissa bits, not all zero for NaN, above the sign.
  static HWY_INLINE Bytes encode(Bytes field, Bytes rest) {
    const Bytes code =
        encode_number(hn::Clamp(field, splat_byte(127 - 24), splat_byte(127 + 16)), rest);
    const auto is_nan = hn::And(hn::Eq(field, splat_byte(255)), hn::Gt(rest, splat_byte(1)));
    return hn::IfThenElse(is_nan, splat_byte(0x80), code);
  }

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3_DL
  // VBMI has tables of 64 entries, here indexed by the low bits of the field. That halves the
  // instructions.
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
        const int at = (e + 127) % 64;
        const int k = mantissa_bits(e);
        tables.half[at] = e == 16 ? 0 : 128 >> k;
        tables.code[at] = first_code(e);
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
    // By |E| / 4: half a last place, in sixteenths, and the bits from there up. 2^-24 never rounds.
    alignas(16) static constexpr uint8_t kHalf[16] = {1, 2, 4, 4, 8, 8};
    alignas(16) static constexpr uint8_t kKept[16] = {15, 14, 12, 12, 8, 8};
    // By m, followed by a one and then zeros.
    alignas(16) static constexpr uint8_t kMantissa[16] = {0, 0, 0, 1, 0, 2, 1, 3,
                                                          0, 4, 2, 5, 1, 6, 3, 7};
    // By E + 24, as three tables whose entries are XORed. A large index wraps round in the earlier
    // tables, so each also holds the entry that cancels the one before.
    struct Codes {
      alignas(16) uint8_t tables[3][16];
    };
    static constexpr Codes kCodes = [] {
      Codes codes{};
      for (int i = 0; i < 48; ++i)
        codes.tables[i / 16][i % 16] = first_code(i - 24) ^ first_code(i - 40);
      return codes;
    }();
    const ByteTag d;
    const SignedByteTag di;
    const auto given = hn::BitCast(di, hn::Sub(field, splat_byte(127)));
    const Bytes size = hn::ShiftRight<2>(hn::BitCast(d, hn::Abs(given)));
    const Bytes half = look_up(kHalf, size);
    const Bytes rounded = hn::Add(hn::ShiftRight<4>(rest), half);
    // A carry may change k, but it also leaves m = 0.
    const auto carries = hn::VecFromMask(di, hn::Gt(hn::BitCast(di, rounded), hn::Set(di, 15)));
    const Bytes exponent = hn::BitCast(d, hn::Sub(given, carries));
    const auto part = [&](int i) HWY_ATTR {
      return look_up_wrapped(kCodes.tables[i], hn::Add(exponent, splat_byte(24 - 16 * i)));
    };
    const Bytes code = hn::Add(hn::Xor(hn::Xor(part(0), part(1)), part(2)),
                               look_up(kMantissa, hn::OrAnd(half, rounded, look_up(kKept, size))));
    return hn::IfThenZeroElse(hn::Eq(code, hn::Zero(d)), hn::Or(code, hn::ShiftLeft<7>(rest)));
  }
#endif

#if HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL && HWY_TARGET <= HWY_SSE4
  // kByteLanes values of float or BFloat16. Bytes move only within 128-bit blocks, and one
  // permutation of words at the end puts them in order.
  template <class T>
  static HWY_INLINE Bytes encode(const T* from) {
    constexpr bool kWide = sizeof(T) == 4;
    alignas(16) static constexpr uint8_t kSplit[2][16] = {
        {0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15},
        {0, 4, 8, 12, 2, 6, 10, 14, 1, 5, 9, 13, 3, 7, 11, 15}};
    static constexpr auto kOrder = [] {
      constexpr int32_t kRun = kWide ? 1 : 2;  // Words from one block of one vector.
      constexpr int32_t kBlocks = kLanes / 4;
      std::array<int32_t, kLanes> order{};
      for (int32_t i = 0; i < kLanes; ++i) {
        order[i] = i / kRun % kBlocks * 4 + i / kRun / kBlocks * kRun + i % kRun;
      }
      return order;
    }();
    const ByteTag d;
    const SignedByteTag di;
    const hn::ScalableTag<uint16_t> d16;
    const hn::ScalableTag<uint64_t> d64;
    const auto split = [&](const T* at) HWY_ATTR {
      hn::Vec<decltype(d16)> tops;
      if constexpr (kWide) {
        // Adding zero sets a NaN's highest mantissa bit.
        const auto quiet = [&](int64_t i) HWY_ATTR {
          const FloatTag df;
          return hn::BitCast(WordTag(), hn::Add(hn::LoadU(df, at + i), hn::Zero(df)));
        };
        tops = hn::OddEven(hn::BitCast(d16, quiet(kLanes)),
                           hn::BitCast(d16, hn::ShiftRight<16>(quiet(0))));
      } else {
        tops = hn::LoadU(d16, reinterpret_cast<const uint16_t*>(at));
      }
      return hn::BitCast(
          d64, hn::TableLookupBytes(hn::BitCast(d, tops), hn::LoadDup128(d, kSplit[kWide])));
    };
    const auto first = split(from);
    const auto second = split(from + kByteLanes / 2);
    const auto low = hn::BitCast(di, hn::InterleaveLower(d64, first, second));
    const auto high = hn::BitCast(di, hn::InterleaveUpper(d64, first, second));
    const auto rotated = [&](auto byte, auto next) HWY_ATTR {
      return hn::BitCast(d, hn::Sub(hn::Add(byte, byte), hn::BroadcastSignBit(next)));
    };
    const Words codes = hn::BitCast(WordTag(), encode(rotated(high, low), rotated(low, high)));
    return hn::BitCast(d,
                       hn::TableLookupLanes(codes, hn::SetTableIndices(WordTag(), kOrder.data())));
  }
#else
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
#endif

  // By bits 3 to 6 of a code: the lowest E that they allow plus 23, which of the low three bits
  // belong to a negative exponent, and k.
  alignas(16) static constexpr uint8_t kExponent[16] = {0,  23, 24, 22, 25, 26, 21, 20,
                                                        27, 29, 18, 16, 31, 35, 12, 8};
  alignas(16) static constexpr uint8_t kInverted[16] = {0, 0, 0, 0, 0, 0, 0, 0,
                                                        0, 0, 4, 4, 0, 0, 6, 6};
  alignas(16) static constexpr uint8_t kMantissaBits[16] = {0, 3, 3, 3, 3, 3, 3, 3,
                                                            2, 2, 2, 2, 1, 1, 1, 1};

  // Writes kByteLanes values as bfloat16, which holds them all.
  //
  // A code's low three bits are the end of |E| followed by m, just as bfloat16 has them, once the
  // bits of a negative exponent are inverted. Byte lanes have no variable shift, so tables align
  // those bits: one for k = 3 or 0, and one for k = 2 or 1.
  static HWY_INLINE void decode(Bytes code, BFloat16* to) {
    struct Tables {
      alignas(16) uint8_t half[2][16];  // Which half of an aligning table to use, if any.
      alignas(16) uint8_t aligned[2][16];
      alignas(16) uint8_t odd[16];   // The exponent's last bit, above three of mantissa.
      alignas(16) uint8_t high[16];  // Its other bits.
    };
    static constexpr Tables kTables = [] {
      Tables tables{};
      for (int i = 0; i < 16; ++i) {
        const int k = kMantissaBits[i];
        tables.half[0][i] = k == 3 ? 0 : k == 0 ? 8 : 0x80;
        tables.half[1][i] = kInverted[i] | (k == 2 ? 0 : k == 1 ? 8 : 0x80);
        tables.aligned[0][i] = i % 8 << (i < 8 ? 0 : 3);
        tables.aligned[1][i] = i % 8 << (i < 8 ? 1 : 2);
        tables.odd[i] = kExponent[i] % 2 * 8;
        tables.high[i] = (kExponent[i] + 104) / 2;
      }
      return tables;
    }();
    const ByteTag d;
    const Bytes body = hn::And(code, splat_byte(0x7F));
    const Bytes prefix = hn::ShiftRight<3>(body);
    const auto aligned = [&](int i) HWY_ATTR {
      const Bytes index = hn::Xor(hn::And(code, splat_byte(7)), look_up(kTables.half[i], prefix));
      return look_up_wrapped(kTables.aligned[i], index);
    };
    const Bytes bits = hn::Add(hn::Or(aligned(0), aligned(1)), look_up(kTables.odd, prefix));
    Bytes high = hn::Add(hn::ShiftRight<4>(bits), look_up(kTables.high, prefix));
    high = hn::IfThenZeroElse(hn::Eq(body, hn::Zero(d)), hn::OrAnd(high, code, splat_byte(0x80)));
    // So far NaN is 0x0000 and infinity 0x4740, and the same change mends both.
    const Bytes special =
        hn::VecFromMask(d, hn::Or(hn::Eq(code, splat_byte(0x80)), hn::Eq(body, splat_byte(0x6F))));
    hn::StoreInterleaved2(hn::Xor(hn::ShiftLeft<4>(bits), hn::And(special, splat_byte(0xC0))),
                          hn::OrAnd(high, special, splat_byte(0x7F)), d,
                          reinterpret_cast<uint8_t*>(to));
  }
};

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
