# Paged caches and the operators that prepare rows for them.

- name: tiles_need_nz
  operators: [_npu_reshape_and_cache, npu_gather_pa_kv_cache, npu_paged_cache_load]
  says: the card takes a cache for tiles only if it is in FRACTAL_NZ
  fix: Set torch.npu.config.allow_internal_format, and cast the caches with npu_format_cast.
  evidence: inferred
  source: ReshapeAndCachAtb.cpp, GatherPaKvCacheKernelNpuOpApi.cpp
  breaks: >-
    c = h(2, 2, 4, 16); torch_npu.npu_gather_pa_kv_cache(c, c, tensor([[1]], int32),
    tensor([1], int32), h(1, 1, 32), h(1, 1, 32))
  keeps: >-
    c = h(2, 4, 1, 32); torch_npu.npu_gather_pa_kv_cache(c, c, tensor([[1]], int32),
    tensor([1], int32), h(1, 1, 32), h(1, 1, 32))

- name: mrope_alignment
  <<: &mrope
    operators: npu_mrope
    code: ERR00100
    evidence: manual
    source: "manual: npu_mrope"
  when: >-
    $head_size.integer() % ($query.is(kHalves) ? 32 : 16) != 0 ||
    $cos_sin_cache.size(-1) % ($query.is(kHalves) ? 32 : 16) != 0
  says: head_size and the width of cos_sin_cache must be multiples of 32, or of 16 in float32
  fix: Use npu_rotary_mul.
  breaks: torch_npu.npu_mrope(tensor([0]), h(1, 48), h(1, 48), h(2, 48), 48)
  keeps: torch_npu.npu_mrope(tensor([0]), f(1, 48), f(1, 48), f(2, 48), 48)

- name: mrope_one_dtype
  <<: *mrope
  when: $key.dtype != $query.dtype || $cos_sin_cache.dtype != $query.dtype
  says: query, key and cos_sin_cache must have one dtype
  fix: Cast cos_sin_cache to the dtype of query.
  breaks: torch_npu.npu_mrope(tensor([0]), h(1, 32), h(1, 32), f(2, 32), 32)
  keeps: torch_npu.npu_mrope(tensor([0]), h(1, 32), h(1, 32), h(2, 32), 32)

- name: kv_norm_rope_sizes
  <<: &kv_norm_rope
    operators: [npu_kv_rmsnorm_rope_cache, npu_kv_rmsnorm_rope_cache_v2]
    chips: [A2, A3]
    code: ERR00100
    evidence: manual
    source: "manual: npu_kv_rmsnorm_rope_cache"
  when: >-
    !$v.given() && $kv.dim() == 4 &&
    ($kv.size(1) != 1 || $gamma.numel() != 512 || $cos.size(-1) != 64)
  says: kv must have one head, of 512 channels to normalise and 64 to rotate
  fix: Use npu_rms_norm, npu_interleave_rope and npu_scatter_pa_kv_cache.
  breaks: >-
    c = h(1, 1, 1, 64); torch_npu.npu_kv_rmsnorm_rope_cache(h(1, 1, 1, 320), h(256), c, c,
    tensor([[0]]), h(1, 1, 2, 64), h(1, 1, 2, 256))
  keeps: &latent >-
    c = h(1, 1, 1, 64); torch_npu.npu_kv_rmsnorm_rope_cache(h(1, 1, 1, 576), h(512), c, c,
    tensor([[0]]), h(1, 1, 2, 64), h(1, 1, 2, 512))

- name: kv_norm_rope_value_sizes
  operators: [npu_kv_rmsnorm_rope_cache, npu_kv_rmsnorm_rope_cache_v2]
  when: $v.given() && ($kv.size(-1) != 192 || $v.size(-1) != 128)
  says: with v, kv must have 192 channels and v 128
  code: ERR00100
  evidence: source
  source: KvRmsNormRopeCacheNpuOpApi.cpp
  breaks: >-
    c = h(1, 1, 1, 64); torch_npu.npu_kv_rmsnorm_rope_cache(h(1, 1, 1, 192), h(192), c, c,
    tensor([[0]]), h(1, 1, 2, 192), h(1, 1, 2, 64), v=h(1, 1, 1, 64))
  keeps: >-
    c = h(1, 1, 1, 64); torch_npu.npu_kv_rmsnorm_rope_cache(h(1, 1, 1, 192), h(192), c, c,
    tensor([[0]]), h(1, 1, 2, 192), h(1, 1, 2, 128), v=h(1, 1, 1, 128))

- name: kv_norm_rope_quantisation
  <<: *kv_norm_rope
  when: >-
    $k_rope_scale.given() != $c_kv_scale.given() || $k_rope_offset.given() || $c_kv_offset.given()
  says: both caches or neither must be quantised, and without offsets
  breaks: >-
    c = h(1, 1, 1, 64); torch_npu.npu_kv_rmsnorm_rope_cache(h(1, 1, 1, 576), h(512), c, c,
    tensor([[0]]), h(1, 1, 2, 64), codes(1, 1, 2, 512), c_kv_scale=f(512))
  keeps: *latent

- name: quant_scatter_rounding
  operators: npu_quant_scatter
  chips: [310P, A2, A3]
  when: $round_mode.given() && $round_mode.text != "rint"
  kind: defect
  says: before the 950, the card ignores round_mode and rounds ties to even
  fix: Leave round_mode out.
  evidence: source
  source: QuantScatterKernelNpuOpApi.cpp
  breaks: >-
    torch_npu.npu_quant_scatter_(codes(1, 1, 32), tensor([0], int32), h(1, 1, 32), f(32),
    round_mode="floor")
  keeps: torch_npu.npu_quant_scatter_(codes(1, 1, 32), tensor([0], int32), h(1, 1, 32), f(32))

- name: advance_step_padding
  operators: npu_advance_step_flashattn
  when: "!$spec_token.given() && $num_seqs.integer() == $num_queries.integer()"
  says: without drafts, num_seqs must be more than num_queries
  fix: Add a sequence of padding.
  code: ERR00100
  evidence: manual
  source: "manual: npu_advance_step_flashattn"
  breaks: >-
    a, b, c, d = (tensor([1, 2]) for _ in range(4)); torch_npu.npu_advance_step_flashattn(a,
    tensor([[7], [8]]), b, c, d, tensor([[1], [2]]), 2, 2, 4)
  keeps: >-
    a, b, c, d = (tensor([1, 2]) for _ in range(4)); torch_npu.npu_advance_step_flashattn(a,
    tensor([[7]]), b, c, d, tensor([[1], [2]]), 2, 1, 4)

- name: mla_prolog_weights
  operators: [npu_mla_prolog, npu_mla_prolog_v2, npu_mla_prolog_v3]
  says: weight_dq, weight_uq_qr and weight_dkv_kr must be in FRACTAL_NZ
  fix: Cast them once with torch_npu.npu_format_cast(weight, 29).
  code: ERR00100
  evidence: manual
  source: "manual: npu_mla_prolog_v3"
  breaks: >-
    b = lambda *sizes: torch.zeros(sizes, dtype=bfloat16, device="npu");
    torch_npu.npu_mla_prolog_v3(b(1, 1024), b(1024, 1536), b(1536, 192), b(1, 128, 512),
    b(1024, 576), b(1536), b(512), b(1, 64), b(1, 64), b(1, 16, 1, 512), b(1, 16, 1, 64),
    cache_index=tensor([0]))
  keeps: >-
    b = lambda *sizes: torch.zeros(sizes, dtype=bfloat16, device="npu");
    w = lambda *sizes: torch_npu.npu_format_cast(b(*sizes), 29);
    torch_npu.npu_mla_prolog_v3(b(1, 1024), w(1024, 1536), w(1536, 192), b(1, 128, 512),
    w(1024, 576), b(1536), b(512), b(1, 64), b(1, 64), b(1, 16, 1, 512), b(1, 16, 1, 64),
    cache_index=tensor([0]))
