#include <functional>
#include <numbers>
#include <random>

#include "harness.h"
#include "kernels/elementwise/activation.h"
#include "kernels/elementwise/rotary.h"
#include "kernels/norm/row_norm.h"

namespace foothill::kernels {
namespace {

FOOTHILL_TEST_SUITE(Fused);

constexpr Activation kActivations[] = {Activation::kSilu, Activation::kFastGelu,
                                       Activation::kTanhGelu, Activation::kErfGelu};
// Every kind of tail, and one shape that three threads share in the middle of a row.
constexpr RowShape kShapes[] = {{1, 1}, {3, 7}, {2, 16}, {5, 37}, {2, 96}, {70, 21}, {13, 4099}};

Array random_array(Precision precision, int64_t size, double mean = 0) {
  std::mt19937 engine(size + static_cast<int64_t>(100 * mean));
  std::uniform_real_distribution<double> values(mean - 2, mean + 2);
  Array array(precision, size);
  for (int64_t i = 0; i < size; ++i) array.set(i, values(engine));
  return array;
}

Rows rows_of(const Array& array, int64_t stride) {
  return {.first = array.input(), .outer_stride = stride};
}

// One rounding, and `slack` for the float32 arithmetic before it.
testing::AssertionResult rounds_to(const Array& array, int64_t i, double expected, double slack) {
  const Precision precision = array.input().precision;
  const double subnormal = precision == Precision::kFloat16 ? 0x1p-25 : 0;
  const double rounding = std::max(std::abs(expected) * rounding_error(precision), subnormal);
  testing::AssertionResult result = close(array[i], expected, rounding + slack);
  return result ? result : result << " at " << i;
}

// Each activation is x p(x). Returns its value and its slope.
std::pair<double, double> exact(Activation f, double x) {
  if (f == Activation::kErfGelu) {
    const double p = std::erfc(-x / std::numbers::sqrt2) / 2;
    return {x * p, p + x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi)};
  }
  const double cubic = f == Activation::kTanhGelu ? 0.044715 : 0;
  const double scale = f == Activation::kTanhGelu   ? std::sqrt(8 / std::numbers::pi)
                       : f == Activation::kFastGelu ? 1.702
                                                    : 1;
  const double p = 1 / (1 + std::exp(-scale * (x + cubic * x * x * x)));
  return {x * p, p + x * p * (1 - p) * scale * (1 + 3 * cubic * x * x)};
}

// The error is relative even where the value is 1e-30. It grows with the exponent's size, as the
// effect of rounding x itself does.
TEST_P(Fused, ActivationsAreAccurateInTheirTails) {
  constexpr int64_t kCount = 8001;
  Array x(Precision::kFloat32, kCount), ones = x, y = x, dx = x;
  for (int64_t i = 0; i < kCount; ++i) {
    x.set(i, std::sinh(static_cast<double>(i - kCount + 4001) / 800));
    ones.set(i, 1);
  }
  for (const Activation f : kActivations) {
    activate(f, {1, kCount}, rows_of(x, 0), y.output(), {});
    activate_backward(f, {1, kCount}, rows_of(ones, 0), rows_of(x, 0), dx.output(), {});
    for (int64_t i = 0; i < kCount; ++i) {
      const auto [value, slope] = exact(f, x[i]);
      const double exponent = value == 0 ? 0 : std::abs(std::log(value / x[i]));
      const double relative = 1e-6 + 2e-7 * exponent;
      ASSERT_TRUE(rounds_to(y, i, value, relative * std::abs(value) + 1e-35)) << x[i];
      ASSERT_TRUE(rounds_to(dx, i, slope, x[i] < -3 ? 2 * relative * -slope + 1e-33 : 4e-6))
          << x[i];
    }
  }
}

TEST_P(Fused, Gates) {
  for (const Precision precision : kPrecisions) {
    for (const auto [rows, length] : kShapes) {
      const Array x = random_array(precision, 2 * rows * length);
      const Array dy = random_array(precision, rows * length);
      const Rows gate = rows_of(x, 2 * length);
      for (const Activation f : kActivations) {
        if (length > 100 && f != Activation::kSilu) continue;
        Array y(precision, dy.size()), activated = y, dx(precision, x.size());
        apply_gate(f, {rows, length}, gate, gate + length, y.output(), activated.output(),
                   test_threads(3));
        apply_gate_backward(f, {rows, length}, rows_of(dy, length), gate, gate + length,
                            {dx.output(), dx.output() + length}, test_threads(3));
        for (int64_t i = 0; i < y.size(); ++i) {
          const int64_t at = i + i / length * length;
          const auto [value, slope] = exact(f, x[at]);
          ASSERT_TRUE(rounds_to(activated, i, value, 1e-6));
          ASSERT_TRUE(rounds_to(y, i, value * x[at + length], 2e-6));
          ASSERT_TRUE(rounds_to(dx, at, dy[i] * x[at + length] * slope, 4e-6));
          ASSERT_TRUE(rounds_to(dx, at + length, dy[i] * value, 2e-6));
        }
      }
    }
  }
}

// x is stored with its last two axes exchanged, and the tables are shared by the middle one.
void check_rotation(Precision precision, std::array<int64_t, 3> sizes, int64_t length, int64_t span,
                    bool transposed) {
  const auto [batch, heads, positions] = sizes;
  const int64_t sample = heads * positions * length;
  const Array x = random_array(precision, batch * sample);
  const Array cos = random_array(precision, positions * length, 0.1);
  const Array sin = random_array(precision, positions * length, 0.2);
  Array y(precision, x.size()), in_place = x;
  Rotation rotation{sizes,
                    length,
                    span,
                    transposed,
                    false,
                    {x.input(), {sample, length, heads * length}},
                    {cos.input(), {0, 0, length}},
                    {sin.input(), {0, 0, length}},
                    {y.output(), {sample, positions * length, length}}};
  rotate(rotation, test_threads(3));
  rotation.x.data = in_place.input();
  rotation.y = {in_place.output(), rotation.x.strides};
  rotate(rotation, test_threads(2));
  for (int64_t i = 0; i < y.size(); ++i) {
    const int64_t column = i % length;
    const int64_t position = i / length % positions;
    const int64_t head = i / length / positions % heads;
    const int64_t at = i / sample * sample + (position * heads + head) * length + column;
    const int64_t table = position * length + column;
    const bool second = column / span % 2 == 1;
    const int64_t partner = second ? -span : span;
    const double other = x[at + partner] * sin[table + (transposed ? partner : 0)];
    ASSERT_TRUE(
        rounds_to(y, i, x[at] * cos[table] + (second != transposed ? other : -other), 5e-7));
    ASSERT_EQ(in_place[at], y[i]);
  }
}

TEST_P(Fused, Rotation) {
  for (const Precision precision : kPrecisions) {
    for (const bool transposed : {false, true}) {
      for (const int64_t length : {4, 12, 32, 76, 128}) {
        for (const int64_t span : {int64_t{1}, length / 4, length / 2}) {
          check_rotation(precision, {2, 3, 2}, length, span, transposed);
        }
      }
    }
    check_rotation(precision, {2, 3, 70}, 128, 64, false);
    check_rotation(precision, {2, 70, 2}, 64, 1, false);
  }
}

// RMS norm takes one input here and layer norm two, as their backward passes do.
void check_norm(Precision precision, RowShape shape, bool centred, double mean) {
  const auto [rows, length] = shape;
  const int64_t stride = length + 3;
  const Array x = random_array(precision, (rows - 1) * stride + length, mean);
  const Array addend = random_array(precision, rows * length, 0.1);
  const Array dy = random_array(precision, rows * length, 0.2);
  const Array gamma = random_array(Precision::kFloat32, length, 0.3);
  const Array beta = random_array(Precision::kFloat32, length, 0.4);
  Array y(precision, dy.size()), sum = y, dx = y;
  std::vector<float> means(rows), rstds(rows), dgamma(length), dbeta(length);
  const RowNorm norm{shape, centred, rows_of(x, stride), centred ? rows_of(addend, length) : Rows(),
                     gamma.input().as<float>()};
  row_norm(norm, beta.input().as<float>(), 0.25,
           {y.output(), sum.output(), means.data(), rstds.data()}, test_threads(3));
  row_norm_backward(norm,
                    {rows_of(dy, length), norm.addend, means.data(), rstds.data(), dx.output(),
                     dgamma.data(), dbeta.data()},
                    test_threads(3));

  const auto average = [&](const std::function<double(int64_t)>& term) {
    double total = 0;
    for (int64_t j = 0; j < shape.length; ++j) total += term(j);
    return total / static_cast<double>(shape.length);
  };
  std::vector<double> exact_dgamma(length), exact_dbeta(length), values(length), g(length);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t start = row * length;
    for (int64_t j = 0; j < length; ++j) {
      values[j] = static_cast<float>(x[row * stride + j] + (centred ? addend[start + j] : 0));
      g[j] = dy[start + j] * gamma[j];
    }
    const double centre = centred ? average([&](int64_t j) { return values[j]; }) : 0;
    const double rstd =
        1 / std::sqrt(average([&](int64_t j) { return std::pow(values[j] - centre, 2); }) + 0.25);
    ASSERT_TRUE(close(means[row], centre, 2e-7 * (1 + mean)));
    ASSERT_TRUE(close(rstds[row], rstd, 5e-7 * rstd));
    // Backward is given the rounded statistics.
    const auto n = [&](int64_t j) { return (values[j] - means[row]) * rstds[row]; };
    const double along = average([&](int64_t j) { return g[j] * n(j); });
    const double level = centred ? average([&](int64_t j) { return g[j]; }) : 0;
    for (int64_t j = 0, i = start; j < length; ++j, ++i) {
      ASSERT_TRUE(
          rounds_to(y, i, (values[j] - centre) * rstd * gamma[j] + (centred ? beta[j] : 0), 3e-6));
      ASSERT_TRUE(
          rounds_to(dx, i, rstd * (g[j] - n(j) * along - level) + (centred ? addend[i] : 0), 3e-6));
      exact_dgamma[j] += dy[i] * n(j);
      exact_dbeta[j] += centred ? dy[i] : 0;
      if (!centred) continue;
      ASSERT_TRUE(rounds_to(sum, i, values[j], 0));
    }
  }
  for (int64_t j = 0; j < length; ++j) {
    const double tolerance = 2e-6 * std::sqrt(rows);
    ASSERT_TRUE(close(dgamma[j], exact_dgamma[j], tolerance + 1e-7 * std::abs(exact_dgamma[j])));
    ASSERT_TRUE(close(dbeta[j], exact_dbeta[j], tolerance + 1e-7 * std::abs(exact_dbeta[j])));
  }
}

TEST_P(Fused, Norms) {
  for (const bool centred : {false, true}) {
    for (const Precision precision : kPrecisions) {
      for (const RowShape shape : kShapes) check_norm(precision, shape, centred, 0.5);
    }
  }
}

TEST_P(Fused, NormsStayAccurateOverManyTermsWithALargeMean) {
  for (const bool centred : {false, true}) {
    check_norm(Precision::kFloat32, {1, 200'003}, centred, 1e4);
    check_norm(Precision::kFloat32, {50'000, 3}, centred, 1e4);
  }
}

}  // namespace
}  // namespace foothill::kernels
