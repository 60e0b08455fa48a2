// A number with its derivatives by the eight coordinates of two boxes, so that one formula gives
// both a score and its gradient.
#pragma once

#include <array>
#include <cmath>

namespace foothill::ops::detection {

struct Dual {
  Dual(double value = 0) : value(value) {}

  double value;
  std::array<double, 8> slopes{};
};

// The chain rule, for a function of a and b with these partial derivatives.
inline Dual chained(double value, double by_a, const Dual& a, double by_b = 0, const Dual& b = {}) {
  Dual result(value);
  for (size_t i = 0; i < result.slopes.size(); ++i) {
    result.slopes[i] = by_a * a.slopes[i] + by_b * b.slopes[i];
  }
  return result;
}

inline Dual operator+(const Dual& a, const Dual& b) {
  return chained(a.value + b.value, 1, a, 1, b);
}
inline Dual operator-(const Dual& a, const Dual& b) {
  return chained(a.value - b.value, 1, a, -1, b);
}
inline Dual operator*(const Dual& a, const Dual& b) {
  return chained(a.value * b.value, b.value, a, a.value, b);
}
inline Dual operator/(const Dual& a, const Dual& b) {
  return chained(a.value / b.value, 1 / b.value, a, -a.value / (b.value * b.value), b);
}

inline double arc_tangent(double a) {
  return std::atan(a);
}
inline Dual arc_tangent(const Dual& a) {
  return chained(std::atan(a.value), 1 / (1 + a.value * a.value), a);
}

inline double value_of(double a) {
  return a;
}
inline double value_of(const Dual& a) {
  return a.value;
}

// As in PyTorch, a tie shares the gradient and NaN spreads.
template <class Number>
Number larger(const Number& a, const Number& b) {
  return value_of(a) > value_of(b) ? a : value_of(b) > value_of(a) ? b : (a + b) / 2;
}
template <class Number>
Number smaller(const Number& a, const Number& b) {
  return value_of(a) < value_of(b) ? a : value_of(b) < value_of(a) ? b : (a + b) / 2;
}

}  // namespace foothill::ops::detection
