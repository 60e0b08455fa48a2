# Native sparse attention (NSA): compression, attention over compressed keys, and over selected ones.

- schema: >-
    npu_nsa_compress(Tensor input, Tensor weight, int compress_block_size, int compress_stride, *,
    int[]? actual_seq_len=None) -> Tensor
  doc: >-
    For each whole window of compress_block_size tokens of each sequence, compress_stride apart, the
    sum of its tokens times weight[place, head].
  source: "docstring: npu_nsa_compress"
  <<: &nsa
    chips: [A2, A3]
    feature: native sparse attention
    generations: [aclnn]
  arguments: Compress
  dtypes: {input: floats}
  limits:
    input:
      - &head_size {dtype: [halves], size: {dims: [-1], min: 16, max: 256, multiple_of: 16}}
      - {size: {dims: [1], max: 128}}
    compress_block_size: &block {value: {min: 16, max: 128, multiple_of: 16}}
    compress_stride: &sixteens {value: {min: 16, multiple_of: 16}}
  backward:
    input, weight: >-
      npu_nsa_compress_grad(grad, input, weight, compress_block_size, compress_stride,
      actual_seq_len=actual_seq_len)
  sample: h(35, 2, 16), h(16, 2), 16, 16, actual_seq_len=[3, 35]

- schema: >-
    npu_nsa_compress_grad(Tensor grad, Tensor input, Tensor weight, int compress_block_size,
    int compress_stride, *, int[]? actual_seq_len=None) -> (Tensor, Tensor)
  doc: The gradients of npu_nsa_compress's input and weight.
  source: "docstring: npu_nsa_compress"
  <<: *nsa
  arguments: Compress
  dtypes: {input: floats}
  sample: h(2, 2, 16), h(35, 2, 16), h(16, 2), 16, 16, actual_seq_len=[3, 35]

- schema: >-
    npu_nsa_compress_infer.cache(Tensor input, Tensor weight, Tensor slot_mapping,
    int compress_block_size, int compress_stride, int page_block_size, *, Tensor? block_table=None,
    int[]? actual_seq_len=None, Tensor(a!) cache) -> Tensor(a!)
  doc: >-
    For each sequence of a paged cache whose last token ends a window, writes that window's
    compression to cache[slot_mapping[sequence]].
  source: "docstring: npu_nsa_compress_infer"
  <<: *nsa
  arguments: Compress
  dtypes: {input: floats, slot_mapping: int32, block_table: int32}
  limits:
    input: [*head_size, {size: {dims: [2], max: 64}}]
    compress_block_size: {value: {min: 16, max: 64, multiple_of: 16}}
    compress_stride: *sixteens
    page_block_size: {value: {min: 64, max: 128, multiple_of: 64}}
  sample: >-
    h(2, 64, 1, 16), h(16, 1), tensor([2, 0], int32), 16, 16, 64,
    block_table=tensor([[1], [0]], int32), actual_seq_len=[32, 16], cache=h(3, 1, 16)

- schema: >-
    npu_nsa_compress_attention(Tensor query, Tensor key, Tensor value, float scale_value,
    int head_num, int compress_block_size, int compress_stride, int select_block_size,
    int select_block_count, *, Tensor? topk_mask=None, Tensor? atten_mask=None,
    int[]? actual_seq_qlen=None, int[]? actual_cmp_seq_kvlen=None, int[]? actual_sel_seq_kvlen=None)
    -> (Tensor, Tensor, Tensor, Tensor)
  doc: >-
    Attention over compressed keys. Returns the output, the select_block_count most important blocks
    of the original keys for each query and key head, and the softmax maximum and sum. With
    M = select_block_size / compress_stride and N = compress_block_size / compress_stride, block j's
    importance is the sum of the probabilities of keys M (j + 1) - m - n, for m < M, n < N and the
    group's heads. True in topk_mask puts a block first.
  source: "docstring: npu_nsa_compress_attention"
  <<: *nsa
  arguments: Nsa
  dtypes: {query: floats, atten_mask: [bool, uint8], topk_mask: [bool, uint8]}
  limits:
    query: &halves {dtype: [halves]}
    compress_block_size: {value: 32}
    compress_stride: {value: 16}
    <<: &selection {select_block_size: {value: 64}, select_block_count: {value: 16}}
  backward:
    query, key, value: >-
      foothill::npu_nsa_compress_attention_grad(grad, query, key, value, result, result2, result3,
      scale_value, head_num, atten_mask, actual_seq_qlen, actual_cmp_seq_kvlen)
  sample: >-
    h(3, 2, 8), h(64, 1, 8), h(64, 1, 4), 0.3, 2, 32, 16, 64, 16, topk_mask=mask(3, 16),
    atten_mask=mask(3, 64), actual_seq_qlen=[3], actual_cmp_seq_kvlen=[64], actual_sel_seq_kvlen=[16]

- schema: >-
    foothill::npu_nsa_compress_attention_grad(Tensor grad, Tensor query, Tensor key, Tensor value,
    Tensor attention_out, Tensor softmax_max, Tensor softmax_sum, float scale_value, int head_num,
    Tensor? atten_mask, int[]? actual_seq_qlen, int[]? actual_cmp_seq_kvlen)
    -> (Tensor, Tensor, Tensor)
  doc: The gradients of npu_nsa_compress_attention's query, key and value.
  arguments: Nsa

- schema: >-
    npu_nsa_compress_attention_infer(Tensor query, Tensor key, Tensor value, float scale_value,
    int head_num, int key_value_head_num, int select_block_size, int select_block_count,
    int page_block_size, int compress_block_size, int compress_stride, *, str layout='TND',
    Tensor? atten_mask=None, Tensor? block_table=None, Tensor? topk_mask=None,
    int[]? actual_seq_qlen=None, int[]? actual_cmp_seq_kvlen=None, int[]? actual_sel_seq_kvlen=None)
    -> (Tensor, Tensor)
  doc: >-
    The output and blocks of npu_nsa_compress_attention for one query of each sequence, over a paged
    cache. The first block and the last two are always selected, and come first.
  source: "docstring: npu_nsa_compress_attention_infer"
  <<: *nsa
  arguments: Nsa
  dtypes: {query: floats, block_table: int32}
  choices: {layout: [TND, BSND]}
  limits:
    query: {dtype: [halves], size: {dims: [-1], max: 192}}
    page_block_size: *block
    compress_block_size: *block
    select_block_size: *block
    compress_stride: {value: {min: 16, max: 64, multiple_of: 16}}
  unimplemented: [atten_mask, topk_mask, actual_seq_qlen, actual_sel_seq_kvlen]
  sample: >-
    h(1, 2, 8), h(2, 64, 8), h(2, 64, 4), 0.3, 2, 1, 64, 5, 64, 32, 16,
    block_table=tensor([[1, 0]], int32), actual_cmp_seq_kvlen=[128]

- schema: >-
    npu_nsa_select_attention(Tensor query, Tensor key, Tensor value, Tensor topk_indices,
    float scale_value, int head_num, int select_block_size, int select_block_count, *,
    Tensor? atten_mask=None, int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None) -> (Tensor,
    Tensor, Tensor)
  doc: >-
    Attention of each query to the whole blocks of keys that topk_indices lists for its key head, up to
    the first -1. It is not causal. Also returns the softmax maximum and sum.
  source: "docstring: npu_nsa_select_attention"
  <<: *nsa
  arguments: Nsa
  dtypes: &select_dtypes {query: floats, topk_indices: int32}
  limits:
    <<: *selection
    query: {dtype: [halves], size: {dims: [-1], min: 192, max: 192}}
    value: {size: {dims: [-1], min: 128, max: 128}}
    head_num: {value: {max: 128}}
  unimplemented: [atten_mask]
  backward:
    query, key, value: >-
      npu_nsa_select_attention_grad(grad, query, key, value, result, result1, result2, topk_indices,
      scale_value, head_num, select_block_size, select_block_count, actual_seq_qlen=actual_seq_qlen,
      actual_seq_kvlen=actual_seq_kvlen)
  sample:
    call: >-
      h(2, 2, 8), h(6, 1, 8), h(6, 1, 4), tensor([[[1, 0]], [[2, 0]]], int32), 0.3, 2, 2, 2,
      actual_seq_qlen=[2], actual_seq_kvlen=[6]
    lenient: true

- schema: >-
    npu_nsa_select_attention_grad(Tensor grad, Tensor query, Tensor key, Tensor value,
    Tensor attention_out, Tensor softmax_max, Tensor softmax_sum, Tensor topk_indices,
    float scale_value, int head_num, int select_block_size, int select_block_count, *,
    Tensor? atten_mask=None, int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None) -> (Tensor,
    Tensor, Tensor)
  doc: The gradients of npu_nsa_select_attention's query, key and value.
  source: "docstring: npu_nsa_select_attention"
  <<: *nsa
  arguments: Nsa
  dtypes: {<<: *select_dtypes, softmax_max: float32, softmax_sum: float32}
  unimplemented: [atten_mask]
  sample: >-
    h(2, 2, 4), h(2, 2, 8), h(6, 1, 8), h(6, 1, 4), h(2, 2, 4), positive(2, 2, 8) + 2,
    positive(2, 2, 8), tensor([[[1, 0]], [[2, 0]]], int32), 0.3, 2, 2, 2, actual_seq_qlen=[2],
    actual_seq_kvlen=[6]

- schema: >-
    npu_nsa_select_attention_infer(Tensor query, Tensor key, Tensor value, Tensor topk_indices,
    float scale_value, int head_num, int key_value_head_num, int select_block_size,
    int select_block_count, int page_block_size, *, str layout='BSND', Tensor? atten_mask=None,
    Tensor? block_table=None, int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None) -> Tensor
  doc: The output of npu_nsa_select_attention for one query of each sequence, over a paged cache.
  source: "docstring: npu_nsa_select_attention_infer"
  <<: *nsa
  arguments: Nsa
  dtypes: {<<: *select_dtypes, block_table: int32}
  choices: {layout: [BSH, BSND, TND]}
  limits:
    query: *halves
    key_value_head_num: {value: {max: 256}}
    select_block_size: *sixteens
    page_block_size: {value: {max: 128}}
  unimplemented: [atten_mask, actual_seq_qlen]
  sample:
    call: >-
      h(1, 1, 2, 8), h(2, 16, 1, 8), h(2, 16, 1, 4), tensor([[[1, -1]]], int32), 0.3, 2, 1, 16, 2, 16,
      block_table=tensor([[1, 0]], int32), actual_seq_kvlen=[32]
    lenient: true
