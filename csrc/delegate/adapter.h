// Lets an operator take the dtypes that the card takes and PyTorch's CPU kernel does not.
#pragma once

#include <ATen/core/boxing/BoxedKernel.h>
#include <ATen/core/function_schema.h>
#include <c10/util/FunctionRef.h>

#include <optional>

#include "chips/operators.h"

namespace foothill::delegate {

class Adapter {
 public:
  // Runs the operator on the stack.
  using Kernel = c10::function_ref<void()>;

  explicit Adapter(const c10::FunctionSchema& schema);

  // Most operators need nothing.
  bool needed() const {
    return floats_ != Floats::kAsGiven || index_.has_value() || in_float64_ != 0;
  }

  // Whether this is a _foreach operator whose steps are to round only once.
  bool widens_steps() const { return widens_steps_; }

  void run(const c10::FunctionSchema& schema, c10::Stack& stack, Kernel kernel) const;

 private:
  enum class Floats {
    kAsGiven,
    kInFloat32,
    kMixedInFloat32,
    kInFloat32AsStep,
    kHalfToFloat,
    kHalfToFloatBackward,
  };

  Floats floats_ = Floats::kAsGiven;
  std::optional<size_t> index_;   // The argument that may be int32.
  chips::Dtypes in_float64_ = 0;  // Of `self`: those that float64 stands in for.
  bool counts_ = false;           // The values need not be exact then, as in a histogram.
  bool widens_steps_;
};

}  // namespace foothill::delegate
