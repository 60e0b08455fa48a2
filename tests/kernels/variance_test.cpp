#include "kernels/norm/variance.h"

#include <algorithm>
#include <functional>
#include <random>

#include "harness.h"

namespace foothill::kernels {
namespace {

FOOTHILL_TEST_SUITE(VarianceKernel);

using Axes = std::vector<VarianceAxis>;
using Values = std::function<double(int64_t)>;

// A contiguous array. Bit i of `reduced` stands for axis i.
Axes dense(const std::vector<int64_t>& sizes, unsigned reduced) {
  Axes axes(sizes.size());
  int64_t stride = 1;
  for (size_t i = sizes.size(); i-- > 0; stride *= sizes[i]) {
    axes[i] = {sizes[i], stride, (reduced >> i & 1) != 0};
  }
  return axes;
}

std::vector<int64_t> offsets_of(const Axes& axes, bool reduced) {
  std::vector<int64_t> offsets = {0};
  for (const VarianceAxis& axis : axes) {
    if (axis.reduced != reduced) continue;
    std::vector<int64_t> longer;
    for (const int64_t start : offsets) {
      for (int64_t i = 0; i < axis.size; ++i) longer.push_back(start + i * axis.stride);
    }
    offsets = longer;
  }
  return offsets;
}

std::minstd_rand repeatable_engine() {
  return std::minstd_rand(1);  // NOLINT(bugprone-random-generator-seed)
}

Values noise(double mean, double scale = 1) {
  return [=, engine = repeatable_engine()](int64_t) mutable {
    return mean + scale * std::uniform_real_distribution<double>(-2, 2)(engine);
  };
}

struct Options {
  Precision precision = Precision::kFloat32;
  int64_t threads = 1;
  double correction = 1;
  bool take_root = false;
};

void check(const Axes& axes, const Values& values, const Options& options = {}) {
  testing::Message layout;
  for (const auto& a : axes) layout << a.size << ":" << a.stride << (a.reduced ? "r " : "k ");
  SCOPED_TRACE(layout);
  const std::vector<int64_t> kept = offsets_of(axes, false);
  const std::vector<int64_t> reduced = offsets_of(axes, true);
  Array x(options.precision, kept.back() + reduced.back() + 1);  // Gaps stay NaN.
  for (const int64_t start : kept) {
    for (const int64_t offset : reduced) x.set(start + offset, values(start + offset));
  }
  const auto count = static_cast<double>(reduced.size());
  const double rounding = rounding_error(options.precision);
  const double subnormal = options.precision == Precision::kFloat16 ? 0x1p-25 : 0;
  std::vector<double> centres(kept.size());
  std::vector<double> m2s(kept.size());
  for (size_t i = 0; i < kept.size(); ++i) {
    for (const int64_t offset : reduced) centres[i] += x[kept[i] + offset];
    centres[i] /= count;
    for (const int64_t offset : reduced) m2s[i] += std::pow(x[kept[i] + offset] - centres[i], 2);
  }
  on_every_path([&] {
    Array spread(options.precision, std::ssize(kept));
    Array mean(options.precision, std::ssize(kept));
    variance({axes, options.correction, options.take_root}, x.input(), spread.output(),
             mean.output(), test_threads(options.threads));
    for (int64_t i = 0; i < spread.size(); ++i) {
      double expected = m2s[i] / std::max(count - options.correction, 0.0);
      if (options.take_root) expected = std::sqrt(expected);
      ASSERT_TRUE(close(spread[i], expected, (rounding + 2e-6) * expected + subnormal)) << i;
      const double error = rounding * std::abs(centres[i]) + 5e-7 * std::sqrt(m2s[i] / count);
      ASSERT_TRUE(close(mean[i], centres[i], error + subnormal)) << i;
    }
  });
}

// Long runs, short runs, columns, folded columns, pooled columns and gathered elements.
std::vector<Axes> every_route() {
  return {dense({9001}, 1),         dense({11, 37}, 2), dense({150, 21}, 1), dense({1003, 3}, 1),
          dense({70, 9, 3}, 0b101), dense({200, 3}, 2), {{5000, 2, true}}};
}

TEST_P(VarianceKernel, EveryTailInEveryPrecision) {
  for (const Precision precision : kPrecisions) {
    for (int64_t n = 1; n <= 84; ++n) {
      check(dense({9, n}, 2), noise(1), {.precision = precision});
      check(dense({7, n}, 1), noise(1), {.precision = precision, .take_root = true});
    }
  }
}

TEST_P(VarianceKernel, EverySetOfAxes) {
  for (unsigned reduced = 0; reduced < 32; ++reduced) {
    check(dense({2, 3, 9, 4, 17}, reduced), noise(3), {.correction = 0});
    check(dense({3, 2, 10, 19, 2}, reduced), noise(3), {.correction = -1.5});
  }
}

TEST_P(VarianceKernel, RandomStrides) {
  std::minstd_rand engine = repeatable_engine();
  const auto pick = [&](std::initializer_list<int64_t> from) {
    return from.begin()[engine() % from.size()];
  };
  for (int trial = 0; trial < 150; ++trial) {
    Axes axes;
    for (int64_t stride = 1, size = 1; size < 300 && axes.size() < 5; size *= axes.back().size) {
      stride *= pick({1, 1, 1, 2});
      axes.push_back(
          {pick({1, 2, 3, 9, 18, 35}), stride * pick({1, 1, 1, 1, 0}), pick({0, 1}) == 1});
      stride *= axes.back().size;
    }
    std::ranges::shuffle(axes, engine);
    check(axes, noise(-2), {.precision = kPrecisions[trial % 3]});
  }
  check({{40, 1, false}, {40, 1, true}}, noise(0));  // Overlapping windows.
  check({{30, 1, true}, {20, 1, true}}, noise(0));
}

TEST_P(VarianceKernel, ThreadsTakeOutputsOrShareThem) {
  for (const Axes& axes :
       {dense({200003}, 1), dense({70, 2003}, 2), dense({30, 5003}, 1), dense({50001, 3}, 1),
        Axes{{140001, 2, true}}, dense({40, 2, 50, 2, 20}, 0b10101),
        Axes{{70, 4000, true}, {60, 50, true}, {40, 1, true}}}) {
    check(axes, noise(5), {.threads = 3});
  }
}

TEST_P(VarianceKernel, HardDataKeepsItsAccuracy) {
  for (const Axes& axes : every_route()) {
    check(axes, noise(1e4));
    check(axes, noise(-1e7));
    check(axes, [](int64_t i) { return static_cast<double>(i); });
    check(axes, noise(0, 1e30), {.take_root = true});
    check(axes, noise(0, 1e-30), {.take_root = true});
    check(axes, noise(3e38, 1e36), {.take_root = true});
    for (const int64_t outlier : {0, 20, 400}) {
      check(axes, [&, rest = noise(0)](int64_t i) { return i == outlier ? 1e7 : rest(i); });
    }
  }
}

TEST_P(VarianceKernel, ConstantDataGivesExactlyZero) {
  for (const Axes& axes : every_route()) {
    for (const double value : {0.0, 0.1, -12345.678, 1e-30, 3e38}) check(axes, noise(value, 0));
  }
}

TEST_P(VarianceKernel, NanAndInfinityStayInTheirOwnOutput) {
  for (const Axes& axes : every_route()) {
    for (const double special : {std::nan(""), HUGE_VAL, -HUGE_VAL}) {
      for (const int64_t at : {0, 36, 400}) {
        check(axes, [&, rest = noise(0)](int64_t i) { return i == at ? special : rest(i); });
      }
    }
  }
}

TEST_P(VarianceKernel, NoDegreesOfFreedom) {
  check(dense({4, 3}, 2), noise(0), {.correction = 3});
  check(dense({4, 3}, 2), noise(1, 0), {.correction = 4.5});
  check({}, noise(0));
}

}  // namespace
}  // namespace foothill::kernels
