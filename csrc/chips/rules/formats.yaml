# Storage formats: casts between them, and what a private one rules out.
- name: format_cast_copies
  operators: npu_format_cast
  kind: conversion
  says: copies the tensor into another storage format
  fix: Cast weights once, outside the loop.
  evidence: source
  source: FormatCastKernelNpu.cpp
  breaks: torch_npu.npu_format_cast(h(16, 16), 29)
  keeps: torch_npu.npu_format_cast(h(16, 16), 2)

- name: format_cast_of_strided_private
  operators: npu_format_cast
  chips: [950]
  says: a tensor in a private format must be contiguous
  fix: Cast the whole tensor, and take the view afterwards.
  code: ERR01007
  evidence: source
  source: FormatCastKernelNpu.cpp
  breaks: torch_npu.npu_format_cast(torch_npu.npu_format_cast(h(16, 32), 29).t(), 2)
  keeps: torch_npu.npu_format_cast(torch_npu.npu_format_cast(h(16, 32), 29), 2).t()

- name: format_cast_pair
  operators: npu_format_cast
  chips: [950]
  says: it converts only between ND and FRACTAL_NZ
  fix: Leave the tensor in its base format.
  code: ERR00100
  evidence: source
  source: FormatCastKernelNpu.cpp
  breaks: torch_npu.npu_format_cast(h(2, 2, 2, 2), 3)
  keeps: torch_npu.npu_format_cast(h(2, 2), 29)

- name: format_cast_of_one_row
  operators: npu_format_cast
  chips: [950]
  says: a float16 or bfloat16 matrix needs more than one row to become FRACTAL_NZ
  fix: Leave the matrix in ND.
  code: ERR00100
  evidence: manual
  source: "manual: npu_format_cast"
  breaks: torch_npu.npu_format_cast(h(1, 16), 29)
  keeps: torch_npu.npu_format_cast(h(2, 16), 29)

- name: view_outgrows_format
  operators: as_strided
  chips: &with_blocked_channels [910A, 310P, 310B, A2, A3]
  kind: defect
  says: this view is a copy on the card, so writes to it do not reach the original
  fix: &to_base Cast the tensor to its base format before changing its rank.
  evidence: source
  source: TensorShape.cpp
  breaks: torch_npu.npu_format_cast(h(2, 2, 2, 2), 3).unsqueeze(0)
  keeps: torch_npu.npu_format_cast(h(2, 2, 2), 3).unsqueeze(0)

- name: view_in_place_outgrows_format
  operators: as_strided_.default
  chips: *with_blocked_channels
  says: a tensor cannot change in place to a rank that its private format cannot hold
  fix: *to_base
  code: ERR00007
  evidence: source
  source: TensorShape.cpp
  breaks: torch_npu.npu_format_cast(h(2, 2, 2, 2), 3).unsqueeze_(0)
  keeps: torch_npu.npu_format_cast(h(2, 2, 2), 3).unsqueeze_(0)

- name: resize_of_private_storage
  operators: UntypedStorage.resize_
  says: a storage in a private format cannot be resized
  fix: Keep tensors whose storage is freed and restored, as FSDP's are, in a base format.
  code: ERR00002
  evidence: source
  source: NPUHooksInterface.cpp
  breaks: torch_npu.npu_format_cast(h(16, 16), 29).untyped_storage().resize_(0)
  keeps: torch_npu.npu_format_cast(h(16, 16), 29).resize_(4).untyped_storage().resize_(0)

- name: batch_norm_storage_format
  operators: [native_batch_norm, _native_batch_norm_legit]
  generation: aclop
  when: $input.format == Format::kNhwc || $input.format == Format::kNdhwc
  says: input must not be stored as NHWC or NDHWC
  fix: Cast the input to NCHW or NCDHW with npu_format_cast.
  code: ERR01002
  evidence: source
  source: BatchNormKernelNpu.cpp
  breaks: F.batch_norm(torch_npu.npu_format_cast(f(2, 2, 2, 2), 1), f(2), positive(2))
  keeps: F.batch_norm(f(2, 2, 2, 2), f(2), positive(2))

- name: conv3d_weight_through_float16
  operators: Module.cast_weight
  chips: [910A, 310P, 310B]
  kind: defect
  says: the card rounds Conv3d weights to float16 as it re-formats them
  fix: Move the module with jit_compile off, or load its weights afterwards.
  evidence: source
  source: _module.py
  breaks: torch.npu.set_compile_mode(jit_compile=True); torch.nn.Conv3d(2, 2, 1).npu()
  keeps: torch.npu.set_compile_mode(jit_compile=True); torch.nn.Conv2d(2, 2, 1).npu()
