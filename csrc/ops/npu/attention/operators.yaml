# Inference. All share one struct, whose fields are spelt as in npu_fused_infer_attention_score.
# The dtypes of the cache and of rope inputs depend on other arguments, and so are checked in C++.

- schema: >-
    npu_prompt_flash_attention(Tensor query, Tensor key, Tensor value, *, Tensor? padding_mask=None,
    Tensor? atten_mask=None, Tensor? pse_shift=None, int[]? actual_seq_lengths=None,
    Tensor? deq_scale1=None, Tensor? quant_scale1=None, Tensor? deq_scale2=None,
    Tensor? quant_scale2=None, Tensor? quant_offset2=None, int num_heads=1, float scale_value=1.0,
    int pre_tokens=2147483647, int next_tokens=0, str input_layout="BSH", int num_key_value_heads=0,
    int[]? actual_seq_lengths_kv=None, int sparse_mode=0) -> Tensor
  doc: >-
    Attention over whole prompts. With the default next_tokens, any mask makes it causal. The 950
    refuses it by a rule.
  <<: &flash
    source: "manual: npu_prompt_flash_attention, npu_incre_flash_attention"
    chips: [310P, A2, A3, 950]
    feature: npu_prompt_flash_attention and npu_incre_flash_attention
    generations: [aclnn]
    arguments: Inference
  dtypes:
    <<: &inference_inputs
      query: &floats_or_int8 [floats, int8]
      atten_mask: [bool, int8, uint8]
      pse_shift: floats
    quant_scale2: &output_scale [float32, bfloat16]
    quant_offset2: *output_scale
    deq_scale1: &product_scale [float32, int64, uint64]
    quant_scale1: float32
    deq_scale2: *product_scale
  choices: {input_layout: [BSH, BSND, BNSD, BNSD_BSND, TND]}
  limits: &query_limit
    query: {dtype: [int8, halves]}
  tuning_only: [padding_mask]
  rename: {scale_value: scale, deq_scale1: dequant_scale1, deq_scale2: dequant_scale2}
  sample: >-
    h(2, 4, 5, 16), h(2, 1, 7, 16), h(2, 1, 7, 16), num_heads=4, num_key_value_heads=1,
    input_layout="BNSD", actual_seq_lengths=[5, 3], actual_seq_lengths_kv=[6, 7],
    atten_mask=mask(5, 7), pse_shift=h(2, 4, 5, 7)

- schema: >-
    npu_incre_flash_attention(Tensor query, Tensor key, Tensor value, *, Tensor? padding_mask=None,
    Tensor? atten_mask=None, Tensor? pse_shift=None, SymInt[]? actual_seq_lengths=None,
    Tensor? antiquant_scale=None, Tensor? antiquant_offset=None, Tensor? block_table=None,
    Tensor? dequant_scale1=None, Tensor? quant_scale1=None, Tensor? dequant_scale2=None,
    Tensor? quant_scale2=None, Tensor? quant_offset2=None, Tensor? kv_padding_size=None,
    int num_heads=1, float scale_value=1.0, str input_layout="BSH", int num_key_value_heads=0,
    int block_size=0, int inner_precise=1) -> Tensor
  doc: >-
    Attention of one query for each sequence, over a cache that may be paged or int8. The 950 refuses
    it by a rule.
  <<: *flash
  dtypes: &decoding_dtypes
    <<: *inference_inputs
    antiquant_scale: floats
    antiquant_offset: floats
    block_table: int32
    kv_padding_size: int64
    dequant_scale1: *product_scale
    quant_scale1: float32
    dequant_scale2: *product_scale
    quant_scale2: *output_scale
    quant_offset2: *output_scale
  choices: {input_layout: [BSH, BSND, BNSD]}
  limits: &inference_limits
    <<: *query_limit
    inner_precise: {value: {min: 0, max: 3}}
  tuning_only: [padding_mask, inner_precise]
  rename: {scale_value: scale, actual_seq_lengths: actual_seq_lengths_kv}
  sample:
    - >-
      h(2, 4, 1, 16), h(5, 1, 32, 16), h(5, 1, 32, 16), num_heads=4, num_key_value_heads=1,
      input_layout="BNSD", block_table=integers(0, 5, 2, 3, dtype=int32), block_size=32,
      actual_seq_lengths=[70, 9]
    - >-
      h(2, 4, 1, 32), codes(2, 1, 7, 32), codes(2, 1, 7, 32), num_heads=4, num_key_value_heads=1,
      input_layout="BNSD", antiquant_scale=h(2, 1, 1, 32) / 8, antiquant_offset=h(2, 1, 1, 32)

- schema: >-
    npu_fused_infer_attention_score(Tensor query, Tensor key, Tensor value, *,
    Tensor? pse_shift=None, Tensor? atten_mask=None, SymInt[]? actual_seq_lengths=None,
    SymInt[]? actual_seq_lengths_kv=None, Tensor? dequant_scale1=None, Tensor? quant_scale1=None,
    Tensor? dequant_scale2=None, Tensor? quant_scale2=None, Tensor? quant_offset2=None,
    Tensor? antiquant_scale=None, Tensor? antiquant_offset=None, Tensor? key_antiquant_scale=None,
    Tensor? key_antiquant_offset=None, Tensor? value_antiquant_scale=None,
    Tensor? value_antiquant_offset=None, Tensor? block_table=None, Tensor? query_padding_size=None,
    Tensor? kv_padding_size=None, Tensor? key_shared_prefix=None, Tensor? value_shared_prefix=None,
    SymInt[]? actual_shared_prefix_len=None, Tensor? query_rope=None, Tensor? key_rope=None,
    Tensor? key_rope_antiquant_scale=None, int num_heads=1, float scale=1.0,
    int pre_tokens=2147483647, int next_tokens=2147483647, str input_layout="BSH",
    int num_key_value_heads=0, int sparse_mode=0, int inner_precise=0, int block_size=0,
    int antiquant_mode=0, int key_antiquant_mode=0, int value_antiquant_mode=0,
    bool softmax_lse_flag=False) -> (Tensor, Tensor)
  doc: >-
    Attention for prompts and decoding, over a cache that may be paged or quantised. The second
    result is each row's log-sum-exp, or empty unless it is asked for.
  <<: &first_version
    <<: &fused
      source: "manual: npu_fused_infer_attention_score"
      chips: [A2, A3, 950]
      feature: npu_fused_infer_attention_score
      generations: [aclnn]
      format_aware: true
      choices:
        input_layout: [BSH, BSND, BNSD, BNSD_BSND, TND, BSH_NBSD, BSND_NBSD, BNSD_NBSD, TND_NTD,
                       NTD_TND, NTD, BSH_BNSD, BSND_BNSD, NSD]
      arguments: Inference
    dtypes:
      <<: *decoding_dtypes
      key_antiquant_scale: floats
      key_antiquant_offset: floats
      value_antiquant_scale: floats
      value_antiquant_offset: floats
      query_padding_size: int64
    limits: *inference_limits
    tuning_only: [inner_precise, key_rope_antiquant_scale]
  gaps:
    - "`dequant_scale1` with rope inputs"
    - antiquant modes above 6
    - scales for each token with a shared prefix
  sample:
    - >-
      h(2, 4, 5, 16), h(2, 1, 7, 16), h(2, 1, 7, 16), num_heads=4, num_key_value_heads=1,
      input_layout="BNSD", actual_seq_lengths=[5, 3], actual_seq_lengths_kv=[6, 7],
      atten_mask=mask(5, 7), pse_shift=h(2, 4, 5, 7)
    - >-
      h(2, 4, 1, 16), h(5, 1, 32, 16), h(5, 1, 32, 16), num_heads=4, num_key_value_heads=1,
      input_layout="BNSD", block_table=integers(0, 5, 2, 3, dtype=int32), block_size=32,
      actual_seq_lengths_kv=[70, 9]
    - >-
      h(2, 4, 5, 16), h(2, 1, 7, 16), h(2, 1, 7, 16), num_heads=4, num_key_value_heads=1,
      input_layout="BNSD", actual_seq_lengths=[5, 3], actual_seq_lengths_kv=[6, 7],
      key_shared_prefix=h(1, 1, 3, 16), value_shared_prefix=h(1, 1, 3, 16),
      actual_shared_prefix_len=[2]
    - >-
      h(2, 4, 5, 16), h(2, 1, 7, 16), h(2, 1, 7, 16), num_heads=4, num_key_value_heads=1,
      input_layout="BNSD", actual_seq_lengths=[5, 3], actual_seq_lengths_kv=[6, 7],
      query_padding_size=tensor([0]), kv_padding_size=tensor([0])
    - >-
      h(5, 4, 128), h(7, 1, 128), h(7, 1, 128), num_heads=4, num_key_value_heads=1,
      input_layout="TND", query_rope=h(5, 4, 64), key_rope=h(7, 1, 64), actual_seq_lengths=[2, 5],
      actual_seq_lengths_kv=[3, 7]
    - >-
      codes(2, 4, 5, 32), codes(2, 1, 7, 32), codes(2, 1, 7, 32), num_heads=4,
      num_key_value_heads=1, input_layout="BNSD", dequant_scale1=positive(1) / 100,
      quant_scale1=positive(1), dequant_scale2=positive(1)

- schema: >-
    npu_fused_infer_attention_score.out(Tensor query, Tensor key, Tensor value, *,
    Tensor? pse_shift=None, Tensor? atten_mask=None, SymInt[]? actual_seq_lengths=None,
    SymInt[]? actual_seq_lengths_kv=None, Tensor? dequant_scale1=None, Tensor? quant_scale1=None,
    Tensor? dequant_scale2=None, Tensor? quant_scale2=None, Tensor? quant_offset2=None,
    Tensor? antiquant_scale=None, Tensor? antiquant_offset=None, Tensor? key_antiquant_scale=None,
    Tensor? key_antiquant_offset=None, Tensor? value_antiquant_scale=None,
    Tensor? value_antiquant_offset=None, Tensor? block_table=None, Tensor? query_padding_size=None,
    Tensor? kv_padding_size=None, Tensor? key_shared_prefix=None, Tensor? value_shared_prefix=None,
    SymInt[]? actual_shared_prefix_len=None, Tensor? query_rope=None, Tensor? key_rope=None,
    Tensor? key_rope_antiquant_scale=None, int num_heads=1, float scale=1.0,
    int pre_tokens=2147483647, int next_tokens=2147483647, str input_layout="BSH",
    int num_key_value_heads=0, int sparse_mode=0, int inner_precise=0, int block_size=0,
    int antiquant_mode=0, int key_antiquant_mode=0, int value_antiquant_mode=0,
    bool softmax_lse_flag=False, Tensor? workspace=None, Tensor(a!) attention_out,
    Tensor(b!) softmax_lse) -> (Tensor(a!), Tensor(b!))
  doc: &out The same, into given tensors. softmax_lse is left as it is unless it is asked for.
  <<: *first_version
  tuning_only: [inner_precise, key_rope_antiquant_scale, workspace]
  gaps:
    - "`dequant_scale1` with rope inputs"
    - antiquant modes above 6
    - scales for each token with a shared prefix
  sample: >-
    h(2, 4, 5, 16), h(2, 1, 7, 16), h(2, 1, 7, 16), num_heads=4, num_key_value_heads=1,
    input_layout="BNSD", softmax_lse_flag=True, attention_out=h(2, 4, 5, 16),
    softmax_lse=f(2, 4, 5, 1)

- schema: >-
    _npu_fused_infer_attention_score_get_max_workspace(Tensor query, Tensor key, Tensor value, *,
    Tensor? pse_shift=None, Tensor? atten_mask=None, SymInt[]? actual_seq_lengths=None,
    SymInt[]? actual_seq_lengths_kv=None, Tensor? dequant_scale1=None, Tensor? quant_scale1=None,
    Tensor? dequant_scale2=None, Tensor? quant_scale2=None, Tensor? quant_offset2=None,
    Tensor? antiquant_scale=None, Tensor? antiquant_offset=None, Tensor? key_antiquant_scale=None,
    Tensor? key_antiquant_offset=None, Tensor? value_antiquant_scale=None,
    Tensor? value_antiquant_offset=None, Tensor? block_table=None, Tensor? query_padding_size=None,
    Tensor? kv_padding_size=None, Tensor? key_shared_prefix=None, Tensor? value_shared_prefix=None,
    SymInt[]? actual_shared_prefix_len=None, Tensor? query_rope=None, Tensor? key_rope=None,
    Tensor? key_rope_antiquant_scale=None, int num_heads=1, float scale=1.0,
    int pre_tokens=2147483647, int next_tokens=2147483647, str input_layout="BSH",
    int num_key_value_heads=0, int sparse_mode=0, int inner_precise=0, int block_size=0,
    int antiquant_mode=0, int key_antiquant_mode=0, int value_antiquant_mode=0,
    bool softmax_lse_flag=False) -> Tensor
  doc: &workspace Checks the call, and returns the workspace for its out form, which is empty.
  <<: *first_version
  gaps:
    - "`dequant_scale1` with rope inputs"
    - antiquant modes above 6
    - scales for each token with a shared prefix
  sample:
    call: >-
      h(2, 4, 5, 16), h(2, 1, 7, 16), h(2, 1, 7, 16), num_heads=4, num_key_value_heads=1,
      input_layout="BNSD"
    results: shapes

- schema: >-
    _npu_fused_infer_attention_score_infer_output(Tensor query, Tensor value, *,
    str input_layout="BSH", Tensor? quant_scale2=None, Tensor? block_table=None, int num_heads=1,
    int num_key_value_heads=0, bool softmax_lse_flag=False, Tensor? query_rope=None) -> (Tensor,
    Tensor)
  doc: &infer_output Uninitialised results for the out form.
  <<: *fused
  dtypes: {query: *floats_or_int8}
  limits: *query_limit
  sample:
    call: >-
      h(2, 4, 5, 16), h(2, 1, 7, 16), num_heads=4, num_key_value_heads=1, input_layout="BNSD"
    results: shapes

- schema: >-
    npu_fused_infer_attention_score_v2(Tensor query, Tensor key, Tensor value, *,
    Tensor? query_rope=None, Tensor? key_rope=None, Tensor? pse_shift=None, Tensor? atten_mask=None,
    SymInt[]? actual_seq_qlen=None, SymInt[]? actual_seq_kvlen=None, Tensor? block_table=None,
    Tensor? dequant_scale_query=None, Tensor? dequant_scale_key=None,
    Tensor? dequant_offset_key=None, Tensor? dequant_scale_value=None,
    Tensor? dequant_offset_value=None, Tensor? dequant_scale_key_rope=None,
    Tensor? quant_scale_out=None, Tensor? quant_offset_out=None, Tensor? quant_scale_p=None,
    Tensor? learnable_sink=None, int num_query_heads=1, int num_key_value_heads=0,
    float softmax_scale=1.0, int pre_tokens=2147483647, int next_tokens=2147483647,
    str input_layout="BSH", int sparse_mode=0, int block_size=0, int query_quant_mode=0,
    int key_quant_mode=0, int value_quant_mode=0, int inner_precise=0,
    bool return_softmax_lse=False, int? query_dtype=None, int? key_dtype=None,
    int? value_dtype=None, int? query_rope_dtype=None, int? key_rope_dtype=None,
    int? key_shared_prefix_dtype=None, int? value_shared_prefix_dtype=None,
    int? dequant_scale_query_dtype=None, int? dequant_scale_key_dtype=None,
    int? dequant_scale_value_dtype=None, int? dequant_scale_key_rope_dtype=None,
    int? out_dtype=None) -> (Tensor, Tensor)
  doc: npu_fused_infer_attention_score with sinks, and without padding sizes or a shared prefix.
  <<: &second_version
    <<: *fused
    dtypes:
      <<: *inference_inputs
      query: &any_query [floats, int8, uint8, float8_e4m3fn]
      block_table: int32
      dequant_offset_key: floats
      dequant_offset_value: floats
      quant_scale_out: *output_scale
      quant_offset_out: *output_scale
      learnable_sink: floats
    limits:
      <<: *inference_limits
      query: &any_query_limit {dtype: [int8, uint8, float8_e4m3fn, halves]}
    tuning_only: [inner_precise, dequant_scale_key_rope, dequant_scale_key_rope_dtype,
                  key_shared_prefix_dtype, value_shared_prefix_dtype]
    rename:
      <<: &shape_names
        num_query_heads: num_heads
        quant_scale_out: quant_scale2
        return_softmax_lse: softmax_lse_flag
      softmax_scale: scale
      actual_seq_qlen: actual_seq_lengths
      actual_seq_kvlen: actual_seq_lengths_kv
      dequant_scale_key: key_antiquant_scale
      dequant_offset_key: key_antiquant_offset
      dequant_scale_value: value_antiquant_scale
      dequant_offset_value: value_antiquant_offset
      quant_offset_out: quant_offset2
      key_quant_mode: key_antiquant_mode
      value_quant_mode: value_antiquant_mode
  function: fused_infer_attention_score
  gaps:
    - "`quant_scale_p` on the 950"
    - a `query_quant_mode` other than 0 and 3
    - key and value modes above 6
  sample:
    - >-
      h(2, 4, 5, 16), h(2, 1, 7, 16), h(2, 1, 7, 16), num_query_heads=4, num_key_value_heads=1,
      input_layout="BNSD", actual_seq_kvlen=[6, 7]
    - >-
      f(5, 4, 64, dtype=bfloat16), f(7, 1, 64, dtype=bfloat16), f(7, 1, 64, dtype=bfloat16),
      num_query_heads=4, num_key_value_heads=1, input_layout="TND", actual_seq_qlen=[2, 5],
      actual_seq_kvlen=[3, 7], learnable_sink=f(4, dtype=bfloat16)
    - >-
      h(2, 4, 3, 64), codes(5, 1, 2, 128, 32), codes(5, 1, 2, 128, 32), num_query_heads=4,
      num_key_value_heads=1, input_layout="BNSD", block_table=integers(0, 5, 2, 1, dtype=int32),
      block_size=128, actual_seq_kvlen=[20, 9], dequant_scale_key=positive(2, 128) / 8,
      dequant_scale_value=positive(2, 128), key_quant_mode=1, value_quant_mode=1, sparse_mode=9,
      atten_mask=mask(2, 3, 3)

- schema: >-
    npu_fused_infer_attention_score_v2.out(Tensor query, Tensor key, Tensor value, *,
    Tensor? query_rope=None, Tensor? key_rope=None, Tensor? pse_shift=None, Tensor? atten_mask=None,
    SymInt[]? actual_seq_qlen=None, SymInt[]? actual_seq_kvlen=None, Tensor? block_table=None,
    Tensor? dequant_scale_query=None, Tensor? dequant_scale_key=None,
    Tensor? dequant_offset_key=None, Tensor? dequant_scale_value=None,
    Tensor? dequant_offset_value=None, Tensor? dequant_scale_key_rope=None,
    Tensor? quant_scale_out=None, Tensor? quant_offset_out=None, Tensor? quant_scale_p=None,
    Tensor? learnable_sink=None, int num_query_heads=1, int num_key_value_heads=0,
    float softmax_scale=1.0, int pre_tokens=2147483647, int next_tokens=2147483647,
    str input_layout="BSH", int sparse_mode=0, int block_size=0, int query_quant_mode=0,
    int key_quant_mode=0, int value_quant_mode=0, int inner_precise=0,
    bool return_softmax_lse=False, int? query_dtype=None, int? key_dtype=None,
    int? value_dtype=None, int? query_rope_dtype=None, int? key_rope_dtype=None,
    int? key_shared_prefix_dtype=None, int? value_shared_prefix_dtype=None,
    int? dequant_scale_query_dtype=None, int? dequant_scale_key_dtype=None,
    int? dequant_scale_value_dtype=None, int? dequant_scale_key_rope_dtype=None,
    int? out_dtype=None, Tensor? workspace=None, Tensor(a!) attention_out, Tensor(b!) softmax_lse)
    -> (Tensor(a!), Tensor(b!))
  doc: *out
  <<: *second_version
  tuning_only: [inner_precise, dequant_scale_key_rope, dequant_scale_key_rope_dtype,
                key_shared_prefix_dtype, value_shared_prefix_dtype, workspace]
  function: fused_infer_attention_score_out
  gaps:
    - "`quant_scale_p` on the 950"
    - a `query_quant_mode` other than 0 and 3
    - key and value modes above 6
  sample: >-
    h(2, 4, 5, 16), h(2, 1, 7, 16), h(2, 1, 7, 16), num_query_heads=4, num_key_value_heads=1,
    input_layout="BNSD", return_softmax_lse=True, attention_out=h(2, 4, 5, 16),
    softmax_lse=f(2, 4, 5, 1)

- schema: >-
    _npu_fused_infer_attention_score_v2_get_max_workspace(Tensor query, Tensor key, Tensor value, *,
    Tensor? query_rope=None, Tensor? key_rope=None, Tensor? pse_shift=None, Tensor? atten_mask=None,
    SymInt[]? actual_seq_qlen=None, SymInt[]? actual_seq_kvlen=None, Tensor? block_table=None,
    Tensor? dequant_scale_query=None, Tensor? dequant_scale_key=None,
    Tensor? dequant_offset_key=None, Tensor? dequant_scale_value=None,
    Tensor? dequant_offset_value=None, Tensor? dequant_scale_key_rope=None,
    Tensor? quant_scale_out=None, Tensor? quant_offset_out=None, Tensor? quant_scale_p=None,
    Tensor? learnable_sink=None, int num_query_heads=1, int num_key_value_heads=0,
    float softmax_scale=1.0, int pre_tokens=2147483647, int next_tokens=2147483647,
    str input_layout="BSH", int sparse_mode=0, int block_size=0, int query_quant_mode=0,
    int key_quant_mode=0, int value_quant_mode=0, int inner_precise=0,
    bool return_softmax_lse=False, int? query_dtype=None, int? key_dtype=None,
    int? value_dtype=None, int? query_rope_dtype=None, int? key_rope_dtype=None,
    int? key_shared_prefix_dtype=None, int? value_shared_prefix_dtype=None,
    int? dequant_scale_query_dtype=None, int? dequant_scale_key_dtype=None,
    int? dequant_scale_value_dtype=None, int? dequant_scale_key_rope_dtype=None,
    int? out_dtype=None) -> Tensor
  doc: *workspace
  <<: *second_version
  function: fused_infer_attention_score_get_max_workspace
  gaps:
    - "`quant_scale_p` on the 950"
    - a `query_quant_mode` other than 0 and 3
    - key and value modes above 6
  sample:
    call: >-
      h(2, 4, 5, 16), h(2, 1, 7, 16), h(2, 1, 7, 16), num_query_heads=4, num_key_value_heads=1,
      input_layout="BNSD"
    results: shapes

- schema: >-
    _npu_fused_infer_attention_score_v2_infer_output(Tensor query, Tensor value, *,
    int? query_dtype=None, int? value_dtype=None, str input_layout="BSH",
    Tensor? quant_scale_out=None, Tensor? block_table=None, int num_query_heads=1,
    int num_key_value_heads=0, bool return_softmax_lse=False, Tensor? query_rope=None,
    int? out_dtype=None) -> (Tensor, Tensor)
  doc: *infer_output
  <<: *fused
  dtypes: {query: *any_query}
  limits: {query: *any_query_limit}
  rename: *shape_names
  function: fused_infer_attention_score_infer_output
  sample:
    call: >-
      h(2, 4, 5, 16), h(2, 1, 7, 16), num_query_heads=4, num_key_value_heads=1, input_layout="BNSD"
    results: shapes
