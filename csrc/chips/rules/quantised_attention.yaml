# Attention for inference with quantised inputs, fractal caches and tree masks.

- name: inference_attention_int8_query
  <<: &inference
    operators: [npu_prompt_flash_attention, npu_incre_flash_attention,
                npu_fused_infer_attention_score, npu_fused_infer_attention_score_v2]
    chips: [910A, 310P, A2, 310B, A3]
    code: ERR00100
    evidence: manual
    source: "manual: npu_prompt_flash_attention, npu_fused_infer_attention_score"
  says: an int8 query needs several tokens, and neither a packed layout nor a paged cache
  breaks: >-
    q = codes(1, 1, 32); s = positive(1); torch_npu.npu_fused_infer_attention_score(q, q, q,
    dequant_scale1=s, quant_scale1=s, dequant_scale2=s)
  keeps: >-
    q = codes(1, 2, 32); s = positive(1); torch_npu.npu_fused_infer_attention_score(q, q, q,
    dequant_scale1=s, quant_scale1=s, dequant_scale2=s)

- name: fused_attention_quantised_query
  <<: &fused
    <<: *inference
    operators: [npu_fused_infer_attention_score, npu_fused_infer_attention_score_v2]
    source: "manual: npu_fused_infer_attention_score_v2"
  operators: npu_fused_infer_attention_score_v2
  says: >-
    a quantised query needs rope inputs, a head size of 512 and query_quant_mode 3, and neither
    offsets nor a quantised output
  breaks: >-
    q = codes(1, 1, 128); r = h(1, 1, 64); s = positive(1);
    torch_npu.npu_fused_infer_attention_score_v2(q, q, q, query_rope=r, key_rope=r,
    dequant_scale_query=positive(1, 1, 1), query_quant_mode=3, dequant_scale_key=s,
    dequant_scale_value=s)
  keeps: >-
    q = codes(1, 1, 512); r = h(1, 1, 64); s = positive(1);
    torch_npu.npu_fused_infer_attention_score_v2(q, q, q, query_rope=r, key_rope=r,
    dequant_scale_query=positive(1, 1, 1), query_quant_mode=3, dequant_scale_key=s,
    dequant_scale_value=s)

- name: fused_attention_scale_modes
  <<: *fused
  says: >-
    key and value need one scale mode, which is 0 or 1 for several queries; decoding may also have 0
    for key with 1 for value
  breaks: >-
    k = codes(1, 4, 32); s = h(1); torch_npu.npu_fused_infer_attention_score(h(1, 2, 32), k, k,
    key_antiquant_scale=s, value_antiquant_scale=s, key_antiquant_mode=2, value_antiquant_mode=2)
  keeps: >-
    k = codes(1, 4, 32); s = h(1); torch_npu.npu_fused_infer_attention_score(h(1, 1, 32), k, k,
    key_antiquant_scale=s, value_antiquant_scale=s, key_antiquant_mode=2, value_antiquant_mode=2)

- name: fused_attention_token_scales
  <<: *fused
  says: scales and offsets for each token must be float32
  breaks: >-
    k = codes(1, 4, 32); s = h(1, 4); torch_npu.npu_fused_infer_attention_score(h(1, 1, 32), k, k,
    key_antiquant_scale=s, value_antiquant_scale=s, key_antiquant_mode=1, value_antiquant_mode=1)
  keeps: >-
    k = codes(1, 4, 32); s = f(1, 4); torch_npu.npu_fused_infer_attention_score(h(1, 1, 32), k, k,
    key_antiquant_scale=s, value_antiquant_scale=s, key_antiquant_mode=1, value_antiquant_mode=1)

- name: fused_attention_int4_cache
  <<: *fused
  says: >-
    an int4 cache needs a head size that is a multiple of 64, and no block_table, kv_padding_size or
    quantised output
  breaks: >-
    k = codes(1, 4, 4, dtype=int32); s = h(1); torch_npu.npu_fused_infer_attention_score(h(1, 1,
    32), k, k, key_antiquant_scale=s, value_antiquant_scale=s, key_antiquant_mode=0,
    value_antiquant_mode=0)
  keeps: >-
    k = codes(1, 4, 8, dtype=int32); s = h(1); torch_npu.npu_fused_infer_attention_score(h(1, 1,
    64), k, k, key_antiquant_scale=s, value_antiquant_scale=s, key_antiquant_mode=0,
    value_antiquant_mode=0)

- name: fused_attention_tree_mask
  <<: *fused
  says: >-
    sparse_mode 9 needs rope inputs or a five-dimensional int8 cache, and an output that is not
    quantised
  breaks: >-
    q = h(1, 2, 128); r = None; torch_npu.npu_fused_infer_attention_score_v2(q, q, q, query_rope=r,
    key_rope=r, sparse_mode=9, atten_mask=mask(1, 2, 2))
  keeps: >-
    q = h(1, 2, 128); r = h(1, 2, 64); torch_npu.npu_fused_infer_attention_score_v2(q, q, q,
    query_rope=r, key_rope=r, sparse_mode=9, atten_mask=mask(1, 2, 2))

- name: inference_attention_fractal_cache
  <<: *inference
  evidence: inferred
  says: a five-dimensional cache is documented only in int8, or for latent attention
  breaks: >-
    k = h(1, 1, 2, 16, 16); torch_npu.npu_fused_infer_attention_score(h(1, 1, 32), k, k,
    block_table=tensor([[0]], int32), block_size=16, actual_seq_lengths_kv=[4])
  keeps: >-
    k = h(1, 16, 32); torch_npu.npu_fused_infer_attention_score(h(1, 1, 32), k, k,
    block_table=tensor([[0]], int32), block_size=16, actual_seq_lengths_kv=[4])

- name: flash_attention_early_int8
  <<: *inference
  operators: npu_prompt_flash_attention
  chips: [910A, 310P, 310B]
  when: $query.is(kInt8)
  says: query cannot be int8
  breaks: >-
    q = codes(1, 2, 32); s = positive(1); torch_npu.npu_prompt_flash_attention(q, q, q,
    deq_scale1=s, quant_scale1=s, deq_scale2=s)
  keeps: q = h(1, 2, 32); s = positive(1); torch_npu.npu_prompt_flash_attention(q, q, q)
