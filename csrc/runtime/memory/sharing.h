#pragma once

#include <ATen/core/TensorBase.h>

namespace foothill::runtime {

// From now on the bytes of the tensor's storage are those of `host`, which other processes map too.
// It keeps its old block as well, so that the device still counts it.
void use_shared_memory(const at::TensorBase& tensor, const at::TensorBase& host);

}  // namespace foothill::runtime
