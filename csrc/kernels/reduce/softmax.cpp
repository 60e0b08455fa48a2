// Three passes over data that stays in the cache: the largest element, the sum of the exponentials,
// and the results. The second pass computes most, so it prefetches what comes next.
#include "kernels/reduce/softmax.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "kernels/common/cache.h"
#include "kernels/common/paths.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce/softmax.cpp"
#include <hwy/foreach_target.h>
// It must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

#include "kernels/common/exponential-inl.h"
#include "kernels/elementwise/row-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

constexpr FloatTag d;
constexpr float kLowest = -std::numeric_limits<float>::infinity();
// So many elements pass through each step together.
constexpr int64_t kBlock = 1024;

// e^x for x up to 71, with a relative error below 1.3e-7. Unlike exponential(), it gives
// subnormal results, so the logarithm of a probability is finite wherever PyTorch's is.
HWY_INLINE Floats probability(Floats x) {
  const Floats ln2_high = hn::Set(d, 0.693359375F);
  const Floats ln2_low = hn::Set(d, -2.12194440e-4F);
#if FOOTHILL_SCALES
  // x = n ln 2 + r, where n is rounded to 32nds.
  const Floats rounder = hn::Set(d, 0x1.8p18F);
  const Floats biased = hn::MulAdd(x, hn::Set(d, kLog2E), rounder);
  const Floats n = hn::Sub(biased, rounder);
  const Floats r = hn::NegMulAdd(n, ln2_low, hn::NegMulAdd(n, ln2_high, x));
  const Floats step = power_of_step(biased);
  Floats series = hn::MulAdd(r, hn::Set(d, 1.0F / 6), hn::Set(d, 0.5F));
  series = hn::Mul(hn::MulAdd(series, r, hn::Set(d, 1.0F)), r);
  const __mmask16 nonzero = _mm512_cmp_ps_mask(x.raw, _mm512_set1_ps(-104), _CMP_NLT_UQ);
  return Floats{_mm512_maskz_scalef_ps(nonzero, hn::MulAdd(series, step, step).raw, n.raw)};
#else
  // The power is 2^24 too large and the series as much too small, so both are normal numbers.
  x = clamp_keeping_nan(x, hn::Set(d, -104.7F), hn::Set(d, 72.0F));
  const Floats rounder = hn::Set(d, kExponentRounder + 24);
  const Floats biased = hn::MulAdd(x, hn::Set(d, kLog2E), rounder);
  const Floats n = hn::Sub(biased, rounder);
  const Floats r = hn::NegMulAdd(n, ln2_low, hn::NegMulAdd(n, ln2_high, x));
  // A minimax fit of e^r for |r| <= ln 2 / 2.
  Floats series = hn::Set(d, 0.00138144672F * 0x1p-24F);
  for (const float term : {0.00836878084F, 0.0416683927F, 0.166665196F, 0.49999994F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, r, hn::Set(d, term * 0x1p-24F));
  }
  return hn::Mul(series, power_of_whole(biased));
#endif
}

// Replaces sums by what the last pass needs: their reciprocals or their logarithms.
HWY_NOINLINE void finish_sums(SoftmaxForm form, float* sums, int64_t count) {
  for_each_vector(count, [=](int64_t i, auto... lanes) FOOTHILL_INLINE_LAMBDA {
    const Floats sum = load(d, sums + i, lanes...);
    const Floats finished = form == SoftmaxForm::kLog
                                ? hn::IfThenElse(hn::IsNaN(sum), sum, hn::Log(d, sum))
                                : hn::Div(hn::Set(d, 1.0F), sum);
    hn::StoreU(finished, d, sums + i);
  });
}

// As read_row, with minus infinity in the lanes beyond the row.
template <class T, class Visit>
HWY_INLINE void read_padded(int64_t length, const T* x, const Visit visit) {
  const int64_t whole = length & -kLanes;
  read_row(whole, x, visit);
  if (const int64_t rest = length - whole; rest > 0) {
    visit(hn::IfThenElse(hn::FirstN(d, rest), load(d, x + whole, rest), hn::Set(d, kLowest)));
  }
}

// map_row with one result.
template <class T, class Formula, class... From>
HWY_INLINE void write_row(int64_t length, T* to, const Formula formula, const From*... from) {
  const auto twice = [=](auto... values) FOOTHILL_INLINE_LAMBDA {
    const Floats result = formula(values...);
    return TwoResults{result, result};
  };
  map_row(length, to, nullptr, twice, from...);
}

// The vectors of an array, one after the other.
class Cursor {
 public:
  explicit Cursor(float* first) : next_(first) {}

  HWY_INLINE float* next() { return std::exchange(next_, next_ + kLanes); }
  HWY_INLINE Floats read() { return hn::Load(d, next()); }

 private:
  float* next_;
};

// It may miss a NaN, but the sum will not. Two accumulators take turns, which halves the chain.
template <class T>
HWY_INLINE float largest_of(const T* x, int64_t length) {
  Floats a = hn::Set(d, kLowest);
  Floats b = a;
  read_padded(length, x,
              [&](Floats v) FOOTHILL_INLINE_LAMBDA { a = std::exchange(b, hn::Max(a, v)); });
  return hn::GetLane(hn::MaxOfLanes(d, hn::Max(a, b)));
}

// Of exp(x - shift). Calls also(exponentials, i) for the vector that starts at about x[i].
template <class T, class Also>
HWY_INLINE float sum_of_exponentials(const T* x, int64_t length, float shift, const Also also) {
  Floats a = hn::Zero(d);
  Floats b = a;
  int64_t i = 0;
  read_padded(length, x, [&](Floats v) FOOTHILL_INLINE_LAMBDA {
    const Floats e = probability(hn::Sub(v, hn::Set(d, shift)));
    also(e, std::exchange(i, i + kLanes));
    a = std::exchange(b, hn::Add(a, e));
  });
  // The largest element's 1 joins last, so that small terms are not rounded away one by one.
  const Floats sums = hn::Add(a, b);
  const auto has_one = hn::Ge(sums, hn::Set(d, 1.0F));
  return sum_of_lanes(d, hn::Sub(sums, hn::IfThenElseZero(has_one, hn::Set(d, 1.0F)))) +
         static_cast<float>(hn::CountTrue(d, has_one));
}

template <class T>
HWY_INLINE void write_logarithms(const T* x, T* y, int64_t length, float largest, float log_sum) {
  const auto formula = [=](Floats v) FOOTHILL_INLINE_LAMBDA {
    return hn::Sub(hn::Sub(v, hn::Set(d, largest)), hn::Set(d, log_sum));
  };
  write_row(length, y, formula, x);
}

// Each pass takes a group of rows, so that one row's reduction overlaps with the next one's.
template <class T>
void short_rows(SoftmaxForm form, const T* x, T* y, int64_t rows, int64_t length) {
  constexpr int64_t kMostRows = 64;
  HWY_ALIGN float kept[kShortRow];
  float largest[kMostRows];
  float sums[kMostRows];
  const int64_t padded = round_up(length, kLanes);
  const int64_t group = std::clamp<int64_t>(kBlock / padded, 1, kMostRows);
  const int64_t step = group * length;
  const bool prefetches = rows * length > 8 * kBlock;  // Less has mostly just been written.
  for (int64_t first = 0; first < rows; first += group) {
    const int64_t count = std::min(group, rows - first);
    for (int64_t r = 0; r < count; ++r) largest[r] = largest_of(x + (first + r) * length, length);
    for (int64_t r = 0; r < count; ++r) {
      const int64_t at = (first + r) * length;
      const auto keep = [&](Floats e, int64_t i) FOOTHILL_INLINE_LAMBDA {
        if (form == SoftmaxForm::kPlain) hn::Store(e, d, kept + r * padded + i);
        if (!prefetches) return;
        prefetch<kL2>(x, at + step + i);
        prefetch<kL2>(y, at + i);
      };
      sums[r] = sum_of_exponentials(x + at, length, largest[r], keep);
    }
    finish_sums(form, sums, count);
    for (int64_t r = 0; r < count; ++r) {
      const int64_t at = (first + r) * length;
      if (form == SoftmaxForm::kLog) {
        write_logarithms(x + at, y + at, length, largest[r], sums[r]);
        continue;
      }
      Cursor exponentials(kept + r * padded);
      const Floats share = hn::Set(d, sums[r]);
      const auto formula = [&](Floats /*x*/) FOOTHILL_INLINE_LAMBDA {
        return hn::Mul(exponentials.read(), share);
      };
      write_row(length, y + at, formula, x + at);
    }
  }
}

// The first two passes go block by block, and the sum is rescaled when a larger element turns up.
template <class T>
void long_row(SoftmaxForm form, const T* x, T* y, int64_t length) {
  float largest = kLowest;
  double sum = 0;
  for (int64_t at = 0; at < length; at += kBlock) {
    const int64_t count = std::min(kBlock, length - at);
    if (const float most = largest_of(x + at, count); most > largest) {
      sum *= std::exp(double{largest} - most);
      largest = most;
    }
    const auto fetch = [&](Floats /*e*/, int64_t i) FOOTHILL_INLINE_LAMBDA {
      prefetch<kL2>(x, at + 2 * kBlock + i);
      prefetch<kL2>(y, at + i);
    };
    sum += sum_of_exponentials(x + at, count, largest == kLowest ? 0 : largest, fetch);
  }
  if (form == SoftmaxForm::kLog) {
    return write_logarithms(x, y, length, largest, static_cast<float>(std::log(sum)));
  }
  const Floats share = hn::Set(d, static_cast<float>(1 / sum));
  const auto formula = [=](Floats v) FOOTHILL_INLINE_LAMBDA {
    return hn::Mul(probability(hn::Sub(v, hn::Set(d, largest))), share);
  };
  write_row(length, y, formula, x);
}

template <class T>
void column_tile(SoftmaxForm form, const T* x, T* y, AxisShape shape, int64_t columns) {
  HWY_ALIGN float largest[kTileColumns];
  HWY_ALIGN float sums[kTileColumns];
  const int64_t padded = round_up(columns, kLanes);
  const int64_t end = shape.length * shape.inner;
  std::fill_n(largest, padded, kLowest);
  std::fill_n(sums, padded, 0.0F);
  for (int64_t at = 0; at < end; at += shape.inner) {
    Cursor most(largest);
    read_row(columns, x + at, [&](Floats v) FOOTHILL_INLINE_LAMBDA {
      float* place = most.next();
      hn::Store(hn::Max(hn::Load(d, place), v), d, place);
    });
  }
  for (int64_t at = 0; at < end; at += shape.inner) {
    int64_t i = 0;
    read_row(columns, x + at, [&](Floats v) FOOTHILL_INLINE_LAMBDA {
      const Floats e = probability(hn::Sub(v, hn::Load(d, largest + i)));
      hn::Store(hn::Add(hn::Load(d, sums + i), e), d, sums + i);
      prefetch<kL2>(x, at + columns + i);
      prefetch<kL2>(y, at + i);
      i += kLanes;
    });
  }
  finish_sums(form, sums, padded);
  for (int64_t at = 0; at < end; at += shape.inner) {
    Cursor most(largest);
    Cursor finished(sums);
    const auto formula = [&](Floats v) FOOTHILL_INLINE_LAMBDA {
      v = hn::Sub(v, most.read());
      return form == SoftmaxForm::kLog ? hn::Sub(v, finished.read())
                                       : hn::Mul(probability(v), finished.read());
    };
    write_row(columns, y + at, formula, x + at);
  }
}

// The derivative's two steps.
template <SoftmaxForm kForm>
struct Derivative {
  template <class T, class... Count>
  static HWY_INLINE Floats add(Floats sum, const T* dy, const T* y, Count... count) {
    if constexpr (kForm == SoftmaxForm::kLog) return hn::Add(sum, load(d, dy, count...));
    return hn::MulAdd(load(d, dy, count...), load(d, y, count...), sum);
  }

  static HWY_INLINE Floats finish(Floats sum, Floats dy, Floats y) {
    if constexpr (kForm == SoftmaxForm::kLog) return hn::NegMulAdd(probability(y), sum, dy);
    return hn::Mul(y, hn::Sub(dy, sum));
  }
};

template <class D, class T>
HWY_INLINE void differentiate_row(const T* dy, const T* y, T* dx, int64_t length) {
  Floats a = hn::Zero(d);
  Floats b = a;
  for_each_vector(length, [&](int64_t i, auto... count) FOOTHILL_INLINE_LAMBDA {
    a = std::exchange(b, D::add(a, dy + i, y + i, count...));
  });
  const Floats sum = hn::SumOfLanes(d, hn::Add(a, b));
  const auto formula = [=](Floats g, Floats v)
                           FOOTHILL_INLINE_LAMBDA { return D::finish(sum, g, v); };
  write_row(length, dx, formula, dy, y);
}

template <class D, class T>
void differentiate_tile(const T* dy, const T* y, T* dx, AxisShape shape, int64_t columns) {
  HWY_ALIGN float sums[kTileColumns];
  const int64_t end = shape.length * shape.inner;
  std::fill_n(sums, round_up(columns, kLanes), 0.0F);
  for (int64_t at = 0; at < end; at += shape.inner) {
    for_each_vector(columns, [&](int64_t i, auto... count) FOOTHILL_INLINE_LAMBDA {
      hn::Store(D::add(hn::Load(d, sums + i), dy + at + i, y + at + i, count...), d, sums + i);
    });
  }
  for (int64_t at = 0; at < end; at += shape.inner) {
    for_each_vector(columns, [&](int64_t i, auto... count) FOOTHILL_INLINE_LAMBDA {
      const Floats g = load(d, dy + at + i, count...);
      const Floats result = D::finish(hn::Load(d, sums + i), g, load(d, y + at + i, count...));
      store(result, d, dx + at + i, count...);
    });
  }
}

// Calls body(derivative, element) with values of the two types.
template <class Body>
HWY_INLINE void with_types(SoftmaxForm form, Precision precision, const Body& body) {
  with_element_type(precision, [&](auto element) {
    if (form == SoftmaxForm::kLog) return body(Derivative<SoftmaxForm::kLog>(), element);
    return body(Derivative<SoftmaxForm::kPlain>(), element);
  });
}

template <class D, class T>
void differentiate_rows(const T* dy, const T* y, T* dx, int64_t rows, int64_t length) {
  for (int64_t at = 0; at < rows * length; at += length) {
    differentiate_row<D>(dy + at, y + at, dx + at, length);
  }
}

}  // namespace

void softmax_of_short_rows(SoftmaxForm form, Input x, Output y, int64_t rows, int64_t length) {
  with_element_type(x.precision,
                    [&]<class T>(T) { short_rows(form, x.as<T>(), y.as<T>(), rows, length); });
}

void softmax_of_long_rows(SoftmaxForm form, Input x, Output y, int64_t rows, int64_t length) {
  with_element_type(x.precision, [&]<class T>(T) {
    for (int64_t at = 0; at < rows * length; at += length) {
      long_row(form, x.as<T>() + at, y.as<T>() + at, length);
    }
  });
}

void softmax_of_tile(SoftmaxForm form, Input x, Output y, AxisShape shape, int64_t columns) {
  with_element_type(x.precision,
                    [&]<class T>(T) { column_tile(form, x.as<T>(), y.as<T>(), shape, columns); });
}

void gradient_of_rows(SoftmaxForm form, Input dy, Input y, Output dx, int64_t rows,
                      int64_t length) {
  with_types(form, y.precision, [&]<class D, class T>(D, T) {
    differentiate_rows<D>(dy.as<T>(), y.as<T>(), dx.as<T>(), rows, length);
  });
}

void gradient_of_tile(SoftmaxForm form, Input dy, Input y, Output dx, AxisShape shape,
                      int64_t columns) {
  with_types(form, y.precision, [&]<class D, class T>(D, T) {
    differentiate_tile<D>(dy.as<T>(), y.as<T>(), dx.as<T>(), shape, columns);
  });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {
namespace {

enum class Path { kShortRows, kRows, kColumns };

Path select(AxisShape shape) {
  return choose_path<Path>({
      {Path::kShortRows, "softmax.short_rows", shape.inner == 1 && shape.length <= kShortRow},
      {Path::kRows, "softmax.rows", shape.inner == 1},
      {Path::kColumns, "softmax.columns"},
  });
}

}  // namespace

HWY_EXPORT(softmax_of_short_rows);
HWY_EXPORT(softmax_of_long_rows);
HWY_EXPORT(softmax_of_tile);
HWY_EXPORT(gradient_of_rows);
HWY_EXPORT(gradient_of_tile);

void softmax(SoftmaxForm form, AxisShape shape, Input x, Output y, const Threads& threads) {
  const Path path = select(shape);
  if (path == Path::kColumns) {
    return share_column_tiles(shape, threads, [&](int64_t outer, int64_t first, int64_t columns) {
      const int64_t at = outer * shape.length * shape.inner + first;
      HWY_DYNAMIC_DISPATCH(softmax_of_tile)(form, x + at, y + at, shape, columns);
    });
  }
  share_rows(shape, threads, [&](int64_t begin, int64_t end) {
    const int64_t at = begin * shape.length;
    const auto run = path == Path::kShortRows ? HWY_DYNAMIC_DISPATCH(softmax_of_short_rows)
                                              : HWY_DYNAMIC_DISPATCH(softmax_of_long_rows);
    run(form, x + at, y + at, end - begin, shape.length);
  });
}

void softmax_backward(SoftmaxForm form, AxisShape shape, Input dy, Input y, Output dx,
                      const Threads& threads) {
  if (select(shape) == Path::kColumns) {
    return share_column_tiles(shape, threads, [&](int64_t outer, int64_t first, int64_t columns) {
      const int64_t at = outer * shape.length * shape.inner + first;
      HWY_DYNAMIC_DISPATCH(gradient_of_tile)(form, dy + at, y + at, dx + at, shape, columns);
    });
  }
  share_rows(shape, threads, [&](int64_t begin, int64_t end) {
    const int64_t at = begin * shape.length;
    HWY_DYNAMIC_DISPATCH(gradient_of_rows)(form, dy + at, y + at, dx + at, end - begin,
                                           shape.length);
  });
}

}  // namespace foothill::kernels
#endif
