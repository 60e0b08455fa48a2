// Loops that do nothing but saturate the processor. bench_limits.py compiles them for this machine.
#include <cstdint>

namespace {

#if defined(__AVX512F__)
constexpr int kBytes = 64;
#elif defined(__AVX2__)
constexpr int kBytes = 32;
#else
constexpr int kBytes = 16;
#endif

#if defined(__aarch64__)
#define IN_REGISTER "+w"
constexpr int kChains = 24;
#else
#define IN_REGISTER "+x"
constexpr int kChains = 12;  // Enough to hide the latency, and few enough for 16 registers.
#endif

using Floats [[gnu::vector_size(kBytes)]] = float;
using Words [[gnu::vector_size(kBytes)]] = uint32_t;

// Runs step(sum, factor) until it has made `operations` multiplications and additions.
template <class Vector, class Step>
void repeat(int64_t operations, int64_t products_per_step, int threads, Step step) {
  const int64_t rounds = operations / (2 * products_per_step * kChains * threads);
#pragma omp parallel num_threads(threads)
  {
    Vector sums[kChains] = {};
    Vector factor = {};
    for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
      for (Vector& sum : sums) {
        asm volatile("" : IN_REGISTER(factor));
        step(sum, factor);
        asm volatile("" : IN_REGISTER(sum));
      }
    }
  }
}

#if defined(__AMX_TILE__)
// Runs step(), which multiplies two pairs of squares. Foothill has asked Linux for the unit.
template <class Step>
void repeat_on_amx(int64_t operations, int64_t depth, int threads, Step step) {
  static constexpr struct alignas(64) {
    uint8_t palette[16] = {1};
    uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  } kShapes;
  const int64_t rounds = operations / (depth * 2 * 32 * 32 * threads);
#pragma omp parallel num_threads(threads)
  {
    asm volatile("ldtilecfg %0" : : "m"(kShapes));
    for (int64_t round = 0; round < rounds; ++round) step();
    asm volatile("tilerelease");
  }
}

#define FOUR_PRODUCTS(name)                                                     \
  asm volatile(name " %tmm6, %tmm4, %tmm0\n" name " %tmm7, %tmm4, %tmm1\n" name \
                    " %tmm6, %tmm5, %tmm2\n" name " %tmm7, %tmm5, %tmm3")
#endif

}  // namespace

// Each of these three returns false if the processor has no instruction for it.

extern "C" bool float32(int64_t operations, int threads) {
  repeat<Floats>(operations, kBytes / 4, threads, [](Floats& sum, Floats x) { sum += x * x; });
  return true;
}

extern "C" bool bfloat16([[maybe_unused]] int64_t operations, [[maybe_unused]] int threads) {
#if defined(__AMX_TILE__)
  repeat_on_amx(operations, 32, threads, [] { FOUR_PRODUCTS("tdpbf16ps"); });
  return true;
#elif defined(__AVX512BF16__)
  repeat<Floats>(operations, kBytes / 2, threads, [](Floats& sum, Floats x) {
    asm("vdpbf16ps %1, %1, %0" : "+x"(sum) : "x"(x));
  });
  return true;
#else
  return false;
#endif
}

// Without VNNI, byte products must be widened before they are added.
extern "C" bool int8([[maybe_unused]] int64_t operations, [[maybe_unused]] int threads) {
#if defined(__AMX_TILE__)
  repeat_on_amx(operations, 64, threads, [] { FOUR_PRODUCTS("tdpbsud"); });
  return true;
#elif defined(__AVX512VNNI__)
  repeat<Words>(operations, kBytes, threads, [](Words& sum, Words x) {
    asm("vpdpbusd %1, %1, %0" : "+x"(sum) : "x"(x));
  });
  return true;
#elif defined(__AVX2__)
  repeat<Words>(operations, kBytes, threads, [](Words& sum, Words x) {
    Words products;
    asm("vpmaddubsw %1, %1, %0\n\tvpmaddwd %1, %0, %0" : "=&x"(products) : "x"(x));
    sum += products;
  });
  return true;
#elif defined(__ARM_FEATURE_DOTPROD)
  repeat<Words>(operations, kBytes, threads, [](Words& sum, Words x) {
    asm("sdot %0.4s, %1.16b, %1.16b" : "+w"(sum) : "w"(x));
  });
  return true;
#else
  return false;
#endif
}

// Reads aligned memory as several streams on each thread, which is quicker than one.
extern "C" void read_memory(const void* data, int64_t bytes, int threads) {
  constexpr int kStreams = 4;
  const int64_t length = bytes / (int64_t{kBytes} * kStreams * threads);
#pragma omp parallel for num_threads(threads)
  for (int part = 0; part < threads; ++part) {
    const Words* words = static_cast<const Words*>(data) + length * kStreams * part;
    Words all = {};
    for (int64_t i = 0; i < length; ++i) {
      for (int stream = 0; stream < kStreams; ++stream) all |= words[stream * length + i];
    }
    asm volatile("" : IN_REGISTER(all));
  }
}
