// A call's results without their values, from its Meta kernel or from a bound.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <utility>
#include <vector>

#include "dispatch/operator_info.h"

namespace foothill::dispatch::dry {

class Forecast {
 public:
  // Throws what the Meta kernel does. It takes none of the device's memory.
  Forecast(const c10::OperatorHandle& op, ConstValues arguments, c10::Device device);

  bool has_large_result() const;

  // Allocates the results, which are unknown, and resizes each `out`.
  c10::Stack allocate() &&;

 private:
  at::Tensor stand_in(const at::Tensor& real);
  void replace_masks(const c10::IValue& real, c10::IValue& indices);
  bool take_bound(ConstValues arguments);
  at::Tensor real_result(const at::Tensor& result) const;

  std::string stem_;
  c10::Device device_;
  c10::Stack stack_;
  std::vector<std::pair<at::Tensor, at::Tensor>> stand_ins_;  // Each after its real tensor.
  std::string_view bound_;                                    // The one that was taken, in words.
};

// Whether a call on these tensors is forecast by a bound, where some are unknown.
bool shape_depends_on_values(const c10::OperatorHandle& op, ConstValues arguments);

}  // namespace foothill::dispatch::dry
