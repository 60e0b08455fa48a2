# Sending tokens to their experts on one rank, and back.

- name: token_permute_count
  <<: &permute
    operators: npu_moe_token_permute
    evidence: manual
    source: "_op_plugin_docs.py: npu_moe_token_permute"
    keeps: torch_npu.npu_moe_token_permute(h(2, 8), tensor([16777214, 0]))
  when: $indices.numel() >= 16777215
  says: indices must have fewer than 16777215 elements
  fix: Split the tokens.
  code: ERR00100
  breaks: >-
    torch_npu.npu_moe_token_permute(h(32768, 1).to("meta"),
    tensor([[0]]).to("meta").expand(32768, 512))

- name: token_permute_index_range
  <<: *permute
  kind: defect
  says: the card sorts indices wrongly unless they are from 0 to 16777214
  fix: Give a dropped token the number of experts as its index.
  breaks: torch_npu.npu_moe_token_permute(h(2, 8), tensor([0, -1]))

- name: init_routing_experts
  <<: &routing
    operators: npu_moe_init_routing_v2
    code: ERR00100
    evidence: manual
    source: "manual: npu_moe_init_routing_v2"
    keeps: >-
      torch_npu.npu_moe_init_routing_v2(h(4, 16), integers(0, 2, 4, 1, dtype=int32), expert_num=2)
  when: >-
    $expert_num > 10240 || $active_expert_range[1] > 10240 ||
    ($expert_tokens_num_type == 2 && $expert_num > 5120)
  says: there may be at most 10240 experts, or 5120 with expert_tokens_num_type 2
  breaks: >-
    torch_npu.npu_moe_init_routing_v2(h(4, 16), integers(0, 2, 4, 1, dtype=int32), expert_num=10241)

# The manual's example lets the two be equal, though its text does not.
- name: init_routing_capacity
  <<: *routing
  chips: [A2, A3, 950]
  when: $drop_pad_mode == 1 && $expert_capacity.integer() > $x.size(0)
  says: expert_capacity must not exceed the rows of x
  fix: Pass the smaller of the two.
  breaks: >-
    torch_npu.npu_moe_init_routing_v2(h(4, 16), integers(0, 2, 4, 1, dtype=int32), expert_num=2,
    drop_pad_mode=1, expert_capacity=5)
  keeps: >-
    torch_npu.npu_moe_init_routing_v2(h(4, 16), integers(0, 2, 4, 1, dtype=int32), expert_num=2,
    drop_pad_mode=1, expert_capacity=4)

- name: init_routing_quantised
  <<: *routing
  chips: [910A, 310P, 310B]
  when: $quant_mode >= 0 || $x.is(kInt8)
  says: x must be floating-point, and quant_mode -1
  fix: Quantise the routed rows afterwards.
  breaks: >-
    torch_npu.npu_moe_init_routing_v2(h(4, 16), integers(0, 2, 4, 1, dtype=int32), expert_num=2,
    quant_mode=1)

- name: init_routing_ignored_modes
  <<: *routing
  chips: [310P]
  when: $drop_pad_mode > 0 || $expert_tokens_num_type > 0 || $row_idx_type > 0
  kind: defect
  says: the card's kernel ignores drop_pad_mode, expert_tokens_num_type and row_idx_type
  fix: Leave them at 0, and read the third result as running totals.
  evidence: source
  source: MoeInitRoutingV2KernelNpuOpApi.cpp
  breaks: >-
    torch_npu.npu_moe_init_routing_v2(h(4, 16), integers(0, 2, 4, 1, dtype=int32), expert_num=2,
    expert_tokens_num_type=1)

- name: init_routing_ignored_range
  operators: npu_moe_init_routing_v2
  chips: [310P]
  when: >-
    $active_expert_range.length() == 2 &&
    ($active_expert_range[0] > 0 || $active_expert_range[1].number < $expert_num.number)
  kind: defect
  says: the card's kernel is not told active_expert_range, so it leaves no expert out
  fix: Route all the experts, and select the local ones afterwards.
  evidence: source
  source: MoeInitRoutingV2KernelNpuOpApi.cpp
  breaks: >-
    torch_npu.npu_moe_init_routing_v2(h(4, 16), integers(0, 4, 4, 1, dtype=int32), expert_num=4,
    active_expert_range=[0, 2])
  keeps: >-
    torch_npu.npu_moe_init_routing_v2(h(4, 16), integers(0, 4, 4, 1, dtype=int32), expert_num=4,
    active_expert_range=[0, 4])

- name: init_routing_128_experts_without_range
  operators: npu_moe_init_routing_v2
  chips: [310P, A2, A3, 950]
  when: $expert_num == 128 && $active_expert_range.length() == 0
  says: with 128 experts the card reads active_expert_range even if it is empty, which may crash
  fix: Pass active_expert_range=[0, 128].
  evidence: inferred
  source: MoeInitRoutingV2KernelNpuOpApi.cpp
  breaks: >-
    torch_npu.npu_moe_init_routing_v2(h(4, 16), integers(0, 4, 4, 1, dtype=int32), expert_num=128)
  keeps: >-
    torch_npu.npu_moe_init_routing_v2(h(4, 16), integers(0, 4, 4, 1, dtype=int32), expert_num=128,
    active_expert_range=[0, 128])

- name: init_routing_unused_scale
  operators: npu_moe_init_routing_v2
  chips: [950]
  kind: defect
  says: only quant_mode -1, 0, 1, 7 and 13 use scale, and only 0 uses offset
  fix: Apply them to x beforehand.
  evidence: source
  source: _meta_registrations.py, test_npu_moe_init_routing_v2.py
  breaks: >-
    torch_npu.npu_moe_init_routing_v2(h(4, 16), integers(0, 2, 4, 1, dtype=int32), expert_num=2,
    quant_mode=8, scale=f(1, 16))
  keeps: >-
    torch_npu.npu_moe_init_routing_v2(h(4, 16), integers(0, 2, 4, 1, dtype=int32), expert_num=2,
    quant_mode=8)

- name: routing_map_copies
  operators: npu_moe_token_permute_with_routing_map
  when: "!$drop_and_pad.is_true() && $tokens.size(0) > 0 && $num_out_tokens >= 512.0 * $tokens.size(0)"
  says: a token must have fewer than 512 experts
  code: ERR00100
  evidence: manual
  source: "_op_plugin_docs.py: npu_moe_token_permute_with_routing_map"
  breaks: torch_npu.npu_moe_token_permute_with_routing_map(h(1, 8), f(1, 512) < 9, num_out_tokens=512)
  keeps: torch_npu.npu_moe_token_permute_with_routing_map(h(1, 8), f(1, 511) < 9, num_out_tokens=511)

- name: re_routing_modes
  <<: &re_routing
    operators: npu_moe_re_routing
    chips: [A2, A3]
    code: ERR00100
    evidence: manual
    source: "manual: npu_moe_re_routing"
    keeps: torch_npu.npu_moe_re_routing(h(3, 8), tensor([[1, 2]]))
  when: $expert_token_num_type == 0 || $idx_type == 1
  says: expert_token_num_type must be 1, and idx_type 0
  fix: Take cumsum of the counts, or argsort of the indices.
  breaks: torch_npu.npu_moe_re_routing(h(3, 8), tensor([[1, 2]]), idx_type=1)

- name: re_routing_float32
  <<: *re_routing
  when: $tokens.is(kFloat32)
  says: tokens must be float16, bfloat16 or int8
  breaks: torch_npu.npu_moe_re_routing(f(3, 8), tensor([[1, 2]]))

- name: finalize_routing_rank
  <<: &finalize
    operators: npu_moe_finalize_routing
    code: ERR00100
    evidence: manual
    source: "manual: npu_moe_finalize_routing"
    keeps: torch_npu.npu_moe_finalize_routing(h(4, 8), None, None, None, h(2, 2), permutation(4), None)
  when: "$expanded_permuted_rows.dim() == ($drop_pad_mode == 1 || $drop_pad_mode == 3 ? 2 : 3)"
  says: expanded_permuted_rows must be 3-D with drop_pad_mode 1 or 3, and otherwise 2-D
  fix: Reshape it.
  breaks: >-
    torch_npu.npu_moe_finalize_routing(h(4, 8), None, None, None, h(2, 2), permutation(4), None, 3)

- name: finalize_routing_second_skip
  <<: *finalize
  when: $skip2.given() && !$skip1.given()
  says: skip2 needs skip1
  fix: Pass it as skip1.
  breaks: >-
    torch_npu.npu_moe_finalize_routing(h(4, 8), None, h(2, 8), None, h(2, 2), permutation(4), None)

- name: finalize_routing_scales_dtype
  <<: *finalize
  when: $scales.is_not($expanded_permuted_rows.dtype)
  says: scales may need the dtype of the rows, as the manual says
  fix: Cast them.
  evidence: inferred
  breaks: torch_npu.npu_moe_finalize_routing(h(4, 8), None, None, None, f(2, 2), permutation(4), None)
