// The fused kernel behind scaled_dot_product_attention. PyTorch chooses it as on the CPU, and its
// rules are the CPU's: a call that is not plainly valid is delegated.
#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>
#include <ATen/core/Tensor.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_cpu_dispatch.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward_ops.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_ops.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#include <cmath>

#include "delegate/delegate.h"
#include "kernels/attention/attention.h"
#include "ops/framework/call.h"
#include "ops/framework/matrices.h"

namespace foothill::ops {
namespace {

constexpr std::string_view kOp = "scaled_dot_product_attention";

// From [batch, heads, rows, columns], or a mask that broadcasts to it.
template <class Void>
kernels::Heads<Void> as_heads(const Tensor& tensor, kernels::Buffer<Void> data) {
  kernels::Matrix<Void> matrices = as_matrices(tensor, data);
  const bool batched = tensor.defined() && tensor.dim() == 4 && tensor.size(0) > 1;
  const int64_t head_stride = std::exchange(matrices.batch_stride, batched ? tensor.stride(0) : 0);
  return {matrices, head_stride};
}

kernels::InputHeads read_heads(const Tensor& tensor) {
  return as_heads(tensor, read(tensor));
}

kernels::OutputHeads write_heads(const Tensor& tensor) {
  return as_heads(tensor, write(tensor));
}

bool is_like(const Tensor& tensor, at::IntArrayRef sizes, at::ScalarType dtype, at::Device device) {
  return tensor.sizes() == sizes && tensor.scalar_type() == dtype && tensor.device() == device;
}

// PyTorch's kernel trusts its caller with these, and would read out of bounds.
void check_shapes(const Tensor& query, const Tensor& key, const Tensor& value) {
  if (query.dim() == 4 && key.dim() == 4 && value.dim() == 4 && key.size(0) == query.size(0) &&
      key.sizes().slice(0, 3) == value.sizes().slice(0, 3) &&
      (query.numel() == 0 || (key.numel() != 0 && query.size(1) % key.size(1) == 0))) {
    return;
  }
  runtime::fail(
      kOp, kOpsParam,
      c10::str("query, key and value must be matching [batch, heads, rows, features], but got ",
               query.sizes(), ", ", key.sizes(), " and ", value.sizes()));
}

std::optional<kernels::Attention> describe_attention(const Tensor& query, const Tensor& key,
                                                     const Tensor& value, double dropout_p,
                                                     bool is_causal,
                                                     const OptionalTensor& attn_mask,
                                                     std::optional<double> scale) {
  check_shapes(query, key, value);
  const at::ScalarType dtype = query.scalar_type();
  if (!is_kernel_float(dtype) || dropout_p != 0 || query.numel() == 0) return std::nullopt;
  const int64_t batch = query.size(0);
  const int64_t heads = query.size(1);
  const int64_t queries = query.size(2);
  const int64_t keys = key.size(2);
  const int64_t features = query.size(3);
  const std::array key_sizes = {batch, key.size(1), keys, features};
  if (!is_like(key, key_sizes, dtype, query.device()) ||
      !is_like(value, key_sizes, dtype, query.device())) {
    return std::nullopt;
  }
  const Tensor mask = attn_mask.value_or(Tensor());
  if (mask.defined() && !((mask.scalar_type() == dtype || mask.scalar_type() == at::kFloat) &&
                          mask.device() == query.device() && (mask.dim() == 2 || mask.dim() == 4) &&
                          at::is_expandable_to(mask.sizes(), {batch, heads, queries, keys}))) {
    return std::nullopt;
  }
  const kernels::Sequence sequence{.queries = queries,
                                   .keys = keys,
                                   .band = is_causal ? kernels::Band{.high = 0} : kernels::Band{}};
  return kernels::Attention{
      .heads = heads,
      .key_heads = key.size(1),
      .features = features,
      .value_features = features,
      .sequences = std::vector(batch, sequence),
      .query = read_heads(query),
      .key = {read_heads(key)},
      .value = {read_heads(value)},
      .scale = static_cast<float>(scale.value_or(1 / std::sqrt(static_cast<double>(features)))),
      .bias = {read_heads(mask)}};
}

// Laid out with the heads inside the rows, as the CPU kernel's results are.
Tensor empty_by_rows(const Call& call, at::IntArrayRef sizes, at::ScalarType dtype) {
  std::vector<int64_t> exchanged = sizes.vec();
  std::swap(exchanged[1], exchanged[2]);
  return call.empty(at::IntArrayRef(exchanged), dtype).transpose_(1, 2);
}

std::tuple<Tensor, Tensor> attention_forward(const Tensor& query, const Tensor& key,
                                             const Tensor& value, double dropout_p, bool is_causal,
                                             const OptionalTensor& attn_mask,
                                             std::optional<double> scale) {
  const auto attention =
      describe_attention(query, key, value, dropout_p, is_causal, attn_mask, scale);
  if (query.numel() == 0) {  // PyTorch's kernel would divide by zero.
    return {at::empty_like(query), query.new_zeros(query.sizes().slice(0, 3), at::kFloat)};
  }
  if (!attention) {
    return delegate::call<at::_ops::_scaled_dot_product_flash_attention_for_cpu>(
        query, key, value, dropout_p, is_causal, attn_mask, scale);
  }
  const Call call(kOp, {{"query", query}});
  const Tensor output = at::empty_like(query);
  const Tensor log_sum_exp = empty_by_rows(call, query.sizes().slice(0, 3), at::kFloat);
  auto logs = log_sum_exp.accessor<float, 3>();
  const auto save = [&](const kernels::Row& row, kernels::RowSoftmax softmax) {
    logs[row.sequence][row.head][row.query] =
        softmax.sum == 0 ? 0 : softmax.largest + std::log(softmax.sum);
  };
  kernels::attend(*attention, write_heads(output), save, torch_threads());
  return {output, log_sum_exp};
}

std::tuple<Tensor, Tensor, Tensor> attention_backward(const Tensor& grad_out, const Tensor& query,
                                                      const Tensor& key, const Tensor& value,
                                                      const Tensor& out, const Tensor& logsumexp,
                                                      double dropout_p, bool is_causal,
                                                      const OptionalTensor& attn_mask,
                                                      std::optional<double> scale) {
  const at::ScalarType dtype = query.scalar_type();
  const auto attention =
      describe_attention(query, key, value, dropout_p, is_causal, attn_mask, scale);
  if (grad_out.defined() && (grad_out.sizes() != query.sizes() || out.sizes() != query.sizes() ||
                             logsumexp.sizes() != query.sizes().slice(0, 3))) {
    runtime::fail(
        kOp, kOpsParam,
        c10::str("grad_out, out and logsumexp must match the query's ", query.sizes(), ", but got ",
                 grad_out.sizes(), ", ", out.sizes(), " and ", logsumexp.sizes()));
  }
  if (query.numel() == 0) {
    return {query.new_zeros(query.sizes()), key.new_zeros(key.sizes()),
            value.new_zeros(value.sizes())};
  }
  if (!attention || !grad_out.defined() ||
      !is_like(grad_out, query.sizes(), dtype, query.device()) ||
      !is_like(out, query.sizes(), dtype, query.device()) ||
      !is_like(logsumexp, query.sizes().slice(0, 3), at::kFloat, query.device())) {
    return delegate::call<at::_ops::_scaled_dot_product_flash_attention_for_cpu_backward>(
        grad_out, query, key, value, out, logsumexp, dropout_p, is_causal, attn_mask, scale);
  }
  const Call call(kOp, {{"query", query}});
  const Tensor grad_query = empty_by_rows(call, query.sizes(), dtype);
  const Tensor grad_key = empty_by_rows(call, key.sizes(), dtype);
  const Tensor grad_value = empty_by_rows(call, value.sizes(), dtype);
  const auto logs = logsumexp.accessor<const float, 3>();
  const auto saved = [&](const kernels::Row& row) {
    return kernels::RowSoftmax{logs[row.sequence][row.head][row.query], 1};
  };
  kernels::attend_backward(*attention,
                           {read_heads(out), saved, read_heads(grad_out), write_heads(grad_query),
                            write_heads(grad_key), write_heads(grad_value)},
                           torch_threads());
  return {grad_query, grad_key, grad_value};
}

// The card runs a call whichever backends sdpa_kernel leaves on. Without the composition to fall
// back on, the CPU's choice could fail, so then only the plainest calls are fused.
int64_t choose_backend(const Tensor& query, const Tensor& key, const Tensor& value,
                       const OptionalTensor& attn_mask, double dropout_p, bool is_causal,
                       std::optional<double> scale, bool enable_gqa) {
  if (at::globalContext().userEnabledMathSDP()) {
    return at::cpu::_fused_sdp_choice(query, key, value, attn_mask, dropout_p, is_causal, scale,
                                      enable_gqa);
  }
  const auto suits = [&](const Tensor& each) {
    return !each.is_nested() && each.dim() == 4 && each.sym_numel() != 0 &&
           each.sym_size(0) == query.sym_size(0) && each.sym_size(3) == query.sym_size(3) &&
           each.sym_stride(3) == 1;
  };
  const bool fusable = dropout_p == 0 && !given(attn_mask) && suits(query) && suits(key) &&
                       suits(value) && key.sym_size(1) == value.sym_size(1) &&
                       (enable_gqa || key.sym_size(1) == query.sym_size(1));
  return static_cast<int64_t>(fusable ? at::SDPBackend::flash_attention : at::SDPBackend::math);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_scaled_dot_product_flash_attention_for_cpu", TORCH_FN(attention_forward));
  m.impl("_scaled_dot_product_flash_attention_for_cpu_backward", TORCH_FN(attention_backward));
  // Keeps TransformerEncoder from building a nested tensor.
  m.impl("_nested_tensor_from_mask_left_aligned",
         [](const Tensor& /*input*/, const Tensor& /*mask*/) { return false; });
  // Lets attention choose the CPU's fused kernel over the composition that stores every score.
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose_backend);
}

}  // namespace foothill::ops
