// Type-erased floating-point memory, as the operators hand it to the kernels.
#pragma once

#include <cstdint>
#include <type_traits>

namespace foothill::kernels {

enum class Precision { kFloat32, kFloat16, kBFloat16 };

// Storage only: arithmetic happens in float32, after load() in simd-inl.h has widened them.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

constexpr int64_t size_of(Precision precision) {
  return precision == Precision::kFloat32 ? 4 : 2;
}

template <class Void>
struct Buffer {
  Void* data = nullptr;  // Null stands for an absent optional argument.
  Precision precision = Precision::kFloat32;

  template <class T>
  auto* as() const {
    return static_cast<std::conditional_t<std::is_const_v<Void>, const T, T>*>(data);
  }

  Buffer operator+(int64_t elements) const {
    return {as<char>() + elements * size_of(precision), precision};
  }

  explicit operator bool() const { return data != nullptr; }

  operator Buffer<const void>() const
    requires(!std::is_const_v<Void>)
  {
    return {data, precision};
  }
};

using Input = Buffer<const void>;
using Output = Buffer<void>;

// Calls `body` with a value of the element type, so that `decltype` recovers it.
template <class Body>
decltype(auto) with_element_type(Precision precision, Body&& body) {
  if (precision == Precision::kFloat16) return body(Float16{});
  if (precision == Precision::kBFloat16) return body(BFloat16{});
  return body(float{});
}

constexpr int64_t divide_up(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

}  // namespace foothill::kernels
