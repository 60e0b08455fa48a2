# ATB's attentions. All share one struct. Lengths are tensors in some, and lists in others.

# Decoding, and chunks of prompts, over a paged cache.

- schema: >-
    atb::_npu_paged_attention(Tensor query, Tensor key_cache, Tensor value_cache, int num_kv_heads,
    int num_heads, float scale_value, Tensor block_table, Tensor context_lens, Tensor(a!) out, *,
    Tensor? workspace=None) -> ()
  doc: >-
    Attention of one query for each sequence, over caches of shape [blocks, block_size, heads,
    head size]. On the 310P and 910A they are [blocks, heads * head size / 16, block_size, 16], in
    FRACTAL_NZ. Rows of out after the last sequence are left as they are.
  <<: &paged
    <<: &atb
      source: _atb_api_docs.py, and the callers in vllm-ascend
      evidence: inferred
      chips: [910A, 310P, A2, A3]
      feature: ATB's attention
      generations: [aclnn]
      format_aware: true
      arguments: Atb
      limits: &halves
        query: &half {dtype: halves, evidence: manual, source: _atb_api_docs.py}
    dtypes: &paged_dtypes
      <<: &cached_dtypes
        query: floats
        key_cache: floats
        value_cache: floats
        block_table: int32
        out: floats
      context_lens: int32
    on_cpu: [context_lens]
    rename: &paged_names
      <<: &cache_names {key_cache: key, value_cache: value, scale_value: scale}
      context_lens: key_lens
  tuning_only: [workspace]
  sample: &decoding >-
    h(2, 4, 32), h(5, 16, 1, 32), h(5, 16, 1, 32), 1, 4, 0.2, integers(0, 5, 2, 3, dtype=int32),
    tensor([40, 9], int32), h(2, 4, 32)

- schema: >-
    atb::_npu_paged_attention_get_workspace(Tensor query, Tensor key_cache, Tensor value_cache,
    int num_kv_heads, int num_heads, float scale_value, Tensor block_table, Tensor context_lens,
    Tensor(a!) out) -> Tensor
  doc: &workspace Checks the call's shapes, and returns its workspace, which is empty.
  <<: *paged
  composite: true
  sample: {call: *decoding, results: shapes}

- schema: >-
    atb::_npu_paged_attention_v2.out(Tensor query, Tensor key_cache, Tensor block_table,
    SymInt[] context_lens, *, Tensor? value_cache=None, Tensor? mask=None, int num_kv_heads=0,
    int num_heads=0, float scale_value=1.0, int mask_type=0, Tensor? workspace=None,
    Tensor(a!) out) -> Tensor(a!)
  doc: >-
    _npu_paged_attention with lengths in a list. With mask_type 2, mask is added to each head's
    scores. With 0 it is unused.
  <<: &paged_v2
    <<: *atb
    dtypes: {<<: *cached_dtypes, mask: floats}
    choices: {mask_type: [0, 2]}
    rename: {<<: *cache_names, context_lens: key_list}
  tuning_only: [workspace]
  function: paged_attention
  sample: &decoding_v2 >-
    h(2, 4, 32), h(5, 16, 1, 32), integers(0, 5, 2, 3, dtype=int32), [40, 9],
    value_cache=h(5, 16, 1, 32), mask=h(2, 4, 1, 40), num_kv_heads=1, num_heads=4, mask_type=2,
    out=h(2, 4, 32)

- schema: >-
    atb::_npu_paged_attention_v2_get_workspace(Tensor query, Tensor key_cache, Tensor block_table,
    SymInt[] context_lens, *, Tensor? value_cache=None, Tensor? mask=None, int num_kv_heads=0,
    int num_heads=0, float scale_value=1.0, int mask_type=0, Tensor(a!) out) -> Tensor
  doc: *workspace
  <<: *paged_v2
  composite: true
  function: paged_attention_get_workspace
  sample: {call: *decoding_v2, results: shapes}

- schema: >-
    atb::_npu_paged_attention_mla(Tensor query, Tensor key_cache, int num_kv_heads, int num_heads,
    float scale_value, Tensor block_table, Tensor context_lens, int mla_vheadsize,
    Tensor(a!) out) -> ()
  doc: _npu_paged_attention whose values are the first mla_vheadsize features of the keys.
  <<: *paged
  chips: [A2, A3]
  feature: ATB's latent and quantised attention
  dtypes: {query: floats, key_cache: floats, block_table: int32, context_lens: int32, out: floats}
  rename: {key_cache: key, scale_value: scale, context_lens: key_lens}
  sample: >-
    h(2, 4, 32), h(5, 16, 1, 32), 1, 4, 0.2, integers(0, 5, 2, 3, dtype=int32),
    tensor([40, 9], int32), 24, h(2, 4, 24)

- schema: >-
    atb::_npu_paged_attention_quant(Tensor query, Tensor key_cache, Tensor value_cache,
    int num_kv_heads, int num_heads, float scale_value, Tensor block_table, Tensor context_lens,
    int quant_type, int outdata_type, Tensor k_descale, Tensor v_descale, Tensor(a!) out) -> ()
  doc: >-
    _npu_paged_attention of int8 queries, keys and values (quant_type 3; the others are gaps). Each
    query head's scores are multiplied by k_descale, and its output by v_descale. The card also
    rounds the probabilities to int8, and Foothill does not. outdata_type is 1 for float16, or 27
    for bfloat16.
  <<: *paged
  chips: [A2, A3]
  feature: ATB's latent and quantised attention
  dtypes: {block_table: int32, context_lens: int32}
  choices: {outdata_type: [1, 27]}
  limits: {}
  rename: {<<: *paged_names, k_descale: score_scale, v_descale: output_scale}
  gaps: [any `quant_type` but 3]
  sample: >-
    codes(2, 4, 32), codes(5, 16, 1, 32), codes(5, 16, 1, 32), 1, 4, 0.01,
    integers(0, 5, 2, 3, dtype=int32), tensor([40, 9], int32), 3, 1, positive(4), positive(4),
    h(2, 4, 32)

- schema: >-
    atb::_npu_paged_attention_splitfuse(Tensor query, Tensor key_cache, Tensor value_cache,
    Tensor block_table, Tensor context_lens, Tensor mask, Tensor seq_len, int num_kv_heads,
    int num_heads, float scale_value, Tensor(a!) out) -> ()
  doc: >-
    _npu_paged_attention with seq_len queries for each sequence. mask is [tokens, keys], and is
    added to the scores.
  <<: &chunks
    <<: *atb
    dtypes: {<<: *paged_dtypes, mask: floats, seq_len: int32}
    on_cpu: [context_lens, seq_len]
    rename: &chunk_names {<<: *paged_names, seq_len: query_lens}
  sample:
    call: >-
      h(7, 4, 48), h(5, 3, 32, 16), h(5, 3, 32, 16), integers(0, 5, 2, 6, dtype=int32),
      tensor([40, 9], int32), h(1, 3, 16, 16), tensor([1, 6], int32), 1, 4, 0.2, h(7, 4, 48)
    chip: 310P
    lenient: true  # A sample's tensors are all in ND.

- schema: >-
    atb::_npu_paged_attention_splitfuse_v2(Tensor query, Tensor key_cache, Tensor value_cache,
    Tensor block_table, Tensor context_lens, Tensor mask, Tensor seq_len, int num_kv_heads,
    int num_heads, float scale_value, *, int? mask_type=5, Tensor(a!) out) -> ()
  doc: The same, made causal by a compressed mask, which is a square that is nonzero above its diagonal.
  <<: *chunks
  choices: {mask_type: [5]}
  tuning_only: [mask_type]
  sample: >-
    h(7, 4, 32), h(5, 16, 1, 32), h(5, 16, 1, 32), integers(0, 5, 2, 3, dtype=int32),
    tensor([40, 9], int32), h(8, 8).triu(1), tensor([1, 6], int32), 1, 4, 0.2, out=h(7, 4, 32)

# Prompts.

- schema: >-
    atb::_npu_flash_attention(Tensor query, Tensor key, Tensor value, Tensor mask, Tensor seq_len,
    float scale_value, int num_heads, int num_kv_heads, Tensor(a!) out) -> ()
  doc: >-
    Attention within each of the sequences that lie end to end in [tokens, heads, head size]. A
    float16 mask is added to the scores. A bfloat16 one hides the keys where it is 1.
  <<: &masked_prompts
    <<: &prompts
      <<: *atb
      dtypes: &prompt_dtypes
        <<: &packed_dtypes {query: floats, key: floats, value: floats, out: floats}
        seq_len: int32
      on_cpu: [seq_len]
      rename: {seq_len: query_lens, scale_value: scale}
    dtypes: {<<: *prompt_dtypes, mask: floats}
  sample: h(7, 4, 16), h(7, 1, 16), h(7, 1, 16), h(8, 8), tensor([2, 5], int32), 0.2, 4, 1, h(7, 4, 16)

- schema: >-
    atb::_npu_flash_attention_v3(Tensor query, Tensor key, Tensor value, Tensor mask,
    Tensor seq_len, float scale_value, int num_heads, int num_kv_heads, *, int? mask_type=3,
    Tensor(a!) out) -> ()
  doc: The same, made causal by a compressed mask. One of zeros hides nothing.
  <<: *masked_prompts
  choices: {mask_type: [3]}
  tuning_only: [mask_type]
  sample: >-
    h(7, 4, 16), h(7, 1, 16), h(7, 1, 16), h(8, 8).triu(1), tensor([2, 5], int32), 0.2, 4, 1,
    out=h(7, 4, 16)

- schema: >-
    atb::_npu_flash_attention_unpad(Tensor query, Tensor key, Tensor value, Tensor seq_len,
    float scale_value, int num_heads, int num_kv_heads, Tensor(a!) out) -> ()
  doc: _npu_flash_attention without a mask.
  <<: *prompts
  sample: h(7, 4, 16), h(7, 1, 16), h(7, 1, 16), tensor([2, 5], int32), 0.2, 4, 1, h(7, 4, 16)

- schema: >-
    atb::_npu_flash_attention_unpad_v2(Tensor query, Tensor key, Tensor value, Tensor seq_len,
    float scale_value, int num_heads, int num_kv_heads, *, int? kernel_type=0,
    Tensor(a!) out) -> ()
  doc: The same. With kernel_type 2 the card approximates the exponential, and Foothill does not.
  <<: *prompts
  choices: {kernel_type: [0, 2]}
  tuning_only: [kernel_type]
  function: flash_attention_unpad
  sample: h(7, 4, 16), h(7, 1, 16), h(7, 1, 16), tensor([2, 5], int32), 0.2, 4, 1, out=h(7, 4, 16)

- schema: >-
    atb::_npu_flash_attention_v2.out(Tensor query, Tensor key, Tensor value, SymInt[] seq_len, *,
    Tensor? mask=None, Tensor? slopes=None, int kernel_type=0, int mask_type=2,
    float scale_value=1, int num_heads=0, int num_kv_heads=0, Tensor(a!) out) -> Tensor(a!)
  doc: >-
    _npu_flash_attention (mask_type 1), or with a mask that is added to each head's scores (2).
    Types 4 and 6 are causal ALiBi, in which scores fall by slopes times the key's distance, and 5
    takes the root of that distance. Their mask is a fixed pattern, of which only the shape is read.
  <<: *atb
  dtypes: {<<: *packed_dtypes, mask: floats, slopes: floats}
  choices: {mask_type: [0, 1, 2, 3, 4, 5, 6], kernel_type: [0, 1]}
  tuning_only: [kernel_type]
  rename: {seq_len: query_list, scale_value: scale}
  sample: >-
    h(7, 4, 16), h(7, 1, 16), h(7, 1, 16), [2, 5], mask=h(4, 5, 128), slopes=positive(4),
    mask_type=4, num_heads=4, num_kv_heads=1, out=h(7, 4, 16)

# Prompts whose first keys were in the cache already.

- schema: >-
    atb::_npu_flash_attention_qlens(Tensor query, Tensor key_cache, Tensor value_cache,
    Tensor block_table, Tensor mask, Tensor seq_len, Tensor context_lens, int num_kv_heads,
    int num_heads, float scale_value, Tensor(a!) out) -> ()
  doc: >-
    Causal attention of the last seq_len of context_lens tokens, over a paged cache. mask is a
    compressed one.
  <<: *chunks
  chips: [A2, A3]
  feature: ATB's attention after a prefix
  sample: >-
    h(7, 4, 16), h(5, 128, 1, 16), h(5, 128, 1, 16), integers(0, 5, 2, 3, dtype=int32),
    h(8, 8).triu(1), tensor([1, 6], int32), tensor([129, 6], int32), 1, 4, 0.2, h(7, 4, 16)

- schema: >-
    atb::_npu_flash_attention_prefix_v2.out(Tensor query, Tensor key_cache, Tensor value_cache,
    Tensor block_table, Tensor mask, SymInt[] seq_len, SymInt[] context_lens, *,
    Tensor? slopes=None, int kernel_type=1, int mask_type=3, int num_kv_heads=0, int num_heads=0,
    float scale_value=1, Tensor(a!) out) -> Tensor(a!)
  doc: The same (mask_type 3), or with the ALiBi of _npu_flash_attention_v2 (4 and 5).
  <<: *atb
  chips: [A2, A3]
  feature: ATB's attention after a prefix
  dtypes: {<<: *cached_dtypes, mask: floats, slopes: float32}
  choices: {mask_type: [3, 4, 5]}
  limits:
    <<: *halves
    kernel_type: {value: 1, <<: &documented {evidence: manual, source: _atb_api_docs.py}}
  tuning_only: [kernel_type]
  rename: {<<: *cache_names, seq_len: query_list, context_lens: key_list}
  sample: >-
    h(7, 4, 16), h(5, 128, 1, 16), h(5, 128, 1, 16), integers(0, 5, 2, 3, dtype=int32),
    h(4, 6, 128), [1, 6], [129, 6], slopes=positive(4), mask_type=5, num_kv_heads=1, num_heads=4,
    out=h(7, 4, 16)

- schema: >-
    atb::npu_self_attention_prefix_encoder(Tensor query, Tensor key, Tensor value,
    Tensor block_tables, SymInt[] seqlen, SymInt[] kv_seqlen, int q_headnum, float qk_scale,
    int kv_headnum, *, Tensor? mask=None, Tensor? slopes=None, str? mask_type=None) -> Tensor
  doc: _npu_flash_attention_prefix_v2, which by default is causal and uses no mask.
  <<: *atb
  chips: [A2, A3]
  feature: ATB's attention after a prefix
  dtypes:
    {query: floats, key: floats, value: floats, block_tables: int32, mask: floats, slopes: float32}
  choices:
    mask_type: [mask_type_causal_mask, mask_type_norm_compress, mask_type_alibi_compress,
                mask_type_alibi_compress_sort]
  rename:
    <<: &head_names
      block_tables: block_table
      q_headnum: num_heads
      kv_headnum: num_kv_heads
      qk_scale: scale
      mask_type: mask_name
    seqlen: query_list
    kv_seqlen: key_list
  sample: >-
    h(7, 4, 16), h(5, 128, 1, 16), h(5, 128, 1, 16), integers(0, 5, 2, 3, dtype=int32), [1, 6],
    [129, 6], 4, 0.2, 1

- schema: >-
    atb::npu_self_attention_prefix_encoder.out(Tensor query, Tensor key, Tensor value,
    Tensor block_tables, SymInt[] seqlen, SymInt[] kv_seqlen, int q_headnum, float qk_scale,
    int kv_headnum, *, Tensor? mask=None, Tensor? slopes=None, str? mask_type=None,
    Tensor(a!) output) -> Tensor(a!)
  form_of: atb::npu_self_attention_prefix_encoder
  sample: >-
    h(7, 4, 16), h(5, 128, 1, 16), h(5, 128, 1, 16), integers(0, 5, 2, 3, dtype=int32), [1, 6],
    [129, 6], 4, 0.2, 1, output=h(7, 4, 16)

# Multi-head latent attention.

- schema: >-
    atb::npu_multi_head_latent_attention(Tensor q_nope, Tensor q_rope, Tensor ctkv, Tensor k_rope,
    Tensor block_tables, SymInt[] context_lens, int q_headnum, float qk_scale, int kv_headnum, *,
    Tensor? mask=None, SymInt[]? qseqlen=None, Tensor? qk_descale=None, Tensor? pv_descale=None,
    str? mask_type=None, str? calc_type=None, str? cache_mode=None) -> Tensor
  doc: >-
    Decoding over a paged cache of latents, which are both keys and values. Scores are
    qk_scale * (q_nope . ctkv + q_rope . k_rope). In the two nzcache modes the caches are
    [blocks, head size / width, block_size, width], with a width of 16, or 32 for int8. With int8,
    each head's first product is multiplied by qk_descale, and its output by pv_descale. A mask_type
    that uses mask is a gap.
  <<: &latent
    <<: *atb
    chips: [A2, A3]
    feature: ATB's latent and quantised attention
    dtypes: &latent_dtypes
      q_nope: [floats, int8]
      q_rope: floats
      ctkv: [floats, int8]
      k_rope: floats
      block_tables: int32
      qk_descale: float32
      pv_descale: float32
    choices:
      mask_type: [undefined, mask_type_spec, mask_type_free]
      calc_type: [calc_type_undefined, calc_type_spec, calc_type_ring]
      cache_mode: [krope_ctkv, int8_nzcache, nzcache]
    limits:
      q_nope: {size: {dims: [-1], min: 512, max: 512}, <<: *documented}
      q_rope: &rope_limits
        - *half
        - {size: {dims: [-1], min: 64, max: 64}, <<: *documented}
    rename: &latent_names
      <<: *head_names
      q_nope: query
      q_rope: query_rope
      ctkv: key
      k_rope: key_rope
      context_lens: key_list
      qseqlen: query_list
      qk_descale: score_scale
      pv_descale: output_scale
  gaps: [any `mask_type` but undefined]
  sample:
    - >-
      h(2, 4, 512), h(2, 4, 64), h(3, 16, 1, 512), h(3, 16, 1, 64),
      integers(0, 3, 2, 5, dtype=int32), [20, 9], 4, 0.05, 1
    - >-
      codes(2, 5, 512), h(2, 5, 64), codes(3, 16, 8, 32), h(3, 4, 8, 16),
      integers(0, 3, 2, 6, dtype=int32), [20, 9], 5, 0.002, 1, qk_descale=positive(5),
      pv_descale=positive(5), cache_mode="int8_nzcache"

- schema: >-
    atb::npu_multi_head_latent_attention.out(Tensor q_nope, Tensor q_rope, Tensor ctkv,
    Tensor k_rope, Tensor block_tables, SymInt[] context_lens, int q_headnum, float qk_scale,
    int kv_headnum, *, Tensor? mask=None, SymInt[]? qseqlen=None, Tensor? qk_descale=None,
    Tensor? pv_descale=None, str? mask_type=None, str? calc_type=None, str? cache_mode=None,
    Tensor(a!) output) -> Tensor(a!)
  form_of: atb::npu_multi_head_latent_attention
  sample: >-
    h(2, 4, 512), h(2, 4, 64), h(3, 16, 1, 512), h(3, 16, 1, 64), integers(0, 3, 2, 5, dtype=int32),
    [20, 9], 4, 0.05, 1, output=h(2, 4, 512)

- schema: >-
    atb::npu_multi_head_latent_attention.lse(Tensor q_nope, Tensor q_rope, Tensor ctkv,
    Tensor k_rope, Tensor block_tables, SymInt[] context_lens, int q_headnum, float qk_scale,
    int kv_headnum, bool return_lse, *, Tensor? mask=None, SymInt[]? qseqlen=None,
    Tensor? qk_descale=None, Tensor? pv_descale=None, str? mask_type=None, str? calc_type=None,
    str? cache_mode=None, Tensor? workspace=None) -> (Tensor, Tensor)
  doc: The same, and each row's log-sum-exp, which is None without return_lse and calc_type_ring.
  <<: *latent
  tuning_only: [workspace]
  gaps: [any `mask_type` but undefined]
  sample: &latent_lse >-
    h(2, 4, 512), h(2, 4, 64), h(3, 16, 1, 512), h(3, 16, 1, 64), integers(0, 3, 2, 5, dtype=int32),
    [20, 9], 4, 0.05, 1, True, calc_type="calc_type_ring"

- schema: >-
    atb::npu_multi_head_latent_attention.lse_out(Tensor q_nope, Tensor q_rope, Tensor ctkv,
    Tensor k_rope, Tensor block_tables, SymInt[] context_lens, int q_headnum, float qk_scale,
    int kv_headnum, bool return_lse, *, Tensor? mask=None, SymInt[]? qseqlen=None,
    Tensor? qk_descale=None, Tensor? pv_descale=None, str? mask_type=None, str? calc_type=None,
    str? cache_mode=None, Tensor? workspace=None, Tensor(a!) output, Tensor(b!) lse)
    -> (Tensor(a!), Tensor(b!))
  doc: The same, into given tensors. lse is written only with calc_type_ring.
  <<: *latent
  dtypes: {<<: *latent_dtypes, lse: floats}
  tuning_only: [workspace]
  rename: {<<: *latent_names, output: out}
  gaps: [any `mask_type` but undefined]
  sample: >-
    h(2, 4, 512), h(2, 4, 64), h(3, 16, 1, 512), h(3, 16, 1, 64), integers(0, 3, 2, 5, dtype=int32),
    [20, 9], 4, 0.05, 1, True, calc_type="calc_type_ring", output=h(2, 4, 512), lse=f(2, 4, 1)

- schema: >-
    atb::_npu_multi_head_latent_attention_get_workspace.lse(Tensor q_nope, Tensor q_rope,
    Tensor ctkv, Tensor k_rope, Tensor block_tables, SymInt[] context_lens, int q_headnum,
    float qk_scale, int kv_headnum, bool return_lse, *, Tensor? mask=None, SymInt[]? qseqlen=None,
    Tensor? qk_descale=None, Tensor? pv_descale=None, str? mask_type=None, str? calc_type=None,
    str? cache_mode=None) -> Tensor
  doc: *workspace
  <<: *latent
  composite: true
  gaps: [any `mask_type` but undefined]
  sample: {call: *latent_lse, results: shapes}

- schema: >-
    atb::npu_ring_mla(Tensor q_nope, Tensor q_rope, Tensor k_nope, Tensor k_rope, Tensor value,
    Tensor mask, Tensor seqlen, int head_num, int kv_head_num, *, Tensor? pre_out=None,
    Tensor? prev_lse=None, float qk_scale=1, str? kernel_type=None, str? mask_type=None,
    str? input_layout=None, str? calc_type=None) -> (Tensor, Tensor)
  doc: >-
    Attention over packed sequences with rotary features apart, and its log-sum-exp as [heads,
    tokens]. seqlen is [batch], or [2, batch] for queries and keys. calc_type_default merges the
    result with pre_out and prev_lse. With mask_type_triu, a compressed mask makes query i see the
    keys up to i.
  <<: &ring
    <<: *atb
    source: _atb_api_docs.py
    evidence: manual
    chips: [A2, A3]
    feature: npu_ring_mla
    dtypes: &ring_dtypes
      q_nope: floats
      q_rope: floats
      k_nope: floats
      k_rope: floats
      value: floats
      mask: floats
      seqlen: int32
      pre_out: floats
      prev_lse: float32
    choices:
      kernel_type: [kernel_type_default, kernel_type_high_precision]
      mask_type: [no_mask, mask_type_triu]
      input_layout: [type_bsnd]
      calc_type: [calc_type_default, calc_type_first_ring]
    limits:
      q_nope: &ring_head {size: {dims: [-1], min: 128, max: 128}}
      value: *ring_head
      q_rope: *rope_limits
    on_cpu: [seqlen]
    tuning_only: [kernel_type, input_layout]
    rename: &ring_names
      q_nope: query
      q_rope: query_rope
      k_nope: key
      k_rope: key_rope
      seqlen: query_lens
      head_num: num_heads
      kv_head_num: num_kv_heads
      qk_scale: scale
      mask_type: mask_name
  sample:
    call: >-
      h(5, 4, 128), h(5, 4, 64), h(7, 1, 128), h(7, 1, 64), h(7, 1, 128), h(8, 8).triu(1),
      tensor([[2, 3], [3, 4]], int32), 4, 1, pre_out=h(5, 4, 128), prev_lse=f(4, 5), qk_scale=0.1,
      mask_type="mask_type_triu", calc_type="calc_type_default"
    lenient: true  # A sample's tensors are all on the device.

- schema: >-
    atb::npu_ring_mla.out(Tensor q_nope, Tensor q_rope, Tensor k_nope, Tensor k_rope, Tensor value,
    Tensor mask, Tensor seqlen, int head_num, int kv_head_num, *, Tensor? pre_out=None,
    Tensor? prev_lse=None, float qk_scale=1, str? kernel_type=None, str? mask_type=None,
    str? input_layout=None, str? calc_type=None, Tensor(a!) output, Tensor(b!) softmax_lse)
    -> (Tensor(a!), Tensor(b!))
  doc: The same, into given tensors, which may be pre_out and prev_lse.
  <<: *ring
  dtypes: {<<: *ring_dtypes, softmax_lse: float32}
  rename: {<<: *ring_names, output: out, softmax_lse: lse}
  sample:
    call: >-
      h(5, 4, 128), h(5, 4, 64), h(5, 1, 128), h(5, 1, 64), h(5, 1, 128), h(8, 8),
      tensor([2, 3], int32), 4, 1, qk_scale=0.1, output=h(5, 4, 128), softmax_lse=f(4, 5)
    lenient: true
