// Scalar definitions of the narrow formats, and random data, for the quantised kernels' tests.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

#include "harness.h"
#include "kernels/quantize/codes.h"

namespace foothill::kernels {

inline double hifloat8_magnitude(int body) {
  if (body == 0x6F) return HUGE_VAL;
  if (body < 8) return body == 0 ? 0 : std::ldexp(1.0, body - 23);
  if (body < 16) return body / 8.0;
  const int exponent_bits = body < 0x20 ? 0 : body >> 5;
  const int mantissa_bits = std::min(3, 4 - exponent_bits);
  const int exponent = (1 << exponent_bits) + (body >> mantissa_bits) % (1 << exponent_bits);
  const bool negative = (body >> (mantissa_bits + exponent_bits) & 1) != 0;
  return std::ldexp((1 << mantissa_bits) + body % (1 << mantissa_bits),
                    (negative ? -exponent : exponent) - mantissa_bits);
}

inline double minifloat_magnitude(int body, int mantissa_bits, int bias) {
  const int field = body >> mantissa_bits;
  const int significand = body % (1 << mantissa_bits) + (field == 0 ? 0 : 1 << mantissa_bits);
  return std::ldexp(significand, std::max(field, 1) - bias - mantissa_bits);
}

// For the formats of eight bits or fewer.
inline double value_of(Code format, int code) {
  const int sign_bit = 1 << (bits_of(format) - 1);
  const int body = code % sign_bit;
  const double sign = code < sign_bit ? 1 : -1;
  switch (format) {
    case Code::kHiFloat8:
      return code == 0x80 ? NAN : sign * hifloat8_magnitude(body);
    case Code::kE4M3:
      return body == 0x7F ? NAN : sign * minifloat_magnitude(body, 3, 7);
    case Code::kE5M2:
      return body > 0x7C ? NAN
                         : sign * (body == 0x7C ? HUGE_VAL : minifloat_magnitude(body, 2, 15));
    case Code::kE2M1:
      return sign * minifloat_magnitude(body, 1, 1);
    case Code::kE1M2:
      return sign * body / 4;
    case Code::kUInt8:
      return code;
    default:
      return code < sign_bit ? code : body - sign_bit;
  }
}

inline int code_at(const std::vector<uint8_t>& bytes, Code format, int64_t i) {
  return bits_of(format) == 8 ? bytes[i] : bytes[i / 2] >> (i % 2 * 4) & 15;
}

// The value that encode() should choose, by the specification's own formula for HiFloat8.
inline double nearest_hifloat8(double x) {
  const double a = std::abs(x);
  if (std::isnan(x) || a >= 40960) return x * HUGE_VAL;
  if (a < 0x1p-22) return a < 0x1p-23 ? 0 : std::copysign(0x1p-22, x);
  const int e = std::ilogb(a);
  const int k = std::abs(e) <= 3 ? 3 : std::abs(e) <= 7 ? 2 : std::abs(e) <= 15 ? 1 : 0;
  return std::copysign(std::ldexp(std::floor(std::ldexp(a, k - e) + 0.5), e - k), x);
}

inline double nearest_in(Code format, double x) {
  if (format == Code::kHiFloat8) return nearest_hifloat8(x);
  if (std::isnan(x)) return format == Code::kE4M3 || format == Code::kE5M2 ? x : 0;
  x = std::clamp<double>(x, lowest(format), largest(format));
  if (is_integer(format) || x == 0) return std::nearbyint(x);
  const int mantissa_bits = format == Code::kE4M3 ? 3 : format == Code::kE2M1 ? 1 : 2;
  const int lowest_exponent = format == Code::kE4M3 ? -6 : format == Code::kE5M2 ? -14 : 0;
  const int last_place = std::max(std::ilogb(x), lowest_exponent) - mantissa_bits;
  return std::ldexp(std::nearbyint(std::ldexp(x, -last_place)), last_place);
}

inline double rounded_to(Precision precision, double x) {
  Array one(precision, 1);
  one.set(0, x);
  return one[0];
}

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  // Both ends included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }

  template <class T>
  std::vector<T> integers(int64_t count, int64_t low, int64_t high) {
    std::vector<T> values(count);
    for (T& value : values) value = static_cast<T>(between(low, high));
    return values;
  }

  std::vector<float> reals(int64_t count, float low, float high) {
    std::vector<float> values = integers<float>(count, 0, 1 << 24);
    for (float& value : values) value = low + (high - low) * value * 0x1p-24F;
    return values;
  }

  Array array(Precision precision, int64_t count, float bound) {
    Array result(precision, count);
    const std::vector<float> values = reals(count, -bound, bound);
    for (int64_t i = 0; i < count; ++i) result.set(i, values[i]);
    return result;
  }

 private:
  std::mt19937_64 engine_;
};

template <class T>
const T* data_or_null(const std::vector<T>& values) {
  return values.empty() ? nullptr : values.data();
}

}  // namespace foothill::kernels
