// The GEMM of gemm_conv-inl.h on AVX2, and on AVX-512 without VNNI: an exact form of the vpmaddubsw
// sign trick, in three instructions for four products (vpmaddubsw, vpmaddwd, vpaddd).
//
// vpmaddubsw adds two products of an unsigned and a signed byte, and saturates at 16 bits. With the
// weights' magnitudes as the unsigned operand it never does, as 2 * 128 * -128 still fits. The
// usual trick moves each weight's sign to its input with vpsignb, which is a fourth instruction and
// is wrong for -128. Here vpmaddwd multiplies each pair by s, the sign of its first weight. If the
// second weight has the other sign, it meets the complement of its input, ~x = -x - 1:
//
//   s (|w0| x0 + |w1| ~x1) = w0 x0 + w1 x1 + w1
//
// A filter's sums start from a compensation of minus all such w1. A word has two pairs, so each
// KC x NC block of B is expanded to a *table* of four variants, and a *selector* byte beside each
// word of weights says which to load. Filters then share no loads, so the micro-kernel is 1 x NC.
#if defined(FOOTHILL_KERNELS_QCONV_SIGN_TRICK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QCONV_SIGN_TRICK_INL_H_
#undef FOOTHILL_KERNELS_QCONV_SIGN_TRICK_INL_H_
#else
#define FOOTHILL_KERNELS_QCONV_SIGN_TRICK_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>

#include "kernels/qconv/epilogue-inl.h"
#include "kernels/qconv/gemm_conv-inl.h"

#undef FOOTHILL_SIGN_TRICK
#define FOOTHILL_SIGN_TRICK (FOOTHILL_BYTE_IM2COL && !FOOTHILL_VNNI)

#if FOOTHILL_SIGN_TRICK
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8::sign_trick {

// Each word of K has a fixed cost, so the accumulators fill all but three registers of AVX2. A
// table of 28 KB stays in the L1 cache while the filters' sums stream past it.
inline constexpr int64_t kMaxVectors = 104 / kLanes;
inline constexpr int64_t kMaxKC = 16;  // In words.
inline constexpr int64_t kMaxMC = 1024;

// A table is [KC][variant][pitch] words. One with the narrow pitch takes half as much cache.
inline constexpr int64_t kVariants = 4;
inline constexpr int64_t kNarrowPitch = 56;
inline constexpr int64_t kTableWords = kMaxKC * kVariants * 2 * kNarrowPitch;

constexpr int64_t pitch_of(int64_t vectors) {
  const bool is_narrow = kNarrowPitch % kLanes == 0 && vectors * kLanes <= kNarrowPitch;
  return is_narrow ? kNarrowPitch : 2 * kNarrowPitch;
}

// The bytes that each variant complements.
inline constexpr uint32_t kComplemented[kVariants] = {0, 0x0000FF00, 0xFF000000, 0xFF00FF00};

// A selector is its variant's offset at the narrow pitch, plus a bit for each pair's sign s. This
// maps it to those two signs, as int16.
inline constexpr auto kSigns = [] {
  std::array<int32_t, kVariants * kNarrowPitch> signs{};
  for (size_t i = 0; i < signs.size(); ++i)
    signs[i] = (i & 1 ? 0xFFFF : 1) + (i & 2 ? -65536 : 65536);
  return signs;
}();

// The size of each of the fewest equal blocks that are no larger than `most`.
constexpr int64_t balanced_block(int64_t whole, int64_t most) {
  return whole <= most ? std::max<int64_t>(whole, 1) : divide_up(whole, divide_up(whole, most));
}

// One group's prepacked weights: the compensations, then words of magnitudes, then a selector for
// each word. Both are in the order of use, [K / KC][filter][KC]. One selector more can be read.
struct WeightLayout {
  int64_t filters;
  int64_t k_words;
  int64_t kc = balanced_block(k_words, kMaxKC);

  explicit WeightLayout(const QuantConvShape& shape)
      : filters(shape.filters), k_words(k_words_of(shape)) {}

  int64_t magnitudes() const { return filters; }
  int64_t selectors() const { return filters + filters * k_words; }
  int64_t words() const { return selectors() + divide_up(filters * k_words + 1, 4); }
  int64_t kc_at(int64_t k) const { return std::min(kc, k_words - k); }
  int64_t offset(int64_t k, int64_t filter) const { return k * filters + filter * kc_at(k); }
};

// The work of some filters on one table.
struct Task {
  const int32_t* table;
  const int32_t* magnitudes;
  const uint8_t* selectors;
  const int32_t* compensations;  // Null where the sums go on from an earlier block of K.
  int64_t kc;
  int64_t first_filter;
  int64_t filters;
  const BlockEpilogue* epilogue;  // If not null, it takes the sums straight from the registers.
};

// `sums` is [filters][kVectors] vectors.
template <int64_t kVectors>
HWY_NOINLINE void microkernel(const Task& task, int32_t* HWY_RESTRICT sums) {
  const WordTag d;
  auto [table, words, selectors, compensations, kc, first_filter, filters, epilogue] = task;
  constexpr int64_t kPitch = pitch_of(kVectors);
  // Loaded a step early, or the table's loads would fill the processor's queue waiting for it.
  size_t selector = *selectors++;
  for (int64_t filter = 0; filter < filters; ++filter, sums += kVectors * kLanes) {
    Words c[kVectors];
#pragma GCC unroll 16
    for (int64_t v = 0; v < kVectors; ++v) {
      c[v] = compensations ? splat_word(compensations[filter]) : hn::Load(d, sums + v * kLanes);
    }
    const int32_t* variants = table;
#pragma GCC unroll 2
    for (int64_t k = 0; k < kc; ++k, variants += kVariants * kPitch) {
      const Words magnitudes = splat_word(*words++);
      const Words signs = splat_word(kSigns[selector]);
      const size_t variant = (selector & ~size_t{3}) * (kPitch / kNarrowPitch);
      const auto* inputs = reinterpret_cast<const Words*>(variants + variant);
      selector = *selectors++;
      // Keeps the address in one register: Intel cores unfuse a load from an indexed one.
      asm("" : "+r"(inputs), "+r"(selector));
#pragma GCC unroll 16
      for (int64_t v = 0; v < kVectors; ++v) {
        Words pairs;
        asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
            : "+v"(c[v].raw), "=&v"(pairs.raw)
            : "v"(magnitudes.raw), "m"(inputs[v].raw), "v"(signs.raw));
      }
    }
    if (epilogue != nullptr) {
      const Dequantizer dequantize = epilogue->dequantizer(first_filter + filter);
      Float16* const to = epilogue->row(first_filter + filter);
#pragma GCC unroll 16
      for (int64_t v = 0; v < kVectors; ++v) store(dequantize(c[v]), FloatTag(), to + v * kLanes);
      continue;
    }
#pragma GCC unroll 16
    for (int64_t v = 0; v < kVectors; ++v) hn::Store(c[v], d, sums + v * kLanes);
  }
}

using Microkernel = void (*)(const Task&, int32_t*);

template <int64_t kVectors = kMaxVectors>
Microkernel microkernel_for(int64_t vectors) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return microkernel_for<kVectors - 1>(vectors);
  }
  return microkernel<kVectors>;
}

class Gemm {
 public:
  static int64_t max_nc(int64_t /*k_words*/) { return kMaxVectors * kLanes; }

  // A narrow block is slow, so the last few share the pixels evenly. The others are 96 wide, which
  // suits both cache lines and im2col's four vectors at a time.
  static int64_t next_nc(int64_t k_words, int64_t left) {
    if (left > 8 * max_nc(k_words)) return 96;
    return balanced_block(divide_up(left, kLanes), kMaxVectors) * kLanes;
  }

  static int64_t words_per_group(const QuantConvShape& shape) {
    return WeightLayout(shape).words();
  }

  // Packs some filters of one group.
  static void pack(const QuantConvShape& shape, const int8_t* weight, IndexRange filters,
                   int32_t* packed) {
    const WeightLayout layout(shape);
    const int64_t taps = shape.taps();
    auto* const magnitudes = reinterpret_cast<uint8_t*>(packed + layout.magnitudes());
    auto* const selectors = reinterpret_cast<uint8_t*>(packed + layout.selectors());
    for (int64_t filter = filters.begin; filter < filters.end; ++filter) {
      const int8_t* const from = weight + filter * shape.channels * taps;
      uint32_t compensation = 0;
      int64_t tap = 0;
      int64_t channel = 0;
      for (int64_t k = 0; k < layout.k_words; k += layout.kc) {
        const int64_t begin = layout.offset(k, filter);
        for (int64_t at = begin; at < begin + layout.kc_at(k); ++at) {
          int32_t w[4] = {};
          for (int64_t i = 0; i < 4; ++i, ++channel) {
            if (channel < shape.channels) w[i] = int32_t{from[channel * taps + tap]};
            magnitudes[4 * at + i] = static_cast<uint8_t>(std::abs(w[i]));
          }
          if (channel >= shape.channels) channel = 0, ++tap;
          const int low = (w[0] ^ w[1]) < 0;
          const int high = (w[2] ^ w[3]) < 0;
          compensation -= low * w[1] + high * w[3];
          selectors[at] = (low + 2 * high) * kNarrowPitch + (w[0] < 0) + 2 * (w[2] < 0);
        }
      }
      packed[filter] = static_cast<int32_t>(compensation);
    }
  }

  Gemm(const Int8Conv& conv, IndexRange filters)
      : conv_(conv),
        filters_(filters),
        layout_(conv.shape),
        mc_(balanced_block(filters.end - filters.begin, kMaxMC)),
        filters_in_task_(std::clamp<int64_t>(mc_ / 8, 8, 32)),
        scratch_(scratch_words(kTableWords + (mc_ + 1) * kMaxVectors * kLanes)) {}

  void multiply(const PixelBlock& block) {
    const BlockEpilogue epilogue(conv_, block, {0, block.count});
    InputPrefetcher prefetcher(conv_, block,
                               divide_up(filters_.end - filters_.begin, filters_in_task_) *
                                   divide_up(layout_.k_words, layout_.kc));
    for (int64_t first = filters_.begin; first < filters_.end; first += mc_) {
      int64_t k = 0;
      do {  // Even an empty K has an epilogue.
        make_table(block, k);
        multiply_table(block, {first, std::min(first + mc_, filters_.end)}, k, epilogue,
                       prefetcher);
        k += layout_.kc;
      } while (k < layout_.k_words);
    }
  }

 private:
  // This also undoes the 128 that im2col adds.
  void make_table(const PixelBlock& block, int64_t k) const {
    const WordTag d;
    const int64_t pitch = pitch_of(block.vectors());
    const int64_t kc = layout_.kc_at(k);
    for (int64_t v = 0; v < block.vectors(); ++v) {
      const int32_t* from = block.b.at(v, k);
      int32_t* to = scratch_.get() + v * kLanes;
      for (int64_t i = 0; i < kc; ++i, from += kNR) {
        const Words word = hn::Load(d, from);
#pragma GCC unroll 4
        for (const uint32_t bytes : kComplemented) {
          hn::Store(hn::Xor(word, splat_word(static_cast<int32_t>(bytes ^ 0x80808080))), d, to);
          to += pitch;
        }
      }
    }
  }

  void multiply_table(const PixelBlock& block, IndexRange filters, int64_t k,
                      const BlockEpilogue& epilogue, InputPrefetcher& prefetcher) const {
    const int32_t* const packed =
        static_cast<const int32_t*>(conv_.packed_weight) + block.group * layout_.words();
    const auto* const selectors = reinterpret_cast<const uint8_t*>(packed + layout_.selectors());
    int32_t* const table = scratch_.get();
    const int64_t columns = block.vectors() * kLanes;
    const int64_t kc = layout_.kc_at(k);
    const bool is_last = k + kc == layout_.k_words;
    const bool fuses = is_last && epilogue.contiguous() == columns;
    const Microkernel kernel = microkernel_for(block.vectors());
    for (int64_t filter = filters.begin; filter < filters.end; filter += filters_in_task_) {
      const int64_t rows = std::min(filters_in_task_, filters.end - filter);
      prefetcher.step();
      for (int64_t i = 0; i < rows && is_last; ++i) {
        prefetch<kL1>(epilogue.row(filter + i), 0, epilogue.contiguous() + 31);
      }
      const int64_t at = layout_.offset(k, filter);
      // With one block of K no sums are kept, so all tasks can use the same rows.
      int32_t* const sums =
          table + kTableWords + (is_last && k == 0 ? 0 : filter - filters.begin) * columns;
      kernel({.table = table,
              .magnitudes = packed + layout_.magnitudes() + at,
              .selectors = selectors + at,
              .compensations = k == 0 ? packed + filter : nullptr,
              .kc = kc,
              .first_filter = filter,
              .filters = rows,
              .epilogue = fuses ? &epilogue : nullptr},
             sums);
      if (is_last && !fuses) epilogue.finish(sums, columns, filter, rows);
    }
  }

  const Int8Conv& conv_;
  IndexRange filters_;
  WeightLayout layout_;
  int64_t mc_;                                    // Filters that share a table.
  int64_t filters_in_task_;                       // Between two rounds of prefetching.
  hwy::AlignedFreeUniquePtr<int32_t[]> scratch_;  // The table, and then MC x NC sums.
};

}  // namespace foothill::kernels::HWY_NAMESPACE::int8::sign_trick
HWY_AFTER_NAMESPACE();
#endif

#endif
