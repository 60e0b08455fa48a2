# The variants of npu_quant_matmul.

- name: quant_matmul_gelu_int4
  operators: npu_quant_matmul_gelu
  when: $x1.is(kInt32) && (is_nz($x2.format) || $bias.is_not(kInt32) || $bias.dim() > 1)
  says: with int4 operands, x2 cannot be FRACTAL_NZ, and bias must be a row of int32
  code: ERR00100
  evidence: manual
  source: "manual: npu_quant_matmul_gelu"
  breaks: >-
    torch_npu.npu_quant_matmul_gelu(codes(2, 1, dtype=int32), codes(8, 1, dtype=int32), f(2), f(8),
    bias=f(8))
  keeps: torch_npu.npu_quant_matmul_gelu(codes(2, 8), codes(8, 8), f(2), f(8), bias=f(8))

- name: quant_matmul_reduce_sum_format
  operators: npu_quant_matmul_reduce_sum
  <<: &nz
    when: "!is_nz($x2.format)"
    says: x2 must be FRACTAL_NZ
    fix: Cast it with npu_format_cast.
    code: ERR01001
    evidence: source
  source: QuantMatmulReduceSumKernelNpuOpApi.cpp
  breaks: >-
    torch_npu.npu_quant_matmul_reduce_sum(codes(2, 3, 32), codes(2, 32, 32), x1_scale=f(2, 3),
    x2_scale=f(32, dtype=bfloat16))
  keeps: |
    torch.npu.config.allow_internal_format = True
    x2, scale = torch_npu.npu_format_cast(codes(2, 32, 32), 29), f(32, dtype=bfloat16)
    torch_npu.npu_quant_matmul_reduce_sum(codes(2, 3, 32), x2, x1_scale=f(2, 3), x2_scale=scale)

- name: dual_level_quant_matmul_format
  operators: npu_dual_level_quant_matmul
  <<: *nz
  source: DualLevelQuantMatmulKernelNpuOpApi.cpp
  breaks: |
    x, scale = codes(16, 32, dtype=uint8), codes(16, 1, 2, dtype=uint8)
    torch_npu.npu_dual_level_quant_matmul(x, x, f(16, 1), f(1, 16), scale, scale)
  keeps: |
    torch.npu.config.allow_internal_format = True
    x, scale = codes(16, 32), codes(16, 1, 2, dtype=uint8)
    weight = torch_npu.npu_format_cast(x, 29, customize_dtype=int8)
    torch_npu.npu_dual_level_quant_matmul(x, weight, f(16, 1), f(1, 16), scale, scale)

- name: add_quant_matmul_modes
  operators: npu_add_quant_matmul
  when: >-
    $x1_dtype == 290 ? !$x2_scale.is(kFloat32) || $x2_scale.numel() != 1 || $x1_scale.numel() > 1 :
    !$x1.is(kFloat8) || !$x2.is(kFloat8) || $x2_scale.dim() != 3
  says: the operands must be float8 with MX scales, or HiFloat8 with one float32 scale each
  fix: Add the result of npu_quant_matmul instead.
  code: ERR00100
  evidence: manual
  source: "manual: npu_add_quant_matmul_"
  breaks: >-
    torch_npu.npu_add_quant_matmul_(f(2, 2), codes(2, 2), codes(2, 2), f(2), x1_dtype=290,
    x2_dtype=290)
  keeps: >-
    torch_npu.npu_add_quant_matmul_(f(2, 2), codes(2, 2), codes(2, 2), f(1), x1_dtype=290,
    x2_dtype=290)

- name: transpose_quant_batchmatmul_sizes
  <<: &transposing
    operators: npu_transpose_quant_batchmatmul
    code: ERR00100
    evidence: manual
    source: "manual: npu_transpose_quant_batchmatmul"
    keeps: >-
      torch_npu.npu_transpose_quant_batchmatmul(f(2, 1, 512, dtype=float8_e5m2),
      f(1, 512, 128, dtype=float8_e5m2), float16, x1_scale=f(2), x2_scale=f(128))
  when: >-
    $x1.is(kFloat8) && $x2_scale.dim() == 1 &&
    ($x2.size(1) != 512 || $x2.size(2) != 128 || is_nz($x2.format))
  says: for float8 with scales for rows and columns, x2 must be [batch, 512, 128] in a base format
  fix: Use npu_quant_matmul.
  breaks: >-
    torch_npu.npu_transpose_quant_batchmatmul(f(2, 1, 8, dtype=float8_e5m2),
    f(1, 8, 4, dtype=float8_e5m2), float16, x1_scale=f(2), x2_scale=f(4))

- name: transpose_quant_batchmatmul_mx
  <<: *transposing
  when: >-
    $x2_scale.dim() == 4 &&
    (!$x1.is(kFloat8E4m3) || !$x2.is(kFloat8E4m3) || $x1.size(-1) % 64 != 0)
  says: with MX scales, the operands must be float8_e4m3fn, and k a multiple of 64
  fix: Use npu_quant_matmul.
  breaks: >-
    torch_npu.npu_transpose_quant_batchmatmul(f(2, 1, 32, dtype=float8_e4m3fn),
    f(1, 32, 4, dtype=float8_e4m3fn), float16,
    x2_scale=codes(1, 1, 4, 2, dtype=uint8).view(float8_e8m0fnu))
