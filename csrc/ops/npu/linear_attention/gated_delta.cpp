// The gated delta rule of Qwen3-Next's linear attention, for prompts and for decoding.
#include "kernels/linear_attention/gated_delta.h"

#include <ATen/MemoryOverlap.h>

#include "chips/rules/linear_attention.h"
#include "ops/framework/attention/layout.h"
#include "ops/framework/bounds.h"
#include "ops/framework/buffers.h"
#include "ops/framework/indices.h"
#include "ops/npu/linear_attention/operators.h"

namespace foothill::ops::linear_attention {
namespace {

constexpr int64_t kMostDecodedTokens = 8;

struct DeltaPlan {
  std::vector<kernels::DeltaSequence> sequences;
  Indices slots;
};

void check_delta_shapes(const Call& call, const args::GatedDelta& a) {
  call.check(a.scale.has_value(), kOpsParam, "scale cannot be empty");
  for (const Argument* tensor : {&a.query, &a.value}) {
    call.check(tensor->dim() == 3 && tensor->sym_size(1) > 0 && tensor->sym_size(2) > 0, kOpsParam,
               tensor->name, " must have shape [tokens, heads, features], but got ",
               tensor->sym_sizes());
  }
  const c10::SymInt tokens = a.query.sym_size(0);
  const c10::SymInt heads = a.value.sym_size(1);
  const c10::SymInt features = a.query.sym_size(2);
  call.check_shape(a.key, a.query.sym_sizes());
  call.check_shape(a.value, {tokens, heads, a.value.sym_size(2)});
  call.check(heads % a.query.sym_size(1) == 0, kOpsParam, "the heads of value (", heads,
             ") must be a multiple of those of key (", a.query.sym_size(1), ")");
  call.check_given(a.state);
  call.check_shape(
      a.state, {a.state.dim() > 0 ? a.state.sym_size(0) : 1, heads, a.value.sym_size(2), features});
  if (a.beta.defined()) call.check_shape(a.beta, {tokens, heads});
  if (a.g.defined()) call.check_shape(a.g, {tokens, heads});
  if (a.gk.defined()) call.check_shape(a.gk, {tokens, heads, features});
  call.check_given(a.actual_seq_lengths);
  call.check_shape(a.actual_seq_lengths, {a.actual_seq_lengths.sym_numel()});
}

std::vector<kernels::DeltaSequence> delta_sequences(const Call& call, const args::GatedDelta& a) {
  const int64_t tokens = a.query.size(0);
  std::vector<kernels::DeltaSequence> sequences;
  int64_t first = 0;
  for (const int64_t length : read_indices(call, a.actual_seq_lengths, 0, tokens)) {
    sequences.push_back({first, length, std::ssize(sequences)});
    first += length;
  }
  call.check(first <= tokens, kOpsValue, "actual_seq_lengths must add up to at most the ", tokens,
             " tokens of query, but add up to ", first);
  return sequences;
}

// Tokens beyond the last sequence get zeros.
void run_delta_rule(const args::GatedDelta& a, DeltaPlan plan, const Tensor& state,
                    const Tensor& output) {
  const auto apart = [&](const Tensor& t) {
    return t.defined() && t.is_alias_of(state) ? t.clone() : t;
  };
  const auto floats = [&](const Tensor& t) {
    return t.defined() ? apart(t).to(at::kFloat).contiguous() : t;
  };
  const attention::Layout tokens("TND");
  const auto heads = [&](const Tensor& t) {
    return t.defined() ? tokens.read_heads(t, 0) : kernels::InputHeads{};
  };
  const Tensor query = apart(a.query);
  const Tensor key = apart(a.key);
  const Tensor value = apart(a.value);
  const Tensor gk = apart(a.gk);
  const Tensor g = floats(a.g);
  const Tensor beta = floats(a.beta);
  kernels::gated_delta_rule(
      {value.size(1), key.size(1), key.size(2), value.size(2), std::move(plan.sequences),
       heads(query), heads(key), heads(value), heads(gk), read(g).as<float>(),
       read(beta).as<float>(), static_cast<float>(a.scale.value_or(1)), plan.slots.data()},
      attention::Layout("BNSD").write_heads(state, 0), tokens.write_heads(output.zero_(), 0),
      torch_threads());
}

// A sequence goes on from the state after the last token that was accepted in the step before.
DeltaPlan plan_decoding(const Call& call, const args::GatedDelta& a) {
  DeltaPlan plan{delta_sequences(call, a), read_indices(a.ssm_state_indices)};
  const Indices accepted = a.num_accepted_tokens.defined() ? read_indices(a.num_accepted_tokens)
                                                           : Indices(plan.sequences.size(), 1);
  for (size_t i = 0; i < accepted.size(); ++i) {
    auto& [first, length, slot] = plan.sequences[i];
    call.refuse_unless(length >= 1 && length <= kMostDecodedTokens,
                       chips::rules::kRecurrentDeltaLength, length, " for sequence ", i);
    if (length == 0) continue;
    call.check(accepted[i] >= 1 && accepted[i] <= length, kOpsValue, "num_accepted_tokens[", i,
               "] must be from 1 to ", length, ", but got ", accepted[i]);
    for (int64_t token = first; token < first + length; ++token) {
      check_entry(call, "ssm_state_indices", plan.slots, token, 0, a.state.size(0) - 1);
    }
    slot = plan.slots[first + accepted[i] - 1];
  }
  std::erase_if(plan.sequences, [](const auto& sequence) { return sequence.length == 0; });
  return plan;
}

Tensor decode_into(const Call& call, const args::GatedDelta& a, const Tensor& state) {
  check_delta_shapes(call, a);
  call.check_shape(a.ssm_state_indices, {a.query.sym_size(0)});
  if (a.num_accepted_tokens.defined()) {
    call.check_shape(a.num_accepted_tokens, a.actual_seq_lengths.sym_sizes());
  }
  Tensor output = call.empty_like(a.value);
  if (call.is_meta()) return output;
  call.check(at::has_internal_overlap(state) != at::MemOverlap::Yes, kOpsParam,
             "state must not overlap itself, but has strides ", state.strides());
  run_delta_rule(a, plan_decoding(call, a), state, output);
  return output;
}

}  // namespace

TwoTensors chunk_gated_delta_rule(const Call& call, const args::GatedDelta& a) {
  for (const Argument* needed : {&a.beta, &a.state, &a.actual_seq_lengths}) {
    call.check(needed->defined(), kOpsParam, needed->name, " cannot be empty");
  }
  check_delta_shapes(call, a);
  call.check_shape(a.actual_seq_lengths, {a.state.sym_size(0)});
  const Tensor output = call.empty_like(a.value);
  const Tensor state = call.empty_like(a.state);
  if (call.is_meta()) return {output, state};
  DeltaPlan plan{delta_sequences(call, a), Indices(a.query.size(0), -1)};
  for (const auto& [first, length, slot] : plan.sequences) {
    if (length > 0) plan.slots[first + length - 1] = slot;
  }
  run_delta_rule(a, std::move(plan), state.copy_(a.state), output);
  return {output, state};
}

Tensor recurrent_gated_delta_rule(const Call& call, const args::GatedDelta& a) {
  return decode_into(call, a, a.state);
}

TwoTensors recurrent_gated_delta_rule_functional(const Call& call, const args::GatedDelta& a) {
  const Tensor state = a.state.clone(at::MemoryFormat::Contiguous);
  return {decode_into(call, a, state), state};
}

}  // namespace foothill::ops::linear_attention
