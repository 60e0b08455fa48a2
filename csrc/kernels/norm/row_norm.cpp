// Two passes over each row: a reduction, then an elementwise pass that finds the row in cache and
// prefetches the next.
#include "kernels/norm/row_norm.h"

#include <hwy/cache_control.h>

#include <cmath>
#include <vector>

#include "kernels/common/cache.h"
#include "kernels/gemm/matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/norm/row_norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/row-inl.h"
#include "kernels/norm/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

constexpr FloatTag d;

// One row of the input, with its addend if kAdds.
template <class T, bool kAdds>
struct Source {
  Source(const RowNorm& norm, int64_t row)
      : x(norm.x.first.as<T>() + norm.x.offset(row)),
        addend(kAdds ? norm.addend.first.as<T>() + norm.addend.offset(row) : nullptr) {}

  template <class... Count>
  HWY_INLINE Floats operator()(int64_t i, Count... count) const {
    const Floats values = load(d, x + i, count...);
    return kAdds ? hn::Add(values, load(d, addend + i, count...)) : values;
  }

  HWY_INLINE void fetch(int64_t i) const {
    prefetch<kL1>(x, i);
    if (kAdds) prefetch<kL1>(addend, i);
  }

  const T* x;
  const T* addend;
};

struct RowMeans {
  double plain = 0;
  double products = 0;
};

// The means of the Terms that step(i) gives. No float32 lane adds up more than 64 of them.
template <class Step>
HWY_INLINE RowMeans means_of(int64_t length, const Step step) {
  const VectorSums zero{hn::Zero(d), hn::Zero(d)};
  RowMeans sums;
  const auto add = [&](VectorSums piece) FOOTHILL_INLINE_LAMBDA {
    sums.plain += sum_of_lanes(d, piece.plain);
    sums.products += sum_of_lanes(d, piece.products);
  };
  const int64_t whole = length - length % kLanes;
  for (int64_t i = 0; i < whole;) {
    const int64_t end = std::min(whole, i + 256 * kLanes);
    VectorSums a = zero, b = zero, c = zero, e = zero;
    for (; i + 4 * kLanes <= end; i += 4 * kLanes) {
      a.add(step(i));
      b.add(step(i + kLanes));
      c.add(step(i + 2 * kLanes));
      e.add(step(i + 3 * kLanes));
    }
    for (; i < end; i += kLanes) a.add(step(i));
    add((a + b) + (c + e));
  }
  // Apart from the loop, where a partial load would cost an accumulator its register.
  if (whole < length) {
    const Terms last = step(whole, length - whole);
    const auto inside = hn::FirstN(d, length - whole);
    add({hn::IfThenElseZero(inside, last.u), hn::IfThenElseZero(inside, hn::Mul(last.u, last.v))});
  }
  const double share = 1.0 / static_cast<double>(length);
  return {sums.plain * share, sums.products * share};
}

// For a float32 pass over so many tensors.
bool should_stream(RowShape shape, int64_t tensors, Output result) {
  return outgrows_cache(tensors * shape.rows * shape.length * size_of(result.precision)) &&
         shape.length % kLanes == 0 && starts_line(result.data);
}

template <class T, bool kAdds, bool kCentred>
HWY_NOINLINE void normalise_rows(const RowNorm& norm, const float* beta, double epsilon,
                                 const RowNormResults& results, int64_t begin, int64_t end) {
  const int64_t length = norm.shape.length;
  const float* gamma = norm.gamma;
  const bool streams =
      should_stream(norm.shape, kAdds ? 4 : 2, results.y) && starts_line(results.sum.data);
  for (int64_t row = begin; row < end; ++row) {
    const Source<T, kAdds> x(norm, row);
    // Deviations are taken from zero, and again from the mean if it is large enough to cost digits.
    Floats pivot = hn::Zero(d);
    double rest = 0;
    double variance = 0;
    for (bool again = kCentred;; again = false) {
      const RowMeans moments =
          means_of(length, [=](int64_t i, auto... count) FOOTHILL_INLINE_LAMBDA {
            const Floats deviation = kCentred ? hn::Sub(x(i, count...), pivot) : x(i, count...);
            return Terms{deviation, deviation};
          });
      rest = kCentred ? moments.plain : 0;
      variance = std::max(moments.products - rest * rest, 0.0);
      if (!again || !std::isfinite(rest) || (rest * rest <= variance && std::isfinite(variance)))
        break;
      pivot = hn::Set(d, static_cast<float>(rest));
    }
    const auto rstd = static_cast<float>(1 / std::sqrt(variance + epsilon));
    results.rstd[row] = rstd;
    if constexpr (kCentred) results.mean[row] = static_cast<float>(hn::GetLane(pivot) + rest);

    // This row is now in cache, which leaves memory free to fetch the next.
    const Source<T, kAdds> next(norm, std::min(row + 1, end - 1));
    const Floats scale = hn::Set(d, rstd);
    const Floats shift = hn::Set(d, static_cast<float>(rest * rstd));
    T* y = results.y.as<T>() + row * length;
    T* sum = kAdds ? results.sum.as<T>() + row * length : nullptr;
    for_each_vector(length, [=](int64_t i, auto... count) FOOTHILL_INLINE_LAMBDA {
      next.fetch(i);
      const Floats values = x(i, count...);
      const Floats weights = load(d, gamma + i, count...);
      if constexpr (kAdds) store_or_stream(streams, values, sum + i, count...);
      if constexpr (kCentred) {
        const Floats n = hn::MulSub(hn::Sub(values, pivot), scale, shift);
        store_or_stream(streams, hn::MulAdd(n, weights, load(d, beta + i, count...)), y + i,
                        count...);
      } else {
        store_or_stream(streams, hn::Mul(hn::Mul(values, scale), weights), y + i, count...);
      }
    });
  }
  if (streams) hwy::FlushStream();
}

// With g = dy gamma, dx = rstd (g - n mean(g n) - mean(g)); RMS norm lacks the last term.
// Adds dy n to `dgamma` and dy to `dbeta`, which are aligned and padded to whole vectors.
template <class T, bool kCentred>
HWY_NOINLINE void differentiate_rows(const RowNorm& norm, const RowNormGradients& gradients,
                                     float* dgamma, float* dbeta, int64_t begin, int64_t end) {
  const int64_t length = norm.shape.length;
  const float* gamma = norm.gamma;
  const bool streams = should_stream(norm.shape, kCentred ? 4 : 3, gradients.dx);
  for (int64_t row = begin; row < end; ++row) {
    const Source<T, kCentred> x(norm, row);
    const T* dy = gradients.dy[row].as<T>();
    const Floats rstd = hn::Set(d, gradients.rstd[row]);
    const Floats mean = hn::Set(d, kCentred ? gradients.mean[row] : 0);
    const auto normalised = [=](int64_t i, auto... count) FOOTHILL_INLINE_LAMBDA {
      return hn::Mul(kCentred ? hn::Sub(x(i, count...), mean) : x(i, count...), rstd);
    };
    const RowMeans means = means_of(length, [=](int64_t i, auto... count) FOOTHILL_INLINE_LAMBDA {
      return Terms{hn::Mul(load(d, dy + i, count...), load(d, gamma + i, count...)),
                   normalised(i, count...)};
    });

    const Source<T, kCentred> next(norm, std::min(row + 1, end - 1));
    const T* next_dy = gradients.dy[std::min(row + 1, end - 1)].as<T>();
    const Floats along = hn::Set(d, static_cast<float>(means.products));
    const Floats level = hn::Set(d, kCentred ? static_cast<float>(means.plain) : 0);
    const T* dsum = kCentred && gradients.dsum ? gradients.dsum[row].as<T>() : nullptr;
    T* dx = gradients.dx.as<T>() + row * length;
    for_each_vector(length, [=](int64_t i, auto... count) FOOTHILL_INLINE_LAMBDA {
      next.fetch(i);
      prefetch<kL1>(next_dy, i);
      const Floats n = normalised(i, count...);
      const Floats incoming = load(d, dy + i, count...);
      const Floats g = hn::MulSub(incoming, load(d, gamma + i, count...), level);
      Floats result = hn::Mul(hn::NegMulAdd(n, along, g), rstd);
      if (dsum != nullptr) result = hn::Add(result, load(d, dsum + i, count...));
      hn::Store(hn::MulAdd(incoming, n, hn::Load(d, dgamma + i)), d, dgamma + i);
      if constexpr (kCentred) hn::Store(hn::Add(incoming, hn::Load(d, dbeta + i)), d, dbeta + i);
      store_or_stream(streams, result, dx + i, count...);
    });
  }
  if (streams) hwy::FlushStream();
}

}  // namespace

void normalise_share(const RowNorm& norm, const float* beta, double epsilon,
                     const RowNormResults& results, int64_t begin, int64_t end) {
  with_element_type(norm.x.first.precision, [&]<class T>(T) {
    const auto rms = norm.addend ? normalise_rows<T, true, false> : normalise_rows<T, false, false>;
    const auto layer = norm.addend ? normalise_rows<T, true, true> : normalise_rows<T, false, true>;
    (norm.centred ? layer : rms)(norm, beta, epsilon, results, begin, end);
  });
}

// `totals` has `width` zeros: those for dgamma, then from the middle those for dbeta if centred.
// Float32 sums over a few rows are added to them, which bounds the error for any number of rows.
void differentiate_share(const RowNorm& norm, const RowNormGradients& gradients, float* sums,
                         double* totals, int64_t width, int64_t begin, int64_t end) {
  constexpr int64_t kRowsInFloat32 = 64;
  for (int64_t row = begin; row < end; row += kRowsInFloat32) {
    std::fill_n(sums, width, 0.0F);
    with_element_type(norm.x.first.precision, [&]<class T>(T) {
      (norm.centred ? differentiate_rows<T, true>
                    : differentiate_rows<T, false>)(norm, gradients, sums, sums + width / 2, row,
                                                    std::min(end, row + kRowsInFloat32));
    });
    for (int64_t i = 0; i < width; ++i) totals[i] += sums[i];
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {
namespace {

int64_t rows_for_a_thread(RowShape shape) {
  return divide_up(kFusedGrain, std::max<int64_t>(shape.length, 1));
}

}  // namespace

HWY_EXPORT(normalise_share);
HWY_EXPORT(differentiate_share);

void row_norm(const RowNorm& norm, const float* beta, double epsilon, const RowNormResults& results,
              const Threads& threads) {
  threads.split(norm.shape.rows, rows_for_a_thread(norm.shape), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(normalise_share)(norm, beta, epsilon, results, begin, end);
  });
}

// Each thread sums the parameters' gradients over its own rows, and these are added in order.
void row_norm_backward(const RowNorm& norm, const RowNormGradients& gradients,
                       const Threads& threads) {
  constexpr int64_t kFewestRows = 4;  // Keeps the threads' sums no larger than the inputs.
  const RowShape shape = norm.shape;
  const int64_t padded = round_up(shape.length + 1, HWY_ALIGNMENT / sizeof(float));
  const int64_t width = norm.centred ? 2 * padded : padded;
  const int64_t parts = threads.parts(shape.rows, std::max(rows_for_a_thread(shape), kFewestRows));
  const AlignedFloats sums = allocate_floats(parts * width);
  std::vector<double> totals(parts * width);
  threads.run(parts, [&](int64_t part) {
    HWY_DYNAMIC_DISPATCH(differentiate_share)(
        norm, gradients, sums.get() + part * width, totals.data() + part * width, width,
        shape.rows * part / parts, shape.rows * (part + 1) / parts);
  });
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < width; ++i) totals[i] += totals[part * width + i];
  }
  const auto narrowed = [](double total) { return static_cast<float>(total); };
  std::transform(totals.data(), totals.data() + shape.length, gradients.dgamma, narrowed);
  if (!norm.centred) return;
  const double* second = totals.data() + padded;
  std::transform(second, second + shape.length, gradients.dbeta, narrowed);
}

}  // namespace foothill::kernels
#endif
