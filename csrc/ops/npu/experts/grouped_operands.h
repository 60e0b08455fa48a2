// The operands of npu_grouped_matmul, and the dtypes and shapes that they must have.
#pragma once

#include "ops/framework/experts/product.h"
#include "ops/npu/experts/groups.h"
#include "ops/npu/experts/operators.h"

namespace foothill::ops::experts {

// kScaled is whatever has int4 or narrow floats, except floats by int4.
enum class Arithmetic { kFloat, kInteger, kWeightOnly, kScaled };
enum Activation : int64_t { kNone = 0, kRelu = 1, kTanhGelu = 2, kFastGelu = 4, kSilu = 5 };

// The arguments, of which x and weight are not empty, and the dtype of the results.
struct Operands : args::GroupedMatmul {
  at::ScalarType output;

  int64_t activation() const { return act_type.value_or(kNone); }

  Arithmetic arithmetic() const;

  // The x that weight[index] multiplies, in whole or in part.
  const Tensor& x_for(size_t index) const { return x[x.size() == 1 ? 0 : index]; }
};

// The lists' lengths and dtypes.
void check_operands(const Call& call, const Operands& o);

// All that goes with one weight tensor.
Product product_of(const Call& call, const Operands& o, size_t index);

// Checks its shapes, and gives its N.
c10::SymInt check_weight(const Call& call, const Operands& o, const Grouping& grouping,
                         const Product& product, size_t index);

}  // namespace foothill::ops::experts
