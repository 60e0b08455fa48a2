#include "ops/framework/group_norm.h"

#include <limits>

#include "chips/rules/layers.h"

namespace foothill::ops {

void check_groups(const Call& call, const Tensor& input, const c10::SymInt& channels,
                  int64_t groups, const OptionalTensor& weight, const OptionalTensor& bias) {
  call.check(groups > 0, kOpsValue, "the number of groups must be positive, but got ", groups);
  call.check(channels % groups == 0, kOpsParam, "the number of groups (", groups,
             ") must divide the number of channels (", channels, ")");
  check_per_channel(call, {"weight", weight}, input, channels);
  check_per_channel(call, {"bias", bias}, input, channels);
}

void check_batch_and_channels(const Call& call, const Tensor& input) {
  call.check(input.dim() >= 2, kOpsParam,
             "input must have a batch and a channel dimension, but got shape ", input.sym_sizes());
}

void refuse_unless_positive_eps(const Call& call, double eps) {
  call.refuse_unless(eps > 0, chips::rules::kGroupNormPositiveEps, eps);
}

void check_group_statistics(const Call& call, const Tensor& input, const c10::SymInt& batch,
                            int64_t groups, const Tensor& mean, const Tensor& rstd) {
  call.check(mean.defined() && rstd.defined(), kOpsParam, "mean and rstd must be given");
  for (const Argument& values : {Argument("mean", mean), Argument("rstd", rstd)}) {
    // Dividing, because batch * groups can overflow when there are no channels.
    const c10::SymInt count = values.sym_numel();
    call.check(count % groups == 0 && count / groups == batch, kOpsParam, values.name,
               " must have one value for each of ", batch, " samples and ", groups,
               " groups, but got shape ", values.sym_sizes());
    check_mixes_with(call, values, input);
  }
}

ThreeTensors normalize_groups(const Call& call, GroupLayout layout, const Tensor& input,
                              const OptionalTensor& weight, const OptionalTensor& bias, double eps,
                              at::ScalarType saved_dtype) {
  const Tensor x = input.contiguous(layout.format);
  const Tensor y = empty_like(call, x, layout.format);
  const Tensor mean = call.empty({layout.norm.batch, layout.norm.groups}, at::kFloat);
  const Tensor rstd = call.empty(mean.sizes(), at::kFloat);
  if (x.numel() == 0) {
    mean.zero_();
    rstd.fill_(std::numeric_limits<float>::quiet_NaN());
  } else {
    const Float32Array weights(weight);
    const Float32Array biases(bias);
    layout.norm.weight = weights.data();
    layout.norm.bias = biases.data();
    kernels::group_norm(layout.norm, eps, read(x), write(y), write(mean).as<float>(),
                        write(rstd).as<float>(), torch_threads());
  }
  return {y, mean.to(saved_dtype), rstd.to(saved_dtype)};
}

Gradients group_gradients(const Call& call, GroupLayout layout, const Tensor& grad_out,
                          const Tensor& input, const OptionalTensor& weight,
                          const OptionalTensor& bias, const Tensor& mean, const Tensor& rstd,
                          GradientMask mask) {
  const Tensor x = input.contiguous(layout.format);
  Gradients gradients(call, x, layout.format, layout.norm.channels, mask);
  if (x.numel() == 0) return gradients;
  const Float32Array weights(weight);
  const Float32Array biases(bias);
  layout.norm.weight = weights.data();
  layout.norm.bias = biases.data();
  kernels::group_norm_backward(layout.norm, read(grad_out.contiguous(layout.format)), read(x),
                               Float32Array(mean).data(), Float32Array(rstd).data(),
                               gradients.buffers(), torch_threads());
  return gradients;
}

}  // namespace foothill::ops
