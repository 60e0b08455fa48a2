- schema: npu_slice(Tensor self, int[] offsets, int[] size) -> Tensor
  doc: A copy of the box that starts at offsets.
  source: SliceKernelNpu.cpp
  evidence: source
  generations: [aclop]
  moves: true
  backward: linear
  sample: f(3, 4, 5), [0, 1, 2], [2, 3, 3]

- schema: npu_slice.out(Tensor self, int[] offsets, int[] size, *, Tensor(a!) out) -> Tensor(a!)
  form_of: npu_slice
  sample: f(3, 4, 5), [0, 1, 2], [2, 3, 3], out=f(2, 3, 3)

- schema: >-
    npu_indexing(Tensor self, int[] begin, int[] end, int[] strides, int begin_mask=0,
    int end_mask=0, int ellipsis_mask=0, int new_axis_mask=0, int shrink_axis_mask=0) -> Tensor
  doc: >-
    A copy of a Python subscript whose entry i is `begin[i]:end[i]:strides[i]`. Bit i of a mask
    leaves out its begin or its end, or makes it `...`, `None` or the single index `begin[i]`.
  source: IndexingKernelNpu.cpp, IndexingKernelNpuOpApi.cpp
  evidence: source
  generations: [aclop, aclnn]
  moves: true
  backward: linear
  sample: f(3, 4, 5), [0, 3], [2, 0], [1, -1]

- schema: >-
    npu_indexing.out(Tensor self, int[] begin, int[] end, int[] strides, int begin_mask=0,
    int end_mask=0, int ellipsis_mask=0, int new_axis_mask=0, int shrink_axis_mask=0, *,
    Tensor(a!) out) -> Tensor(a!)
  form_of: npu_indexing
  sample: f(3, 4, 5), [0, 3], [2, 0], [1, -1], out=f(2, 3, 5)

- schema: >-
    npu_one_hot(Tensor self, int num_classes=-1, int depth=1, Scalar on_value=1, Scalar off_value=0)
    -> Tensor
  doc: >-
    A one-hot code of length depth for each class: in float32, or on the 950 in the type of on_value,
    where a depth of -1 fits the largest class. Despite its name, num_classes is the axis to fill. A
    class outside the depth is all off.
  source: OnehotNpu.cpp, OneHotKernelNpuOpApi.cpp
  evidence: source
  generations: [aclop, aclnn]
  dtypes: {self: [int64, int32, int16, int8, uint8, floats]}
  moves: true
  rename: {num_classes: axis}
  sample: integers(0, 6, 3, 4), -1, 6

- schema: npu_scatter_nd_update_(Tensor(a!) self, Tensor indices, Tensor updates) -> Tensor(a!)
  doc: >-
    Overwrites the slice that each row of indices names. Of equal rows, the last wins. A
    row that holds -1 is skipped.
  source: "manual: npu_scatter_nd_update_"
  chips: [910A, 310P, A2, A3, 950]
  feature: npu_scatter_nd_update
  generations: [aclnn]
  dtypes: {indices: [int32, int64]}
  limits:
    self:
      - {dtype: [floats, bool, int64, int8], chips: [A2, A3], code: acl}
      - {dtype: [float32, float16, bool], chips: [910A, 310P], code: acl}
      - {rank: {max: 8}, code: acl}
  moves: true
  sample: &scatter f(3, 4, 5), tensor([[0, 1], [2, 3]]), f(2, 5)

- schema: npu_scatter_nd_update(Tensor self, Tensor indices, Tensor updates) -> Tensor
  form_of: npu_scatter_nd_update_
  sample: *scatter
