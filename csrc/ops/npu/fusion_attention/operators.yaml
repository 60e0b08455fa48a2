# Attention for training. The private entries are twins of the public ones; fusion.cpp says why.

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
    limits: &fusion_limits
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
      inner_precise=inner_precise, seed=result4, offset=result5, prefix=prefix,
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
  tuning_only: &grad_tuning [gen_mask_parallel, sync, softmax_in]
  sample: &grad_sample >-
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
      inner_precise=inner_precise, seed=result4, offset=result5, prefix=prefix,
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
  tuning_only: *grad_tuning

# The second version adds rope inputs and kinds of pse.

- schema: >-
    npu_fusion_attention_v2(Tensor query, Tensor key, Tensor value, int head_num, str input_layout,
    *, Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None,
    Tensor? query_rope=None, Tensor? key_rope=None, float scale=1., float keep_prob=1.,
    int pre_tokens=2147483647, int next_tokens=2147483647, int inner_precise=0, int[]? prefix=None,
    int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None, int sparse_mode=0,
    bool gen_mask_parallel=True, bool sync=False, int pse_type=1, int[]? q_start_idx=None,
    int[]? kv_start_idx=None, str softmax_layout="", Tensor? sink=None, Tensor? dropout_mask=None,
    int seed=0, int offset=0) -> (Tensor, Tensor, Tensor, Tensor, int, int, int)
  doc: >-
    npu_fusion_attention, whose scores also count query_rope and key_rope. pse is added after scaling
    if pse_type is 0, and before if 1. If 2, it holds slopes, and -slope * |distance| is added after
    scaling, where the distance is query + q_start_idx - key - kv_start_idx; 3 takes its square root.
  <<: &second_version
    <<: *fusion
    source: "FlashAttentionV2KernelNpuOpApi.cpp; MindSpeed: docs/ops/fusion_attention.md"
    choices: {pse_type: [0, 1, 2, 3]}
    rename: &tokens {pre_tokens: pre_tockens, next_tokens: next_tockens}
  dtypes: &v2_dtypes {<<: *fusion_dtypes, query_rope: floats, key_rope: floats}
  front: true
  backward:
    query, key, value, pse, query_rope, key_rope, sink: >-
      npu_fusion_attention_grad_v2(query, key, value, grad, head_num, input_layout,
      pse=pse, atten_mask=atten_mask, softmax_max=result1, softmax_sum=result2, attention_in=result,
      query_rope=query_rope, key_rope=key_rope, scale_value=scale, keep_prob=keep_prob,
      pre_tokens=pre_tokens, next_tokens=next_tokens, inner_precise=inner_precise, seed=result4,
      offset=result5, prefix=prefix, actual_seq_qlen=actual_seq_qlen,
      actual_seq_kvlen=actual_seq_kvlen, sparse_mode=sparse_mode, pse_type=pse_type,
      q_start_idx=q_start_idx, kv_start_idx=kv_start_idx, softmax_layout=softmax_layout, sink=sink)
  sample: >-
    h(5, 2, 16), h(7, 1, 16), h(7, 1, 16), 2, "TND", query_rope=h(5, 2, 8), key_rope=h(7, 1, 8),
    pse=positive(2), pse_type=2, actual_seq_qlen=[2, 5], actual_seq_kvlen=[3, 7]

- schema: >-
    npu_fusion_attention_grad_v2(Tensor query, Tensor key, Tensor value, Tensor dy, int head_num,
    str input_layout, *, Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None,
    Tensor? softmax_max=None, Tensor? softmax_sum=None, Tensor? softmax_in=None,
    Tensor? attention_in=None, Tensor? query_rope=None, Tensor? key_rope=None, float scale_value=1.,
    float keep_prob=1., int pre_tokens=2147483647, int next_tokens=2147483647, int inner_precise=0,
    int seed=0, int offset=0, int numels=0, int[]? prefix=None, int[]? actual_seq_qlen=None,
    int[]? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False,
    int pse_type=1, int[]? q_start_idx=None, int[]? kv_start_idx=None, str softmax_layout="",
    Tensor? sink=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    The gradients of npu_fusion_attention_v2's query, key, value, pse, query_rope, key_rope (each
    None if absent) and sink.
  <<: &second_gradient
    <<: *second_version
    rename: {<<: *tokens, scale_value: scale}
    tuning_only: *grad_tuning
  dtypes: &v2_grad_dtypes {<<: *fusion_grad_dtypes, query_rope: floats, key_rope: floats}
  sample: *grad_sample

- schema: >-
    foothill::npu_fusion_attention_v2(Tensor query, Tensor key, Tensor value, int head_num,
    str input_layout, *, Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None,
    Tensor? query_rope=None, Tensor? key_rope=None, float scale=1., float keep_prob=1.,
    int pre_tokens=2147483647, int next_tokens=2147483647, int inner_precise=0, int[]? prefix=None,
    int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None, int sparse_mode=0,
    bool gen_mask_parallel=True, bool sync=False, int pse_type=1, int[]? q_start_idx=None,
    int[]? kv_start_idx=None, str softmax_layout="", Tensor? sink=None, Tensor? dropout_mask=None,
    int seed=0, int offset=0, Tensor? seed_tensor=None) -> (Tensor, Tensor, Tensor, Tensor, int,
    int, int)
  doc: The twin of the second version.
  <<: *second_version
  dtypes: {<<: *v2_dtypes, seed_tensor: int64}
  backward:
    query, key, value, pse, query_rope, key_rope, sink: >-
      foothill::npu_fusion_attention_grad_v2(query, key, value, grad, head_num, input_layout,
      pse=pse, atten_mask=atten_mask, softmax_max=result1, softmax_sum=result2, attention_in=result,
      query_rope=query_rope, key_rope=key_rope, scale_value=scale, keep_prob=keep_prob,
      pre_tokens=pre_tokens, next_tokens=next_tokens, inner_precise=inner_precise, seed=result4,
      offset=result5, prefix=prefix, actual_seq_qlen=actual_seq_qlen,
      actual_seq_kvlen=actual_seq_kvlen, sparse_mode=sparse_mode, pse_type=pse_type,
      q_start_idx=q_start_idx, kv_start_idx=kv_start_idx, softmax_layout=softmax_layout, sink=sink,
      dropout_mask=dropout_mask, seed_tensor=seed_tensor)

- schema: >-
    foothill::npu_fusion_attention_grad_v2(Tensor query, Tensor key, Tensor value, Tensor dy,
    int head_num, str input_layout, *, Tensor? pse=None, Tensor? padding_mask=None,
    Tensor? atten_mask=None, Tensor? softmax_max=None, Tensor? softmax_sum=None,
    Tensor? softmax_in=None, Tensor? attention_in=None, Tensor? query_rope=None,
    Tensor? key_rope=None, float scale_value=1., float keep_prob=1., int pre_tokens=2147483647,
    int next_tokens=2147483647, int inner_precise=0, int seed=0, int offset=0, int numels=0,
    int[]? prefix=None, int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None,
    int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False, int pse_type=1,
    int[]? q_start_idx=None, int[]? kv_start_idx=None, str softmax_layout="", Tensor? sink=None,
    Tensor? dropout_mask=None, Tensor? seed_tensor=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor,
    Tensor, Tensor)
  doc: The gradient of that twin.
  <<: *second_gradient
  dtypes: {<<: *v2_grad_dtypes, dropout_mask: uint8, seed_tensor: int64}

# The third version is for graphs: its lengths, seed and offset are tensors.

- schema: >-
    npu_fusion_attention_v3(Tensor query, Tensor key, Tensor value, int head_num, str input_layout,
    Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None, float scale=1.,
    float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647,
    int inner_precise=0, SymInt[]? prefix=None, Tensor? actual_seq_qlen=None,
    Tensor? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False,
    str softmax_layout="", Tensor? sink=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    npu_fusion_attention, with lengths in CPU tensors. Dropout's seed and offset are returned as
    tensors on the device, so each run of a graph draws a new pattern.
  <<: &third_version
    <<: &third_chips
      source: "manual: npu_fusion_attention_v3"
      chips: [A2, A3]
      feature: npu_fusion_attention_v3
      generations: [aclnn]
      arguments: FusionAttention
    dtypes:
      <<: *fusion_inputs
      actual_seq_qlen: &integers [int32, int64]
      actual_seq_kvlen: *integers
    limits: *fusion_limits
    tuning_only: [gen_mask_parallel, sync]
    on_cpu: [actual_seq_qlen, actual_seq_kvlen]
    rename: &totals {actual_seq_qlen: query_totals, actual_seq_kvlen: key_totals}
  random: true
  backward:
    query, key, value, pse, sink: >-
      npu_fusion_attention_grad_v3(query, key, value, grad, head_num, input_layout, pse=pse,
      atten_mask=atten_mask, softmax_max=result1, softmax_sum=result2, attention_in=result,
      scale_value=scale, keep_prob=keep_prob, pre_tockens=pre_tockens, next_tockens=next_tockens,
      inner_precise=inner_precise, seed=result4, offset=result5, prefix=prefix,
      actual_seq_qlen=actual_seq_qlen, actual_seq_kvlen=actual_seq_kvlen, sparse_mode=sparse_mode,
      softmax_layout=softmax_layout, sink=sink)
  sample: h(2, 2, 5, 16), h(2, 1, 7, 16), h(2, 1, 7, 16), 2, "BNSD", atten_mask=mask(5, 7)

- schema: >-
    npu_fusion_attention_v3.out(Tensor query, Tensor key, Tensor value, int head_num,
    str input_layout, Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None,
    float scale=1., float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647,
    int inner_precise=0, int[]? prefix=None, Tensor? actual_seq_qlen=None,
    Tensor? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False,
    str softmax_layout="", Tensor? sink=None, Tensor? workspace=None, *, Tensor(a!) attention_score,
    Tensor(b!) softmax_max, Tensor(c!) softmax_sum, Tensor(d!) softmax_out, Tensor(e!) seed,
    Tensor(f!) offset) -> (Tensor(a!), Tensor(b!), Tensor(c!), Tensor(d!), Tensor(e!), Tensor(f!))
  doc: The same in layout TND, into given tensors. softmax_out is left as it is.
  <<: *third_version
  tuning_only: [gen_mask_parallel, sync, workspace, softmax_out]
  rename: {<<: *totals, seed: seed_out, offset: offset_out}
  sample:
    call: >-
      h(5, 1, 16), h(7, 1, 16), h(7, 1, 16), 1, "TND", actual_seq_qlen=tensor([2, 5]),
      actual_seq_kvlen=tensor([3, 7]), attention_score=h(5, 1, 16), softmax_max=f(5, 1, 8),
      softmax_sum=f(5, 1, 8), softmax_out=h(0), seed=tensor([0]), offset=tensor([0])
    lenient: true

- schema: >-
    _npu_fusion_attention_v3_get_max_workspace(Tensor query, Tensor key, Tensor value, int head_num,
    str input_layout, Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None,
    float scale=1., float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647,
    int inner_precise=0, int[]? prefix=None, Tensor? actual_seq_qlen=None,
    Tensor? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False,
    str softmax_layout="", Tensor? sink=None) -> Tensor
  doc: &workspace Checks the call, and returns the workspace for its out form, which is empty.
  <<: *third_version
  sample:
    call: >-
      h(5, 1, 16), h(7, 1, 16), h(7, 1, 16), 1, "TND", actual_seq_qlen=tensor([2, 5]),
      actual_seq_kvlen=tensor([3, 7])
    lenient: true
    results: shapes

- schema: >-
    _npu_fusion_attention_v3_infer_output(Tensor query, Tensor key, Tensor value, int head_num,
    str input_layout) -> (Tensor, Tensor, Tensor)
  doc: &infer_output Uninitialised results for the out form.
  <<: *third_chips
  dtypes: {query: floats}
  sample: {call: 'h(5, 1, 16), h(7, 1, 16), h(7, 1, 16), 1, "TND"', results: shapes}

- schema: >-
    npu_fusion_attention_grad_v3(Tensor query, Tensor key, Tensor value, Tensor dy, int head_num,
    str input_layout, *, Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None,
    Tensor? softmax_max=None, Tensor? softmax_sum=None, Tensor? softmax_in=None,
    Tensor? attention_in=None, float scale_value=1., float keep_prob=1., int pre_tockens=2147483647,
    int next_tockens=2147483647, int inner_precise=0, Tensor? seed=None, Tensor? offset=None,
    SymInt[]? prefix=None, Tensor? actual_seq_qlen=None, Tensor? actual_seq_kvlen=None,
    int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False, str softmax_layout="",
    Tensor? sink=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: The gradients of npu_fusion_attention_v3's query, key, value, pse (or None) and sink.
  <<: &third_gradient
    <<: *third_version
    dtypes:
      <<: *fusion_grad_dtypes
      actual_seq_qlen: *integers
      actual_seq_kvlen: *integers
      seed: *integers
      offset: *integers
    tuning_only: *grad_tuning
    on_cpu: [actual_seq_qlen, actual_seq_kvlen, seed, offset]
    rename: {<<: *totals, scale_value: scale, seed: seed_tensor, offset: offset_tensor}
  function: fusion_attention_grad
  sample: *grad_sample

- schema: >-
    npu_fusion_attention_grad_v3.out(Tensor query, Tensor key, Tensor value, Tensor dy,
    int head_num, str input_layout, *, Tensor? pse=None, Tensor? padding_mask=None,
    Tensor? atten_mask=None, Tensor? softmax_max=None, Tensor? softmax_sum=None,
    Tensor? softmax_in=None, Tensor? attention_in=None, float scale_value=1., float keep_prob=1.,
    int pre_tockens=2147483647, int next_tockens=2147483647, int inner_precise=0, Tensor? seed=None,
    Tensor? offset=None, int[]? prefix=None, Tensor? actual_seq_qlen=None,
    Tensor? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False,
    str softmax_layout="", Tensor? sink=None, Tensor? workspace=None, Tensor(a!) dq, Tensor(b!) dk,
    Tensor(c!) dv, Tensor(d!) dpse, Tensor(e!) dsink) -> (Tensor(a!), Tensor(b!), Tensor(c!),
    Tensor(d!), Tensor(e!))
  doc: The same in layout TND, into given tensors. dpse and dsink are written only if needed.
  <<: *third_gradient
  tuning_only: [gen_mask_parallel, sync, softmax_in, workspace]
  sample:
    call: >-
      h(5, 1, 16), h(7, 1, 16), h(7, 1, 16), h(5, 1, 16), 1, "TND", actual_seq_qlen=tensor([2, 5]),
      actual_seq_kvlen=tensor([3, 7]), softmax_max=positive(5, 1, 8) + 20,
      softmax_sum=positive(5, 1, 8), attention_in=h(5, 1, 16), dq=h(5, 1, 16), dk=h(7, 1, 16),
      dv=h(7, 1, 16), dpse=h(0), dsink=f(0)
    lenient: true

- schema: >-
    _npu_fusion_attention_grad_v3_get_max_workspace(Tensor query, Tensor key, Tensor value,
    Tensor dy, int head_num, str input_layout, *, Tensor? pse=None, Tensor? padding_mask=None,
    Tensor? atten_mask=None, Tensor? softmax_max=None, Tensor? softmax_sum=None,
    Tensor? softmax_in=None, Tensor? attention_in=None, float scale_value=1., float keep_prob=1.,
    int pre_tockens=2147483647, int next_tockens=2147483647, int inner_precise=0, Tensor? seed=None,
    Tensor? offset=None, int[]? prefix=None, Tensor? actual_seq_qlen=None,
    Tensor? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False,
    str softmax_layout="", Tensor? sink=None) -> Tensor
  doc: *workspace
  <<: *third_gradient
  function: fusion_attention_v3_get_max_workspace
  sample:
    call: >-
      h(5, 1, 16), h(7, 1, 16), h(7, 1, 16), h(5, 1, 16), 1, "TND", actual_seq_qlen=tensor([2, 5]),
      actual_seq_kvlen=tensor([3, 7])
    lenient: true
    results: shapes

- schema: >-
    _npu_fusion_attention_grad_v3_infer_output(Tensor query, Tensor key, Tensor value,
    Tensor? pse=None, Tensor? sink=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: *infer_output
  <<: *third_chips
  sample: {call: 'h(5, 1, 16), h(7, 1, 16), h(7, 1, 16)', results: shapes}
