- schema: npu_linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor
  doc: >-
    input @ weight.T + bias, for matrices. The bias of an integer product is int32, and its result
    wraps around in the input's dtype.
  <<: &linear
    source: LinearKernelNpuOpApi.cpp, LinearKernelNpu.cpp
    evidence: source
    generations: [aclop, aclnn]
    dtypes: {input: [floats, int32, int8]}
    backward: autograd
  sample: f(5, 7), f(3, 7), f(3)

- schema: npu_linear_backward(Tensor grad, Tensor input, Tensor weight) -> (Tensor, Tensor)
  doc: The gradients of npu_linear's input and weight.
  <<: *linear
  sample: f(5, 3), f(5, 7), f(3, 7)

- schema: npu_bmmV2(Tensor self, Tensor mat2, int[] output_sizes) -> Tensor
  doc: >-
    torch.matmul, summed over the batch axes that output_sizes lacks, unless that is empty. A float16
    result is in FRACTAL_NZ.
  <<: &bmm_v2
    source: BmmV2KernelNpu.cpp
    evidence: source
    generations: [aclop]
    backward: autograd
  function: bmm_v2
  sample:
    - h(2, 5, 7), h(7, 3), []
    - f(2, 5, 7), f(2, 7, 3), [5, 3]

- schema: npu_bmm_v2_mat1_backward(Tensor grad, Tensor mat1, Tensor mat2, SymInt[] size) -> Tensor
  doc: The gradient of npu_bmmV2's first operand, in the shape `size`.
  <<: *bmm_v2
  arguments: BmmV2Backward
  sample: f(2, 5, 3), f(2, 5, 7), f(2, 7, 3), [2, 5, 7]

- schema: npu_bmm_v2_mat2_backward(Tensor grad, Tensor mat1, Tensor mat2, SymInt[] size) -> Tensor
  doc: The gradient of npu_bmmV2's second operand, in the shape `size`.
  <<: *bmm_v2
  arguments: BmmV2Backward
  sample: f(2, 5, 3), f(2, 5, 7), f(2, 7, 3), [2, 7, 3]
