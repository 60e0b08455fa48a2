// Gating that limits each token to the best groups of experts, as DeepSeek's models do.
#include <ATen/TensorOperators.h>
#include <ATen/ops/softmax.h>

#include "ops/framework/experts/token_rows.h"
#include "ops/framework/indices.h"
#include "ops/framework/tensors.h"
#include "ops/npu/gating/operators.h"
#include "ops/npu/gating/selection.h"
#include "runtime/machine.h"

namespace foothill::ops::gating {
namespace {

enum NormType : int64_t { kSoftmax = 0, kSigmoid = 1 };

Tensor normalized(const Call& call, const Tensor& x, int64_t norm_type) {
  Tensor scores = call.empty(x.sizes(), at::kFloat).copy_(x);
  return norm_type == kSigmoid ? scores.sigmoid_() : at::softmax(scores, -1);
}

void check_hash(const Call& call, const args::MoeGatingTopK& a) {
  call.check(a.input_ids.defined() == a.tid2eid.defined(), kOpsParam,
             "input_ids and tid2eid must be both provided or both omitted");
  if (!a.tid2eid.defined()) return;
  call.check_shape(a.input_ids, {a.x.sym_size(0)});
  check_matrix(call, a.tid2eid);
  call.check_shape(a.tid2eid, {a.tid2eid.sym_size(0), a.k});
}

// The table has a row for each word of a vocabulary, so only the rows in use are checked.
Tensor hashed_experts(const Call& call, const args::MoeGatingTopK& a) {
  read_indices(call, a.input_ids, 0, a.tid2eid.size(0) - 1);
  Tensor experts = a.tid2eid.index_select(0, a.input_ids);
  read_indices(call, {"tid2eid[input_ids]", experts}, 0, a.x.size(1) - 1);
  return experts;
}

void check_mapping(const Call& call, const args::FusedAddTopkDiv& a) {
  call.check_shape(a.mapping_num, {a.x.sym_size(1)});
  call.check_given(a.mapping_table);
  check_matrix(call, a.mapping_table);
  call.check_shape(a.mapping_table, {a.x.sym_size(1), a.mapping_table.sym_size(1)});
}

void map_to_replicas(const Call& call, const args::FusedAddTopkDiv& a, const Tensor& experts) {
  const int64_t columns = a.mapping_table.size(1);
  const Indices counts = read_indices(call, a.mapping_num, 0, columns);
  const Indices table = read_indices(a.mapping_table);
  auto* ids = experts.mutable_data_ptr<int32_t>();
  for (int64_t i = 0; i < experts.numel(); ++i) {
    const int64_t count = counts[ids[i]];
    if (count == 0) call.fail(kOpsValue, "expert ", ids[i], " is chosen, but its mapping_num is 0");
    ids[i] = static_cast<int32_t>(table[ids[i] * columns + i / a.k % count]);
  }
}

}  // namespace

ThreeTensors moe_gating_top_k(const Call& call, const args::MoeGatingTopK& a) {
  check_matrix(call, a.x);
  const c10::SymInt width = a.x.sym_size(1);
  if (a.bias.defined()) call.check_like(a.bias, {width}, a.x.scalar_type());
  check_hash(call, a);
  const ExpertGroups groups{{"group_count", a.group_count},
                            {"k_group", a.k_group},
                            {"group_select_mode + 1", a.group_select_mode + 1}};
  check_groups(call, groups, width);
  check_count(call, {"k", a.k}, width / a.group_count * a.k_group, "experts in the kept groups");
  Tensor y = call.empty({a.x.sym_size(0), a.k}, a.x.scalar_type());
  Tensor experts = call.empty(y.sym_sizes(), at::kInt);
  if (call.is_meta()) return {y, experts, call.empty(a.x.sym_sizes(), at::kFloat)};

  const Tensor scores = normalized(call, a.x, a.norm_type);
  if (a.tid2eid.defined()) {
    experts.copy_(hashed_experts(call, a));
  } else {
    choose_experts(scores, a.bias, groups, experts);
  }
  const Tensor weights = scores_of(call, scores, experts);
  if (a.norm_type == kSigmoid || a.renorm == 1) weights.div_(weights.sum(1, true).add_(a.eps));
  return {y.copy_(weights.mul_(a.routed_scaling_factor)), experts, scores};
}

Tensor moe_gating_top_k_backward(const Call& call, const args::MoeGatingTopKBackward& a) {
  const Argument& scores = a.x_norm;
  check_matrix(call, scores);
  check_matrix(call, a.grad_y);
  call.check_shape(a.grad_y, {scores.sym_size(0), a.grad_y.sym_size(1)});
  call.check_shape(a.expert_idx, a.grad_y.sym_sizes());
  if (call.is_meta()) return call.empty(scores.sym_sizes(), a.grad_y.scalar_type());

  read_indices(call, a.expert_idx, 0, scores.size(1) - 1);
  const Tensor experts = a.expert_idx.to(at::kLong);
  Tensor grad = a.grad_y.to(at::kFloat) * a.routed_scaling_factor;
  if (a.norm_type == kSigmoid || a.renorm == 1) {
    const Tensor chosen = scores.gather(1, experts);
    const Tensor total = chosen.sum(1, true) + a.eps;
    grad = (grad - (grad * chosen).sum(1, true) / total) / total;
  }
  // With p the scores and d their gradient: d p (1 - p) for sigmoid, and d p - p sum(d p) else.
  const Tensor dp =
      call.empty(scores.sizes(), at::kFloat).zero_().scatter_add_(1, experts, grad).mul_(scores);
  return rounded_like(dp - scores * (a.norm_type == kSigmoid ? dp : dp.sum(1, true)), a.grad_y);
}

void group_topk(const Call& call, const args::GroupTopk& a) {
  check_matrix(call, a.self);
  const ExpertGroups groups{{"group_num", a.group_num}, {"k", a.k}, {"n", a.n}};
  check_groups(call, groups, a.self.sym_size(1));
  if (call.is_meta()) return;

  const Tensor scores = call.empty(a.self.sizes(), at::kFloat).copy_(a.self);
  zero_other_groups(scores, groups);
  a.self.copy_(scores);
}

TwoTensors fused_add_topk_div(const Call& call, const args::FusedAddTopkDiv& a) {
  check_matrix(call, a.x);
  call.check_like(a.add_num, {a.x.sym_size(1)}, a.x.scalar_type());
  const ExpertGroups groups{{"group_num", a.group_num}, {"group_topk", a.group_topk}, {"n", a.n}};
  check_groups(call, groups, a.x.sym_size(1));
  check_count(call, {"k", a.k}, a.x.sym_size(1), "experts");
  if (a.enable_expert_mapping) check_mapping(call, a);
  if (!a.is_norm && a.scale != 1) {
    runtime::not_implemented(
        "npu_fused_add_topk_div with a scale but without is_norm, whose meaning is unpublished");
  }
  Tensor experts = call.empty({a.x.sym_size(0), a.k}, at::kInt);
  if (call.is_meta()) return {call.empty(experts.sym_sizes(), at::kFloat), experts};

  const Tensor scores = normalized(call, a.x, kSigmoid);
  choose_experts(scores, a.add_num, groups, experts);
  Tensor weights = scores_of(call, scores, experts);
  if (a.is_norm) weights.div_(weights.sum(1, true)).mul_(a.scale);
  if (a.enable_expert_mapping) map_to_replicas(call, a, experts);
  return {weights, experts};
}

}  // namespace foothill::ops::gating
