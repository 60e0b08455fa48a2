// Copies that choose their storage format. They are steps of a kernel, not launches.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/memory/storage.h"

namespace foothill::ops {

// The same view of a copy of the tensor's whole storage. `layout` has that storage's shape.
at::Tensor copy_storage(const at::Tensor& tensor, runtime::StorageLayout layout);

// A contiguous copy. `layout` has the tensor's shape.
at::Tensor copy_in_layout(const at::Tensor& tensor, runtime::StorageLayout layout);

}  // namespace foothill::ops
