// Copies that choose their storage format, and the rules for copying between formats.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/memory/storage.h"

namespace foothill::ops {

// The same view of a copy of the tensor's whole storage. `layout` has that storage's shape.
at::Tensor copy_storage(const at::Tensor& tensor, runtime::StorageLayout layout);

// A contiguous copy. `layout` has the tensor's shape.
at::Tensor copy_in_layout(const at::Tensor& tensor, runtime::StorageLayout layout);

// Without aclop kernels, copy_ takes a private format only on the way to the host.
void check_formats_for_copy(const at::Tensor& to, const at::Tensor& from);

}  // namespace foothill::ops
