// Parameters and statistics as the kernels take them.
#pragma once

#include <algorithm>

#include "kernels/elementwise/convert.h"
#include "ops/framework/buffers.h"
#include "ops/framework/call.h"
#include "ops/framework/tensors.h"

namespace foothill::ops {

// An optional npu tensor in contiguous float32, with `offset` added to every value. It is the
// tensor itself if that needs no change.
class Float32Array {
 public:
  explicit Float32Array(const OptionalTensor& tensor, float offset = 0) : values_(dense(tensor)) {
    if (!values_.defined() || (values_.scalar_type() == at::kFloat && offset == 0)) return;
    const Tensor widened = empty_npu(values_.sizes(), at::kFloat, values_.device().index());
    kernels::convert(read(values_), write(widened), values_.numel());
    if (offset != 0) {
      std::for_each_n(write(widened).as<float>(), values_.numel(), [=](float& v) { v += offset; });
    }
    values_ = widened;
  }

  const Tensor& tensor() const { return values_; }
  const float* data() const { return read(values_).as<float>(); }

 private:
  Tensor values_;
};

}  // namespace foothill::ops
