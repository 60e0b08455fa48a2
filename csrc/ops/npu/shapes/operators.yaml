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

- schema: >-
    npu_confusion_transpose_backward(Tensor grad, int[] perm, SymInt[] shape, bool transpose_first)
    -> Tensor
  doc: >-
    The gradient of npu_confusion_transpose, whose input had this shape and whose transpose_first was
    the opposite.
  source: ConfusionTransposeKernelNpu.cpp, ConfusionTransposeKernelNpuOpApi.cpp
  evidence: source
  generations: [aclop, aclnn]
  moves: true
  sample: f(4, 15), [1, 0, 2], [3, 4, 5], False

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

- schema: >-
    npu_stride_add(Tensor self, Tensor other, Scalar offset1, Scalar offset2, Scalar c1_len) -> Tensor
  doc: >-
    The sum of c1_len blocks of 16 channels from each tensor, starting at its offset in blocks. A last
    block is padded with zeros.
  source: StrideAddKernelNpu.cpp, _op_plugin_docs.py
  evidence: source
  generations: [aclop]
  dtypes: {self: floats}
  sample: h(2, 20, 3), h(2, 16, 3), 1, 0, 1

- schema: npu_reshape(Tensor self, int[] shape, bool can_refresh=False) -> Tensor
  doc: A copy of self's first elements in that shape.
  source: ReshapeKernelNpuOpApi.cpp
  evidence: source
  tuning_only: [can_refresh]
  moves: true
  sample: f(3, 4), [2, 6]

- schema: >-
    npu_reshape.out(Tensor self, int[] shape, bool can_refresh=False, *, Tensor(a!) out)
    -> Tensor(a!)
  form_of: npu_reshape
  sample: f(3, 4), [2, 6], out=f(2, 6)

- schema: npu_stride_copy(Tensor self, int[] shape, int[] stride, Scalar storage_offset) -> Tensor
  doc: A copy of `self.as_strided(shape, stride, storage_offset)`.
  source: AsStridedKernelNpu.cpp
  evidence: source
  generations: [aclop]
  composite: true
  sample: {call: "f(3, 4), [2, 3], [1, 4], 1", results: shapes}

- schema: >-
    npu_stride_copy.out(Tensor self, int[] shape, int[] stride, Scalar storage_offset, *,
    Tensor(a!) out) -> Tensor(a!)
  form_of: npu_stride_copy
  sample: {call: "f(3, 4), [2, 3], [1, 4], 1, out=f(2, 3)", results: shapes}

- schema: npu_view_copy(Tensor(a!) self, Tensor other, bool non_blocking) -> Tensor(a!)
  doc: Copies the elements of other, in order, into the view self.
  source: ViewcopyKernelNpu.cpp
  evidence: source
  generations: [aclop]
  tuning_only: [non_blocking]
  moves: true
  sample: f(3, 4), f(3, 4), False

- schema: copy_memory_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)
  doc: Fills self with the first elements of src, which has its dtype.
  source: CopyMemoryKernel.cpp
  evidence: source
  tuning_only: [non_blocking]
  moves: true
  sample: f(3, 4), f(12)

- schema: one_(Tensor(a!) self) -> Tensor(a!)
  doc: Fills self with ones.
  source: OnesLikeKernelNpuOpApi.cpp
  evidence: source
  generations: [aclop, aclnn]
  moves: true
  sample: f(3, 4)
