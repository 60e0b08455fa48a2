- schema: >-
    npu_moe_token_permute(Tensor tokens, Tensor indices, int? num_out_tokens=None,
    bool padded_mode=False) -> (Tensor, Tensor)
  doc: >-
    A copy of each token for each expert in its row of indices, sorted stably by expert, and the row
    to which each copy went. num_out_tokens keeps only the first rows, or if negative drops the last.
  <<: &routing
    source: "_op_plugin_docs.py: npu_moe_token_permute, npu_moe_token_unpermute"
    chips: [A2, A3, 950]
    generations: [aclnn]
  dtypes: {tokens: [floats, int8], indices: [int64, int32]}
  limits: {indices: {size: {dims: [1], max: 512}, code: acl}}
  backward:
    tokens: foothill::npu_moe_token_permute_backward(grad, indices, num_out_tokens, result1)
  sample: f(5, 8, dtype=bfloat16), integers(0, 4, 5, 2, dtype=int32)

- schema: >-
    npu_moe_token_permute_grad(Tensor tokens, Tensor grad_permuted_tokens, Tensor indices,
    Tensor sorted_indices, bool padded_mode=False) -> Tensor
  doc: The gradient of npu_moe_token_permute.
  <<: *routing
  dtypes: {tokens: floats, indices: [int64, int32], sorted_indices: [int32, int64]}
  sample: >-
    f(5, 8, dtype=bfloat16), f(10, 8, dtype=bfloat16), integers(0, 4, 5, 2, dtype=int32),
    permutation(10)

- schema: >-
    npu_moe_token_permute_grad_v2(Tensor grad_permuted_tokens, Tensor sorted_indices,
    int tokens_size_0, ScalarType tokens_dtype, int num_topK, bool padded_mode=False) -> Tensor
  doc: The gradient of npu_moe_token_permute, from the tokens' number and dtype.
  <<: *routing
  source: op_plugin_functions.yaml
  dtypes: {grad_permuted_tokens: floats, sorted_indices: [int32, int64]}
  rename: {num_topK: copies}
  sample: h(10, 8), permutation(10), 5, float16, 2

- schema: >-
    foothill::npu_moe_token_permute_backward(Tensor grad, Tensor indices, int? num_out_tokens,
    Tensor sorted_indices) -> Tensor
  doc: The same with sizes that may be symbolic, and a gradient of its own.
  dtypes: {indices: [int64, int32], sorted_indices: [int32, int64]}
  backward: {grad: "npu_moe_token_permute(grad, indices, num_out_tokens)"}
  sample: f(4, 8), tensor([[1, 0], [2, 0], [1, 3]]), 4, tensor([2, 0, 4, 1, 3, 5], int32)

- schema: >-
    npu_moe_token_unpermute(Tensor permuted_tokens, Tensor sorted_indices, Tensor? probs=None,
    bool padded_mode=False, int[]? restore_shape=None) -> Tensor
  doc: >-
    Each token as the sum of the rows that sorted_indices names for it, weighted by probs, or without
    probs those rows themselves. A dropped copy adds 0. Its index is -1, or beyond the rows but below
    the length of sorted_indices.
  <<: *routing
  source: "_op_plugin_docs.py: npu_moe_token_unpermute; vllm-ascend's 310P code"
  chips: [310P, A2, A3, 950]
  dtypes: &unpermute_dtypes {permuted_tokens: floats, sorted_indices: [int32, int64], probs: floats}
  tuning_only: [restore_shape]
  arguments: Unpermute
  backward:
    permuted_tokens, probs: npu_moe_token_unpermute_grad(permuted_tokens, grad, sorted_indices, probs)
  sample: f(10, 8, dtype=bfloat16), permutation(10), f(5, 2, dtype=bfloat16)

- schema: >-
    npu_moe_token_unpermute_grad(Tensor permuted_tokens, Tensor grad_unpermuted_tokens,
    Tensor sorted_indices, Tensor? probs=None, bool padded_mode=False, int[]? restore_shape=None)
    -> (Tensor, Tensor)
  doc: The gradients of permuted_tokens and probs in npu_moe_token_unpermute.
  <<: *routing
  dtypes: *unpermute_dtypes
  tuning_only: [restore_shape]
  arguments: Unpermute
  sample: >-
    f(10, 8, dtype=bfloat16), f(5, 8, dtype=bfloat16), permutation(10), f(5, 2, dtype=bfloat16)

- schema: >-
    _npu_moe_token_unpermute(Tensor permuted_tokens, Tensor sorted_indices, Tensor? probs=None,
    bool padded_mode=False, int[]? restore_shape=None)
    -> (Tensor unpermuted_tokens, Tensor permuted_tokens_for_backward)
  doc: npu_moe_token_unpermute, and permuted_tokens without its history.
  source: MoeTokenUnpermuteKernelNpuOpApi.cpp
  evidence: source
  composite: true
  tuning_only: [restore_shape]
  function: moe_token_unpermute_for_backward
  arguments: Unpermute
  sample: h(10, 8), permutation(10), h(5, 2)

- schema: >-
    npu_moe_token_unpermute_grad_v2(Tensor grad_unpermuted_tokens, Tensor sorted_indices,
    int permuted_tokens_size_0, ScalarType permuted_tokens_dtype, Tensor? probs=None,
    bool padded_mode=False, int[]? restore_shape=None, Tensor? permuted_tokens=None)
    -> (Tensor, Tensor)
  doc: npu_moe_token_unpermute_grad, which here needs permuted_tokens only beside probs.
  <<: *routing
  source: op_plugin_functions.yaml
  dtypes: {grad_unpermuted_tokens: floats, sorted_indices: [int32, int64], probs: floats}
  tuning_only: [restore_shape]
  arguments: Unpermute
  sample: h(5, 8), permutation(10), 10, float16, h(5, 2), permuted_tokens=h(10, 8)

- schema: >-
    npu_moe_token_permute_with_routing_map(Tensor tokens, Tensor routing_map, *, Tensor? probs=None,
    int? num_out_tokens=None, bool drop_and_pad=False) -> (Tensor, Tensor, Tensor)
  doc: >-
    The tokens that routing_map marks for each expert in turn, their probs, and the row to which each
    token's copies went. Each token has num_out_tokens // len(tokens) marks. With drop_and_pad, each
    expert takes an equal share of num_out_tokens, the marked tokens first, and the third result is
    each row's token.
  <<: &routing_map
    <<: *routing
    source: "_op_plugin_docs.py: npu_moe_token_permute_with_routing_map"
  dtypes: {tokens: floats, routing_map: &marks [bool, int8], probs: floats}
  backward:
    tokens, probs: >-
      foothill::npu_moe_token_permute_with_routing_map_backward(grad, grad1, result2, routing_map,
      drop_and_pad)
  sample: f(3, 8), tensor([[1, 0, 1, 0], [0, 1, 1, 0], [1, 0, 0, 1]], int8), probs=f(3, 4), num_out_tokens=6

- schema: >-
    npu_moe_token_permute_with_routing_map_grad(Tensor permuted_token_out_grad, Tensor? probs_grad,
    Tensor sorted_indices, Tensor routing_map, SymInt experts_num, SymInt tokens_num,
    bool drop_and_pad) -> (Tensor, Tensor)
  doc: The gradients of tokens and probs in npu_moe_token_permute_with_routing_map.
  <<: *routing_map
  dtypes: &mapped_grad_dtypes
    {permuted_token_out_grad: floats, probs_grad: floats, sorted_indices: int32, routing_map: *marks}
  arguments: MappedPermuteGrad
  sample: f(8, 5), f(8), integers(0, 3, 8, dtype=int32), mask(3, 4), 4, 3, True

- schema: >-
    foothill::npu_moe_token_permute_with_routing_map_backward(Tensor permuted_token_out_grad,
    Tensor? probs_grad, Tensor sorted_indices, Tensor routing_map, bool drop_and_pad)
    -> (Tensor, Tensor)
  doc: The same with the sizes of routing_map.
  dtypes: *mapped_grad_dtypes
  arguments: MappedPermuteGrad

- schema: >-
    npu_moe_token_unpermute_with_routing_map(Tensor permuted_tokens, Tensor sorted_indices,
    int[] restore_shape, *, Tensor? probs=None, Tensor? routing_map=None, bool drop_and_pad=False)
    -> Tensor
  doc: >-
    Sums the rows of npu_moe_token_permute_with_routing_map back into tokens, each weighted by the
    probs of its token and expert.
  source: &unpermute_source MoeTokenUnpermuteWithRoutingMapKernelOpApi.cpp
  evidence: source
  composite: true
  arguments: MappedUnpermute
  sample: &mapped_unpermute >-
    f(8, 5), integers(0, 3, 8, dtype=int32), [3, 5], probs=f(3, 4), routing_map=mask(3, 4),
    drop_and_pad=True

- schema: >-
    _npu_moe_token_unpermute_with_routing_map(Tensor permuted_tokens, Tensor sorted_indices,
    int[] restore_shape, *, Tensor? probs=None, Tensor? routing_map=None, bool drop_and_pad=False)
    -> (Tensor, Tensor, Tensor, Tensor)
  doc: >-
    npu_moe_token_unpermute_with_routing_map, and the rows in the order of their tokens, those tokens,
    and the probs in the order of sorted_indices.
  <<: *routing
  source: *unpermute_source
  dtypes: {permuted_tokens: floats, sorted_indices: int32, probs: floats, routing_map: *marks}
  function: unpermute_by_map
  arguments: MappedUnpermute
  backward:
    permuted_tokens, probs: >-
      npu_moe_token_unpermute_with_routing_map_grad(grad, result1, result2, routing_map,
      permuted_tokens, probs, drop_and_pad, restore_shape)
  sample: *mapped_unpermute

- schema: >-
    npu_moe_token_unpermute_with_routing_map_grad(Tensor unpermuted_tokens_grad, Tensor out_index,
    Tensor permuted_token_id, Tensor? routing_map, Tensor? permuted_tokens, Tensor? probs,
    bool drop_and_pad, int[] restore_shape) -> (Tensor, Tensor)
  doc: >-
    The gradients of permuted_tokens and probs in npu_moe_token_unpermute_with_routing_map. Only
    drop_and_pad needs the values of permuted_token_id.
  <<: *routing
  source: *unpermute_source
  dtypes:
    {unpermuted_tokens_grad: floats, out_index: int32, permuted_token_id: int32, routing_map: *marks,
     probs: floats}
  arguments: MappedUnpermute
  sample: >-
    f(3, 5), permutation(8), integers(0, 3, 8, dtype=int32), mask(3, 4), f(8, 5), f(3, 4), True, [3, 5]

- schema: >-
    npu_moe_init_routing(Tensor x, Tensor row_idx, Tensor expert_idx, int active_num)
    -> (Tensor, Tensor, Tensor)
  doc: >-
    The copies of x sorted stably by expert, the row to which each copy went, and the sorted experts.
    row_idx numbers the copies, and copy i is of token i % len(x). Only active_num * K rows are given.
  <<: *routing
  source: "manual: npu_moe_init_routing"
  dtypes: {x: floats, row_idx: int32, expert_idx: int32}
  sample: h(5, 8), permutation(10).view(5, 2), integers(0, 4, 5, 2, dtype=int32), 4

- schema: >-
    npu_moe_init_routing_v2(Tensor x, Tensor expert_idx, *, Tensor? scale=None, Tensor? offset=None,
    int active_num=-1, int expert_capacity=-1, int expert_num=-1, int drop_pad_mode=0,
    int expert_tokens_num_type=0, bool expert_tokens_num_flag=False, int quant_mode=-1,
    int[2] active_expert_range=[], int row_idx_type=0, int? x_dtype=None)
    -> (Tensor, Tensor, Tensor, Tensor)
  doc: >-
    The copies of x sorted by expert and optionally quantised, where each went, the experts' counts
    and the rows' scales. In expert_idx, -1 and expert_num mean no expert. The counts are always
    filled. quant_mode 0 and 1 give int8, by the given scale and by one for each row. 13 gives int4,
    and 6, 7 and 8 HiFloat8: by a cast, by the given scale and by rows. 9 gives MXFP4. The others are
    pairs for float8_e5m2 and float8_e4m3fn. 11 and 12 scale each 128 columns, 4 and 5 do so by powers
    of two, and 2 and 3 give MXFP8, with scales rounded up. 14 to 17 are 4, 5, 2 and 3 with a block's
    magnitude raised to at least 1e-4.
  source: "manual: npu_moe_init_routing_v2"
  chips: [310P, A2, A3, 950]
  generations: [aclnn]
  dtypes: {expert_idx: int32, offset: float32}
  choices:
    drop_pad_mode: [0, 1]
    expert_tokens_num_type: [0, 1, 2]
    quant_mode: [-1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 14, 15, 16, 17]
    row_idx_type: [0, 1]
  tuning_only: [expert_tokens_num_flag]
  arguments: InitRouting
  sample:
    - >-
      f(5, 8, dtype=bfloat16), integers(0, 4, 5, 2, dtype=int32), expert_num=4,
      expert_tokens_num_flag=True, quant_mode=1
    - >-
      f(5, 8, dtype=bfloat16), integers(0, 4, 5, 2, dtype=int32), expert_num=4, expert_capacity=3,
      drop_pad_mode=1
    - {call: "h(5, 40), integers(0, 4, 5, 2, dtype=int32), expert_num=4, quant_mode=3", chip: 950}

- schema: >-
    npu_moe_init_routing_quant(Tensor x, Tensor expert_idx, *, Tensor? scale=None, Tensor? offset=None,
    int active_num=1024, int expert_capacity=0, int expert_num=256, int drop_pad_mode=0,
    int expert_tokens_num_mode=0, bool expert_tokens_before_capacity_flag=False, int quant_mode=1)
    -> (Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    npu_moe_init_routing_v2 for int8, whose results are the rows, where each copy went, the experts'
    running totals or with expert_tokens_num_mode 2 their counts, their counts before padding, and
    the rows' scales. Those that the mode does not give are None.
  <<: *routing
  source: MoeInitRoutingQuantKernelNpuOpApi.cpp
  dtypes: {x: floats, expert_idx: int32, scale: float32, offset: float32}
  choices: {drop_pad_mode: [0, 1], expert_tokens_num_mode: [0, 1, 2], quant_mode: [0, 1]}
  arguments: InitRouting
  sample: h(5, 8), integers(0, 4, 5, 2, dtype=int32), scale=f(4, 8), expert_num=4, expert_tokens_num_mode=1

- schema: npu_moe_compute_expert_tokens(Tensor sorted_expert_for_source_row, int num_expert) -> Tensor
  doc: The row at which each expert's rows end.
  <<: *routing
  source: "manual: npu_moe_compute_expert_tokens"
  dtypes: {sorted_expert_for_source_row: int32}
  limits: {num_expert: {value: {max: 2048}, code: acl}}
  rename: {sorted_expert_for_source_row: sorted_experts}
  sample: tensor([0, 0, 2, 3, 3], int32), 4

- schema: >-
    npu_moe_re_routing(Tensor tokens, Tensor expert_token_num_per_rank, *,
    Tensor? per_token_scales=None, int expert_token_num_type=1, int idx_type=0, int? tokens_dtype=None)
    -> (Tensor, Tensor, Tensor, Tensor)
  doc: >-
    Reorders tokens that lie by rank and then by expert to lie by expert and then by rank. Gives them,
    their scales, where each came from or with idx_type 1 went, and the experts' counts or with
    expert_token_num_type 0 running totals. Rows beyond the counts stay where they are.
  <<: *routing
  source: "manual: npu_moe_re_routing"
  dtypes: {expert_token_num_per_rank: [int32, int64]}
  choices: {expert_token_num_type: [0, 1], idx_type: [0, 1]}
  limits:
    tokens: {size: {dims: [1], max: 16383}, code: acl, chips: [A2, A3]}
  sample: h(7, 8), tensor([[1, 2, 0], [2, 1, 1]]), per_token_scales=f(7)

- schema: >-
    npu_moe_finalize_routing(Tensor expanded_permuted_rows, Tensor? skip1, Tensor? skip2, Tensor? bias,
    Tensor? scales, Tensor expanded_src_to_dst_row, Tensor? export_for_source_row,
    int? drop_pad_mode=0, int? k=1) -> Tensor
  doc: >-
    skip1 + skip2 + the sum over each token's copies of scales * (the copy's row + its expert's bias).
    expanded_src_to_dst_row gives the rows as [K, tokens], or with drop_pad_mode 2 or 3 as
    [tokens, K], and -1 stands for zeros. K is k unless there are scales.
  <<: *routing
  source: "manual: npu_moe_finalize_routing"
  dtypes:
    {expanded_permuted_rows: floats, scales: floats, expanded_src_to_dst_row: int32,
     export_for_source_row: int32}
  choices: {drop_pad_mode: [0, 1, 2, 3]}
  rename: {expanded_permuted_rows: rows, expanded_src_to_dst_row: places, export_for_source_row: experts}
  sample: h(10, 8), h(5, 8), h(5, 8), h(4, 8), h(5, 2), permutation(10), integers(0, 4, 5, 2, dtype=int32)
