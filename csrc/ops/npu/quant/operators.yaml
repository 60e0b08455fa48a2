- schema: npu_dtype_cast(Tensor self, int dtype, int? input_dtype=None) -> Tensor
  doc: >-
    Tensor.to, always a copy, and on the 950 also to and from HiFloat8, float6, float4 and int4.
    input_dtype says how to read self's bytes. Only casts between PyTorch's own dtypes have a gradient.
  <<: &cast
    source: CastKernelNpuOpApi.cpp, CastKernelNpu.cpp
    evidence: source
    generations: [aclop, aclnn]
    backward: linear
    front: true
  sample:
    - h(5, 18), float32
    - {call: "h(5, 18), 290", chip: 950, differentiable: false}
    - {call: "codes(5, 9, dtype=uint8), float16, 296", chip: 950, differentiable: false}

- schema: >-
    npu_dtype_cast_backward(Tensor grad, ScalarType dtype, int? grad_dtype=None,
    int? input_dtype=None) -> Tensor
  doc: The gradient of npu_dtype_cast. It reads grad as grad_dtype, and gives input_dtype or dtype.
  <<: *cast
  sample: h(5, 18), float32

- schema: _npu_dtype_cast(Tensor self, ScalarType dtype) -> Tensor
  doc: npu_dtype_cast between PyTorch's own dtypes.
  <<: *cast
  function: plain_cast
  sample: h(5, 18), float32

- schema: _npu_dtype_cast_backward(Tensor grad, ScalarType dtype) -> Tensor
  doc: The gradient of _npu_dtype_cast.
  <<: *cast
  function: plain_cast
  rename: {grad: self}
  sample: h(5, 18), float32

- schema: npu_dtype_cast_(Tensor(a!) self, Tensor src) -> Tensor(a!)
  doc: Copies src into self. As on the card, it does nothing if their dtypes are equal.
  source: CastKernelNpu.cpp
  evidence: source
  generations: [aclop]
  sample: f(5, 18), h(5, 18)

- schema: foothill::npu_dtype_cast_functional(Tensor self, Tensor src) -> Tensor
  form_of: npu_dtype_cast_
  backward: {"self, src": "foothill::npu_dtype_cast_in_place_backward(grad, src.dtype)"}

- schema: >-
    foothill::npu_dtype_cast_in_place_backward(Tensor grad, ScalarType src_dtype)
    -> (Tensor, Tensor)
  doc: The gradients of self and src in npu_dtype_cast_.
  backward: linear
  sample: h(5, 18), float32

- schema: >-
    npu_quantize(Tensor self, Tensor scales, Tensor? zero_points, int dtype, int axis=1,
    bool div_mode=True) -> Tensor
  doc: round(x / scales + zero_points), or without div_mode round(x * scales + zero_points).
  source: "manual: npu_quantize"
  <<: &static
    chips: [310P, A2, A3, 950]
    feature: the quantised operators
  generations: [aclop, aclnn]
  dtypes: {self: floats, scales: floats, zero_points: [int8, uint8, int32, floats]}
  sample:
    - h(5, 32), positive(32), codes(32), torch.qint8
    - h(5, 32), h(32), h(32), torch.quint4x2, -1, False

- schema: >-
    npu_anti_quant(Tensor x, Tensor scale, *, Tensor? offset=None, int? dst_dtype=None,
    int? src_dtype=None) -> Tensor
  doc: >-
    (x + offset) * scale, along the last axis. An int32 x holds packed int4, and a uint8
    one HiFloat8.
  source: "manual: npu_anti_quant"
  <<: *static
  generations: [aclnn]
  dtypes: {scale: floats, offset: floats}
  limits: {x: {rank: {max: 8}, code: acl}, scale: {dtype: [float32, bfloat16], code: acl}}
  sample:
    - codes(5, 32), f(32), offset=f(32)
    - codes(5, 4, dtype=int32), f(32), src_dtype=torch.quint4x2

- schema: >-
    npu_dynamic_quant(Tensor input, *, Tensor? smooth_scales=None, Tensor? group_index=None,
    int? dst_type=None, str quant_mode='pertoken', float dst_type_max=0.0) -> (Tensor, Tensor)
  doc: >-
    The codes of input * smooth_scales, and for each row the scale that takes its largest magnitude
    to the largest code. group_index has the row at which each row of smooth_scales ends.
  <<: &dynamic
    generations: [aclnn]
    dtypes: {input: floats, smooth_scales: floats, group_index: int32}
    limits: {input: &halves {dtype: halves, code: acl}, smooth_scales: *halves}
    arguments: DynamicQuant
  source: "manual: npu_dynamic_quant; vllm-ascend's 310P code"
  chips: [310P, A2, A3, 950]
  sample:
    - &grouped_rows h(5, 32), smooth_scales=h(2, 32), group_index=tensor([3, 5], int32)
    - {call: "h(5, 32), dst_type=290, quant_mode='perchannel'", chip: 950}

- schema: >-
    npu_dynamic_quant_asymmetric(Tensor input, *, Tensor? smooth_scales=None,
    Tensor? group_index=None, int? dst_type=None, str quant_mode='pertoken', float dst_type_max=0.0)
    -> (Tensor, Tensor, Tensor)
  doc: npu_dynamic_quant with an offset too, so that each row's range takes all the codes.
  <<: *dynamic
  source: "manual: npu_dynamic_quant_asymmetric"
  chips: [A2, A3, 950]
  sample: *grouped_rows

- schema: >-
    npu_group_quant(Tensor x, Tensor scale, Tensor group_index, *, Tensor? offset=None,
    ScalarType? dst_dtype=None) -> Tensor
  doc: >-
    round(x * scale + offset). group_index has the row of x at which each row of scale ends, and
    offset is one value.
  source: "manual: npu_group_quant"
  chips: [A2, A3]
  generations: [aclnn]
  dtypes: {x: floats, scale: floats, offset: floats}
  sample: h(5, 16), f(2, 16), tensor([2, 5]), offset=f(1)

- schema: >-
    npu_quant_max(Tensor x, Tensor scale, *, str round_mode='rint', int dst_dtype=291,
    Tensor? group_list=None) -> (Tensor, Tensor)
  doc: >-
    x * scale as an 8-bit float, and max |x|. With group_list, which has the ends of groups along the
    first axis, each has its own scale and maximum.
  source: _op_plugin_docs.py
  chips: [950]
  generations: [aclnn]
  dtypes: {x: floats, scale: float32}
  limits:
    x: {rank: {max: 8}, code: acl}
    group_list: {dtype: int64, size: {dims: [0], max: 384}, code: acl}
  gaps: [the `round_mode` hybrid]
  sample: {call: "h(5, 6), f(2), group_list=tensor([2, 5])", chip: 950}

- schema: >-
    atb::_npu_quantize_per_tensor(Tensor x, Tensor scale, Tensor zero_point, Tensor(a!) y) -> ()
  doc: >-
    y = round(x / scale) + zero_point, in int8. Both broadcast, and an empty zero_point counts as 0.
  source: QuantPerTensorAtb.cpp, test_atb_quant_per_tensor.py
  evidence: inferred
  chips: [310P, A2, A3]
  dtypes: {x: floats, scale: floats, zero_point: int8, y: int8}
  function: quantize_per_tensor
  arguments: QuantizePerTensor
  sample: h(3, 16), positive(16, dtype=float16), codes(16), codes(3, 16)

- schema: >-
    npu_dequant_bias(Tensor x, Tensor weight_scale, Tensor? activation_scale, Tensor? bias, *,
    ScalarType? output_dtype=None) -> Tensor
  doc: >-
    The output stage of npu_quant_matmul alone: (x + int32 bias) * weight_scale * activation_scale
    + floating-point bias.
  source: DequantBiasNpuOpApi.cpp, test_npu_dequant_bias.py
  evidence: inferred
  chips: [A2, A3]
  generations: [aclnn]
  format_aware: true
  dtypes: {x: int32, weight_scale: floats, activation_scale: floats, bias: [int32, floats]}
  sample: codes(3, 6, dtype=int32), f(6), f(3), f(6)

- schema: >-
    npu_ifmr(Tensor data, Tensor data_min, Tensor data_max, Tensor cumsum, float min_percentile,
    float max_percentile, float search_start, float search_end, float search_step, bool with_offset)
    -> (Tensor, Tensor)
  doc: >-
    The int8 scale and offset with the least squared error on data. The percentiles of its cumulative
    histogram give a range, whose top is tried times each factor from search_start up to search_end.
  source: IfmrKernelNpu.cpp, test_ifmr.py
  evidence: source
  generations: [aclop]
  dtypes: {data: floats, data_min: floats, data_max: floats, cumsum: int32}
  sample: >-
    f(4, 6), tensor([-3], float32), tensor([3], float32), tensor([2, 12, 22, 24], int32), 0.99, 0.99,
    0.7, 1.3, 0.25, True

- schema: >-
    npu_weight_quant_preprocess(Tensor weight, Tensor weight_scale, int x_dtype, int weight_dtype,
    int weight_scale_dtype, Tensor? weight_offset=None, Tensor? bias=None, int? x_scale_dtype=None,
    int? k_group_size=0) -> (Tensor, Tensor, Tensor, Tensor)
  doc: >-
    Copies of a transposed float4 weight, in FRACTAL_NZ_C0_16, and of its MX scales, offset and bias,
    for a product with microscaled float8_e4m3fn.
  source: WeightQuantPreprocessKernelNpuOpApi.cpp
  evidence: source
  chips: [950]
  generations: [aclnn]
  choices: {k_group_size: [0, 32]}
  sample:
    call: codes(32, 6, dtype=uint8), codes(1, 6, 2, dtype=uint8), 292, 296, 293, None, f(6), 293
    lenient: true

- schema: npu_trans_quant_param(Tensor scale, Tensor? offset=None, int? round_mode=0) -> Tensor
  doc: >-
    Packs each scale, cut to ten mantissa bits, and its offset into an int64. round_mode 0 truncates
    the scale, and 1 rounds it.
  source: "manual: npu_trans_quant_param"
  <<: *static
  generations: [aclnn]
  dtypes: {scale: float32, offset: float32}
  sample: f(6), f(6)

- schema: npu_convert_weight_to_int4pack(Tensor weight, int inner_k_tiles=0) -> Tensor
  doc: >-
    Packs eight values from -8 to 7 into each int32 of the last axis, the first lowest. A FRACTAL_NZ
    weight stays so. A float32 weight holds values of float4_e2m1, and is packed into float32.
  source: ConvertWeightToINT4PackKernelNpuOpApi.cpp
  evidence: source
  generations: [aclnn]
  format_aware: true
  dtypes: {weight: [int32, float32]}
  tuning_only: [inner_k_tiles]
  sample: codes(5, 16, dtype=int32)

- schema: >-
    npu_quant_conv2d(Tensor input, Tensor weight, Tensor scale, int[2] strides=1, int[2] pads=0,
    int[2] dilations=1, int groups=1, int offset_x=0, str round_mode='rint', int? output_dtype=None,
    Tensor? bias=None, Tensor? offset=None, int? input_dtype=None, int? weight_dtype=None) -> Tensor
  doc: >-
    (conv(input, weight) + bias) * scale, with the input padded by offset_x, for int8, float8_e4m3fn
    or HiFloat8. The scale is packed. Only the 950 has the aclnn kernel.
  source: "manual: QuantConv2d; QuantConv2DKernelNpu.cpp, QuantConv2DKernelNpuOpApi.cpp"
  <<: *static
  generations: [aclop, aclnn]
  dtypes: {scale: int64}
  limits: {weight: {size: {dims: [2, 3], max: 255}, code: acl}}
  sample:
    - >-
      codes(2, 4, 6, 9), codes(8, 4, 3, 3), packed_scales(8), [1, 2], [1, 0], [1, 1], 1,
      output_dtype=float16, bias=codes(8, dtype=int32)
    - >-
      codes(2, 4, 6, 9), codes(8, 1, 3, 3), packed_scales(8), [1, 2], [1, 0], [1, 1], 4,
      output_dtype=float16, bias=codes(8, dtype=int32)
    - call: >-
        codes(2, 4, 6, 9, dtype=uint8), codes(8, 4, 3, 3, dtype=uint8), packed_scales(8), [1, 2],
        [1, 0], [1, 1], output_dtype=float32, bias=f(8), input_dtype=290, weight_dtype=290
      chip: 950
