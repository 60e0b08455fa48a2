# The lightning indexer of DeepSeek's sparse attention, and the losses that train it.

- schema: >-
    npu_lightning_indexer(Tensor query, Tensor key, Tensor weights, *,
    Tensor? actual_seq_lengths_query=None, Tensor? actual_seq_lengths_key=None,
    Tensor? block_table=None, str layout_query="BSND", str layout_key="BSND", int sparse_count=2048,
    int sparse_mode=3, int pre_tokens=9223372036854775807, int next_tokens=9223372036854775807,
    bool return_value=False) -> (Tensor, Tensor)
  doc: >-
    For each query, the sparse_count keys with the highest score, which is the sum over heads of
    weight * relu(query . key). In sparse_mode 3 a query sees no later key. The best comes first, and
    of equal ones the earlier. Entries that are left over are -1. With return_value it also returns
    the scores, which are -inf there.
  source: "manual: npu_lightning_indexer"
  <<: &indexer
    chips: [A2, A3, 950]
    generations: [aclnn]
    format_aware: true
    tuning_only: [pre_tokens, next_tokens]
  arguments: Indexer
  dtypes:
    <<: &indexer_dtypes
      <<: &lengths {weights: floats, actual_seq_lengths_query: int32, actual_seq_lengths_key: int32}
      block_table: int32
    query: floats
  choices: &indexer_choices
    layout_query: [BSND, TND]
    layout_key: [BSND, TND, PA_BSND]
    sparse_mode: [0, 3]
  limits:
    <<: &indexer_limits
      key: &not_empty {empty: false, evidence: source, source: LightningIndexerKernelNpuOpApi.cpp}
      pre_tokens: &unlimited {value: {min: 9223372036854775807}}
      next_tokens: *unlimited
    query:
      - &halves {dtype: [halves]}
      - &head_size {size: {dims: [-1], min: 128, max: 128}}
      - &most_heads {size: {dims: [-2], max: 64}}
      - *not_empty
    weights: {dtype: [halves], chips: [950]}
    sparse_count: {value: {max: 8192}}
  backward:
    query, key, weights: >-
      npu_lightning_indexer_grad(query, key, grad1, result, weights, actual_seq_lengths_query,
      actual_seq_lengths_key, layout_query, sparse_mode)
  # Far from ties and from the kink of relu, for finite differences.
  sample: >-
    positive(1, 2, 8, 128).half(), positive(1, 4, 1, 128).cumsum(1).half(), positive(1, 2, 8).half(),
    sparse_count=2, return_value=True

- schema: >-
    npu_quant_lightning_indexer(Tensor query, Tensor key, Tensor weights,
    Tensor query_dequant_scale, Tensor key_dequant_scale, int query_quant_mode, int key_quant_mode,
    *, Tensor? actual_seq_lengths_query=None, Tensor? actual_seq_lengths_key=None,
    Tensor? block_table=None, str layout_query="BSND", str layout_key="BSND", int sparse_count=2048,
    int sparse_mode=3, int pre_tokens=9223372036854775807, int next_tokens=9223372036854775807,
    int? query_dtype=None, int? key_dtype=None) -> Tensor
  doc: The indices of npu_lightning_indexer, from 8-bit codes with a scale for each token and head.
  source: "manual: npu_quant_lightning_indexer"
  <<: *indexer
  arguments: Indexer
  dtypes: {<<: *indexer_dtypes, query_dequant_scale: floats, key_dequant_scale: floats}
  choices: {<<: *indexer_choices, query_quant_mode: [0], key_quant_mode: [0]}
  limits:
    <<: *indexer_limits
    query: [*head_size, *most_heads, *not_empty]
    weights: [*halves, &float16 {dtype: [float16], chips: [A2, A3]}]
    query_dequant_scale: &scales [{dtype: [float16, float32], chips: [950]}, *float16]
    key_dequant_scale: *scales
    sparse_count: {value: {max: 2048}}
  sample: >-
    codes(2, 8, 128), codes(2, 16, 1, 128), h(2, 8), positive(2, 8).half(), positive(2, 16, 1).half(),
    0, 0, actual_seq_lengths_query=tensor([2], int32), actual_seq_lengths_key=tensor([20], int32),
    block_table=tensor([[1, 0]], int32), layout_query="TND", layout_key="PA_BSND", sparse_count=3

- schema: >-
    npu_lightning_indexer_grad(Tensor query, Tensor key, Tensor dy, Tensor sparse_indices,
    Tensor weights, Tensor? actual_seq_lengths_query=None, Tensor? actual_seq_lengths_key=None,
    str? layout="BSND", int? sparse_mode=3, int? pre_tokens=9223372036854775807,
    int? next_tokens=9223372036854775807) -> (Tensor, Tensor, Tensor)
  doc: The gradients of npu_lightning_indexer's query, key and weights, given that of its scores.
  source: LightningIndexerGradKernelNpuOpApi.cpp
  <<: *indexer
  dtypes: {<<: *lengths, query: floats, dy: floats, sparse_indices: int32}
  choices: &either_mode {layout: [BSND, TND], sparse_mode: [0, 3]}
  sample: >-
    h(1, 2, 2, 8), h(1, 4, 1, 8), h(1, 2, 2), tensor([[[1, -1], [3, 0]]], int32), h(1, 2, 2)

- schema: >-
    npu_dense_lightning_indexer_softmax_lse(Tensor query_index, Tensor key_index, Tensor weights, *,
    SymInt[]? actual_seq_qlen=None, SymInt[]? actual_seq_klen=None, str? layout='BSND',
    int? sparse_mode=3, int? pre_tokens=9223372036854775807, int? next_tokens=9223372036854775807)
    -> (Tensor, Tensor)
  doc: >-
    For each query, the maximum of the indexer's scores over the keys up to it, and the sum of
    exp(score - maximum). The lengths count only in TND.
  source: "manual: npu_dense_lightning_indexer_softmax_lse"
  <<: &training
    <<: *indexer
    chips: [A2, A3]
    arguments: IndexerLoss
  dtypes: &index_dtypes {query_index: floats, weights: floats}
  choices: &causal {layout: [BSND, TND], sparse_mode: [3]}
  limits: &index_limits
    query_index: [*halves, *head_size, {size: {dims: [-2], min: 8, max: 64, multiple_of: 8}}]
  sample: h(1, 2, 8, 128) / 8, h(1, 3, 1, 128), h(1, 2, 8)

- schema: >-
    npu_dense_lightning_indexer_grad_kl_loss(Tensor query, Tensor key, Tensor query_index,
    Tensor key_index, Tensor weights, Tensor softmax_max, Tensor softmax_sum,
    Tensor softmax_max_index, Tensor softmax_sum_index, float scale_value, *,
    Tensor? query_rope=None, Tensor? key_rope=None, SymInt[]? actual_seq_qlen=None,
    SymInt[]? actual_seq_klen=None, str? layout='BSND', int? sparse_mode=3,
    int? pre_tokens=9223372036854775807, int? next_tokens=9223372036854775807) -> (Tensor, Tensor,
    Tensor, Tensor)
  doc: >-
    The sum over queries of KL(target || softmax of the indexer's scores), where the target is causal
    attention's probabilities, averaged over heads. Returns the gradients of query_index, key_index
    and weights, and then the loss.
  source: "manual: npu_dense_lightning_indexer_grad_kl_loss"
  <<: *training
  dtypes:
    <<: &loss_dtypes {<<: *index_dtypes, softmax_max: floats, softmax_sum: float32}
    softmax_max_index: float32
    softmax_sum_index: float32
  choices: *causal
  limits:
    <<: &loss_limits
      <<: *index_limits
      query_rope: {size: {dims: [-1], min: 64, max: 64}}
    query: [*head_size, &main_heads {size: {dims: [-2], min: 32, max: 128, multiple_of: 32}}]
  sample:
    call: >-
      h(1, 2, 2, 8), h(1, 3, 2, 8), h(1, 2, 2, 4), h(1, 3, 1, 4), h(1, 2, 2), positive(1, 2, 2, 1) + 2,
      positive(1, 2, 2, 1), positive(1, 1, 2) + 5, positive(1, 1, 2), 0.3
    lenient: true

- schema: >-
    npu_sparse_lightning_indexer_grad_kl_loss(Tensor query, Tensor key, Tensor query_index,
    Tensor key_index, Tensor weights, Tensor sparse_indices, Tensor softmax_max, Tensor softmax_sum,
    float scale_value, *, Tensor? query_rope=None, Tensor? key_rope=None,
    SymInt[]? actual_seq_qlen=None, SymInt[]? actual_seq_klen=None, str? layout='BSND',
    int? sparse_mode=3, int? pre_tokens=9223372036854775807, int? next_tokens=9223372036854775807,
    Tensor? sinks=None) -> (Tensor, Tensor, Tensor, Tensor)
  doc: >-
    The same loss and gradients over the keys of sparse_indices, among which both distributions are
    normalised. How sinks change the target is not published.
  source: "manual: npu_sparse_lightning_indexer_grad_kl_loss"
  <<: *training
  dtypes: {<<: *loss_dtypes, sparse_indices: int32}
  choices: *either_mode
  limits:
    <<: *loss_limits
    query: [{size: {dims: [-1], min: 512, max: 512}}, *main_heads]
    sparse_indices: {size: {dims: [-1], min: 1024, max: 8192, multiple_of: 1024}}
  unimplemented: [sinks]
  sample:
    call: >-
      h(2, 2, 8), h(3, 1, 8), h(2, 2, 4), h(3, 1, 4), h(2, 2), tensor([[[1, -1]], [[2, 0]]], int32),
      positive(1, 2, 2), positive(1, 2, 2), 0.3, actual_seq_qlen=[2], actual_seq_klen=[3], layout="TND"
    lenient: true
