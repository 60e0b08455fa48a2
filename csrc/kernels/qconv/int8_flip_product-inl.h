// Takes a strip of the int8 convolution through int8_flips-inl.h: a table for each block of steps,
// which all filters then use.
#if defined(FOOTHILL_KERNELS_QUANT_INT8_FLIP_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QUANT_INT8_FLIP_PRODUCT_INL_H_
#undef FOOTHILL_KERNELS_QUANT_INT8_FLIP_PRODUCT_INL_H_
#else
#define FOOTHILL_KERNELS_QUANT_INT8_FLIP_PRODUCT_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <optional>

#include "kernels/qconv/int8_flips-inl.h"
#include "kernels/qconv/int8_pointwise-inl.h"

#if FOOTHILL_BYTE_COLUMNS && !FOOTHILL_VNNI
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8::flips {

class FlipProduct {
 public:
  static int64_t packed_words(const QuantConvShape& shape) { return Layout(shape).words(); }

  static void pack(const QuantConvShape& shape, const int8_t* weight, TileSpan filters,
                   int32_t* packed) {
    flips::pack(shape, weight, filters, packed);
  }

  static int64_t most_columns(int64_t /*depth*/) { return kMostColumns; }

  // The next strip's width, with so many columns left. A narrow strip is slow, so a few share the
  // columns evenly. Many are 96 wide, which suits both cache lines and interleaving.
  static int64_t strip_columns(int64_t /*depth*/, int64_t left) {
    if (left > 8 * kMostColumns) return 96;
    return even_part(divide_up(left, kLanes), kMostVectors) * kLanes;
  }

  FlipProduct(const Int8Conv& conv, TileSpan filters)
      : conv_(conv),
        filters_(filters),
        layout_(conv.shape),
        chunk_(even_part(filters.end - filters.begin, kMostFilters)),
        rows_(std::clamp<int64_t>(chunk_ / 8, 8, 32)),
        scratch_(scratch_words(kTableWords + (chunk_ + 1) * kMostColumns)) {}

  void multiply(const Strip& strip) {
    if (Pointwise::suits(conv_.shape)) {
      Pointwise input(conv_, strip);
      return multiply(strip, &input);
    }
    strip.gather(conv_);
    if (layout_.tap_bytes == 1) close_gaps<1>(strip, conv_.shape.taps());
    if (layout_.tap_bytes == 2) close_gaps<2>(strip, conv_.shape.taps());
    if (layout_.tap_bytes == 3) close_gaps<3>(strip, conv_.shape.taps());
    multiply(strip, nullptr);
  }

 private:
  static constexpr int64_t kMostColumns = kMostVectors * kLanes;
  static constexpr int64_t kMostFilters = 1024;

  using Pointwise = PointwiseInput<kMostColumns, kChannelsInWord * kMostSteps>;

  // Gathering gives each tap a word. This turns every four into kChannels full ones, in place.
  template <int kChannels>
  static HWY_NOINLINE void close_gaps(const Strip& strip, int64_t taps) {
    const hn::RebindToUnsigned<WordTag> d;
    const auto used = hn::Set(d, (1U << 8 * kChannels) - 1);
    for (int64_t v = 0; v < strip.vectors(); ++v) {
      auto* const words = reinterpret_cast<uint32_t*>(strip.columns.at(v, 0));
      uint32_t* to = words;
      for (int64_t first = 0; first < taps; first += 4) {
        hn::Vec<decltype(d)> full[kChannels];
        std::ranges::fill(full, hn::Zero(d));
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          const auto tap =
              hn::And(hn::Load(d, words + std::min(first + i, taps - 1) * kTileColumns), used);
          const int word = i * kChannels / 4;
          const int bit = i * kChannels % 4 * 8;
          full[word] = hn::Or(full[word], hn::ShiftLeftSame(tap, bit));
          if (bit + 8 * kChannels > 32) full[word + 1] = hn::ShiftRightSame(tap, 32 - bit);
        }
#pragma GCC unroll 3
        for (int i = 0; i < kChannels; ++i, to += kTileColumns) {
          if (first + i < taps) hn::Store(full[i], d, to);
        }
      }
    }
  }

  // The stores take so long that interleaving the channels on the way is free.
  static HWY_NOINLINE void make_table(Pointwise::Rows rows, int64_t vectors, int64_t steps,
                                      int32_t* table) {
    const int64_t pitch = pitch_of(vectors);
    const int64_t channels[] = {0, rows.pitch, 2 * rows.pitch, 3 * rows.pitch};
    for (int64_t step = 0; step < steps; ++step, table += kForms * pitch) {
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
        store_forms({&word, 1}, table + step * kForms * pitch, pitch);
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
        static_cast<const int32_t*>(conv_.packed_weight) + strip.group * layout_.words();
    const auto* const selectors = reinterpret_cast<const uint8_t*>(packed + layout_.selectors());
    int32_t* const table = scratch_.get();
    const int64_t columns = strip.vectors() * kLanes;
    const int64_t steps = layout_.steps_from(top);
    const bool is_last = top + steps == layout_.depth;
    const bool is_whole = output.adjacent() == columns;
    std::optional<LoneColumn> lone;
    if (LoneColumn::repays(strip.count, layout_.steps)) lone.emplace(table, strip.count, steps);
    const BlockAdder add = block_adder(strip.vectors() - (lone ? 1 : 0));

    // The next table's input is fetched a few channels at a time.
    TileSpan unfetched{4 * (top + steps), 4 * (top + steps + layout_.steps)};
    const int64_t at_once = divide_up(4 * layout_.steps * rows_, filters.end - filters.begin);
    for (int64_t filter = filters.begin; filter < filters.end; filter += rows_) {
      const int64_t rows = std::min(rows_, filters.end - filter);
      if (input != nullptr) {
        input->fetch({unfetched.begin, std::min(unfetched.begin + at_once, unfetched.end)});
        unfetched.begin += at_once;
      }
      if (is_last) output.prefetch_rows(filter, rows);
      const int64_t at = layout_.offset(top, filter);
      const Block block{.table = table,
                        .magnitudes = packed + layout_.magnitudes() + at,
                        .selectors = selectors + at,
                        .starts = top == 0 ? packed + filter : nullptr,
                        .steps = steps,
                        .filters = rows,
                        .columns = columns,
                        .output = is_last && is_whole ? &output : nullptr,
                        .first_filter = filter};
      // An only block leaves no sums behind, so all filters can use the same rows.
      int32_t* const sums =
          table + kTableWords + (is_last && top == 0 ? 0 : filter - filters.begin) * columns;
      add(block, sums);
      if (lone) lone->add(block, is_last, sums);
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

}  // namespace foothill::kernels::HWY_NAMESPACE::int8::flips
HWY_AFTER_NAMESPACE();
#endif

#endif
