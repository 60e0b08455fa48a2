# Attention over selected keys or blocks, and over pairs.

- schema: >-
    npu_sparse_flash_attention(Tensor query, Tensor key, Tensor value, Tensor sparse_indices,
    float scale_value, *, Tensor? block_table=None, Tensor? actual_seq_lengths_query=None,
    Tensor? actual_seq_lengths_kv=None, Tensor? query_rope=None, Tensor? key_rope=None,
    int sparse_block_size=1, str layout_query="BSND", str layout_kv="BSND", int sparse_mode=3,
    int pre_tokens=9223372036854775807, int next_tokens=9223372036854775807, int attention_mode=0,
    bool return_softmax_lse=False, Tensor? sinks=None) -> (Tensor, Tensor, Tensor)
  doc: >-
    Attention of each query to the blocks of keys that sparse_indices lists for it, up to the first -1.
    In sparse_mode 3 it is also causal. With return_softmax_lse, which backward needs, it also returns
    each row's softmax maximum and sum.
  source: "manual: npu_sparse_flash_attention"
  <<: &sparse_flash
    chips: [A2, A3, 950]
    generations: [aclnn]
    format_aware: true
    arguments: SparseFlash
    tuning_only: [pre_tokens, next_tokens, attention_mode]
  dtypes: &sparse_dtypes
    query: floats
    sparse_indices: int32
    block_table: int32
    actual_seq_lengths_query: int32
    actual_seq_lengths_kv: int32
    sinks: float32
  choices: &sparse_choices
    layout_query: [BSND, TND]
    layout_kv: [BSND, TND, PA_BSND]
    sparse_mode: [0, 3]
  limits:
    <<: &sparse_limits
      key:
        - {size: {dims: [-2], min: 1, max: 1}}
        - &not_empty {empty: false, evidence: source, source: SparseFlashAttentionKernelNpuOpApi.cpp}
      sparse_indices: *not_empty
      pre_tokens: &unlimited {value: {min: 9223372036854775807}}
      next_tokens: *unlimited
      attention_mode: {value: 2}
    query:
      - {dtype: [halves], size: {dims: [-1], min: 512, max: 512}}
      - &most_heads {size: {dims: [-2], max: 128}}
    query_rope: {size: {dims: [-1], min: 64, max: 64}}
    sparse_block_size: [{value: {max: 128}, chips: [A2, A3]}, &single_keys {value: 1, chips: [950]}]
  backward:
    query, key, value, query_rope, key_rope: >-
      npu_sparse_flash_attention_grad(query, key, value, sparse_indices, grad, result, result1,
      result2, scale_value, sparse_block_size, query_rope, key_rope, actual_seq_lengths_query,
      actual_seq_lengths_kv, layout_query, sparse_mode)
  sample: >-
    h(1, 2, 2, 512), h(1, 3, 1, 512), h(1, 3, 1, 512), tensor([[[[1, -1]], [[2, 0]]]], int32), 0.04,
    query_rope=h(1, 2, 2, 64), key_rope=h(1, 3, 1, 64), attention_mode=2, return_softmax_lse=True

- schema: >-
    npu_sparse_flash_attention_grad(Tensor query, Tensor key, Tensor value, Tensor sparse_indices,
    Tensor d_out, Tensor out, Tensor softmax_max, Tensor softmax_sum, float scale_value,
    int sparse_block_size, Tensor? query_rope=None, Tensor? key_rope=None,
    Tensor? actual_seq_qlen=None, Tensor? actual_seq_kvlen=None, str? layout="BSND",
    int? sparse_mode=3, int? pre_tokens=9223372036854775807, int? next_tokens=9223372036854775807,
    int? attention_mode=0) -> (Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    The gradients of npu_sparse_flash_attention's query, key, value and rope inputs. Those of absent
    ones are empty.
  source: SparseFlashAttentionGradKernelNpuOpApi.cpp
  <<: *sparse_flash
  dtypes:
    query: floats
    sparse_indices: int32
    softmax_max: float32
    softmax_sum: float32
    actual_seq_qlen: int32
    actual_seq_kvlen: int32
  choices: {layout: [BSND, TND], sparse_mode: [0, 3]}
  rename:
    actual_seq_qlen: actual_seq_lengths_query
    actual_seq_kvlen: actual_seq_lengths_kv
    sparse_mode: optional_mode
  sample: >-
    h(1, 2, 2, 8), h(1, 3, 1, 8), h(1, 3, 1, 8), tensor([[[[1, -1]], [[2, 0]]]], int32),
    h(1, 2, 2, 8), h(1, 2, 2, 8), positive(1, 1, 2, 2) + 2, positive(1, 1, 2, 2), 0.3, 1

- schema: >-
    npu_kv_quant_sparse_flash_attention(Tensor query, Tensor key, Tensor value,
    Tensor sparse_indices, float scale_value, int key_quant_mode, int value_quant_mode, *,
    Tensor? key_dequant_scale=None, Tensor? value_dequant_scale=None, Tensor? block_table=None,
    Tensor? actual_seq_lengths_query=None, Tensor? actual_seq_lengths_kv=None,
    int sparse_block_size=1, str layout_query="BSND", str layout_kv="BSND", int sparse_mode=3,
    int pre_tokens=9223372036854775807, int next_tokens=9223372036854775807, int attention_mode=0,
    int quant_scale_repo_mode=1, int tile_size=128, int rope_head_dim=64, int? key_dtype=None,
    int? value_dtype=None, Tensor? sinks=None) -> Tensor
  doc: >-
    npu_sparse_flash_attention over a cache of 8-bit codes. A row of key holds its codes, its rope
    features in query's dtype, and a float32 scale for each tile of codes. A row of value starts with
    its codes, which take the same scales. query ends with its rope features.
  source: "manual: npu_kv_quant_sparse_flash_attention"
  <<: *sparse_flash
  dtypes: *sparse_dtypes
  choices: {<<: *sparse_choices, key_quant_mode: [2], value_quant_mode: [2]}
  limits:
    <<: *sparse_limits
    query: [{dtype: [halves], size: {dims: [-1], min: 576, max: 576}}, *most_heads]
    sparse_block_size: [{value: {max: 16}, chips: [A2, A3]}, *single_keys]
    tile_size: {value: 128}
    rope_head_dim: {value: 64}
  unimplemented: [key_dequant_scale, value_dequant_scale, quant_scale_repo_mode]
  sample: >-
    h(2, 1, 576), torch.cat([codes(2, 16, 1, 512), h(2, 16, 1, 64).view(int8),
    (positive(2, 16, 1, 4) / 4).view(int8)], -1), codes(2, 16, 1, 512),
    tensor([[[17, 1]], [[19, 0]]], int32), 0.04, 2, 2, block_table=tensor([[1, 0]], int32),
    actual_seq_lengths_query=tensor([2], int32), actual_seq_lengths_kv=tensor([20], int32),
    layout_query="TND", layout_kv="PA_BSND", attention_mode=2

- schema: >-
    npu_block_sparse_attention(Tensor query, Tensor key, Tensor value, Tensor block_sparse_mask,
    int[] block_shape, *, str q_input_layout='TND', str kv_input_layout='TND',
    int num_key_value_heads=1, float scale_value=0.0, int inner_precise=1,
    int[]? actual_seq_lengths=None, int[]? actual_seq_lengths_kv=None, int? softmax_lse_flag=0)
    -> (Tensor, Tensor)
  doc: >-
    Attention in which each block of queries of each head sees the blocks of keys that
    block_sparse_mask marks. The lengths are not running totals, even in TND. The second result is
    each row's log-sum-exp, which a card fills only with softmax_lse_flag=1.
  <<: &block_sparse
    source: "manual: npu_block_sparse_attention"
    chips: [A2, A3]
    feature: npu_block_sparse_attention
    generations: [aclnn]
    format_aware: true
    arguments: BlockSparse
  dtypes: &block_dtypes {query: floats, block_sparse_mask: [int8, uint8, bool]}
  choices:
    <<: &block_layouts {q_input_layout: [TND, BNSD], kv_input_layout: [TND, BNSD]}
    inner_precise: [0, 1]
    softmax_lse_flag: [0, 1]
  limits:
    query: {dtype: [halves], size: {dims: [-1], min: 64, max: 128, multiple_of: 64}}
  tuning_only: [inner_precise, softmax_lse_flag]
  backward:
    query, key, value: >-
      npu_block_sparse_attention_backward(grad, query, key, value, result, result1,
      block_sparse_mask, block_shape, actual_seq_lengths, actual_seq_lengths_kv, q_input_layout,
      kv_input_layout, num_key_value_heads, scale_value)
  sample: >-
    h(4, 2, 128), h(5, 1, 128), h(5, 1, 128), positive(2, 2, 2, 1).ceil().to(int8), [2, 128],
    scale_value=0.1, actual_seq_lengths=[1, 3], actual_seq_lengths_kv=[2, 3], softmax_lse_flag=1

- schema: >-
    npu_block_sparse_attention_backward(Tensor d_out, Tensor query, Tensor key, Tensor value,
    Tensor attention_out, Tensor softmax_lse, Tensor block_sparse_mask, int[]? block_shape,
    int[]? actual_seq_lengths, int[]? actual_seq_lengths_kv, str q_input_layout,
    str kv_input_layout, int num_key_value_heads, float scale_value) -> (Tensor, Tensor, Tensor)
  doc: The gradients of npu_block_sparse_attention's query, key and value.
  <<: *block_sparse
  dtypes: {<<: *block_dtypes, softmax_lse: float32}
  choices: *block_layouts
  limits:
    query: {dtype: [halves], size: {dims: [-1], min: 128, max: 128}}
  sample: >-
    h(1, 1, 2, 128), h(1, 1, 2, 128), h(1, 1, 3, 128), h(1, 1, 3, 128), h(1, 1, 2, 128),
    positive(1, 1, 2, 1) + 2, tensor([[[[1]]]], int8), [128, 128], None, None, "BNSD", "BNSD", 1, 0.1

- schema: >-
    npu_fused_floyd_attention(Tensor query_ik, Tensor key_ij, Tensor value_ij, Tensor key_jk,
    Tensor value_jk, *, Tensor? atten_mask=None, float scale_value=1.) -> (Tensor, Tensor, Tensor)
  doc: >-
    Attention of each pair (i, k) over pivots j, whose key is key_ij[i, j] + key_jk[j, k] and whose
    value is the like sum. True in atten_mask hides a pivot from a row i. Returns the softmax maximum
    and sum, and then the output.
  <<: &floyd
    source: "manual: npu_fused_floyd_attention"
    chips: [A2, A3]
    feature: npu_fused_floyd_attention
    generations: [aclnn]
    arguments: Floyd
  dtypes: &floyd_dtypes {query_ik: floats, atten_mask: [bool, uint8]}
  limits:
    query_ik:
      - {dtype: [halves], size: {dims: [0], min: 1, max: 2048}}
      - {size: {dims: [1], min: 1, max: 256}}
      - {size: {dims: [2], min: 16, multiple_of: 16}}
      - &tiles {size: {dims: [3], min: 128, multiple_of: 128}}
    key_ij: *tiles
  backward:
    query_ik, key_ij, value_ij, key_jk, value_jk: >-
      npu_fused_floyd_attention_backward(grad2, query_ik, key_ij, value_ij, key_jk, value_jk, result2,
      result, result1, atten_mask=atten_mask, scale_value=scale_value)
  sample:
    call: >-
      h(1, 1, 2, 3, 8), h(1, 1, 2, 4, 8), h(1, 1, 2, 4, 8), h(1, 1, 4, 3, 8), h(1, 1, 4, 3, 8),
      atten_mask=mask(1, 1, 2, 1, 4), scale_value=0.3
    lenient: true

- schema: >-
    npu_fused_floyd_attention_backward(Tensor grad_output, Tensor query_ik, Tensor key_ij,
    Tensor value_ij, Tensor key_jk, Tensor value_jk, Tensor attention_out, Tensor softmax_max,
    Tensor softmax_sum, *, Tensor? atten_mask=None, float scale_value=1.) -> (Tensor, Tensor,
    Tensor, Tensor, Tensor)
  doc: The gradients of npu_fused_floyd_attention's five inputs.
  <<: *floyd
  dtypes: {<<: *floyd_dtypes, softmax_max: float32, softmax_sum: float32}
  sample: >-
    h(1, 1, 2, 3, 8), h(1, 1, 2, 3, 8), h(1, 1, 2, 4, 8), h(1, 1, 2, 4, 8), h(1, 1, 4, 3, 8),
    h(1, 1, 4, 3, 8), h(1, 1, 2, 3, 8), positive(1, 1, 2, 3, 8) + 3, positive(1, 1, 2, 3, 8),
    scale_value=0.3
