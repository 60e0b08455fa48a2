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

#include "kernels/quant/int8_pointwise-inl.h"
#include "kernels/quant/int8_strip-inl.h"

#if FOOTHILL_BYTE_COLUMNS && !FOOTHILL_VNNI
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

class FlipProduct {
 public:
  static int64_t most_columns(int64_t /*depth*/) { return kColumns; }

  static int64_t packed_words(const QuantConvShape& shape) {
    const int64_t words = shape.filters * depth_of(shape);
    return shape.filters + words + words / 4 + 1;  // One selector is read ahead.
  }

  // Packs some filters of one group.
  static void pack(const QuantConvShape& shape, const int8_t* weight, TileSpan filters,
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
          for (int64_t i = 0; i < 4; ++i, ++channel) {
            if (channel < shape.channels) w[i] = int32_t{from[channel * taps + tap]};
            magnitudes[4 * at + i] = static_cast<uint8_t>(std::abs(w[i]));
          }
          const int low = (w[0] ^ w[1]) < 0;
          const int high = (w[2] ^ w[3]) < 0;
          start -= low * w[1] + high * w[3];
          selectors[at] = (low + 2 * high) * kNarrowPitch + (w[0] < 0) + 2 * (w[2] < 0);
          if (channel >= shape.channels) channel = 0, ++tap;
        }
      }
      packed[filter] = static_cast<int32_t>(start);
    }
  }

  // The next strip's width, with so many columns to go. A narrow strip is slow, so a few share the
  // columns evenly. Many are 96 wide, which suits both cache lines and interleaving.
  static int64_t strip_columns(int64_t /*depth*/, int64_t left) {
    const int64_t vectors = divide_up(left, kLanes);
    return vectors > 8 * kVectors ? 96 : even_part(vectors, kVectors) * kLanes;
  }

  FlipProduct(const Int8Conv& conv, TileSpan filters)
      : conv_(conv),
        filters_(filters),
        layout_(conv.shape),
        chunk_(even_part(filters.end - filters.begin, kMostFilters)),
        rows_(std::clamp<int64_t>(chunk_ / 8, 8, 32)),
        scratch_(scratch_words(kTableWords + (chunk_ + 1) * kColumns)) {}

  void multiply(const Strip& strip) {
    if (Pointwise::suits(conv_.shape)) {
      Pointwise input(conv_, strip);
      return multiply(strip, &input);
    }
    strip.gather(conv_);
    multiply(strip, nullptr);
  }

 private:
  // Each step has a cost of its own, so a filter's sums fill all but three registers of AVX2. A
  // table of 28 KB stays in the first-level cache while the filters' sums stream past it.
  static constexpr int64_t kVectors = 13 * 8 / kLanes;
  static constexpr int64_t kColumns = kVectors * kLanes;
  static constexpr int64_t kMostSteps = 16;
  static constexpr int64_t kMostFilters = 1024;

  // The words from one form to the next. A narrow strip's table takes half as much cache.
  static constexpr int64_t kNarrowPitch = 56;
  static constexpr int64_t kTableWords = kMostSteps * 4 * 2 * kNarrowPitch;
  static constexpr int64_t pitch_of(int64_t vectors) {
    return kNarrowPitch % kLanes == 0 && vectors * kLanes <= kNarrowPitch ? kNarrowPitch
                                                                          : 2 * kNarrowPitch;
  }

  // A selector is its form's offset at the narrow pitch, plus a bit for each pair's sign.
  static constexpr auto kSigns = [] {
    std::array<int32_t, 4 * kNarrowPitch> signs{};
    for (size_t i = 0; i < signs.size(); ++i)
      signs[i] = (i & 1 ? 0xFFFF : 1) + (i & 2 ? -65536 : 65536);
    return signs;
  }();

  using Pointwise = PointwiseInput<kColumns, 4 * kMostSteps>;

  // The size of each of the fewest even parts that are no larger than `most`.
  static constexpr int64_t even_part(int64_t whole, int64_t most) {
    return whole <= most ? std::max<int64_t>(whole, 1) : divide_up(whole, divide_up(whole, most));
  }

  // A group is its filters' starting values, then words of magnitudes, then a selector byte for
  // each word. Both are in the order of use: [block of steps][filter][step].
  struct Layout {
    int64_t filters;
    int64_t depth;
    int64_t steps = even_part(depth, kMostSteps);

    explicit Layout(const QuantConvShape& shape) : filters(shape.filters), depth(depth_of(shape)) {}

    int64_t magnitudes() const { return filters; }
    int64_t selectors() const { return filters + filters * depth; }
    int64_t steps_from(int64_t top) const { return std::min(steps, depth - top); }
    int64_t offset(int64_t top, int64_t filter) const {
      return top * filters + filter * steps_from(top);
    }
  };

  // Some filters' share of one table.
  struct Block {
    const int32_t* table;
    const int32_t* magnitudes;
    const uint8_t* selectors;
    const int32_t* starts;  // Null where the sums go on from an earlier block.
    int64_t steps;
    int64_t filters;
    const OutputStage* output;  // If not null, it takes the sums straight from the registers.
    int64_t first_filter;
  };

  template <int64_t kCount>
  static HWY_NOINLINE void add_block(const Block& block, int32_t* HWY_RESTRICT sums) {
    const WordTag d;
    auto [table, words, selectors, starts, steps, filters, output, first_filter] = block;
    constexpr int64_t kPitch = pitch_of(kCount);
    // Loaded a step early, or the inputs' loads would fill the processor's queue waiting for it.
    size_t selector = *selectors++;
    for (int64_t filter = 0; filter < filters; ++filter, sums += kCount * kLanes) {
      Words totals[kCount];
#pragma GCC unroll 16
      for (int64_t v = 0; v < kCount; ++v) {
        totals[v] = starts ? splat_word(starts[filter]) : hn::Load(d, sums + v * kLanes);
      }
      const int32_t* forms = table;
#pragma GCC unroll 2
      for (int64_t step = 0; step < steps; ++step, forms += 4 * kPitch) {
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

  template <int64_t kCount = kVectors>
  static auto block_adder(int64_t vectors) -> void (*)(const Block&, int32_t*) {
    if constexpr (kCount > 1) {
      if (vectors < kCount) return block_adder<kCount - 1>(vectors);
    }
    return add_block<kCount>;
  }

  // A column word's bytes are stored plus 128, which this also undoes.
  static HWY_INLINE void store_forms(std::span<const Words> words, int32_t* to, int64_t pitch) {
    constexpr uint32_t kFlips[] = {0x80808080, 0x80807F80, 0x7F808080, 0x7F807F80};
#pragma GCC unroll 4
    for (int64_t form = 0; form < 4; ++form) {
#pragma GCC unroll 4
      for (size_t v = 0; v < words.size(); ++v) {
        hn::Store(hn::Xor(words[v], splat_word(static_cast<int32_t>(kFlips[form]))), WordTag(),
                  to + form * pitch + v * kLanes);
      }
    }
  }

  // The stores take so long that interleaving the channels on the way is free.
  static HWY_NOINLINE void make_table(Pointwise::Rows rows, int64_t vectors, int64_t steps,
                                      int32_t* table) {
    const int64_t pitch = pitch_of(vectors);
    const int64_t channels[] = {0, rows.pitch, 2 * rows.pitch, 3 * rows.pitch};
    for (int64_t step = 0; step < steps; ++step, table += 4 * pitch) {
      const uint8_t* const from = rows.data + 4 * step * rows.pitch;
      for (int64_t v = 0; v < vectors; v += 4) {
        const auto words = column_words(from + v * kLanes, channels);
        if (v + 4 <= vectors) {
          store_forms(words, table + v * kLanes, pitch);
          continue;
        }
#pragma GCC unroll 3
        for (int64_t i = 0; i < 3; ++i) {
          if (v + i < vectors) store_forms({&words[i], 1}, table + (v + i) * kLanes, pitch);
        }
      }
    }
  }

  static void make_table(const Strip& strip, int64_t top, int64_t steps, int32_t* table) {
    const int64_t pitch = pitch_of(strip.vectors());
    for (int64_t v = 0; v < strip.vectors(); ++v, table += kLanes) {
      const int32_t* from = strip.columns.at(v, top);
      for (int64_t step = 0; step < steps; ++step, from += kTileColumns) {
        const Words word = hn::Load(WordTag(), from);
        store_forms({&word, 1}, table + step * 4 * pitch, pitch);
      }
    }
  }

  // `input` is null if the strip's columns are gathered.
  void multiply(const Strip& strip, Pointwise* input) {
    const OutputStage output(conv_, strip, {0, strip.count});
    for (int64_t first = filters_.begin; first < filters_.end; first += chunk_) {
      int64_t top = 0;
      do {
        const int64_t steps = layout_.steps_from(top);
        if (input != nullptr) {
          make_table(input->read(4 * top, 4 * steps), strip.vectors(), steps, scratch_.get());
        } else {
          make_table(strip, top, steps, scratch_.get());
        }
        multiply_table(strip, {first, std::min(first + chunk_, filters_.end)}, top, input, output);
        top += layout_.steps;
      } while (top < layout_.depth);
    }
  }

  void multiply_table(const Strip& strip, TileSpan filters, int64_t top, const Pointwise* input,
                      const OutputStage& output) {
    const int32_t* const packed =
        static_cast<const int32_t*>(conv_.packed_weight) + strip.group * packed_words(conv_.shape);
    const auto* const selectors = reinterpret_cast<const uint8_t*>(packed + layout_.selectors());
    const auto add = block_adder(strip.vectors());
    const int64_t columns = strip.vectors() * kLanes;
    const int64_t steps = layout_.steps_from(top);
    const bool is_last = top + steps == layout_.depth;
    const bool is_whole = output.adjacent() == columns;
    const int64_t at_once = divide_up(4 * layout_.steps * rows_, filters.end - filters.begin);
    TileSpan next_channels{4 * (top + steps), 4 * (top + steps + layout_.steps)};
    for (int64_t filter = filters.begin; filter < filters.end; filter += rows_) {
      const int64_t rows = std::min(rows_, filters.end - filter);
      const int64_t at = layout_.offset(top, filter);
      // A lone block leaves no sums behind, so all filters can use the same rows.
      int32_t* const sums = scratch_.get() + kTableWords +
                            (is_last && top == 0 ? 0 : filter - filters.begin) * columns;
      if (input != nullptr) {
        const int64_t count = std::min(at_once, next_channels.end - next_channels.begin);
        input->fetch(next_channels.begin, count);
        next_channels.begin += count;
      }
      if (is_last) output.prefetch_rows(filter, rows);
      add({scratch_.get(), packed + layout_.magnitudes() + at, selectors + at,
           top == 0 ? packed + filter : nullptr, steps, rows,
           is_last && is_whole ? &output : nullptr, filter},
          sums);
      if (is_last && !is_whole) output.finish(sums, columns, filter, rows);
    }
  }

  const Int8Conv& conv_;
  TileSpan filters_;
  Layout layout_;
  int64_t chunk_;  // Filters that share a table.
  int64_t rows_;   // Filters between two rounds of prefetching and output.
  hwy::AlignedFreeUniquePtr<int32_t[]> scratch_;
};

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();
#endif

#endif
