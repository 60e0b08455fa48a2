// The int8 convolution on the matrix unit. That is so quick that gathering columns and writing
// results take as long, so taps share their columns, and the vector units finish one block of sums
// while the matrix unit makes the next.
#if defined(FOOTHILL_KERNELS_QUANT_INT8_AMX_CONV_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QUANT_INT8_AMX_CONV_INL_H_
#undef FOOTHILL_KERNELS_QUANT_INT8_AMX_CONV_INL_H_
#else
#define FOOTHILL_KERNELS_QUANT_INT8_AMX_CONV_INL_H_
#endif

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "kernels/qconv/int8_amx_output-inl.h"
#include "kernels/qconv/int8_picked_columns-inl.h"
#include "kernels/qconv/shifted_taps.h"
#include "kernels/qgemm/int8_amx-inl.h"

#if FOOTHILL_AMX
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

class AmxConv {
 public:
  static int64_t packed_words(const QuantConvShape& shape) {
    return divide_up(shape.filters, kSide) * band_words(depth_of(shape));
  }

  static void pack(const QuantConvShape& shape, const int8_t* weight, int32_t* packed,
                   const Threads& threads) {
    const int64_t bands = divide_up(shape.filters, kSide);
    const int64_t words = band_words(depth_of(shape));
    threads.split(shape.groups * bands, (1 << 13) / words, [&](int64_t i, int64_t end) {
      for (; i < end; ++i) {
        const int64_t filter = i % bands * kSide;
        pack_band(weight + (i / bands * shape.filters + filter) * shape.channels * shape.taps(),
                  std::min(kSide, shape.filters - filter), shape.channels, shape.taps(),
                  packed + i * words);
      }
    });
  }

  static void run(const Int8Conv& conv, const Threads& threads) {
    const AmxConv plan(conv);
    const QuantConvShape& shape = conv.shape;
    const int64_t steps = std::ssize(plan.steps_);
    const int64_t inputs =
        std::min<int64_t>(shape.y.stride, 2) * std::min<int64_t>(shape.x.stride, 2);
    // Threads that cut a row in two fight over its lines, and gathering costs what reading does.
    const TileGrid grid = {
        .rows = divide_up(shape.filters, kBlockSide),
        .columns = shape.groups * plan.group_blocks_,
        .row_cost = 2 + 10 / static_cast<double>(steps + 1),
        .column_cost = static_cast<double>(3 * inputs) / static_cast<double>(shape.taps()),
        .grain = 256 / (steps + 2),
        .strip = plan.width_ / kBlockSide};
    split_grid(grid, threads, [&](TileSpan rows, TileSpan blocks) { plan.convolve(rows, blocks); });
  }

 private:
  // Words that stay in the second-level cache together.
  static constexpr int64_t kMostGathered = 96 << 10;
  static constexpr int64_t kMostWeights = 320 << 10;

  static int64_t words_of(const QuantConvShape& shape) {
    return divide_up(shape.channels, kPerWord);
  }

  static int64_t fitting_places(const ShiftedTaps& taps) {
    return kMostGathered / (depth_of(taps.gathered()) + 1) - taps.largest_shift();
  }

  // A square of columns must lie within one tap. Places that are not outputs are wasted work, and
  // those beyond a strip are gathered twice.
  static ShiftedTaps choose_taps(const QuantConvShape& shape) {
    for (const bool shifts_y : {true, false}) {
      const ShiftedTaps taps(shape, shifts_y && ShiftedTaps::can_shift(shape.y),
                             ShiftedTaps::can_shift(shape.x));
      if (words_of(shape) % kSide == 0 && fitting_places(taps) >= taps.largest_shift() &&
          3 * taps.places() <= 4 * shape.batch * shape.output_plane()) {
        return taps;
      }
    }
    return {shape, false, false};
  }

  explicit AmxConv(const Int8Conv& conv)
      : conv_(conv),
        taps_(choose_taps(conv.shape)),
        group_blocks_(divide_up(taps_.places(), kBlockSide)),
        band_words_(band_words(depth_of(conv.shape))) {
    const int64_t wanted = std::max(2 * kStripColumns, 4 * taps_.largest_shift());
    const int64_t pairs = std::min(wanted, fitting_places(taps_)) / (2 * kBlockSide);
    width_ = std::max<int64_t>(std::min(2 * pairs, group_blocks_), 1) * kBlockSide;
    pitch_ = round_up(width_ + taps_.largest_shift(), kLanes) | kLanes;
    const int64_t words = words_of(conv.shape);
    steps_.reserve(divide_up(depth_of(conv.shape), kSide));
    for (int64_t word = 0; word < depth_of(conv.shape); word += kSide) {
      const int64_t tap = word / words;
      steps_.push_back((taps_.gathered_tap(tap) * words + word % words) * pitch_ +
                       taps_.shift(tap));
    }
    find_factors();
  }

  const int32_t* bands_of(int64_t group) const {
    return static_cast<const int32_t*>(conv_.packed_weight) + group * packed_words(conv_.shape);
  }

  void find_factors() {
    const QuantConvShape& shape = conv_.shape;
    factors_.resize(2 * shape.groups * shape.filters);
    for (int64_t group = 0, filter = 0; group < shape.groups; ++group) {
      const int32_t* const bands = bands_of(group);
      for (int64_t row = 0; row < shape.filters; ++row, ++filter) {
        const uint32_t start = bands[row / kSide * band_words_ + row % kSide];
        factors_[2 * filter] = static_cast<int32_t>(start + (conv_.bias ? conv_.bias[filter] : 0));
        factors_[2 * filter + 1] = std::bit_cast<int32_t>(scale_of(conv_.scale[filter]));
      }
    }
  }

  // `blocks` counts through the places of each group in turn.
  void convolve(TileSpan rows, TileSpan blocks) const {
    const QuantConvShape& shape = conv_.shape;
    const AmxScope unit;
    const auto columns = scratch_words(round_up(depth_of(taps_.gathered()), kSide) * pitch_);
    StripRuns runs;
    for (int64_t next = blocks.begin; next < blocks.end;) {
      const int64_t group = next / group_blocks_;
      const int64_t first = next % group_blocks_ * kBlockSide;
      const int64_t count =
          std::min({taps_.places() - first, (blocks.end - next) * kBlockSide, width_});
      next += divide_up(count, kBlockSide);
      gather(group, first, count + taps_.largest_shift(), columns.get());
      runs.find(taps_, shape.groups * shape.filters * shape.output_plane(), first, count);
      // Shifted columns straddle cache lines, which only the first-level cache serves quickly.
      if (taps_.largest_shift() > 0) {
        multiply<amx::Streamed::kRows>(group, rows, columns.get(), count, runs);
      } else {
        multiply<amx::Streamed::kColumns>(group, rows, columns.get(), count, runs);
      }
    }
  }

  void gather(int64_t group, int64_t first, int64_t count, int32_t* columns) const {
    Int8Conv source = conv_;
    source.shape = taps_.gathered();
    const bool picks = suits_picking(source.shape);
    Window windows[kStripColumns / kLanes];
    for (int64_t done = 0; done < count; done += kStripColumns) {
      const int64_t length = std::min(kStripColumns, count - done);
      const Columns to{columns + done, pitch_, kTileColumns};
      open_windows(source.shape, first + done, length, windows);
      if (picks) {
        pick_columns(source, group, windows, divide_up(length, kLanes), to);
      } else {
        ColumnGatherer(source, group, windows, to).gather(divide_up(length, kLanes));
      }
    }
  }

  template <amx::Streamed kStreamed>
  HWY_NOINLINE void multiply(int64_t group, TileSpan rows, const int32_t* columns, int64_t count,
                             const StripRuns& runs) const {
    const int64_t plane = conv_.shape.output_plane();
    const int64_t rows_in_step = divide_up(kBlockSide, std::max<int64_t>(std::ssize(steps_), 1));
    const int64_t together =
        kStreamed == amx::Streamed::kRows ? divide_up(kMostWeights, 2 * band_words_) : 1;
    const int32_t* const bands = bands_of(group);
    HWY_ALIGN int32_t sums[kBlockSide * kBlockSide];
    WaitingRows waiting;
    int64_t last_filter = 0;
    const auto multiply_block = [&](int64_t row, int64_t column) FOOTHILL_INLINE_LAMBDA {
      const int64_t filters = std::min(kBlockSide, conv_.shape.filters - row * kBlockSide);
      const int64_t filter = group * conv_.shape.filters + row * kBlockSide;
      const OutputRun* const first = runs.first_of(column / kBlockSide);
      const OutputRun* const end = runs.first_of(column / kBlockSide + 1);
      const int64_t ahead =
          first == end ? 0 : (filter - last_filter) * plane + end[-1].offset + kBlockSide - 1;
      last_filter = filter;
      amx::TilePair<const int32_t> weights{bands + 2 * row * band_words_ + kSide, kSide,
                                           band_words_};
      amx::with_block<int32_t>(filters, count - column, [&](auto block) FOOTHILL_INLINE_LAMBDA {
        block.clear();
        for (const int64_t step : steps_) {
          block.template add<kStreamed>(weights, {columns + column + step, pitch_, kSide});
          weights.first += amx::kTileWords;
          waiting.write(rows_in_step, plane, ahead);
        }
        if (steps_.empty()) waiting.write(kBlockSide, plane, ahead);
        block.store(sums, kBlockSide);
      });
      waiting = {filters, sums, &factors_[2 * filter], conv_.output + filter * plane, first, end};
    };
    for (int64_t top = rows.begin; top < rows.end; top += together) {
      for (int64_t column = 0; column < count; column += kBlockSide) {
        for (int64_t row = top; row < std::min(top + together, rows.end); ++row) {
          multiply_block(row, column);
        }
      }
    }
    waiting.write(kBlockSide, plane, 0);
  }

  const Int8Conv& conv_;
  ShiftedTaps taps_;
  int64_t group_blocks_;
  int64_t band_words_;
  int64_t width_ = 0;           // Of a strip.
  int64_t pitch_ = 0;           // Of its gathered rows: an odd number of cache lines.
  std::vector<int64_t> steps_;  // Where each square of depth starts in those.
  std::vector<int32_t> factors_;
};

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();
#endif

#endif
