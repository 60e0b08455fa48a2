# Norms, activations and rotations that end in quantisation, and the quantisers for blocks.

- name: add_rms_norm_dynamic_quant_dtypes
  <<: &dynamic_norm
    operators: npu_add_rms_norm_dynamic_quant
    code: ERR00100
    evidence: manual
    source: "manual: npu_add_rms_norm_dynamic_quant"
    keeps: torch_npu.npu_add_rms_norm_dynamic_quant(h(2, 32), h(2, 32), h(32), smooth_scale1=h(32))
  chips: &a2_a3 [A2, A3]
  when: $arguments.is_not($x1.dtype)
  says: every tensor must have the dtype of x1
  fix: Cast them to it.
  breaks: torch_npu.npu_add_rms_norm_dynamic_quant(h(2, 32), h(2, 32), f(32))

- name: add_rms_norm_dynamic_quant_mask
  <<: *dynamic_norm
  when: >-
    $output_mask.length() == 2 && (($smooth_scale1.given() && !$output_mask[0].is_true()) ||
    ($smooth_scale2.given() && !$output_mask[1].is_true()))
  says: output_mask must ask for each result that has a smooth scale
  fix: Leave that smooth scale out.
  breaks: >-
    torch_npu.npu_add_rms_norm_dynamic_quant(h(2, 32), h(2, 32), h(32), smooth_scale2=h(32),
    output_mask=[True, False])

# vllm-ascend's fusion pass gives a float16 model's scales and offsets in float16.
- name: add_rms_norm_quant_dtypes
  operators: npu_add_rms_norm_quant
  chips: [310P, A2, A3]
  when: >-
    $x1.is(kFloat16) ? $scales1.is_not(kFloat32) || $zero_points1.is_not(kInt32) :
    $x1.is(kBrainFloat16) && $arguments.is_not(kBrainFloat16)
  says: >-
    the manual lists float32 scales and int32 zero points for float16, and only bfloat16 for
    bfloat16
  fix: Cast the scales and zero points.
  evidence: inferred
  source: "manual: npu_add_rms_norm_quant"
  breaks: torch_npu.npu_add_rms_norm_quant(h(2, 32), h(2, 32), h(32), h(32), h(32))
  keeps: torch_npu.npu_add_rms_norm_quant(h(2, 32), h(2, 32), h(32), f(32), None)

- name: rms_norm_quant_dtypes
  operators: npu_rms_norm_quant
  when: $gamma.dtype != $x.dtype || $beta.dtype != $x.dtype
  says: gamma and beta must have the dtype of x
  fix: Cast them to it.
  code: ERR00100
  evidence: manual
  source: "manual: npu_rms_norm_quant"
  breaks: torch_npu.npu_rms_norm_quant(h(2, 32), f(32), h(32), h(1), codes(1))
  keeps: torch_npu.npu_rms_norm_quant(h(2, 32), h(32), h(32), h(1), codes(1))

- name: add_rms_norm_mx_requires_grad
  operators: npu_add_rms_norm_dynamic_mx_quant
  when: $x1.requires_grad != $x2.requires_grad
  says: x1 and x2 must both require a gradient, or neither
  fix: Detach the one that does.
  code: ERR01001
  evidence: source
  source: AddRmsNormDynamicMxQuantKernelNpuOpApi.cpp
  breaks: torch_npu.npu_add_rms_norm_dynamic_mx_quant(h(2, 32).requires_grad_(), h(2, 32), h(32))
  keeps: torch_npu.npu_add_rms_norm_dynamic_mx_quant(h(2, 32), h(2, 32), h(32))

- name: dequant_swiglu_quant_float_input
  <<: &dequant_swiglu
    operators: npu_dequant_swiglu_quant
    chips: *a2_a3
    code: ERR00100
    evidence: manual
    source: "manual: npu_dequant_swiglu_quant"
    keeps: &plain torch_npu.npu_dequant_swiglu_quant(h(2, 128), quant_mode=1)
  when: $x.is(kHalves) && ($activation_scale.given() || $bias.given())
  says: a floating-point x takes no activation_scale or bias
  fix: Apply them to x first.
  breaks: torch_npu.npu_dequant_swiglu_quant(h(2, 128), activation_scale=f(2, 1), quant_mode=1)

- name: dequant_swiglu_quant_grouped_width
  <<: *dequant_swiglu
  when: $group_index.given() && ($x.size(-1) % 128 != 0 || $x.size(-1) > 20992)
  says: with group_index, each half of a row must be a multiple of 64 up to 10496
  fix: Pad the intermediate size.
  breaks: torch_npu.npu_dequant_swiglu_quant(h(2, 64), group_index=tensor([2]), quant_mode=1)

- name: dequant_swiglu_quant_static_scale
  <<: *dequant_swiglu
  when: $quant_mode == 0 && $quant_scale.is_not(kFloat32)
  says: with quant_mode 0, quant_scale must be float32
  fix: Use quant_scale.float().
  breaks: torch_npu.npu_dequant_swiglu_quant(h(2, 128), quant_scale=h(1, 64))

# The manual says both that they must be None and that they have no effect.
- name: dequant_swiglu_quant_grouped_addends
  <<: *dequant_swiglu
  when: $group_index.given() && ($bias.given() || $quant_offset.given())
  says: with group_index, the card may refuse or ignore bias and quant_offset
  fix: Leave them out.
  evidence: inferred
  breaks: >-
    torch_npu.npu_dequant_swiglu_quant(h(2, 128), quant_offset=f(1, 64), group_index=tensor([2]))

- name: dequant_swiglu_quant_float_weight_scale
  <<: *dequant_swiglu
  chips: [A2, A3, 950]
  when: $x.is(kHalves) && $weight_scale.given()
  says: the manual multiplies a floating-point x by weight_scale, but upstream's test does not
  fix: Multiply x by it first.
  evidence: inferred
  breaks: torch_npu.npu_dequant_swiglu_quant(h(2, 128), weight_scale=f(1, 128), quant_mode=1)

- name: dequant_swiglu_quant_ignored_options
  <<: &ignored
    operators: npu_dequant_swiglu_quant
    kind: defect
    evidence: source
    source: DequantSwigluQuantOpApi.cpp
    keeps: *plain
  chips: *a2_a3
  when: >-
    $dst_type > 1 || $round_mode > 0 ||
    ($activate_dim.given() && $activate_dim != -1 && $activate_dim.integer() != $x.dim() - 1)
  says: the card ignores dst_type, round_mode and activate_dim
  fix: Leave them out.
  breaks: torch_npu.npu_dequant_swiglu_quant(h(2, 128), quant_mode=1, round_mode=2)

- name: dequant_swiglu_quant_ignored_mode
  <<: *ignored
  chips: [950]
  when: $swiglu_mode > 0 && !$dst_type.given() && !$round_mode.given() && !$activate_dim.given()
  says: without dst_type, round_mode or activate_dim, the card ignores swiglu_mode
  fix: Pass dst_type=torch.int8.
  breaks: torch_npu.npu_dequant_swiglu_quant(h(2, 128), quant_mode=1, swiglu_mode=1)

- name: swiglu_quant_static_shapes
  operators: npu_swiglu_quant
  when: $quant_mode == 0 && !$offsets.has_shape_of($smooth_scales)
  says: with quant_mode 0, offsets must have the shape of smooth_scales
  fix: Pass zeros.
  code: ERR01001
  evidence: source
  source: SwigluquantKernelNpuOpApi.cpp
  breaks: torch_npu.npu_swiglu_quant(h(2, 8), smooth_scales=f(1, 4))
  keeps: torch_npu.npu_swiglu_quant(h(2, 8), smooth_scales=f(1, 4), offsets=f(1, 4))

- name: block_quant_min_scale
  operators: npu_dynamic_block_quant
  when: $min_scale > 0
  <<: &min_scale
    says: the manual's two pages for blocks disagree on how min_scale bounds the scale
    fix: Leave min_scale at 0.
    evidence: inferred
    source: "manual: npu_dynamic_block_quant, npu_grouped_dynamic_block_quant"
  breaks: torch_npu.npu_dynamic_block_quant(h(2, 128), min_scale=0.1)
  keeps: torch_npu.npu_dynamic_block_quant(h(2, 128))

- name: grouped_block_quant_min_scale
  operators: npu_grouped_dynamic_block_quant
  when: $min_scale > 0
  <<: *min_scale
  breaks: torch_npu.npu_grouped_dynamic_block_quant(h(2, 128), tensor([2], int32), min_scale=0.1)
  keeps: &one_group torch_npu.npu_grouped_dynamic_block_quant(h(2, 128), tensor([2], int32))

- name: grouped_block_quant_scale_rows
  <<: &grouped_blocks
    operators: npu_grouped_dynamic_block_quant
    source: "manual: npu_grouped_dynamic_block_quant"
    keeps: *one_group
  when: $group_list.numel() > 1
  says: the row at which a later group's scales begin is inferred from the result's shape
  fix: Quantise each group with npu_dynamic_block_quant.
  evidence: inferred
  breaks: torch_npu.npu_grouped_dynamic_block_quant(h(2, 128), tensor([1, 2], int32))

- name: grouped_block_quant_options
  <<: *grouped_blocks
  when: >-
    $dst_type == 1 || ($dst_type == 290 && $round_mode.text == "rint") ||
    ($row_block_size > 1 && $row_block_size != 128 && $row_block_size != 256 &&
    $row_block_size != 512)
  says: >-
    dst_type must be float8, or HiFloat8 with the round_mode 'round', and row_block_size 1, 128, 256
    or 512
  code: ERR00100
  evidence: manual
  breaks: torch_npu.npu_grouped_dynamic_block_quant(h(2, 128), tensor([2], int32), row_block_size=2)

- name: quant_max_round_mode
  operators: npu_quant_max
  when: ($dst_dtype == 290) == ($round_mode.text == "rint")
  says: round_mode must be 'rint' for float8, and 'round' or 'hybrid' for HiFloat8
  code: ERR00100
  evidence: manual
  source: _op_plugin_docs.py
  breaks: torch_npu.npu_quant_max(h(2, 4), f(1), dst_dtype=290)
  keeps: torch_npu.npu_quant_max(h(2, 4), f(1), dst_dtype=290, round_mode="round")

- name: group_quant_offset_dtype
  operators: npu_group_quant
  when: $offset.is_not($scale.dtype)
  says: offset must have the dtype of scale
  fix: Cast it.
  code: ERR00100
  evidence: manual
  source: "manual: npu_group_quant"
  breaks: torch_npu.npu_group_quant(h(2, 8), f(1, 8), tensor([2]), offset=h(1))
  keeps: torch_npu.npu_group_quant(h(2, 8), f(1, 8), tensor([2]), offset=f(1))

- name: rotate_quant_on_950
  <<: &rotate
    operators: npu_rotate_quant
    chips: [950]
    code: ERR00100
    evidence: manual
    source: "manual: npu_rotate_quant"
    keeps: torch_npu.npu_rotate_quant(h(2, 128), h(32, 32), dst_dtype=float8_e4m3fn)
  when: >-
    !$dst_dtype.given() || $dst_dtype == 1 || $dst_dtype == 16 ||
    ($rotation.size(-1) != 32 && $rotation.size(-1) != 64 && $rotation.size(-1) != 128)
  says: dst_dtype must be float4 or float8, and the rotation 32, 64 or 128 wide
  breaks: torch_npu.npu_rotate_quant(h(2, 128), h(32, 32))

- name: rotate_quant_options
  <<: *rotate
  when: >-
    $dst_dtype == 296 || $dst_dtype == 45 ? $scale_alg == 1 :
    $round_mode.given() && $round_mode.text != "rint"
  says: float4 does not take scale_alg 1, and float8 takes only the round_mode 'rint'
  breaks: torch_npu.npu_rotate_quant(h(2, 128), h(32, 32), dst_dtype=296, scale_alg=1)
