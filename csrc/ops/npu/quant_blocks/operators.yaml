- schema: >-
    npu_dynamic_mx_quant(Tensor input, *, int axis=-1, str round_mode='rint', int dst_type=296,
    int block_size=32, int? scale_alg=0, float dst_type_max=0.0, float max_low_bound=0.0)
    -> (Tensor, Tensor)
  doc: >-
    Microscaling: the codes, and for each block along axis a power of two, as its exponent plus 127.
    In every MX operator, scale_alg 2 and dst_type_max are not implemented.
  source: DynamicMxQuantKernelNpuOpApi.cpp
  <<: &undocumented
    evidence: inferred
    chips: [950]
    feature: HiFloat8, float8 and float4 quantisation
    generations: [aclnn]
  dtypes: {input: floats}
  unimplemented: [max_low_bound]
  gaps: ["`scale_alg` 2", a `dst_type_max` other than 0]
  sample: {call: "h(5, 70)", chip: 950}

- schema: >-
    npu_dynamic_mx_quant_with_dual_axis(Tensor input, *, str round_mode='rint', int dst_type=296,
    int scale_alg=0, float? dst_type_max=0.0) -> (Tensor, Tensor, Tensor, Tensor)
  doc: npu_dynamic_mx_quant along the last axis, and again along the one before it.
  source: DynamicMxQuantWithDualAxisKernelNpuOpApi.cpp
  <<: *undocumented
  dtypes: {input: floats}
  gaps: ["`scale_alg` 2", a `dst_type_max` other than 0]
  sample: {call: "h(35, 6)", chip: 950}

- schema: >-
    npu_grouped_dynamic_mx_quant(Tensor x, Tensor group_index, *, str round_mode='rint',
    int dst_type=23, int blocksize=32, int? scale_alg=0, float? dst_type_max=0.0)
    -> (Tensor, Tensor)
  doc: >-
    npu_dynamic_mx_quant along the rows, starting afresh in each group. group_index has the row at
    which each ends. The scales of group g, which starts at row r, begin at row r // 64 + g.
  source: GroupedDynamicMxQuantKernelNpuOpApi.cpp
  <<: *undocumented
  dtypes: {x: floats}
  choices: {blocksize: [32]}
  gaps: ["`scale_alg` 2", a `dst_type_max` other than 0]
  sample: {call: "h(40, 6), tensor([3, 40], int32)", chip: 950}

- schema: >-
    npu_dynamic_block_mx_quant(Tensor input, *, str round_mode='rint', int dst_type=296,
    int scale_alg=0, float dst_type_max=0.0) -> (Tensor, Tensor, Tensor)
  doc: >-
    Microscaling with one scale for each tile of 32 by 32. The scales come twice: laid out as for
    blocks along the last axis, and as for blocks along the one before it.
  source: DynamicBlockMxQuantKernelNpuOpApi.cpp
  <<: *undocumented
  dtypes: {input: floats}
  gaps: ["`scale_alg` 2", a `dst_type_max` other than 0]
  sample: {call: "h(5, 34)", chip: 950}

- schema: >-
    npu_dynamic_dual_level_mx_quant(Tensor input, *, Tensor? smooth_scale=None,
    str round_mode='rint') -> (Tensor, Tensor, Tensor)
  doc: >-
    Divides each 512 values of a row by max / 6, rounds to the input's dtype, and microscales that
    to float4_e2m1. Gives the codes, the float32 scales and the MX scales.
  source: "manual: npu_dynamic_dual_level_mx_quant"
  chips: [950]
  generations: [aclnn]
  dtypes: {input: floats}
  limits: {input: {dtype: halves, rank: {max: 7}, empty: false, code: acl}}
  unimplemented: [smooth_scale]
  sample: {call: "h(3, 70)", chip: 950}

- schema: >-
    npu_anti_mx_quant(Tensor x, Tensor mxscale, *, int? axis=-1, int? dst_type=15,
    int? src_type=292) -> Tensor
  doc: The way back from npu_dynamic_mx_quant, for blocks of 32.
  source: AntiMxQuantKernelNpuOpApi.cpp
  <<: *undocumented
  limits:
    x: {rank: {max: 7}, code: value, evidence: source, source: AntiMxQuantKernelNpuOpApi.cpp}
  sample:
    call: codes(5, 20, dtype=uint8), integers(120, 130, 5, 1, 2, dtype=uint8), src_type=296
    chip: 950

- schema: >-
    npu_dynamic_block_quant(Tensor x, *, float min_scale=0.0, str round_mode='rint', int dst_type=1,
    int row_block_size=1, int col_block_size=128, float dst_type_max=0.0)
    -> (Tensor y, Tensor scale)
  doc: >-
    For each block of the last two axes, the float32 scale that takes its largest magnitude to the
    largest code, or min_scale if that is more, and the codes of x / scale.
  source: "manual: npu_dynamic_block_quant; vllm-ascend's 950 code"
  chips: [A2, A3, 950]
  <<: &blocks
    generations: [aclnn]
    dtypes: {x: floats}
    arguments: BlockQuant
  limits:
    x: &halves {dtype: halves, code: acl}
    row_block_size: {value: 1, chips: [A2, A3], code: acl}
    col_block_size: {value: 128, chips: [A2, A3], code: acl}
  gaps: [the `round_mode` hybrid]
  sample: h(3, 130)

- schema: >-
    npu_grouped_dynamic_block_quant(Tensor x, Tensor group_list, *, float min_scale=0.0,
    str round_mode='rint', int dst_type=291, int row_block_size=1, int col_block_size=128,
    int group_list_type=0, float dst_type_max=0.0) -> (Tensor, Tensor)
  doc: >-
    npu_dynamic_block_quant, starting afresh in each group of rows, and with scales of at most
    1 / min_scale. group_list has the row at which each ends. The scales of group g, which starts
    at row r, begin at row r // row_block_size + g.
  source: "manual: npu_grouped_dynamic_block_quant"
  chips: [950]
  <<: *blocks
  choices: {group_list_type: [0]}
  limits:
    x: *halves
    group_list: {dtype: int32, code: acl}
    col_block_size: {value: {multiple_of: 64, max: 256}, code: acl}
  gaps: [the `round_mode` hybrid]
  sample: {call: "h(5, 70), tensor([2, 5], int32), col_block_size=64", chip: 950}

- schema: >-
    npu_rotate_quant(Tensor x, Tensor rotation, *, Tensor? alpha=None, int? dst_dtype=None,
    int? axis=-1, str? round_mode='rint', int? scale_alg=0, float? dst_type_max=0.0,
    bool? transpose_y=False) -> (Tensor, Tensor)
  doc: >-
    Multiplies each block of a row by the square matrix rotation, or by its own of a stack. Then
    npu_dynamic_quant to an integer type, or npu_dynamic_mx_quant to a float one. For the latter, an
    alpha between 0 and 1 clips each 32 values to that share of their largest magnitude.
  source: "manual: npu_rotate_quant"
  chips: [A2, A3, 950]
  generations: [aclnn]
  dtypes: {x: floats, alpha: floats}
  limits:
    x:
      - {dtype: halves, rank: {max: 7}, code: acl}
      - rank: 2
        size: {dims: [-1], min: 128, max: 16000, multiple_of: 8}
        chips: [A2, A3]
        code: acl
    rotation: {rank: 2, size: {dims: [-1], min: 16, max: 1024}, chips: [A2, A3], code: acl}
  gaps: ["`scale_alg` 2", a `dst_type_max` other than 0]
  sample:
    - h(3, 128), h(16, 16)
    - {call: "h(3, 64), h(2, 32, 32), alpha=tensor([0.5], float32), dst_dtype=24", chip: 950}

- schema: >-
    npu_kronecker_quant(Tensor x, Tensor kronecker_p1, Tensor kronecker_p2, float? clip_ratio=None,
    int? dst_dtype=None, float? dst_type_max=None) -> (Tensor out, Tensor quant_scale)
  doc: >-
    kronecker_p1 @ x[i] @ kronecker_p2 as packed int4, with the scale max / (7 * clip_ratio) for each
    i. On the 950 also flattened and microscaled to float4_e2m1, where a clip_ratio below 1 is not
    implemented.
  source: "_op_plugin_docs.py, KroneckerQuantKernelNpuOpApi.cpp"
  chips: [A2, A3, 950]
  generations: [aclnn]
  dtypes: {x: floats}
  limits: {x: *halves}
  gaps: [a `dst_type_max` other than 0, "`clip_ratio` for float4"]
  sample: h(3, 5, 16), h(5, 5), h(16, 16), 0.9
