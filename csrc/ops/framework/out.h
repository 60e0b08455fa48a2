#pragma once

#include "ops/framework/call.h"

namespace foothill::ops {

// An `out=` argument. The kernel fills dense(), and commit() makes that the argument's value.
class Out {
 public:
  // Only checks, so a call that is refused changes nothing.
  Out(const Call& call, std::string_view name, Tensor& out, at::IntArrayRef sizes,
      at::ScalarType dtype);

  // Contiguous, and apart from every input: the argument itself if it qualifies.
  const Tensor& dense();

  Tensor& commit();

 private:
  const Call& call_;
  Tensor& out_;
  c10::DimVector sizes_;
  bool shares_storage_ = false;
  Tensor dense_;
};

}  // namespace foothill::ops
