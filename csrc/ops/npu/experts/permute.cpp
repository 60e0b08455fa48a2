// Sorts copies of tokens by expert, and sums the experts' rows back into tokens.
#include <ATen/ops/ones.h>
#include <torch/csrc/autograd/custom_function.h>

#include "chips/fused_capabilities.h"
#include "ops/framework/define.h"
#include "ops/npu/experts/indices.h"
#include "ops/npu/quant/formats.h"

namespace foothill::ops::experts {
namespace {

using kernels::kNoRow;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using TwoTensors = std::tuple<Tensor, Tensor>;

// The card sorts indices as float32.
constexpr int64_t kIndexLimit = (1 << 24) - 1;
constexpr int64_t kMaxCopies = 512;

void check_rows(const Call& call, std::string_view name, const Tensor& rows, bool padded_mode) {
  call.require(chips::kExpertRouting);
  call.choose(Kernels::kAclnnOnly);
  call.check(!padded_mode, kOpsValue, "padded_mode must be False, but got True");
  check_float(call, name, rows);
  check_matrix(call, name, rows);
}

void check_gradient(const Call& call, std::string_view name, const Tensor& gradient,
                    const Tensor& like, const c10::SymInt& rows) {
  call.check_dtype(name, gradient, {like.scalar_type()});
  check_shape(call, name, gradient, {rows, like.sym_size(1)});
}

// K, the number of experts to which each token goes.
c10::SymInt copies_in(const Call& call, const Tensor& tokens, const Tensor& indices) {
  call.check_dtype("indices", indices, {at::kLong, at::kInt});
  call.check(
      (indices.dim() == 1 || indices.dim() == 2) && indices.sym_size(0) == tokens.sym_size(0),
      kOpsParam, "indices must be 1-D or 2-D, with a row for each of the ", tokens.sym_size(0),
      " tokens, but has shape ", indices.sym_sizes());
  return indices.dim() == 2 ? indices.sym_size(1) : 1;
}

// The number of tokens that these copies belong to.
c10::SymInt tokens_in(const Call& call, const Tensor& sorted_indices, const Tensor& probs) {
  call.check_dtype("sorted_indices", sorted_indices, {at::kInt, at::kLong});
  call.check(sorted_indices.dim() == 1, kOpsParam, "sorted_indices must be 1-D, but has shape ",
             sorted_indices.sym_sizes());
  if (!probs.defined()) return sorted_indices.sym_size(0);
  check_float(call, "probs", probs);
  check_matrix(call, "probs", probs);
  call.check(probs.sym_numel() == sorted_indices.sym_size(0), kOpsParam,
             "probs must have an element for each of the ", sorted_indices.sym_size(0),
             " sorted_indices, but has shape ", probs.sym_sizes());
  return probs.sym_size(0);
}

// A copy that was dropped has an index outside the rows.
Indices rows_named(const Tensor& sorted_indices, int64_t rows) {
  Indices named = read_indices(sorted_indices);
  std::ranges::replace_if(named, [&](int64_t row) { return row < 0 || row >= rows; }, kNoRow);
  return named;
}

// Token t is the sum over k of probs[t, k] * row named[t * K + k].
kernels::RowMix mix_of(const Indices& named, int64_t tokens, const OptionalTensor& probs) {
  const std::vector<float> weights = quant::floats_of(probs, 1);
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

void mix_rows(const kernels::RowMix& mix, const Tensor& from, const Tensor& to) {
  kernels::mix_rows(mix, read(from.contiguous()), to.size(1), write(to), torch_threads());
}

TwoTensors permute(const Tensor& tokens, const Tensor& indices,
                   std::optional<int64_t> num_out_tokens, bool padded_mode) {
  const Call call("npu_moe_token_permute", {{"tokens", tokens}, {"indices", indices}});
  check_rows(call, "tokens", tokens, padded_mode);
  const c10::SymInt copies = copies_in(call, tokens, indices);
  const c10::SymInt total = indices.sym_numel();
  call.check(total <= INT32_MAX, kOpsParam, "int32 cannot number ", total, " indices");
  call.refuse_unless(copies <= kMaxCopies && total < kIndexLimit, kPtaAcl,
                     "indices must have at most ", kMaxCopies, " columns and fewer than ",
                     kIndexLimit, " elements, but has shape ", indices.sym_sizes());
  const int64_t asked = std::clamp<int64_t>(num_out_tokens.value_or(0), -INT32_MAX, INT32_MAX);
  const c10::SymInt kept = asked > 0   ? total.min(asked)
                           : asked < 0 ? (total + asked).max(0)
                                       : total;

  Tensor permuted = call.empty({kept, tokens.sym_size(1)}, tokens.scalar_type());
  Tensor sorted_indices = call.empty({total}, at::kInt);
  if (tokens.is_meta() || indices.numel() == 0) return {permuted, sorted_indices};

  const Indices experts = read_indices(indices);
  Indices order = stable_order(experts);
  call.refuse_unless(experts[order.back()] < kIndexLimit, kPtaAcl, "indices must be below ",
                     kIndexLimit, ", but one is ", experts[order.back()]);
  auto* rows = sorted_indices.mutable_data_ptr<int32_t>();
  for (int32_t row = 0; row < std::ssize(order); ++row) rows[order[row]] = row;
  order.resize(permuted.size(0));
  for (int64_t& copy : order) copy /= copies.expect_int();
  gather_rows(tokens, order, permuted);
  return {permuted, sorted_indices};
}

Tensor permute_grad(const Tensor& tokens, const Tensor& gradient, const Tensor& indices,
                    const Tensor& sorted_indices, bool padded_mode) {
  const Call call("npu_moe_token_permute_grad", {{"tokens", tokens},
                                                 {"grad_permuted_tokens", gradient},
                                                 {"indices", indices},
                                                 {"sorted_indices", sorted_indices}});
  check_rows(call, "tokens", tokens, padded_mode);
  check_matrix(call, "grad_permuted_tokens", gradient);
  check_gradient(call, "grad_permuted_tokens", gradient, tokens, gradient.sym_size(0));
  copies_in(call, tokens, indices);
  tokens_in(call, sorted_indices, {});
  check_shape(call, "sorted_indices", sorted_indices, {indices.sym_numel()});
  Tensor result = call.empty(tokens.sym_sizes(), tokens.scalar_type());
  if (result.is_meta() || result.numel() == 0) return result;
  mix_rows(mix_of(rows_named(sorted_indices, gradient.size(0)), result.size(0), {}), gradient,
           result);
  return result;
}

// restore_shape belongs to padded_mode, which the card does not have.
Tensor unpermute(const Tensor& permuted, const Tensor& sorted_indices, const OptionalTensor& probs,
                 bool padded_mode, at::OptionalIntArrayRef /*restore_shape*/) {
  const Call call(
      "npu_moe_token_unpermute",
      {{"permuted_tokens", permuted}, {"sorted_indices", sorted_indices}, {"probs", probs}});
  check_rows(call, "permuted_tokens", permuted, padded_mode);
  const Tensor weights = probs.value_or(Tensor());
  Tensor tokens = call.empty({tokens_in(call, sorted_indices, weights), permuted.sym_size(1)},
                             permuted.scalar_type());
  if (tokens.is_meta() || tokens.numel() == 0) return tokens;
  const Indices named = rows_named(sorted_indices, permuted.size(0));
  given(probs) ? mix_rows(mix_of(named, tokens.size(0), probs), permuted, tokens)
               : gather_rows(permuted, named, tokens);
  return tokens;
}

TwoTensors unpermute_grad(const Tensor& permuted, const Tensor& gradient,
                          const Tensor& sorted_indices, const OptionalTensor& probs,
                          bool padded_mode, at::OptionalIntArrayRef /*restore_shape*/) {
  const Call call("npu_moe_token_unpermute_grad", {{"permuted_tokens", permuted},
                                                   {"grad_unpermuted_tokens", gradient},
                                                   {"sorted_indices", sorted_indices},
                                                   {"probs", probs}});
  check_rows(call, "permuted_tokens", permuted, padded_mode);
  const Tensor weights = probs.value_or(Tensor());
  check_gradient(call, "grad_unpermuted_tokens", gradient, permuted,
                 tokens_in(call, sorted_indices, weights));
  Tensor of_rows = call.empty(permuted.sym_sizes(), permuted.scalar_type());
  Tensor of_probs =
      weights.defined() ? call.empty(weights.sym_sizes(), weights.scalar_type()) : Tensor();
  if (permuted.is_meta()) return {of_rows, of_probs};

  const Indices named = rows_named(sorted_indices, permuted.size(0));
  const Tensor dense_gradient = gradient.contiguous();
  mix_rows(mix_of(named, gradient.size(0), probs).transposed(permuted.size(0)), dense_gradient,
           of_rows);
  if (of_probs.defined()) {
    std::vector<float> dots(named.size());
    kernels::dot_rows(read(dense_gradient), of_probs.size(1), read(permuted.contiguous()), named,
                      permuted.size(1), dots.data(), torch_threads());
    kernels::convert({dots.data()}, write(of_probs), of_probs.numel());
  }
  return {of_rows, of_probs};
}

const auto& unpermute_operator() {
  static const auto op = find_operator<decltype(unpermute)>("npu::npu_moe_token_unpermute");
  return op;
}

struct NpuMoeTokenPermute : torch::autograd::Function<NpuMoeTokenPermute> {
  static variable_list forward(AutogradContext* context, const Tensor& tokens,
                               const Tensor& indices, std::optional<int64_t> num_out_tokens,
                               bool padded_mode) {
    static const auto op = find_operator<decltype(permute)>("npu::npu_moe_token_permute");
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const auto [permuted, sorted_indices] = op.call(tokens, indices, num_out_tokens, padded_mode);
    context->save_for_backward({sorted_indices});
    context->saved_data["tokens"] = indices.sym_size(0);
    context->saved_data["copies"] = indices.dim() == 2 ? indices.sym_size(1) : c10::SymInt(1);
    context->mark_non_differentiable({sorted_indices});
    return {permuted, sorted_indices};
  }

  // Unpermuting with weights of 1 is the gradient, and needs no saved tokens.
  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const Tensor ones = at::ones_symint(
        {context->saved_data["tokens"].toSymInt(), context->saved_data["copies"].toSymInt()},
        gradients[0].options());
    return {unpermute_operator().call(gradients[0], context->get_saved_variables()[0], ones, false,
                                      std::nullopt),
            Tensor(), Tensor(), Tensor()};
  }
};

struct NpuMoeTokenUnpermute : torch::autograd::Function<NpuMoeTokenUnpermute> {
  static Tensor forward(AutogradContext* context, const Tensor& permuted,
                        const Tensor& sorted_indices, const OptionalTensor& probs,
                        bool padded_mode) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    context->save_for_backward({permuted, sorted_indices, probs.value_or(Tensor())});
    return unpermute_operator().call(permuted, sorted_indices, probs, padded_mode, std::nullopt);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    static const auto op =
        find_operator<decltype(unpermute_grad)>("npu::npu_moe_token_unpermute_grad");
    const variable_list saved = context->get_saved_variables();
    const OptionalTensor probs = saved[2].defined() ? OptionalTensor(saved[2]) : std::nullopt;
    const auto [of_rows, of_probs] =
        op.call(saved[0], gradients[0], saved[1], probs, false, std::nullopt);
    return {of_rows, Tensor(), of_probs, Tensor()};
  }
};

TwoTensors permute_with_autograd(const Tensor& tokens, const Tensor& indices,
                                 std::optional<int64_t> num_out_tokens, bool padded_mode) {
  const variable_list results =
      NpuMoeTokenPermute::apply(tokens, indices, num_out_tokens, padded_mode);
  return {results[0], results[1]};
}

Tensor unpermute_with_autograd(const Tensor& permuted, const Tensor& sorted_indices,
                               const OptionalTensor& probs, bool padded_mode,
                               at::OptionalIntArrayRef /*restore_shape*/) {
  return NpuMoeTokenUnpermute::apply(permuted, sorted_indices, probs, padded_mode);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(npu, m) {
  define_with_gradient<permute, permute_with_autograd>(
      m,
      "npu_moe_token_permute(Tensor tokens, Tensor indices, int? num_out_tokens=None, "
      "bool padded_mode=False) -> (Tensor, Tensor)");
  define_for_inference<permute_grad>(
      m,
      "npu_moe_token_permute_grad(Tensor tokens, Tensor grad_permuted_tokens, Tensor indices, "
      "Tensor sorted_indices, bool padded_mode=False) -> Tensor");
  define_with_gradient<unpermute, unpermute_with_autograd>(
      m,
      "npu_moe_token_unpermute(Tensor permuted_tokens, Tensor sorted_indices, Tensor? probs=None, "
      "bool padded_mode=False, int[]? restore_shape=None) -> Tensor");
  define_for_inference<unpermute_grad>(
      m,
      "npu_moe_token_unpermute_grad(Tensor permuted_tokens, Tensor grad_unpermuted_tokens, "
      "Tensor sorted_indices, Tensor? probs=None, bool padded_mode=False, "
      "int[]? restore_shape=None) -> (Tensor, Tensor)");
}

}  // namespace foothill::ops::experts
