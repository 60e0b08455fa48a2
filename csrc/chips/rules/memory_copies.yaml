# torch_npu's copies by address, and its gathers of rows.

- name: copy_memory_strides
  operators: copy_memory_.default
  when: $self.numel() > 1 && (!$self.contiguous || !$src.contiguous)
  kind: defect
  says: the card copies adjacent bytes whatever the strides, so it reads or writes other elements
  fix: Use Tensor.copy_.
  evidence: source
  source: CopyMemoryKernel.cpp
  breaks: torch_npu.copy_memory_(f(3, 4), f(4, 3).t())
  keeps: torch_npu.copy_memory_(f(3, 4), f(4, 3))

- name: npu_reshape_strides
  operators: npu_reshape
  when: $can_refresh.is_true() || !$self.contiguous
  kind: defect
  says: the card copies adjacent bytes whatever the strides, and none at all with can_refresh
  fix: Use torch.reshape.
  evidence: source
  source: ReshapeKernelNpuOpApi.cpp
  breaks: torch_npu.npu_reshape(f(3, 4), [12], True)
  keeps: torch_npu.npu_reshape(f(3, 4), [12])

- name: gather_sparse_index_rank
  operators: npu_gather_sparse_index
  chips: [A2, A3, 950]
  when: $input.dim() + $index.dim() > 9
  says: input.dim() + index.dim() - 1 must not be greater than 8
  fix: Flatten the index, and reshape the result.
  code: ERR01001
  evidence: source
  source: KernelNpuOutputSize.cpp
  breaks: torch_npu.npu_gather_sparse_index(f(2, 3, 4), integers(0, 2, *[1] * 7))
  keeps: torch_npu.npu_gather_sparse_index(f(2, 3), integers(0, 2, *[1] * 7))
