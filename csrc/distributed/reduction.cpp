#include "distributed/reduction.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <type_traits>

#include "kernels/elementwise/convert.h"

namespace foothill::distributed {
namespace {

using enum Reduction;
using Operands = std::span<const std::byte* const>;

constexpr int64_t kBlock = 1024;  // Elements, so that the totals stay in the first cache.

// A signed integer's overflow is undefined, so sums and products go through this type.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <class T>
void fold(Reduction reduction, T* totals, const T* values, int64_t count) {
  const auto each = [&](auto combine) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) totals[i] = static_cast<T>(combine(totals[i], values[i]));
  };
  if (reduction == kSum || reduction == kAvg) each(std::plus<Wrapping<T>>());
  if (reduction == kProduct) each(std::multiplies<Wrapping<T>>());
  if (reduction == kMin) each([](T a, T b) { return b < a || std::isnan(b) ? b : a; });
  if (reduction == kMax) each([](T a, T b) { return b > a || std::isnan(b) ? b : a; });
  if constexpr (std::is_integral_v<T>) {
    if (reduction == kAnd) each(std::bit_and<T>());
    if (reduction == kOr) each(std::bit_or<T>());
    if (reduction == kXor) each(std::bit_xor<T>());
  }
}

// The sum is taken in a type that cannot overflow.
template <class T>
void average_integers(Operands operands, std::span<std::byte> result) {
  using Sum = std::conditional_t<sizeof(T) < sizeof(int64_t), int64_t, __int128>;
  for (size_t i = 0; i < result.size() / sizeof(T); ++i) {
    Sum sum = 0;
    for (const std::byte* operand : operands) sum += reinterpret_cast<const T*>(operand)[i];
    reinterpret_cast<T*>(result.data())[i] = static_cast<T>(sum / std::ssize(operands));
  }
}

// T is the type of the arithmetic. With `stored`, memory holds that narrower float instead.
template <class T>
void reduce_as(Reduction reduction, Operands operands, std::span<std::byte> result,
               kernels::Precision stored = kernels::Precision::kFloat32) {
  if constexpr (std::is_integral_v<T>) {
    if (reduction == kAvg) return average_integers<T>(operands, result);
  }
  const bool widens = stored != kernels::Precision::kFloat32;
  const int64_t width = widens ? kernels::size_of(stored) : int64_t{sizeof(T)};
  const int64_t elements = std::ssize(result) / width;
  alignas(64) std::array<T, kBlock> totals;
  alignas(64) std::array<T, kBlock> widened;

  for (int64_t begin = 0; begin < elements; begin += kBlock) {
    const int64_t count = std::min(kBlock, elements - begin);
    const auto values_of = [&](const std::byte* operand) -> const T* {
      if (!widens) return reinterpret_cast<const T*>(operand) + begin;
      kernels::convert({operand + begin * width, stored}, {widened.data()}, count);
      return widened.data();
    };
    std::memcpy(totals.data(), values_of(operands.front()), count * sizeof(T));
    for (const std::byte* operand : operands.subspan(1)) {
      fold(reduction, totals.data(), values_of(operand), count);
    }
    if (reduction == kAvg) {
      const auto ranks = static_cast<T>(operands.size());
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) totals[i] = static_cast<T>(totals[i] / ranks);
    }
    if (widens) {
      kernels::convert({totals.data()}, {&result[begin * width], stored}, count);
    } else {
      std::memcpy(&result[begin * width], totals.data(), count * sizeof(T));
    }
  }
}

}  // namespace

std::string_view name_of(Reduction reduction) {
  constexpr std::array<std::string_view, 9> kNames{"SUM",  "AVG", "PRODUCT", "MIN", "MAX",
                                                   "BAND", "BOR", "BXOR",    "none"};
  return kNames.at(static_cast<size_t>(reduction));
}

bool can_reduce(Reduction reduction, c10::ScalarType dtype) {
  using enum c10::ScalarType;
  switch (dtype) {
    case Bool:
      return reduction != kAvg;
    case Byte:
    case Char:
    case Short:
    case Int:
    case Long:
    case UInt16:
    case UInt32:
    case UInt64:
      return true;
    case Half:
    case BFloat16:
    case Float:
    case Double:
      return reduction <= kMax;
    default:
      return c10::isComplexType(dtype) && reduction <= kAvg;
  }
}

void reduce(Reduction reduction, c10::ScalarType dtype, Operands operands,
            std::span<std::byte> result) {
  using enum c10::ScalarType;
  switch (c10::toRealValueType(dtype)) {
    case Bool:
      return reduce_as<uint8_t>(reduction == kSum ? kOr : reduction, operands, result);
    case Byte:
      return reduce_as<uint8_t>(reduction, operands, result);
    case Char:
      return reduce_as<int8_t>(reduction, operands, result);
    case Short:
      return reduce_as<int16_t>(reduction, operands, result);
    case Int:
      return reduce_as<int32_t>(reduction, operands, result);
    case Long:
      return reduce_as<int64_t>(reduction, operands, result);
    case UInt16:
      return reduce_as<uint16_t>(reduction, operands, result);
    case UInt32:
      return reduce_as<uint32_t>(reduction, operands, result);
    case UInt64:
      return reduce_as<uint64_t>(reduction, operands, result);
    case Half:
      return reduce_as<float>(reduction, operands, result, kernels::Precision::kFloat16);
    case BFloat16:
      return reduce_as<float>(reduction, operands, result, kernels::Precision::kBFloat16);
    case Float:
      return reduce_as<float>(reduction, operands, result);
    default:
      return reduce_as<double>(reduction, operands, result);
  }
}

}  // namespace foothill::distributed
