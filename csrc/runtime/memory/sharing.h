#pragma once

#include <ATen/core/TensorBase.h>

namespace foothill::runtime {

// From now on the bytes of the tensor's storage are those of `host`, which other processes map too.
// It keeps its old block as well, so that the device still counts it.
void use_shared_memory(const at::TensorBase& tensor, const at::TensorBase& host);

// Gives the tensor's storage the bytes of the storage of `whole` from `offset` on, in place of its
// own. They must be there.
void point_into(const at::TensorBase& tensor, const at::TensorBase& whole, size_t offset);

}  // namespace foothill::runtime
