- schema: >-
    npu_quant_matmul(Tensor x1, Tensor x2, Tensor scale, *, Tensor? offset=None,
    Tensor? pertoken_scale=None, Tensor? bias=None, int? output_dtype=None, int? x1_dtype=None,
    int? x2_dtype=None, int? pertoken_scale_dtype=None, int? scale_dtype=None,
    int[]? group_sizes=None, Tensor? y_scale=None) -> Tensor
  doc: >-
    (x1 @ x2 + int32 bias) * scale * pertoken_scale + offset + floating-point bias, for int8, packed
    int4, 8-bit floats or float4. The two scales may instead be MX scales, or floats for blocks of
    group_sizes. y_scale multiplies the product with a float4 x2.
  source: "manual: npu_quant_matmul"
  <<: &products
    chips: [310P, A2, A3, 950]
    feature: the quantised operators
  generations: [aclnn]
  format_aware: true
  dtypes: {offset: floats, bias: [int32, floats], y_scale: int64}
  limits: {x1: &operand {rank: {max: 6}, code: acl}, x2: *operand}
  sample:
    - codes(2, 5, 32), codes(32, 6), positive(6) / 8, offset=f(6), bias=codes(6, dtype=int32)
    - codes(5, 32), codes(32, 6), f(6), pertoken_scale=f(5), bias=f(6), output_dtype=bfloat16
    - codes(5, 4, dtype=int32), codes(32, 2, dtype=int32), f(16), output_dtype=float16
    - call: >-
        codes(3, 20, dtype=uint8), codes(40, 3, dtype=uint8),
        integers(125, 129, 1, 6, 2, dtype=uint8), scale_dtype=293, x1_dtype=296, x2_dtype=296,
        pertoken_scale=integers(125, 129, 3, 1, 2, dtype=uint8), pertoken_scale_dtype=293,
        output_dtype=float16
      chip: 950

- schema: >-
    npu_weight_quant_batchmatmul(Tensor x, Tensor weight, Tensor antiquant_scale,
    Tensor? antiquant_offset=None, Tensor? quant_scale=None, Tensor? quant_offset=None,
    Tensor? bias=None, int antiquant_group_size=0, int inner_precise=0, int? weight_dtype=None)
    -> Tensor
  doc: >-
    x @ ((weight + antiquant_offset) * antiquant_scale) + bias, requantised to int8 if quant_scale is
    given. An antiquant_scale of bytes holds MX scales.
  source: "manual: npu_weight_quant_batchmatmul"
  <<: *products
  generations: [aclnn]
  format_aware: true
  dtypes:
    x: floats
    antiquant_offset: [floats, int32]
    quant_scale: [float32, int64]
    quant_offset: float32
    bias: floats
  choices: {inner_precise: [0, 1]}
  limits: {x: {dtype: halves, empty: false, size: {dims: [-1], max: 65535}, code: acl}}
  tuning_only: [inner_precise]
  sample:
    - h(5, 64), codes(64, 6), h(2, 6), h(2, 6), bias=h(6), antiquant_group_size=32
    - h(5, 64), codes(64, 2, dtype=int32), h(16), None, f(16), f(16)

- schema: >-
    npu_quant_matmul_gelu(Tensor x1, Tensor x2, Tensor x1_scale, Tensor x2_scale, *,
    Tensor? bias=None, str? approximate='gelu_erf') -> Tensor
  doc: >-
    GELU of npu_quant_matmul, for int8 or packed int4. It is bfloat16 if x2_scale or bias is, and
    otherwise float16.
  source: "manual: npu_quant_matmul_gelu"
  chips: [A2, A3]
  generations: [aclnn]
  format_aware: true
  dtypes: {x1: [int8, int32], x1_scale: floats, x2_scale: floats, bias: [int32, floats]}
  limits:
    x1: *operand
    x2: *operand
    x1_scale: &float32 {dtype: float32, code: acl}
    x2_scale: {dtype: [float32, bfloat16], code: acl}
  sample: codes(5, 32), codes(32, 6), f(5), f(6) / 32, bias=f(6)

- schema: >-
    npu_quant_matmul_reduce_sum(Tensor x1, Tensor x2, *, Tensor? x1_scale=None,
    Tensor? x2_scale=None) -> Tensor
  doc: The sum over a batch of x1[i] @ x2[i] * x1_scale[i] * x2_scale, in bfloat16.
  source: "manual: npu_quant_matmul_reduce_sum"
  chips: [A2, A3]
  generations: [aclnn]
  format_aware: true
  dtypes: {x1: int8, x2: int8, x1_scale: floats, x2_scale: floats}
  limits: {x1_scale: *float32, x2_scale: {dtype: bfloat16, code: acl}}
  sample:
    call: codes(2, 5, 32), codes(2, 32, 6), x1_scale=f(2, 5), x2_scale=f(6, dtype=bfloat16)
    # No sample is FRACTAL_NZ, so it runs where only lenient mode takes it, whatever its format.
    chip: 950
    lenient: true

- schema: >-
    npu_quant_matmul_dequant(Tensor x, Tensor quantized_weight, Tensor weight_scale, *,
    Tensor? bias=None, Tensor? x_scale=None, Tensor? x_offset=None, Tensor? smooth_scale=None,
    str? quant_mode='pertoken') -> Tensor
  doc: >-
    Quantises x * smooth_scale to int8, by x_scale or else by its own largest magnitudes, and
    multiplies it by the transpose of quantized_weight and by both scales. No open source defines bias
    and x_offset.
  source: test_quant_matmul_dequant.py
  evidence: inferred
  chips: [310P]
  generations: [aclnn]
  dtypes:
    {x: floats, quantized_weight: int8, weight_scale: [float32, int64], x_scale: float32,
     smooth_scale: floats}
  choices: {quant_mode: [pertoken, pertensor]}
  unimplemented: [bias, x_offset]
  sample: {call: "h(5, 32), codes(6, 32), f(6), smooth_scale=h(32)", chip: 310P}

- schema: >-
    npu_add_quant_matmul(Tensor self, Tensor x1, Tensor x2, Tensor x2_scale, *,
    Tensor? x1_scale=None, int[]? group_sizes=None, int? x1_dtype=None, int? x2_dtype=None,
    int? x1_scale_dtype=None, int? x2_scale_dtype=None) -> Tensor
  doc: self plus npu_quant_matmul, in float32, for float8 with MX scales or for HiFloat8.
  source: "manual: npu_add_quant_matmul_"
  <<: &narrow_floats {chips: [950], generations: [aclnn]}
  dtypes: {self: float32}
  sample: &accumulating
    call: >-
      f(3, 5), codes(3, 8, dtype=uint8), codes(8, 5, dtype=uint8), f(1), x1_scale=f(1),
      x1_dtype=290, x2_dtype=290
    chip: 950

- schema: >-
    npu_add_quant_matmul_(Tensor(a!) self, Tensor x1, Tensor x2, Tensor x2_scale, *,
    Tensor? x1_scale=None, int[]? group_sizes=None, int? x1_dtype=None, int? x2_dtype=None,
    int? x1_scale_dtype=None, int? x2_scale_dtype=None) -> Tensor(a!)
  form_of: npu_add_quant_matmul
  sample: *accumulating

- schema: >-
    npu_transpose_quant_batchmatmul(Tensor x1, Tensor x2, int dtype, *, Tensor? bias=None,
    Tensor? x1_scale=None, Tensor? x2_scale=None, int[]? group_sizes=None, int[]? perm_x1=None,
    int[]? perm_x2=None, int[]? perm_y=None, int? batch_split_factor=1, int? x1_dtype=None,
    int? x2_dtype=None) -> Tensor
  doc: >-
    npu_quant_matmul of an x1 of [m, batch, k] and an x2 of [batch, k, n] or its transpose, as
    [m, batch, n]. MX scales have their operand's order of axes.
  source: "manual: npu_transpose_quant_batchmatmul"
  <<: *narrow_floats
  format_aware: true
  limits: {batch_split_factor: {value: 1, code: acl}}
  sample:
    call: >-
      codes(3, 2, 8, dtype=uint8), codes(2, 8, 5, dtype=uint8), float16, x2_scale=f(5),
      x1_dtype=290, x2_dtype=290
    chip: 950

- schema: >-
    npu_dual_level_quant_matmul(Tensor x1, Tensor x2, Tensor x1_level0_scale,
    Tensor x2_level0_scale, Tensor x1_level1_scale, Tensor x2_level1_scale, *, Tensor? bias=None,
    int output_dtype=15) -> Tensor
  doc: >-
    x1 @ x2.T + bias for operands from npu_dynamic_dual_level_mx_quant, with x2_level0_scale
    transposed.
  source: DualLevelQuantMatmulKernelNpuOpApi.cpp
  evidence: source
  <<: *narrow_floats
  format_aware: true
  dtypes: {x1_level0_scale: float32, x2_level0_scale: float32, bias: floats}
  sample:
    call: >-
      codes(3, 20, dtype=uint8), codes(5, 20, dtype=uint8), f(3, 1), f(1, 5),
      integers(125, 129, 3, 1, 2, dtype=uint8), integers(125, 129, 5, 1, 2, dtype=uint8), bias=f(5)
    lenient: true
