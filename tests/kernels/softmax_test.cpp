#include "kernels/reduce/softmax.h"

#include <algorithm>
#include <random>

#include "harness.h"

namespace foothill::kernels {
namespace {

FOOTHILL_TEST_SUITE(Softmax);

constexpr SoftmaxForm kForms[] = {SoftmaxForm::kPlain, SoftmaxForm::kLog};
// Every kind of tail, several groups of rows, several blocks of a row, and several tiles.
constexpr AxisShape kShapes[] = {{1, 1, 1},    {70, 3, 1},   {3, 16, 1}, {30, 37, 1}, {2, 96, 1},
                                 {1, 4096, 1}, {2, 4101, 1}, {3, 5, 7},  {2, 3, 311}};

Array random_array(Precision precision, AxisShape shape, double reach) {
  std::mt19937 engine(shape.length);
  std::uniform_real_distribution<double> values(-reach, reach);
  Array array(precision, shape.outer * shape.length * shape.inner);
  for (int64_t i = 0; i < array.size(); ++i) array.set(i, values(engine));
  return array;
}

// Calls visit(places) for each row or column.
template <class Visit>
void for_each_line(AxisShape shape, const Visit& visit) {
  std::vector<int64_t> places(shape.length);
  for (int64_t line = 0; line < shape.outer * shape.inner; ++line) {
    for (int64_t i = 0; i < shape.length; ++i) {
      places[i] = (line / shape.inner * shape.length + i) * shape.inner + line % shape.inner;
    }
    visit(places);
  }
}

// One rounding, which may be to a subnormal number.
double rounding_of(Precision precision, double value) {
  const int least = precision == Precision::kFloat16 ? -14 : -126;
  return rounding_error(precision) * std::max(std::abs(value), std::ldexp(2.0, least));
}

void check_softmax(SoftmaxForm form, AxisShape shape, const Array& x) {
  const Precision precision = x.input().precision;
  on_every_path([&] {
    Array y(precision, x.size());
    softmax(form, shape, x.input(), y.output(), test_threads(3));
    for_each_line(shape, [&](const std::vector<int64_t>& places) {
      double largest = -HUGE_VAL;
      double sum = 0;
      for (const int64_t i : places) largest = std::max(largest, x[i]);
      for (const int64_t i : places) sum += std::exp(x[i] - largest);
      const double of_sum = 4e-7 + 6e-8 * std::sqrt(shape.length);
      for (const int64_t i : places) {
        const double logarithm = x[i] - largest - std::log(sum);
        const double expected = form == SoftmaxForm::kLog ? logarithm : std::exp(logarithm);
        // Subtracting the largest element rounds too.
        double slack = expected == 0 ? 0 : of_sum + 1.2e-7 * -logarithm;
        if (form == SoftmaxForm::kPlain) slack *= expected;
        ASSERT_TRUE(close(y[i], expected, slack + rounding_of(precision, expected))) << i;
      }
    });
  });
}

TEST_P(Softmax, MatchesFloat64) {
  for (const Precision precision : kPrecisions) {
    for (const AxisShape shape : kShapes) {
      const Array x = random_array(precision, shape, 4);
      for (const SoftmaxForm form : kForms) check_softmax(form, shape, x);
    }
  }
}

TEST_P(Softmax, ReachesSubnormalProbabilities) {
  const AxisShape shape{2, 999, 1};
  check_softmax(SoftmaxForm::kPlain, shape, random_array(Precision::kFloat32, shape, 60));
}

TEST_P(Softmax, SpecialValuesSpoilOnlyTheirOwnLine) {
  for (const Precision precision : {Precision::kFloat32, Precision::kBFloat16}) {
    for (const AxisShape shape : {AxisShape{5, 37, 1}, {5, 1100, 1}, {1, 3, 37}}) {
      Array x = random_array(precision, shape, 4);
      int64_t line = 0;
      for_each_line(shape, [&](const std::vector<int64_t>& places) {
        const int64_t kind = line++ % 5;
        if (kind == 0) x.set(places.back(), std::nan(""));
        if (kind == 1) x.set(places[1], HUGE_VAL);
        if (kind != 2 && kind != 3) return;
        for (const int64_t i : places) x.set(i, -HUGE_VAL);
        if (kind == 3) x.set(places.back(), -1e30);
      });
      for (const SoftmaxForm form : kForms) check_softmax(form, shape, x);
    }
  }
}

TEST_P(Softmax, GradientMatchesFloat64) {
  for (const Precision precision : kPrecisions) {
    for (const AxisShape shape : kShapes) {
      for (const SoftmaxForm form : kForms) {
        const bool log = form == SoftmaxForm::kLog;
        const Array dy = random_array(precision, shape, 2);
        Array y(precision, dy.size());
        softmax(form, shape, dy.input(), y.output(), {});
        on_every_path([&] {
          Array dx(precision, dy.size());
          softmax_backward(form, shape, dy.input(), y.input(), dx.output(), test_threads(3));
          for_each_line(shape, [&](const std::vector<int64_t>& places) {
            double sum = 0;
            for (const int64_t i : places) sum += log ? dy[i] : dy[i] * y[i];
            for (const int64_t i : places) {
              const double expected = log ? dy[i] - std::exp(y[i]) * sum : y[i] * (dy[i] - sum);
              const double slack = log ? 1e-6 : y[i] * (4e-7 + 1e-7 * std::sqrt(shape.length));
              ASSERT_TRUE(close(dx[i], expected, slack + rounding_of(precision, expected))) << i;
            }
          });
        });
      }
    }
  }
}

}  // namespace
}  // namespace foothill::kernels
