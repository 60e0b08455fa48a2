# The casts are composite, since each may give back or relabel the caller's own tensor. What copies
# is foothill::npu_format_cast.
- schema: >-
    npu_format_cast(Tensor self, int acl_format, *, int? customize_dtype=None, int? input_dtype=None)
    -> Tensor
  doc: >-
    The same values in another storage format, or self if no copy is needed. customize_dtype sets
    the block of FRACTAL_NZ, and input_dtype says that bytes hold 4-bit values. The gradient passes
    straight through.
  <<: &cast
    source: FormatCastKernelNpu.cpp
    evidence: source
    composite: true
  arguments: FormatCast
  sample: h(5, 18), 29

- schema: >-
    npu_format_cast.Tensor(Tensor self, Tensor dst, *, int? customize_dtype=None,
    int? input_dtype=None) -> Tensor
  doc: npu_format_cast to the format of dst.
  <<: *cast
  arguments: FormatCast
  sample: h(5, 18), h(5, 18)

- schema: >-
    npu_format_cast_.acl_format(Tensor(a!) self, int acl_format, *, int? customize_dtype=None,
    int? input_dtype=None) -> Tensor(a!)
  doc: Moves self to a storage in that format. Its views stay with the old one.
  <<: *cast
  function: format_cast_in_place
  arguments: FormatCast
  sample: h(5, 18), 29

- schema: _npu_format_cast(Tensor self, int acl_format) -> Tensor
  doc: The inner name of npu_format_cast.
  <<: *cast
  arguments: FormatCast
  sample: h(5, 18), 29

- schema: _npu_format_cast.aclnn(Tensor self, int acl_format, int customize_dtype) -> Tensor
  doc: The same, with customize_dtype.
  <<: *cast
  sample: h(5, 18), 29, 5

- schema: >-
    _npu_format_cast.input_dtype(Tensor self, int acl_format, int customize_dtype, int input_dtype)
    -> Tensor
  doc: The same, with input_dtype too.
  <<: *cast
  sample: codes(5, 32, dtype=uint8), 29, 0, 296

- schema: >-
    foothill::npu_format_cast(Tensor self, int acl_format, int? customize_dtype, int? input_dtype)
    -> Tensor
  doc: A cast that always gives new memory, as the dispatcher and compilers expect.
  moves: true
  backward: {self: "foothill::npu_format_cast_backward(grad)"}
  function: copy_in_format
  arguments: FormatCast
  sample: h(5, 18), 29, None, None

- schema: >-
    npu_format_cast_(Tensor(a!) self, Tensor src, *, int? customize_dtype=None,
    int? input_dtype=None) -> Tensor(a!)
  doc: self keeps its format, and takes the values of src. The gradient passes straight through.
  source: FormatCastKernelNpu.cpp
  evidence: source
  moves: true
  function: format_cast_from
  sample: h(5, 18), h(5, 18)

- schema: >-
    foothill::npu_format_cast_from(Tensor self, Tensor src, int? customize_dtype, int? input_dtype)
    -> Tensor
  form_of: npu_format_cast_
  backward: {"src, self": "foothill::npu_format_cast_backward(grad)"}

- schema: foothill::npu_format_cast_backward(Tensor grad) -> (Tensor, Tensor)
  doc: grad itself for the tensor that was copied, and none for one that was overwritten.
  composite: true

- schema: get_npu_format(Tensor self) -> int
  doc: The format of the storage, which all of its views share.
  <<: *cast
  sample: {call: "h(5, 18)", results: shapes}

- schema: get_storage_size(Tensor self) -> int
  doc: The number of elements in the storage, padding included.
  <<: *cast
  sample: {call: "h(5, 18)", results: shapes}

- schema: >-
    empty_with_format(int[] size, *, ScalarType? dtype=None, Layout? layout=None,
    Device? device=None, bool? pin_memory=None, int acl_format=2, int? base_addr_aligned_kb=None)
    -> Tensor
  doc: torch.empty in a storage format, even where internal formats are off.
  <<: &factory
    source: TensorFactories.cpp
    evidence: source
    composite: true
    arguments: EmptyWithFormat
    sample: {call: "[2, 3, 4, 5], acl_format=3", results: shapes}
  tuning_only: [base_addr_aligned_kb]

- schema: >-
    unsafe_empty_with_format(int[] size, *, ScalarType? dtype=None, Layout? layout=None,
    Device? device=None, bool? pin_memory=None, int acl_format=2, bool keep_format=False) -> Tensor
  doc: The same, but where internal formats are off, a private one needs keep_format.
  <<: *factory

- schema: foothill::clone_storage(Tensor self) -> Tensor
  doc: The same view of a copy of the whole storage, with its format and padding.
  moves: true
  stateful: true
  sample: h(5, 18)

- schema: foothill::to_physical(Tensor tensor, int format, int? c0) -> Tensor
  doc: The tensor's values in the card's order for that format.
  on_cpu: [tensor]
  moves: true
  sample:
    - h(5, 18), 29, 8
    - h(2, 3, 4, 5), 4, None

- schema: foothill::to_physical.storage(Tensor tensor) -> Tensor
  doc: The tensor's whole storage as the card holds it.
  moves: true
  stateful: true

- schema: foothill::from_physical(Tensor data, int[] sizes, int format, int? c0) -> Tensor
  doc: The tensor whose storage on the card would hold data.
  moves: true
  sample: h(2, 1, 16, 16), [5, 18], 29, None

- schema: >-
    empty_with_swapped_memory(int[] size, *, ScalarType? dtype=None, Device? device=None) -> Tensor
  doc: >-
    An npu tensor in the host's memory, so it takes none of the card's. Any operator accepts it,
    though the manual lists only a few.
  source: "manual: empty_with_swapped_memory"
  chips: [A2, A3]
  composite: true
  sample: {call: "[2, 3]", results: shapes}

- schema: npu_change_data_ptr(Tensor dst, Tensor src, int index) -> int
  doc: >-
    Makes the storage of dst a part of that of src, from the element `index` on, and gives 0. Unlike
    on the card, dst keeps that memory alive.
  source: ChangeDataPtr.cpp
  evidence: source
  composite: true
  stateful: true
  writes: [dst]
  gaps: [traced or wrapped tensors]
  sample: {call: "f(2, 3), f(11), 4", results: shapes}

- schema: npu_prefetch(Tensor self, Tensor? dependency, int max_size, int offset=0) -> ()
  doc: It only warms the card's cache, so the arguments are checked and nothing is done.
  source: "manual: npu_prefetch"
  chips: [A2, A3]
  composite: true
  tuning_only: [dependency]
  sample: h(5, 18), None, 64, 2
