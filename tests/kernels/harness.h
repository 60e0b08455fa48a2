// What the kernel tests share: every instruction set, real threads, and float64 references.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <thread>
#include <vector>

#include "kernels/common/buffer.h"
#include "kernels/common/isa.h"
#include "kernels/common/paths.h"
#include "kernels/common/threads.h"

namespace foothill::kernels {

class OnEveryIsa : public testing::TestWithParam<std::string> {
  void SetUp() override { cap_isa(GetParam()); }
  void TearDown() override { cap_isa(""); }
};

// Declares a suite whose TEST_P cases run once for each instruction set of this processor.
#define FOOTHILL_TEST_SUITE(Suite)                                          \
  using Suite = OnEveryIsa; /* NOLINT(bugprone-macro-parentheses) */        \
  INSTANTIATE_TEST_SUITE_P(Isa, Suite, testing::ValuesIn(available_isas()), \
                           [](const auto& isa) { return isa.param; })

// Runs `check` as select() chooses, and then once with each other path forced that could serve it.
template <class Check>
void on_every_path(const Check& check) {
  override_paths({.logs = true});
  check();
  const PathLog log = override_paths({});
  for (const std::string& name : log.runnable) {
    if (log.taken.contains(name) || testing::Test::HasFatalFailure()) continue;
    SCOPED_TRACE("forced path " + name);
    override_paths({.forced = name});
    check();
    override_paths({});
  }
}

inline constexpr Precision kPrecisions[] = {Precision::kFloat32, Precision::kFloat16,
                                            Precision::kBFloat16};

inline Threads test_threads(int64_t count) {
  return {count, [](int64_t parts, Threads::Task task, const void* context) {
            std::vector<std::jthread> workers;
            workers.reserve(parts);
            for (int64_t part = 0; part < parts; ++part) workers.emplace_back(task, context, part);
          }};
}

constexpr int mantissa_bits(Precision precision) {
  return precision == Precision::kFloat32 ? 23 : precision == Precision::kFloat16 ? 10 : 7;
}

// The largest relative error of one correct rounding.
inline double rounding_error(Precision precision) {
  return std::ldexp(1.0, -mantissa_bits(precision) - 1);
}

// Elements of any precision, converted by scalar arithmetic that shares nothing with the kernels.
// The allocation is exact, so that a sanitizer sees any access beyond it.
class Array {
 public:
  Array(Precision precision, int64_t size)
      : precision_(precision), size_(size), bytes_(size * size_of(precision), 0xFF) {}  // NaN

  int64_t size() const { return size_; }
  Input input() const { return {bytes_.data(), precision_}; }
  Output output() { return {bytes_.data(), precision_}; }

  double operator[](int64_t i) const {
    if (precision_ == Precision::kFloat32) return input().as<float>()[i];
    const int bits = input().as<uint16_t>()[i];
    const int field = (bits & 0x7FFF) >> fraction_bits();
    const int fraction = bits & ((1 << fraction_bits()) - 1);
    const int significand = field == 0 ? fraction : fraction + (1 << fraction_bits());
    double value = std::ldexp(significand, std::max(field, 1) - bias() - fraction_bits());
    if (field == 2 * bias() + 1) value = fraction == 0 ? HUGE_VAL : std::nan("");
    return (bits & 0x8000) != 0 ? -value : value;
  }

  void set(int64_t i, double value) {
    if (precision_ == Precision::kFloat32) {
      output().as<float>()[i] = static_cast<float>(value);
      return;
    }
    const int infinity = (2 * bias() + 1) << fraction_bits();
    int bits = std::isnan(value) ? infinity + 1 : infinity;
    if (std::isfinite(value)) {
      const int exponent = value == 0 ? 1 - bias() : std::max(std::ilogb(value), 1 - bias());
      const double steps = std::nearbyint(std::ldexp(std::abs(value), fraction_bits() - exponent));
      bits = std::min(((exponent + bias() - 1) << fraction_bits()) + static_cast<int>(steps), bits);
    }
    output().as<uint16_t>()[i] = bits | (std::signbit(value) ? 0x8000 : 0);
  }

 private:
  int fraction_bits() const { return mantissa_bits(precision_); }
  int bias() const { return precision_ == Precision::kFloat16 ? 15 : 127; }

  Precision precision_;
  int64_t size_;
  std::vector<unsigned char> bytes_;
};

// Equal NaNs and infinities match; finite values may differ by `tolerance`.
inline testing::AssertionResult close(double actual, double expected, double tolerance) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected)) ||
      (std::isfinite(expected) && std::abs(actual - expected) <= tolerance)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << actual << " is not within " << tolerance << " of " << expected;
}

}  // namespace foothill::kernels
