# npu_quant_matmul and npu_weight_quant_batchmatmul.

- name: quant_matmul_float16_scale
  operators: npu_quant_matmul
  when: $scale.is(kFloat16) && !$y_scale.given()
  says: scale must be float32, bfloat16 or int64
  fix: Use scale.float().
  code: ERR00100
  vendor_kernel: aclnnQuantMatmulWeightNz
  evidence: card
  source: https://github.com/vllm-project/vllm-ascend/issues/12907
  breaks: torch_npu.npu_quant_matmul(codes(2, 32), codes(32, 16), h(16), output_dtype=float16)
  keeps: &plain torch_npu.npu_quant_matmul(codes(2, 32), codes(32, 16), f(16), output_dtype=float16)

- name: quant_matmul_dtypes
  <<: &manual
    operators: npu_quant_matmul
    code: ERR00100
    evidence: manual
    source: "manual: npu_quant_matmul"
    keeps: *plain
  chips: &before_950 [910A, 310P, A2, 310B, A3]
  says: the dtypes must be a combination that has a kernel
  fix: See the table in the guide to quantisation.
  breaks: &float32_output >-
    torch_npu.npu_quant_matmul(codes(2, 32), codes(32, 16), f(16), output_dtype=float32)

- name: quant_matmul_dtypes_on_950
  <<: *manual
  chips: [950]
  says: no manual or test shows a kernel for these dtypes
  fix: See the table in the guide to quantisation.
  evidence: inferred
  breaks: *float32_output

- name: quant_matmul_bfloat16_bias
  operators: npu_quant_matmul
  says: a bfloat16 bias may need bfloat16 output, as it does when the call is traced
  fix: Use bias.float().
  evidence: inferred
  source: _meta_registrations.py
  breaks: >-
    torch_npu.npu_quant_matmul(codes(2, 32), codes(32, 16), f(16), pertoken_scale=f(2),
    bias=f(16, dtype=bfloat16), output_dtype=float16)
  keeps: *plain

- name: quant_matmul_row_length
  <<: *manual
  says: the last size in memory of x1 and x2 must be at most 65535
  fix: Split the weight.
  breaks: torch_npu.npu_quant_matmul(codes(1, 65536), codes(65536, 2), f(1), output_dtype=float16)

- name: quant_matmul_wide_weight
  <<: *manual
  chips: [310P, 950]
  when: $x2.is(kInt8) && $x2.stride(-1) == 1 && $x2.size(-1) > 65535
  says: x2 may have at most 65535 columns
  fix: Split the weight.
  breaks: torch_npu.npu_quant_matmul(codes(1, 2), codes(2, 65536), f(1), output_dtype=float16)

- name: quant_matmul_wider_weight
  <<: *manual
  chips: [A2, A3]
  when: $x2.is(kInt8) && $x2.stride(-1) == 1 && $x2.size(-1) > 65536
  says: cards take 65536 columns in x2, but no report shows more
  fix: Split the weight.
  evidence: inferred
  source: https://github.com/vllm-project/vllm-ascend/pull/14459
  breaks: torch_npu.npu_quant_matmul(codes(1, 2), codes(2, 65537), f(1), output_dtype=float16)

- name: quant_matmul_strided_int4
  <<: *manual
  when: $x1.is(kInt32) && !$x1.contiguous
  says: an int4 x1 must be contiguous
  fix: Call contiguous() on it.
  breaks: >-
    torch_npu.npu_quant_matmul(codes(4, 2, dtype=int32).t(), codes(32, 2, dtype=int32), f(16),
    output_dtype=float16)

- name: int4_packed_along_k
  <<: *manual
  operators: [npu_quant_matmul, npu_weight_quant_batchmatmul, npu_grouped_matmul]
  says: a weight that is packed along k must be a transposed view
  fix: Pack the [n, k] weight, and pass its t().
  breaks: torch_npu.npu_weight_quant_batchmatmul(h(2, 32), codes(4, 16, dtype=int32), h(16))

# The manual's word for what it forbids may mean None as well as empty.
- name: quant_matmul_empty
  <<: *manual
  when: $x1.numel() == 0 || $x2.numel() == 0
  says: x1 and x2 may not be empty
  fix: Skip the call when there are no tokens.
  evidence: inferred
  breaks: torch_npu.npu_quant_matmul(codes(0, 32), codes(32, 16), f(16), output_dtype=float16)

- name: quant_matmul_group_sizes
  <<: &front_end
    operators: npu_quant_matmul
    evidence: source
    source: QuantMatmulKernelNpuOpApi.cpp
    keeps: *plain
  when: $group_sizes.any([](auto& size) { return size > 65535; })
  says: group_sizes must be at most 65535
  code: ERR01003
  breaks: >-
    torch_npu.npu_quant_matmul(codes(2, 4, dtype=int32), codes(32, 2, dtype=int32), f(1, 16),
    pertoken_scale=f(2), output_dtype=float16, group_sizes=[0, 0, 65536])

- name: quant_matmul_scale_transposition
  <<: *front_end
  when: >-
    $x1.is(kInt32) && $pertoken_scale.dim() == 2 && $x1.dim() == 2 && $x2.dim() == 2 &&
    $scale.dim() == 2 && $x2.numel() != 1 && $scale.numel() != 1 &&
    ($x2.stride(1) == $x2.stride(0) * $x2.size(0)) !=
    ($scale.stride(1) == $scale.stride(0) * $scale.size(0))
  says: with a 2-D pertoken_scale, x2 and scale must both be transposed views, or neither
  fix: Store scale as [n, groups], and pass its t().
  code: ERR01001
  breaks: >-
    torch_npu.npu_quant_matmul(codes(2, 64, dtype=int32), codes(16, 64, dtype=int32).t(), f(2, 16),
    pertoken_scale=f(2, 1), output_dtype=float16)

- name: quant_matmul_block_transposition
  <<: *front_end
  chips: [A2, A3, 950]
  says: an operand and its scales for blocks must both be transposed views, or neither
  fix: Store the scales as the operand is stored, and transpose both.
  code: ERR01001
  breaks: >-
    torch_npu.npu_quant_matmul(codes(2, 256), codes(256, 256).t(), f(2, 2), pertoken_scale=f(2, 2),
    output_dtype=bfloat16, group_sizes=[1, 128, 128])

- name: quant_matmul_int4_offset
  <<: *front_end
  chips: [A2, A3, 950]
  when: $x1.is(kInt8) && $x2.is(kInt32) && $scale.dim() == 2
  says: >-
    no manual describes int8 by int4, whose offset is taken to be 8 times the sum of each dequantised
    column, as in grouped matmuls
  fix: Compare a result with the card's.
  evidence: inferred
  breaks: >-
    torch_npu.npu_quant_matmul(codes(2, 256), codes(256, 1, dtype=int32), packed_scales(8)[None],
    offset=f(8), pertoken_scale=f(2, 1), output_dtype=float16)

- name: quant_matmul_weight_format
  <<: *front_end
  chips: *before_950
  when: is_private($x2.format) && !is_nz($x2.format)
  says: x2 must be in a base format or FRACTAL_NZ
  fix: Cast it with npu_format_cast.
  code: ERR01001
  breaks: |
    torch.npu.config.allow_internal_format = True
    weight = torch_npu.npu_format_cast(codes(1, 1, 32, 16), 3)
    torch_npu.npu_quant_matmul(codes(2, 32), weight, f(16), output_dtype=float16)

- name: quant_matmul_float_bias
  operators: npu_quant_matmul
  chips: [310P]
  when: $bias.is_not(kInt32)
  says: bias must be int32
  fix: Add a floating-point bias to the result.
  code: ERR00100
  vendor_kernel: aclnnQuantMatmulWeightNz
  evidence: card
  source: https://github.com/vllm-project/vllm-ascend/issues/14152
  breaks: >-
    torch_npu.npu_quant_matmul(codes(2, 32), codes(16, 32).t(), f(16), pertoken_scale=f(2),
    bias=h(16), output_dtype=float16)
  keeps: >-
    torch_npu.npu_quant_matmul(codes(2, 32), codes(16, 32).t(), f(16), pertoken_scale=f(2),
    bias=codes(16, dtype=int32), output_dtype=float16)

- name: quant_matmul_nz_not_transposed
  operators: npu_quant_matmul
  chips: [310P]
  when: is_nz($x2.format) && $x2.stride(-2) != 1
  says: a FRACTAL_NZ x2 must be a transposed view
  fix: Cast the [n, k] weight to FRACTAL_NZ, and pass its t().
  code: ERR00100
  evidence: card
  source: https://github.com/vllm-project/vllm-ascend/issues/1736
  breaks: |
    weight = torch_npu.npu_format_cast(codes(32, 32), 29)
    torch_npu.npu_quant_matmul(codes(2, 32), weight, f(32), output_dtype=float16)
  keeps: |
    weight = torch_npu.npu_format_cast(codes(32, 32), 29)
    torch_npu.npu_quant_matmul(codes(2, 32), weight.t(), f(32), output_dtype=float16)

- name: quant_matmul_int32_output
  <<: *manual
  chips: &before_a2 [910A, 310P, 310B]
  says: output_dtype must be int8 or float16
  breaks: torch_npu.npu_quant_matmul(codes(2, 32), codes(32, 16), f(16), output_dtype=int32)

- name: weight_only_group_size
  operators: npu_weight_quant_batchmatmul
  when: >-
    $antiquant_group_size > 0 &&
    ($antiquant_group_size.integer() % 32 != 0 || $antiquant_group_size.integer() >= $x.size(-1))
  says: antiquant_group_size must be a multiple of 32 below K
  fix: For one group, pass 0 and a scale for each channel.
  code: ERR01001
  evidence: source
  source: WeightQuantBatchMatmulV2KernelNpuOpApi.cpp
  breaks: >-
    torch_npu.npu_weight_quant_batchmatmul(h(2, 64), codes(64, 16), h(1, 16), antiquant_group_size=64)
  keeps: >-
    torch_npu.npu_weight_quant_batchmatmul(h(2, 64), codes(64, 16), h(2, 16), antiquant_group_size=32)

- name: weight_only_scale_dtype
  <<: &weight_only
    operators: npu_weight_quant_batchmatmul
    code: ERR00100
    evidence: manual
    source: "manual: npu_weight_quant_batchmatmul"
    keeps: torch_npu.npu_weight_quant_batchmatmul(h(2, 64), codes(64, 16), h(16), h(16), bias=h(16))
  when: $antiquant_scale.is_not(kInt64 | kUInt8 | kFloat8E8m0 | $x.dtype)
  says: antiquant_scale must have the dtype of x, or be int64
  fix: Cast it.
  breaks: torch_npu.npu_weight_quant_batchmatmul(h(2, 64), codes(64, 16), f(16))

- name: weight_only_offset_dtype
  <<: *weight_only
  when: "$antiquant_offset.is_not($antiquant_scale.is(kInt64) ? kInt32 : $x.dtype)"
  says: antiquant_offset must have the dtype of x, or be int32 beside an int64 antiquant_scale
  fix: Cast it.
  breaks: torch_npu.npu_weight_quant_batchmatmul(h(2, 64), codes(64, 16), h(16), f(16))

- name: weight_only_packed_scale
  <<: *weight_only
  chips: *before_950
  when: >-
    $antiquant_scale.is(kInt64) &&
    ($x.is_not(kFloat16) || $weight.is_not(kInt8) || $weight.stride(-2) != 1 ||
    is_private($weight.format) || $antiquant_group_size != 0 || $quant_scale.given() ||
    $antiquant_scale.numel() != $weight.size(-1) || $x.size(-2) > 96 || $x.size(-1) % 64 != 0 ||
    $weight.size(-1) % 64 != 0)
  says: >-
    an int64 antiquant_scale needs float16 x of at most 96 rows, a transposed int8 weight in ND, a
    scale for each channel, K and N multiples of 64, and no quant_scale
  fix: Pass the scale in the dtype of x.
  breaks: torch_npu.npu_weight_quant_batchmatmul(h(2, 64), codes(64, 64), packed_scales(64))
  keeps: torch_npu.npu_weight_quant_batchmatmul(h(2, 64), codes(64, 64).t(), packed_scales(64))

- name: weight_only_bfloat16_bias
  <<: *weight_only
  chips: [A2, A3]
  when: $x.is(kBrainFloat16) && $bias.is_not(kFloat32)
  says: bias must be float32 when x is bfloat16
  fix: Use bias.float().
  vendor_kernel: aclnnWeightQuantBatchMatmulV2
  evidence: card
  source: https://github.com/vllm-project/vllm-ascend/issues/7039
  breaks: |
    x, scale = f(2, 64, dtype=bfloat16), f(16, dtype=bfloat16)
    torch_npu.npu_weight_quant_batchmatmul(x, codes(64, 16), scale, bias=scale)

- name: weight_only_float16_bias
  <<: *weight_only
  when: $x.is(kFloat16) && $bias.is_not(kFloat16)
  says: bias must be float16 when x is
  fix: Use bias.half().
  breaks: torch_npu.npu_weight_quant_batchmatmul(h(2, 64), codes(64, 16), h(16), bias=f(16))

- name: weight_only_strided_bias
  <<: *weight_only
  when: "!$bias.contiguous"
  says: bias must be contiguous
  fix: Call contiguous() on it.
  breaks: torch_npu.npu_weight_quant_batchmatmul(h(2, 64), codes(64, 16), h(16), bias=h(32)[::2])

- name: weight_only_columns
  <<: *weight_only
  says: N must be from 1 to 65535
  fix: Split the weight.
  breaks: torch_npu.npu_weight_quant_batchmatmul(h(1, 2), codes(2, 65536), h(1))

# Upstream tests batches on the 310P.
- name: weight_only_batch
  <<: *weight_only
  chips: [A2, A3, 950]
  when: $x.dim() > 2
  says: x and weight must be 2-D
  fix: Flatten x, and view the result.
  breaks: torch_npu.npu_weight_quant_batchmatmul(h(3, 2, 64), codes(64, 16), h(16))

- name: weight_only_requantising
  <<: *weight_only
  chips: *before_a2
  when: $quant_scale.given()
  says: quant_scale must be None
  fix: Quantise the result with npu_quantize.
  breaks: torch_npu.npu_weight_quant_batchmatmul(h(2, 64), codes(64, 16), h(16), None, f(16))

- name: weight_only_nz_requantising
  <<: *weight_only
  chips: [A2, A3]
  when: is_nz($weight.format) && $quant_scale.given()
  says: quant_scale needs a weight in ND
  fix: Quantise the result with npu_quantize.
  breaks: |
    torch.npu.config.allow_internal_format = True
    weight = torch_npu.npu_format_cast(codes(64, 32), 29)
    torch_npu.npu_weight_quant_batchmatmul(h(2, 64), weight, h(32), None, f(32))

- name: weight_only_nz_int4_group_size
  <<: *weight_only
  chips: [A2, A3]
  when: >-
    is_nz($weight.format) && $weight.is(kInt32) && $antiquant_group_size > 0 &&
    $antiquant_group_size != 64 && $antiquant_group_size != 128
  says: antiquant_group_size must be 64 or 128 for an int4 weight in FRACTAL_NZ
  fix: Keep the weight in ND, or quantise it in smaller groups.
  vendor_kernel: aclnnWeightQuantBatchMatmulV2
  evidence: card
  source: https://github.com/vllm-project/vllm-ascend/issues/3588
  breaks: |
    torch.npu.config.allow_internal_format = True
    weight = torch_npu.npu_format_cast(codes(512, 64, dtype=int32), 29)
    weight = torch_npu.npu_convert_weight_to_int4pack(weight)
    torch_npu.npu_weight_quant_batchmatmul(h(2, 512), weight, h(2, 64), antiquant_group_size=256)
  keeps: &nz_int4 |
    torch.npu.config.allow_internal_format = True
    weight = torch_npu.npu_format_cast(codes(512, 64, dtype=int32), 29)
    weight = torch_npu.npu_convert_weight_to_int4pack(weight)
    torch_npu.npu_weight_quant_batchmatmul(h(2, 512), weight, h(4, 64), antiquant_group_size=128)

# The manual also asks for a transposed x, which vllm-ascend does not pass.
- name: weight_only_nz_int4_layout
  <<: *weight_only
  chips: [A2, A3]
  when: >-
    is_nz($weight.format) && $weight.is(kInt32) &&
    ($antiquant_group_size.integer() > 0
    ? $weight.size(-2) != $x.size(-1) || $weight.size(-1) % 8 != 0 ||
    $x.size(-1) % $antiquant_group_size.integer() != 0
    : $weight.size(-2) == $x.size(-1) && $antiquant_scale.numel() > 1)
  says: >-
    an int4 weight in FRACTAL_NZ must be transposed for a scale per channel; for groups it must not
    be, the group size must divide K, and N must be a multiple of 64
  fix: Keep the weight in ND.
  breaks: |
    torch.npu.config.allow_internal_format = True
    weight = torch_npu.npu_format_cast(codes(512, 64, dtype=int32), 29)
    weight = torch_npu.npu_convert_weight_to_int4pack(weight)
    torch_npu.npu_weight_quant_batchmatmul(h(2, 512), weight, h(64))
  keeps: *nz_int4
