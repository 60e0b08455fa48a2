// What lets fake tensors meet the rules of real ones. They reach no npu kernel, so FakeTensorMode
// asks here how the npu would run each call (foothill/patches/fake_tensors.py).
#pragma once

#include <ATen/core/Tensor.h>

#include "dispatch/operator_info.h"

namespace foothill::dispatch {

enum class Route : uint8_t {
  kRehearsed,  // One call with rules_of(op).
  kSteps,      // PyTorch's kernel calls other operators, and each of them meets its rules.
  kComposite,  // The same, and it runs above autograd.
  kNoRules,    // A view, or a library's own npu kernel.
};

Route route_of(const c10::OperatorHandle& op);

// As describe(), and also for the factories, which check their rules without a launch.
OperatorInfo rules_of(const c10::OperatorHandle& op);

// FakeTensorMode gives its tensors the storage of meta tensors.
inline bool is_fake(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  return impl.is_python_dispatch() && impl.has_storage() &&
         !impl.key_set().has(c10::DispatchKey::Functionalize) &&
         impl.unsafe_storage().device_type() == c10::kMeta;
}

}  // namespace foothill::dispatch
