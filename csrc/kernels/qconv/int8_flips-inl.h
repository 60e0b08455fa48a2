// The int8 convolution's product on x86 without VNNI, in three instructions to a word.
//
// vpmaddubsw adds two products of an unsigned and a signed byte, and saturates at 16 bits. With the
// weights' magnitudes as the unsigned side it never does, as 2 * 128 * -128 still fits. The
// widening that follows multiplies the pair by s, the sign of its first weight. If the second
// weight has the other sign, it meets its input flipped, as ~x = -x - 1:
//
//   s (|w0| x0 + |w1| ~x1) = w0 x0 + w1 x1 + w1
//
// A filter's sums start from minus all such w1. A word has two pairs, so a table holds each input
// word in four forms, and every filter loads the one that it needs.
#if defined(FOOTHILL_KERNELS_QUANT_INT8_FLIPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QUANT_INT8_FLIPS_INL_H_
#undef FOOTHILL_KERNELS_QUANT_INT8_FLIPS_INL_H_
#else
#define FOOTHILL_KERNELS_QUANT_INT8_FLIPS_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <span>

#include "kernels/qconv/int8_strip-inl.h"

#if FOOTHILL_BYTE_COLUMNS && !FOOTHILL_VNNI
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8::flips {

// Each step has a cost of its own, so a filter's sums fill all but three registers of AVX2. A table
// of 28 KB stays in the first-level cache while the filters' sums stream past it.
inline constexpr int64_t kMostVectors = 104 / kLanes;
inline constexpr int64_t kMostSteps = 16;

// A table is [step][form][pitch] words. A narrow one takes half as much cache.
inline constexpr int64_t kForms = 4;
inline constexpr int64_t kNarrowPitch = 56;
inline constexpr int64_t kTableWords = kMostSteps * kForms * 2 * kNarrowPitch;

constexpr int64_t pitch_of(int64_t vectors) {
  const bool is_narrow = kNarrowPitch % kLanes == 0 && vectors * kLanes <= kNarrowPitch;
  return is_narrow ? kNarrowPitch : 2 * kNarrowPitch;
}

// The bits that each form flips.
inline constexpr uint32_t kFlips[kForms] = {0, 0x0000FF00, 0xFF000000, 0xFF00FF00};

// A selector is its form's offset at the narrow pitch, plus a bit for each pair's sign.
inline constexpr auto kSigns = [] {
  std::array<int32_t, kForms * kNarrowPitch> signs{};
  for (size_t i = 0; i < signs.size(); ++i)
    signs[i] = (i & 1 ? 0xFFFF : 1) + (i & 2 ? -65536 : 65536);
  return signs;
}();

// The size of each of the fewest even parts that are no larger than `most`.
constexpr int64_t even_part(int64_t whole, int64_t most) {
  return whole <= most ? std::max<int64_t>(whole, 1) : divide_up(whole, divide_up(whole, most));
}

// A group is its filters' starting values, then words of magnitudes, then a selector byte for each
// word. Both are in the order of use: [block of steps][filter][step]. Loads may run a block ahead.
struct Layout {
  int64_t filters;
  int64_t tap_bytes;  // A tap is whole words, unless it has too few channels to fill one.
  int64_t depth;
  int64_t steps = even_part(depth, kMostSteps);

  explicit Layout(const QuantConvShape& shape)
      : filters(shape.filters),
        tap_bytes(shape.channels < 4 ? shape.channels : round_up(shape.channels, 4)),
        depth(divide_up(shape.taps() * tap_bytes, 4)) {}

  int64_t magnitudes() const { return filters; }
  int64_t selectors() const { return filters + filters * depth; }
  int64_t words() const { return selectors() + divide_up(filters * depth, 4) + kMostSteps; }
  int64_t steps_from(int64_t top) const { return std::min(steps, depth - top); }
  int64_t offset(int64_t top, int64_t filter) const {
    return top * filters + filter * steps_from(top);
  }
};

// Packs some filters of one group.
inline void pack(const QuantConvShape& shape, const int8_t* weight, TileSpan filters,
                 int32_t* packed) {
  const Layout layout(shape);
  const int64_t taps = shape.taps();
  auto* const magnitudes = reinterpret_cast<uint8_t*>(packed + layout.magnitudes());
  auto* const selectors = reinterpret_cast<uint8_t*>(packed + layout.selectors());
  for (int64_t filter = filters.begin; filter < filters.end; ++filter) {
    const int8_t* const from = weight + filter * shape.channels * taps;
    uint32_t start = 0;
    int64_t tap = 0;
    int64_t channel = 0;
    for (int64_t top = 0; top < layout.depth; top += layout.steps) {
      const int64_t begin = layout.offset(top, filter);
      for (int64_t at = begin; at < begin + layout.steps_from(top); ++at) {
        int32_t w[4] = {};
        for (int64_t i = 0; i < 4; ++i) {
          if (channel < shape.channels && tap < taps) w[i] = int32_t{from[channel * taps + tap]};
          magnitudes[4 * at + i] = static_cast<uint8_t>(std::abs(w[i]));
          if (++channel == layout.tap_bytes) channel = 0, ++tap;
        }
        const int low = (w[0] ^ w[1]) < 0;
        const int high = (w[2] ^ w[3]) < 0;
        start -= low * w[1] + high * w[3];
        selectors[at] = (low + 2 * high) * kNarrowPitch + (w[0] < 0) + 2 * (w[2] < 0);
      }
    }
    packed[filter] = static_cast<int32_t>(start);
  }
}

// Writes all forms of some column words. Their bytes are stored plus 128, which this also undoes.
HWY_INLINE void store_forms(std::span<const Words> words, int32_t* to, int64_t pitch) {
#pragma GCC unroll 4
  for (int64_t form = 0; form < kForms; ++form) {
    const Words bits = splat_word(static_cast<int32_t>(kFlips[form] ^ 0x80808080));
#pragma GCC unroll 4
    for (size_t v = 0; v < words.size(); ++v) {
      hn::Store(hn::Xor(words[v], bits), WordTag(), to + form * pitch + v * kLanes);
    }
  }
}

// Some filters' share of one table.
struct Block {
  const int32_t* table;
  const int32_t* magnitudes;
  const uint8_t* selectors;
  const int32_t* starts;  // Null where the sums go on from an earlier block.
  int64_t steps;
  int64_t filters;
  int64_t columns;            // From one filter's sums to the next's.
  const OutputStage* output;  // If not null, it takes the sums straight from the registers.
  int64_t first_filter;
};

template <int64_t kCount>
HWY_NOINLINE void add_block(const Block& block, int32_t* HWY_RESTRICT sums) {
  const WordTag d;
  auto [table, words, selectors, starts, steps, filters, columns, output, first_filter] = block;
  constexpr int64_t kPitch = pitch_of(kCount);
  // Loaded a step early, or the inputs' loads would fill the processor's queue waiting for it.
  size_t selector = *selectors++;
  for (int64_t filter = 0; filter < filters; ++filter, sums += columns) {
    Words totals[kCount];
#pragma GCC unroll 16
    for (int64_t v = 0; v < kCount; ++v) {
      totals[v] = starts ? splat_word(starts[filter]) : hn::Load(d, sums + v * kLanes);
    }
    const int32_t* forms = table;
#pragma GCC unroll 2
    for (int64_t step = 0; step < steps; ++step, forms += kForms * kPitch) {
      const Words magnitudes = splat_word(*words++);
      const Words signs = splat_word(kSigns[selector]);
      const size_t form = (selector & ~size_t{3}) * (kPitch / kNarrowPitch);
      const auto* inputs = reinterpret_cast<const Words*>(forms + form);
      selector = *selectors++;
      // Intel splits a load from an indexed address off its product.
      asm("" : "+r"(inputs), "+r"(selector));
#pragma GCC unroll 16
      for (int64_t v = 0; v < kCount; ++v) {
        Words pairs;
        asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
            : "+v"(totals[v].raw), "=&v"(pairs.raw)
            : "v"(magnitudes.raw), "m"(inputs[v].raw), "v"(signs.raw));
      }
    }
    if (output != nullptr) {
      output->finish_row(totals, first_filter + filter);
      continue;
    }
#pragma GCC unroll 16
    for (int64_t v = 0; v < kCount; ++v) hn::Store(totals[v], d, sums + v * kLanes);
  }
}

using BlockAdder = void (*)(const Block&, int32_t*);

template <int64_t kCount = kMostVectors>
BlockAdder block_adder(int64_t vectors) {
  if constexpr (kCount > 1) {
    if (vectors < kCount) return block_adder<kCount - 1>(vectors);
  }
  return add_block<kCount>;
}

// An image with odd sides, such as 7x7, can leave one column to a whole vector. Here the steps fill
// the lanes instead. Its sum is then a vector's total, until the last block adds the lanes up.
class LoneColumn {
 public:
  // The vectors before the column must be able to use the same table.
  static bool repays(int64_t columns, int64_t steps) {
    const int64_t before = columns / kLanes;
    return columns % kLanes == 1 && before > 0 && steps > kMostSteps / 2 &&
           pitch_of(before) == pitch_of(before + 1);
  }

  LoneColumn(const int32_t* table, int64_t columns, int64_t steps) : column_(columns - 1) {
    const int64_t pitch = pitch_of(divide_up(columns, kLanes));
    for (int64_t step = 0; step < steps; ++step)
      words_[step] = table[step * kForms * pitch + column_];
  }

  HWY_NOINLINE void add(const Block block, bool is_last, int32_t* HWY_RESTRICT sums) const {
    const WordTag d;
    // Bits 3 and 4 of a selector are minus its form.
    static_assert(kNarrowPitch % 32 == 24);
    alignas(16) static constexpr uint32_t kFlipsOfBits[] = {kFlips[0], kFlips[3], kFlips[2],
                                                            kFlips[1]};
    alignas(16) static constexpr int32_t kSignsOfBits[] = {kSigns[0], kSigns[1], kSigns[2],
                                                           kSigns[3]};
    sums += column_;
    for (int64_t filter = 0; filter < block.filters; ++filter, sums += block.columns) {
      Words total = block.starts == nullptr
                        ? hn::Load(d, sums)
                        : hn::IfThenElseZero(hn::FirstN(d, 1), splat_word(block.starts[filter]));
#pragma GCC unroll 2
      for (int64_t step = 0; step < kMostSteps; step += kLanes) {
        const int64_t at = filter * block.steps + step;
        const Words selectors = load_bytes(block.selectors + at);
        const Words flips = pick(kFlipsOfBits, hn::ShiftRight<3>(selectors));
        const Words inputs = hn::Xor(hn::Load(d, words_ + step), flips);
        const auto in_block =
            hn::Lt(hn::Iota(d, step), splat_word(static_cast<int32_t>(block.steps)));
        const Words magnitudes = hn::IfThenElseZero(in_block, hn::LoadU(d, block.magnitudes + at));
        Words pairs;
        asm("vpmaddubsw %2, %1, %0" : "=v"(pairs.raw) : "v"(magnitudes.raw), "v"(inputs.raw));
        total = add_pair_products(total, pairs, pick(kSignsOfBits, selectors));
      }
      hn::Store(is_last ? hn::SumOfLanes(d, total) : total, d, sums);
    }
  }

 private:
  // One of four words, by the two lowest bits of each index.
  static HWY_INLINE Words pick(const void* entries, Words indices) {
    const Words table = hn::LoadDup128(WordTag(), static_cast<const int32_t*>(entries));
    Words picked;
    asm("vpermilps %2, %1, %0" : "=v"(picked.raw) : "v"(table.raw), "v"(indices.raw));
    return picked;
  }

  HWY_ALIGN int32_t words_[kMostSteps] = {};
  int64_t column_;
};

}  // namespace foothill::kernels::HWY_NAMESPACE::int8::flips
HWY_AFTER_NAMESPACE();
#endif

#endif
