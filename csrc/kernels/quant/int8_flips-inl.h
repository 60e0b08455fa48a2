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

#include "kernels/quant/int8_strip-inl.h"

#if FOOTHILL_BYTE_COLUMNS && !FOOTHILL_VNNI
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

class FlipProduct {
 public:
  static int64_t packed_words(const QuantConvShape& shape) {
    const int64_t words = shape.filters * depth_of(shape);
    return shape.filters + words + divide_up(words, 4);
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
          selectors[at] = (low + 2 * high) * kSelectorsOfForm + (w[0] < 0) + 2 * (w[2] < 0);
          if (channel >= shape.channels) channel = 0, ++tap;
        }
      }
      packed[filter] = static_cast<int32_t>(start);
    }
  }

  static int64_t strip_columns(int64_t depth) {
    const int64_t tiles = 2 * kBlockBytes / (std::max<int64_t>(depth, 1) * kColumns * 4);
    return std::clamp(tiles * kColumns, kColumns, kStripColumns);
  }

  // A narrow tile is slow, so the last two strips share a short remainder.
  static int64_t next_strip(int64_t left, int64_t width) {
    if (left <= width || left > width + kColumns / 2) return std::min(left, width);
    return round_up(divide_up(left, 2), kLanes);
  }

  FlipProduct(const Int8Conv& conv, TileSpan filters)
      : conv_(conv),
        filters_(filters),
        layout_(conv.shape),
        chunk_(even_part(filters.end - filters.begin, kMostFilters)),
        scratch_(scratch_words(kMostSteps * kStepWords + (chunk_ + 1) * kColumns)) {}

  void multiply(const Strip& strip) {
    reads_planes_ =
        strip.count % kColumns == 0 && strip.gatherer(conv_).is_one_stretch(strip.vectors());
    if (!reads_planes_) strip.gather(conv_);
    InputPrefetcher next_input(conv_, strip,
                               divide_up(strip.count, kColumns) *
                                   divide_up(layout_.depth, layout_.steps) *
                                   divide_up(filters_.end - filters_.begin, kRows));
    for (int64_t first = filters_.begin; first < filters_.end; first += chunk_) {
      const TileSpan filters{first, std::min(first + chunk_, filters_.end)};
      for (int64_t done = 0, count; done < strip.count; done += count) {
        const int64_t vectors = even_part(divide_up(strip.count - done, kLanes), kVectors);
        count = std::min(vectors * kLanes, strip.count - done);
        multiply_tile(strip, filters, {done, done + count}, next_input);
      }
    }
  }

 private:
  // A table of 24 KB stays in the first-level cache while the filters' sums stream past it.
  static constexpr int64_t kColumns = 64;
  static constexpr int64_t kVectors = kColumns / kLanes;
  static constexpr int64_t kMostSteps = 24;
  static constexpr int64_t kStepWords = 4 * kColumns;
  static constexpr int64_t kMostFilters = 512;
  static constexpr int64_t kRows = 8;  // Filters between two calls of the output stage.

  // A selector is its form's offset in units of 8 bytes, plus a bit for each pair's sign.
  static constexpr int64_t kSelectorsOfForm = kColumns / 2;
  static constexpr auto kSigns = [] {
    std::array<int32_t, 4 * kSelectorsOfForm> signs{};
    for (size_t i = 0; i < signs.size(); ++i)
      signs[i] = (i & 1 ? 0xFFFF : 1) + (i & 2 ? -65536 : 65536);
    return signs;
  }();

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
    for (int64_t filter = 0; filter < filters; ++filter, sums += kColumns) {
      Words totals[kCount];
#pragma GCC unroll 8
      for (int64_t v = 0; v < kCount; ++v) {
        totals[v] = starts ? splat_word(starts[filter]) : hn::Load(d, sums + v * kLanes);
      }
      const int32_t* forms = table;
#pragma GCC unroll 2
      for (int64_t step = 0; step < steps; ++step, forms += kStepWords) {
        const size_t selector = *selectors++;
        const Words magnitudes = splat_word(*words++);
        const Words signs = splat_word(kSigns[selector]);
        const auto* inputs = reinterpret_cast<const Words*>(forms + (selector & ~size_t{3}) * 2);
        asm("" : "+r"(inputs));  // Intel splits a load from an indexed address off its product.
#pragma GCC unroll 8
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
#pragma GCC unroll 8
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
  template <size_t kCount>
  static HWY_INLINE void store_forms(const std::array<Words, kCount>& words, int32_t* to) {
    constexpr uint32_t kFlips[] = {0x80808080, 0x80807F80, 0x7F808080, 0x7F807F80};
#pragma GCC unroll 4
    for (int64_t form = 0; form < 4; ++form) {
#pragma GCC unroll 4
      for (size_t v = 0; v < kCount; ++v) {
        hn::Store(hn::Xor(words[v], splat_word(static_cast<int32_t>(kFlips[form]))), WordTag(),
                  to + form * kColumns + v * kLanes);
      }
    }
  }

  void make_table(const Strip& strip, TileSpan vectors, int64_t top, int32_t* table) const {
    const int64_t steps = layout_.steps_from(top);
    if (reads_planes_) {
      // The stores take so long that interleaving the channels on the way is free.
      const ColumnGatherer gatherer = strip.gatherer(conv_);
      for (int64_t step = 0; step < steps; ++step, table += kStepWords) {
        for (int64_t v = 0; v < kVectors; v += 4) {
          store_forms(gatherer.read_stretch(vectors.begin + v, top + step), table + v * kLanes);
        }
      }
      return;
    }
    for (int64_t v = vectors.begin; v < vectors.end; ++v, table += kLanes) {
      const int32_t* from = strip.columns.at(v, top);
      for (int64_t step = 0; step < steps; ++step, from += kTileColumns) {
        store_forms<1>({hn::Load(WordTag(), from)}, table + step * kStepWords);
      }
    }
  }

  void multiply_tile(const Strip& strip, TileSpan filters, TileSpan columns,
                     InputPrefetcher& next_input) {
    const int32_t* const packed =
        static_cast<const int32_t*>(conv_.packed_weight) + strip.group * packed_words(conv_.shape);
    const auto* const selectors = reinterpret_cast<const uint8_t*>(packed + layout_.selectors());
    const TileSpan vectors{columns.begin / kLanes, divide_up(columns.end, kLanes)};
    const auto add = block_adder(vectors.end - vectors.begin);
    const OutputStage output(conv_, strip, columns);
    const bool is_whole = output.adjacent() == (vectors.end - vectors.begin) * kLanes;
    int32_t* const table = scratch_.get();
    int64_t top = 0;
    do {
      const bool is_last = top + layout_.steps >= layout_.depth;
      make_table(strip, vectors, top, table);
      for (int64_t filter = filters.begin; filter < filters.end; filter += kRows) {
        const int64_t rows = std::min(kRows, filters.end - filter);
        const int64_t at = layout_.offset(top, filter);
        // A lone block leaves no sums behind, so all filters can use the same rows.
        int32_t* const sums = table + kMostSteps * kStepWords +
                              (is_last && top == 0 ? 0 : filter - filters.begin) * kColumns;
        next_input.advance();
        if (is_last) output.prefetch_rows(filter, rows);
        add({table, packed + layout_.magnitudes() + at, selectors + at,
             top == 0 ? packed + filter : nullptr, layout_.steps_from(top), rows,
             is_last && is_whole ? &output : nullptr, filter},
            sums);
        if (is_last && !is_whole) output.finish(sums, kColumns, filter, rows);
      }
      top += layout_.steps;
    } while (top < layout_.depth);
  }

  const Int8Conv& conv_;
  TileSpan filters_;
  Layout layout_;
  int64_t chunk_;  // Filters that share a table.
  hwy::AlignedFreeUniquePtr<int32_t[]> scratch_;
  bool reads_planes_ = false;  // Instead of this strip's columns.
};

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();
#endif

#endif
