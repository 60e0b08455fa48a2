// Cross entropy of a linear layer whose vocabulary is cut among ranks. Each rank finds its rows'
// statistics, the program reduces them across ranks, and the loss and gradients follow from those.
#include <ATen/TensorOperators.h>
#include <ATen/ops/mm.h>

#include <algorithm>

#include "ops/framework/bit_masks.h"
#include "ops/framework/indices.h"
#include "ops/framework/tensors.h"
#include "ops/npu/loss/operators.h"

namespace foothill::ops::loss {
namespace {

void check_linear_layer(const Call& call, const args::Shard& a) {
  call.check(a.input.dim() == 2 && a.weight.dim() == 2 &&
                 a.input.sym_size(1) == a.weight.sym_size(1) && a.weight.sym_size(0) > 0,
             kOpsParam,
             "input and weight must be [rows, H] and [V, H], with at least one word, but are ",
             a.input.sym_sizes(), " and ", a.weight.sym_sizes());
  call.check_dtype(a.weight, {a.input.scalar_type()});
}

// Calls body(rows), where rows(tensor) is a few of its rows, so that all the logits never exist at
// once.
template <class Body>
void in_row_blocks(const args::Shard& a, const Body& body) {
  const int64_t block = std::max<int64_t>((int64_t{1} << 24) / a.weight.size(0), 1);
  for (int64_t first = 0; first < a.input.size(0); first += block) {
    body([&](const Tensor& tensor) { return tensor.slice(0, first, first + block); });
  }
}

Tensor softmax_from(const Tensor& logits, const Tensor& largest, const Tensor& sum) {
  return (logits - largest.unsqueeze(1)).exp_().div_(sum.unsqueeze(1));
}

}  // namespace

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> fused_linear_online_max_sum(
    const Call& call, const args::Shard& a) {
  check_linear_layer(call, a);
  const c10::SymInt count = a.input.sym_size(0);
  call.check_shape(a.target, {count});
  call.check(a.vocab_start_index >= 0 && a.vocab_end_index >= a.vocab_start_index, kOpsValue,
             "vocab_start_index must be from 0 to vocab_end_index, but got ", a.vocab_start_index,
             " and ", a.vocab_end_index);
  const Tensor largest = call.empty(a.target.sym_sizes(), at::kFloat);
  const Tensor sum = call.empty_like(largest);
  const Tensor predicted = call.empty_like(largest);
  const Tensor bits = call.empty(c10::SymIntArrayRef({(count + 7) / 8}), at::kByte);
  const Tensor local = call.empty_like(a.target);
  const Tensor logits =
      a.return_logits
          ? call.empty(c10::SymIntArrayRef({count, a.weight.sym_size(0)}), a.input.scalar_type())
          : Tensor();
  if (call.is_meta()) return {largest, sum, predicted, bits, local, logits};

  const Tensor target = a.target.to(at::kLong);
  const Tensor elsewhere = (target < a.vocab_start_index).logical_or_(target > a.vocab_end_index);
  const Tensor words = target.masked_fill(elsewhere, a.vocab_start_index) - a.vocab_start_index;
  read_indices(call, {"target - vocab_start_index", words}, 0, a.weight.size(0) - 1);
  pack_bits(elsewhere, bits, /*padding=*/true);
  in_row_blocks(a, [&](const auto& rows) {
    const Tensor z = at::mm(rows(a.input), a.weight.t(), at::kFloat);
    // The statistics are those of the logits that the caller will use them with.
    if (a.return_logits) z.copy_(rows(logits).copy_(z));
    z.sub_(rows(largest).copy_(z.amax(1)).unsqueeze(1));
    rows(predicted).copy_(z.gather(1, rows(words).unsqueeze(1)).squeeze(1));
    rows(sum).copy_(z.exp_().sum(1));
  });
  return {largest, sum, predicted.masked_fill_(elsewhere, 0), bits, local.copy_(words), logits};
}

TwoTensors fused_cross_entropy_loss_with_max_sum(const Call& call,
                                                 const args::FusedCrossEntropyLossWithMaxSum& a) {
  call.check_shape(a.logits_max, {a.logits_max.sym_numel()});
  call.check_like(a.sum_exp_logits, a.logits_max);
  call.check_like(a.predicted_logits, a.logits_max);
  const Tensor& logits = a.vocab_parallel_logits;
  const Tensor loss = (a.sum_exp_logits.log() - a.predicted_logits).contiguous();
  if (!logits.defined()) return {loss, {}};
  call.check(logits.dim() == 2 && logits.sym_size(0) == loss.sym_size(0), kOpsParam,
             "vocab_parallel_logits must be [", loss.sym_size(0), ", V], but got ",
             logits.sym_sizes());
  return {loss, softmax_from(logits, a.logits_max, a.sum_exp_logits).contiguous()};
}

TwoTensors fused_linear_cross_entropy_loss_with_max_sum_backward(const Call& call,
                                                                 const args::Shard& a) {
  check_linear_layer(call, a);
  const c10::SymInt count = a.input.sym_size(0);
  call.check_like(a.grad, {count}, at::kFloat);
  call.check_shape(a.masked_target, {count});
  check_bits(call, a.target_mask, count);
  if (a.softmax.defined()) {
    call.check_like(a.softmax, {count, a.weight.sym_size(0)}, at::kFloat);
  } else {
    call.check_like(a.logits_max, a.grad);
    call.check_like(a.sum_exp_logits, a.grad);
  }
  const Tensor dx = call.empty_like(a.input);
  if (call.is_meta()) return {dx, call.empty_like(a.weight)};

  read_indices(call, a.masked_target, 0, a.weight.size(0) - 1);
  const Tensor words = a.masked_target.to(at::kLong).unsqueeze(1);
  const Tensor hits = unpack_bits(call, a.target_mask, words.sizes()).to(at::kFloat) - 1;
  const Tensor weight = a.weight.to(at::kFloat);
  const Tensor dweight = call.empty_like(weight).zero_();
  in_row_blocks(a, [&](const auto& rows) {
    const Tensor x = rows(a.input).to(at::kFloat);
    const Tensor dz = a.softmax.defined() ? rows(a.softmax).clone()
                                          : softmax_from(x.mm(weight.t()), rows(a.logits_max),
                                                         rows(a.sum_exp_logits));
    dz.scatter_add_(1, rows(words), rows(hits)).mul_(rows(a.grad).unsqueeze(1));
    rows(dx).copy_(dz.mm(weight));
    dweight.addmm_(dz.t(), x);
  });
  return {dx, rounded_like(dweight, a.weight)};
}

}  // namespace foothill::ops::loss
