# torch_npu's own products, slices, shapes and optimiser step.

- name: bmm_v2_int8
  operators: [npu_bmmV2, npu_bmm_v2_mat1_backward, npu_bmm_v2_mat2_backward]
  chips: &before_950 [910A, 310P, A2, 310B, A3]
  when: $arguments.is(kInt8)
  says: the operands must not be int8
  fix: Use npu_quant_matmul.
  code: ERR01002
  evidence: source
  source: BmmV2KernelNpu.cpp
  breaks: torch_npu.npu_bmmV2(codes(2, 3), codes(3, 4), [])
  keeps: torch_npu.npu_bmmV2(h(2, 3), h(3, 4), [])

- name: npu_linear_integers
  operators: [npu_linear, npu_linear_backward]
  generation: aclnn
  when: $input.is(kIntegers)
  says: with jit_compile off this is the kernel of mm, which may take no integers
  fix: Use npu_quant_matmul.
  evidence: inferred
  source: LinearKernelNpuOpApi.cpp
  breaks: torch_npu.npu_linear(codes(2, 3), codes(4, 3))
  keeps: torch_npu.npu_linear(h(2, 3), h(4, 3))

- name: npu_slice_negative_size
  operators: [npu_slice, npu_broadcast]
  chips: *before_950
  when: $size.any([](auto& each) { return each == -1; })
  says: size must give every length, with no -1
  fix: Write the length out.
  code: none
  evidence: source
  source: SliceKernelNpu.cpp, BroadcastKernelNpu.cpp
  breaks: torch_npu.npu_slice(f(3, 4), [0, 1], [2, -1])
  keeps: torch_npu.npu_slice(f(3, 4), [0, 1], [2, 3])

- name: npu_indexing_result_shape
  operators: npu_indexing
  chips: *before_950
  kind: defect
  says: >-
    the card gives the result a wrong shape here, since it ignores masks and expects bounds within
    every dimension, with rising strides
  fix: Use a Python subscript.
  evidence: source
  source: IndexingKernelNpu.cpp
  breaks: torch_npu.npu_indexing(f(3, 4), [0, 0], [2, 9], [1, 1])
  keeps: torch_npu.npu_indexing(f(3, 4), [0, 1], [2, 4], [1, 2])

- name: npu_indexing_result_rank
  operators: npu_indexing
  chips: [950]
  says: the result may have at most 8 dimensions
  fix: Add the dimensions afterwards, with unsqueeze.
  evidence: source
  source: test_npu_indexing.py
  code: ERR00100
  breaks: torch_npu.npu_indexing(f(3), [0] * 8, [1] * 8, [1] * 8, new_axis_mask=255)
  keeps: torch_npu.npu_indexing(f(3), [0] * 7, [1] * 7, [1] * 7, new_axis_mask=127)

- name: npu_one_hot_inner_axis
  operators: npu_one_hot
  chips: *before_950
  when: $num_classes != -1 && $num_classes.integer() != $self.dim()
  kind: defect
  says: the card's result has depth as its last size, whichever axis num_classes names
  fix: Leave num_classes at -1, and move the axis afterwards.
  evidence: source
  source: OnehotNpu.cpp
  breaks: torch_npu.npu_one_hot(tensor([0, 2]), 0, 3)
  keeps: &one_hot torch_npu.npu_one_hot(tensor([0, 2]), -1, 3)

- name: npu_one_hot_value_types
  <<: &aclnn_one_hot
    operators: npu_one_hot
    chips: [950]
    evidence: source
    source: OneHotKernelNpuOpApi.cpp
    keeps: *one_hot
  when: $on_value.dtype != $off_value.dtype
  says: on_value and off_value must have the same type
  fix: Pass two floats or two ints.
  code: ERR01002
  breaks: torch_npu.npu_one_hot(tensor([0, 2]), -1, 3, 0.5, 0)

- name: npu_one_hot_negative_axis
  <<: *aclnn_one_hot
  when: $num_classes < -1
  says: num_classes must be at least -1
  fix: Count the axis from the front.
  code: ERR01001
  breaks: torch_npu.npu_one_hot(tensor([0, 2]), -2, 3)

- name: npu_one_hot_finds_depth
  <<: *aclnn_one_hot
  when: $depth == -1
  kind: sync
  says: the card reads the largest class on the host
  fix: Pass depth.
  breaks: torch_npu.npu_one_hot(tensor([0, 2]), -1, -1)

- name: scatter_nd_update_padding
  operators: npu_scatter_nd_update
  says: >-
    an index of -1 is outside the manual's range, and Foothill skips its row as vllm-ascend expects
  fix: Leave the padded rows out.
  evidence: inferred
  source: "manual: npu_scatter_nd_update_; vllm-ascend: attention/sfa_v1.py"
  breaks: torch_npu.npu_scatter_nd_update_(f(3, 4), tensor([[0], [-1]]), f(2, 4))
  keeps: torch_npu.npu_scatter_nd_update_(f(3, 4), tensor([[0], [2]]), f(2, 4))

- name: npu_transpose_negative_axis
  operators: npu_transpose
  chips: *before_950
  when: $perm.any([](auto& axis) { return axis < 0; })
  kind: defect
  says: for a negative axis the card reads the result's size from outside the shape
  fix: Count the axes from the front.
  evidence: source
  source: TransposeKernelNpu.cpp, KernelNpuOutputSize.cpp
  breaks: torch_npu.npu_transpose(f(3, 4), [-1, 0])
  keeps: torch_npu.npu_transpose(f(3, 4), [1, 0])

- name: confusion_transpose_negative_axis
  operators: npu_confusion_transpose
  when: "!$transpose_first.is_true() && $perm.any([](auto& axis) { return axis < 0; })"
  says: perm must not hold a negative axis when the reshape comes first
  fix: Count the axes from the front.
  code: ERR01001
  evidence: source
  source: ConfusionTransposeKernelNpu.cpp, ConfusionTransposeKernelNpuOpApi.cpp
  breaks: torch_npu.npu_confusion_transpose(f(12), [-1, 0], [3, 4], False)
  keeps: torch_npu.npu_confusion_transpose(f(12), [1, 0], [3, 4], False)

- name: npu_pad_spare_paddings
  operators: npu_pad
  chips: *before_950
  when: $paddings.length() > 2 * $input.dim()
  kind: defect
  says: paddings beyond two for each dimension are silently ignored
  fix: Leave them out.
  evidence: source
  source: PadKernelNpu.cpp
  breaks: torch_npu.npu_pad(f(3), [1, 1, 2, 2])
  keeps: torch_npu.npu_pad(f(3), [1, 1])

# Only a comment in the source says so.
- name: apply_adam_w_amsgrad
  <<: &adam
    operators: npu_apply_adam_w.out
    source: ApplyAdamWKernelNpu.cpp, ApplyAdamWKernelNpuOpApi.cpp
    keeps: >-
      torch_npu.npu_apply_adam_w(0.9, 0.9, 0.1, 0, 0.9, 0.9, 1e-3, f(3), None, False, False,
      out=(f(3), f(3), positive(3)))
  chips: *before_950
  when: $amsgrad.is_true()
  says: the card's kernel may lack amsgrad
  fix: Use torch.optim.AdamW.
  evidence: inferred
  breaks: >-
    torch_npu.npu_apply_adam_w(0.9, 0.9, 0.1, 0, 0.9, 0.9, 1e-3, f(3), positive(3), True, False,
    out=(f(3), f(3), positive(3)))

- name: apply_adam_w_half_scalars
  <<: *adam
  when: $var.is(kHalves)
  kind: precision
  says: the betas and epsilon are rounded to the parameters' half precision
  fix: Keep a float32 copy of the parameters for the optimizer.
  evidence: source
  breaks: >-
    torch_npu.npu_apply_adam_w(0.9, 0.9, 0.1, 0, 0.9, 0.9, 1e-3, h(3), None, False, False,
    out=(h(3), h(3), positive(3, dtype=float16)))

- name: confusion_transpose_gradient_negative_axis
  operators: npu_confusion_transpose
  when: >-
    $transpose_first.is_true() && $self.requires_grad &&
    $perm.any([](auto& axis) { return axis < 0; })
  kind: defect
  says: the card's backward refuses a negative axis in perm
  fix: Count the axes from the front.
  evidence: source
  source: ConfusionTransposeKernelNpu.cpp, ConfusionTransposeKernelNpuOpApi.cpp
  breaks: torch_npu.npu_confusion_transpose(f(3, 4).requires_grad_(), [-1, 0], [12], True)
  keeps: torch_npu.npu_confusion_transpose(f(3, 4).requires_grad_(), [1, 0], [12], True)
