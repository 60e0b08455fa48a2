// Permutation by a map of [tokens, experts] marks, as Megatron has it.
#include <algorithm>
#include <vector>

#include "kernels/elementwise/convert.h"
#include "ops/framework/boxed.h"
#include "ops/framework/experts/token_rows.h"
#include "ops/framework/scales.h"
#include "ops/npu/routing/operators.h"

namespace foothill::ops::routing {
namespace {

// For each copy of a token: that token, the copy's row, and its place in the flattened map.
struct Copies {
  Indices tokens;
  Indices rows;
  Indices marks;  // Empty if the experts are not needed.
};

// The flattened places of the marks, of which each token must have `each`.
Indices read_marks(const Call& call, const Tensor& routing_map, int64_t each) {
  const Tensor map = routing_map.contiguous();
  const auto* marked = static_cast<const uint8_t*>(map.const_data_ptr());
  const int64_t experts = map.size(1);
  Indices marks;
  for (int64_t token = 0; token < map.size(0); ++token) {
    for (int64_t i = token * experts; i < (token + 1) * experts; ++i) {
      if (marked[i] != 0) marks.push_back(i);
    }
    const int64_t count = std::ssize(marks) - token * each;
    call.check(count == each, kOpsValue, "without drop_and_pad, routing_map must mark ", each,
               " experts for each token, but has ", count, " for token ", token);
  }
  return marks;
}

void check_shares(const Call& call, const Argument& indices, const c10::SymInt& parts,
                  std::string_view what) {
  const c10::SymInt count = indices.sym_size(0);
  call.check(parts == 0 ? count == 0 : count % parts == 0, kOpsParam, indices.name,
             " must have as many entries for each of the ", parts, " ", what, ", but has ", count);
}

// Each token has as many copies, and `rows` says where they went.
Copies dropless_copies(const Call& call, const Argument& rows, int64_t tokens, const Tensor& map) {
  check_shares(call, rows, tokens, "tokens");
  const int64_t each = tokens == 0 ? 0 : rows.numel() / tokens;
  Copies copies{Indices(rows.numel()), read_indices(call, rows, 0, rows.numel() - 1), {}};
  for (int64_t i = 0; i < rows.numel(); ++i) copies.tokens[i] = i / each;
  if (map.defined()) copies.marks = read_marks(call, map, each);
  return copies;
}

// Each expert has as many rows. They are in order, unless `rows` is given.
Copies padded_copies(const Call& call, const Argument& owners, int64_t tokens,
                     std::optional<int64_t> experts, Indices rows = {}) {
  for (int64_t row = std::ssize(rows); row < owners.numel(); ++row) rows.push_back(row);
  Copies copies{read_indices(call, owners, 0, tokens - 1), std::move(rows), {}};
  if (!experts) return copies;
  check_shares(call, owners, *experts, "experts");
  for (int64_t i = 0; i < owners.numel(); ++i) {
    copies.marks.push_back(copies.tokens[i] * *experts +
                           copies.rows[i] / (owners.numel() / *experts));
  }
  return copies;
}

// Each token as the sum of its copies' rows.
kernels::RowMix sums_by_token(const Copies& copies, int64_t tokens, const Tensor& probs) {
  const std::vector<float> weights = floats_of(probs, 1);
  kernels::RowMix mix;
  for (const int64_t i : stable_order(copies.tokens)) {
    while (mix.rows() < copies.tokens[i]) mix.end_row();
    mix.terms.push_back({copies.rows[i], probs.defined() ? weights[copies.marks[i]] : 1});
  }
  while (mix.rows() < tokens) mix.end_row();
  return mix;
}

// Gives each mark the sum of its copies' values.
void spread_over_map(const Copies& copies, const std::vector<float>& values, const Tensor& to) {
  std::vector<float> sums(to.numel());
  for (size_t i = 0; i < values.size(); ++i) sums[copies.marks[i]] += values[i];
  kernels::convert({sums.data()}, write(to), to.numel());
}

// The place in the map of each row, an expert's marked tokens coming first.
Indices padded_marks(const Tensor& routing_map, int64_t capacity) {
  const Tensor map = routing_map.t().contiguous();
  const auto* marked = static_cast<const uint8_t*>(map.const_data_ptr());
  const int64_t experts = map.size(0);
  const int64_t tokens = map.size(1);
  Indices marks;
  for (int64_t expert = 0; expert < experts; ++expert) {
    for (const bool wanted : {true, false}) {
      for (int64_t i = 0; i < tokens && std::ssize(marks) < (expert + 1) * capacity; ++i) {
        if ((marked[expert * tokens + i] != 0) == wanted) marks.push_back(i * experts + expert);
      }
    }
  }
  return marks;
}

void check_restored(const Call& call, const args::MappedUnpermute& a, const Argument& indices) {
  const at::IntArrayRef shape = a.restore_shape;
  call.check(
      shape.size() == 2 &&
          std::ranges::all_of(shape, [](int64_t size) { return size >= 0 && size <= INT32_MAX; }),
      kOpsParam, "restore_shape must be the two sizes of the tokens, but got ", shape);
  check_vector(call, indices);
  if (a.permuted_tokens.defined()) {
    call.check_shape(a.permuted_tokens, {indices.sym_size(0), shape[1]});
  }
  if (!a.probs.defined()) return;
  check_matrix(call, a.probs);
  call.check_shape(a.probs, {shape[0], a.probs.sym_size(1)});
  if (!a.drop_and_pad) call.check_shape(a.routing_map, a.probs.sym_sizes());
}

std::optional<int64_t> experts_in(const Tensor& probs) {
  return probs.defined() ? std::optional(probs.size(1)) : std::nullopt;
}

}  // namespace

ThreeTensors moe_token_permute_with_routing_map(const Call& call,
                                                const args::MoeTokenPermuteWithRoutingMap& a) {
  check_matrix(call, a.tokens);
  check_matrix(call, a.routing_map);
  const c10::SymInt tokens = a.tokens.sym_size(0);
  const c10::SymInt experts = a.routing_map.sym_size(1);
  call.check_shape(a.routing_map, {tokens, experts});
  if (a.probs.defined()) call.check_shape(a.probs, {tokens, experts});
  check_range(call, "num_out_tokens", a.num_out_tokens.value_or(0), 0, INT32_MAX);
  const c10::SymInt parts = a.drop_and_pad ? experts : tokens;
  const c10::SymInt asked = a.num_out_tokens ? c10::SymInt(*a.num_out_tokens) : tokens;
  const c10::SymInt each = parts == 0 ? 0 : asked / parts;
  call.check(each * parts <= tokens * experts, kOpsValue, "num_out_tokens must not exceed the ",
             tokens * experts, " elements of routing_map, but is ", asked);
  Tensor rows = call.empty({each * parts, a.tokens.sym_size(1)}, a.tokens.scalar_type());
  Tensor probs = a.probs.defined() ? call.empty({each * parts}, a.probs.scalar_type()) : Tensor();
  Tensor sorted_indices = call.empty({each * parts}, at::kInt);
  if (call.is_meta()) return {rows, probs, sorted_indices};

  const int64_t width = experts.expect_int();
  Indices marks = a.drop_and_pad ? padded_marks(a.routing_map, each.expect_int())
                                 : read_marks(call, a.routing_map, each.expect_int());
  if (!a.drop_and_pad) {
    Indices chosen = marks;
    for (int64_t& mark : chosen) mark %= width;
    Indices order = stable_order(chosen);
    write_indices(inverse_of(order), sorted_indices);
    for (int64_t& copy : order) copy = marks[copy];
    marks = std::move(order);
  }
  if (probs.defined()) gather_rows(a.probs, marks, probs);
  for (int64_t& mark : marks) mark /= width;
  gather_rows(a.tokens, marks, rows);
  if (a.drop_and_pad) write_indices(marks, sorted_indices);
  return {rows, probs, sorted_indices};
}

TwoTensors moe_token_permute_with_routing_map_backward(const Call& call,
                                                       const args::MappedPermuteGrad& a) {
  const Argument& grad = a.permuted_token_out_grad;
  const Argument& map = a.routing_map;
  check_matrix(call, grad);
  check_matrix(call, map);
  call.check_shape(a.sorted_indices, {grad.sym_size(0)});
  const bool has_probs = a.probs_grad.defined();
  if (has_probs) call.check_shape(a.probs_grad, {grad.sym_size(0)});
  Tensor of_tokens = call.empty({map.sym_size(0), grad.sym_size(1)}, grad.scalar_type());
  Tensor of_probs = has_probs ? call.empty(map.sym_sizes(), a.probs_grad.scalar_type()) : Tensor();
  if (call.is_meta()) return {of_tokens, of_probs};

  const Copies copies =
      a.drop_and_pad ? padded_copies(call, a.sorted_indices, map.size(0), experts_in(of_probs))
                     : dropless_copies(call, a.sorted_indices, map.size(0), map);
  mix_rows(sums_by_token(copies, map.size(0), {}), grad, of_tokens);
  if (has_probs) {
    const Tensor by_copy = gathered_rows(call, a.probs_grad, copies.rows, grad.size(0));
    spread_over_map(copies, floats_of(by_copy, 1), of_probs);
  }
  return {of_tokens, of_probs};
}

TwoTensors moe_token_permute_with_routing_map_grad(const Call& call,
                                                   const args::MappedPermuteGrad& a) {
  call.check_shape(a.routing_map, {a.tokens_num, a.experts_num});
  return moe_token_permute_with_routing_map_backward(call, a);
}

FourTensors unpermute_by_map(const Call& call, const args::MappedUnpermute& a) {
  check_restored(call, a, a.sorted_indices);
  const bool has_probs = a.probs.defined();
  Tensor tokens = call.empty(a.restore_shape, a.permuted_tokens.scalar_type());
  Tensor rows = call.empty_like(a.sorted_indices);
  Tensor owners = call.empty_like(a.sorted_indices);
  Tensor probs = has_probs ? call.empty(rows.sym_sizes(), a.probs.scalar_type()) : Tensor();
  if (call.is_meta()) return {tokens, rows, owners, probs};

  const int64_t count = tokens.size(0);
  const Copies copies = a.drop_and_pad
                            ? padded_copies(call, a.sorted_indices, count, experts_in(a.probs))
                            : dropless_copies(call, a.sorted_indices, count,
                                              has_probs ? Tensor(a.routing_map) : Tensor());
  mix_rows(sums_by_token(copies, count, a.probs), a.permuted_tokens, tokens);
  write_indices(a.drop_and_pad ? stable_order(copies.tokens) : copies.rows, rows);
  Indices sorted = copies.tokens;
  std::ranges::sort(sorted);
  write_indices(sorted, owners);
  if (has_probs) gather_rows(a.probs, copies.marks, probs);
  return {tokens, rows, owners, probs};
}

Tensor moe_token_unpermute_with_routing_map(const Call& /*call*/, const args::MappedUnpermute& a) {
  return call_operator("npu::_npu_moe_token_unpermute_with_routing_map",
                       {Tensor(a.permuted_tokens), Tensor(a.sorted_indices), a.restore_shape.vec(),
                        Tensor(a.probs), Tensor(a.routing_map), a.drop_and_pad})[0]
      .toTensor();
}

TwoTensors moe_token_unpermute_with_routing_map_grad(const Call& call,
                                                     const args::MappedUnpermute& a) {
  const Argument& incoming = a.unpermuted_tokens_grad;
  check_restored(call, a, a.out_index);
  call.check_shape(incoming, c10::fromIntArrayRefSlow(a.restore_shape));
  call.check_shape(a.permuted_token_id, a.out_index.sym_sizes());
  const at::ScalarType dtype = incoming.scalar_type();
  const bool has_probs = a.probs.defined();
  if (has_probs) call.check_dtype(a.permuted_tokens, {dtype});
  Tensor of_rows = call.empty({a.out_index.sym_size(0), incoming.sym_size(1)}, dtype);
  Tensor of_probs = has_probs ? call.empty(a.probs.sym_sizes(), dtype) : Tensor();
  if (call.is_meta()) return {of_rows, of_probs};

  const Tensor grad = incoming.contiguous();
  const int64_t count = grad.size(0);
  const Copies copies =
      a.drop_and_pad
          ? padded_copies(call, a.permuted_token_id, count, experts_in(a.probs),
                          read_indices(call, a.out_index, 0, of_rows.size(0) - 1))
          : dropless_copies(call, a.out_index, count, has_probs ? Tensor(a.routing_map) : Tensor());
  mix_rows(sums_by_token(copies, count, a.probs).transposed(of_rows.size(0)), grad, of_rows);
  if (has_probs) {
    const Tensor rows = gathered_rows(call, a.permuted_tokens, copies.rows, of_rows.size(0));
    std::vector<float> dots(copies.rows.size());
    kernels::dot_rows(read(rows), 1, read(grad), copies.tokens, grad.size(1), dots.data(),
                      torch_threads());
    spread_over_map(copies, dots, of_probs);
  }
  return {of_rows, of_probs};
}

}  // namespace foothill::ops::routing
