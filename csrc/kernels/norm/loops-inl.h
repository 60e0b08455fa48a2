// The elementwise loop and the reduction over a ChannelBlock, which must satisfy suits_vectors().
//
// A loop is given a pass. pass.bind(coefficients) reads the coefficients of the channels at hand
// and returns a step; step(offset) then handles one vector, or step(offset, count) part of one.
#if defined(FOOTHILL_KERNELS_NORM_LOOPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_NORM_LOOPS_INL_H_
#undef FOOTHILL_KERNELS_NORM_LOOPS_INL_H_
#else
#define FOOTHILL_KERNELS_NORM_LOOPS_INL_H_
#endif

#include <hwy/cache_control.h>

#include "kernels/common/cache.h"
#include "kernels/common/simd-inl.h"
#include "kernels/norm/block.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

static_assert(kLanes <= kShortestRun);

// Every lane belongs to one channel.
struct OneChannel {
  int64_t channel;
  HWY_INLINE Floats operator()(const PerChannel<float>& values) const {
    return hn::Set(FloatTag(), values[channel]);
  }
};

// Each lane belongs to a channel of its own.
struct ChannelPerLane {
  int64_t first;
  int64_t count = kLanes;
  HWY_INLINE Floats operator()(const PerChannel<float>& values) const {
    return count == kLanes ? load(FloatTag(), &values[first])
                           : load(FloatTag(), &values[first], count);
  }
};

// In elements. Stores finish in order, so one that misses the cache holds up all the others.
template <class T>
inline constexpr int64_t kStoresAhead = 1024 / sizeof(T);

// Non-temporal stores pay only if a run is long enough to hide the ordinary stores at its ends.
constexpr bool repays_streaming(int64_t length) {
  constexpr int64_t kLine = kCacheLine / sizeof(float);
  return length >= (length % kLine == 0 ? 4 : 12) * kLine;
}

// Streams the whole cache lines of [begin, end), and stores the rest. A store that reached into a
// streamed line would fetch it after all.
template <class Step, class T>
HWY_INLINE void stream_run(const Step& step, int64_t begin, int64_t end, int64_t ahead, T* to) {
  constexpr int64_t kLine = kCacheLine / sizeof(T);
  const FloatTag d;
  const int64_t first = begin + elements_before_line(to + begin);
  const int64_t last = end - (end - first) % kLine;
  for (int64_t at = begin; at < first; at += kLanes) {
    store(step(at), d, to + at, std::min(kLanes, first - at));
  }
  for (int64_t at = first; at < last; at += kLanes) {
    step.fetch(at + ahead);
    store_or_stream(true, step(at), to + at);
  }
  for (int64_t at = last; at < end; at += kLanes) {
    const int64_t count = std::min(kLanes, end - at);
    store(step(at, count), d, to + at, count);
  }
}

// Stores what each step returns. The step's fetch(offset) may be given any offset.
template <class Pass, class T>
HWY_NOINLINE void map_block(const ChannelBlock block, const Pass pass, T* to, bool streams) {
  const FloatTag d;
  if (block.has_long_runs()) {
    // This tile is in cache from the pass before, which leaves memory free to fetch the next.
    const int64_t next_tile = block.channels * block.channel_stride;
    for (int64_t row = 0; row < block.rows; ++row) {
      for (int64_t channel = 0; channel < block.channels; ++channel) {
        const auto step = pass.bind(OneChannel{channel});
        const int64_t start = row * block.row_stride + channel * block.channel_stride;
        if (streams && std::is_same_v<T, float> && repays_streaming(block.length)) {
          stream_run(step, start, start + block.length, next_tile, to);
          continue;
        }
        // The last vector overlaps the one before. Tensors often start at the same place in their
        // pages, so a load after that one's store would seem to depend on it, and stall.
        const int64_t last = start + block.length - kLanes;
        const Floats ending = step(last);
        for (int64_t at = start; at < last; at += kLanes) {
          step.fetch(at + next_tile);
          prefetch<kL1>(to, at + kStoresAhead<T>);
          store(step(at), d, to + at);
        }
        store(ending, d, to + last);
      }
    }
    if (streams) hwy::FlushStream();
    return;
  }
  for (int64_t row = 0; row < block.rows; ++row) {
    const int64_t start = row * block.row_stride;
    int64_t column = 0;
    const bool streams_row =
        streams && starts_line(to + start) && starts_line(to + start + block.channels);
    for (; column + kLanes <= block.channels; column += kLanes) {
      const int64_t at = start + column;
      store_or_stream(streams_row, pass.bind(ChannelPerLane{column})(at), to + at);
    }
    if (const int64_t count = block.channels - column; count > 0) {
      const auto step = pass.bind(ChannelPerLane{column, count});
      store(step(start + column, count), d, to + start + column, count);
    }
  }
  if (streams) hwy::FlushStream();
}

// What a step of a reduction returns. The loops sum `u` and `u * v`.
struct Terms {
  Floats u;
  Floats v;
};

struct VectorSums {
  Floats plain;
  Floats products;

  HWY_INLINE void add(Terms terms) {
    plain = hn::Add(plain, terms.u);
    products = hn::MulAdd(terms.u, terms.v, products);
  }
};

HWY_INLINE VectorSums operator+(VectorSums a, VectorSums b) {
  return {hn::Add(a.plain, b.plain), hn::Add(a.products, b.products)};
}

struct PieceSums {
  HWY_ALIGN PerChannel<float> plain;
  HWY_ALIGN PerChannel<float> products;
};

// Cuts a block into pieces, each with part of every channel, in which float32 sums stay accurate:
// no lane adds up more than a few hundred terms. Totals over pieces are kept in float64.
class Pieces {
 public:
  explicit Pieces(const ChannelBlock& block)
      : block_(block),
        row_step_(block.has_long_runs() ? std::clamp<int64_t>(kElements / block.length, 1, 16)
                                        : 64) {}

  HWY_INLINE bool done() const { return row_ >= block_.rows; }
  HWY_INLINE int64_t offset() const { return row_ * block_.row_stride + start_; }

  HWY_INLINE ChannelBlock piece() const {
    return block_.with_rows(std::min(row_step_, block_.rows - row_)).with_length(length());
  }

  HWY_INLINE void advance() {
    start_ += length();
    if (start_ < block_.length) return;
    start_ = 0;
    row_ += row_step_;
  }

 private:
  static constexpr int64_t kElements = 256 * kLanes;

  HWY_INLINE int64_t length() const {
    const int64_t left = block_.length - start_;
    return left < kElements + kElements / 2 ? left : kElements;
  }

  ChannelBlock block_;
  int64_t row_step_;
  int64_t row_ = 0;
  int64_t start_ = 0;
};

#if HWY_TARGET != HWY_SCALAR
template <class D>
HWY_INLINE void sum_even_and_odd_lanes(D d, hn::Vec<D> v, float& even, float& odd) {
  if constexpr (hn::MaxLanes(D()) > 2) {
    const hn::Half<D> half;
    sum_even_and_odd_lanes(half, hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)), even,
                           odd);
  } else {
    even = hn::GetLane(v);
    odd = hn::GetLane(hn::Reverse2(d, v));
  }
}
#endif

// The lane sums of two vectors for the price of one, which matters when runs are short.
template <class D>
HWY_INLINE void sum_both([[maybe_unused]] D d, hn::Vec<D> a, hn::Vec<D> b, float& sum_a,
                         float& sum_b) {
#if HWY_TARGET == HWY_SCALAR
  sum_a = hn::GetLane(a);
  sum_b = hn::GetLane(b);
#else
  const auto pairs = hn::Add(hn::InterleaveLower(d, a, b), hn::InterleaveUpper(d, a, b));
  sum_even_and_odd_lanes(d, pairs, sum_a, sum_b);
#endif
}

template <class Step>
HWY_INLINE void add_four(const Step& step, int64_t at, VectorSums (&sums)[4]) {
  sums[0].add(step(at));
  sums[1].add(step(at + kLanes));
  sums[2].add(step(at + 2 * kLanes));
  sums[3].add(step(at + 3 * kLanes));
}

// Sums one channel of a piece with long runs, which starts at `offset`. The step may be
// called twice for the elements near the end of a run.
template <class Step>
HWY_INLINE void sum_runs(const ChannelBlock piece, int64_t offset, const Step& step, float& plain,
                         float& products) {
  const FloatTag d;
  const VectorSums zero{hn::Zero(d), hn::Zero(d)};
  VectorSums sums[] = {zero, zero, zero, zero};
  const int64_t tail = piece.length % kLanes;
  const auto counted = hn::FirstN(d, kLanes - tail);
  for (int64_t row = 0; row < piece.rows; ++row) {
    int64_t at = offset + row * piece.row_stride;
    const int64_t end = at + piece.length;
    for (; at + 4 * kLanes <= end; at += 4 * kLanes) add_four(step, at, sums);
    if (at + kLanes <= end) sums[0].add(step(at));
    if (at + 2 * kLanes <= end) sums[1].add(step(at + kLanes));
    if (at + 3 * kLanes <= end) sums[2].add(step(at + 2 * kLanes));
    if (tail != 0) {
      const Terms last = step(end - kLanes);
      sums[3].add({hn::IfThenZeroElse(counted, last.u), hn::IfThenZeroElse(counted, last.v)});
    }
  }
  const VectorSums total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  sum_both(d, total.plain, total.products, plain, products);
}

// Adds kRows vectors, `spacing` elements apart, to the sums of their columns.
template <int64_t kRows, class Step, class... Count>
HWY_INLINE void add_to_columns(const Step step, int64_t at, int64_t spacing, float* plain,
                               float* products, Count... count) {
  const FloatTag d;
  VectorSums sums{hn::Load(d, plain), hn::Load(d, products)};
  for (int64_t row = 0; row < kRows; ++row) sums.add(step(at + row * spacing, count...));
  hn::Store(sums.plain, d, plain);
  hn::Store(sums.products, d, products);
}

template <int64_t kRows, class Pass>
HWY_INLINE void add_rows(const Pass pass, int64_t start, int64_t width, int64_t spacing,
                         PieceSums& sums) {
  int64_t column = 0;
  for (; column + kLanes <= width; column += kLanes) {
    add_to_columns<kRows>(pass.bind(ChannelPerLane{column}), start + column, spacing,
                          &sums.plain[column], &sums.products[column]);
  }
  if (const int64_t count = width - column; count > 0) {
    add_to_columns<kRows>(pass.bind(ChannelPerLane{column, count}), start + column, spacing,
                          &sums.plain[column], &sums.products[column], count);
  }
}

// Sums every channel of a piece that starts at `offset`.
template <class Pass>
HWY_INLINE void sum_piece(const ChannelBlock piece, int64_t offset, const Pass pass,
                          PieceSums& sums) {
  if (piece.has_long_runs()) {
    for (int64_t channel = 0; channel < piece.channels; ++channel) {
      const auto step = pass.bind(OneChannel{channel});
      sum_runs(piece, offset + channel * piece.channel_stride, step, sums.plain[channel],
               sums.products[channel]);
    }
    return;
  }
  const FloatTag d;
  for (int64_t column = 0; column < piece.channels; column += kLanes) {
    hn::Store(hn::Zero(d), d, &sums.plain[column]);
    hn::Store(hn::Zero(d), d, &sums.products[column]);
  }
  // Four rows share each load and store of the sums. Taking one from each quarter of the piece
  // makes four streams that the hardware can prefetch, where adjacent rows would confuse it.
  const int64_t quarter = piece.rows / 4;
  for (int64_t row = 0; row < quarter; ++row) {
    add_rows<4>(pass, offset + row * piece.row_stride, piece.channels, quarter * piece.row_stride,
                sums);
  }
  for (int64_t row = 4 * quarter; row < piece.rows; ++row) {
    add_rows<1>(pass, offset + row * piece.row_stride, piece.channels, 0, sums);
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
