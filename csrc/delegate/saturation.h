// Chips in saturation mode have no infinities or NaN: overflow gives the largest finite value, an
// undefined result gives 0, and either sets a flag on the device.
//
// Source: Ascend/pytorch, manual page INF_NAN_MODE_ENABLE.
#pragma once

#include <ATen/core/ivalue.h>

namespace foothill::delegate {

// Rewrites a result that a kernel has just produced from `inputs`. Infinities that were among the
// inputs, such as an attention mask's, do not count as overflow.
void saturate(const at::Tensor& result, c10::ArrayRef<c10::IValue> inputs);

}  // namespace foothill::delegate
