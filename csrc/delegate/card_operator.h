// The layer in front of every kernel, which makes it refuse, accept and round as the card's does.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <functional>
#include <memory>

namespace foothill::delegate {

using BoxedKernel =
    std::function<void(const c10::OperatorHandle&, c10::DispatchKeySet, c10::Stack*)>;

// `kernel` behind the rules of `op`, for registration on the npu.
torch::CppFunction with_rules(const c10::OperatorHandle& op, BoxedKernel kernel);

// For an elementwise operator whose own kernel is too quick to afford boxing. That kernel asks
// whether the rules would do anything, and if so, or if the call is not for it, hands it over.
class Shortcut {
 public:
  Shortcut(const c10::OperatorHandle& op, BoxedKernel kernel);

  // Whether a call whose npu tensors are all like this one needs no rule.
  bool is_open_to(const at::Tensor& tensor) const;

  // `kernel` behind the rules.
  void take_long_way(c10::Stack& stack) const;

 private:
  c10::OperatorHandle op_;
  std::unique_ptr<c10::OperatorKernel> layer_;
};

// Puts the rules in front of Foothill's own kernels, and of those of PyTorch's composites that are
// one kernel on the card. Call it once, before anything is delegated.
void put_rules_before_kernels();

}  // namespace foothill::delegate
