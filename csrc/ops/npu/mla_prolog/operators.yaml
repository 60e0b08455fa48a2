# The samples are far smaller than any model that the card takes.

- schema: >-
    npu_mla_prolog_v3(Tensor token_x, Tensor weight_dq, Tensor weight_uq_qr, Tensor weight_uk,
    Tensor weight_dkv_kr, Tensor rmsnorm_gamma_cq, Tensor rmsnorm_gamma_ckv, Tensor rope_sin,
    Tensor rope_cos, Tensor(a!) kv_cache, Tensor(b!) kr_cache, *, Tensor? cache_index=None,
    Tensor? dequant_scale_x=None, Tensor? dequant_scale_w_dq=None,
    Tensor? dequant_scale_w_uq_qr=None, Tensor? dequant_scale_w_dkv_kr=None,
    Tensor? quant_scale_ckv=None, Tensor? quant_scale_ckr=None, Tensor? smooth_scales_cq=None,
    Tensor? actual_seq_len=None, Tensor? k_nope_clip_alpha=None, float rmsnorm_epsilon_cq=1e-05,
    float rmsnorm_epsilon_ckv=1e-05, str cache_mode="PA_BSND", bool query_norm_flag=False,
    int weight_quant_mode=0, int kv_cache_quant_mode=0, int query_quant_mode=0,
    int ckvkr_repo_mode=0, int quant_scale_repo_mode=0, int tile_size=128, float qc_qr_scale=1.0,
    float kc_scale=1.0, int? token_x_dtype=None, int? weight_dq_dtype=None,
    int? weight_uq_qr_dtype=None, int? weight_dkv_kr_dtype=None, int? kv_cache_dtype=None)
    -> (Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    With `c = rms_norm(token_x @ weight_dq) * qc_qr_scale`, each head of `c @ weight_uq_qr` is split.
    Its first part times weight_uk is the query, and npu_interleave_rope of the rest is query_rope.
    `token_x @ weight_dkv_kr` goes to the caches as in npu_kv_rmsnorm_rope_cache, its norm times
    kc_scale, but "PA_BLK_*" takes numbers of blocks. weight_quant_mode 1 quantises c for each token,
    and 2 to 5 also take token_x in int8, MX float8, float8 or HiFloat8. With kv_cache_quant_mode 1 the
    query is quantised for each head, and query_rope is multiplied by quant_scale_ckv over that scale.
    2 scales each channel of both caches. 3 stores in kv_cache the codes, the rotated channels and a
    float32 scale for each tile; it needs both repo modes to be 1, and k_nope_clip_alpha too, since no
    other meaning is published. Scales that the modes do not need are not read.
  source: "manual: npu_mla_prolog_v3"
  chips: [A2, A3, 950]
  feature: npu_mla_prolog_v3
  generations: [aclnn]
  format_aware: true
  dtypes:
    <<: &prolog_dtypes
      rmsnorm_gamma_cq: floats
      rmsnorm_gamma_ckv: floats
      rope_sin: floats
      cache_index: [int32, int64]
      quant_scale_ckv: float32
      quant_scale_ckr: float32
      smooth_scales_cq: float32
    actual_seq_len: [int32, int64]
    k_nope_clip_alpha: float32
  choices:
    cache_mode: [PA_BSND, PA_NZ, PA_BLK_BSND, PA_BLK_NZ, BSND, TND]
    weight_quant_mode: [0, 1, 2, 3, 4, 5]
    kv_cache_quant_mode: [0, 1, 2, 3]
    query_quant_mode: [0, 1]
    ckvkr_repo_mode: [0, 1]
    quant_scale_repo_mode: [0, 1]
  limits:
    weight_dq:
      - {size: {dims: [0], min: 1024, max: 8192, multiple_of: 512}}
      - {size: {dims: [1], min: 1536, max: 2048, multiple_of: 512}}
    weight_uk:
      - &heads {size: {dims: [0], max: 128}}
      - {size: {dims: [1], min: 128, max: 192, multiple_of: 64}}
      - &latent {size: {dims: [2], min: 512, max: 512}}
    rope_sin: &rope {dtype: bfloat16, size: {dims: [-1], min: 64, max: 64}}
    cache_index: {dtype: int64}
  arguments: Prolog
  gaps:
    - a `k_nope_clip_alpha` other than 1
    - "repo modes other than 1 for caches quantised by tile, or than 0 for the rest"
  sample: &third
    call: >-
      h(2, 8), h(8, 4), h(4, 12), h(2, 2, 16), h(8, 20), h(4), h(16), h(2, 4), h(2, 4),
      h(2, 3, 1, 16), h(2, 3, 1, 4), cache_index=tensor([4, 1]), query_norm_flag=True
    lenient: true

- schema: >-
    npu_mla_prolog_v3_functional(Tensor token_x, Tensor weight_dq, Tensor weight_uq_qr,
    Tensor weight_uk, Tensor weight_dkv_kr, Tensor rmsnorm_gamma_cq, Tensor rmsnorm_gamma_ckv,
    Tensor rope_sin, Tensor rope_cos, Tensor kv_cache, Tensor kr_cache, *, Tensor? cache_index=None,
    Tensor? dequant_scale_x=None, Tensor? dequant_scale_w_dq=None,
    Tensor? dequant_scale_w_uq_qr=None, Tensor? dequant_scale_w_dkv_kr=None,
    Tensor? quant_scale_ckv=None, Tensor? quant_scale_ckr=None, Tensor? smooth_scales_cq=None,
    Tensor? actual_seq_len=None, Tensor? k_nope_clip_alpha=None, float rmsnorm_epsilon_cq=1e-05,
    float rmsnorm_epsilon_ckv=1e-05, str cache_mode="PA_BSND", bool query_norm_flag=False,
    int weight_quant_mode=0, int kv_cache_quant_mode=0, int query_quant_mode=0,
    int ckvkr_repo_mode=0, int quant_scale_repo_mode=0, int tile_size=128, float qc_qr_scale=1.0,
    float kc_scale=1.0, int? token_x_dtype=None, int? weight_dq_dtype=None,
    int? weight_uq_qr_dtype=None, int? weight_dkv_kr_dtype=None, int? kv_cache_dtype=None)
    -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)
  form_of: npu_mla_prolog_v3
  returns: [null, null, null, null, null, kv_cache, kr_cache]
  sample: *third

- schema: >-
    npu_mla_prolog_v2(Tensor token_x, Tensor weight_dq, Tensor weight_uq_qr, Tensor weight_uk,
    Tensor weight_dkv_kr, Tensor rmsnorm_gamma_cq, Tensor rmsnorm_gamma_ckv, Tensor rope_sin,
    Tensor rope_cos, Tensor cache_index, Tensor kv_cache, Tensor kr_cache, *,
    Tensor? dequant_scale_x=None, Tensor? dequant_scale_w_dq=None,
    Tensor? dequant_scale_w_uq_qr=None, Tensor? dequant_scale_w_dkv_kr=None,
    Tensor? quant_scale_ckv=None, Tensor? quant_scale_ckr=None, Tensor? smooth_scales_cq=None,
    float rmsnorm_epsilon_cq=1e-05, float rmsnorm_epsilon_ckv=1e-05, str cache_mode="PA_BSND")
    -> (Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    npu_mla_prolog_v3, with modes that follow from the dtypes and from quant_scale_ckv. It returns the
    two parts of the query, the caches and the query's scales.
  source: "manual: npu_mla_prolog_v2"
  <<: &earlier
    chips: [A2, A3]
    choices: {cache_mode: [PA_BSND, PA_NZ]}
    limits:
      weight_dq:
        - {size: {dims: [0], min: 7168, max: 7168}}
        - {size: {dims: [1], min: 1536, max: 1536}}
      weight_uk: [*heads, {size: {dims: [1], min: 128, max: 128}}, *latent]
      rope_sin: *rope
      cache_index: {dtype: int64}
    writes: [kv_cache, kr_cache]
    arguments: Prolog
  generations: [aclnn]
  format_aware: true
  dtypes: *prolog_dtypes
  returns: [null, null, kv_cache, kr_cache, null]
  sample:
    call: >-
      codes(2, 8), codes(8, 4), codes(4, 12), h(2, 2, 16), codes(8, 20), h(4), h(16), h(2, 4),
      h(2, 4), tensor([4, 1]), codes(2, 3, 1, 16), h(2, 3, 1, 4), dequant_scale_x=positive(2, 1),
      dequant_scale_w_dq=positive(1, 4), dequant_scale_w_uq_qr=positive(1, 12) / 9,
      dequant_scale_w_dkv_kr=positive(1, 20), quant_scale_ckv=positive(1, 16)
    lenient: true

- schema: >-
    npu_mla_prolog(Tensor token_x, Tensor weight_dq, Tensor weight_uq_qr, Tensor weight_uk,
    Tensor weight_dkv_kr, Tensor rmsnorm_gamma_cq, Tensor rmsnorm_gamma_ckv, Tensor rope_sin,
    Tensor rope_cos, Tensor cache_index, Tensor kv_cache, Tensor kr_cache, *,
    Tensor? dequant_scale_x=None, Tensor? dequant_scale_w_dq=None,
    Tensor? dequant_scale_w_uq_qr=None, Tensor? dequant_scale_w_dkv_kr=None,
    Tensor? quant_scale_ckv=None, Tensor? quant_scale_ckr=None, Tensor? smooth_scales_cq=None,
    float rmsnorm_epsilon_cq=1e-05, float rmsnorm_epsilon_ckv=1e-05, str cache_mode="PA_BSND")
    -> (Tensor, Tensor, Tensor, Tensor)
  doc: The same, without a quantised token_x or query.
  source: "manual: npu_mla_prolog"
  <<: *earlier
  generations: [aclop]
  dtypes: {<<: *prolog_dtypes, token_x: floats}
  returns: [null, null, kv_cache, kr_cache]
  sample:
    call: >-
      h(2, 8), h(8, 4), h(4, 12), h(2, 2, 16), h(8, 20), h(4), h(16), h(2, 4), h(2, 4),
      tensor([4, 1]), h(2, 3, 1, 16), h(2, 3, 1, 4)
    lenient: true

- schema: >-
    atb::npu_mla_preprocess(Tensor input, Tensor gamma0, Tensor beta0, Tensor wdqkv,
    Tensor descale0, Tensor gamma1, Tensor beta1, Tensor wuq, Tensor descale1, Tensor gamma2,
    Tensor cos, Tensor sin, Tensor wuk, Tensor kv_cache, Tensor kv_cache_rope, Tensor slotmapping,
    *, Tensor? quant_scale0=None, Tensor? quant_offset0=None, Tensor? bias0=None,
    Tensor? quant_scale1=None, Tensor? quant_offset1=None, Tensor? bias1=None,
    Tensor? ctkv_scale=None, Tensor? q_nope_scale=None, str? cache_mode=None, str? quant_mode=None)
    -> (Tensor, Tensor, Tensor, Tensor)
  doc: >-
    Like npu_mla_prolog_v3. Each of its two products takes `rms_norm(x) * gamma + beta`, quantised for
    each token or as `x / quant_scale + quant_offset`, and gives `(x @ w.T + bias) * descale`. The first
    gives the latent channels, the rotated ones and the query's, in that order, and the halves turn
    without reordering; both are inferred from how vllm-ascend prepares the weights. It returns copies
    of the caches. How "int8_nzcache" uses ctkv_scale and q_nope_scale is unpublished.
  <<: &preprocess
    source: MLAPreprocessAtb.cpp, _atb_api_docs.py
    evidence: inferred
    chips: [A2, A3]
    dtypes:
      input: floats
      gamma0: floats
      beta0: floats
      wdqkv: int8
      descale0: [float32, int64]
      gamma1: floats
      beta1: floats
      wuq: int8
      descale1: [float32, int64]
      gamma2: floats
      cos: floats
      slotmapping: [int32, int64]
      quant_scale0: floats
      quant_offset0: int8
      bias0: int32
      quant_scale1: floats
      quant_offset1: int8
      bias1: int32
    choices:
      cache_mode: [krope_ctkv, int8_nzcache, nzcache]
      quant_mode: [per_tensor_quant_asymm, per_token_quant_symm]
    limits:
      input:
        <<: &documented {evidence: manual, source: _atb_api_docs.py}
        dtype: halves
        size: {dims: [0], max: 1024}
      gamma1: {<<: *documented, size: 1536}
      gamma2: {<<: *documented, size: 512}
      cos: {<<: *documented, size: {dims: [1], min: 64, max: 64}}
    tuning_only: [ctkv_scale, q_nope_scale]
    arguments: Preprocess
  gaps: [the `cache_mode` int8_nzcache]
  sample:
    call: >-
      h(2, 8), h(8), h(8), codes(14, 8), positive(14), h(4), h(4), codes(12, 4), positive(12), h(6),
      h(2, 4), h(2, 4), h(2, 2, 6), h(2, 3, 1, 6), h(2, 3, 1, 4), tensor([4, 1], int32)
    lenient: true

- schema: >-
    atb::npu_mla_preprocess.out(Tensor input, Tensor gamma0, Tensor beta0, Tensor wdqkv,
    Tensor descale0, Tensor gamma1, Tensor beta1, Tensor wuq, Tensor descale1, Tensor gamma2,
    Tensor cos, Tensor sin, Tensor wuk, Tensor kv_cache, Tensor kv_cache_rope, Tensor slotmapping,
    *, Tensor? quant_scale0=None, Tensor? quant_offset0=None, Tensor? bias0=None,
    Tensor? quant_scale1=None, Tensor? quant_offset1=None, Tensor? bias1=None,
    Tensor? ctkv_scale=None, Tensor? q_nope_scale=None, str? cache_mode=None, str? quant_mode=None,
    Tensor(a!) q_out0, Tensor(b!) kv_cache_out0, Tensor(c!) q_out1, Tensor(d!) kv_cache_out1)
    -> (Tensor(a!), Tensor(b!), Tensor(c!), Tensor(d!))
  doc: The same. A cache is updated in place, without a copy, if it is its own output.
  <<: *preprocess
  writes: [kv_cache_out0, kv_cache_out1]
  gaps: [the `cache_mode` int8_nzcache]
  sample:
    call: >-
      h(2, 8), h(8), h(8), codes(14, 8), positive(14), h(4), h(4), codes(12, 4), positive(12), h(6),
      h(2, 4), h(2, 4), h(2, 2, 6), h(2, 3, 1, 6), h(2, 3, 1, 4), tensor([4, 1], int32),
      q_out0=h(2, 2, 6), kv_cache_out0=h(2, 3, 1, 6), q_out1=h(2, 2, 4), kv_cache_out1=h(2, 3, 1, 4)
    lenient: true
