// What the card makes of a copy: a transfer of bytes, which takes anything, or a kernel with
// limits.
#pragma once

#include <ATen/core/Tensor.h>

#include "dispatch/operator_info.h"

namespace foothill::dispatch {

// Where copy_, _to_copy or clone writes.
struct CopyTarget {
  c10::Device device;
  c10::ScalarType dtype;
  // Undefined if the call allocates it. It then has the source's shape.
  const at::Tensor& tensor;
  bool keeps_strides = false;  // Of the source, if it is allocated.
};

void check_copy(const at::Tensor& source, const CopyTarget& target, bool non_blocking,
                Verdict& verdict);

}  // namespace foothill::dispatch
