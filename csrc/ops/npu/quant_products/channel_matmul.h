// A batched product of two quantised operands, with a scale for each row and for each column.
#pragma once

#include "ops/framework/encoding.h"

namespace foothill::ops::quant_products {

// (x1 @ x2 + int32 bias) * scale * pertoken_scale + offset + floating-point bias. For int4
// operands, scale and offset may also have a row for each group of x2's rows.
struct ChannelMatmul {
  Argument x1;
  Argument x2;
  Encoding x1_encoding;
  Encoding x2_encoding;
  at::ScalarType output;
  Argument scale;
  Argument pertoken_scale = {"", Tensor()};
  Argument bias = {"", Tensor()};
  Argument offset = {"", Tensor()};

  bool has_groups() const { return x2_encoding.is(Code::kInt4) && scale.dim() == 2; }
  bool sums_integers() const { return !x1_encoding.is_float8() && !has_groups(); }
  bool has_integer_bias() const { return bias.defined() && bias.scalar_type() == at::kInt; }
};

// Checks the shapes, but not the dtypes. A group_size of 0 is left to the shape of the scale.
Tensor channel_matmul(const Call& call, const ChannelMatmul& a, int64_t group_size = 0);

// An optional bias is a row, or one for each matrix of a 3-D result.
void check_bias_shape(const Call& call, const Argument& bias, c10::SymIntArrayRef result);

}  // namespace foothill::ops::quant_products
