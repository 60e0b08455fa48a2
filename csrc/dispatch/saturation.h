// Chips in saturation mode have no infinities or NaN: overflow gives the largest finite value, an
// undefined result gives 0, and either sets a flag on the device.
//
// Source: Ascend/pytorch, manual page INF_NAN_MODE_ENABLE.
#pragma once

#include <vector>

#include "dispatch/operator_info.h"

namespace foothill::dispatch {

// Of one launch. Infinities that were among its inputs, such as an attention mask's, do not count
// as overflow.
class Saturation {
 public:
  // Before the kernel runs.
  Saturation(const OperatorInfo& op, ConstValues arguments);

  // Rewrites the results and the written arguments.
  void finish(ConstValues results);

 private:
  void saturate(const at::Tensor& output);

  const OperatorInfo& op_;
  // Those that the kernel leaves alone, and are yet to be searched.
  std::vector<at::Tensor> inputs_;
  std::vector<at::Tensor> written_;
  bool had_inf_or_nan_ = false;
};

}  // namespace foothill::dispatch
