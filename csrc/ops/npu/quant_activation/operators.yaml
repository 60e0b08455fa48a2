- schema: >-
    npu_dequant_swiglu_quant(Tensor x, *, Tensor? weight_scale=None, Tensor? activation_scale=None,
    Tensor? bias=None, Tensor? quant_scale=None, Tensor? quant_offset=None,
    Tensor? group_index=None, bool activate_left=False, int quant_mode=0, int? dst_type=None,
    int? round_mode=None, int? activate_dim=None, int swiglu_mode=0, float clamp_limit=7.0,
    float glu_alpha=1.702, float glu_bias=1.0) -> (Tensor, Tensor)
  doc: >-
    z = swiglu((x + int32 bias) * weight_scale * activation_scale + floating-point bias). Then
    round(z / quant_scale + quant_offset) and zeros, or with quant_mode 1 npu_dynamic_quant of
    z * quant_scale. swiglu_mode 2 gives g * sigmoid(glu_alpha * g) * (l + glu_bias), with g at most
    clamp_limit and l within it, and 1 takes g and l from alternate places. group_index counts the
    rows that use each row of the parameters, and later rows give zeros.
  source: "manual: npu_dequant_swiglu_quant; DequantSwigluQuantOpApi.cpp"
  chips: [A2, A3, 950]
  generations: [aclnn]
  dtypes:
    {x: [int32, floats], weight_scale: floats, activation_scale: floats, bias: [int32, floats],
     quant_scale: floats, quant_offset: floats}
  choices: {quant_mode: [0, 1], swiglu_mode: [0, 1, 2], round_mode: [0, 1, 2, 3, 4]}
  limits:
    x: {dtype: [int32, halves], code: acl}
    weight_scale: &float32 {dtype: float32, code: acl}
    activation_scale: *float32
    group_index: {dtype: int64, code: acl}
  sample:
    - >-
      codes(5, 128, dtype=int32), weight_scale=f(2, 128), activation_scale=f(5, 1),
      quant_scale=f(2, 64), group_index=tensor([1, 3]), quant_mode=1
    - call: >-
        codes(4, 6, dtype=int32), weight_scale=f(6), bias=f(6), quant_scale=f(1), quant_offset=f(1),
        round_mode=2, activate_dim=0, swiglu_mode=2
      chip: 950

- schema: >-
    npu_swiglu_quant(Tensor x, *, Tensor? smooth_scales=None, Tensor? offsets=None,
    Tensor? group_index=None, bool activate_left=False, int quant_mode=0, int group_list_type=0,
    ScalarType? dst_type=None) -> (Tensor, Tensor)
  doc: >-
    z = swiglu(x) * smooth_scales. Then round(z + offsets) and zeros, or with quant_mode 1
    round(z * scale) and each row's scale, 127 / max |z|: the reciprocal of npu_dynamic_quant's. int4
    comes two to an int8. group_index has the ends, or with group_list_type 1 the counts, of the rows
    that use each row of the parameters, and later rows give zeros.
  source: "manual: npu_swiglu_quant"
  chips: [A2, A3, 950]
  generations: [aclnn]
  dtypes: {x: floats, smooth_scales: floats, offsets: floats}
  choices: {quant_mode: [0, 1], group_list_type: [0, 1]}
  limits:
    x: {size: {dims: [-1], max: 8192}, evidence: source, source: SwigluquantKernelNpuOpApi.cpp}
    smooth_scales: *float32
    group_index: {dtype: int32, code: acl}
  sample: h(5, 40), smooth_scales=f(2, 20), offsets=f(2, 20), group_index=tensor([1, 4], int32)

- schema: >-
    npu_gelu_quant(Tensor self, *, Tensor? input_scale=None, Tensor? input_offset=None,
    str approximate='none', str quant_mode='dynamic', int? dst_type=None, str round_mode='rint')
    -> (Tensor, Tensor)
  doc: >-
    npu_dynamic_quant of gelu(self) * input_scale. The static quant_mode adds input_offset instead,
    rounds, and gives None for the scales.
  source: GeluQuantKernelNpuOpApi.cpp
  <<: &undocumented {evidence: inferred, chips: [950], generations: [aclnn]}
  dtypes: {self: floats, input_scale: floats, input_offset: floats}
  choices: {approximate: [none, tanh], quant_mode: [dynamic, static]}
  gaps: [the `round_mode` hybrid]
  sample: {call: "h(3, 40), input_scale=h(40)", chip: 950}

- schema: >-
    npu_swiglu_mx_quant(Tensor x, *, Tensor? group_index=None, int activate_dim=-1,
    bool activate_left=False, int swiglu_mode=0, float clamp_limit=7.0, float glu_alpha=1.702,
    float glu_bias=1.0, int group_mode=0, int axis=-1, int dst_type=296, str round_mode='rint',
    int scale_alg=0, float max_dtype_value=0) -> (Tensor, Tensor)
  doc: >-
    npu_dynamic_mx_quant along axis of the SwiGLU of npu_dequant_swiglu_quant. Groups of rows make no
    difference along the last axis. Along another they are not implemented, as group_mode is not
    published.
  source: SwigluMxQuantOpApi.cpp
  <<: *undocumented
  dtypes: {x: floats}
  choices: {swiglu_mode: [0, 1]}
  tuning_only: [group_mode]
  gaps:
    - "`scale_alg` 2"
    - a `max_dtype_value` other than 0
    - "`group_index` along another axis than the last"
  sample: {call: "h(3, 80)", chip: 950}

- schema: >-
    npu_swiglu_mx_quant_with_dual_axis(Tensor x, *, Tensor? group_index=None,
    bool activate_left=True, str round_mode='rint', int scale_alg=1, int dst_type=24,
    float dst_type_max=0) -> (Tensor, Tensor, Tensor, Tensor)
  doc: >-
    npu_dynamic_mx_quant_with_dual_axis of swiglu(x). With group_index, the second pair is that of
    npu_grouped_dynamic_mx_quant.
  source: SwigluMxQuantWithDualAxisOpApi.cpp
  <<: *undocumented
  dtypes: {x: floats}
  arguments: DualAxis
  gaps: ["`scale_alg` 2", a `dst_type_max` other than 0]
  sample: {call: "h(5, 12), group_index=tensor([2, 5])", chip: 950}

- schema: >-
    _npu_swiglu_backward_mx_quant_with_dual_axis(Tensor x, Tensor y_grad, *,
    Tensor? group_index=None, bool activate_left=True, str round_mode='rint', int scale_alg=1,
    int dst_type=24, float dst_type_max=0) -> (Tensor, Tensor, Tensor, Tensor)
  doc: The gradient of SwiGLU, quantised as npu_swiglu_mx_quant_with_dual_axis quantises its value.
  source: &backward SwigluBackwardMxQuantWithDualAxisOpApi.cpp
  <<: *undocumented
  dtypes: {x: floats}
  limits:
    x: {size: {dims: [-1], min: 64, multiple_of: 64}, evidence: source, source: *backward}
  function: swiglu_backward_mx_quant_with_dual_axis
  arguments: DualAxis
  gaps: ["`scale_alg` 2", a `dst_type_max` other than 0]
  sample: {call: "h(3, 64), h(3, 32)", chip: 950}

- schema: >-
    npu_swiglu_group_quant(Tensor x, *, Tensor? weight=None, Tensor? group_index=None,
    Tensor? scale=None, int dst_type=291, int quant_mode=0, int block_size=0,
    bool round_scale=False, float clamp_limit=-1.0, float dst_type_max=15.0,
    bool output_origin=False) -> (Tensor, Tensor, Tensor)
  doc: >-
    z = swiglu(x) * weight, clamped as in npu_dequant_swiglu_quant if clamp_limit is positive.
    quant_mode 3 gives z as HiFloat8 whatever dst_type says, the scale max |z| / dst_type_max of each
    group of rows that group_index counts, and with output_origin z itself, which has a gradient.
    quant_mode 2, which alone reads scale, is not implemented.
  source: SwigluGroupQuantKernelNpuOpApi.cpp
  <<: *undocumented
  dtypes: {x: floats, weight: floats}
  choices: {quant_mode: [2, 3]}
  unimplemented: [block_size, round_scale]
  tuning_only: [dst_type, scale]
  backward:
    "x, weight": npu_swiglu_group_quant_backward(grad2, x, weight=weight, clamp_limit=clamp_limit)
  gaps: ["`quant_mode` 2"]
  sample:
    call: >-
      h(5, 12), weight=f(5, 1), group_index=tensor([2, 3]), quant_mode=3, output_origin=True
    chip: 950
    results: shapes  # opcheck cannot differentiate results of which the first holds integers.

- schema: >-
    npu_swiglu_group_quant_backward(Tensor grad_y, Tensor x, *, Tensor? weight=None,
    Tensor? y_origin=None, Tensor? group_index=None, float clamp_limit=0.0) -> (Tensor, Tensor)
  doc: >-
    The gradients of x and weight in npu_swiglu_group_quant. y_origin stands for swiglu(x) in the
    latter. Rows that group_index does not count get zeros.
  source: SwigluGroupQuantBackwardKernelNpuOpApi.cpp
  <<: *undocumented
  dtypes: {grad_y: floats, x: floats, weight: floats, y_origin: floats}
  sample:
    call: h(5, 6), h(5, 12), weight=f(5, 1), group_index=tensor([1, 3]), clamp_limit=1.0
    chip: 950
