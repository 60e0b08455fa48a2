# Casts, quantisers, packing and the quantised convolution. The manuals do not cover the 950, so a
# list of dtypes from them stops short of it.

- name: npu_cast_narrow_formats
  operators: [npu_dtype_cast, _npu_dtype_cast]
  chips: &before_950 [910A, 310P, A2, 310B, A3]
  says: a cast cannot read or give HiFloat8, float8, float6, float4 or int4
  fix: Convert on the CPU, or use a 950.
  code: ERR00100
  evidence: card
  source: https://github.com/Ascend/pytorch/issues/100
  breaks: torch_npu.npu_dtype_cast(h(4), float8_e4m3fn)
  keeps: torch_npu.npu_dtype_cast(h(4), float32)

- name: npu_cast_from_int4
  operators: npu_dtype_cast
  chips: [950]
  says: input_dtype may not be int4, for which the card leaves the result half as long
  fix: Unpack with npu_anti_quant.
  evidence: inferred
  source: CastKernelNpuOpApi.cpp
  breaks: torch_npu.npu_dtype_cast(codes(4, dtype=uint8), float32, torch_npu.int4)
  keeps: torch_npu.npu_dtype_cast(codes(4, dtype=uint8), float32, torch_npu.hifloat8)

- name: npu_cast_float6
  operators: npu_dtype_cast
  chips: [950]
  when: $dtype == 294 || $dtype == 295 || $input_dtype == 294 || $input_dtype == 295
  says: no open source shows a cast of float6, which Foothill holds in the low six bits of a byte
  fix: Use a float8 or float4 type.
  evidence: inferred
  source: CalcuOpUtil.cpp
  breaks: torch_npu.npu_dtype_cast(f(4), 294)
  keeps: torch_npu.npu_dtype_cast(f(4), torch_npu.hifloat8)

- name: npu_cast_narrow_partner
  operators: npu_dtype_cast
  chips: [950]
  says: HiFloat8 and float4 may convert only to and from float32, float16 and bfloat16
  fix: Cast through float32.
  evidence: inferred
  source: test_dtype_cast.py
  breaks: torch_npu.npu_dtype_cast(codes(4, dtype=int32), torch_npu.hifloat8)
  keeps: torch_npu.npu_dtype_cast(f(4), torch_npu.hifloat8)

- name: npu_cast_aclop_dtype_number
  operators: npu_dtype_cast
  <<: &aclop_cast {generation: aclop, kind: defect, evidence: source, source: CastKernelNpu.cpp}
  when: $dtype >= 256
  says: with jit_compile on, the card misreads torch_npu's dtype numbers as PyTorch's
  fix: Pass a torch.dtype.
  breaks: torch_npu.npu_dtype_cast(f(4), torch_npu.float16)
  keeps: torch_npu.npu_dtype_cast(f(4), float16)

- name: npu_cast_aclop_input_dtype
  operators: npu_dtype_cast
  <<: *aclop_cast
  when: $input_dtype.given()
  says: with jit_compile on, the card ignores input_dtype
  fix: Use Tensor.view to read the bytes as another dtype.
  breaks: torch_npu.npu_dtype_cast(codes(4), float32, uint8)
  keeps: torch_npu.npu_dtype_cast(codes(4), float32)

- name: npu_cast_in_place_equal_dtypes
  operators: npu_dtype_cast_.default
  chips: *before_950
  when: $self.dtype == $src.dtype
  kind: defect
  says: nothing is copied when the dtypes are equal
  fix: Use Tensor.copy_.
  evidence: source
  source: CastKernelNpu.cpp
  breaks: torch_npu.npu_dtype_cast_(f(4), f(4))
  keeps: torch_npu.npu_dtype_cast_(f(4), h(4))

- name: int4_needs_a2
  operators:
    [npu_quantize, npu_anti_quant, npu_dynamic_quant, npu_quant_matmul, npu_weight_quant_batchmatmul]
  chips: &before_a2 [910A, 310P, 310B]
  says: values cannot be int4
  fix: Quantise to int8.
  code: ERR00100
  evidence: manual
  source: "manual: npu_quantize, npu_anti_quant, npu_quant_matmul, npu_weight_quant_batchmatmul"
  breaks: torch_npu.npu_anti_quant(codes(2, 1, dtype=int32), f(8))
  keeps: torch_npu.npu_anti_quant(codes(2, 8), f(8))

- name: quantize_dividing_scales_dtype
  <<: &quantize
    operators: npu_quantize
    code: ERR00100
    evidence: manual
    source: "manual: npu_quantize"
  chips: *before_950
  when: $div_mode.is_true() && $scales.is(kFloat16)
  says: with div_mode, scales must be float32 or bfloat16
  fix: Use scales.float().
  breaks: torch_npu.npu_quantize(h(2, 4), positive(4, dtype=float16), None, torch.qint8)
  keeps: &dividing torch_npu.npu_quantize(h(2, 4), positive(4), codes(4), torch.qint8)

- name: quantize_dividing_zero_points_dtype
  <<: *quantize
  chips: *before_950
  when: $div_mode.is_true() && $zero_points.is(kFloat16 | kFloat32)
  says: with div_mode, zero_points must be int8, uint8, int32 or bfloat16
  fix: Use zero_points.int().
  breaks: torch_npu.npu_quantize(h(2, 4), positive(4), f(4), torch.qint8)
  keeps: *dividing

- name: quantize_multiplying_dtypes
  <<: *quantize
  chips: *before_950
  when: >-
    !$div_mode.is_true() &&
    ($scales.dtype != $self.dtype || ($zero_points.given() && $zero_points.dtype != $self.dtype))
  says: without div_mode, scales and zero_points must have the input's dtype
  fix: Cast them to it.
  breaks: torch_npu.npu_quantize(h(2, 4), f(4), None, torch.qint8, -1, False)
  keeps: &multiplying torch_npu.npu_quantize(h(2, 4), h(4), h(4), torch.qint8, -1, False)

- name: quantize_multiplying_shapes
  <<: *quantize
  when: "!$div_mode.is_true() && $zero_points.given() && !$zero_points.has_shape_of($scales)"
  says: without div_mode, zero_points must have the shape of scales
  fix: Repeat the shorter one.
  breaks: torch_npu.npu_quantize(h(2, 4), h(4), h(1), torch.qint8, -1, False)
  keeps: *multiplying

- name: quantize_multiplying_axis
  <<: *quantize
  when: "!$div_mode.is_true() && $axis < -2"
  says: without div_mode, axis must be at least -2
  fix: Move the axis to the end.
  breaks: torch_npu.npu_quantize(h(2, 3, 4), h(2), None, torch.qint8, -3, False)
  keeps: *multiplying

- name: quantize_multiplying_rows
  <<: *quantize
  chips: *before_a2
  when: "!$div_mode.is_true() && $axis == -2"
  says: without div_mode, the scales must lie along the last axis
  fix: Transpose the input.
  breaks: torch_npu.npu_quantize(h(2, 4), h(2), None, torch.qint8, -2, False)
  keeps: *multiplying

- name: quantize_nz_input
  <<: *quantize
  chips: [A2, A3]
  when: >-
    !$div_mode.is_true() && is_nz($self.format) &&
    ($self.dim() != 3 || $self.size(1) % 256 != 0 || $zero_points.given() || $dtype != 16)
  says: >-
    a FRACTAL_NZ input must be [e, k, n] with k a multiple of 256, and go to quint4x2 without
    zero_points
  fix: Quantise first, and cast the result to FRACTAL_NZ.
  breaks: |
    torch.npu.config.allow_internal_format = True
    x = torch_npu.npu_format_cast(f(1, 128, 64), 29)
    torch_npu.npu_quantize(x, tensor([1], float32), None, torch.quint4x2, -1, False)
  keeps: |
    torch.npu.config.allow_internal_format = True
    x = torch_npu.npu_format_cast(f(1, 256, 64), 29)
    torch_npu.npu_quantize(x, tensor([1], float32), None, torch.quint4x2, -1, False)

- name: quantize_aclop_scales_length
  <<: &aclop_quantize
    operators: npu_quantize
    generation: aclop
    evidence: source
    source: QuantizeKernelNpu.cpp
    keeps: *dividing
  when: >-
    $div_mode.is_true() && ($scales.dim() != 1 || $scales.size(0) != $self.size($axis.integer()))
  says: with div_mode, scales must be 1-D and as long as the input's axis
  fix: Repeat a single scale, or turn jit_compile off.
  code: ERR01001
  breaks: torch_npu.npu_quantize(h(2, 4), positive(1), None, torch.qint8)

- name: quantize_aclop_zero_points_length
  <<: *aclop_quantize
  when: $div_mode.is_true() && $zero_points.given() && !$zero_points.has_shape_of($scales)
  says: with div_mode, zero_points must be 1-D and as long as scales
  fix: Repeat a single zero point, or turn jit_compile off.
  code: ERR01001
  breaks: torch_npu.npu_quantize(h(2, 4), positive(4), codes(1), torch.qint8)

# 0 and 1 are torch.uint8 and torch.int8.
- name: quantize_aclop_plain_dtype
  <<: *aclop_quantize
  when: $div_mode.is_true() && ($dtype == 0 || $dtype == 1)
  kind: defect
  says: with jit_compile on, the card gives int32 when dtype is torch.int8 or torch.uint8
  fix: Pass torch.qint8 or torch.quint8.
  breaks: torch_npu.npu_quantize(h(2, 4), positive(4), None, int8)

- name: anti_quant_src_dtype
  <<: &anti_quant_source
    operators: npu_anti_quant
    code: ERR01002
    evidence: source
    source: AntiQuantKernelNpuOpApi.cpp
  says: src_dtype must be the dtype of x, or hifloat8 for uint8, or int4 for int32
  fix: View x as the dtype that holds src_dtype.
  breaks: torch_npu.npu_anti_quant(codes(2, 4, dtype=uint8), f(4), src_dtype=int8)
  keeps: &anti_quant torch_npu.npu_anti_quant(codes(2, 4), f(4), offset=f(4), src_dtype=int8)

- name: anti_quant_float8_scales
  <<: *anti_quant_source
  when: $x.is(kUInt8 | kFloat8) && ($scale.is_not(kFloat32) || $offset.is_not(kFloat32))
  says: scale and offset must be float32 for HiFloat8 and float8
  fix: Use scale.float().
  breaks: torch_npu.npu_anti_quant(codes(2, 4, dtype=uint8), f(4, dtype=bfloat16))
  keeps: *anti_quant

- name: anti_quant_offset_dtype
  <<: &anti_quant_manual
    operators: npu_anti_quant
    code: ERR00100
    evidence: manual
    source: "manual: npu_anti_quant"
    keeps: *anti_quant
  when: $offset.given() && $offset.dtype != $scale.dtype
  says: offset must have the dtype of scale
  fix: Cast it.
  breaks: torch_npu.npu_anti_quant(codes(2, 4), f(4), offset=h(4))

- name: anti_quant_dst_dtype
  <<: *anti_quant_manual
  says: dst_dtype must be float16 or bfloat16
  fix: Cast the result.
  breaks: torch_npu.npu_anti_quant(codes(2, 4), f(4), dst_dtype=float32)

- name: dynamic_quant_mode
  <<: &dynamic
    code: ERR00100
    evidence: manual
    source: "manual: npu_dynamic_quant, npu_dynamic_quant_asymmetric"
  operators: [npu_dynamic_quant, npu_dynamic_quant_asymmetric]
  chips: *before_950
  when: $quant_mode.text == "perchannel" || $quant_mode.text == "pertensor"
  says: quant_mode must be 'pertoken'
  fix: Reshape or transpose the input, so that each row takes one scale.
  breaks: torch_npu.npu_dynamic_quant(h(2, 8), quant_mode="pertensor")
  keeps: torch_npu.npu_dynamic_quant(h(2, 8))

- name: asymmetric_quant_smooth_dtype
  <<: *dynamic
  operators: npu_dynamic_quant_asymmetric
  when: &other_smooth_dtype $smooth_scales.given() && $smooth_scales.dtype != $input.dtype
  says: smooth_scales must have the input's dtype
  fix: Cast it.
  breaks: torch_npu.npu_dynamic_quant_asymmetric(h(2, 8), smooth_scales=f(8, dtype=bfloat16))
  keeps: torch_npu.npu_dynamic_quant_asymmetric(h(2, 8), smooth_scales=h(8))

- name: dynamic_quant_smooth_dtype
  operators: npu_dynamic_quant
  when: *other_smooth_dtype
  says: smooth_scales may need the input's dtype, as in the asymmetric form
  fix: Cast it.
  evidence: inferred
  source: "manual: npu_dynamic_quant_asymmetric"
  breaks: torch_npu.npu_dynamic_quant(h(2, 8), smooth_scales=f(8, dtype=bfloat16))
  keeps: torch_npu.npu_dynamic_quant(h(2, 8), smooth_scales=h(8))

- name: asymmetric_quant_groups
  <<: *dynamic
  operators: npu_dynamic_quant_asymmetric
  when: $group_index.numel() > 1024
  says: group_index must have at most 1024 entries
  fix: Split the input.
  breaks: |
    ends = tensor(range(1, 1026), int32)
    torch_npu.npu_dynamic_quant_asymmetric(h(1025, 8), smooth_scales=h(1025, 8), group_index=ends)
  keeps: |
    ends = tensor(range(1, 1025), int32)
    torch_npu.npu_dynamic_quant_asymmetric(h(1024, 8), smooth_scales=h(1024, 8), group_index=ends)

- name: mx_quant_float32
  operators: npu_dynamic_mx_quant
  chips: [950]
  when: $input.is(kFloat32)
  says: input may have to be float16 or bfloat16
  fix: Use input.bfloat16().
  evidence: inferred
  source: DynamicMxQuantKernelNpuOpApi.cpp
  breaks: torch_npu.npu_dynamic_mx_quant(f(2, 64))
  keeps: torch_npu.npu_dynamic_mx_quant(h(2, 64))

- name: trans_quant_param_strided
  operators: npu_trans_quant_param
  when: "!$scale.contiguous || !$offset.contiguous"
  says: scale and offset must be contiguous
  fix: Call contiguous() on them.
  code: ERR00100
  evidence: manual
  source: "manual: npu_trans_quant_param"
  breaks: torch_npu.npu_trans_quant_param(f(8)[::2])
  keeps: torch_npu.npu_trans_quant_param(f(4))

- name: int4pack_strided
  <<: &int4pack
    operators: npu_convert_weight_to_int4pack
    evidence: source
    source: ConvertWeightToINT4PackKernelNpuOpApi.cpp
    keeps: torch_npu.npu_convert_weight_to_int4pack(codes(8, 8, dtype=int32))
  when: "!$weight.contiguous"
  says: weight must be contiguous
  fix: Call contiguous() on it.
  code: ERR01001
  breaks: torch_npu.npu_convert_weight_to_int4pack(codes(8, 8, dtype=int32).t())

- name: int4pack_empty
  <<: *int4pack
  when: $weight.numel() == 0
  says: weight must not be empty
  code: ERR01001
  breaks: torch_npu.npu_convert_weight_to_int4pack(codes(0, 8, dtype=int32))

- name: int4pack_batch
  <<: *int4pack
  chips: *before_950
  when: $weight.dim() == 3
  kind: defect
  says: of a 3-D weight the card returns only the first matrix
  fix: Pack weight.flatten(0, 1), and view the result as 3-D.
  breaks: torch_npu.npu_convert_weight_to_int4pack(codes(2, 8, 8, dtype=int32))

- name: int4pack_range
  <<: *int4pack
  kind: defect
  says: a value outside -8 to 7 silently keeps only its four lowest bits
  fix: Clamp the weight, or subtract 8 from unsigned codes.
  breaks: torch_npu.npu_convert_weight_to_int4pack(integers(8, 16, 8, 8, dtype=int32))

- name: float4_pack_values
  <<: *int4pack
  chips: [950]
  kind: defect
  says: a float32 value that float4_e2m1 does not hold is silently truncated, or becomes 0
  fix: Round the weight to float4 first.
  breaks: torch_npu.npu_convert_weight_to_int4pack(f(8, 8))

- name: weight_preprocess_transposed
  operators: npu_weight_quant_preprocess
  when: >-
    $weight.stride(-1) != $weight.stride(-2) * $weight.size(-2) ||
    $weight_scale.stride(-2) != $weight_scale.stride(-3) * $weight_scale.size(-3)
  says: weight and weight_scale must be transposed views
  fix: Store them with n first, and transpose them.
  code: ERR01001
  evidence: source
  source: WeightQuantPreprocessKernelNpuOpApi.cpp
  breaks: >-
    torch_npu.npu_weight_quant_preprocess(codes(64, 8, dtype=uint8), codes(2, 8, 2, dtype=uint8),
    292, 296, 293, x_scale_dtype=293)
  keeps: >-
    torch_npu.npu_weight_quant_preprocess(codes(8, 64, dtype=uint8).t(),
    codes(8, 2, 2, dtype=uint8).transpose(0, 1), 292, 296, 293, x_scale_dtype=293)

- name: int4pack_on_host
  <<: *int4pack
  when: true
  kind: sync
  says: the card copies the weight to the host to pack it
  fix: Pack once, when the model loads.
  breaks: torch_npu.npu_convert_weight_to_int4pack(codes(8, 8, dtype=int32))
  keeps: torch_npu.npu_quantize(h(8, 8), h(1), None, torch.quint4x2, -1, False)

# 5 is torch.float16, and 290 is torch_npu.hifloat8.
- name: quant_conv_output_dtype
  <<: &aclop_conv
    operators: npu_quant_conv2d
    chips: *before_950
    evidence: source
    source: QuantConv2DKernelNpu.cpp
    keeps: &conv >-
      torch_npu.npu_quant_conv2d(codes(1, 2, 4, 4), codes(2, 2, 3, 3), packed_scales(2),
      output_dtype=float16)
  when: $output_dtype.given() && $output_dtype != 5
  says: output_dtype must be torch.float16
  fix: Cast the result.
  code: none
  breaks: >-
    torch_npu.npu_quant_conv2d(codes(1, 2, 4, 4), codes(2, 2, 3, 3), packed_scales(2),
    output_dtype=float32, input_dtype=290, weight_dtype=290)

- name: quant_conv_ignored_arguments
  <<: *aclop_conv
  when: >-
    $offset.given() ||
    (($input_dtype.given() || $weight_dtype.given()) && !($input_dtype == 290 && $weight_dtype == 290))
  kind: defect
  says: offset, input_dtype and weight_dtype are silently ignored
  fix: Leave them out.
  breaks: >-
    torch_npu.npu_quant_conv2d(codes(1, 2, 4, 4), codes(2, 2, 3, 3), packed_scales(2),
    output_dtype=float16, offset=f(2))

- name: quant_conv_steps
  <<: &conv_manual
    operators: npu_quant_conv2d
    code: ERR00100
    evidence: manual
    source: "manual: QuantConv2d"
    keeps: *conv
  says: strides must be at most 63, and pads and dilations at most 255
  breaks: >-
    torch_npu.npu_quant_conv2d(codes(1, 2, 4, 4), codes(2, 2, 3, 3), packed_scales(2), [64, 1],
    output_dtype=float16)

- name: quant_conv_one_column
  <<: *conv_manual
  chips: *before_a2
  says: the output must be more than 1 wide
  fix: Pad the input, and slice the result.
  breaks: >-
    torch_npu.npu_quant_conv2d(codes(1, 2, 4, 3), codes(2, 2, 3, 3), packed_scales(2),
    output_dtype=float16)

- name: quant_conv_round_mode
  <<: &narrow_conv
    operators: npu_quant_conv2d
    chips: [950]
    evidence: inferred
    source: QuantConv2DKernelNpuOpApi.cpp
    keeps: >-
      torch_npu.npu_quant_conv2d(codes(1, 2, 4, 4), codes(2, 2, 3, 3), packed_scales(2),
      round_mode="round", output_dtype=290, input_dtype=290, weight_dtype=290)
  when: $output_dtype == 290 && $round_mode.text != "round" && $round_mode.text != "hybrid"
  says: HiFloat8 output may need round_mode 'round' or 'hybrid'
  fix: Pass round_mode="round".
  breaks: >-
    torch_npu.npu_quant_conv2d(codes(1, 2, 4, 4), codes(2, 2, 3, 3), packed_scales(2),
    output_dtype=290, input_dtype=290, weight_dtype=290)

- name: quant_conv_float8_offset_x
  <<: *narrow_conv
  when: $offset_x != 0 && ($input.is(kFloat8) || $input_dtype == 290)
  says: offset_x may have to be 0 for HiFloat8 and float8, which Foothill pads with zeros
  fix: Leave offset_x out.
  breaks: >-
    torch_npu.npu_quant_conv2d(codes(1, 2, 4, 4), codes(2, 2, 3, 3), packed_scales(2), offset_x=1,
    output_dtype=float16, input_dtype=290, weight_dtype=290)

# 285 is torch_npu.int4.
- name: dynamic_quant_int4_number
  operators: [npu_dynamic_quant, npu_dynamic_quant_asymmetric]
  chips: [A2, A3, 950]
  when: $dst_type == 285
  kind: defect
  says: with dst_type=torch_npu.int4 the card neither packs the result nor finds a dtype for it
  fix: Pass torch.quint4x2.
  evidence: source
  source: DynamicQuantKernelNpuOpApi.cpp
  breaks: torch_npu.npu_dynamic_quant(h(2, 8), dst_type=torch_npu.int4)
  keeps: torch_npu.npu_dynamic_quant(h(2, 8), dst_type=torch.quint4x2)
