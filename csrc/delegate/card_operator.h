// The layer in front of every kernel, which makes it refuse, accept and round as the card's does.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <functional>

namespace foothill::delegate {

using BoxedKernel =
    std::function<void(const c10::OperatorHandle&, c10::DispatchKeySet, c10::Stack*)>;

// `kernel` behind the rules of `op`, for registration on the npu.
torch::CppFunction with_rules(const c10::OperatorHandle& op, BoxedKernel kernel);

// Puts the rules in front of Foothill's own kernels, and of those of PyTorch's composites that are
// one kernel on the card. Call it once, before anything is delegated.
void put_rules_before_kernels();

}  // namespace foothill::delegate
