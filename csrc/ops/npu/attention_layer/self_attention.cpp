// BERT's self-attention in two operators: layer norm with the projections, and then the scores.
#include <ATen/TensorOperators.h>

#include <array>

#include "ops/framework/boxed.h"
#include "ops/framework/dropout_masks.h"
#include "ops/framework/tensors.h"
#include "ops/npu/attention_layer/operators.h"
#include "ops/npu/attention_layer/steps.h"
#include "runtime/memory/layout.h"
#include "runtime/plain_tensor.h"

namespace foothill::ops::attention_layer {
namespace {

using Trio = std::array<const Argument*, 3>;  // For the query, the key and the value.

struct ScoreShapes {
  ScoreShapes(const Call& call, const args::Score& a) {
    const c10::SymIntArrayRef q = a.query_layer.sym_sizes();
    call.check(q.size() == 4, kOpsParam,
               "query_layer must be [batch, heads, length, size], but got ", q);
    call.check_like(a.key_layer, a.query_layer);
    call.check_like(a.value_layer, a.query_layer);
    check_probability(call, "keep_prob", a.keep_prob);
    rows = {q[0] * q[2], q[1] * q[3]};
    scores = {q[0], q[1], q[2], q[2]};
  }

  c10::SymDimVector rows;
  c10::SymDimVector scores;
};

Tensor in_fractal_nz(Tensor result) {
  if (runtime::is_plain(result)) runtime::request_format(result, runtime::Format::kFractalNz);
  return result;
}

void check_hidden_states(const Call& call, const Argument& x, Trio kernels) {
  call.check(x.dim() == 2, kOpsParam, x.name, " must be [tokens, width], but got ", x.sym_sizes());
  for (const Argument* kernel : kernels) {
    call.check_like(*kernel, {x.sym_size(1), x.sym_size(1)}, x.scalar_type());
  }
}

}  // namespace

ThreeTensors fused_attention_score_fwd(const Call& call, const args::Score& a) {
  const ScoreShapes shapes(call, a);
  call.check_broadcasts(a.attention_mask, shapes.scores);
  const at::ScalarType dtype = a.query_layer.scalar_type();
  const Tensor softmax = call.empty(shapes.scores, dtype);
  const Tensor mask = call.empty(c10::SymIntArrayRef({softmax.sym_numel()}), at::kByte);
  if (call.is_meta()) return {call.empty(shapes.rows, dtype), softmax, mask};
  const Tensor scores = a.query_layer.to(at::kFloat).matmul(a.key_layer.to(at::kFloat).mT());
  softmax.copy_(scores.mul_(a.scale.toDouble()).add_(a.attention_mask).softmax(-1));
  const Tensor flags = draw_kept(call, softmax.sizes(), a.keep_prob);
  const Tensor kept = apply_dropout(call, softmax, flags, a.keep_prob);
  return {merge_heads(kept.matmul(a.value_layer)), softmax, mask.copy_(flags.flatten())};
}

Tensor fused_attention_score(const Call& /*call*/, const args::Score& a) {
  return call_operator("npu::npu_fused_attention_score_fwd",
                       {Tensor(a.query_layer), Tensor(a.key_layer), Tensor(a.value_layer),
                        Tensor(a.attention_mask), a.scale, a.keep_prob})[0]
      .toTensor();
}

ThreeTensors fused_attention_score_backward(const Call& call, const args::Score& a) {
  const ScoreShapes shapes(call, a);
  const Tensor& q = a.query_layer;
  call.check_like(a.grad_output, shapes.rows, q.scalar_type());
  call.check_like(a.softmax_output, shapes.scores, q.scalar_type());
  check_byte_mask(call, a.mask, a.softmax_output);
  if (call.is_meta() || q.numel() == 0) {
    return {call.empty_like(q), call.empty_like(q), call.empty_like(q)};
  }
  const Tensor flags = read_byte_mask(a.mask, a.softmax_output);
  const auto dropped = [&](const Tensor& x) { return apply_dropout(call, x, flags, a.keep_prob); };
  const Tensor dcontext = split_heads(a.grad_output, q.size(2), q.size(1));
  const Tensor dscores =
      through_softmax(dropped(dcontext.matmul(a.value_layer.mT())), a.softmax_output)
          .mul_(a.scale.toDouble());
  return {dscores.matmul(a.key_layer), dscores.mT().matmul(q),
          dropped(a.softmax_output).mT().matmul(dcontext)};
}

ThreeTensors fused_attention_score_grad(const Call& call, const args::Score& a) {
  const auto [dq, dk, dv] = fused_attention_score_backward(call, a);
  const auto as_rows = [&](const Tensor& gradient) {
    return in_fractal_nz(call.is_meta() ? call.empty_like(a.grad_output) : merge_heads(gradient));
  };
  return {as_rows(dq), as_rows(dk), as_rows(dv)};
}

std::vector<Tensor> fused_attention_layernorm_qkv_fwd(const Call& call,
                                                      const args::LayernormQkv& a) {
  const Trio kernels = {&a.kernel_query, &a.kernel_key, &a.kernel_value};
  const Trio biases = {&a.bias_query, &a.bias_key, &a.bias_value};
  check_hidden_states(call, a.x, kernels);
  const c10::SymInt tokens = a.x.sym_size(0);
  const c10::SymInt width = a.x.sym_size(1);
  call.check(a.seq_len > 0 && a.num_heads > 0 && tokens % a.seq_len == 0 &&
                 width % a.num_heads == 0 && width > 0,
             kOpsParam, "seq_len and num_heads must divide the sizes of x, ", a.x.sym_sizes(),
             ", but got ", a.seq_len, " and ", a.num_heads);
  const at::ScalarType dtype = a.x.scalar_type();
  for (const Argument& row : call.inputs().slice(4)) call.check_like(row, {width}, dtype);

  const Tensor norm = call.empty_like(a.x);
  const Tensor mean = call.empty(c10::SymIntArrayRef(tokens), dtype);
  const Tensor variance = call.empty_like(mean);
  if (!call.is_meta()) {
    const Tensor x = a.x.to(at::kFloat);
    const Tensor centre = x.mean(1, /*keepdim=*/true);
    const Tensor spread = (x - centre).square_().mean(1, /*keepdim=*/true);
    norm.copy_((x - centre).mul_((spread + a.eps).rsqrt_()).mul_(a.gamma).add_(a.beta));
    mean.copy_(centre.squeeze(1));
    variance.copy_(spread.squeeze(1));
  }
  const auto heads = [&](size_t i) {
    const c10::SymDimVector sizes{tokens / a.seq_len, a.num_heads, a.seq_len, width / a.num_heads};
    return call.is_meta()
               ? call.empty(sizes, dtype)
               : split_heads(project(norm, *kernels[i], *biases[i]), a.seq_len, a.num_heads);
  };
  return {norm, heads(0), heads(1), heads(2), mean, variance};
}

std::vector<Tensor> fused_attention_qkv_grad(const Call& call,
                                             const args::FusedAttentionQkvGrad& a) {
  const Trio kernels = {&a.query_kernel, &a.key_kernel, &a.value_kernel};
  const Trio gradients = {&a.grad_output_query, &a.grad_output_key, &a.grad_output_value};
  const Tensor& x = a.hidden_states;
  check_hidden_states(call, a.hidden_states, kernels);
  call.check_like(a.grad_output_ln, x);
  for (const Argument* gradient : gradients) call.check_like(*gradient, x);

  const Tensor dx = call.empty(x.sym_sizes(), at::kFloat).copy_(a.grad_output_ln);
  std::vector<Tensor> results(7);
  for (size_t i = 0; i < kernels.size(); ++i) {
    dx.addmm_(gradients[i]->to(at::kFloat), kernels[i]->t().to(at::kFloat));
    results[1 + i] = x.t().mm(*gradients[i]);
    results[4 + i] = gradients[i]->sum(0);
  }
  results[0] = in_fractal_nz(rounded_like(dx, x));
  return results;
}

}  // namespace foothill::ops::attention_layer
