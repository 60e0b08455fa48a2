// The scales, offsets and biases of quantised operators, as the kernels take them.
#pragma once

#include <vector>

#include "ops/framework/argument.h"

namespace foothill::ops {

// A short tensor as `count` floats, a lone one repeated. A 64-bit integer is a packed scale. An
// absent tensor gives none.
std::vector<float> floats_of(const Tensor& tensor, int64_t count);

// What a packed scale adds to an int8 result, plus the offset given beside it.
std::vector<float> offsets_of(const Tensor& scale, const Tensor& offset, int64_t count);

template <class T>
const T* data_or_null(const Tensor& tensor) {
  return tensor.defined() ? tensor.const_data_ptr<T>() : nullptr;
}

template <class T>
const T* data_or_null(const std::vector<T>& values) {
  return values.empty() ? nullptr : values.data();
}

}  // namespace foothill::ops
