// The loops round the vector codecs, for contiguous arrays of any length and precision.
#include "kernels/quantize/codes.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <cstring>

#include "kernels/common/cache.h"
#include "kernels/elementwise/convert.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantize/codes.cpp"
#include <hwy/foreach_target.h>

#include "kernels/quantize/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

// Half precision and tails pass through a buffer that stays in the L1 cache, so each codec
// needs just one loop, over whole float32 vectors.
constexpr int64_t kChunk = 512;

template <class Codec>
HWY_NOINLINE void encode_vectors(const float* from, uint8_t* HWY_RESTRICT to, int64_t count) {
  constexpr int64_t kBits = bits_of(Codec::kCode);
  HWY_ALIGN uint8_t nibbles[kChunk];
  for (int64_t i = 0; i < count; i += kLanes) {
    const Words codes = Codec::encode(hn::LoadU(FloatTag(), from + i));
    if constexpr (kBits == 32) {
      hn::StoreU(codes, WordTag(), reinterpret_cast<int32_t*>(to) + i);
    } else {
      hn::StoreU(narrow_to_bytes(codes), hn::Rebind<uint8_t, WordTag>(),
                 (kBits == 8 ? to : nibbles) + i);
    }
  }
  if constexpr (kBits == 4) {
    for (int64_t i = 0; i < count / 2; ++i) to[i] = nibbles[2 * i] | nibbles[2 * i + 1] << 4;
  }
}

template <class T>
HWY_NOINLINE void encode_hifloat8(const T* from, uint8_t* HWY_RESTRICT to, int64_t count,
                                  bool streams) {
  constexpr int64_t kAhead = 4096 / sizeof(T);
  for (int64_t i = 0; i < count; i += kByteLanes) {
    prefetch<kL1>(from, i + kAhead, kByteLanes);
    const Bytes codes = HiFloat8Codec::encode(from + i);
    streams ? hn::Stream(codes, ByteTag(), to + i) : hn::StoreU(codes, ByteTag(), to + i);
  }
  if (streams) hwy::FlushStream();
}

template <class Codec>
HWY_NOINLINE void decode_vectors(const uint8_t* from, float* HWY_RESTRICT to, int64_t count) {
  constexpr int64_t kBits = bits_of(Codec::kCode);
  HWY_ALIGN uint8_t nibbles[kChunk];
  if constexpr (kBits == 4) {
    for (int64_t i = 0; i < count / 2; ++i) {
      nibbles[2 * i] = from[i] & 15;
      nibbles[2 * i + 1] = from[i] >> 4;
    }
  }
  for (int64_t i = 0; i < count; i += kLanes) {
    const Words codes = kBits == 32
                            ? hn::LoadU(WordTag(), reinterpret_cast<const int32_t*>(from) + i)
                            : load_bytes((kBits == 8 ? from : nibbles) + i);
    hn::StoreU(Codec::decode(codes), FloatTag(), to + i);
  }
}

// bfloat16 holds every value exactly. `count` is a multiple of kByteLanes.
void decode_hifloat8(const uint8_t* from, Output to, int64_t count) {
  HWY_ALIGN BFloat16 values[kChunk];
  const bool direct = to.precision == Precision::kBFloat16;
  for (int64_t first = 0; first < count; first += kChunk) {
    const int64_t size = std::min(kChunk, count - first);
    BFloat16* const place = direct ? to.as<BFloat16>() + first : values;
    for (int64_t i = 0; i < size; i += kByteLanes) {
      HiFloat8Codec::decode(hn::LoadU(ByteTag(), from + first + i), place + i);
    }
    if (!direct) convert({values, Precision::kBFloat16}, to + first, size);
  }
}

}  // namespace

void encode_run(Input from, CodeOutput to, int64_t count, bool large) {
  void (*encoder)(const float*, uint8_t*, int64_t) = nullptr;
  with_codec(to.code, [&]<class Codec>(Codec) {
    if constexpr (Codec::kCode == Code::kHiFloat8) {
      encoder = [](const float* values, uint8_t* codes, int64_t size) {
        encode_hifloat8(values, codes, size, false);
      };
    } else {
      encoder = encode_vectors<Codec>;
    }
  });
  int64_t i = 0;
  if (to.code == Code::kHiFloat8 && from.precision != Precision::kFloat16) {
    const bool streams = large && starts_line(to.data);
    i = count / kByteLanes * kByteLanes;
    if (from.precision == Precision::kFloat32) {
      encode_hifloat8(from.as<float>(), to.data, i, streams);
    } else {
      encode_hifloat8(from.as<BFloat16>(), to.data, i, streams);
    }
  }
  HWY_ALIGN float values[kChunk];
  HWY_ALIGN uint8_t codes[4 * kChunk];
  for (; i < count; i += kChunk) {
    const int64_t size = std::min(kChunk, count - i);
    const int64_t padded = round_up(size, kByteLanes);
    const bool whole = size == padded;
    const bool direct = whole && from.precision == Precision::kFloat32;
    if (!direct) {
      convert(from + i, {values, Precision::kFloat32}, size);
      std::fill(values + size, values + padded, 0.0F);
    }
    encoder(direct ? from.as<float>() + i : values, whole ? (to + i).data : codes, padded);
    if (!whole) std::memcpy((to + i).data, codes, size * bits_of(to.code) / 8);
  }
}

void decode_run(CodeInput from, Output to, int64_t count) {
  void (*decoder)(const uint8_t*, float*, int64_t) = nullptr;
  with_codec(from.code, [&]<class Codec>(Codec) {
    if constexpr (Codec::kCode == Code::kHiFloat8) {
      decoder = [](const uint8_t* codes, float* values, int64_t size) {
        decode_hifloat8(codes, {values}, size);
      };
    } else {
      decoder = decode_vectors<Codec>;
    }
  });
  HWY_ALIGN float values[kChunk];
  HWY_ALIGN uint8_t codes[4 * kChunk];
  int64_t i = 0;
  if (from.code == Code::kHiFloat8) {
    i = count / kByteLanes * kByteLanes;
    decode_hifloat8(from.data, to, i);
  }
  for (; i < count; i += kChunk) {
    const int64_t size = std::min(kChunk, count - i);
    const int64_t padded = round_up(size, kByteLanes);
    const bool whole = size == padded;
    const bool direct = whole && to.precision == Precision::kFloat32;
    if (!whole) {
      std::memset(codes, 0, padded * bits_of(from.code) / 8);
      std::memcpy(codes, (from + i).data, size * bits_of(from.code) / 8);
    }
    decoder(whole ? (from + i).data : codes, direct ? to.as<float>() + i : values, padded);
    if (!direct) convert({values, Precision::kFloat32}, to + i, size);
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(encode_run);
HWY_EXPORT(decode_run);

void encode(Input from, CodeOutput to, int64_t count, const Threads& threads) {
  const bool large = outgrows_cache(count * (size_of(from.precision) + 1));
  split_codes(count, threads, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(encode_run)(from + begin, to + begin, end - begin, large);
  });
}

void decode(CodeInput from, Output to, int64_t count, const Threads& threads) {
  split_codes(count, threads, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(decode_run)(from + begin, to + begin, end - begin);
  });
}

}  // namespace foothill::kernels
#endif
