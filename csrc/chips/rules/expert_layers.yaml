# Grouped products that are fused with other steps of an expert.

- name: swiglu_quant_needs_nz
  <<: &swiglu
    operators: npu_grouped_matmul_swiglu_quant_v2
    chips: [A2, A3]
    code: ERR00100
    evidence: manual
    source: "manual: npu_grouped_matmul_swiglu_quant_v2"
    keeps: >-
      torch_npu.npu_grouped_matmul_swiglu_quant_v2(codes(2, 16), [codes(1, 1, 1, 16, 32)], [f(1, 32)],
      f(2), tensor([2]))
  says: an int8 weight must be in FRACTAL_NZ
  fix: Allow internal formats, and cast it with npu_format_cast(weight, 29).
  breaks: >-
    torch_npu.npu_grouped_matmul_swiglu_quant_v2(codes(2, 16), [codes(1, 16, 32)], [f(1, 32)], f(2),
    tensor([2]))

- name: swiglu_quant_columns
  <<: *swiglu
  operators: [npu_grouped_matmul_swiglu_quant, npu_grouped_matmul_swiglu_quant_v2]
  says: N must be at most 10240
  fix: Use npu_grouped_matmul and npu_dequant_swiglu_quant.
  breaks: >-
    torch_npu.npu_grouped_matmul_swiglu_quant_v2(codes(2, 16), [codes(1, 321, 1, 16, 32)],
    [f(1, 10272)], f(2), tensor([2]))

- name: swiglu_quant_depth
  <<: *swiglu
  when: "$x.size(1) >= ($x.is(kInt32) ? 2500 : $weight.is(kInt32) ? 20000 : 65536)"
  says: K must be below 65536, and with int4 below 20000
  breaks: >-
    torch_npu.npu_grouped_matmul_swiglu_quant_v2(codes(1, 20000), [codes(1, 20000, 1, dtype=int32)],
    [f(1, 8)], f(1), tensor([1]))

- name: swiglu_quant_mx_columns
  <<: *swiglu
  chips: [950]
  when: $quant_mode == 2 && $weight_scale[0].dim() == 4 && $weight_scale[0].size(2) % 128 != 0
  says: with MX scales, N must be a multiple of 128
  fix: Pad the weights.
  breaks: >-
    torch_npu.npu_grouped_matmul_swiglu_quant_v2(f(1, 64, dtype=float8_e4m3fn),
    [f(1, 64, 64, dtype=float8_e4m3fn)], [codes(1, 1, 64, 2, dtype=uint8)], codes(1, 1, 2, dtype=uint8),
    tensor([1]), dequant_mode=2, quant_mode=2, quant_dtype=292, weight_scale_dtype=293,
    x_scale_dtype=293)

- name: swiglu_quant_assumes_nz
  <<: *swiglu
  operators: npu_grouped_matmul_swiglu_quant
  kind: defect
  says: the card reads weight as FRACTAL_NZ whatever its format is
  fix: Allow internal formats, and cast it with npu_format_cast(weight, 29).
  source: "_op_plugin_docs.py: npu_grouped_matmul_swiglu_quant"
  breaks: >-
    torch_npu.npu_grouped_matmul_swiglu_quant(codes(2, 16), codes(1, 16, 32), tensor([2]), f(1, 32), f(2))

- name: grouped_finalize_sizes
  operators: npu_grouped_matmul_finalize_routing
  chips: [A2, A3]
  when: >-
    $w.is(kInt32) ? $x.size(1) != 2048 || $w.size(2) != 896
                  : $x.size(1) % 16 != 0 || $w.size(2) % 32 != 0 || $w.size(2) < 256
  says: K must be a multiple of 16 and N one of 32 from 256, or for an int4 weight 2048 and 7168
  fix: Use npu_grouped_matmul and npu_moe_finalize_routing.
  code: ERR00100
  evidence: manual
  source: "manual: npu_grouped_matmul_finalize_routing"
  breaks: torch_npu.npu_grouped_matmul_finalize_routing(codes(2, 16), codes(1, 16, 32), tensor([2]), scale=f(1, 32))
  keeps: torch_npu.npu_grouped_matmul_finalize_routing(codes(2, 16), codes(1, 16, 256), tensor([2]), scale=f(1, 256))

- name: grouped_matmul_add_ignored_list_type
  operators: npu_grouped_matmul_add
  chips: [A2, A3]
  when: $group_list_type == 1
  kind: defect
  says: the card's kernel is not told group_list_type, and reads running totals
  fix: Pass group_list.cumsum(0).
  evidence: source
  source: GroupedMatmulAddNpuOpApi.cpp
  breaks: torch_npu.npu_grouped_matmul_add_(f(2, 4, 4), h(4, 4), h(4, 4), tensor([1, 3]), group_list_type=1)
  keeps: torch_npu.npu_grouped_matmul_add_(f(2, 4, 4), h(4, 4), h(4, 4), tensor([1, 4]))

- name: ffn_gated
  <<: &ffn
    operators: npu_ffn
    chips: [A2, A3, 950]
    code: ERR00100
    evidence: manual
    source: "manual: npu_ffn"
    keeps: torch_npu.npu_ffn(h(2, 8), h(8, 8), h(4, 8), "swiglu", inner_precise=1)
  when: >-
    $activation.text.ends_with("glu") &&
    ($weight1.is_not(kFloat16) || $weight1.dim() != 2 || !($inner_precise == 1))
  says: a gated activation needs float16 weights, no experts and inner_precise=1
  breaks: torch_npu.npu_ffn(h(2, 8), h(8, 8), h(4, 8), "swiglu")

- name: ffn_widths
  <<: *ffn
  when: $weight2.size(-1) != $x.size(-1)
  says: the result must be as wide as x
  breaks: torch_npu.npu_ffn(h(2, 8), h(8, 4), h(4, 6), "relu")

- name: ffn_experts
  <<: *ffn
  when: $weight1.dim() == 3 && $weight1.size(0) > 256
  says: there may be at most 256 experts
  breaks: torch_npu.npu_ffn(h(257, 2), h(257, 2, 2), h(257, 2, 2), "relu", expert_tokens=[1] * 257)

- name: ffn_fast_bfloat16
  <<: *ffn
  when: $weight1.is(kBrainFloat16) && $inner_precise == 1
  says: bfloat16 needs inner_precise=0
  breaks: |
    x = f(4, 4, dtype=bfloat16)
    torch_npu.npu_ffn(x, x, x, "relu", inner_precise=1)

- name: ffn_bias_dtype
  <<: *ffn
  when: >-
    (($bias1.dtype | $bias2.dtype) &
    ~($x.is(kInt8) ? kInt32 : $x.is(kFloat16) ? kFloat16 : kFloat32)) != 0
  says: a bias must be int32 for int8 x, float16 for float16 and float32 for bfloat16
  fix: Cast it.
  breaks: torch_npu.npu_ffn(h(2, 8), h(8, 4), h(4, 8), "relu", bias1=f(4))
