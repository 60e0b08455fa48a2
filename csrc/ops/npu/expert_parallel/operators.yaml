- schema: >-
    npu_moe_distribute_dispatch_v2(Tensor x, Tensor expert_ids, str group_ep, int ep_world_size,
    int ep_rank_id, int moe_expert_num, *, Tensor? scales=None, Tensor? x_active_mask=None,
    Tensor? expert_scales=None, Tensor? elastic_info=None, Tensor? performance_info=None,
    str group_tp="", int tp_world_size=0, int tp_rank_id=0, int expert_shard_type=0,
    int shared_expert_num=1, int shared_expert_rank_num=0, int quant_mode=0, int global_bs=0,
    int expert_token_nums_type=1, str comm_alg="", int zero_expert_num=0, int copy_expert_num=0,
    int const_expert_num=0, int? y_dtype=None, int? x_dtype=None, int? scales_dtype=None)
    -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    Sends each active token to the ranks of its experts. Gives the rows that arrive, by expert and then
    by rank and padded with zeros, their scales, a tensor for combine, the experts' counts or running
    totals, two more tensors for combine, and the rows' expert_scales. quant_mode 1 casts x * scales to
    y_dtype, by default int8. 2, 3 and 4 then measure a scale for each row, each 128 columns, and MX's
    32. A quantised x travels with its scales. quant_mode 5 is unpublished, and neither it nor an
    elastic_info that leaves ranks out is implemented.
  source: "manual: npu_moe_distribute_dispatch_v2"
  <<: &distribute
    chips: [A2, A3, 950]
    generations: [aclnn]
    arguments: Distribute
    limits:
      expert_ids: {size: {dims: [1], max: 16}, code: acl}
      moe_expert_num: {value: {max: 1024}, code: acl}
      shared_expert_num: {value: {max: 4}, code: acl}
      shared_expert_rank_num: {value: {max: 0}, chips: [A2], code: acl}
      tp_world_size: {value: {max: 1}, chips: [A2], code: acl}
  dtypes: {expert_ids: int32, x_active_mask: bool, expert_scales: float32, elastic_info: int32}
  choices: {expert_shard_type: [0], quant_mode: [0, 1, 2, 3, 4, 5], expert_token_nums_type: [0, 1]}
  tuning_only: [performance_info, comm_alg]
  gaps: ["`quant_mode` 5", an `elastic_info` that leaves ranks out]
  sample:
    call: >-
      h(3, 32), tensor([[0, 1], [2, 4], [3, 0]], int32), GROUP, 1, 0, 4, scales=f(4, 32),
      x_active_mask=mask(3, 2), expert_scales=f(3, 2), quant_mode=2, zero_expert_num=1
    lenient: true

- schema: >-
    npu_moe_distribute_dispatch(Tensor x, Tensor expert_ids, str group_ep, int ep_world_size,
    int ep_rank_id, int moe_expert_num, *, Tensor? scales=None, Tensor? x_active_mask=None,
    Tensor? expert_scales=None, str group_tp="", int tp_world_size=0, int tp_rank_id=0,
    int expert_shard_type=0, int shared_expert_num=1, int shared_expert_rank_num=0,
    int quant_mode=0, int global_bs=0, int expert_token_nums_type=1) -> (Tensor, Tensor, Tensor,
    Tensor, Tensor, Tensor, Tensor)
  doc: The first version of npu_moe_distribute_dispatch_v2. Here scales alone ask for int8.
  source: "manual: npu_moe_distribute_dispatch"
  <<: *distribute
  dtypes: {x: halves, expert_ids: int32, x_active_mask: bool, expert_scales: float32}
  choices: {expert_shard_type: [0], quant_mode: [0, 1, 2], expert_token_nums_type: [0, 1]}
  sample: {call: "h(3, 32), tensor([[0, 1], [2, 1], [3, 0]], int32), GROUP, 1, 0, 4", lenient: true}

- schema: >-
    npu_moe_distribute_combine_v2(Tensor expand_x, Tensor expert_ids,
    Tensor assist_info_for_combine, Tensor ep_send_counts, Tensor expert_scales, str group_ep,
    int ep_world_size, int ep_rank_id, int moe_expert_num, *, Tensor? tp_send_counts=None,
    Tensor? x_active_mask=None, Tensor? expand_scales=None, Tensor? shared_expert_x=None,
    Tensor? elastic_info=None, Tensor? ori_x=None, Tensor? const_expert_alpha_1=None,
    Tensor? const_expert_alpha_2=None, Tensor? const_expert_v=None, Tensor? performance_info=None,
    str group_tp="", int tp_world_size=0, int tp_rank_id=0, int expert_shard_type=0,
    int shared_expert_num=1, int shared_expert_rank_num=0, int global_bs=0, int comm_quant_mode=0,
    str comm_alg="", int zero_expert_num=0, int copy_expert_num=0, int const_expert_num=0) -> Tensor
  doc: >-
    Returns the rows of npu_moe_distribute_dispatch_v2 to their tokens, and sums them by expert_scales.
    A shared expert's rows and shared_expert_x have weight 1. The ids after the routed experts' give
    0, then ori_x, and then const_expert_alpha_1 * ori_x + const_expert_alpha_2 * const_expert_v. An
    inactive token is 0.
  source: "manual: npu_moe_distribute_combine_v2"
  <<: *distribute
  dtypes:
    <<: &combined
      expand_x: [halves, int32]
      expert_ids: int32
      ep_send_counts: int32
      expert_scales: float32
      x_active_mask: bool
    assist_info_for_combine: int32
    elastic_info: int32
  choices: {expert_shard_type: [0], comm_quant_mode: [0, 2, 3, 4]}
  tuning_only: [tp_send_counts, expand_scales, performance_info, comm_alg]
  function: combine
  rename: {assist_info_for_combine: expand_idx}
  gaps: [an int32 `expand_x`, an `elastic_info` that leaves ranks out]
  sample:
    call: >-
      h(5, 32), tensor([[0, 1], [1, 2], [3, 0]], int32), tensor([0, 0, 1, 0, 0, 1], int32),
      tensor([2, 4], int32), f(3, 2), GROUP, 1, 0, 2, shared_expert_x=h(3, 32), ori_x=h(3, 32),
      const_expert_alpha_1=h(1, 32), const_expert_alpha_2=h(1, 32), const_expert_v=h(1, 32),
      copy_expert_num=1, const_expert_num=1
    lenient: true

- schema: >-
    npu_moe_distribute_combine(Tensor expand_x, Tensor expert_ids, Tensor expand_idx,
    Tensor ep_send_counts, Tensor expert_scales, str group_ep, int ep_world_size, int ep_rank_id,
    int moe_expert_num, *, Tensor? tp_send_counts=None, Tensor? x_active_mask=None,
    Tensor? activation_scale=None, Tensor? weight_scale=None, Tensor? group_list=None,
    Tensor? expand_scales=None, Tensor? shared_expert_x=None, str group_tp="", int tp_world_size=0,
    int tp_rank_id=0, int expert_shard_type=0, int shared_expert_num=1,
    int shared_expert_rank_num=0, int global_bs=0, int out_dtype=0, int comm_quant_mode=0,
    int group_list_type=0) -> Tensor
  doc: The first version of npu_moe_distribute_combine_v2.
  source: "manual: npu_moe_distribute_combine"
  <<: *distribute
  dtypes: {<<: *combined, expand_idx: int32}
  choices: &first_choices {expert_shard_type: [0], comm_quant_mode: [0, 2]}
  unimplemented: &reserved [activation_scale, weight_scale, group_list]
  tuning_only: [tp_send_counts, expand_scales, out_dtype, group_list_type]
  function: combine
  gaps: [an int32 `expand_x`]
  sample:
    call: >-
      h(3, 32), tensor([[1], [0], [1]], int32), tensor([0, 0, 1], int32), tensor([1, 3], int32),
      f(3, 1), GROUP, 1, 0, 2
    lenient: true

- schema: >-
    npu_moe_distribute_combine_add_rms_norm(Tensor expand_x, Tensor expert_ids, Tensor expand_idx,
    Tensor ep_send_counts, Tensor expert_scales, Tensor residual_x, Tensor gamma, str group_ep,
    int ep_world_size, int ep_rank_id, int moe_expert_num, *, Tensor? tp_send_counts=None,
    Tensor? x_active_mask=None, Tensor? activation_scale=None, Tensor? weight_scale=None,
    Tensor? group_list=None, Tensor? expand_scales=None, Tensor? shared_expert_x=None,
    Tensor? elastic_info=None, Tensor? ori_x=None, Tensor? const_expert_alpha_1=None,
    Tensor? const_expert_alpha_2=None, Tensor? const_expert_v=None, str group_tp="",
    int tp_world_size=0, int tp_rank_id=0, int expert_shard_type=0, int shared_expert_num=1,
    int shared_expert_rank_num=0, int global_bs=0, int out_dtype=0, int comm_quant_mode=0,
    int group_list_type=0, str comm_alg="", float norm_eps=1e-06, int zero_expert_num=0,
    int copy_expert_num=0, int const_expert_num=0) -> (Tensor, Tensor, Tensor)
  doc: >-
    The RMS norm of npu_moe_distribute_combine_v2 + residual_x, the reciprocal of its root mean square,
    and that sum.
  source: "manual: npu_moe_distribute_combine_add_rms_norm"
  <<: *distribute
  chips: [A3, 950]
  dtypes: {<<: *combined, expand_idx: int32, elastic_info: int32}
  choices: *first_choices
  limits:
    expand_x: {dtype: bfloat16, code: acl}
    expert_ids: {size: {dims: [1], max: 8}, code: acl}
    moe_expert_num: {value: {max: 1024}, code: acl}
  unimplemented: *reserved
  tuning_only: [tp_send_counts, expand_scales, out_dtype, group_list_type, comm_alg]
  gaps: [an int32 `expand_x`, an `elastic_info` that leaves ranks out]
  sample:
    call: >-
      h(3, 32), tensor([[1], [0], [1]], int32), tensor([0, 0, 1], int32), tensor([1, 3], int32),
      f(3, 1), h(3, 1, 32), h(32), GROUP, 1, 0, 2
    chip: A3
    lenient: true

- schema: >-
    _npu_distribute_barrier(Tensor x_ref, str group, int world_size, *, Tensor? time_out=None,
    Tensor? elastic_info=None) -> Tensor
  doc: >-
    Waits for every rank, for at most the group's own timeout, and gives the values of x_ref. An
    elastic_info that leaves ranks out is not implemented.
  source: DistributeBarrierOpApi.cpp, test_distribute_barrier.py
  evidence: inferred
  chips: [A3, 950]
  generations: [aclnn]
  dtypes: {elastic_info: int32}
  moves: true
  stateful: true
  tuning_only: [time_out]
  gaps: [an `elastic_info` that leaves ranks out]
  sample: {call: "h(3), GROUP, 1", chip: A3}
