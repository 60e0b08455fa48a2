# The vendor's kernels take at most 8 dimensions. The front end does not check, so what is known
# comes from one log and a few pages of the manual.
- name: copy_rank
  operators: [copy, _to_copy, clone]
  chips: [A2, A3]
  generation: aclnn
  says: a copy on the device takes at most 8 dimensions
  fix: &fewer Merge dimensions that stay next to each other, or rearrange the tensor on the CPU.
  code: ERR00100
  vendor_kernel: aclnnInplaceCopy
  evidence: card
  source: &log https://github.com/sgl-project/sglang/issues/14159
  breaks: f(*[2] * 9).mT.contiguous()
  keeps: f(*[2] * 8).mT.contiguous(); f(*[2] * 9).cpu()

- name: copy_rank_elsewhere
  operators: [copy, _to_copy, clone]
  says: a copy of more than 8 dimensions may fail, as it does with the aclnn kernel on A2
  fix: *fewer
  evidence: inferred
  source: *log
  breaks: >-
    torch.npu.set_compile_mode(jit_compile="950" not in torch.npu.get_device_name());
    f(*[2] * 9).mT.contiguous()
  keeps: f(*[2] * 8).mT.contiguous(); f(*[2] * 9).cpu()

# These two hold for every ATen operator that has a kernel on the card.
- name: kernel_rank
  operators: [add, mul, sum, cat]
  chips: [A2, A3]
  generation: aclnn
  says: a kernel takes at most 8 dimensions
  fix: *fewer
  code: ERR00100
  evidence: card
  source: *log
  breaks: f(*[2] * 9) + 1
  keeps: &flattened f(*[2] * 8) + 1; f(*[2] * 9).argmax(); f(*[2] * 5).repeat(*[2] * 5)

- name: kernel_rank_elsewhere
  operators: [add, mul, sum, cat]
  says: more than 8 dimensions may fail, as they do with aclnn kernels on A2
  fix: *fewer
  evidence: inferred
  source: *log
  breaks: >-
    torch.npu.set_compile_mode(jit_compile="950" not in torch.npu.get_device_name());
    f(*[2] * 9) + 1
  keeps: *flattened

- name: where_rank
  operators: where
  <<: &manual
    chips: [A2, A3, 950]
    says: it takes at most 8 dimensions
    fix: *fewer
    code: ERR00100
    evidence: manual
  when: $condition.dim() > 8 || $self.dim() > 8 || $other.dim() > 8
  source: "manual: torch.where"
  breaks: torch.where(mask(2), f(*[2] * 9), f(2))
  keeps: torch.where(mask(2), f(*[2] * 7), f(2))

- name: prelu_rank
  operators: _prelu_kernel
  <<: *manual
  when: $self.dim() > 8
  source: "manual: torch.nn.functional.prelu"
  breaks: F.prelu(f(*[2] * 9), f(1))
  keeps: F.prelu(f(*[2] * 8), f(1))

- name: isin_rank
  operators: isin
  <<: *manual
  when: >-
    $elements.dim() > ($test_elements.given() ? 7 : 8) || $test_elements.dim() > 8
  says: it takes at most 8 dimensions, and elements at most 7 if both arguments are tensors
  source: "manual: torch.isin"
  breaks: torch.isin(f(*[2] * 8), f(2))
  keeps: torch.isin(f(*[2] * 7), f(2)); torch.isin(f(*[2] * 8), 1.0)

# It holds for every operator of torch.ops.atb.
- name: atb_rank
  operators: [_npu_quantize_per_tensor, _npu_reshape_and_cache]
  chips: [310P, A2, A3]
  says: ATB tensor supports at most 8 dimensions
  fix: *fewer
  code: none
  evidence: source
  source: AtbCommon.cpp
  breaks: torch_npu._npu_quantize_per_tensor(h(*[1] * 9), positive(1, dtype=float16), codes(1), codes(*[1] * 9))
  keeps: torch_npu._npu_quantize_per_tensor(h(*[1] * 8), positive(1, dtype=float16), codes(1), codes(*[1] * 8))
