#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/plain_tensor.h"

namespace foothill::ops::formats {

// Only such a tensor has memory, and so a format.
inline bool is_real(const at::Tensor& tensor) {
  return runtime::is_plain(tensor) && !tensor.is_meta();
}

}  // namespace foothill::ops::formats
