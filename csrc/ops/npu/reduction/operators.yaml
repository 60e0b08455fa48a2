- schema: npu_max.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)
  doc: torch.max along dim, with int32 indices.
  <<: &selects
    evidence: source
    generations: [aclop]
    moves: true
    backward: autograd
  source: MaxV1KernelNpu.cpp
  sample: f(3, 4, 5), 1

- schema: npu_min.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)
  doc: torch.min along dim, with int32 indices.
  <<: *selects
  source: MinV1KernelNpu.cpp
  sample: f(3, 4, 5), 1

- schema: npu_sort_v2(Tensor self, int dim=-1, bool descending=False) -> Tensor
  doc: The values of torch.sort.
  <<: *selects
  source: SortWithoutIndicesKernelNpu.cpp
  sample: f(3, 4, 5)

- schema: >-
    npu_sort_v2.out(Tensor self, int dim=-1, bool descending=False, *, Tensor(a!) out) -> Tensor(a!)
  form_of: npu_sort_v2
  sample: f(3, 4, 5), out=f(3, 4, 5)

- schema: batch_norm_reduce(Tensor input, float eps) -> (Tensor, Tensor)
  doc: Each channel's sum and sum of squares, in float32.
  source: BatchNormReduceKernelNpuOpApi.cpp, BatchNormReduceKernelNpu.cpp
  evidence: source
  generations: [aclop, aclnn]
  dtypes: {input: floats}
  tuning_only: [eps]
  backward: autograd
  sample: f(3, 4, 5), 1e-5

- schema: npu_renorm_backward(Tensor grad, Tensor self, Scalar p, int dim, Scalar maxnorm) -> Tensor
  doc: The gradient of torch.renorm.
  source: RenormBackwardKernelNpu.cpp
  evidence: source
  generations: [aclnn]
  dtypes: {self: [floats, float64], grad: [floats, float64]}
  backward: autograd
  sample: f(3, 4, 5), f(3, 4, 5), 2, 1, 0.5
