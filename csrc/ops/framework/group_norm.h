// What PyTorch's group norm and Ascend's fused ones share.
#pragma once

#include "kernels/norm/group_norm.h"
#include "ops/framework/normalization.h"

namespace foothill::ops {

// How the kernels see an input.
struct GroupLayout {
  GroupLayout(const Tensor& input, int64_t batch, int64_t channels, int64_t groups)
      : format(input.size(0) == batch && input.size(1) == channels ? input.suggest_memory_format()
                                                                   : at::MemoryFormat::Contiguous),
        norm{batch, channels, input.numel() == 0 ? 0 : input.numel() / (batch * channels), groups,
             format != at::MemoryFormat::Contiguous} {}

  GroupLayout(const Tensor& input, int64_t groups, double swish_scale)
      : GroupLayout(input, input.size(0), input.size(1), groups) {
    norm.swish_scale = static_cast<float>(swish_scale);
  }

  at::MemoryFormat format;
  kernels::GroupNorm norm;
};

void check_batch_and_channels(const Call& call, const Tensor& input);
void check_groups(const Call& call, const Tensor& input, const c10::SymInt& channels,
                  int64_t groups, const OptionalTensor& weight, const OptionalTensor& bias);
void check_group_statistics(const Call& call, const Tensor& input, const c10::SymInt& batch,
                            int64_t groups, const Tensor& mean, const Tensor& rstd);
void refuse_unless_positive_eps(const Call& call, double eps);

// Returns y, mean and rstd.
ThreeTensors normalize_groups(const Call& call, GroupLayout layout, const Tensor& input,
                              const OptionalTensor& weight, const OptionalTensor& bias, double eps,
                              at::ScalarType saved_dtype);

Gradients group_gradients(const Call& call, GroupLayout layout, const Tensor& grad_out,
                          const Tensor& input, const OptionalTensor& weight,
                          const OptionalTensor& bias, const Tensor& mean, const Tensor& rstd,
                          GradientMask mask);

}  // namespace foothill::ops
