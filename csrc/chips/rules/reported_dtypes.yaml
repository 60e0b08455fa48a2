# Dtypes that users saw the card's kernels refuse, each widened to its kind. The logs that name a
# chip are from the A2, and older chips are taken to have no more dtypes. None is from a 950.
- &logged
  name: reported_repeat_interleave_float64
  operators: repeat_interleave
  chips: [910A, 310P, A2, 310B, A3]
  generation: aclnn
  when: $self.is(kFloat64)
  says: it is not implemented for DT_DOUBLE
  fix: Use float32 for this step.
  code: ERR00100
  vendor_kernel: aclnnRepeatInterleave
  evidence: card
  source: https://github.com/huggingface/diffusers/issues/10428
  breaks: f(3, dtype=float64).repeat_interleave(2)
  keeps: f(3).repeat_interleave(2)

- <<: *logged
  name: reported_expm1_float64
  operators: expm1
  vendor_kernel: aclnnExpm1
  source: https://github.com/sgl-project/sglang/pull/29011
  breaks: f(3, dtype=float64).expm1()
  keeps: f(3).expm1()

- &complex
  <<: *logged
  name: reported_index_complex
  operators: index
  when: $self.is(kComplex | kComplex32)
  says: it is not implemented for DT_COMPLEX64, DT_COMPLEX128 or DT_COMPLEX32
  fix: Index torch.view_as_real(x), and turn the result back with torch.view_as_complex.
  vendor_kernel: aclnnIndex
  source: https://github.com/vllm-project/vllm-omni/issues/4911
  breaks: f(3, dtype=complex64)[tensor([1, 0])]
  keeps: f(3, dtype=complex64).index_select(0, tensor([1, 0]))

- <<: *complex
  name: reported_gather_complex
  operators: gather
  says: it is not implemented for DT_COMPLEX128, DT_COMPLEX64 or DT_COMPLEX32
  fix: Gather x.real and x.imag, and join them with torch.complex.
  vendor_kernel: aclnnGather
  source: https://github.com/vllm-project/vllm-omni/pull/6571
  breaks: f(3, dtype=complex128).gather(0, tensor([1, 0]))
  keeps: f(3).gather(0, tensor([1, 0]))

- <<: *complex
  name: reported_normal_complex
  operators: normal_.default
  says: it is not implemented for DT_COMPLEX32, DT_COMPLEX64 or DT_COMPLEX128
  fix: Draw the real and imaginary parts in float32, and join them with torch.complex.
  vendor_kernel: aclnnInplaceNormal
  source: https://github.com/flagos-ai/FlagGems/issues/3267
  breaks: torch.randn(3, dtype=complex64, device="npu")
  keeps: torch.randn(3, device="npu")

- <<: *logged
  name: reported_add_wide_unsigned
  operators: add
  when: $self.is(kWideUnsigned)
  says: it is not implemented for DT_UINT64, DT_UINT32 or DT_UINT16
  fix: Use int64.
  vendor_kernel: aclnnAdd
  source: https://github.com/Ascend/pytorch/issues/158
  breaks: tensor([1], dtype=uint64) + 0.5
  keeps: tensor([1]) + 0.5

# These were seen under another framework, whose route torch_npu may not take.
- &other_framework
  name: reported_310b_float32_product
  operators: [addmm, mv]
  chips: [310B]
  when: $self.is(kFloat32)
  says: float32 has failed on this chip under another framework
  fix: Check it on the card, or use float16.
  evidence: inferred
  source: https://github.com/candle-org/candle/pull/84
  breaks: torch.addmm(f(2), f(2, 3), f(3, 2))
  keeps: torch.addmm(h(2), h(2, 3), h(3, 2))

- <<: *other_framework
  name: reported_310b_float32_layer_norm
  operators: native_layer_norm
  when: $input.is(kFloat32)
  source: https://github.com/candle-org/candle/pull/115
  breaks: F.layer_norm(f(2, 3), (3,))
  keeps: F.layer_norm(h(2, 3), (3,))

- <<: *other_framework
  name: reported_310b_kernels
  operators: [dot, flip, gather, mish, remainder.Tensor, softplus, topk, where.self]
  generation: aclnn
  when: true
  says: its kernel has failed on this chip under another framework
  fix: Check it on the card.
  source: https://github.com/candle-org/candle/pull/115
  breaks: F.softplus(h(3))
  keeps: h(3).exp().log1p()
