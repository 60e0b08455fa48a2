// On any accelerator PyTorch takes a route for max_pool1d that is slow here.
#include <torch/library.h>

#include "delegate/bridge.h"

namespace foothill::ops {

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("max_pool1d", torch::CppFunction::makeFromBoxedFunction<delegate::bridge>());
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("max_pool1d", torch::CppFunction::makeFromBoxedFunction<delegate::bridge>());
}

}  // namespace foothill::ops
