# csrc/distributed/card_rules.cpp applies these, but for the last.

- &hccl
  name: hccl_contiguous
  operators: [all_reduce, reduce, broadcast, all_gather, gather, scatter, reduce_scatter, all_to_all, send, recv]
  says: Tensors must be contiguous
  fix: Pass tensor.contiguous(), and copy a result back into the view.
  code: ERR02002
  evidence: source
  source: ProcessGroupHCCL.cpp
  needs: group
  breaks: dist.all_reduce(f(3, 4).t())
  keeps: dist.all_reduce(f(4, 3))

- <<: *hccl
  name: hccl_dense_lists
  operators: [all_reduce, all_gather, gather, reduce_scatter]
  says: each tensor of a list must be non-overlapping and dense
  breaks: dist.all_gather([f(3, 4)[:, :2]], f(3, 2))
  keeps: dist.all_gather([f(2, 3).t()], f(3, 2))

- <<: *hccl
  name: hccl_unchecked_strides
  operators: [all_gather, reduce_scatter, send, recv]
  kind: defect
  code: ""
  says: hccl does not check this tensor's strides, and takes its memory for contiguous
  breaks: dist.reduce_scatter_tensor(f(4, 3).t(), f(3, 4))
  keeps: dist.reduce_scatter_tensor(f(3, 4), f(3, 4))

- <<: *hccl
  name: hccl_coalesced_dtypes
  operators: [all_reduce, reduce_scatter]
  says: the tensors of a coalesced reduction must share a dtype
  fix: Make one call for each dtype.
  breaks: dist.group.WORLD.allreduce_coalesced([f(2), h(2)]).wait()
  keeps: dist.group.WORLD.allreduce_coalesced([f(2), f(3)]).wait()

- <<: *hccl
  name: hccl_private_format_offset
  chips: [910A, 310P, 310B, A2, A3]
  says: a tensor in a private format must have storage_offset 0
  fix: Cast it to ND with npu_format_cast first.
  code: ERR02007
  breaks: |
    torch.npu.config.allow_internal_format = True
    dist.all_reduce(torch_npu.npu_format_cast(h(32, 16), 29)[16:])
  keeps: |
    torch.npu.config.allow_internal_format = True
    dist.all_reduce(torch_npu.npu_format_cast(h(32, 16), 29))

- <<: *hccl
  name: hccl_private_format_part
  operators: [all_reduce, reduce, broadcast]
  chips: [910A, 310P, 310B, A2, A3]
  kind: defect
  code: ""
  says: hccl overwrites all of a storage in a private format, and not only this view of it
  fix: Cast it to ND with npu_format_cast first.
  breaks: |
    torch.npu.config.allow_internal_format = True
    dist.all_reduce(torch_npu.npu_format_cast(h(32, 16), 29)[:16])
  keeps: |
    torch.npu.config.allow_internal_format = True
    dist.all_reduce(torch_npu.npu_format_cast(h(32, 16), 29))

- <<: *hccl
  name: hccl_dtype
  says: hccl has no complex or packed dtypes, and of float8 only e4m3fn and e5m2
  fix: Pass torch.view_as_real(tensor), or tensor.view(torch.uint8).
  code: ERR02007
  source: HCCLUtils.cpp
  breaks: dist.reduce(torch.view_as_complex(f(3, 2)), 0)
  keeps: dist.reduce(f(3, 2), 0)

- &reduction
  <<: *hccl
  name: hccl_reduction_dtype
  operators: [all_reduce, reduce, reduce_scatter]
  says: hccl reduces no uint16, uint32 or float8, and its reduce_scatter no uint8 or bool
  fix: Reduce in int32 or float32.
  code: ERR02007
  breaks: dist.reduce_scatter_tensor(codes(4, dtype=uint8), codes(4, dtype=uint8))
  keeps: dist.all_reduce(codes(4, dtype=uint8))

- <<: *reduction
  name: hccl_wide_reduction
  chips: [910A, 310P, 310B, A2, A3]
  says: hccl reduces no float64 (kDouble) or uint64
  fix: Reduce in float32 or int64.
  breaks: dist.all_reduce(integers(0, 9, 4).view(float64))
  keeps: dist.all_reduce(f(4))

- <<: *reduction
  name: hccl_bitwise_reduction
  says: hccl has no ReduceOp.BAND, BOR or BXOR
  fix: For flags use MIN or MAX. Otherwise gather the values, and combine them on each rank.
  breaks: dist.all_reduce(codes(4, dtype=int32), dist.ReduceOp.BOR)
  keeps: dist.all_reduce(codes(4, dtype=int32), dist.ReduceOp.MAX)

# Only for the 950 does upstream ask for a rounding mode.
- <<: *reduction
  name: hccl_integer_average
  chips: [910A, 310P, 310B, A2, A3]
  says: AVG ends in a true division in place, which may be refused for integers
  fix: Reduce with SUM, and divide.
  code: ""
  evidence: inferred
  breaks: dist.all_reduce(codes(4, dtype=int32), dist.ReduceOp.AVG)
  keeps: dist.all_reduce(f(4), dist.ReduceOp.AVG)

- <<: *reduction
  name: hccl_premul_tensor_factor
  kind: defect
  code: ""
  says: hccl ignores a factor of PREMUL_SUM that is a tensor
  fix: Give the factor as a float.
  breaks: dist.all_reduce(f(4), dist._make_nccl_premul_sum(f(1)))
  keeps: dist.all_reduce(f(4), dist._make_nccl_premul_sum(0.5))

- <<: *reduction
  name: hccl_premul_scales_input
  operators: reduce_scatter
  kind: defect
  code: ""
  says: hccl applies the factor of PREMUL_SUM to the input in place
  fix: Pass a copy if the input is used again.
  breaks: dist.reduce_scatter_tensor(f(4), f(4), dist._make_nccl_premul_sum(0.5))
  keeps: dist.reduce_scatter(f(4), [f(4)], dist._make_nccl_premul_sum(0.5))

- <<: *hccl
  name: hccl_scatter_shapes
  operators: scatter
  says: each tensor of scatter_list must have the shape of the output
  fix: Pad the parts to one shape, or use all_to_all.
  raises: ValueError
  code: none
  breaks: dist.scatter(f(2, 3), [f(6)], 0)
  keeps: dist.scatter(f(2, 3), [f(3, 2).t()], 0)

- <<: *hccl
  name: hccl_recv_from_any_rank
  operators: recv
  says: hccl does not support recv from any rank
  fix: Name the sender with src.
  code: ERR02007
  breaks: dist.irecv(f(2))
  keeps: dist.all_reduce(f(2))

# A group of one has no peer, so both examples end in an error.
- <<: *hccl
  name: hccl_ignores_tags
  operators: [send, recv]
  kind: defect
  code: ""
  says: hccl ignores the tag, and delivers each peer's messages in the order of sending
  fix: Receive in the order of sending, or use a group for each kind of message.
  breaks: |
    import contextlib
    with contextlib.suppress(RuntimeError):
        dist.isend(f(2), group_dst=1, tag=1)
  keeps: |
    import contextlib
    with contextlib.suppress(RuntimeError):
        dist.isend(f(2), group_dst=1)

- <<: *hccl
  name: hccl_310p_broadcast
  operators: broadcast
  chips: [310P]
  says: broadcast may deliver wrong values, and vllm-ascend avoids it on this chip
  fix: Use all_gather, and keep the root's part.
  code: ""
  evidence: inferred
  source: https://github.com/InternLM/lmdeploy/issues/3118
  breaks: dist.broadcast(h(4), 0)
  keeps: dist.all_gather([h(4)], h(4))

- <<: *hccl
  name: hccl_310p_int64_all_reduce
  operators: all_reduce
  chips: [310P]
  says: int64 may not be reduced, and vllm-ascend avoids that on this chip
  fix: Reduce in int32, or use all_gather.
  code: ""
  evidence: inferred
  source: "vllm-ascend: patch_distributed.py"
  breaks: dist.all_reduce(integers(0, 9, 4))
  keeps: dist.all_reduce(integers(0, 9, 4, dtype=int32))

- <<: *hccl
  name: gather_group_dst
  operators: [gather, gather_object]
  says: torch_npu replaces this function with one that has no argument group_dst
  fix: Pass dst=dist.get_global_rank(group, group_dst).
  raises: TypeError
  code: none
  source: distributed_c10d.py
  breaks: dist.gather(f(2), [f(2)], group_dst=0)
  keeps: dist.gather(f(2), [f(2)], dst=0)
