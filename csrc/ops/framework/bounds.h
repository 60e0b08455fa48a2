// Bad input that many operators meet: a rank, an axis, a number or an index out of its bounds.
#pragma once

#include <string_view>

#include "ops/framework/call.h"

namespace foothill::ops {

inline void check_vector(const Call& call, const Argument& tensor) {
  call.check(tensor.dim() == 1, kOpsParam, tensor.name, " must be 1-D, but has shape ",
             tensor.sym_sizes());
}

inline void check_matrix(const Call& call, const Argument& tensor) {
  call.check(tensor.dim() == 2, kOpsParam, tensor.name, " must be 2-D, but has shape ",
             tensor.sym_sizes());
}

inline void check_least_rank(const Call& call, const Argument& tensor, int64_t least) {
  call.check(tensor.dim() >= least, kOpsParam, tensor.name, " must have at least ", least,
             least == 1 ? " dimension" : " dimensions", ", but has shape ", tensor.sym_sizes());
}

// A negative axis counts from the end.
inline void check_axis(const Call& call, std::string_view name, int64_t axis, const Tensor& x) {
  call.check(axis >= -x.dim() && axis < x.dim(), kOpsParam, name, " ", axis,
             " is out of range for an input of shape ", x.sym_sizes());
}

inline void check_range(const Call& call, std::string_view name, int64_t value, int64_t least,
                        int64_t most) {
  call.check(value >= least && value <= most, kOpsValue, name, " must be from ", least, " to ",
             most, ", but got ", value);
}

// For a list of which only some entries are used. read_indices() checks a whole one.
inline void check_entry(const Call& call, std::string_view name, c10::ArrayRef<int64_t> list,
                        int64_t entry, int64_t least, int64_t most) {
  if (list[entry] >= least && list[entry] <= most) return;
  call.fail(kOpsValue, name, " must hold values from ", least, " to ", most, ", but entry ", entry,
            " is ", list[entry]);
}

}  // namespace foothill::ops
