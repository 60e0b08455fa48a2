# Dispatch and combine across ranks. They need two ranks, so most examples use meta tensors.

- name: distribute_a2_world_size
  <<: &second
    operators: [npu_moe_distribute_dispatch_v2, npu_moe_distribute_combine_v2]
    code: ERR00100
    evidence: manual
    source: "manual: npu_moe_distribute_dispatch_v2"
    keeps: |
      x, ids = h(2, 1024).to("meta"), tensor([[0], [1]], int32).to("meta")
      torch_npu.npu_moe_distribute_dispatch_v2(x, ids, "ep", 8, 0, 8)
  chips: [A2]
  when: >-
    $ep_world_size > ($comm_alg.text == "hierarchy" ? 64 : 256) ||
    $ep_world_size < ($comm_alg.text == "hierarchy" ? 16 : 2) ||
    ($ep_world_size > 8 && ($ep_world_size.integer() & ($ep_world_size.integer() - 1)) != 0)
  says: ep_world_size must be from 2 to 8 or a power of two up to 256, and for 'hierarchy' 16, 32 or 64
  fix: Use all_to_all with npu_moe_init_routing_v2.
  breaks: |
    x, ids = h(2, 1024).to("meta"), tensor([[0], [1]], int32).to("meta")
    torch_npu.npu_moe_distribute_dispatch_v2(x, ids, "ep", 12, 0, 12)

- name: distribute_a3_world_size
  <<: *second
  chips: [A3]
  when: >-
    $ep_world_size < 2 || $ep_world_size > 768 ||
    ($comm_alg.text == "hierarchy" && ($ep_world_size.integer() % 16 != 0 || $ep_world_size > 256))
  says: ep_world_size must be from 2 to 768, and for 'hierarchy' a multiple of 16 up to 256
  breaks: |
    x, ids = h(2, 1024).to("meta"), tensor([[0], [1]], int32).to("meta")
    torch_npu.npu_moe_distribute_dispatch_v2(x, ids, "ep", 1, 0, 8)

- name: distribute_algorithm
  <<: *second
  chips: [A2]
  when: $comm_alg.text != "" && $comm_alg.text != "fullmesh" && $comm_alg.text != "hierarchy"
  says: comm_alg must be '', 'fullmesh' or 'hierarchy'
  breaks: |
    x, ids = h(2, 1024).to("meta"), tensor([[0], [1]], int32).to("meta")
    torch_npu.npu_moe_distribute_dispatch_v2(x, ids, "ep", 8, 0, 8, comm_alg="fullmesh_v2")

- name: distribute_a2_modes
  <<: *second
  chips: [A2]
  when: $const_expert_num > 0 || $quant_mode > 2
  says: there can be no constant experts, and no quant_mode above 2
  breaks: |
    x, ids = h(2, 1024).to("meta"), tensor([[0], [1]], int32).to("meta")
    torch_npu.npu_moe_distribute_dispatch_v2(x, ids, "ep", 8, 0, 8, const_expert_num=1)

- name: distribute_packed_tokens
  <<: *second
  chips: [A3]
  when: $x.is(kInt32) || $quant_mode > 2
  says: x cannot be packed int4, and there is no quant_mode above 2
  breaks: |
    x, ids = codes(2, 1024, dtype=int32).to("meta"), tensor([[0], [1]], int32).to("meta")
    torch_npu.npu_moe_distribute_dispatch_v2(x, ids, "ep", 8, 0, 8, scales=f(2).to("meta"))

# Environment variables can turn an empty comm_alg into 'hierarchy', whose limits are wider.
- name: distribute_a2_tokens
  <<: &all
    <<: *second
    operators:
      [npu_moe_distribute_dispatch, npu_moe_distribute_dispatch_v2, npu_moe_distribute_combine,
       npu_moe_distribute_combine_v2, npu_moe_distribute_combine_add_rms_norm]
  chips: [A2]
  when: >-
    $expert_ids.size(0) > ($comm_alg.text == "fullmesh" ? 256 : 512) ||
    std::max($x.size(1), $expand_x.size(1)) % 32 > 0 ||
    std::max($x.size(1), $expand_x.size(1)) > ($comm_alg.text == "fullmesh" ? 7168 : 10240)
  says: >-
    there may be at most 512 tokens, whose width is a multiple of 32 up to 10240, or for 'fullmesh'
    256 and 7168
  fix: Use all_to_all with npu_moe_init_routing_v2.
  breaks: |
    x, ids = h(2, 48).to("meta"), tensor([[0], [1]], int32).to("meta")
    torch_npu.npu_moe_distribute_dispatch_v2(x, ids, "ep", 8, 0, 8)

- name: distribute_a3_tokens
  <<: *all
  chips: [A3]
  when: >-
    $expert_ids.size(0) > ($comm_alg.text == "hierarchy" || $comm_alg.text == "fullmesh_v2" ? 256 : 512) ||
    std::max($x.size(1), $expand_x.size(1)) < 1024 || std::max($x.size(1), $expand_x.size(1)) > 8192
  says: >-
    there may be at most 512 tokens, or 256 for 'hierarchy' and 'fullmesh_v2', whose width is from 1024
    to 8192
  fix: Use all_to_all with npu_moe_init_routing_v2.
  breaks: |
    x, ids = h(2, 512).to("meta"), tensor([[0], [1]], int32).to("meta")
    torch_npu.npu_moe_distribute_dispatch_v2(x, ids, "ep", 8, 0, 8)

- name: distribute_no_tokens
  <<: *all
  chips: [A2, A3]
  when: $expert_ids.numel() == 0
  says: each rank needs a token, and each token an expert
  fix: Pad with a token that x_active_mask leaves out.
  breaks: |
    x, ids = h(0, 1024).to("meta"), codes(0, 1, dtype=int32).to("meta")
    torch_npu.npu_moe_distribute_dispatch_v2(x, ids, "ep", 8, 0, 8)

# The manual lists 16 ranks or more for the A2, but also speaks of a single server of 8.
- name: distribute_first_version_world_size
  <<: *second
  operators: [npu_moe_distribute_dispatch, npu_moe_distribute_combine]
  chips: [A2, A3]
  when: $ep_world_size.integer() % 8 != 0
  says: the first version may need an ep_world_size that is a multiple of 8
  fix: Use the operators that end in _v2.
  evidence: inferred
  source: "manual: npu_moe_distribute_dispatch"
  breaks: |
    x, ids = h(2, 1024).to("meta"), tensor([[0], [1]], int32).to("meta")
    torch_npu.npu_moe_distribute_dispatch(x, ids, "ep", 2, 0, 8)

- name: distribute_quantised_transport
  <<: *all
  operators:
    [npu_moe_distribute_combine, npu_moe_distribute_combine_v2, npu_moe_distribute_combine_add_rms_norm]
  chips: [A2, A3, 950]
  when: $comm_quant_mode > 0
  kind: precision
  says: the card quantises the rows on their way back, in an unpublished way, and Foothill does not
  fix: Pass comm_quant_mode=0 to compare results.
  source: "manual: npu_moe_distribute_combine_v2"
  breaks: |
    x, ids, w = h(8, 1024).to("meta"), tensor([[0]], int32).to("meta"), f(1, 1).to("meta")
    torch_npu.npu_moe_distribute_combine_v2(
        x, ids, ids, ids.expand(1, 8), w, "ep", 8, 0, 8, comm_quant_mode=2)

- name: distribute_ignored_shared_expert
  <<: *all
  operators: npu_moe_distribute_combine
  chips: [A2, A3, 950]
  when: $shared_expert_x.given()
  kind: defect
  says: the card's kernel is not given shared_expert_x
  fix: Add it to the result.
  evidence: source
  source: MoeDistributeCombineKernelOpApi.cpp
  breaks: |
    x, ids, w = h(8, 1024).to("meta"), tensor([[0]], int32).to("meta"), f(1, 1).to("meta")
    torch_npu.npu_moe_distribute_combine(
        x, ids, ids, ids.expand(1, 8), w, "ep", 8, 0, 8, shared_expert_x=x[:1])

- name: distribute_mask_order
  <<: &values
    <<: *all
    chips: [A2, A3, 950]
    kind: defect
    needs: group
    keeps: |
      hcom = dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(0)
      torch_npu.npu_moe_distribute_dispatch(
          h(2, 1024), tensor([[0], [1]], int32), hcom, 1, 0, 2, x_active_mask=tensor([1, 0]) > 0)
  says: the card expects a 1-D x_active_mask to have its active tokens first
  fix: Move the padding to the end, or pass a 2-D mask.
  breaks: |
    hcom = dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(0)
    torch_npu.npu_moe_distribute_dispatch(
        h(2, 1024), tensor([[0], [1]], int32), hcom, 1, 0, 2, x_active_mask=tensor([0, 1]) > 0)

- name: distribute_repeated_expert
  <<: *values
  says: the card has no room for a token that names one expert twice
  breaks: |
    hcom = dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(0)
    torch_npu.npu_moe_distribute_dispatch(h(1, 1024), tensor([[1, 1]], int32), hcom, 1, 0, 2)
