# Sparse tensors. ops/aten/tensors/sparse.cpp has the operators that the card computes.

- name: sparse_kernel_missing
  operators: [addmm, bmm, index_select, _sparse_softmax]
  says: on sparse tensors it is not currently supported on the NPU backend
  fix: Call to_dense() first, or keep the sparse tensor on the CPU.
  code: ERR01007
  fatal: true
  evidence: source
  source: VariableFallbackKernel.cpp
  breaks: f(3, 4).to_sparse().index_select(0, tensor([1]))
  keeps: f(3, 4).to_sparse().to_dense().index_select(0, tensor([1]))
