// On x86 GCC otherwise leaves instructions in the order of the source.
#ifndef __clang__
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "kernels/norm/affine.h"

#include <type_traits>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/norm/affine.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/exponential-inl.h"
#include "kernels/common/simd-inl.h"
#include "kernels/norm/group_writer-inl.h"
#include "kernels/norm/loops-inl.h"
#include "kernels/norm/moments-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

// An Affine's coefficients for one vector.
template <bool kSwish>
struct AffineLanes {
  Floats centre;
  Floats scale;
  Floats shift;
  Swish swish;

  template <class Channels>
  HWY_INLINE AffineLanes(const Affine& affine, const Swish& swish, Channels channels)
      : centre(channels(affine.centre)),
        scale(channels(affine.scale)),
        shift(channels(affine.shift)),
        swish(swish) {}

  HWY_INLINE Floats forward(Floats x) const {
    const Floats z = hn::MulAdd(hn::Sub(x, centre), scale, shift);
    return kSwish ? swish.value(z) : z;
  }

  // The gradient of z, and x - centre.
  HWY_INLINE Terms backward(Floats grad_y, Floats x) const {
    const Floats centred = hn::Sub(x, centre);
    if (!kSwish) return {grad_y, centred};
    const Floats z = hn::MulAdd(centred, scale, shift);
    return {hn::Mul(grad_y, swish.slope(z)), centred};
  }
};

template <class T, bool kSwish>
struct Forward {
  const T* x;
  const Affine& affine;
  Swish swish{affine.swish_scale.value_or(0)};

  struct Step {
    const T* x;
    AffineLanes<kSwish> lanes;

    HWY_INLINE void fetch(int64_t at) const { prefetch<kL2>(x, at); }

    template <class... Count>
    HWY_INLINE Floats operator()(int64_t at, Count... count) const {
      return lanes.forward(load(FloatTag(), x + at, count...));
    }
  };

  template <class Channels>
  HWY_INLINE Step bind(Channels channels) const {
    return {x, {affine, swish, channels}};
  }
};

template <class T, bool kSwish>
struct GradientTerms {
  const T* grad_y;
  const T* x;
  const Affine& affine;
  Swish swish{affine.swish_scale.value_or(0)};

  struct Step {
    const T* grad_y;
    const T* x;
    AffineLanes<kSwish> lanes;

    HWY_INLINE void fetch(int64_t at) const {
      prefetch<kL2>(grad_y, at);
      prefetch<kL2>(x, at);
    }

    template <class... Count>
    HWY_INLINE Terms operator()(int64_t at, Count... count) const {
      const FloatTag d;
      return lanes.backward(load(d, grad_y + at, count...), load(d, x + at, count...));
    }
  };

  template <class Channels>
  HWY_INLINE Step bind(Channels channels) const {
    return {grad_y, x, {affine, swish, channels}};
  }
};

template <class T, bool kSwish>
struct Backward {
  GradientTerms<T, kSwish> terms;
  const Feedback& feedback;

  struct Step {
    typename GradientTerms<T, kSwish>::Step terms;
    Floats slope;
    Floats offset;

    HWY_INLINE void fetch(int64_t at) const { terms.fetch(at); }

    template <class... Count>
    HWY_INLINE Floats operator()(int64_t at, Count... count) const {
      const auto [g, centred] = terms(at, count...);
      return hn::MulAdd(g, terms.lanes.scale, hn::MulAdd(centred, slope, offset));
    }
  };

  template <class Channels>
  HWY_INLINE Step bind(Channels channels) const {
    return {terms.bind(channels), channels(feedback.slope), channels(feedback.offset)};
  }
};

template <class Pass>
HWY_NOINLINE void sum_block(const ChannelBlock& block, const Pass& pass, GradientSums& total) {
  PieceSums sums;
  for (Pieces pieces(block); !pieces.done(); pieces.advance()) {
    sum_piece(pieces.piece(), pieces.offset(), pass, sums);
    for (int64_t channel = 0; channel < block.channels; ++channel) {
      total.plain[channel] += sums.plain[channel];
      total.products[channel] += sums.products[channel];
    }
  }
}

// Gives the deviations of one group, and meanwhile lets a writer normalise another.
template <class T, class Writer>
struct LaggingStep : Deviations<T>::Step {
  Writer& writer;
};

// Two sums in place of four leave the writer its registers.
template <class T, class Writer>
HWY_INLINE void add_four(const LaggingStep<T, Writer>& step, int64_t at, VectorSums (&sums)[4]) {
  // The hardware's own prefetching stops at each page.
  prefetch<kL2>(step.x, at + 4096 / int64_t{sizeof(T)}, 4 * kLanes);
  for (int64_t i = 0; i < 4; ++i) sums[i % 2].add(step(at + i * kLanes));
  step.writer.advance();
}

struct IdleWriter {
  void advance() {}
};

template <class T, class Writer>
HWY_INLINE void measure_beside(Writer& writer, const T* x, int64_t size, Moments& moments) {
  const auto sum = [&](const ChannelBlock& piece, int64_t offset, Deviations<T> deviations,
                       PieceSums& sums) HWY_ATTR {
    Writer copy = writer;  // No store can touch this one, so it stays in registers.
    const LaggingStep<T, Writer> step{deviations.bind(OneChannel{0}), copy};
    sum_runs(piece.with_rows(1), offset, step, sums.plain[0], sums.products[0]);
    writer = copy;
  };
  add_pieces(x, {1, 1, size, 0, 0}, moments, sum);
}

template <class T>
HWY_NOINLINE void measure_elements(const T* x, int64_t size, Moments& moments) {
  IdleWriter writer;
  measure_beside(writer, x, size, moments);
}

template <class T, bool kSwish>
HWY_NOINLINE void normalize_and_measure_elements(const T* x, const ChannelBlock block,
                                                 const Affine& affine, T* y, Moments& next) {
  GroupWriter<T, kSwish> writer(x, block, affine, y);
  measure_beside(writer, x + block.size(), block.size(), next);
  writer.finish();
  if (affine.streams) hwy::FlushStream();
}

// Calls body(T, std::bool_constant<kSwish>).
template <class Body>
void with_variant(Precision precision, const Affine& affine, const Body& body) {
  with_element_type(precision, [&](auto type) {
    affine.swish_scale ? body(type, std::true_type()) : body(type, std::false_type());
  });
}

void normalize_block(Input x, const ChannelBlock& block, const Affine& affine, Output y) {
  with_variant(x.precision, affine, [&]<class T, class Swishes>(T, Swishes) {
    map_block(block, Forward<T, Swishes::value>{x.as<T>(), affine}, y.as<T>(), affine.streams);
  });
}

void measure_block(Input x, int64_t size, Moments& moments) {
  with_element_type(x.precision, [&]<class T>(T) { measure_elements(x.as<T>(), size, moments); });
}

void normalize_and_measure_block(Input x, const ChannelBlock& block, const Affine& affine, Output y,
                                 Moments& next) {
  with_variant(x.precision, affine, [&]<class T, class Swishes>(T, Swishes) {
    normalize_and_measure_elements<T, Swishes::value>(x.as<T>(), block, affine, y.as<T>(), next);
  });
}

void add_block_gradients(Input grad_y, Input x, const ChannelBlock& block, const Affine& affine,
                         GradientSums& total) {
  with_variant(x.precision, affine, [&]<class T, class Swishes>(T, Swishes) {
    sum_block(block, GradientTerms<T, Swishes::value>{grad_y.as<T>(), x.as<T>(), affine}, total);
  });
}

void block_input_gradient(Input grad_y, Input x, const ChannelBlock& block, const Affine& affine,
                          const Feedback& feedback, Output grad_x) {
  with_variant(x.precision, affine, [&]<class T, class Swishes>(T, Swishes) {
    map_block(block, Backward<T, Swishes::value>{{grad_y.as<T>(), x.as<T>(), affine}, feedback},
              grad_x.as<T>(), affine.streams);
  });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(normalize_block);
HWY_EXPORT(measure_block);
HWY_EXPORT(normalize_and_measure_block);
HWY_EXPORT(add_block_gradients);
HWY_EXPORT(block_input_gradient);

namespace {

// Gives each column the coefficients of its channel.
Affine by_column(const Affine& affine, const Columns& columns) {
  Affine result;
  result.swish_scale = affine.swish_scale;
  result.streams = affine.streams;
  columns.for_each([&](int64_t column, int64_t channel) {
    result.centre[column] = affine.centre[channel];
    result.scale[column] = affine.scale[channel];
    result.shift[column] = affine.shift[channel];
  });
  return result;
}

Feedback by_column(const Feedback& feedback, const Columns& columns) {
  Feedback result;
  columns.for_each([&](int64_t column, int64_t channel) {
    result.slope[column] = feedback.slope[channel];
    result.offset[column] = feedback.offset[channel];
  });
  return result;
}

// Calls body(offset, part, coefficients...) on parts of the block that suit the SIMD loops.
template <class Body, class... Coefficients>
void map_shares(const ChannelBlock& block, const Threads& threads, const Body& body,
                const Coefficients&... coefficients) {
  const Shares shares(block, threads);
  threads.run(shares.count(), [&](int64_t share) {
    const int64_t offset = shares.offset(share);
    if (suits_vectors(shares[share])) return body(offset, shares[share], coefficients...);
    for_each_matrix(shares[share], [&](const Columns& columns) {
      body(offset + columns.offset, columns.matrix, by_column(coefficients, columns)...);
    });
  });
}

void sum_share(Input grad_y, Input x, const ChannelBlock& block, const Affine& affine,
               GradientSums& sums) {
  const auto add = [](auto&&... call) { HWY_DYNAMIC_DISPATCH(add_block_gradients)(call...); };
  sums.clear(block.channels);
  if (suits_vectors(block)) return add(grad_y, x, block, affine, sums);
  for_each_matrix(block, [&](const Columns& columns) {
    GradientSums found;
    found.clear(columns.matrix.channels);
    add(grad_y + columns.offset, x + columns.offset, columns.matrix, by_column(affine, columns),
        found);
    columns.for_each([&](int64_t column, int64_t channel) {
      sums.plain[channel] += found.plain[column];
      sums.products[channel] += found.products[column];
    });
  });
}

}  // namespace

void normalize(Input x, const ChannelBlock& block, const Affine& affine, Output y,
               const Threads& threads) {
  const auto body = [&](int64_t offset, const ChannelBlock& part, const Affine& part_affine) {
    HWY_DYNAMIC_DISPATCH(normalize_block)(x + offset, part, part_affine, y + offset);
  };
  map_shares(block, threads, body, affine);
}

void measure_group(Input x, int64_t size, Moments& moments) {
  HWY_DYNAMIC_DISPATCH(measure_block)(x, size, moments);
}

void normalize_and_measure_next(Input x, const ChannelBlock& block, const Affine& affine, Output y,
                                Moments& next) {
  HWY_DYNAMIC_DISPATCH(normalize_and_measure_block)(x, block, affine, y, next);
}

void sum_gradients(Input grad_y, Input x, const ChannelBlock& block, const Affine& affine,
                   GradientSums& sums, const Threads& threads) {
  const Shares shares(block, threads);
  std::vector<GradientSums> others(shares.count() - 1);
  threads.run(shares.count(), [&](int64_t share) {
    const int64_t offset = shares.offset(share);
    sum_share(grad_y + offset, x + offset, shares[share], affine,
              share == 0 ? sums : others[share - 1]);
  });
  for (const GradientSums& other : others) {
    for (int64_t channel = 0; channel < block.channels; ++channel) {
      sums.plain[channel] += other.plain[channel];
      sums.products[channel] += other.products[channel];
    }
  }
}

void input_gradient(Input grad_y, Input x, const ChannelBlock& block, const Affine& affine,
                    const Feedback& feedback, Output grad_x, const Threads& threads) {
  const auto body = [&](int64_t offset, const ChannelBlock& part, const Affine& part_affine,
                        const Feedback& part_feedback) {
    HWY_DYNAMIC_DISPATCH(block_input_gradient)(grad_y + offset, x + offset, part, part_affine,
                                               part_feedback, grad_x + offset);
  };
  map_shares(block, threads, body, affine, feedback);
}

}  // namespace foothill::kernels
#endif
