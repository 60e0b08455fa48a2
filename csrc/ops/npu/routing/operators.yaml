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
    foothill::npu_moe_token_permute_backward(Tensor grad, Tensor indices, int? num_out_tokens,
    Tensor sorted_indices) -> Tensor
  doc: The same without the tokens, which need not be saved.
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
    npu_moe_init_routing_v2(Tensor x, Tensor expert_idx, *, Tensor? scale=None, Tensor? offset=None,
    int active_num=-1, int expert_capacity=-1, int expert_num=-1, int drop_pad_mode=0,
    int expert_tokens_num_type=0, bool expert_tokens_num_flag=False, int quant_mode=-1,
    int[2] active_expert_range=[], int row_idx_type=0, int? x_dtype=None)
    -> (Tensor, Tensor, Tensor, Tensor)
  doc: >-
    The copies of x sorted by expert and optionally quantised, where each went, the experts' counts
    and the rows' scales. In expert_idx, -1 and expert_num mean no expert. The counts are always
    filled. A quant_mode above 1 is not implemented.
  source: "manual: npu_moe_init_routing_v2"
  chips: [310P, A2, A3, 950]
  generations: [aclnn]
  dtypes: {x: [floats, int8], expert_idx: int32, scale: float32, offset: float32}
  choices: {drop_pad_mode: [0, 1], expert_tokens_num_type: [0, 1, 2], row_idx_type: [0, 1]}
  tuning_only: [expert_tokens_num_flag]
  arguments: InitRouting
  sample:
    - >-
      f(5, 8, dtype=bfloat16), integers(0, 4, 5, 2, dtype=int32), expert_num=4,
      expert_tokens_num_flag=True, quant_mode=1
    - >-
      f(5, 8, dtype=bfloat16), integers(0, 4, 5, 2, dtype=int32), expert_num=4, expert_capacity=3,
      drop_pad_mode=1
