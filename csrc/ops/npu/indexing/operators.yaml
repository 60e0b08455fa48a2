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

- schema: npu_scatter(Tensor self, Tensor indices, Tensor updates, int dim) -> Tensor
  doc: torch.scatter, where indices and updates have one shape, which may lack the dimension dim.
  <<: &aclop
    source: ScatterV1KernelNpu.cpp, MaxV1KernelNpu.cpp, MinV1KernelNpu.cpp
    evidence: source
    generations: [aclop]
    dtypes: {indices: [int32, int64]}
    moves: true
  sample: f(3, 4), integers(0, 3, 4, dtype=int32), f(4), 0

- schema: >-
    npu_max_backward(Tensor grad, int dim, Tensor indices, SymInt[] sizes, bool keepdim) -> Tensor
  doc: The gradient of npu_max, whose input had these sizes.
  <<: *aclop
  function: extremum_backward
  sample: &extremum f(3), 1, integers(0, 4, 3, dtype=int32), [3, 4], False

- schema: >-
    npu_min_backward(Tensor grad, int dim, Tensor indices, SymInt[] sizes, bool keepdim) -> Tensor
  doc: The gradient of npu_min, whose input had these sizes.
  <<: *aclop
  function: extremum_backward
  sample: *extremum

- schema: >-
    npu_masked_fill_range(Tensor self, Tensor start, Tensor end, Tensor value, int axis=-1) -> Tensor
  doc: >-
    A copy with value[i] from start[i, j] up to end[i, j] along axis, later ranges over earlier ones.
    Along the last of several axes, range j is in self[j] alone.
  source: MaskedFillRangeKernelNpu.cpp, _op_plugin_docs.py, test_masked_fill_range.py
  generations: [aclop]
  dtypes: {start: int32, end: int32}
  limits: {self: {dtype: [float32, float16, int32, int8]}}
  moves: true
  sample: f(3, 5), integers(0, 3, 2, 3, dtype=int32), integers(2, 6, 2, 3, dtype=int32), f(2)

- schema: >-
    npu_random_choice_with_mask(Tensor x, int count=256, int seed=0, int seed2=0) -> (Tensor, Tensor)
  doc: >-
    The indices of up to count true elements in random order, as [count, x.dim()] with zeros after
    them, and which rows are valid. If both seeds are 0 the device's generator decides. A seed gives
    another order than it does on a card.
  source: RandomChoiceWithMaskKernelNpu.cpp
  evidence: source
  generations: [aclop]
  dtypes: {x: bool}
  limits: {x: {rank: {min: 1, max: 5}}}
  random: true
  sample: {call: "mask(3, 7), 4, 1", results: shapes}

- schema: npu_gather_sparse_index(Tensor input, Tensor index) -> Tensor
  doc: "`input[index]`, for indices that are not negative."
  <<: &rows
    source: "manual: npu_gather_sparse_index"
    evidence: inferred
    chips: [A2, A3, 950]
    feature: npu_gather_sparse_index and _npu_index_add
    generations: [aclnn]
    dtypes: {index: [int32, int64]}
  moves: true
  backward: {input: "npu_gather_sparse_index_backward(grad, input.shape, index)"}
  sample: f(5, 4), integers(0, 5, 2, 3)

- schema: npu_gather_sparse_index_backward(Tensor grad, SymInt[] self_sizes, Tensor index) -> Tensor
  doc: The gradient of npu_gather_sparse_index.
  <<: *rows
  sample: f(2, 3, 4), [5, 4], integers(0, 5, 2, 3)

- schema: >-
    _npu_index_add_(Tensor(a!) self, Tensor index, Tensor source, *, Scalar alpha=1) -> Tensor(a!)
  doc: Adds alpha * source to `self[index]`, as often as an index occurs.
  <<: *rows
  sample: &index_add f(5, 4), integers(0, 5, 3), f(3, 4), alpha=2

- schema: _npu_index_add(Tensor self, Tensor index, Tensor source, *, Scalar alpha=1) -> Tensor
  form_of: _npu_index_add_
  sample: *index_add

- schema: >-
    npu_gather_backward(Tensor grad, SymInt[] self_size, int dim, Tensor index, bool sparse_grad)
    -> Tensor
  doc: The gradient of torch.gather.
  source: GatherBackwardKernelNpuOpApi.cpp
  evidence: source
  dtypes: {index: [int32, int64]}
  composite: true
  sample: f(3, 2), [3, 4], 1, integers(0, 4, 3, 2), False

- schema: >-
    repeat_interleave_backward_int(Tensor grad, Tensor self, SymInt repeats, int? dim=None) -> Tensor
  doc: The gradient of torch.repeat_interleave with one count.
  <<: &repeats
    source: RepeatInterleaveBackwardKernelOpApi.cpp
    evidence: source
    generations: [aclnn]
  dtypes: {grad: [floats, float64]}
  sample: f(3, 8), f(3, 4), 2, 1

- schema: >-
    repeat_interleave_backward_tensor(Tensor grad, Tensor self, Tensor repeats, int? dim=None)
    -> Tensor
  doc: The gradient of torch.repeat_interleave with a tensor of counts.
  <<: *repeats
  dtypes: {grad: [floats, float64], repeats: [int32, int64]}
  sample: f(5, 4), f(3, 4), tensor([2, 0, 3]), 0
