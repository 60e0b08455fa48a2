# Attention for inference. Rules without a condition are applied in ops/npu/attention/.

- name: flash_attention_retired
  <<: &flash
    operators: [npu_prompt_flash_attention, npu_incre_flash_attention]
    code: ERR00100
    evidence: manual
    source: "manual: npu_prompt_flash_attention, npu_incre_flash_attention"
  chips: [950]
  when: true
  says: this operator is no longer supported on Ascend950
  fix: Use npu_fused_infer_attention_score.
  code: ERR01007
  evidence: source
  source: FlashAttentionKernelNpuOpApi.cpp
  breaks: q = h(1, 2, 16); torch_npu.npu_prompt_flash_attention(q, q, q)
  keeps: q = h(1, 2, 16); torch_npu.npu_fused_infer_attention_score(q, q, q)

- name: flash_attention_value_size
  <<: *flash
  says: value must have the head size of key
  breaks: q = h(1, 2, 32); torch_npu.npu_prompt_flash_attention(q, q, h(1, 2, 16))
  keeps: q = h(1, 2, 32); torch_npu.npu_prompt_flash_attention(q, q, h(1, 2, 32))

- name: flash_attention_early_shift
  <<: *flash
  chips: [910A, 310P, 310B]
  when: $pse_shift.given()
  says: pse_shift is not supported
  breaks: q = h(1, 2, 16); torch_npu.npu_prompt_flash_attention(q, q, q, pse_shift=h(1, 1, 2, 2))
  keeps: q = h(1, 2, 16); torch_npu.npu_prompt_flash_attention(q, q, q)

- name: flash_attention_early_quantisation
  <<: *flash
  chips: [910A, 310P, 310B]
  when: $quant_scale2.given()
  says: the output cannot be quantised
  breaks: q = h(1, 1, 32); torch_npu.npu_incre_flash_attention(q, q, q, quant_scale2=f(1))
  keeps: q = h(1, 1, 32); torch_npu.npu_incre_flash_attention(q, q, q)

- name: flash_attention_early_sizes
  <<: *flash
  chips: [910A, 310P, 310B]
  says: a call takes at most 128 prompts of 65535 tokens, or 256 decoding steps over 65536 keys
  breaks: q = h(129, 2, 16); torch_npu.npu_prompt_flash_attention(q, q, q)
  keeps: q = h(128, 2, 16); torch_npu.npu_prompt_flash_attention(q, q, q)

- name: prompt_attention_early_band
  <<: *flash
  operators: npu_prompt_flash_attention
  chips: [910A, 310P, 310B]
  when: >-
    ($sparse_mode != 0 && $sparse_mode != 10) || $pre_tokens != 2147483647 || ($next_tokens != 0 &&
    $next_tokens != 2147483647)
  says: sparse_mode and pre_tokens must keep their defaults, and next_tokens be 0 or 2147483647
  breaks: q = h(1, 2, 16); torch_npu.npu_prompt_flash_attention(q, q, q, next_tokens=1)
  keeps: q = h(1, 2, 16); torch_npu.npu_prompt_flash_attention(q, q, q, next_tokens=0)

- name: prompt_attention_early_lengths
  <<: *flash
  operators: npu_prompt_flash_attention
  chips: [910A, 310P, 310B]
  says: prompts with lengths or grouped heads are not supported
  breaks: q = h(1, 2, 16); torch_npu.npu_prompt_flash_attention(q, q, q, actual_seq_lengths=[1])
  keeps: q = h(1, 2, 16); torch_npu.npu_prompt_flash_attention(q, q, q)

- name: prompt_attention_width
  <<: *flash
  operators: npu_prompt_flash_attention
  says: in layouts BSH and BSND, all heads together must have fewer than 65535 features
  breaks: q = h(1, 2, 128 * 512); torch_npu.npu_prompt_flash_attention(q, q, q, num_heads=128)
  keeps: q = h(1, 2, 127 * 512); torch_npu.npu_prompt_flash_attention(q, q, q, num_heads=127)

- name: decoding_attention_lengths
  <<: *flash
  operators: npu_incre_flash_attention
  says: actual_seq_lengths must have one value, or exactly one for each sequence
  breaks: q = h(2, 1, 16); torch_npu.npu_incre_flash_attention(q, q, q, actual_seq_lengths=[1] * 3)
  keeps: q = h(2, 1, 16); torch_npu.npu_incre_flash_attention(q, q, q, actual_seq_lengths=[1] * 2)

- name: decoding_attention_scale_shape
  <<: *flash
  operators: npu_incre_flash_attention
  says: >-
    antiquant_scale and antiquant_offset must have shape [2, N, 1, D] in layout BNSD, [2, N, D] in
    BSND and [2, H] in BSH
  breaks: >-
    k = codes(1, 4, 32); torch_npu.npu_incre_flash_attention(h(1, 1, 32), k, k, antiquant_scale=h(2,
    1, 32))
  keeps: >-
    k = codes(1, 4, 32); torch_npu.npu_incre_flash_attention(h(1, 1, 32), k, k, antiquant_scale=h(2,
    32))

# The pages of the fused operators do not cover the 950, which runs a later kernel.
- name: inference_attention_heads
  <<: &inference
    operators: [npu_prompt_flash_attention, npu_incre_flash_attention,
                npu_fused_infer_attention_score, npu_fused_infer_attention_score_v2]
    chips: [910A, 310P, A2, 310B, A3]
    code: ERR00100
    evidence: manual
    source: "manual: npu_prompt_flash_attention, npu_fused_infer_attention_score"
  says: there may be at most 256 query heads, 64 for each key head, with a head size of at most 512
  breaks: q = h(1, 2, 528); torch_npu.npu_fused_infer_attention_score(q, q, q)
  keeps: q = h(1, 2, 512); torch_npu.npu_fused_infer_attention_score(q, q, q)

- name: inference_attention_batch
  <<: *inference
  says: >-
    a batch holds at most 65536 sequences, 4096 if they are packed, or 128 prompts whose head size
    is not a multiple of 16
  fix: Split the batch.
  breaks: q = h(129, 2, 8); torch_npu.npu_prompt_flash_attention(q, q, q)
  keeps: q = h(128, 2, 8); torch_npu.npu_prompt_flash_attention(q, q, q)

- name: inference_attention_tokens
  <<: *inference
  says: a sequence has at most 20971520 tokens, or 262144 keys in decoding
  breaks: >-
    k = torch.ones(1, 262145, 16, dtype=float16).npu(); torch_npu.npu_incre_flash_attention(h(1, 1,
    16), k, k)
  keeps: >-
    k = torch.ones(1, 64, 16, dtype=float16).npu(); torch_npu.npu_incre_flash_attention(h(1, 1, 16),
    k, k)

- name: inference_attention_needs_mask
  <<: *inference
  says: sparse_mode 2, 3 and 4 need an atten_mask of shape [2048, 2048]
  fix: Pass torch.ones(2048, 2048, dtype=torch.bool).triu(1).
  breaks: q = h(1, 2, 16); torch_npu.npu_fused_infer_attention_score(q, q, q, sparse_mode=3)
  keeps: q = h(1, 2, 16); torch_npu.npu_fused_infer_attention_score(q, q, q, sparse_mode=0)

- name: inference_attention_mask_rows
  <<: *inference
  says: >-
    atten_mask is documented only with a row for each query, rounded up to at most a multiple of 32
  evidence: inferred
  breaks: >-
    q = h(1, 2, 16); torch_npu.npu_fused_infer_attention_score(q, q, q, atten_mask=mask(33, 2))
  keeps: q = h(1, 2, 16); torch_npu.npu_fused_infer_attention_score(q, q, q, atten_mask=mask(32, 2))

- name: inference_attention_shift_head_size
  <<: *inference
  says: in decoding, pse_shift needs a head size that is a multiple of 16
  breaks: q = h(1, 1, 8); torch_npu.npu_incre_flash_attention(q, q, q, pse_shift=h(1, 1, 1, 1))
  keeps: q = h(1, 1, 16); torch_npu.npu_incre_flash_attention(q, q, q, pse_shift=h(1, 1, 1, 1))

- name: inference_attention_output_scale
  <<: *inference
  says: >-
    the output's scale must be float32 unless query is bfloat16, and its offset must have the
    scale's dtype and shape
  breaks: >-
    q = h(1, 2, 32); torch_npu.npu_fused_infer_attention_score(q, q, q, quant_scale2=f(1),
    quant_offset2=f(32))
  keeps: >-
    q = h(1, 2, 32); torch_npu.npu_fused_infer_attention_score(q, q, q, quant_scale2=f(1),
    quant_offset2=f(1))

- name: inference_attention_cache_layout
  <<: *inference
  says: >-
    in layouts BSH and BSND a paged cache must have shape [blocks, block_size, H], and H is at most
    65536 in any layout
  breaks: >-
    k = h(1, 1, 16, 16); torch_npu.npu_fused_infer_attention_score(h(1, 1, 16), k, k,
    block_table=tensor([[0]], int32), block_size=16, actual_seq_lengths_kv=[4])
  keeps: >-
    k = h(1, 16, 16); torch_npu.npu_fused_infer_attention_score(h(1, 1, 16), k, k,
    block_table=tensor([[0]], int32), block_size=16, actual_seq_lengths_kv=[4])

- name: inference_attention_block_multiple
  <<: *inference
  says: >-
    block_size must be a multiple of 16, of 32 for an int8 cache, and of 128 for prompts that are
    neither packed nor latent
  breaks: >-
    k = h(1, 64, 16); torch_npu.npu_fused_infer_attention_score(h(1, 2, 16), k, k,
    block_table=tensor([[0]], int32), block_size=64, actual_seq_lengths_kv=[4])
  keeps: >-
    k = h(1, 128, 16); torch_npu.npu_fused_infer_attention_score(h(1, 2, 16), k, k,
    block_table=tensor([[0]], int32), block_size=128, actual_seq_lengths_kv=[4])

- name: fused_attention_block_size
  <<: &fused
    operators: [npu_fused_infer_attention_score, npu_fused_infer_attention_score_v2]
    chips: [910A, 310P, A2, 310B, A3]
    code: ERR00100
    evidence: manual
    source: "manual: npu_fused_infer_attention_score, npu_fused_infer_attention_score_v2"
  says: block_size may be at most 512, or 1024 for packed or latent attention
  breaks: >-
    k = h(1, 528, 16); torch_npu.npu_fused_infer_attention_score(h(1, 1, 16), k, k,
    block_table=tensor([[0]], int32), block_size=528, actual_seq_lengths_kv=[4])
  keeps: >-
    k = h(1, 512, 16); torch_npu.npu_fused_infer_attention_score(h(1, 1, 16), k, k,
    block_table=tensor([[0]], int32), block_size=512, actual_seq_lengths_kv=[4])

- name: fused_attention_mask_rank
  <<: *fused
  says: >-
    atten_mask must have shape [1, Sq, Skv] or [B or 1, 1, Sq, Skv]; two dimensions do only without
    rope inputs, in layouts BSH, BSND, BNSD, BNSD_BSND and TND
  breaks: >-
    q = h(2, 3, 16); torch_npu.npu_fused_infer_attention_score(q, q, q, atten_mask=mask(2, 3, 3))
  keeps: >-
    q = h(2, 3, 16); torch_npu.npu_fused_infer_attention_score(q, q, q, atten_mask=mask(2, 1, 3, 3))

- name: fused_attention_mask_span
  <<: *fused
  says: atten_mask and pse_shift must cover all the keys that block_table can hold
  breaks: >-
    k = h(1, 16, 16); torch_npu.npu_fused_infer_attention_score(h(1, 1, 16), k, k,
    atten_mask=mask(1, 1, 1, 4), block_table=tensor([[0]], int32), block_size=16,
    actual_seq_lengths_kv=[4])
  keeps: >-
    k = h(1, 16, 16); torch_npu.npu_fused_infer_attention_score(h(1, 1, 16), k, k,
    atten_mask=mask(1, 1, 1, 16), block_table=tensor([[0]], int32), block_size=16,
    actual_seq_lengths_kv=[4])

- name: fused_attention_paged_mask_rank
  <<: *fused
  says: in paged decoding, atten_mask must not have shape [1, Skv]
  fix: Give the number of keys in actual_seq_lengths_kv instead.
  evidence: card
  source: https://github.com/vllm-project/vllm-ascend/issues/15503
  breaks: >-
    k = h(1, 16, 16); torch_npu.npu_fused_infer_attention_score(h(1, 1, 16), k, k,
    atten_mask=mask(1, 16), block_table=tensor([[0]], int32), block_size=16,
    actual_seq_lengths_kv=[4])
  keeps: >-
    k = h(1, 16, 16); torch_npu.npu_fused_infer_attention_score(h(1, 1, 16), k, k,
    atten_mask=mask(1, 1, 1, 16), block_table=tensor([[0]], int32), block_size=16,
    actual_seq_lengths_kv=[4])

- name: fused_attention_paged_mask_lost
  <<: *fused
  kind: defect
  says: >-
    in paged decoding, the card silently misreads an atten_mask of shape [1, 1, 1, Skv] past 512
    keys
  fix: Use actual_seq_lengths_kv, or a pse_shift of shape [1, N, 1, Skv].
  evidence: card
  source: https://github.com/vllm-project/vllm-ascend/issues/15503
  breaks: >-
    k = h(1, 128, 16); torch_npu.npu_fused_infer_attention_score(h(1, 1, 16), k, k,
    atten_mask=mask(1, 1, 1, 640), block_table=tensor([[0] * 5], int32), block_size=128,
    actual_seq_lengths_kv=[513])
  keeps: >-
    k = h(1, 128, 16); torch_npu.npu_fused_infer_attention_score(h(1, 1, 16), k, k,
    atten_mask=mask(1, 1, 1, 640), block_table=tensor([[0] * 5], int32), block_size=128,
    actual_seq_lengths_kv=[512])

- name: fused_attention_spare_queries
  <<: *fused
  says: in a packed layout, the queries' lengths must end at the number of tokens of query
  fix: Add a sequence that holds the padding, or slice the padding off.
  evidence: card
  source: https://github.com/vllm-project/vllm-ascend/issues/6076
  breaks: >-
    q = h(4, 1, 128); torch_npu.npu_fused_infer_attention_score(q, q, q, input_layout="TND",
    actual_seq_lengths=[3], actual_seq_lengths_kv=[4])
  keeps: >-
    q = h(4, 1, 128); torch_npu.npu_fused_infer_attention_score(q, q, q, input_layout="TND",
    actual_seq_lengths=[4], actual_seq_lengths_kv=[4])

- name: fused_attention_packed_head_size
  <<: *fused
  says: >-
    in a packed layout, the head sizes of key and value must both be 64, 128 or 192, or be 192 and
    128
  fix: Pad the heads with zeros, or use npu_fusion_attention.
  evidence: card
  source: https://github.com/vllm-project/vllm-ascend/pull/9632
  breaks: >-
    q = h(4, 1, 80); torch_npu.npu_fused_infer_attention_score(q, q, q, input_layout="TND",
    actual_seq_lengths=[4], actual_seq_lengths_kv=[4])
  keeps: >-
    q = h(4, 1, 64); torch_npu.npu_fused_infer_attention_score(q, q, q, input_layout="TND",
    actual_seq_lengths=[4], actual_seq_lengths_kv=[4])

# vllm-ascend passes a head size of 256 anywhere, and smaller ones with a mask or a paged cache.
- name: fused_attention_packed_head_size_lifted
  <<: *fused
  says: packed head sizes other than 64, 128 and 192 have failed on some releases of CANN
  evidence: inferred
  source: https://github.com/vllm-project/vllm-ascend/pull/9632
  breaks: >-
    q = h(4, 1, 256); torch_npu.npu_fused_infer_attention_score(q, q, q, input_layout="TND",
    actual_seq_lengths=[4], actual_seq_lengths_kv=[4])
  keeps: >-
    q = h(4, 1, 192); torch_npu.npu_fused_infer_attention_score(q, q, q, input_layout="TND",
    actual_seq_lengths=[4], actual_seq_lengths_kv=[4])

# The manual forbids it in one place, and gives it a smaller batch in another.
- name: fused_attention_unaligned_head_size
  <<: *fused
  says: a head size that is not a multiple of 16 may be refused
  fix: Pad the heads with zeros.
  evidence: inferred
  breaks: q = h(1, 2, 24); torch_npu.npu_fused_infer_attention_score(q, q, q)
  keeps: q = h(1, 2, 32); torch_npu.npu_fused_infer_attention_score(q, q, q)

- name: fused_attention_one_query_layout
  <<: *fused
  says: input_layout BNSD_BSND needs more than one query for each sequence
  fix: Use BNSD, whose output then has the same order in memory.
  breaks: >-
    q = h(1, 1, 1, 16); torch_npu.npu_fused_infer_attention_score(q, q, q, input_layout="BNSD_BSND")
  keeps: >-
    q = h(1, 1, 2, 16); torch_npu.npu_fused_infer_attention_score(q, q, q, input_layout="BNSD_BSND")

- name: fused_attention_unlisted_layout
  <<: *fused
  says: this input_layout is not documented for these inputs
  evidence: inferred
  breaks: >-
    q = h(1, 2, 16); torch_npu.npu_fused_infer_attention_score(q, q, q, input_layout="BSH_BNSD")
  keeps: q = h(1, 2, 16); torch_npu.npu_fused_infer_attention_score(q, q, q, input_layout="BSH")

- name: fused_attention_rope_sizes
  <<: *fused
  says: rope inputs must have a head size of 64, and query one of 128 or 512
  breaks: >-
    q = h(1, 2, 128); r = h(1, 2, 32); torch_npu.npu_fused_infer_attention_score(q, q, q,
    query_rope=r, key_rope=r)
  keeps: >-
    q = h(1, 2, 128); r = h(1, 2, 64); torch_npu.npu_fused_infer_attention_score(q, q, q,
    query_rope=r, key_rope=r)

- name: fused_attention_latent
  <<: *fused
  says: >-
    rope inputs with a head size of 512 need one key head, at most 128 query heads, and sparse_mode
    0, 3 or 4
  breaks: >-
    q = h(1, 1, 2 * 512); r = h(1, 1, 2 * 64); torch_npu.npu_fused_infer_attention_score(q, q, q,
    query_rope=r, key_rope=r, num_heads=2)
  keeps: >-
    q = h(1, 1, 1 * 512); r = h(1, 1, 1 * 64); torch_npu.npu_fused_infer_attention_score(q, q, q,
    query_rope=r, key_rope=r, num_heads=1)

- name: fused_attention_latent_heads
  <<: *fused
  says: >-
    with rope inputs and a head size of 512, older releases of CANN need a power of two of query
    heads
  fix: Pad the query heads.
  evidence: inferred
  source: https://github.com/vllm-project/vllm-ascend/pull/15882
  breaks: >-
    k = h(1, 1, 512); torch_npu.npu_fused_infer_attention_score(h(1, 1, 3 * 512), k, k,
    query_rope=h(1, 1, 3 * 64), key_rope=h(1, 1, 64), num_heads=3, num_key_value_heads=1)
  keeps: >-
    k = h(1, 1, 512); torch_npu.npu_fused_infer_attention_score(h(1, 1, 4 * 512), k, k,
    query_rope=h(1, 1, 4 * 64), key_rope=h(1, 1, 64), num_heads=4, num_key_value_heads=1)

- name: fused_attention_shift_use
  <<: *fused
  says: pse_shift is not supported in a packed layout or with rope inputs
  breaks: >-
    q = h(4, 1, 128); torch_npu.npu_fused_infer_attention_score(q, q, q, pse_shift=h(1, 1, 4, 4),
    input_layout="TND", actual_seq_lengths=[4], actual_seq_lengths_kv=[4])
  keeps: >-
    q = h(4, 1, 128); torch_npu.npu_fused_infer_attention_score(q, q, q, input_layout="TND",
    actual_seq_lengths=[4], actual_seq_lengths_kv=[4])

- name: fused_attention_sink_use
  <<: *fused
  operators: npu_fused_infer_attention_score_v2
  says: >-
    learnable_sink needs a packed layout, values with a head size of at most 128, and no
    quantisation
  breaks: >-
    q = f(1, 4, 128, dtype=bfloat16); torch_npu.npu_fused_infer_attention_score_v2(q, q, q,
    learnable_sink=f(1, dtype=bfloat16))
  keeps: >-
    q = f(4, 1, 128, dtype=bfloat16); torch_npu.npu_fused_infer_attention_score_v2(q, q, q,
    learnable_sink=f(1, dtype=bfloat16), input_layout="TND", actual_seq_qlen=[4],
    actual_seq_kvlen=[4])

- name: fused_attention_paired_scales
  <<: *fused
  says: key and value must both have a scale or neither, and likewise an offset
  breaks: >-
    k = codes(1, 4, 32); s = h(1); torch_npu.npu_fused_infer_attention_score(h(1, 1, 32), k, k,
    key_antiquant_scale=s, value_antiquant_scale=s, key_antiquant_offset=s,
    value_antiquant_offset=None)
  keeps: >-
    k = codes(1, 4, 32); s = h(1); torch_npu.npu_fused_infer_attention_score(h(1, 1, 32), k, k,
    key_antiquant_scale=s, value_antiquant_scale=s, key_antiquant_offset=s,
    value_antiquant_offset=s)

- name: fused_attention_strided_keys
  <<: *fused
  chips: [910A, 310P, A2, 310B, A3, 950]
  says: with rope inputs and packed keys, key, value and key_rope must be contiguous
  fix: Call contiguous() on them.
  evidence: card
  source: https://github.com/sgl-project/sglang/pull/34936
  breaks: >-
    q = h(4, 1, 128); r = h(4, 1, 64); torch_npu.npu_fused_infer_attention_score(q, q, h(4, 1,
    256)[..., :128], query_rope=r, key_rope=r, input_layout="TND", actual_seq_lengths=[4],
    actual_seq_lengths_kv=[4])
  keeps: >-
    q = h(4, 1, 128); r = h(4, 1, 64); torch_npu.npu_fused_infer_attention_score(q, q, h(4, 1,
    128)[..., :128], query_rope=r, key_rope=r, input_layout="TND", actual_seq_lengths=[4],
    actual_seq_lengths_kv=[4])

# vllm-ascend copies them for language models, but not for vision encoders.
- name: fused_attention_other_strided_keys
  <<: *fused
  chips: [910A, 310P, A2, 310B, A3, 950]
  says: from CANN 9.1 on, a key, value or key_rope that is not contiguous may be refused
  fix: Call contiguous() on it.
  evidence: inferred
  source: https://github.com/vllm-project/vllm-ascend/pull/13456
  breaks: q = h(1, 2, 16); torch_npu.npu_fused_infer_attention_score(q, q, h(1, 2, 32)[..., :16])
  keeps: q = h(1, 2, 16); torch_npu.npu_fused_infer_attention_score(q, q, h(1, 2, 16)[..., :16])
