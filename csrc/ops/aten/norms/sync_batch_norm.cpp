// The steps of SyncBatchNorm, which the card has and the CPU lacks, with CUDA's meanings. Half
// precision is computed in float32.
#include <ATen/MemoryOverlap.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/var_mean.h>
#include <ATen/ops/where.h>
#include <torch/library.h>

#include <array>

#include "ops/framework/buffers.h"
#include "ops/framework/call.h"
#include "ops/framework/out.h"
#include "ops/framework/tensors.h"

namespace foothill::ops {
namespace {

// The input of a batch norm step, seen as [batch, channels, the rest].
class StepInput {
 public:
  StepInput(const Call& call, const Tensor& input) : call_(call), input_(input) {
    call.check_dtype({"input", input}, {at::kFloat, at::kHalf, at::kBFloat16, at::kDouble});
    call.check(input.dim() >= 2, kOpsParam, "input must be [batch, channels, ...], but got ",
               input.sizes());
  }

  Tensor values(std::string_view name, const Tensor& tensor) const {
    call_.check(tensor.sizes() == input_.sizes(), kOpsParam, name, " must have the input's shape ",
                input_.sizes(), ", but got ", tensor.sizes());
    return tensor.to(wide_dtype(input_)).unsqueeze(-1).flatten(2);
  }

  // Shaped to broadcast against values().
  Tensor vector(std::string_view name, const Tensor& tensor) const {
    call_.check(tensor.numel() == input_.size(1), kOpsParam, name, " must have ", input_.size(1),
                " elements, one for each channel, but got ", tensor.sizes());
    return tensor.to(wide_dtype(input_)).reshape({input_.size(1), 1});
  }

  Tensor centred(const Tensor& mean) const {
    return values("input", input_) - vector("mean", mean);
  }

  Tensor scale(const Tensor& invstd, const OptionalTensor& weight) const {
    const Tensor unweighted = vector("invstd", invstd);
    return given(weight) ? unweighted * vector("weight", or_undefined(weight)) : unweighted;
  }

  Tensor like_input(const Tensor& result) const {
    return result.to(input_.scalar_type()).reshape(input_.sizes());
  }

 private:
  const Call& call_;
  const Tensor& input_;
};

// A constant channel with no epsilon gives 0, not infinity.
Tensor inverse_deviation(const Tensor& variance, double eps) {
  const Tensor padded = variance + eps;
  return padded.rsqrt().masked_fill_(padded == 0, 0);
}

// The card narrows its results only when both the input and the mean are float16.
Tensor as_statistic(const Tensor& values, const Tensor& input, const Tensor& mean) {
  const bool narrow = input.scalar_type() == at::kHalf && mean.scalar_type() == at::kHalf;
  return narrow ? values.to(at::kHalf) : values;
}

constexpr std::array<int64_t, 2> kBatchAndSpace = {0, 2};

TwoTensors batch_norm_stats(const Tensor& input, double eps) {
  const Call call("batch_norm_stats", {{"input", input}});
  const auto [variance, mean] =
      at::var_mean(StepInput(call, input).values("input", input), kBatchAndSpace,
                   /*correction=*/at::Scalar(0));
  return {mean, inverse_deviation(variance, eps)};
}

// Joins the ranks' statistics, given as rows. The variance is the mean of each rank's own, plus its
// mean's squared distance from the whole.
TwoTensors gather_stats(const Tensor& input, const Tensor& mean, const Tensor& invstd,
                        const OptionalTensor& running_mean, const OptionalTensor& running_var,
                        double momentum, double eps, const Tensor& counts) {
  const Call call("batch_norm_gather_stats_with_counts", {{"input", input},
                                                          {"mean", mean},
                                                          {"invstd", invstd},
                                                          {"running_mean", running_mean},
                                                          {"running_var", running_var},
                                                          {"counts", counts}});
  call.check(mean.dim() == 2 && invstd.sizes() == mean.sizes() && counts.numel() == mean.size(0),
             kOpsParam, "mean and invstd must be [ranks, channels] and counts [ranks], but got ",
             mean.sizes(), ", ", invstd.sizes(), " and ", counts.sizes());
  for (const Tensor& running : {or_undefined(running_mean), or_undefined(running_var)}) {
    if (!running.defined()) continue;
    call.check(running.is_floating_point() && running.sizes() == mean.sizes().slice(1), kOpsParam,
               "running statistics must be ", mean.size(1), " floating-point values, but got ",
               running.sizes(), " of ", dtype_name(running.scalar_type()));
    at::assert_no_internal_overlap(running);
  }
  const at::ScalarType dtype = wide_dtype(mean);
  const Tensor count = counts.to(dtype).reshape({mean.size(0), 1});
  const Tensor total = count.sum();
  const auto average = [&](const Tensor& rows) {
    return at::where(count > 0, rows * count, 0).sum(0) / total;
  };
  const Tensor whole_mean = average(mean.to(dtype));
  const Tensor own = invstd.to(dtype).pow(-2).sub_(eps).clamp_min_(0).masked_fill_(invstd == 0, 0);
  const Tensor variance = average(own + (mean.to(dtype) - whole_mean).square());

  const auto update = [&](const OptionalTensor& running, const Tensor& value) {
    if (given(running)) running->copy_(running->to(dtype).lerp(value, momentum));
  };
  update(running_mean, whole_mean);
  update(running_var, variance * total / (total - 1));
  return {as_statistic(whole_mean, input, mean),
          as_statistic(inverse_deviation(variance, eps), input, mean)};
}

Tensor batch_norm_elemt(const Tensor& input, const OptionalTensor& weight,
                        const OptionalTensor& bias, const Tensor& mean, const Tensor& invstd,
                        double /*eps: already in invstd*/) {
  const Call call(
      "batch_norm_elemt",
      {{"input", input}, {"weight", weight}, {"bias", bias}, {"mean", mean}, {"invstd", invstd}});
  const StepInput channels(call, input);
  const Tensor result = channels.centred(mean).mul_(channels.scale(invstd, weight));
  return channels.like_input(given(bias) ? result.add_(channels.vector("bias", or_undefined(bias)))
                                         : result);
}

Tensor& batch_norm_elemt_out(const Tensor& input, const OptionalTensor& weight,
                             const OptionalTensor& bias, const Tensor& mean, const Tensor& invstd,
                             double eps, Tensor& out) {
  const Tensor result = ops::batch_norm_elemt(input, weight, bias, mean, invstd, eps);
  const Call call("batch_norm_elemt", {{"mean", mean}});  // The input itself may be `out`.
  Out checked(call, "out", out, result.sizes(), result.scalar_type());
  checked.dense().copy_(result);
  return checked.commit();
}

// Returns sum(g), sum(g (x - mean)), and the gradients of weight and bias.
FourTensors backward_reduce(const Tensor& grad_out, const Tensor& input, const Tensor& mean,
                            const Tensor& invstd, const OptionalTensor& weight, bool for_input,
                            bool for_weight, bool for_bias) {
  const Call call("batch_norm_backward_reduce", {{"grad_out", grad_out},
                                                 {"input", input},
                                                 {"mean", mean},
                                                 {"invstd", invstd},
                                                 {"weight", weight}});
  const StepInput channels(call, input);
  const Tensor gradient = channels.values("grad_out", grad_out);
  const Tensor sum = gradient.sum(kBatchAndSpace);
  const Tensor centred_sum = channels.centred(mean).mul_(gradient).sum(kBatchAndSpace);
  const auto result = [&](const Tensor& values) { return as_statistic(values, input, mean); };
  return {
      for_input ? result(sum) : Tensor(), for_input ? result(centred_sum) : Tensor(),
      for_weight ? result(centred_sum * channels.vector("invstd", invstd).squeeze(1)) : Tensor(),
      for_bias ? result(sum.clone()) : Tensor()};
}

// (g - mean(g) - (x - mean) invstd^2 mean(g (x - mean))) invstd weight, with means over all ranks.
Tensor backward_elemt(const Tensor& grad_out, const Tensor& input, const Tensor& mean,
                      const Tensor& invstd, const OptionalTensor& weight, const Tensor& sum_dy,
                      const Tensor& sum_dy_xmu, const Tensor& count) {
  const Call call("batch_norm_backward_elemt", {{"grad_out", grad_out},
                                                {"input", input},
                                                {"mean", mean},
                                                {"invstd", invstd},
                                                {"weight", weight},
                                                {"sum_dy", sum_dy},
                                                {"sum_dy_xmu", sum_dy_xmu},
                                                {"count", count}});
  const StepInput channels(call, input);
  const Tensor total = count.sum(wide_dtype(input));
  const Tensor slope = channels.vector("invstd", invstd).square() *
                       channels.vector("sum_dy_xmu", sum_dy_xmu) / total;
  return channels.like_input(channels.centred(mean)
                                 .mul_(-slope)
                                 .add_(channels.values("grad_out", grad_out))
                                 .sub_(channels.vector("sum_dy", sum_dy) / total)
                                 .mul_(channels.scale(invstd, weight)));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("batch_norm_stats", batch_norm_stats);
  m.impl("batch_norm_gather_stats_with_counts", gather_stats);
  m.impl("batch_norm_elemt", batch_norm_elemt);
  m.impl("batch_norm_elemt.out", batch_norm_elemt_out);
  m.impl("batch_norm_backward_reduce", backward_reduce);
  m.impl("batch_norm_backward_elemt", backward_elemt);
}

}  // namespace foothill::ops
