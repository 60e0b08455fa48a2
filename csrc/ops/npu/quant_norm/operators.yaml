- schema: >-
    npu_add_rms_norm_dynamic_quant(Tensor x1, Tensor x2, Tensor gamma, *,
    Tensor? smooth_scale1=None, Tensor? smooth_scale2=None, Tensor? beta=None, float epsilon=1e-6,
    bool[2]? output_mask=None, int? y_dtype=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    npu_dynamic_quant of rms_norm(x1 + x2) * gamma + beta, once for each smooth scale. Gives y1, y2,
    the sum, scale1 and scale2. Without output_mask, the second pair needs both smooth scales. A pair
    that is left out is two zeros.
  source: "manual: npu_add_rms_norm_dynamic_quant; vllm-ascend's fusion passes"
  chips: [A2, A3, 950]
  generations: [aclnn]
  dtypes: {x1: floats, gamma: floats, beta: floats, smooth_scale1: floats, smooth_scale2: floats}
  limits:
    x1:
      - {dtype: halves, empty: false, chips: [A2, A3], code: acl}
      - rank: {min: 2, max: 8}
        evidence: source
        source: AddRmsNormDynamicQuantKernelNpuOpApi.cpp
  sample: >-
    h(3, 40), h(3, 40), h(40), smooth_scale1=h(40), beta=h(40), output_mask=[True, True]

- schema: >-
    npu_add_rms_norm_quant(Tensor x1, Tensor x2, Tensor gamma, Tensor scales1, Tensor? zero_points1,
    Tensor? beta=None, Tensor? scales2=None, Tensor? zero_points2=None, *, int axis=-1,
    float epsilon=1e-06, bool div_mode=True, int? dst_type=None) -> (Tensor, Tensor, Tensor)
  doc: >-
    npu_quantize of rms_norm(x1 + x2) * gamma + beta, once for each pair of scales and zero points,
    and then the sum. An absent scales2 counts as 1.
  source: "manual: npu_add_rms_norm_quant"
  chips: [310P, A2, A3, 950]
  generations: [aclnn]
  dtypes:
    {x1: floats, gamma: floats, beta: floats, scales1: floats, scales2: floats,
     zero_points1: &zero_points [int8, int32, floats], zero_points2: *zero_points}
  choices: {axis: [-1]}
  limits:
    x1:
      - {rank: {max: 8}, code: acl}
      - &halves {dtype: halves, chips: [310P, A2, A3], code: acl}
      - {size: {dims: [-1], min: 32}, chips: [310P], code: acl}
  sample: h(3, 40), h(3, 40), h(40), positive(40), codes(40, dtype=int32), h(40)

- schema: >-
    npu_rms_norm_quant(Tensor x, Tensor gamma, Tensor beta, Tensor scale, Tensor offset,
    float epsilon=1e-06, *, int? dst_dtype=None) -> Tensor
  doc: >-
    round((rms_norm(x) * gamma + beta) / scale + offset). The manual's formula multiplies by scale,
    but upstream's tests divide.
  source: "manual: npu_rms_norm_quant"
  chips: [310P, 310B, A2, A3, 950]
  generations: [aclnn]
  dtypes: &static {x: floats, gamma: floats, beta: floats, scale: floats, offset: *zero_points}
  limits:
    x:
      - {rank: {max: 8}, empty: false, code: acl}
      - &older_halves {dtype: halves, chips: &older [310P, 310B, A2, A3], code: acl}
      - {size: {dims: [-1], min: 32}, chips: [310P], code: acl}
    scale: [*older_halves, {size: {dims: [0], max: 1}, code: acl}]
    offset: {dtype: int8, chips: *older, code: acl}
  arguments: RmsNormQuant
  sample: h(3, 40), h(40), h(40), positive(1, dtype=float16), codes(1)

- schema: >-
    npu_rms_norm_quant_v2(Tensor x, Tensor gamma, Tensor scale, *, Tensor? offset=None,
    Tensor? beta=None, float epsilon=1e-06, bool div_mode=True, int? dst_dtype=None)
    -> (Tensor, Tensor)
  doc: >-
    npu_rms_norm_quant, which multiplies by scale without div_mode, and rstd. That is empty unless x
    requires a gradient.
  source: RmsNormQuantKernelOpApiV2.cpp
  <<: &undocumented {evidence: inferred, chips: [950], generations: [aclnn]}
  dtypes: *static
  arguments: RmsNormQuant
  sample: {call: "h(3, 40), h(40), positive(40), offset=f(40)", chip: 950}

- schema: >-
    atb::_npu_quant_rms_norm(Tensor self, Tensor gamma, Tensor beta, Tensor scale, Tensor offset,
    Tensor(a!) output, float eps=1e-05) -> ()
  doc: npu_rms_norm_quant into an int8 output.
  source: QuantRmsNormAtb.cpp, test__npu_quant_rms_norm.py
  evidence: inferred
  chips: [310P, A2, A3]
  dtypes: {self: floats, gamma: floats, beta: floats, scale: floats, offset: int8, output: int8}
  arguments: RmsNormQuant
  function: quant_rms_norm
  rename: {self: x, eps: epsilon}
  sample: h(3, 32), h(1, 32), h(1, 32), positive(1, dtype=float16), codes(1), codes(3, 32)

- schema: >-
    npu_rms_norm_dynamic_mx_quant(Tensor x, Tensor gamma, *, Tensor? beta=None, float epsilon=1e-06,
    int scale_alg=0, str round_mode='rint', int dst_type=296) -> (Tensor, Tensor, Tensor)
  doc: >-
    npu_dynamic_mx_quant of rms_norm(x) * gamma + beta, and rstd. That is empty unless x requires a
    gradient.
  source: &mx RmsNormDynamicMxQuantKernelNpuOpApi.cpp
  <<: *undocumented
  dtypes: {x: floats, gamma: floats, beta: floats}
  limits: {x: {rank: {max: 7}, evidence: source, source: *mx}}
  arguments: RmsNormMx
  gaps: ["`scale_alg` 2"]
  sample: {call: "h(3, 40), h(40), beta=h(40)", chip: 950}

- schema: >-
    npu_add_rms_norm_dynamic_mx_quant(Tensor x1, Tensor x2, Tensor gamma, *, Tensor? beta=None,
    float epsilon=1e-06, int scale_alg=0, str round_mode='rint', int dst_type=296)
    -> (Tensor, Tensor, Tensor, Tensor)
  doc: npu_rms_norm_dynamic_mx_quant of x1 + x2. Gives the codes, the sum, the scales and rstd.
  source: &add_mx AddRmsNormDynamicMxQuantKernelNpuOpApi.cpp
  <<: *undocumented
  dtypes: {x1: floats, gamma: floats, beta: floats}
  limits: {x1: {rank: {max: 7}, evidence: source, source: *add_mx}}
  arguments: RmsNormMx
  rename: {x1: x, x2: addend}
  gaps: ["`scale_alg` 2"]
  sample: {call: "h(3, 40), h(3, 40), h(40), dst_type=292", chip: 950}

- schema: >-
    _npu_rms_norm_backward_quant(Tensor dy, Tensor x, Tensor rstd, Tensor gamma, Tensor scale_x, *,
    Tensor? offset_x=None, bool? div_mode=True, str quant_mode='static', int? dst_type=1)
    -> (Tensor, Tensor)
  doc: npu_rms_norm_backward, with npu_quantize of dx. Only the static quant_mode is published.
  source: _RmsNormBackwardQuantKernelNpuOpApi.cpp
  <<: *undocumented
  dtypes: {x: floats, rstd: float32, gamma: floats, scale_x: floats, offset_x: *zero_points}
  unimplemented: [quant_mode]
  function: rms_norm_backward_quant
  arguments: RmsNormBackwardQuant
  sample: {call: "h(3, 40), h(3, 40), positive(3, 1), h(40), positive(1) / 8", chip: 950}
