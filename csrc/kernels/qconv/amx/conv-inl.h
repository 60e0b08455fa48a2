// The int8 convolution as im2col and a GEMM on AMX, with M, N and K as in ../gemm_conv-inl.h. The
// tile instructions are so quick that im2col and the epilogue take as long. So taps share their
// rows of B (shifted_taps.h), and the epilogue of one 32 x 32 block runs on the vector units while
// AMX computes the next.
#if defined(FOOTHILL_KERNELS_QCONV_AMX_CONV_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QCONV_AMX_CONV_INL_H_
#undef FOOTHILL_KERNELS_QCONV_AMX_CONV_INL_H_
#else
#define FOOTHILL_KERNELS_QCONV_AMX_CONV_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/qconv/amx/epilogue-inl.h"
#include "kernels/qconv/amx/shifted_taps.h"
#include "kernels/qconv/im2col-inl.h"
#include "kernels/qgemm/amx/microkernel-inl.h"

#if FOOTHILL_AMX
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

class AmxConv {
 public:
  static int64_t words_per_group(const QuantConvShape& shape) {
    return divide_up(shape.filters, kSide) * amx_panel_words(k_words_of(shape));
  }

  static void pack(const QuantConvShape& shape, const int8_t* weight, int32_t* packed,
                   const Threads& threads) {
    const int64_t panels = divide_up(shape.filters, kSide);
    const int64_t words = amx_panel_words(k_words_of(shape));
    threads.split(shape.groups * panels, (1 << 13) / words, [&](int64_t i, int64_t end) {
      for (; i < end; ++i) {
        const int64_t filter = i % panels * kSide;
        pack_amx_panel(
            weight + (i / panels * shape.filters + filter) * shape.channels * shape.taps(),
            std::min(kSide, shape.filters - filter), shape.channels, shape.taps(),
            packed + i * words);
      }
    });
  }

  static void run(const Int8Conv& conv, const Threads& threads) {
    const AmxConv plan(conv);
    const QuantConvShape& shape = conv.shape;
    const int64_t k_tiles = std::ssize(plan.k_offsets_);
    const int64_t inputs =
        std::min<int64_t>(shape.y.stride, 2) * std::min<int64_t>(shape.x.stride, 2);
    // Splitting N shares cache lines of the output between threads, and splitting M repeats im2col.
    const TileGrid grid = {
        .rows = divide_up(shape.filters, kBlockSide),
        .columns = shape.groups * plan.group_blocks_,
        .row_cost = 2 + 10 / static_cast<double>(k_tiles + 1),
        .column_cost = static_cast<double>(3 * inputs) / static_cast<double>(shape.taps()),
        .grain = 256 / (k_tiles + 2),
        .column_block = plan.nc_ / kBlockSide};
    split_grid(grid, threads,
               [&](IndexRange rows, IndexRange blocks) { plan.convolve(rows, blocks); });
  }

 private:
  // Words of B and of A that stay in the L2 cache together.
  static constexpr int64_t kMaxWordsOfB = 96 << 10;
  static constexpr int64_t kMaxWordsOfA = 320 << 10;

  static int64_t tap_words(const QuantConvShape& shape) { return divide_up(shape.channels, kKR); }

  static int64_t fitting_columns(const ShiftedTaps& taps) {
    return kMaxWordsOfB / (k_words_of(taps.gathered()) + 1) - taps.largest_shift();
  }

  // A tile of B must lie within one tap. Columns that are not outputs are wasted work, and those
  // that the shifts reach beyond a block are gathered twice.
  static ShiftedTaps choose_taps(const QuantConvShape& shape) {
    for (const bool shifts_y : {true, false}) {
      const ShiftedTaps taps(shape, shifts_y && ShiftedTaps::can_shift(shape.y),
                             ShiftedTaps::can_shift(shape.x));
      if (tap_words(shape) % kSide == 0 && fitting_columns(taps) >= taps.largest_shift() &&
          3 * taps.columns() <= 4 * shape.batch * shape.output_plane()) {
        return taps;
      }
    }
    return {shape, false, false};
  }

  explicit AmxConv(const Int8Conv& conv)
      : conv_(conv),
        taps_(choose_taps(conv.shape)),
        group_blocks_(divide_up(taps_.columns(), kBlockSide)),
        panel_words_(amx_panel_words(k_words_of(conv.shape))) {
    const int64_t wanted = std::max(2 * kMaxNC, 4 * taps_.largest_shift());
    const int64_t pairs = std::min(wanted, fitting_columns(taps_)) / (2 * kBlockSide);
    nc_ = std::max<int64_t>(std::min(2 * pairs, group_blocks_), 1) * kBlockSide;
    pitch_ = round_up(nc_ + taps_.largest_shift(), kLanes) | kLanes;
    const int64_t words = tap_words(conv.shape);
    k_offsets_.reserve(divide_up(k_words_of(conv.shape), kSide));
    for (int64_t word = 0; word < k_words_of(conv.shape); word += kSide) {
      const int64_t tap = word / words;
      k_offsets_.push_back((taps_.gathered_tap(tap) * words + word % words) * pitch_ +
                           taps_.shift(tap));
    }
    make_dequantizers();
  }

  const int32_t* panels_of(int64_t group) const {
    return static_cast<const int32_t*>(conv_.packed_weight) + group * words_per_group(conv_.shape);
  }

  // Tiles start from zero, so the compensation joins the bias.
  void make_dequantizers() {
    const QuantConvShape& shape = conv_.shape;
    dequantizers_.reserve(shape.groups * shape.filters);
    for (int64_t group = 0; group < shape.groups; ++group) {
      const int32_t* const panels = panels_of(group);
      for (int64_t row = 0; row < shape.filters; ++row) {
        dequantizers_.push_back(Dequantizer(conv_, group * shape.filters + row,
                                            panels[row / kSide * panel_words_ + row % kSide]));
      }
    }
  }

  // Both ranges count in 32s. `blocks` runs through the columns of each group in turn.
  void convolve(IndexRange rows, IndexRange blocks) const {
    const QuantConvShape& shape = conv_.shape;
    const AmxScope amx_scope;
    const auto b = scratch_words(round_up(k_words_of(taps_.gathered()), kSide) * pitch_);
    OutputRuns runs;
    for (int64_t next = blocks.begin; next < blocks.end;) {
      const int64_t group = next / group_blocks_;
      const int64_t first = next % group_blocks_ * kBlockSide;
      const int64_t count =
          std::min({taps_.columns() - first, (blocks.end - next) * kBlockSide, nc_});
      next += divide_up(count, kBlockSide);
      im2col(group, first, count + taps_.largest_shift(), b.get());
      runs.find(taps_, shape.groups * shape.filters * shape.output_plane(), first, count);
      // Shifted tiles of B straddle cache lines, which only L1 serves quickly. So A bypasses it.
      if (taps_.largest_shift() > 0) {
        multiply<amx::Streamed::kRows>(group, rows, b.get(), count, runs);
      } else {
        multiply<amx::Streamed::kColumns>(group, rows, b.get(), count, runs);
      }
    }
  }

  void im2col(int64_t group, int64_t first, int64_t count, int32_t* b) const {
    Int8Conv source = conv_;
    source.shape = taps_.gathered();
    PixelVector pixels[kMaxNC / kLanes];
    for (int64_t done = 0; done < count; done += kMaxNC) {
      const int64_t length = std::min(kMaxNC, count - done);
      const PackedB to{b + done, pitch_, kNR};
      locate_pixels(source.shape, first + done, length, pixels);
      Im2colPacker(source, group, pixels, to).gather(divide_up(length, kLanes));
    }
  }

  template <amx::Streamed kStreamed>
  HWY_NOINLINE void multiply(int64_t group, IndexRange rows, const int32_t* b, int64_t count,
                             const OutputRuns& runs) const {
    const int64_t plane = conv_.shape.output_plane();
    const int64_t rows_in_step =
        divide_up(kBlockSide, std::max<int64_t>(std::ssize(k_offsets_), 1));
    const int64_t mc_blocks =
        kStreamed == amx::Streamed::kRows ? divide_up(kMaxWordsOfA, 2 * panel_words_) : 1;
    const int32_t* const panels = panels_of(group);
    HWY_ALIGN int32_t sums[kBlockSide * kBlockSide];
    PendingEpilogue pending;
    int64_t last_filter = 0;
    const auto multiply_tiles = [&](int64_t row, int64_t column) FOOTHILL_INLINE_LAMBDA {
      const int64_t filters = std::min(kBlockSide, conv_.shape.filters - row * kBlockSide);
      const int64_t filter = group * conv_.shape.filters + row * kBlockSide;
      const OutputRun* const first = runs.first_of(column / kBlockSide);
      const OutputRun* const end = runs.first_of(column / kBlockSide + 1);
      const int64_t ahead =
          first == end ? 0 : (filter - last_filter) * plane + end[-1].offset + kBlockSide - 1;
      last_filter = filter;
      amx::TilePair<const int32_t> weights{panels + 2 * row * panel_words_ + kSide, kSide,
                                           panel_words_};
      amx::with_block<int32_t>(filters, count - column, [&](auto block) FOOTHILL_INLINE_LAMBDA {
        block.clear();
        for (const int64_t offset : k_offsets_) {
          block.template add<kStreamed>(weights, {b + column + offset, pitch_, kSide});
          weights.first += amx::kTileWords;
          pending.write(rows_in_step, plane, ahead);
        }
        if (k_offsets_.empty()) pending.write(kBlockSide, plane, ahead);
        block.store(sums, kBlockSide);
      });
      pending = {filters, sums, &dequantizers_[filter], conv_.output + filter * plane, first, end};
    };
    for (int64_t top = rows.begin; top < rows.end; top += mc_blocks) {
      for (int64_t column = 0; column < count; column += kBlockSide) {
        for (int64_t row = top; row < std::min(top + mc_blocks, rows.end); ++row) {
          multiply_tiles(row, column);
        }
      }
    }
    pending.write(kBlockSide, plane, 0);
  }

  const Int8Conv& conv_;
  ShiftedTaps taps_;
  int64_t group_blocks_;
  int64_t panel_words_;
  int64_t nc_ = 0;
  int64_t pitch_ = 0;               // Between the rows of B: an odd number of cache lines.
  std::vector<int64_t> k_offsets_;  // Where each tile along K starts in B.
  std::vector<Dequantizer> dequantizers_;
};

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();
#endif

#endif
