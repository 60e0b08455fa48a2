#pragma once

#include <ATen/core/Tensor.h>

namespace foothill::runtime {

// False for tensors whose operators must stay visible to someone else: fake, functional, batched
// and subclassed ones, and those with a forward gradient. Such a tensor may have no memory at all.
inline bool is_plain(const at::Tensor& tensor) {
  using c10::DispatchKey;
  constexpr c10::DispatchKeySet kWrappers({DispatchKey::Python, DispatchKey::Functionalize,
                                           DispatchKey::FuncTorchGradWrapper,
                                           DispatchKey::FuncTorchBatched, DispatchKey::Batched});
  return !tensor.defined() ||
         (!tensor.key_set().has_any(kWrappers) && !tensor._fw_grad(/*level=*/0).defined());
}

}  // namespace foothill::runtime
