# Matrix products. matmul, linear and einsum meet these rules through mm, addmm, bmm and dot.

# Dtypes.

- name: mm_integers
  operators: [mm, addmm]
  generation: aclnn
  when: $arguments.is(kIntegers)
  says: the operands must not be integers
  fix: &multiply_floats Multiply in float16 or float32, or use torch_npu.npu_quant_matmul for int8.
  code: ERR00100
  vendor_kernel: aclnnMatmul
  evidence: card
  source: https://github.com/vllm-project/vllm-omni/issues/6852
  breaks: F.linear(codes(2, 4), codes(3, 4))
  keeps: F.linear(h(2, 4), h(3, 4))

- &aclop_int8
  name: mm_aclop_int8
  operators: [mm, addmv]
  generation: aclop
  when: $arguments.is(kInt8)
  says: the operands must not be int8
  fix: *multiply_floats
  code: ERR01001
  evidence: source
  source: MmKernelNpu.cpp
  breaks: torch.mm(codes(2, 4), codes(4, 3))
  keeps: torch.mm(codes(2, 4, dtype=int32), codes(4, 3, dtype=int32))

# From A2 on, a bias of one row goes to a kernel of its own, and never meets this check.
- <<: *aclop_int8
  name: addmm_aclop_int8
  operators: addmm
  chips: [910A, 310P]
  source: AddmmKernelNpu.cpp
  breaks: torch.addmm(codes(3), codes(2, 4), codes(4, 3))
  keeps: torch.addmm(h(3), h(2, 4), h(4, 3))

- <<: *aclop_int8
  name: bmm_aclop_int8
  operators: bmm
  code: ERR01002
  source: BmmKernelNpu.cpp
  breaks: torch.bmm(codes(2, 2, 4), codes(2, 4, 3))
  keeps: torch.bmm(codes(2, 2, 4, dtype=int32), codes(2, 4, 3, dtype=int32))

- name: dot_aclop_dtypes
  operators: dot
  generation: aclop
  when: $self.is(kUInt8 | kInt8 | kInt32)
  says: the operands must not be uint8, int8 or int32
  fix: Use float32, or multiply and sum.
  code: ERR01002
  evidence: source
  source: DotKernelNpu.cpp
  breaks: torch.dot(codes(4, dtype=int32), codes(4, dtype=int32))
  keeps: torch.dot(f(4), f(4))

- name: product_float8
  operators: [mm, addmm, bmm, baddbmm]
  chips: [910A, 310P, A2, 310B, A3]
  when: $arguments.is(kFloat8)
  says: the operands must not be float8
  fix: Convert the weights to float16 or bfloat16 on the CPU before moving them.
  code: ERR00100
  vendor_kernel: aclnnMatmul
  evidence: manual
  source: "manual: torch.nn.functional.linear, torch.mm, torch.bmm"
  breaks: F.linear(f(2, 4, dtype=float8_e4m3fn), f(3, 4, dtype=float8_e4m3fn))
  keeps: F.linear(h(2, 4), h(3, 4))

# The manual gives torch.bmm floats alone, but Tensor.bmm every dtype.
- name: bmm_dtypes
  operators: bmm
  generation: aclnn
  when: $arguments.is_not(kFloats)
  says: the kernel may take only float32, float16 and bfloat16
  fix: Check it on a card, or multiply in float32.
  evidence: inferred
  source: "manual: torch.bmm"
  breaks: torch.bmm(f(2, 2, 4, dtype=complex64), f(2, 4, 3, dtype=complex64))
  keeps: torch.bmm(f(2, 2, 4), f(2, 4, 3))

# Shapes. The result is allocated with self's batch size.

- name: bmm_aclop_broadcast
  operators: bmm
  chips: [910A, 310P, A2, 310B, A3]
  generation: aclop
  says: only mat2 is likely to broadcast a batch of 1
  fix: Expand self to the batch size of mat2.
  evidence: inferred
  source: BmmKernelNpu.cpp
  breaks: torch.bmm(h(1, 2, 4), h(2, 4, 3))
  keeps: torch.bmm(h(2, 2, 4), h(1, 4, 3))

# Weights in FRACTAL_NZ.

- &narrow_nz
  name: mm_narrow_nz_weight
  operators: mm
  chips: [A2, A3]
  generation: aclnn
  when: is_nz($mat2.format) && ($mat2.size(0) == 1 || $mat2.size(1) == 1)
  says: a right operand in FRACTAL_NZ must have more than one row and more than one column
  fix: Leave such a weight in ND.
  code: ERR00100
  vendor_kernel: aclnnMatmulWeightNz
  evidence: card
  source: https://github.com/vllm-project/vllm-ascend/issues/10014
  breaks: |
    torch.npu.config.allow_internal_format = True
    F.linear(h(4, 32), torch_npu.npu_format_cast(h(1, 32), 29))
  keeps: |
    torch.npu.config.allow_internal_format = True
    F.linear(h(4, 32), torch_npu.npu_format_cast(h(2, 32), 29))

# vllm-ascend avoids these weights on every chip, and with a bias too.
- <<: *narrow_nz
  name: mm_narrow_nz_weight_elsewhere
  chips: [310P, 950]
  evidence: inferred
  source: https://github.com/vllm-project/vllm-ascend/pull/16058

- <<: *narrow_nz
  name: addmm_narrow_nz_weight
  operators: addmm
  chips: [A2, A3, 950]
  vendor_kernel: ""
  evidence: inferred
  source: https://github.com/vllm-project/vllm-ascend/pull/16058
  breaks: |
    torch.npu.config.allow_internal_format = True
    F.linear(h(4, 32), torch_npu.npu_format_cast(h(1, 32), 29), h(1))
  keeps: |
    torch.npu.config.allow_internal_format = True
    F.linear(h(4, 32), torch_npu.npu_format_cast(h(2, 32), 29), h(2))

# The thread does not say whether the cast or the product failed.
- name: product_float32_nz_weight
  operators: [mm, addmm]
  chips: [A2, A3]
  when: is_nz($mat2.format) && $mat2.is(kFloat32)
  says: a float32 weight in FRACTAL_NZ has failed on a card
  fix: Leave float32 weights in ND.
  evidence: inferred
  source: https://github.com/vllm-project/vllm-ascend/pull/5068
  breaks: |
    torch.npu.config.allow_internal_format = True
    F.linear(f(4, 32), torch_npu.npu_format_cast(f(16, 32), 29))
  keeps: |
    torch.npu.config.allow_internal_format = True
    F.linear(h(4, 32), torch_npu.npu_format_cast(h(16, 32), 29))

# Scaled float8 products. Their out= forms run on the CPU.

- name: scaled_mm_chips
  operators: &scaled [_scaled_mm.default, _scaled_mm_v2.default]
  chips: [910A, 310P, A2, 310B, A3]
  when: true
  says: this chip has no scaled float8 product
  fix: Use float16 or bfloat16, or torch_npu.npu_quant_matmul with int8.
  code: ERR01001
  evidence: source
  source: ScaledMmKernelNpuOpApi.cpp
  breaks: |
    a, s = f(16, 16, dtype=float8_e4m3fn), positive(1)
    torch._scaled_mm(a, a.t(), s, s, out_dtype=float16)
  keeps: torch.mm(h(16, 16), h(16, 16))

- name: scaled_grouped_mm_chips
  operators: [_scaled_grouped_mm, _scaled_grouped_mm_v2]
  chips: [910A, 310P, A2, 310B, A3]
  when: true
  says: this chip has no scaled float8 product
  fix: Use torch_npu.npu_grouped_matmul.
  code: ERR01001
  evidence: source
  source: ScaledGroupMmKernelNpuOpApi.cpp
  breaks: |
    a, b = f(4, 16, dtype=float8_e4m3fn), f(2, 16, 16, dtype=float8_e4m3fn)
    torch._scaled_grouped_mm(a, b, positive(4), positive(2, 16), tensor([1, 4], int32))
  keeps: torch.mm(h(16, 16), h(16, 16))

- &scaled_mm
  name: scaled_mm_operand_dtypes
  operators: *scaled
  chips: [950]
  when: >-
    $self.is_not(kFloat8E4m3 | kFloat8E5m2) || $mat2.is_not(kFloat8E4m3 | kFloat8E5m2) ||
    ($self.is(kFloat8E5m2) && $mat2.is(kFloat8E5m2))
  says: one operand must be float8_e4m3fn, and the other that or float8_e5m2
  code: ERR01002
  evidence: source
  source: ScaledMmKernelNpuOpApi.cpp
  breaks: |
    a, s = f(16, 16, dtype=float8_e5m2), positive(1)
    torch._scaled_mm(a, a.t(), s, s, out_dtype=float16)
  keeps: |
    a, s = f(16, 16, dtype=float8_e4m3fn), positive(1)
    torch._scaled_mm(a, a.t(), s, s, h(16), out_dtype=float16)

- <<: *scaled_mm
  name: scaled_mm_bias_dtype
  when: >-
    $bias.given() &&
    ($bias.is_not(kHalves) || $bias.is_not($out_dtype.given() ? $out_dtype.dtype : kBrainFloat16))
  says: a bias must be float16 or bfloat16, and out_dtype the same
  fix: Add the bias to the result.
  breaks: |
    a, s = f(16, 16, dtype=float8_e4m3fn), positive(1)
    torch._scaled_mm(a, a.t(), s, s, f(16), out_dtype=float32)

- <<: *scaled_mm
  name: scaled_mm_scale_result
  operators: _scaled_mm.default
  when: $scale_result.given()
  says: scale_result must be None
  code: ERR01007
  breaks: |
    a, s = f(16, 16, dtype=float8_e4m3fn), positive(1)
    torch._scaled_mm(a, a.t(), s, s, scale_result=s, out_dtype=float16)

- <<: *scaled_mm
  name: scaled_mm_out_dtype
  when: $out_dtype.is_not(kFloats)
  says: out_dtype must be float32, float16 or bfloat16
  breaks: |
    a, s = f(16, 16, dtype=float8_e4m3fn), positive(1)
    torch._scaled_mm(a, a.t(), s, s, out_dtype=float8_e4m3fn)

- <<: *scaled_mm
  name: scaled_mm_default_dtype
  when: "!$out_dtype.given()"
  kind: defect
  says: without out_dtype the card asks its kernel for an int8 result
  fix: Pass out_dtype.
  breaks: |
    a, s = f(16, 16, dtype=float8_e4m3fn), positive(1)
    torch._scaled_mm(a, a.t(), s, s)

- <<: *scaled_mm
  name: scaled_mm_row_scales_layout
  when: >-
    $self.is(kFloat8E4m3) && $mat2.is(kFloat8E4m3) && [](const Operand& a, const Operand& b) {
    return a.is(kFloat32) && b.is(kFloat32) && a.dim() == 2 && b.dim() == 2 && a.size(1) == 1 &&
    b.size(0) == 1; }($scale_a.length() > 0 ? $scale_a[0] : $scale_a,
    $scale_b.length() > 0 ? $scale_b[0] : $scale_b) && ($self.stride(1) != 1 || $mat2.stride(0) != 1)
  says: with scales by row and column, self must be row-major and mat2 column-major
  fix: Pass mat2.t().contiguous().t().
  code: none
  breaks: |
    a = f(16, 16, dtype=float8_e4m3fn)
    torch._scaled_mm(a, a, positive(16, 1), positive(1, 16), out_dtype=float16)
  keeps: |
    a = f(16, 16, dtype=float8_e4m3fn)
    torch._scaled_mm(a, a.t(), positive(16, 1), positive(1, 16), out_dtype=float16)

- name: product_reads_unused_self
  operators: [addbmm, addmm, addmv.default, addr]
  generation: aclop
  when: $beta == 0
  kind: defect
  says: with beta=0 the card still reads self, so any NaN in it reaches the result
  fix: Pass zeros as self, and not torch.empty.
  evidence: source
  source: AddmmKernelNpu.cpp, AddbmmKernelNpu.cpp, AddmvKernelNpu.cpp, AddrKernelNpu.cpp
  breaks: torch.addmm(h(3), h(2, 4), h(4, 3), beta=0)
  keeps: torch.baddbmm(h(1, 2, 3), h(1, 2, 4), h(1, 4, 3), beta=0)

- name: mm_aclop_out_is_not_resized
  operators: mm.out
  generation: aclop
  when: $self.dim() == 2 && $mat2.dim() == 2 && $out.numel() != $self.size(0) * $mat2.size(1)
  kind: defect
  says: the card does not resize out to hold the product
  fix: Give out the product's shape first.
  evidence: source
  source: MmKernelNpu.cpp
  breaks: torch.mm(h(2, 4), h(4, 3), out=h(0))
  keeps: torch.mm(h(2, 4), h(4, 3), out=h(2, 3))

- name: vdot_complex
  operators: vdot.default
  generation: aclnn
  when: $self.is(kComplex)
  kind: defect
  says: the card asks its kernel for a plain dot product, and does not conjugate self
  fix: Write (x.conj() * y).sum().
  evidence: source
  source: op_plugin_functions.yaml
  breaks: torch.vdot(f(3, dtype=complex64), f(3, dtype=complex64))
  keeps: torch.vdot(f(3), f(3))
