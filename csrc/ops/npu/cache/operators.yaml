# Where no manual lists an operator's chips, or programs run it on others, `evidence: inferred` makes
# another chip only a doubt.

- schema: >-
    npu_scatter_pa_kv_cache(Tensor key, Tensor value, Tensor(a!) key_cache, Tensor(b!) value_cache,
    Tensor slot_mapping, *, Tensor? compress_lens=None, Tensor? compress_seq_offsets=None,
    Tensor? seq_lens=None, str? cache_mode='PA_NZ') -> ()
  doc: >-
    Writes each token's key and value to row `slot % block_size` of block `slot // block_size`. The
    caches are `[blocks, block_size, heads, head_size]`, or with "PA_NZ" cut each row into tiles, as
    `[blocks, tiles, block_size, tile]`. A negative slot is skipped, and of equal slots the last wins.
    What compression computes is unpublished.
  source: "manual: npu_scatter_pa_kv_cache"
  chips: [A2, A3, 950]
  generations: [aclnn]
  format_aware: true
  dtypes: {slot_mapping: &indices [int32, int64]}
  choices: {cache_mode: [Norm, PA_NZ]}
  limits:
    key:
      dtype: [floats, int8, uint8, int16, uint16, int32, uint32, float8_e4m3fn, float8_e5m2]
  unimplemented: &compression [compress_lens, compress_seq_offsets, seq_lens]
  moves: true
  arguments: ScatterRows
  rename: {slot_mapping: slots}
  sample: &tiled h(2, 1, 32), h(2, 1, 16), h(3, 2, 4, 16), h(3, 1, 4, 16), tensor([5, 2], int32)

- schema: >-
    npu_scatter_pa_kv_cache_functional(Tensor key, Tensor value, Tensor key_cache,
    Tensor value_cache, Tensor slot_mapping, *, Tensor? compress_lens=None,
    Tensor? compress_seq_offsets=None, Tensor? seq_lens=None, str? cache_mode='PA_NZ')
    -> (Tensor, Tensor)
  form_of: npu_scatter_pa_kv_cache
  sample: *tiled

- schema: >-
    npu_scatter_pa_cache.value(Tensor key, Tensor slot_mapping, *, Tensor? compress_lens=None,
    Tensor? compress_seq_offsets=None, Tensor? seq_lens=None, Tensor(a!) key_cache) -> Tensor(a!)
  doc: npu_scatter_pa_kv_cache of keys alone, without tiles.
  source: op_plugin_functions.yaml, test_npu_scatter_pa_cache.py
  evidence: inferred
  chips: [950]
  generations: [aclnn]
  dtypes: {slot_mapping: *indices}
  unimplemented: *compression
  moves: true
  writes: [key_cache]
  function: scatter_keys
  arguments: ScatterRows
  rename: {slot_mapping: slots}
  sample:
    call: h(2, 1, 16), tensor([5, 2], int32), key_cache=h(3, 4, 1, 16)
    chip: "950"

- schema: >-
    atb::_npu_reshape_and_cache(Tensor key, Tensor value, Tensor(a!) key_cache,
    Tensor(b!) value_cache, Tensor slot_indices) -> ()
  doc: npu_scatter_pa_kv_cache, in tiles if the caches are in FRACTAL_NZ.
  source: ReshapeAndCachAtb.cpp
  <<: &atb_writer
    evidence: inferred
    chips: [310P, A2, A3]
    dtypes: {slot_indices: *indices}
    limits: {slot_indices: {dtype: int32}}
    moves: true
    arguments: ScatterRows
    rename: {slot_indices: slots}
  sample: h(2, 1, 32), h(2, 1, 16), h(3, 4, 1, 32), h(3, 4, 1, 16), tensor([5, 2], int32)

- schema: >-
    atb::_npu_reshape_and_cache_siso(Tensor key, Tensor(a!) key_cache, Tensor slot_indices) -> ()
  doc: npu_scatter_pa_kv_cache of keys alone, without tiles.
  source: ReshapeAndCacheSisoAtb.cpp
  <<: *atb_writer
  function: scatter_keys
  sample: h(2, 1, 16), h(3, 4, 1, 16), tensor([5, 2], int32)

- schema: >-
    npu_gather_pa_kv_cache(Tensor key_cache, Tensor value_cache, Tensor block_tables,
    Tensor seq_lens, Tensor(a!) key, Tensor(b!) value, *, Tensor? seq_offset=None,
    bool is_seq_lens_cumsum=False) -> ()
  doc: >-
    Packs the sequences' cached tokens into the first rows of key and value. A sequence begins with the
    first row of the block that holds its seq_offset. Caches in FRACTAL_NZ are in tiles, as for
    npu_scatter_pa_kv_cache. Cumulative lengths begin with an extra 0.
  source: GatherPaKvCacheKernelNpuOpApi.cpp, test_npu_gather_pa_kv_cache.py
  evidence: inferred
  chips: [A2, A3, 950]
  generations: [aclnn]
  format_aware: true
  dtypes: {block_tables: *indices, seq_lens: *indices, seq_offset: *indices}
  moves: true
  arguments: GatherRows
  rename:
    {block_tables: table, seq_lens: lengths, seq_offset: offsets, is_seq_lens_cumsum: cumulative}
  sample: &gather >-
    h(3, 4, 1, 32), h(3, 4, 1, 16), tensor([[2, 0]], int32), tensor([5], int32), h(5, 1, 32),
    h(5, 1, 16)

- schema: >-
    npu_gather_pa_kv_cache_functional(Tensor key_cache, Tensor value_cache, Tensor block_tables,
    Tensor seq_lens, Tensor key, Tensor value, *, Tensor? seq_offset=None,
    bool is_seq_lens_cumsum=False) -> (Tensor, Tensor)
  form_of: npu_gather_pa_kv_cache
  sample: *gather

- schema: >-
    atb::npu_paged_cache_load.out(Tensor key_cache, Tensor value_cache, Tensor block_table,
    Tensor context_lens, *, Tensor? seq_starts=None, bool cumsum=False, Tensor(a!) key,
    Tensor(b!) value) -> (Tensor(a!), Tensor(b!))
  doc: npu_gather_pa_kv_cache.
  <<: &load
    source: PagedCacheLoadAtb.cpp, _atb_api_docs.py
    evidence: inferred
    chips: [A2, A3]
    dtypes: {block_table: *indices, context_lens: *indices, seq_starts: *indices}
    moves: true
    arguments: GatherRows
    rename: {block_table: table, context_lens: lengths, seq_starts: offsets, cumsum: cumulative}
  limits:
    key_cache: &load_dtypes {dtype: [halves, int8], evidence: manual, source: _atb_api_docs.py}
    value_cache: *load_dtypes
    block_table: &load_indices {dtype: int32, evidence: manual, source: _atb_api_docs.py}
    context_lens: *load_indices
  writes: [key, value]
  function: gather_pa_kv_cache
  sample: >-
    h(3, 4, 1, 32), h(3, 4, 1, 16), tensor([[2, 0]], int32), tensor([5], int32), key=h(5, 1, 32),
    value=h(5, 1, 16)

- schema: >-
    atb::npu_paged_cache_load(Tensor key_cache, Tensor value_cache, Tensor block_table,
    Tensor context_lens, *, Tensor? seq_starts=None, bool cumsum=False) -> (Tensor, Tensor)
  doc: The same into new tensors. It reads the lengths on the host to size them.
  <<: *load
  composite: true
  stateful: true
  sample: h(3, 4, 1, 32), h(3, 4, 1, 16), tensor([[2, 0]], int32), tensor([5], int32)

- schema: scatter_update_(Tensor(a!) self, Tensor indices, Tensor updates, int axis) -> Tensor(a!)
  doc: >-
    Writes `updates[i]` into `self[i]` along the axis, from `indices[i]` on. With two columns, indices
    names the entry of self and then that start.
  source: "manual: scatter_update_"
  evidence: inferred
  chips: [910A, A2, A3, 950]
  feature: scatter_update
  generations: [aclop, aclnn]
  dtypes: {indices: *indices}
  limits:
    self:
      - &filled
        <<: &documented {evidence: manual, source: "manual: scatter_update_"}
        rank: {max: 8}
        empty: false
      - {<<: *documented, dtype: [floats, int8, int32], chips: [A2, A3]}
      - {<<: *documented, dtype: [float32, float16, int8, int32], chips: [910A]}
    updates: *filled
  moves: true
  arguments: ScatterUpdate
  sample: &update f(2, 5, 4), tensor([3, 0]), f(2, 2, 4), -2

- schema: scatter_update(Tensor self, Tensor indices, Tensor updates, int axis) -> Tensor
  form_of: scatter_update_
  sample: *update

- schema: >-
    npu_quant_scatter_(Tensor(a!) self, Tensor indices, Tensor updates, Tensor quant_scales,
    Tensor? quant_zero_points=None, int axis=-2, int quant_axis=-1, str reduce='update',
    int? dst_type=None, str? round_mode='rint') -> Tensor(a!)
  doc: scatter_update_ of `updates / quant_scales + quant_zero_points`, rounded to 8 bits.
  source: "manual: npu_quant_scatter_"
  chips: [310P, A2, A3, 950]
  feature: npu_quant_scatter
  generations: [aclnn]
  dtypes:
    {indices: *indices, updates: floats, quant_scales: floats, quant_zero_points: [floats, int32]}
  choices: {reduce: [update]}
  limits:
    self: {rank: {max: 8}}
    indices: {dtype: int32, chips: [310P, A2, A3]}
    updates: {dtype: halves, size: {dims: [-1], multiple_of: 16}}
    quant_scales: {dtype: [bfloat16, float32]}
    quant_zero_points: {dtype: [bfloat16, int32]}
  arguments: ScatterUpdate
  gaps: [the `round_mode` hybrid]
  sample: &quant_update codes(2, 3, 32), tensor([2, 0], int32), h(2, 1, 32), positive(32)

- schema: >-
    npu_quant_scatter(Tensor self, Tensor indices, Tensor updates, Tensor quant_scales,
    Tensor? quant_zero_points=None, int axis=-2, int quant_axis=-1, str reduce='update',
    int? dst_type=None, str? round_mode='rint') -> Tensor
  form_of: npu_quant_scatter_
  sample: *quant_update

- schema: >-
    npu_scatter_list_(Tensor(a!)[] self, Tensor indices, Tensor updates, Tensor? mask=None,
    str reduce='update', int axis=-2) -> ()
  doc: >-
    scatter_update_ of a batch that is a list, where mask is not 0. The axis counts in updates. What
    two columns of indices mean is unpublished.
  source: ScatterListKernelNpuOpApi.cpp, test_scatter_list.py
  evidence: inferred
  chips: [A2, A3, 950]
  feature: npu_scatter_list
  generations: [aclnn]
  dtypes: {indices: *indices, mask: [uint8, bool]}
  choices: {reduce: [update]}
  moves: true
  gaps: [two columns of `indices`]
  sample: &list "[h(5, 4), h(5, 4)], tensor([3, 0]), h(2, 1, 4)"

- schema: >-
    npu_scatter_list(Tensor[] self, Tensor indices, Tensor updates, Tensor? mask=None,
    str reduce='update', int axis=-2) -> Tensor[]
  form_of: npu_scatter_list_
  sample: *list

- schema: >-
    npu_kv_rmsnorm_rope_cache(Tensor kv, Tensor gamma, Tensor cos, Tensor sin, Tensor index,
    Tensor k_cache, Tensor ckv_cache, *, Tensor? k_rope_scale=None, Tensor? c_kv_scale=None,
    Tensor? k_rope_offset=None, Tensor? c_kv_offset=None, Tensor? v=None, float epsilon=1e-5,
    str cache_mode='Norm', bool is_output_kv=False) -> (Tensor, Tensor, Tensor, Tensor)
  doc: >-
    Writes the RMS norm of the first channels of kv to ckv_cache, and npu_interleave_rope of the others
    to k_cache. With v, that goes to ckv_cache, and k_cache gets the norm of all channels, whose first
    are then rotated. An 8-bit cache takes `row * scale + offset`. index holds each token's place in
    its sequence for "Norm", the first slot of each block for "PA_BLK_*", and otherwise each token's
    slot. The NZ modes store tiles under the usual shape. Returns the caches, and the rows before
    quantisation, which are zeros without is_output_kv.
  <<: &kv_norm_rope
    source: "manual: npu_kv_rmsnorm_rope_cache"
    chips: [A2, A3, 950]
    feature: npu_kv_rmsnorm_rope_cache
    generations: [aclnn]
    dtypes:
      kv: floats
      gamma: floats
      cos: floats
      index: *indices
      k_rope_scale: floats
      c_kv_scale: floats
      k_rope_offset: floats
      c_kv_offset: floats
    choices: {cache_mode: [Norm, PA, PA_BNSD, PA_NZ, PA_BLK_BNSD, PA_BLK_NZ]}
    limits: {kv: {dtype: halves}, gamma: {dtype: halves}, cos: {dtype: halves}, index: {dtype: int64}}
    function: kv_rmsnorm_rope_cache
  writes: [k_cache, ckv_cache]
  returns: [k_cache, ckv_cache, null, null]
  sample: &latent >-
    h(1, 1, 1, 576), h(512), h(1, 1, 1, 64), h(1, 1, 1, 64), tensor([1]), h(1, 2, 1, 64),
    h(1, 2, 1, 512), cache_mode="PA", is_output_kv=True

- schema: >-
    npu_kv_rmsnorm_rope_cache_v2(Tensor kv, Tensor gamma, Tensor cos, Tensor sin, Tensor index,
    Tensor(a!) k_cache, Tensor(b!) ckv_cache, *, Tensor? k_rope_scale=None, Tensor? c_kv_scale=None,
    Tensor? k_rope_offset=None, Tensor? c_kv_offset=None, Tensor? v=None, float epsilon=1e-5,
    str cache_mode='Norm', bool is_output_kv=False, int? k_cache_dtype=None,
    int? ckv_cache_dtype=None) -> (Tensor, Tensor)
  doc: The same, which returns the rows alone, and can be told that a cache holds HiFloat8.
  <<: *kv_norm_rope
  sample: >-
    h(1, 1, 1, 192), h(192), h(1, 1, 1, 64), h(1, 1, 1, 64), tensor([2]), h(2, 2, 1, 192),
    h(2, 2, 1, 128), v=h(1, 1, 1, 128), cache_mode="PA_BLK_NZ", is_output_kv=True

- schema: >-
    npu_kv_rmsnorm_rope_cache_v2_functional(Tensor kv, Tensor gamma, Tensor cos, Tensor sin,
    Tensor index, Tensor k_cache, Tensor ckv_cache, *, Tensor? k_rope_scale=None,
    Tensor? c_kv_scale=None, Tensor? k_rope_offset=None, Tensor? c_kv_offset=None, Tensor? v=None,
    float epsilon=1e-5, str cache_mode='Norm', bool is_output_kv=False, int? k_cache_dtype=None,
    int? ckv_cache_dtype=None) -> (Tensor, Tensor, Tensor, Tensor)
  form_of: npu_kv_rmsnorm_rope_cache_v2
  returns: [null, null, k_cache, ckv_cache]
  sample: >-
    h(1, 1, 1, 576), h(512), h(1, 1, 1, 64), h(1, 1, 1, 64), tensor([[1]]), h(1, 1, 2, 64),
    h(1, 1, 2, 512)

- schema: >-
    npu_qkv_rms_norm_rope_cache(Tensor qkv, Tensor q_gamma, Tensor k_gamma, Tensor cos, Tensor sin,
    Tensor index, Tensor(a!) q_out, Tensor(b!) k_cache, Tensor(c!) v_cache, int[4] qkv_size,
    int[3] head_nums, *, Tensor? k_scale=None, Tensor? v_scale=None, Tensor? k_offset=None,
    Tensor? v_offset=None, float epsilon=1e-6, str cache_mode='PA_NZ', bool is_output_qkv=False)
    -> (Tensor, Tensor, Tensor)
  doc: >-
    Splits qkv by head_nums, and gives each head of query and key an RMS norm and npu_rotary_mul. The
    query goes to q_out, and key and value to their slots in tiled caches, of which an int8 one takes
    `row / scale + offset`. With is_output_qkv it returns all three before quantisation. No other
    cache_mode is published.
  source: QkvRmsNormRopeCacheNpuOpApi.cpp, test_npu_qkv_rms_norm_rope_cache.py
  evidence: inferred
  chips: [A2, A3, 950]
  generations: [aclnn]
  dtypes:
    qkv: floats
    q_gamma: floats
    k_gamma: floats
    cos: floats
    index: *indices
    k_scale: floats
    v_scale: floats
    k_offset: floats
    v_offset: floats
  unimplemented: [cache_mode]
  sample: &qkv >-
    h(2, 48), h(16), h(16), h(2, 16), h(2, 16), tensor([3, 0]), h(2, 16), h(1, 1, 4, 16),
    h(1, 1, 4, 16), [1, 2, 3, 16], [1, 1, 1], is_output_qkv=True

- schema: >-
    npu_qkv_rms_norm_rope_cache_functional(Tensor qkv, Tensor q_gamma, Tensor k_gamma, Tensor cos,
    Tensor sin, Tensor index, Tensor q_out, Tensor k_cache, Tensor v_cache, int[4] qkv_size,
    int[3] head_nums, *, Tensor? k_scale=None, Tensor? v_scale=None, Tensor? k_offset=None,
    Tensor? v_offset=None, float epsilon=1e-6, str cache_mode='PA_NZ', bool is_output_qkv=False)
    -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)
  form_of: npu_qkv_rms_norm_rope_cache
  returns: [null, null, null, q_out, k_cache, v_cache]
  sample: *qkv

- schema: >-
    npu_rope_quant_kvcache(Tensor x, Tensor cos, Tensor sin, Tensor k_cache, Tensor v_cache,
    Tensor indices, Tensor scale_k, Tensor scale_v, int[3] size_splits, *, Tensor? offset_k=None,
    Tensor? offset_v=None, int quant_mode=0, str input_layout="BSND", bool kv_output=False,
    str cache_mode="contiguous") -> (Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    Splits x into query, key and value, and gives the first two npu_rotary_mul. Key and value go to
    their sequence's int8 cache as `row * scale + offset`, from `indices[i]` on. Returns the query, with
    kv_output key and value, and the caches. No other mode or layout is published.
  source: RopeQuantKVCacheKernelNpuOpApi.cpp, test_npu_rope_quant_kvcache.py
  <<: &rope_quant
    evidence: inferred
    chips: [A2, A3]
    generations: [aclnn]
    unimplemented: [quant_mode, input_layout, cache_mode]
    writes: [k_cache, v_cache]
    returns: [null, null, null, k_cache, v_cache]
    function: rope_quant_kvcache
  dtypes: &rope_quant_dtypes
    x: floats
    cos: floats
    indices: *indices
    scale_k: floats
    scale_v: floats
    offset_k: floats
    offset_v: floats
  sample: >-
    h(1, 2, 192), h(1, 2, 1, 64), h(1, 2, 1, 64), codes(1, 3, 1, 64), codes(1, 3, 1, 64),
    tensor([1], int32), positive(64), positive(64), [64, 64, 64]

- schema: >-
    npu_dequant_rope_quant_kvcache(Tensor x, Tensor cos, Tensor sin, Tensor k_cache, Tensor v_cache,
    Tensor indices, Tensor scale_k, Tensor scale_v, int[3] size_splits, *, Tensor? offset_k=None,
    Tensor? offset_v=None, Tensor? weight_scale=None, Tensor? activation_scale=None,
    Tensor? bias=None, int quant_mode=0, str input_layout="BSND", bool kv_output=False,
    str cache_mode="contiguous") -> (Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    The same of `x * weight_scale * activation_scale`, where an int32 bias is added first and another
    last. That order is inferred from npu_dequant_bias.
  source: DequantRopeQuantKVCacheKernelNpuOpApi.cpp
  <<: *rope_quant
  dtypes:
    <<: *rope_quant_dtypes
    x: int32
    weight_scale: floats
    activation_scale: floats
    bias: [floats, int32]
  sample: >-
    codes(1, 192, dtype=int32), h(1, 64), h(1, 64), codes(1, 3, 1, 64), codes(1, 3, 1, 64),
    tensor([1], int32), positive(64), positive(64), [64, 64, 64], weight_scale=positive(192),
    kv_output=True

- schema: >-
    npu_advance_step_flashattn(Tensor(a!) input_tokens, Tensor sampled_token_ids,
    Tensor(b!) input_positions, Tensor(c!) seq_lens, Tensor(d!) slot_mapping, Tensor block_tables,
    int num_seqs, int num_queries, int block_size, *, Tensor? spec_token=None,
    Tensor? accepted_num=None) -> ()
  doc: >-
    Appends the sampled token to each of the first num_queries sequences, and makes the others padding.
    Unlike vLLM's operator, it takes sequence i's block from the first row of block_tables, plus i times
    that row's length. With drafts, the tokens are the last that was sampled and then spec_token, each
    position moves on by `accepted_num + 1`, and each sequence uses its own row.
  source: "manual: npu_advance_step_flashattn"
  chips: [A2, A3, 950]
  generations: [aclnn]
  dtypes:
    input_tokens: int64
    sampled_token_ids: int64
    input_positions: int64
    seq_lens: int64
    slot_mapping: int64
    block_tables: int64
    spec_token: int64
    accepted_num: int64
  limits: {num_queries: {value: {min: 1}}}
  moves: true
  sample: >-
    tensor([1, 2]), tensor([[7]]), tensor([3, 4]), tensor([4, 5]), tensor([6, 7]),
    integers(1, 9, 2, 3), 2, 1, 4
