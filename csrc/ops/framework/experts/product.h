// One matrix product of an operator that has several, or fuses it with something else.
#pragma once

#include <c10/util/FunctionRef.h>

#include "ops/framework/row_groups.h"
#include "ops/framework/scaled_matmul.h"

namespace foothill::ops {

// An optional argument that names a dtype.
struct DtypeNumber {
  std::string_view name;
  std::optional<int64_t> value;
};

// Floats, or codes with their scale.
ScaledOperand operand_of(const Call& call, const Argument& values,
                         const Argument& scale = {"", Tensor()}, const DtypeNumber& dtype = {},
                         const DtypeNumber& scale_dtype = {});

// Rows that are to be regrouped cannot share a scale in blocks.
void check_scales_by_row(const Call& call, const ScaledOperand& x);

// x @ weight + bias, summed in float32 or exactly in int32:
//   floats by floats
//   floats by codes     x @ ((weight + offset) * scale)
//   codes by codes      with the scales of ScaledOperand. An int32 bias comes before them.
struct Product {
  ScaledOperand x;       // [m, k]
  ScaledOperand weight;  // [k, n], or stacked as [experts, k, n], and then so is all that follows.
  Argument bias{"", Tensor()};
  Argument offset{"", Tensor()};
  // For int8 by int4, the card multiplies x - 8, and leaves it to the caller to pass
  // 8 * sum(weight * scale) here. The offset is then added after the scale.
  Argument assist{"", Tensor()};
  at::IntArrayRef group_sizes = {};
  // For floats by integers, each step of dequantisation is rounded to the dtype of x.
  bool rounds_weight = false;

  // These make every check, and give n.
  c10::SymInt check(const Call& call) const;
  c10::SymInt check_stacked(const Call& call) const;

  Product of_expert(int64_t expert) const;
  Product of_rows(int64_t begin, int64_t count) const;

  // The groups are stretches of k. The weight is [k, n], and each scale has a row for each group,
  // or MX pairs that start afresh in each, as mx_quantized_groups() gives them.
  c10::SymInt check_by_depth(const Call& call, const c10::SymInt& groups) const;
  Product of_depth(int64_t group, int64_t begin, int64_t count) const;

  // y is contiguous, and holds floats. For integers it may hold int8, or the int32 sums.
  void write(const Call& call, const Tensor& y) const;
  Tensor result(const Call& call, at::ScalarType dtype) const;  // Checks, and takes meta tensors.
};

// Each group of rows by its expert. Rows beyond the groups are zero.
void multiply_groups(const Call& call, c10::function_ref<Product(int64_t)> of_expert,
                     const RowGroups& groups, const Tensor& y);
void multiply_groups(const Call& call, const Product& stacked, const RowGroups& groups,
                     const Tensor& y);

// The floating-point dtype that an argument asks for.
at::ScalarType float_dtype_named(const Call& call, std::string_view name, int64_t number);

}  // namespace foothill::ops
