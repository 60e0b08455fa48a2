// The checks of one tensor argument that many operators make.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "ops/framework/call.h"

namespace foothill::ops {

// PyTorch lets None through to an argument that is not optional.
inline void check_given(const Call& call, std::string_view name, const Tensor& tensor) {
  call.check(tensor.defined(), kOpsParam, name, " must be a tensor, but got None");
}

inline void check_float(const Call& call, std::string_view name, const Tensor& tensor) {
  check_given(call, name, tensor);
  call.check_dtype(name, tensor, {at::kFloat, at::kHalf, at::kBFloat16});
  call.require_arithmetic(tensor.scalar_type());
}

inline void check_shape(const Call& call, std::string_view name, const Tensor& tensor,
                        c10::SymIntArrayRef shape) {
  call.check(tensor.sym_sizes() == shape, kOpsParam, name, " must have shape ", shape, ", but got ",
             tensor.sym_sizes());
}

inline void check_like(const Call& call, std::string_view name, const Tensor& tensor,
                       c10::SymIntArrayRef shape, at::ScalarType dtype) {
  check_given(call, name, tensor);
  check_shape(call, name, tensor, shape);
  call.check_dtype(name, tensor, {dtype});
}

// For dtypes that the kernels could convert, but that the card does not take.
inline void refuse_other_dtypes(const Call& call, std::string_view name, at::ScalarType dtype,
                                std::initializer_list<at::ScalarType> taken) {
  call.require_arithmetic(dtype);
  if (std::ranges::find(taken, dtype) != taken.end()) return;
  std::string choices;
  for (const at::ScalarType choice : taken) {
    choices += (choices.empty() ? "" : " or ") + dtype_name(choice);
  }
  call.refuse_unless(false, kPtaAcl, name, " must be ", choices, ", but got ", dtype_name(dtype));
}

}  // namespace foothill::ops
