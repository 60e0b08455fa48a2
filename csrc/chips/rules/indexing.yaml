# Indexing, scatter and gather, masks, and joining or repeating tensors.

# Assignment. The card turns a mask into indices, unless one mask selects where a single value goes.
# Then it reads that value.
- name: index_put_mask_waits
  operators: _index_put_impl
  when: >-
    $indices.is(kBool | kUInt8) &&
    !($values.numel() == 1 && $values.on_cpu && !$accumulate.is_true() && !$indices.is_not(kBool | kUInt8))
  kind: sync
  says: assigning through a mask makes the host wait for the device
  fix: Use masked_fill_ or torch.where.
  evidence: source
  source: IndexPutKernelNpuOpApi.cpp
  breaks: f(4).index_put_([tensor([1, 0, 0, 1], torch.bool)], f(2))
  keeps: f(4).index_put_([tensor([0, 3])], f(2))

- name: index_add_aclop_negative_dim
  operators: index_add
  generation: aclop
  when: $dim < 0
  says: a negative dim is not wrapped, so the call is likely to fail
  fix: &count_dim_up Count dim from the first dimension.
  evidence: inferred
  source: IndexAddKernelNpu.cpp
  breaks: f(2, 4).index_add(-1, tensor([1]), f(2, 1))
  keeps: f(2, 4).index_add(1, tensor([1]), f(2, 1))

- name: index_copy_aclop_index_dtype
  operators: index_copy
  generation: aclop
  when: $index.is(kInt32)
  says: index must be int64
  raises: IndexError
  code: ERR01002
  evidence: source
  source: IndexCopyKernelNpu.cpp
  breaks: f(4).index_copy(0, tensor([1], int32), f(1))
  keeps: f(4).index_copy(0, tensor([1]), f(1))

- name: index_fill_aclop_scalar_index
  operators: [index_fill.int_Tensor, index_fill_.int_Scalar, index_fill_.int_Tensor]
  generation: aclop
  when: $index.dim() == 0
  says: index must have one dimension
  code: ERR01001
  evidence: source
  source: IndexFillKernelNpu.cpp
  breaks: f(4).index_fill_(0, tensor(1), 0)
  keeps: f(4).index_fill_(0, tensor([1]), 0)

- name: index_fill_aclop_negative_dim
  operators: index_fill
  generation: aclop
  when: $dim < 0
  kind: defect
  says: a negative dim is not wrapped, so the card fails or fills the wrong elements
  fix: *count_dim_up
  evidence: source
  source: IndexFillKernelNpu.cpp
  breaks: f(2, 4).index_fill_(-1, tensor([1]), 0)
  keeps: f(2, 4).index_fill_(1, tensor([1]), 0)

- name: index_aclop_reads_indices
  operators: [index_copy, index_fill]
  generation: aclop
  when: $index.numel() > 0 && !$index.on_cpu
  kind: sync
  says: the host waits to read each index
  fix: Assign with x[index] = value, or turn jit_compile off.
  evidence: source
  source: IndexCopyKernelNpu.cpp, IndexFillKernelNpu.cpp
  breaks: f(4).index_copy_(0, tensor([1]), f(1))
  keeps: f(4).index_put_([tensor([1])], f(1))

- name: index_fill_reads_value
  operators: index_fill
  when: $value.dim() == 0 && !$value.on_cpu
  kind: sync
  says: the host waits to read the value
  fix: Pass a number.
  evidence: source
  source: IndexFillKernelNpuOpApi.cpp
  breaks: f(4).index_fill_(0, tensor([1]), f())
  keeps: f(4).index_fill_(0, tensor([1]), 0.5)

- name: fill_aclop_value_precision
  operators: [fill_diagonal, index_fill]
  generation: aclop
  when: >-
    $self.is(kInt32 | kInt64) && (std::abs($value.number) > 0x1p24 || std::abs($fill_value.number) > 0x1p24)
  kind: precision
  says: the value passes through float32, which is exact only up to 2^24
  fix: Assign with x[index] = value.
  evidence: source
  source: FillDiagonalKernelNpu.cpp, IndexFillKernelNpu.cpp
  breaks: integers(0, 9, 4).index_fill_(0, tensor([1]), 2**24 + 1)
  keeps: integers(0, 9, 4).index_fill_(0, tensor([1]), 2**24)

# Scatter. The out= form always stays on the card.

- &scatter_reduce
  name: scatter_reduce_fallback
  operators: [scatter_reduce.two, scatter_reduce_.two]
  chips: [910A, 310P, A2, 310B, A3]
  when: $reduce.text != "sum" || !$include_self.is_true() || $self.is_not(kFloat32)
  kind: fallback
  says: anything but a float32 sum with include_self=True is computed on the CPU
  fix: Use scatter_add for sums, or keep it out of the hot loop.
  evidence: source
  source: ScatterReduceKernelNpuOpApi.cpp
  breaks: f(3).scatter_reduce(0, tensor([0, 1]), f(2), "amax")
  keeps: f(3).scatter_reduce(0, tensor([0, 1]), f(2), "sum")

- <<: *scatter_reduce
  name: scatter_reduce_fallback_950
  chips: [950]
  when: true
  says: it is computed on the CPU
  breaks: f(3).scatter_reduce(0, tensor([0, 1]), f(2), "sum")
  keeps: f(3).scatter_add(0, tensor([0, 1]), f(2))

# Masks.

- name: masked_softmax_fallback
  operators: _masked_softmax
  when: >-
    $self.dim() != 4 || $mask_type.integer() != 2 ||
    ($dim.given() && $dim.integer() != -1 && $dim.integer() != 3)
  kind: fallback
  says: anything but the last of four dimensions with mask_type=2 is computed on the CPU
  fix: Use masked_fill and softmax.
  evidence: source
  source: MaskedSoftMaxKernelNpuOpApi.cpp
  breaks: torch._masked_softmax(f(2, 4), mask(2, 4), 1, 2)
  keeps: torch._masked_softmax(f(1, 1, 2, 4), mask(1, 1, 2, 4), 3, 2)

# Embedding with max_norm.

- &embedding_renorm
  name: embedding_renorm_aclop_indices
  operators: embedding_renorm
  generation: aclop
  when: $indices.is(kInt32)
  says: indices must be int64
  code: none
  evidence: source
  source: EmbeddingRenormKernelNpu.cpp
  breaks: torch.embedding_renorm_(f(4, 2), tensor([1], int32), 1, 2)
  keeps: torch.embedding_renorm_(f(4, 2), tensor([1]), 1, 2)

- <<: *embedding_renorm
  name: embedding_renorm_aclop_empty
  when: $indices.numel() == 0
  says: indices must not be empty
  code: ERR01001
  breaks: torch.embedding_renorm_(f(4, 2), tensor([]), 1, 2)

- <<: *embedding_renorm
  name: embedding_renorm_aclop_flattens
  when: $indices.dim() != 1
  kind: defect
  says: the card flattens the caller's indices in place, which changes the embedding's shape
  fix: Look up flat indices, and reshape the result.
  breaks: torch.embedding_renorm_(f(4, 2), tensor([[1, 2]]), 1, 2)

# Joining and repeating.

- name: cat_aclop_out_dtype
  operators: cat.out
  generation: aclop
  when: $tensors.length() > 0 && $out.dtype != $tensors[0].dtype
  says: out must have the first tensor's dtype
  code: ERR01002
  evidence: source
  source: CatKernelNpu.cpp
  breaks: torch.cat([h(2), h(2)], out=f(4))
  keeps: torch.cat([h(2), h(2)], out=h(4))

- &repeat_interleave
  name: repeat_interleave_aclop_zero
  operators: repeat_interleave.self_int
  generation: aclop
  when: $repeats.number == 0
  says: repeats must be at least 1
  code: ERR01003
  evidence: source
  source: RepeatInterLeaveKernelNpu.cpp
  breaks: f(4).repeat_interleave(0)
  keeps: f(4).repeat_interleave(2)

- <<: *repeat_interleave
  name: repeat_interleave_aclop_alias
  when: $repeats.number == 1
  kind: defect
  says: with repeats=1 the card returns the input itself, and not a copy
  fix: Clone the result before writing to it.
  breaks: f(4).repeat_interleave(1)

- <<: *repeat_interleave
  name: repeat_interleave_aclop_output_size
  operators: repeat_interleave.self_Tensor
  when: $output_size.given()
  kind: sync
  says: output_size is ignored, so the host waits for the sum of repeats
  fix: Turn jit_compile off.
  breaks: f(2).repeat_interleave(tensor([1, 2]), output_size=3)

- name: embedding_renorm_aclop_half_positions
  operators: embedding_renorm
  generation: aclop
  when: >-
    ($self.is(kFloat16) && $indices.numel() > 2049) ||
    ($self.is(kBrainFloat16) && $indices.numel() > 257)
  kind: defect
  says: the card numbers the indices in the weight's half precision, so later rows get another row's scale
  fix: Keep an embedding with max_norm in float32.
  evidence: source
  source: EmbeddingRenormKernelNpu.cpp
  breaks: torch.embedding_renorm_(h(4, 2), integers(0, 4, 2050), 1, 2)
  keeps: torch.embedding_renorm_(h(4, 2), integers(0, 4, 2049), 1, 2)

# A Python number arrives on the device. Only a lone mask lets the card unwrap a CPU value.
- name: index_put_cpu_value
  operators: _index_put_impl
  generation: aclnn
  when: >-
    $values.on_cpu && $values.dim() == 0 && !$self.on_cpu && $self.numel() > 0 &&
    ($accumulate.is_true() || $indices.is_not(kBool | kUInt8))
  says: Expected all tensors to be on the same device, even a value with no dimensions
  fix: Move the 0-d tensor to the device, or assign a Python number.
  code: ERR01002
  evidence: source
  source: IndexPutKernelNpuOpApi.cpp, op_api_common.h
  breaks: aten._index_put_impl_(f(4), [tensor([0, 3])], torch.tensor(1.0))
  keeps: x = f(4); x[tensor([0, 3])] = 1.0; x[mask(4)] = torch.tensor(1.0)

# This is the case that index_put_mask_waits spares.
- name: index_put_aclop_mask_waits
  operators: _index_put_impl
  generation: aclop
  when: >-
    $indices.is(kBool | kUInt8) && !$indices.is_not(kBool | kUInt8) && $values.numel() == 1 &&
    $values.on_cpu && !$accumulate.is_true()
  kind: sync
  says: even one value assigned through a mask makes the host wait for the device
  fix: Use masked_fill_.
  evidence: source
  source: IndexPutKernelNpu.cpp
  breaks: f(4).index_put_([tensor([1, 0, 0, 1], torch.bool)], torch.tensor(0.0))
  keeps: f(4).masked_fill_(tensor([1, 0, 0, 1], torch.bool), 0.0)

- name: index_on_cpu
  operators: [index_add, index_select]
  generation: aclnn
  when: $index.on_cpu && $index.dim() == 0
  says: Expected all tensors to be on the same device, even an index with no dimensions
  fix: Move the index to the device.
  code: none
  evidence: source
  source: IndexSelectKernelNpuOpApi.cpp, IndexAddKernelNpuOpApi.cpp, op_api_common.h
  breaks: f(4).index_select(0, torch.tensor(1))
  keeps: f(4).index_select(0, tensor(1))

- name: index_fill_950_reads_indices
  operators: [index_fill.int_Scalar, index_fill.int_Tensor]
  chips: [950]
  when: $index.numel() > 0 && !$index.on_cpu
  kind: sync
  says: the host waits to read each index, unless the fill is in place
  fix: Clone the tensor, and call index_fill_ on the copy.
  evidence: source
  source: IndexFillKernelNpuOpApi.cpp
  breaks: f(4).index_fill(0, tensor([1]), 0)
  keeps: f(4).index_fill_(0, tensor([1]), 0)

- name: index_add_aclop_reshapes_index
  operators: index_add
  generation: aclop
  when: $index.dim() == 0 && $index.is(kInt32)
  kind: defect
  says: the card adds a dimension to the caller's own 0-d int32 index
  fix: Pass an index with one dimension.
  evidence: source
  source: IndexAddKernelNpu.cpp
  breaks: f(4).index_add(0, tensor(1, int32), f(1))
  keeps: f(4).index_add(0, tensor([1], int32), f(1))

- name: index_select_aclop_bool_out
  operators: index_select.out
  generation: aclop
  when: $self.is(kBool) && $out.is(kBool)
  says: a bool tensor cannot be selected into out
  fix: Call it without out=.
  code: ERR01002
  evidence: source
  source: IndexSelectKernelNpu.cpp
  breaks: torch.index_select(mask(3), 0, tensor([1]), out=mask(1))
  keeps: torch.index_select(mask(3), 0, tensor([1]))

- name: repeat_interleave_aclop_reshapes_repeats
  operators: repeat_interleave.self_Tensor
  generation: aclop
  when: $repeats.dim() == 0
  kind: defect
  says: the card gives the caller's 0-d repeats one dimension, in place
  fix: Pass a Python integer, or repeats.view(1).
  evidence: source
  source: RepeatInterLeaveKernelNpu.cpp
  breaks: f(3).repeat_interleave(tensor(2))
  keeps: f(3).repeat_interleave(tensor([2]))

- name: scatter_aclop_value_precision
  operators: [scatter.value, scatter.value_out]
  generation: aclop
  when: $self.is(kInt32 | kInt64) && std::abs($value.number) > 0x1p24
  kind: precision
  says: the value passes through float32, which is exact only up to 2^24
  fix: Use scatter_ on a clone.
  evidence: source
  source: ScatterKernelNpu.cpp
  breaks: integers(0, 9, 4).scatter(0, tensor([1]), 2**24 + 1)
  keeps: integers(0, 9, 4).scatter_(0, tensor([1]), 2**24 + 1)
