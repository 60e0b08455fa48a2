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

- schema: >-
    matmul_double_backward(Tensor? grad_self, Tensor? grad_other, Tensor grad_out, Tensor self,
    Tensor other, bool[3] mask) -> (Tensor, Tensor, Tensor)
  doc: >-
    The gradients of grad_out, self and other in the backward of torch.matmul. One that mask leaves
    out, or that nothing given depends on, is None.
  source: MatmulDoubleBackwardKernelNpuOpApi.cpp
  evidence: source
  generations: [aclnn]
  dtypes: {self: floats}
  sample: f(2, 5, 7), f(7, 3), f(2, 5, 3), f(2, 5, 7), f(7, 3), ALL

- schema: >-
    npu_transpose_batchmatmul(Tensor input, Tensor weight, *, Tensor? bias=None, Tensor? scale=None,
    int[]? perm_x1=None, int[]? perm_x2=None, int[]? perm_y=None, int? batch_split_factor=1)
    -> Tensor
  doc: >-
    The product of [B, M, K] and [B, K, N], which are input and weight once permuted, as [M, B, N].
    A packed scale for each of the B * N columns makes it int8 [M, 1, B * N]. A batch_split_factor s
    above 1 cuts those columns into s parts, as [s, M, B * N / s].
  source: "manual: npu_transpose_batchmatmul"
  evidence: inferred
  chips: [A2, A3, 950]
  generations: [aclnn]
  format_aware: true
  dtypes: {input: floats, weight: floats, bias: floats, scale: [int64, uint64]}
  limits:
    weight:
      {size: {dims: [-2, -1], max: 65535, multiple_of: 16}, chips: [A2, A3], evidence: manual}
  sample:
    - h(5, 3, 32), h(3, 32, 16), perm_x1=[1, 0, 2], batch_split_factor=2
    - h(3, 5, 32), h(3, 32, 16), scale=packed_scales(48)

- schema: >-
    npu_fused_matmul(Tensor x1, Tensor x2, *, Tensor? bias=None, Tensor? x3=None,
    str fused_op_type='') -> Tensor
  doc: >-
    x1 @ x2 + bias, rounded and then followed by the step that fused_op_type names. add and mul take
    x3, and 16cast32 gives float32.
  source: FusedMatmulKernelNpuOpApi.cpp, test_npu_fused_matmul.py
  evidence: inferred
  chips: [950]
  generations: [aclnn]
  dtypes: {x1: floats, bias: floats, x3: floats}
  choices: {fused_op_type: ["", add, mul, gelu_erf, gelu_tanh, 16cast32]}
  sample: {call: 'h(2, 5, 7), h(7, 3), bias=h(3), x3=h(2, 5, 3), fused_op_type="add"', chip: 950}

- schema: atb::_npu_matmul_add_fp32(Tensor x, Tensor weight, Tensor(a!) C) -> ()
  doc: Adds x.T @ weight to the float32 matrix C.
  source: "LinearAtb.cpp; vllm-ascend: _310p/worker_310p.py"
  evidence: inferred
  chips: [A2, A3]
  dtypes: {x: halves}
  sample: h(7, 5), h(7, 3), f(5, 3)
