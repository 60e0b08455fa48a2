#include "kernels/elementwise/convert.h"

#include "harness.h"

namespace foothill::kernels {
namespace {

FOOTHILL_TEST_SUITE(Convert);

constexpr Precision kHalves[] = {Precision::kFloat16, Precision::kBFloat16};

Array every_pattern(Precision precision) {
  Array all(precision, 1 << 16);
  for (int64_t i = 0; i < all.size(); ++i) all.output().as<uint16_t>()[i] = i;
  return all;
}

void expect_exact(const Array& from, Precision precision) {
  Array actual(precision, from.size());
  Array expected(precision, from.size());
  convert(from.input(), actual.output(), from.size(), test_threads(3));
  for (int64_t i = 0; i < from.size(); ++i) {
    expected.set(i, from[i]);
    ASSERT_TRUE(close(actual[i], expected[i], 0)) << "from " << from[i];
    if (from[i] == 0) {
      ASSERT_EQ(std::signbit(actual[i]), std::signbit(from[i]));
    }
  }
}

TEST_P(Convert, EveryHalfPatternToEveryPrecision) {
  for (const Precision from : kHalves) {
    for (const Precision to : kPrecisions) expect_exact(every_pattern(from), to);
  }
}

TEST_P(Convert, RoundsBothSidesOfEveryMidpoint) {
  for (const Precision half : kHalves) {
    const Array all = every_pattern(half);
    Array probes(Precision::kFloat32, 3 * (all.size() - 1));
    for (int64_t i = 0; i + 1 < all.size(); ++i) {
      const double step = std::isinf(all[i + 1]) ? all[i] - all[i - 1] : all[i + 1] - all[i];
      const auto midpoint = static_cast<float>(all[i] + step / 2);
      probes.set(3 * i, std::nextafter(midpoint, -HUGE_VALF));
      probes.set(3 * i + 1, midpoint);
      probes.set(3 * i + 2, std::nextafter(midpoint, HUGE_VALF));
    }
    expect_exact(probes, half);
  }
}

TEST_P(Convert, WritesTailsAndNothingBeyond) {
  for (const Precision precision : kPrecisions) {
    for (int64_t count = 0; count < 40; ++count) {
      Array from(precision, count);
      Array to(precision, count + 1);
      for (int64_t i = 0; i < count; ++i) from.set(i, static_cast<double>(i));
      convert(from.input(), to.output(), count);
      for (int64_t i = 0; i < count; ++i) ASSERT_EQ(to[i], i);
      ASSERT_TRUE(std::isnan(to[count]));
    }
  }
}

}  // namespace
}  // namespace foothill::kernels
