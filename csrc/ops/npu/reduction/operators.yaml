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

- schema: >-
    batch_norm_gather_stats_update(Tensor input, Tensor mean, Tensor invstd, Tensor? running_mean,
    Tensor? running_var, float momentum, float eps, Tensor counts) -> (Tensor, Tensor)
  doc: >-
    Each channel's mean and rsqrt(variance + eps) over all ranks, and SyncBatchNorm's update of the
    running statistics. Despite their names, mean and invstd hold each rank's results of
    batch_norm_reduce.
  source: BatchNormGatherStatsUpdateKernelNpuOpApi.cpp, test_batchnorm_gather_stats_update.py
  evidence: source
  generations: [aclop, aclnn]
  dtypes: {mean: floats, running_mean: floats, counts: [int32, int64, floats]}
  rename: {mean: sums, invstd: square_sums}
  writes: [running_mean, running_var]
  sample: f(3, 4, 5), f(2, 4), positive(2, 4) * 9, f(4), positive(4), 0.1, 1e-5, tensor([15, 10])

- schema: npu_renorm_backward(Tensor grad, Tensor self, Scalar p, int dim, Scalar maxnorm) -> Tensor
  doc: The gradient of torch.renorm.
  source: RenormBackwardKernelNpu.cpp
  evidence: source
  generations: [aclnn]
  dtypes: {self: [floats, float64], grad: [floats, float64]}
  backward: autograd
  sample: f(3, 4, 5), f(3, 4, 5), 2, 1, 0.5
