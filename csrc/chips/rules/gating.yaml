# Choosing each token's experts.

- name: gating_group_size
  operators: npu_moe_gating_top_k
  when: >-
    $group_count.integer() > 1 && ($x.size(1) / $group_count.integer() <= 2 ||
    ($x.size(1) / $group_count.integer() + 31) / 32 * 32 * $group_count.integer() > 2048)
  says: >-
    a group must have more than 2 experts, and the groups at most 2048 when each is padded to a
    multiple of 32
  fix: Use fewer groups.
  code: ERR00100
  evidence: manual
  source: "manual: npu_moe_gating_top_k"
  breaks: torch_npu.npu_moe_gating_top_k(f(4, 8), 2, group_count=4, k_group=2)
  keeps: torch_npu.npu_moe_gating_top_k(f(4, 12), 2, group_count=4, k_group=2)

- name: gating_softmax_gradient
  operators: npu_moe_gating_top_k_backward
  when: $norm_type == 0
  says: only sigmoid gating, with norm_type 1, has a gradient
  fix: Gather the weights from torch.softmax(x), at the experts that the operator chose.
  code: ERR00100
  evidence: manual
  source: "_op_plugin_docs.py: npu_moe_gating_top_k_backward"
  breaks: torch_npu.npu_moe_gating_top_k_backward(f(1, 4), f(1, 1), tensor([[2]], int32))
  keeps: >-
    torch_npu.npu_moe_gating_top_k_backward(f(1, 4), f(1, 1), tensor([[2]], int32), norm_type=1)

- name: group_topk_experts
  operators: _npu_group_topk
  when: $self.size(1) > 1024
  says: there may be room for only 1024 experts, as many as the card's front end numbers
  evidence: inferred
  source: GroupTopkAtb.cpp
  breaks: torch_npu._npu_group_topk(h(2, 1026), 1, 2)
  keeps: torch_npu._npu_group_topk(h(2, 1024), 1, 2)

- name: fused_add_topk_div_groups
  operators: npu_fused_add_topk_div
  when: $x.size(1) > 256 || ($x.size(1) >= 32 && $group_num != 8)
  says: 32 experts or more must form 8 groups, each of at most 32
  fix: Use npu_moe_gating_top_k.
  code: none
  evidence: manual
  source: "_atb_api_docs.py: npu_fused_add_topk_div"
  chips: [A2, A3]
  breaks: torch_npu.atb.npu_fused_add_topk_div(h(4, 64), h(64), group_num=4)
  keeps: torch_npu.atb.npu_fused_add_topk_div(h(4, 64), h(64), group_num=8)

- name: gating_softmax_many_tokens
  operators: npu_moe_gating_top_k_softmax
  chips: [310P]
  when: $x.size(-1) > 0 && $x.numel() / $x.size(-1) > 1024
  kind: defect
  says: for more than 1024 tokens the card can give infinite weights and wrong experts
  fix: Split x into parts of at most 1024 tokens.
  evidence: card
  source: https://github.com/vllm-project/vllm-ascend/pull/11391
  breaks: torch_npu.npu_moe_gating_top_k_softmax(h(2048, 16), None, 2)
  keeps: torch_npu.npu_moe_gating_top_k_softmax(h(1024, 16), None, 2)

- name: gating_softmax_float32
  operators: npu_moe_gating_top_k_softmax
  chips: [310P]
  when: $x.is(kFloat32)
  says: x may have to be float16, to which vllm-ascend casts it for this chip
  fix: Use x.half().
  evidence: inferred
  source: "vllm-ascend: _310p/fused_moe/grouped_topk_router.py"
  breaks: torch_npu.npu_moe_gating_top_k_softmax(f(4, 16), None, 2)
  keeps: torch_npu.npu_moe_gating_top_k_softmax(h(4, 16), None, 2)
