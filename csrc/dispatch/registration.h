// Puts the launch path in front of ATen's kernels on the npu, and of other libraries' CPU kernels.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <atomic>
#include <functional>

#include "delegate/adapter.h"
#include "dispatch/operator_info.h"

namespace foothill::dispatch {

using BoxedKernel =
    std::function<void(const c10::OperatorHandle&, c10::DispatchKeySet, c10::Stack*)>;

// An ATen kernel whose every call is a launch.
class LaunchedKernel final : public c10::OperatorKernel {
 public:
  LaunchedKernel(const c10::OperatorHandle& op, BoxedKernel kernel, bool above_autograd = false);

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) const;

 private:
  BoxedKernel kernel_;
  delegate::Adapter adapter_;
  bool above_autograd_;
  mutable std::atomic<const OperatorInfo*> info_ = nullptr;  // From the first call on.
};

// PyTorch warns once when a kernel is overridden. While this lives, that one warning is kept for
// the user.
class QuietOverrides final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}

  c10::WarningUtils::WarnAlways always_{true};
  c10::WarningUtils::WarningHandlerGuard handler_{this};
};

// Whether a call of this ATen operator on npu tensors is one launch.
bool is_launched(const c10::OperatorHandle& op);

// Its kernel launches itself (direct.h). Before register_launches().
void note_direct_kernel(const c10::OperatorName& name);

// Wraps Foothill's own ATen kernels, and those of PyTorch's composites that are one kernel on the
// card. Then it delegates every operator that has no npu kernel. Call it once.
void register_launches();

}  // namespace foothill::dispatch
