// ATen operators that the card has and the CPU lacks, with CUDA's meanings. Half precision is
// computed in float32, and statistics stay float32.
#include <ATen/ATen.h>
#include <ATen/MemoryOverlap.h>
#include <torch/library.h>

#include <array>

#include "ops/framework/buffers.h"
#include "ops/framework/call.h"

namespace foothill::ops {
namespace {

using Pair = std::tuple<Tensor, Tensor>;

at::ScalarType wide_dtype(const Tensor& tensor) {
  return at::promote_types(tensor.scalar_type(), at::kFloat);
}

// An undefined tensor for an absent one.
// The input of a batch norm step, seen as [batch, channels, the rest].
class StepInput {
 public:
  StepInput(const Call& call, const Tensor& input) : call_(call), input_(input) {
    call.check_dtype("input", input, {at::kFloat, at::kHalf, at::kBFloat16, at::kDouble});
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

constexpr std::array<int64_t, 2> kBatchAndSpace = {0, 2};

Pair batch_norm_stats(const Tensor& input, double eps) {
  const Call call("batch_norm_stats", {{"input", input}});
  const auto [variance, mean] =
      at::var_mean(StepInput(call, input).values("input", input), kBatchAndSpace,
                   /*correction=*/at::Scalar(0));
  return {mean, inverse_deviation(variance, eps)};
}

// Joins the ranks' statistics, given as rows. The variance is the mean of each rank's own, plus its
// mean's squared distance from the whole.
Pair gather_stats(const Tensor& input, const Tensor& mean, const Tensor& invstd,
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
  return {whole_mean, inverse_deviation(variance, eps)};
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
std::tuple<Tensor, Tensor, Tensor, Tensor> backward_reduce(
    const Tensor& grad_out, const Tensor& input, const Tensor& mean, const Tensor& invstd,
    const OptionalTensor& weight, bool for_input, bool for_weight, bool for_bias) {
  const Call call("batch_norm_backward_reduce", {{"grad_out", grad_out},
                                                 {"input", input},
                                                 {"mean", mean},
                                                 {"invstd", invstd},
                                                 {"weight", weight}});
  const StepInput channels(call, input);
  const Tensor gradient = channels.values("grad_out", grad_out);
  const Tensor sum = gradient.sum(kBatchAndSpace);
  const Tensor centred_sum = channels.centred(mean).mul_(gradient).sum(kBatchAndSpace);
  const at::ScalarType dtype =
      given(weight) ? or_undefined(weight).scalar_type() : sum.scalar_type();
  return {for_input ? sum : Tensor(), for_input ? centred_sum : Tensor(),
          for_weight ? (centred_sum * channels.vector("invstd", invstd).squeeze(1)).to(dtype)
                     : Tensor(),
          for_bias ? sum.to(dtype, /*non_blocking=*/false, /*copy=*/true) : Tensor()};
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

// The workspaces are those of the cells in routes.cpp.
std::vector<Tensor> split_workspace(const Call& call, const Tensor& workspace, const Tensor& state,
                                    int64_t parts) {
  call.check(state.dim() == 2 && workspace.dim() == 2 && workspace.size(0) == state.size(0) &&
                 workspace.size(1) % parts == 0 && workspace.size(1) / parts == state.size(1),
             kOpsParam, "workspace must be [batch, ", parts,
             " * hidden] for a state of [batch, hidden], but got ", workspace.sizes(), " for ",
             state.sizes());
  call.check_dtype("workspace", workspace, {at::kFloat, at::kHalf, at::kBFloat16, at::kDouble});
  return workspace.to(wide_dtype(workspace)).tensor_split(parts, 1);
}

// Returns the gradients of the gates, of cx and of either bias.
std::tuple<Tensor, Tensor, Tensor> lstm_cell_backward(const OptionalTensor& grad_hy,
                                                      const OptionalTensor& grad_cy,
                                                      const Tensor& cx, const Tensor& cy,
                                                      const Tensor& workspace, bool has_bias) {
  const Call call("_thnn_fused_lstm_cell_backward_impl", {{"grad_hy", grad_hy},
                                                          {"grad_cy", grad_cy},
                                                          {"cx", cx},
                                                          {"cy", cy},
                                                          {"workspace", workspace}});
  if (!given(grad_hy) && !given(grad_cy)) return {};
  const auto gates = split_workspace(call, workspace, cx, 4);
  const auto wide = [&](const OptionalTensor& tensor) {
    if (!given(tensor)) return at::zeros_like(gates[0]);
    call.check(tensor->sizes() == cx.sizes(), kOpsParam,
               "cy and the gradients must have the shape ", cx.sizes(), " of cx, but got ",
               tensor->sizes());
    return tensor->to(gates[0].scalar_type());
  };
  const Tensor squashed = wide(cy).tanh();
  const Tensor grad_h = wide(grad_hy);
  const Tensor grad_c = at::tanh_backward(grad_h * gates[3], squashed) + wide(grad_cy);
  const Tensor grad_gates = at::cat({at::sigmoid_backward(grad_c * gates[2], gates[0]),
                                     at::sigmoid_backward(grad_c * wide(cx), gates[1]),
                                     at::tanh_backward(grad_c * gates[0], gates[2]),
                                     at::sigmoid_backward(grad_h * squashed, gates[3])},
                                    1);
  const at::ScalarType dtype = workspace.scalar_type();
  return {grad_gates.to(dtype), (grad_c * gates[1]).to(dtype),
          has_bias ? grad_gates.sum(0).to(dtype) : Tensor()};
}

// Returns the gradients of the input gates, the hidden gates, hx and the two biases.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gru_cell_backward(const Tensor& grad_hy,
                                                                     const Tensor& workspace,
                                                                     bool has_bias) {
  const Call call("_thnn_fused_gru_cell_backward",
                  {{"grad_hy", grad_hy}, {"workspace", workspace}});
  const auto parts = split_workspace(call, workspace, grad_hy, 5);
  const Tensor &reset = parts[0], &update = parts[1], &candidate = parts[2];
  const Tensor grad_h = grad_hy.to(reset.scalar_type());
  const Tensor grad_candidate = at::tanh_backward(grad_h * (1 - update), candidate);
  const Tensor grad_update = at::sigmoid_backward(grad_h * (parts[3] - candidate), update);
  const Tensor grad_reset = at::sigmoid_backward(grad_candidate * parts[4], reset);
  const Tensor input = at::cat({grad_reset, grad_update, grad_candidate}, 1);
  const Tensor hidden = at::cat({grad_reset, grad_update, grad_candidate * reset}, 1);
  const at::ScalarType dtype = workspace.scalar_type();
  return {input.to(dtype), hidden.to(dtype), (grad_h * update).to(dtype),
          has_bias ? input.sum(0).to(dtype) : Tensor(),
          has_bias ? hidden.sum(0).to(dtype) : Tensor()};
}

Tensor masked_scale(const Tensor& self, const Tensor& mask, double scale) {
  const Call call("_masked_scale", {{"self", self}, {"mask", mask}});
  call.check_dtype("self", self, {at::kFloat, at::kHalf, at::kBFloat16, at::kDouble});
  call.check_dtype("mask", mask, {at::kByte, at::kBool});
  return (self.to(wide_dtype(self)) * mask * scale).to(self.scalar_type());
}

Tensor depthwise(const Tensor& self, const Tensor& weight, at::IntArrayRef kernel_size,
                 const OptionalTensor& bias, at::IntArrayRef stride, at::IntArrayRef padding,
                 at::IntArrayRef dilation) {
  const Call call("_conv_depthwise2d", {{"self", self}, {"weight", weight}, {"bias", bias}});
  call.check(self.dim() == 4 && weight.dim() == 4 && weight.sizes().slice(2) == kernel_size,
             kOpsParam, "self and weight must have four dimensions, and weight end in kernel_size ",
             kernel_size, ", but got ", self.sizes(), " and ", weight.sizes());
  return at::conv2d(self, weight, bias, stride, padding, dilation, /*groups=*/self.size(1));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("batch_norm_stats", batch_norm_stats);
  m.impl("batch_norm_gather_stats_with_counts", gather_stats);
  m.impl("batch_norm_elemt", batch_norm_elemt);
  m.impl("batch_norm_elemt.out", batch_norm_elemt_out);
  m.impl("batch_norm_backward_reduce", backward_reduce);
  m.impl("batch_norm_backward_elemt", backward_elemt);
  m.impl("_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward);
  m.impl("_thnn_fused_gru_cell_backward", gru_cell_backward);
  m.impl("_masked_scale", masked_scale);
  m.impl("_conv_depthwise2d", depthwise);
}

}  // namespace foothill::ops
