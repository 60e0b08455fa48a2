// Variance by shifted sums, merged with Chan's formula. Each piece of a block is summed in float32
// about a guess s: the mean so far, or at first that of a few elements. With d = x - s,
//   mean = s + sum(d) / n   and   m2 = sum(d^2) - sum(d)^2 / n.
// The sums themselves show when that has lost accuracy. The piece, still in cache, is then done
// again in float64, so unusual data costs time and never digits.
#if defined(FOOTHILL_KERNELS_NORM_MOMENTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_NORM_MOMENTS_INL_H_
#undef FOOTHILL_KERNELS_NORM_MOMENTS_INL_H_
#else
#define FOOTHILL_KERNELS_NORM_MOMENTS_INL_H_
#endif

#include <cfloat>

#include "kernels/common/simd-inl.h"
#include "kernels/norm/loops-inl.h"
#include "kernels/norm/moments.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

using DoubleTag = hn::ScalableTag<double>;
using OneDoubleTag = hn::CappedTag<double, 1>;
inline constexpr int64_t kDoubleLanes = hn::MaxLanes(DoubleTag());

template <class D, class T>
HWY_INLINE hn::Vec<D> load_doubles(D d, const T* from) {
  return hn::PromoteTo(d, load(hn::Rebind<float, D>(), from));
}

// Calls step(d, channel) on whole vectors of channels, and then on single ones.
template <class Step>
HWY_INLINE void for_each_channel(int64_t channels, const Step step) {
  int64_t channel = 0;
  for (; channel + kDoubleLanes <= channels; channel += kDoubleLanes) step(DoubleTag(), channel);
  for (; channel < channels; ++channel) step(OneDoubleTag(), channel);
}

// Chan's formula, for sets of a and b elements whose means differ by delta:
//   mean = mean_a + delta * b / (a + b)   and   m2 = m2_a + m2_b + delta^2 * a * b / (a + b).
class Merge {
 public:
  Merge(int64_t count, Moments& total)
      : total_(total),
        seen_(static_cast<double>(total.count)),
        weight_(static_cast<double>(count) / static_cast<double>(total.count + count)) {
    total.count += count;
  }

  // How much the total's m2 would grow.
  template <class D>
  HWY_INLINE hn::Vec<D> growth(D d, int64_t channel, hn::Vec<D> mean, hn::Vec<D> m2) const {
    if (seen_ == 0) return m2;
    const auto delta = hn::Sub(mean, hn::LoadU(d, &total_.mean[channel]));
    return hn::MulAdd(hn::Mul(delta, delta), hn::Set(d, seen_ * weight_), m2);
  }

  template <class D>
  HWY_INLINE void operator()(D d, int64_t channel, hn::Vec<D> mean, hn::Vec<D> m2) const {
    if (seen_ != 0) {
      m2 = hn::Add(growth(d, channel, mean, m2), hn::LoadU(d, &total_.m2[channel]));
      const auto before = hn::LoadU(d, &total_.mean[channel]);
      const auto delta = hn::Sub(mean, before);
      // A difference of infinities would turn an infinite mean into NaN.
      mean = hn::Add(
          before, hn::IfThenElse(hn::IsFinite(delta), hn::Mul(delta, hn::Set(d, weight_)), mean));
    }
    hn::StoreU(mean, d, &total_.mean[channel]);
    hn::StoreU(m2, d, &total_.m2[channel]);
  }

 private:
  Moments& total_;
  double seen_;
  double weight_;
};

template <class T>
struct Deviations {
  const T* x;
  const PerChannel<float>& guess;

  struct Step {
    const T* x;
    Floats guess;

    template <class... Count>
    HWY_INLINE Terms operator()(int64_t at, Count... count) const {
      const Floats deviation = hn::Sub(load(FloatTag(), x + at, count...), guess);
      return {deviation, deviation};
    }
  };

  template <class Channels>
  HWY_INLINE Step bind(Channels channels) const {
    return {x, channels(guess)};
  }
};

// The mean of four rows spread over the piece. Pairwise sums keep it exact for constant data.
template <class T, class... Count>
HWY_INLINE Floats guess_columns(const T* x, const ChannelBlock& piece, Count... count) {
  const FloatTag d;
  const int64_t last = (piece.rows - 1) * piece.row_stride;
  const int64_t inset = piece.rows / 3 * piece.row_stride;
  const Floats outer = hn::Add(load(d, x, count...), load(d, x + last, count...));
  const Floats inner = hn::Add(load(d, x + inset, count...), load(d, x + last - inset, count...));
  return hn::Mul(hn::Add(outer, inner), hn::Set(d, 0.25F));
}

HWY_INLINE Floats median(Floats a, Floats b, Floats c) {
  return hn::Max(hn::Min(a, b), hn::Min(hn::Max(a, b), c));
}

// A guess for the first piece, from a few of its elements.
template <class T>
HWY_INLINE void sample_means(const T* x, const ChannelBlock piece, PerChannel<float>& guess) {
  const FloatTag d;
  if (piece.has_long_runs()) {
    const int64_t middle = piece.rows / 2 * piece.row_stride + (piece.length - kLanes) / 2;
    const int64_t last = (piece.rows - 1) * piece.row_stride + piece.length - kLanes;
    for (int64_t channel = 0; channel < piece.channels; ++channel) {
      const T* runs = x + channel * piece.channel_stride;
      // An outlier in the guess would leave its rounding error in every deviation.
      const Floats typical = median(load(d, runs), load(d, runs + middle), load(d, runs + last));
      guess[channel] = sum_of_lanes(d, typical) / kLanes;
    }
    return;
  }
  int64_t column = 0;
  for (; column + kLanes <= piece.channels; column += kLanes) {
    store(guess_columns(x + column, piece), d, &guess[column]);
  }
  if (column < piece.channels) {
    store(guess_columns(x + column, piece, piece.channels - column), d, &guess[column]);
  }
}

// The sum down `rows` vectors of x - centre, or of its square.
template <bool kSquare, class D, class T>
HWY_INLINE hn::Vec<D> sum_in_float64(D d, const T* x, int64_t rows, int64_t stride,
                                     hn::Vec<D> centre) {
  auto sum = hn::Zero(d);
  for (int64_t row = 0; row < rows; ++row) {
    const auto deviation = hn::Sub(load_doubles(d, x + row * stride), centre);
    sum = kSquare ? hn::MulAdd(deviation, deviation, sum) : hn::Add(sum, deviation);
  }
  return sum;
}

template <bool kSquare, class T>
double sum_runs_in_float64(const T* x, const ChannelBlock& piece, double centre) {
  const DoubleTag d;
  const OneDoubleTag one;
  const int64_t tail = piece.length % kDoubleLanes;
  double sum = 0;
  for (int64_t row = 0; row < piece.rows; ++row) {
    const T* run = x + row * piece.row_stride;
    sum += sum_of_lanes(d, sum_in_float64<kSquare>(d, run + tail, piece.length / kDoubleLanes,
                                                   kDoubleLanes, hn::Set(d, centre)));
    sum += hn::GetLane(sum_in_float64<kSquare>(one, run, tail, 1, hn::Set(one, centre)));
  }
  return sum;
}

// Merges one vector of channels, of which `x` is the first, by two passes in float64.
template <class D, class T>
HWY_NOINLINE void merge_carefully(D d, const T* x, const ChannelBlock& piece, int64_t channel,
                                  const Merge merge) {
  const auto count = static_cast<double>(piece.channel_size());
  if (!piece.has_long_runs()) {
    const auto sum = sum_in_float64<false>(d, x, piece.rows, piece.row_stride, hn::Zero(d));
    const auto mean = hn::Div(sum, hn::Set(d, count));
    return merge(d, channel, mean, sum_in_float64<true>(d, x, piece.rows, piece.row_stride, mean));
  }
  const OneDoubleTag one;
  for (int64_t lane = 0; lane < int64_t{hn::MaxLanes(D())}; ++lane) {
    const T* runs = x + lane * piece.channel_stride;
    const double mean = sum_runs_in_float64<false>(runs, piece, 0) / count;
    const double m2 = sum_runs_in_float64<true>(runs, piece, mean);
    merge(one, channel + lane, hn::Set(one, mean), hn::Set(one, m2));
  }
}

template <class T>
struct MergePiece {
  const T* x;
  const ChannelBlock& piece;
  const PerChannel<float>& guesses;
  const PieceSums& sums;
  Merge merge;
  double reciprocal_count;

  template <class D>
  HWY_INLINE void operator()(D d, int64_t channel) const {
    const auto guess = load_doubles(d, &guesses[channel]);
    const auto sum = load_doubles(d, &sums.plain[channel]);
    const auto squares = load_doubles(d, &sums.products[channel]);
    const auto miss = hn::Mul(sum, hn::Set(d, reciprocal_count));
    const auto mean = hn::Add(guess, miss);
    const auto m2 = hn::NegMulAdd(sum, miss, squares);
    const auto growth = merge.growth(d, channel, mean, m2);
    // At most two bits cancelled, no square overflowed, and none that matters underflowed. A NaN
    // fails every comparison.
    const auto well_centred = hn::Le(squares, hn::Mul(growth, hn::Set(d, 4.0)));
    const auto in_range = hn::And(hn::Le(squares, hn::Set(d, FLT_MAX)),
                                  hn::Ge(hn::MulAdd(guess, guess, squares), hn::Set(d, 0x1p-60)));
    if (HWY_LIKELY(hn::AllTrue(d, hn::And(well_centred, in_range)))) {
      merge(d, channel, mean, m2);
    } else {
      merge_carefully(d, x + channel * piece.channel_stride, piece, channel, merge);
    }
  }
};

// sum(piece, offset, deviations, sums) must do what sum_piece() does, and may do more on the way.
template <class T, class Sum>
HWY_INLINE void add_pieces(const T* x, const ChannelBlock& block, Moments& total, const Sum& sum) {
  HWY_ALIGN PerChannel<float> guess;
  PieceSums sums;
  for (Pieces pieces(block); !pieces.done(); pieces.advance()) {
    const ChannelBlock piece = pieces.piece();
    const T* start = x + pieces.offset();
    if (total.count == 0) {
      sample_means(start, piece, guess);
    } else {
      for (int64_t i = 0; i < piece.channels; ++i) guess[i] = static_cast<float>(total.mean[i]);
    }
    sum(piece, pieces.offset(), Deviations<T>{x, guess}, sums);
    const Merge merge(piece.channel_size(), total);
    const double reciprocal_count = 1.0 / static_cast<double>(piece.channel_size());
    for_each_channel(piece.channels,
                     MergePiece<T>{start, piece, guess, sums, merge, reciprocal_count});
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
