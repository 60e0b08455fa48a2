// The steps that the operators of an attention layer share. Each rounds to its operands' dtype, as
// the card's do, and that is also the dtype of what they save for backward.
#pragma once

#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/addmm.h>

#include "ops/framework/call.h"

namespace foothill::ops::attention_layer {

// x @ weight + bias, where the bias is optional.
inline Tensor project(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return bias.defined() ? at::addmm(bias, x, weight) : x.mm(weight);
}

// From [batch * length, heads * size] to [batch, heads, length, size].
inline Tensor split_heads(const Tensor& rows, int64_t length, int64_t heads) {
  return rows.reshape({rows.size(0) / length, length, heads, rows.size(1) / heads})
      .transpose(1, 2)
      .contiguous();
}

inline Tensor merge_heads(const Tensor& x) {
  return x.transpose(1, 2).contiguous().view({x.size(0) * x.size(2), x.size(1) * x.size(3)});
}

// The gradient of the scores, from that of their softmax.
inline Tensor through_softmax(const Tensor& gradient, const Tensor& softmax) {
  return at::_softmax_backward_data(gradient.to(at::kFloat), softmax.to(at::kFloat), -1, at::kFloat)
      .to(gradient.scalar_type());
}

}  // namespace foothill::ops::attention_layer
