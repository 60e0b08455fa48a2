// An argument of a call, as a rule's condition sees it. It has no values of tensors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "chips/dtypes.h"
#include "chips/formats.h"

namespace foothill::chips {

// Rules run before bad input has been turned away, so every question has an answer.
struct Operand {
  enum Kind : uint8_t { kNone, kTensor, kNumber, kBool, kDtype, kText, kList, kOther };

  Kind kind = kNone;
  Dtypes dtype = 0;  // Of a tensor, a number or a dtype argument. For a list, those of its items.
  double number = std::numeric_limits<double>::quiet_NaN();
  std::string_view text;
  std::vector<Operand> items;

  // Tensors only.
  Sizes sizes;
  Sizes strides;
  int64_t rank = -1;
  Format format = Format::kNd;
  bool contiguous = true;
  bool on_cpu = false;
  bool requires_grad = false;

  // NaN unless it is a number or a bool, so that comparisons with an absent argument are false.
  operator double() const { return number; }
  explicit operator bool() const = delete;  // NaN would be true. Use is_true() or given().

  bool given() const { return kind != kNone; }
  bool is_true() const { return kind == kBool && number != 0; }
  bool is(Dtypes set) const { return (dtype & set) != 0; }
  bool is_not(Dtypes set) const { return (dtype & ~set) != 0; }
  int64_t integer() const;  // 0 unless it is a number in range.

  int64_t dim() const { return rank; }
  int64_t size(int64_t dim) const;    // -1 if there is no such dimension.
  int64_t stride(int64_t dim) const;  // The same.
  int64_t numel() const;              // -1 unless it is a tensor.
  bool has_shape_of(const Operand& other) const { return std::ranges::equal(sizes, other.sizes); }

  // As in ATen, a list of one stands for that item repeated. Beyond a longer list, items are
  // absent.
  const Operand& operator[](int index) const;
  int64_t length() const { return std::ssize(items); }
  template <class Test>
  bool any(Test test) const {
    return std::any_of(items.begin(), items.end(), test);
  }
};

// For errors: "float16 [2, 3]", "[1, 1]", "'mean'".
std::string describe(const Operand& operand);

}  // namespace foothill::chips
