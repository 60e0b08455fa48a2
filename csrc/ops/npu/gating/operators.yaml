- schema: >-
    npu_moe_gating_top_k(Tensor x, int k, *, Tensor? bias=None, Tensor? input_ids=None,
    Tensor? tid2eid=None, int k_group=1, int group_count=1, int group_select_mode=0, int renorm=0,
    int norm_type=0, bool out_flag=False, float routed_scaling_factor=1.0, float eps=1e-20)
    -> (Tensor, Tensor, Tensor)
  doc: >-
    Each token's k weights, their experts, and all its scores, which are softmax(x) or with norm_type
    1 sigmoid(x). The experts have the largest score + bias within the k_group best groups, or are
    tid2eid[input_ids]. A group counts as its best member, or with group_select_mode 1 as the sum of
    its best two. The weights are the experts' scores times routed_scaling_factor, and for sigmoid
    or renorm 1 divided by the sum of those scores + eps. The scores are always filled.
  source: "manual: npu_moe_gating_top_k"
  <<: &gating
    chips: [A2, A3, 950]
    generations: [aclnn]
  dtypes: {x: floats, input_ids: [int32, int64], tid2eid: [int32, int64]}
  choices: {group_select_mode: [0, 1], renorm: [0, 1], norm_type: [0, 1]}
  # The manual allows only renorm 0, but vllm-ascend passes 1.
  limits: {x: {size: {dims: [1], max: 2048}, code: acl}}
  tuning_only: [out_flag]
  backward:
    x: >-
      npu_moe_gating_top_k_backward(result2, grad, result1, renorm=renorm, norm_type=norm_type,
      routed_scaling_factor=routed_scaling_factor, eps=eps)
  sample: f(5, 12), 2, bias=f(12), k_group=2, group_count=3, group_select_mode=1, norm_type=1

- schema: >-
    npu_moe_gating_top_k_backward(Tensor x_norm, Tensor grad_y, Tensor expertIdx, *, int renorm=0,
    int norm_type=0, float routed_scaling_factor=1.0, float eps=1e-20) -> Tensor
  doc: The gradient of x in npu_moe_gating_top_k, from its scores and experts.
  source: "_op_plugin_docs.py: npu_moe_gating_top_k_backward"
  <<: *gating
  dtypes: {x_norm: float32, grad_y: floats, expertIdx: int32}
  choices: {renorm: [0, 1], norm_type: [0, 1]}
  limits: {x_norm: {size: {dims: [1], min: 2, max: 2048}, code: acl}}
  rename: {expertIdx: expert_idx}
  sample: positive(5, 6), h(5, 2), integers(0, 6, 5, 2, dtype=int32), norm_type=1

- schema: >-
    npu_moe_gating_top_k_softmax(Tensor x, Tensor? finished=None, int k=1)
    -> (Tensor, Tensor, Tensor)
  doc: >-
    The k largest of softmax(x), not renormalised, their experts, and their numbers by columns. A
    finished token gets the number of experts as its expert.
  source: "manual: npu_moe_gating_top_k_softmax; vllm-ascend's 310P code"
  <<: &softmax
    <<: *gating
    dtypes: {x: floats, finished: bool}
    limits: {k: {value: {max: 1024}, code: acl}}
    arguments: SoftmaxGating
  chips: [310P, A2, A3, 950]
  sample: f(5, 8, dtype=bfloat16), mask(5), 2

- schema: >-
    npu_moe_gating_top_k_softmax_v2(Tensor x, *, int k=1, Tensor? finished=None, int? renorm=0,
    bool? output_softmax=False) -> (Tensor, Tensor, Tensor)
  doc: >-
    The k largest of softmax(x), or with renorm 1 the softmax of the k largest of x, and their
    experts. The third result is all of softmax(x) with output_softmax and renorm 0, and else empty.
  source: "_op_plugin_docs.py: npu_moe_gating_top_k_softmax_v2"
  <<: *softmax
  choices: {renorm: [0, 1]}
  sample: h(5, 8), k=2, finished=mask(5), output_softmax=True

- schema: >-
    npu_moe_update_expert(Tensor expert_ids, Tensor eplb_table, *, Tensor? expert_scales=None,
    Tensor? pruning_threshold=None, Tensor? active_mask=None, int local_rank_id=-1, int world_size=-1,
    int balance_mode=0) -> (Tensor, Tensor)
  doc: >-
    One replica of each chosen expert, and which choices to send. An expert's row of eplb_table is
    the number of its replicas and then their ids. Equal runs of ranks share a replica, or with
    balance_mode 1 the tokens take turns. A choice is sent if its token is active and its scale is
    at least pruning_threshold times the sum of the token's scales.
  source: "manual: npu_moe_update_expert"
  <<: *gating
  chips: [A3, 950]
  dtypes:
    expert_ids: [int32, int64]
    eplb_table: int32
    expert_scales: floats
    pruning_threshold: float32
    active_mask: bool
  choices: {balance_mode: [0, 1]}
  limits:
    expert_ids:
      - {size: {dims: [0], max: 512}, code: acl, chips: [A3]}
      - {size: {dims: [1], max: 16}, code: acl}
    eplb_table: {size: {dims: [0], max: 1024}, code: acl}
    world_size: {value: {max: 768}, code: acl}
  sample:
    call: >-
      integers(0, 2, 5, 4), tensor([[2, 0, 2], [1, 1, 0]], int32), expert_scales=positive(5, 4),
      pruning_threshold=positive(4), active_mask=tensor([1, 1, 1, 0, 0]) > 0, local_rank_id=1,
      world_size=2
    chip: A3

- schema: atb::_npu_group_topk(Tensor self, int k=0, int group_num=1, int n=1) -> ()
  doc: >-
    Keeps the k best of each row's group_num groups, and zeroes the others in place. A group counts
    as the sum of its n largest.
  source: "GroupTopkAtb.cpp; vllm-ascend: grouped_topk_router.py"
  evidence: inferred
  chips: [310P, A2, A3]
  dtypes: {self: floats}
  writes: [self]
  sample: h(5, 12), 2, 3, 2

- schema: >-
    atb::npu_fused_add_topk_div(Tensor x, Tensor add_num, *, Tensor? mapping_num=None,
    Tensor? mapping_table=None, str? activation_type=None, int group_num=1, int group_topk=1, int n=1,
    int k=1, bool is_norm=True, float scale=1, bool enable_expert_mapping=False) -> (Tensor, Tensor)
  doc: >-
    The float32 weights and the k experts with the largest sigmoid(x) + add_num within the group_topk
    best groups, each of which counts as the sum of its n best. The weights are sigmoid(x), with
    is_norm made to sum to scale. With enable_expert_mapping, expert e becomes one of the first
    mapping_num[e] in mapping_table[e]. The card draws it at random, and here the tokens take turns.
    A scale without is_norm is not implemented, as its meaning is unpublished.
  source: "_atb_api_docs.py: npu_fused_add_topk_div"
  chips: [A2, A3]
  dtypes: {x: floats, mapping_num: int32, mapping_table: int32}
  choices: {activation_type: [activation_sigmoid]}
  limits: {mapping_table: {size: {dims: [1], max: 128}}}
  gaps: [a `scale` without `is_norm`]
  sample: >-
    h(5, 12), h(12), mapping_num=integers(1, 4, 12, dtype=int32),
    mapping_table=integers(0, 20, 12, 3, dtype=int32), group_num=3, group_topk=2, n=2, k=4,
    enable_expert_mapping=True

- schema: >-
    atb::npu_fused_add_topk_div.out(Tensor x, Tensor add_num, *, Tensor? mapping_num=None,
    Tensor? mapping_table=None, str? activation_type=None, int group_num=1, int group_topk=1, int n=1,
    int k=1, bool is_norm=True, float scale=1, bool enable_expert_mapping=False, Tensor(a!) y,
    Tensor(b!) indices) -> (Tensor(a!), Tensor(b!))
  form_of: atb::npu_fused_add_topk_div
  sample: h(5, 12), h(12), k=4, y=f(5, 4), indices=codes(5, 4, dtype=int32)
