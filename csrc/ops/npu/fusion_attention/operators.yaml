# Training. The two private entries are twins of the public ones; fusion.cpp says why.

- schema: >-
    npu_fusion_attention(Tensor query, Tensor key, Tensor value, int head_num, str input_layout,
    Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None, float scale=1.,
    float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647,
    int inner_precise=0, int[]? prefix=None, int[]? actual_seq_qlen=None,
    int[]? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False,
    str softmax_layout="", Tensor? sink=None, Tensor? dropout_mask=None, int seed=0, int offset=0)
    -> (Tensor, Tensor, Tensor, Tensor, int, int, int)
  doc: >-
    Attention for training. Returns the output, each row's softmax maximum and sum, an empty tensor,
    and dropout's seed, offset and number of scores.
  <<: &fusion
    source: "manual: npu_fusion_attention"
    chips: [A2, A3, 950]
    feature: npu_fusion_attention
    generations: [aclnn]
    limits:
      head_num: {value: {max: 256}}
      inner_precise: {value: {min: 0, max: 2}}
    tuning_only: [gen_mask_parallel, sync]
    arguments: FusionAttention
  dtypes: &fusion_dtypes
    <<: &fusion_inputs
      query: floats
      key: floats
      value: floats
      pse: floats
      atten_mask: [bool, uint8]
      sink: float32
    dropout_mask: uint8
  front: true
  backward:
    query, key, value, pse, sink: >-
      npu_fusion_attention_grad(query, key, value, grad, head_num, input_layout, pse=pse,
      atten_mask=atten_mask, softmax_max=result1, softmax_sum=result2, attention_in=result,
      scale_value=scale, keep_prob=keep_prob, pre_tockens=pre_tockens, next_tockens=next_tockens,
      inner_precise=inner_precise, seed=result4, offset=offset, prefix=prefix,
      actual_seq_qlen=actual_seq_qlen, actual_seq_kvlen=actual_seq_kvlen, sparse_mode=sparse_mode,
      softmax_layout=softmax_layout, sink=sink)
  sample:
    - >-
      h(2, 4, 5, 16), h(2, 1, 7, 16), h(2, 1, 7, 16), 4, "BNSD", pse=h(2, 4, 5, 7),
      atten_mask=mask(5, 7), sink=f(4)
    - >-
      h(5, 4, 16), h(7, 2, 16), h(7, 2, 16), 4, "TND", actual_seq_qlen=[2, 5],
      actual_seq_kvlen=[3, 7]

- schema: >-
    npu_fusion_attention_grad(Tensor query, Tensor key, Tensor value, Tensor dy, int head_num,
    str input_layout, *, Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None,
    Tensor? softmax_max=None, Tensor? softmax_sum=None, Tensor? softmax_in=None,
    Tensor? attention_in=None, float scale_value=1., float keep_prob=1., int pre_tockens=2147483647,
    int next_tockens=2147483647, int inner_precise=0, int seed=0, int offset=0, int numels=0,
    int[]? prefix=None, int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None,
    int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False, str softmax_layout="",
    Tensor? sink=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: The gradients of npu_fusion_attention's query, key, value, pse (or None) and sink.
  <<: *fusion
  dtypes: &fusion_grad_dtypes
    <<: *fusion_inputs
    dy: floats
    attention_in: floats
    softmax_max: float32
    softmax_sum: float32
  rename: {scale_value: scale}
  sample: >-
    h(2, 4, 5, 16), h(2, 1, 7, 16), h(2, 1, 7, 16), h(2, 4, 5, 16), 4, "BNSD", pse=h(2, 4, 5, 7),
    atten_mask=mask(5, 7), sink=f(4), softmax_max=positive(2, 4, 5, 8) + 20,
    softmax_sum=positive(2, 4, 5, 8), attention_in=h(2, 4, 5, 16)

- schema: >-
    foothill::npu_fusion_attention(Tensor query, Tensor key, Tensor value, int head_num,
    str input_layout, Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None,
    float scale=1., float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647,
    int inner_precise=0, int[]? prefix=None, int[]? actual_seq_qlen=None,
    int[]? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False,
    str softmax_layout="", Tensor? sink=None, Tensor? dropout_mask=None, int seed=0, int offset=0,
    Tensor? seed_tensor=None) -> (Tensor, Tensor, Tensor, Tensor, int, int, int)
  doc: npu_fusion_attention, whose seed may be a tensor and whose gradient follows dropout_mask.
  <<: *fusion
  dtypes: {<<: *fusion_dtypes, seed_tensor: int64}
  backward:
    query, key, value, pse, sink: >-
      foothill::npu_fusion_attention_grad(query, key, value, grad, head_num, input_layout, pse=pse,
      atten_mask=atten_mask, softmax_max=result1, softmax_sum=result2, attention_in=result,
      scale_value=scale, keep_prob=keep_prob, pre_tockens=pre_tockens, next_tockens=next_tockens,
      inner_precise=inner_precise, seed=result4, offset=offset, prefix=prefix,
      actual_seq_qlen=actual_seq_qlen, actual_seq_kvlen=actual_seq_kvlen, sparse_mode=sparse_mode,
      softmax_layout=softmax_layout, sink=sink, dropout_mask=dropout_mask, seed_tensor=seed_tensor)

- schema: >-
    foothill::npu_fusion_attention_grad(Tensor query, Tensor key, Tensor value, Tensor dy,
    int head_num, str input_layout, *, Tensor? pse=None, Tensor? padding_mask=None,
    Tensor? atten_mask=None, Tensor? softmax_max=None, Tensor? softmax_sum=None,
    Tensor? softmax_in=None, Tensor? attention_in=None, float scale_value=1., float keep_prob=1.,
    int pre_tockens=2147483647, int next_tockens=2147483647, int inner_precise=0, int seed=0,
    int offset=0, int numels=0, int[]? prefix=None, int[]? actual_seq_qlen=None,
    int[]? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False,
    str softmax_layout="", Tensor? sink=None, Tensor? dropout_mask=None, Tensor? seed_tensor=None)
    -> (Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: The gradient of that twin.
  <<: *fusion
  dtypes: {<<: *fusion_grad_dtypes, dropout_mask: uint8, seed_tensor: int64}
  rename: {scale_value: scale}
