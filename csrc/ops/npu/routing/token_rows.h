// Tokens as the rows of a matrix.
#pragma once

#include "kernels/elementwise/gather.h"
#include "ops/framework/buffers.h"
#include "ops/framework/indices.h"

namespace foothill::ops::routing {

using kernels::kNoRow;

inline void check_matrix(const Call& call, const Argument& tensor) {
  call.check(tensor.dim() == 2, kOpsParam, tensor.name, " must be 2-D, but has shape ",
             tensor.sym_sizes());
}

// `to` is contiguous, and its last axis is as long as that of `from`.
inline void gather_rows(const Tensor& from, const Indices& sources, const Tensor& to) {
  const Tensor rows = from.contiguous();
  kernels::gather_rows(rows.const_data_ptr(), sources, from.size(-1) * from.element_size(),
                       to.mutable_data_ptr(), torch_threads());
}

}  // namespace foothill::ops::routing
