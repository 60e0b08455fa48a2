- schema: npu_transpose(Tensor self, int[] perm, bool require_contiguous=True) -> Tensor
  doc: A copy of `self.permute(perm)`.
  source: TransposeKernelNpu.cpp
  evidence: source
  generations: [aclop]
  tuning_only: [require_contiguous]
  moves: true
  backward: linear
  sample: f(3, 4, 5), [2, 0, 1]

- schema: >-
    npu_transpose.out(Tensor self, int[] perm, bool require_contiguous=True, *, Tensor(a!) out)
    -> Tensor(a!)
  form_of: npu_transpose
  sample: f(3, 4, 5), [2, 0, 1], out=f(5, 3, 4)

- schema: >-
    npu_confusion_transpose(Tensor self, int[] perm, int[] shape, bool transpose_first) -> Tensor
  doc: A copy that is permuted and reshaped, in either order.
  source: ConfusionTransposeKernelNpu.cpp, ConfusionTransposeKernelNpuOpApi.cpp
  evidence: source
  generations: [aclop, aclnn]
  moves: true
  backward: linear
  sample:
    - f(3, 4, 5), [1, 0, 2], [4, 15], True
    - f(3, 4, 5), [1, 0], [12, 5], False

- schema: npu_broadcast(Tensor self, int[] size) -> Tensor
  doc: A copy of `self.expand(size)`.
  source: BroadcastKernelNpu.cpp
  evidence: source
  generations: [aclop]
  moves: true
  backward: linear
  sample: f(3, 4, 5), [2, 3, 4, 5]

- schema: npu_broadcast.out(Tensor self, int[] size, *, Tensor(a!) out) -> Tensor(a!)
  form_of: npu_broadcast
  sample: f(3, 4, 5), [2, 3, 4, 5], out=f(2, 3, 4, 5)

- schema: npu_pad(Tensor input, int[] paddings) -> Tensor
  doc: >-
    Zeros before and after each dimension, first dimension first, which reverses F.pad's order.
    Missing paddings are 0.
  source: PadKernelNpu.cpp
  evidence: source
  generations: [aclop]
  moves: true
  backward: linear
  sample: f(3, 4, 5), [0, 1, 2, 0, 1, 1]
