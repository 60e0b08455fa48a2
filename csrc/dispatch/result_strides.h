// The card's front end allocates nearly every result contiguous, where PyTorch's CPU kernels follow
// the strides of their inputs. It decides which views of a result are possible.
#pragma once

#include <ATen/core/Tensor.h>

#include "dispatch/operator_info.h"

namespace foothill::dispatch {

// Whether a launch of the operator makes this result contiguous. If not, it has PyTorch's strides.
bool result_is_contiguous(const c10::FunctionSchema& schema, size_t index);

// Replaces the results that have other strides than the card's. Call it inside a KernelScope.
void restride_results(const c10::FunctionSchema& schema, Values results);

// The `out` arguments that a call will resize. The card's resize makes them contiguous.
class EmptyOuts {
 public:
  EmptyOuts(const c10::FunctionSchema& schema, ConstValues arguments);

  // After the kernel, and inside its KernelScope.
  void restride() const;

 private:
  c10::SmallVector<at::Tensor, 2> tensors_;
};

}  // namespace foothill::dispatch
