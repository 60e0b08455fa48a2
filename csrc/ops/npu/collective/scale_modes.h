// The numbers by which the operators that exchange rows say what an operand's scales are for.
#pragma once

#include "ops/framework/experts/product.h"

namespace foothill::ops::collective {

enum ScaleMode : int64_t {
  kUnscaled,
  kPerTensor,
  kPerChannel,
  kPerToken,
  kPerGroup,
  kPerBlock,
  kMicroscaled,
  kMeasuredPerToken,
};

// A scale's shape decides how it applies, so the mode only has to agree with it.
inline void check_scale_mode(const Call& call, std::string_view name, std::optional<int64_t> mode,
                             const ScaledOperand& operand) {
  call.check(mode.has_value(), kOpsParam, name, " must be given");
  const Argument& scale = operand.scale;
  if (mode == kUnscaled || mode == kMeasuredPerToken) {
    return call.check(!scale.defined(), kOpsParam, name, " ", mode.value_or(0), " takes no ",
                      scale.name);
  }
  call.check_given(scale);
  const bool blocks = mode == kPerGroup || mode == kPerBlock;
  call.check(operand.microscaled == (mode == kMicroscaled) &&
                 (operand.microscaled || scale.dim() == (blocks ? 2 : 1)),
             kOpsParam, name, " ", mode.value_or(0), " does not suit ", scale.name, " of ",
             dtype_name(scale.scalar_type()), " ", scale.sym_sizes());
}

}  // namespace foothill::ops::collective
