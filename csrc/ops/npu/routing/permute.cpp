// Sorts copies of tokens by expert, and sums the experts' rows back into tokens.
#include <algorithm>

#include "chips/rules/routing.h"
#include "kernels/elementwise/convert.h"
#include "ops/framework/boxed.h"
#include "ops/framework/experts/token_rows.h"
#include "ops/framework/scales.h"
#include "ops/npu/routing/operators.h"

namespace foothill::ops::routing {
namespace {

// The card sorts indices as float32.
constexpr int64_t kIndexLimit = (1 << 24) - 1;

void check_rows(const Call& call, const Argument& rows, bool padded_mode) {
  call.check(!padded_mode, kOpsValue, "padded_mode must be False, but got True");
  check_matrix(call, rows);
}

// K, the number of experts to which each token goes.
c10::SymInt copies_in(const Call& call, const Tensor& indices) {
  call.check(indices.dim() == 1 || indices.dim() == 2, kOpsParam,
             "indices must be 1-D or 2-D, but has shape ", indices.sym_sizes());
  return indices.dim() == 2 ? indices.sym_size(1) : 1;
}

void check_row_for_each_token(const Call& call, const Tensor& tokens, const Tensor& indices) {
  call.check(indices.dim() > 0 && indices.sym_size(0) == tokens.sym_size(0), kOpsParam,
             "indices must have a row for each of the ", tokens.sym_size(0),
             " tokens, but has shape ", indices.sym_sizes());
}

c10::SymInt rows_kept(const c10::SymInt& copies, std::optional<int64_t> num_out_tokens) {
  const int64_t asked = std::clamp<int64_t>(num_out_tokens.value_or(0), -INT32_MAX, INT32_MAX);
  return asked > 0 ? copies.min(asked) : asked < 0 ? (copies + asked).max(0) : copies;
}

Indices read_experts(const Call& call, const Tensor& indices) {
  Indices experts = read_indices(indices);
  if (experts.empty()) return experts;
  const auto [least, most] = std::ranges::minmax(experts);
  if (least < 0 || most >= kIndexLimit) call.record(chips::rules::kTokenPermuteIndexRange);
  return experts;
}

// A copy that num_out_tokens dropped keeps its place in the order, which is beyond the rows.
Indices without_dropped(Indices places, int64_t rows) {
  std::ranges::replace_if(places, [&](int64_t row) { return row >= rows; }, kNoRow);
  return places;
}

// Token t is the sum over k of probs[t, k] * row named[t * K + k].
kernels::RowMix mix_of(const Indices& named, int64_t tokens, const Tensor& probs) {
  const std::vector<float> weights = floats_of(probs, 1);
  const int64_t copies = tokens == 0 ? 0 : std::ssize(named) / tokens;
  kernels::RowMix mix;
  for (int64_t token = 0; token < tokens; ++token) {
    for (int64_t i = token * copies; i < (token + 1) * copies; ++i) {
      if (named[i] != kNoRow) mix.terms.push_back({named[i], weights.empty() ? 1 : weights[i]});
    }
    mix.end_row();
  }
  return mix;
}

// Each token's gradient is the sum of its copies'.
Tensor sum_of_copies(const Call& call, const Tensor& grad, const c10::SymInt& tokens,
                     const c10::SymInt& copies, const Argument& sorted_indices) {
  call.check_shape(sorted_indices, {copies * tokens});
  Tensor sums = call.empty({tokens, grad.sym_size(1)}, grad.scalar_type());
  if (call.is_meta()) return sums;
  const Indices named = without_dropped(
      read_indices(call, sorted_indices, 0, sorted_indices.numel() - 1), grad.size(0));
  if (sums.numel() != 0) mix_rows(mix_of(named, sums.size(0), {}), grad, sums);
  return sums;
}

// The number of tokens that the copies belong to.
c10::SymInt check_unpermute(const Call& call, const args::Unpermute& a) {
  check_vector(call, a.sorted_indices);
  c10::SymInt copies = a.sorted_indices.sym_size(0);
  if (!a.probs.defined()) return copies;
  check_matrix(call, a.probs);
  call.check(a.probs.sym_numel() == copies, kOpsParam,
             "probs must have an element for each of the ", copies,
             " sorted_indices, but has shape ", a.probs.sym_sizes());
  return a.probs.sym_size(0);
}

// npu_moe_init_routing_v2 marks a dropped copy with -1, and its padding may give more rows than
// there are copies.
Indices rows_named(const Call& call, const args::Unpermute& a, int64_t rows) {
  const int64_t most = std::max(rows, a.sorted_indices.numel()) - 1;
  return without_dropped(read_indices(call, a.sorted_indices, kNoRow, most), rows);
}

TwoTensors unpermute_gradients(const Call& call, const args::Unpermute& a,
                               const c10::SymInt& rows) {
  const Argument& incoming = a.grad_unpermuted_tokens;
  check_rows(call, incoming, a.padded_mode);
  call.check_shape(incoming, {check_unpermute(call, a), incoming.sym_size(1)});
  Tensor of_rows = call.empty({rows, incoming.sym_size(1)}, incoming.scalar_type());
  if (a.probs.defined() || a.permuted_tokens.defined()) call.check_like(a.permuted_tokens, of_rows);
  Tensor of_probs = a.probs.defined() ? call.empty_like(a.probs) : Tensor();
  if (call.is_meta()) return {of_rows, of_probs};

  const Indices named = rows_named(call, a, of_rows.size(0));
  const Tensor grad = incoming.contiguous();
  mix_rows(mix_of(named, grad.size(0), a.probs).transposed(of_rows.size(0)), grad, of_rows);
  if (of_probs.defined()) {
    std::vector<float> dots(named.size());
    kernels::dot_rows(read(grad), of_probs.size(1), read(a.permuted_tokens.contiguous()), named,
                      grad.size(1), dots.data(), torch_threads());
    kernels::convert({dots.data()}, write(of_probs), of_probs.numel());
  }
  return {of_rows, of_probs};
}

}  // namespace

TwoTensors moe_token_permute(const Call& call, const args::MoeTokenPermute& a) {
  check_rows(call, a.tokens, a.padded_mode);
  const c10::SymInt copies = copies_in(call, a.indices);
  check_row_for_each_token(call, a.tokens, a.indices);
  const c10::SymInt total = a.indices.sym_numel();
  call.check(total <= INT32_MAX, kOpsParam, "int32 cannot number ", total, " indices");
  Tensor permuted = call.empty({rows_kept(total, a.num_out_tokens), a.tokens.sym_size(1)},
                               a.tokens.scalar_type());
  Tensor sorted_indices = call.empty({total}, at::kInt);
  if (call.is_meta() || a.indices.numel() == 0) return {permuted, sorted_indices};

  Indices order = stable_order(read_experts(call, a.indices));
  write_indices(inverse_of(order), sorted_indices);
  order.resize(permuted.size(0));
  for (int64_t& copy : order) copy /= copies.expect_int();
  gather_rows(a.tokens, order, permuted);
  return {permuted, sorted_indices};
}

Tensor moe_token_permute_grad(const Call& call, const args::MoeTokenPermuteGrad& a) {
  const Argument& grad = a.grad_permuted_tokens;
  check_rows(call, a.tokens, a.padded_mode);
  check_matrix(call, grad);
  call.check_like(grad, {grad.sym_size(0), a.tokens.sym_size(1)}, a.tokens.scalar_type());
  check_row_for_each_token(call, a.tokens, a.indices);
  return sum_of_copies(call, grad, a.indices.sym_size(0), copies_in(call, a.indices),
                       a.sorted_indices);
}

Tensor moe_token_permute_grad_v2(const Call& call, const args::MoeTokenPermuteGradV2& a) {
  check_rows(call, a.grad_permuted_tokens, a.padded_mode);
  call.check_dtype(a.grad_permuted_tokens, {a.tokens_dtype});
  check_range(call, "tokens_size_0", a.tokens_size_0, 0, INT32_MAX);
  check_range(call, "num_topK", a.copies, 0, INT32_MAX);
  return sum_of_copies(call, a.grad_permuted_tokens, a.tokens_size_0, a.copies, a.sorted_indices);
}

Tensor moe_token_permute_backward(const Call& call, const args::MoeTokenPermuteBackward& a) {
  call.check_dtype(a.grad, {at::kFloat, at::kHalf, at::kBFloat16});
  check_matrix(call, a.grad);
  call.check_shape(a.grad,
                   {rows_kept(a.indices.sym_numel(), a.num_out_tokens), a.grad.sym_size(1)});
  const c10::SymInt copies = copies_in(call, a.indices);
  return sum_of_copies(call, a.grad, a.indices.sym_size(0), copies, a.sorted_indices);
}

Tensor moe_token_unpermute(const Call& call, const args::Unpermute& a) {
  const Tensor& rows = a.permuted_tokens;
  check_rows(call, a.permuted_tokens, a.padded_mode);
  const c10::SymInt count = check_unpermute(call, a);
  Tensor tokens = call.empty({count, rows.sym_size(1)}, rows.scalar_type());
  if (call.is_meta()) return tokens;
  const Indices named = rows_named(call, a, rows.size(0));
  if (tokens.numel() == 0) return tokens;
  a.probs.defined() ? mix_rows(mix_of(named, tokens.size(0), a.probs), rows, tokens)
                    : gather_rows(rows, named, tokens);
  return tokens;
}

TwoTensors moe_token_unpermute_for_backward(const Call& /*call*/, const args::Unpermute& a) {
  const Stack results = call_operator(
      "npu::npu_moe_token_unpermute",
      {Tensor(a.permuted_tokens), Tensor(a.sorted_indices), Tensor(a.probs), a.padded_mode, {}});
  return {results[0].toTensor(), a.permuted_tokens.detach()};
}

TwoTensors moe_token_unpermute_grad(const Call& call, const args::Unpermute& a) {
  check_matrix(call, a.permuted_tokens);
  return unpermute_gradients(call, a, a.permuted_tokens.sym_size(0));
}

TwoTensors moe_token_unpermute_grad_v2(const Call& call, const args::Unpermute& a) {
  check_range(call, "permuted_tokens_size_0", a.permuted_tokens_size_0, 0, INT32_MAX);
  call.check_dtype(a.grad_unpermuted_tokens, {a.permuted_tokens_dtype});
  return unpermute_gradients(call, a, a.permuted_tokens_size_0);
}

}  // namespace foothill::ops::routing
