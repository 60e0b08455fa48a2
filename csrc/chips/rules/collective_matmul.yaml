# The matrix products that are fused with a collective. Those that shard need two ranks, so their
# examples use meta tensors.

- name: all_gather_mm_world_size
  operators: npu_all_gather_base_mm
  when: &odd_world >-
    $world_size != 2 && $world_size != 4 && $world_size != 8 && $world_size != 16 && $world_size != 32
  says: world_size must be 2, 4, 8, 16 or 32
  fix: Call the collective and the product one after the other.
  code: ERR01001
  evidence: source
  source: AllGatherBaseMatmulKernelNpuOpApi.cpp
  breaks: torch_npu.npu_all_gather_base_mm(h(6, 256).to("meta"), h(256, 4).to("meta"), "tp", 3)
  keeps: &gather >-
    torch_npu.npu_all_gather_base_mm(h(6, 256).to("meta"), h(256, 4).to("meta"), "tp", 2)

- name: mm_reduce_scatter_world_size
  operators: npu_mm_reduce_scatter_base
  when: *odd_world
  says: world_size must be 2, 4, 8, 16 or 32
  fix: Call the product and the collective one after the other.
  code: ERR01003
  evidence: source
  source: MatmulReduceScatterBaseKernelNpuOpApi.cpp
  breaks: torch_npu.npu_mm_reduce_scatter_base(h(6, 256).to("meta"), h(256, 4).to("meta"), "tp", 3)
  keeps: &scatter >-
    torch_npu.npu_mm_reduce_scatter_base(h(6, 256).to("meta"), h(256, 4).to("meta"), "tp", 2)

- name: mm_reduce_scatter_many_ranks
  operators: npu_mm_reduce_scatter_base
  chips: [A3]
  when: $world_size >= 16
  says: a world_size of 16 or more may fail, so vllm-ascend avoids it
  fix: Call the product and the collective one after the other.
  evidence: inferred
  source: https://github.com/vllm-project/vllm-ascend/pull/6168
  breaks: torch_npu.npu_mm_reduce_scatter_base(h(16, 256).to("meta"), h(256, 4).to("meta"), "tp", 16)
  keeps: *scatter

- name: sharded_mm_quantised_mode
  <<: &sharded
    operators: [npu_all_gather_base_mm, npu_mm_reduce_scatter_base]
    evidence: source
    source: AllGatherBaseMatmulKernelNpuOpApi.cpp, MatmulReduceScatterBaseKernelNpuOpApi.cpp
    keeps: *gather
  chips: &before_950 [910A, 310P, A2, 310B, A3]
  when: $x2_scale.given() && (!$comm_mode.given() || $comm_mode.text == "ai_cpu")
  says: a quantised product needs comm_mode 'aiv'
  fix: Pass comm_mode="aiv".
  code: ERR01001
  breaks: |
    x1, x2, scale = codes(6, 256).to("meta"), codes(256, 4).to("meta"), f(1, 4).to("meta")
    torch_npu.npu_all_gather_base_mm(x1, x2, "tp", 2, x2_scale=scale)
  keeps: |
    x1, x2, scale = codes(6, 256).to("meta"), codes(256, 4).to("meta"), f(1, 4).to("meta")
    torch_npu.npu_all_gather_base_mm(x1, x2, "tp", 2, x2_scale=scale, comm_mode="aiv")

- name: sharded_mm_ignored_output_dtype
  <<: *sharded
  when: >-
    ($x2_scale.is(kInt64) && $output_dtype.is_not(kFloat16)) ||
    (!$x2_scale.given() && $output_dtype.is_not($self.dtype))
  kind: defect
  says: output_dtype is silently ignored without x2_scale, or with an int64 one
  fix: Cast the result.
  breaks: |
    x1, x2 = h(6, 256).to("meta"), h(256, 4).to("meta")
    torch_npu.npu_all_gather_base_mm(x1, x2, "tp", 2, output_dtype=bfloat16)

- name: sharded_mm_transposed
  <<: &sharded_manual
    <<: *sharded
    code: ERR00100
    evidence: manual
    source: "manual: npu_all_gather_base_mm, npu_mm_reduce_scatter_base"
  when: "!$self.contiguous && $self.stride(0) == 1 && $self.stride(1) == $self.size(0)"
  says: the left operand must not be a transposed view
  fix: Call contiguous() on it.
  breaks: torch_npu.npu_all_gather_base_mm(h(256, 6).to("meta").t(), h(256, 4).to("meta"), "tp", 2)

- name: all_gather_mm_aiv_output
  <<: *sharded_manual
  operators: npu_all_gather_base_mm
  chips: *before_950
  when: $comm_mode.text == "aiv" && !$gather_output.is_true()
  says: comm_mode 'aiv' needs gather_output
  fix: Leave gather_output True.
  breaks: |
    x1, x2 = h(6, 256).to("meta"), h(256, 4).to("meta")
    torch_npu.npu_all_gather_base_mm(x1, x2, "tp", 2, gather_output=False, comm_mode="aiv")

- name: sharded_mm_bias
  <<: *sharded_manual
  when: $bias.given()
  says: a bias may have to be zero, as the manual says, though vllm-ascend passes one
  fix: Add it to the result.
  evidence: inferred
  breaks: |
    x1, x2 = h(6, 256).to("meta"), h(256, 4).to("meta")
    torch_npu.npu_mm_reduce_scatter_base(x1, x2, "tp", 2, bias=h(4).to("meta"))

- name: mm_all_reduce_pertoken_rank
  <<: &all_reduce
    operators: npu_mm_all_reduce_base
    code: ERR00100
    evidence: manual
    source: "manual: npu_mm_all_reduce_base"
    needs: group
    keeps: |
      hcom = dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(0)
      torch_npu.npu_mm_all_reduce_base(
          codes(2, 64), codes(64, 4), hcom, dequant_scale=f(4), pertoken_scale=f(2))
  chips: *before_950
  when: $pertoken_scale.dim() > 1
  says: pertoken_scale must be 1-D
  fix: Flatten it.
  code: ERR01001
  evidence: source
  source: MatmulAllReduceBaseKernelNpuOpApi.cpp
  breaks: |
    hcom = dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(0)
    torch_npu.npu_mm_all_reduce_base(
        codes(2, 64), codes(64, 4), hcom, dequant_scale=f(4), pertoken_scale=f(2, 1))

- name: mm_all_reduce_float32_scale
  <<: *all_reduce
  chips: *before_950
  when: $dequant_scale.is(kFloat32) && !$pertoken_scale.given()
  says: a float32 dequant_scale needs pertoken_scale
  fix: Pack it with npu_trans_quant_param.
  breaks: |
    hcom = dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(0)
    torch_npu.npu_mm_all_reduce_base(codes(2, 64), codes(64, 4), hcom, dequant_scale=f(4))

- name: mm_all_reduce_group_size
  <<: *all_reduce
  when: >-
    $antiquant_group_size > 0 &&
    ($antiquant_group_size.integer() % 32 != 0 || $antiquant_group_size.integer() >= $x2.size(0))
  says: antiquant_group_size must be a multiple of 32 below k
  fix: For one group, pass 0 and a scale for each channel.
  breaks: |
    hcom = dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(0)
    torch_npu.npu_mm_all_reduce_base(
        h(2, 64), codes(64, 4), hcom, antiquant_scale=h(4, 4), antiquant_group_size=16)

- name: mm_all_reduce_transposed
  <<: *all_reduce
  when: "!$x1.contiguous && $x1.stride(-2) == 1 && $x1.stride(-1) == $x1.size(-2)"
  says: x1 must not be a transposed view
  fix: Call contiguous() on it.
  breaks: |
    hcom = dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(0)
    torch_npu.npu_mm_all_reduce_base(h(64, 2).t(), h(64, 4), hcom)

- name: mm_all_reduce_empty
  <<: *all_reduce
  chips: *before_950
  when: $x1.numel() == 0 || $x2.numel() == 0
  says: x1 and x2 must not be empty
  breaks: |
    hcom = dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(0)
    torch_npu.npu_mm_all_reduce_base(h(2, 0), h(0, 4), hcom)

- name: mm_all_reduce_ignored_dtype
  <<: *all_reduce
  chips: &with_all_reduce [A2, 950]
  kind: defect
  says: y_dtype is silently ignored unless x1 holds narrow floats
  fix: Cast the result.
  evidence: source
  source: MatmulAllReduceBaseKernelNpuOpApi.cpp
  breaks: torch_npu.npu_mm_all_reduce_base(h(2, 64).to("meta"), h(64, 4).to("meta"), "tp", y_dtype=6)

- name: mm_all_reduce_quantised_transport
  <<: *all_reduce
  chips: *with_all_reduce
  when: $comm_quant_scale_1.given() || $comm_quant_mode > 0
  kind: precision
  says: the card quantises the sums as they travel, in an unpublished way, and Foothill does not
  fix: Leave the comm_quant arguments out to compare results.
  breaks: >-
    torch_npu.npu_mm_all_reduce_base(h(2, 64).to("meta"), h(64, 4).to("meta"), "tp", comm_quant_mode=1)

- name: quantised_shard_world_size
  <<: &front_end
    code: ERR01003
    evidence: source
    fix: Call the collective and the product one after the other.
  operators: [npu_all_gather_quant_mm, npu_quant_mm_reduce_scatter]
  chips: [A2, A3, 950]
  when: $world_size < 2 || $world_size > 64 || ($world_size.integer() & ($world_size.integer() - 1)) != 0
  says: world_size must be 2, 4, 8, 16, 32 or 64
  source: AllGatherQuantMatmulKernelNpuOpApi.cpp, QuantMatmulReduceScatterKernelNpuOpApi.cpp
  breaks: torch_npu.npu_all_gather_quant_mm(h(6, 256).to("meta"), h(256, 4).to("meta"), "tp", 3)
  keeps: torch_npu.npu_all_gather_quant_mm(h(6, 256).to("meta"), h(256, 4).to("meta"), "tp", 2)

- name: all_to_all_mm_world_size
  <<: *front_end
  operators:
    [npu_all_to_all_matmul, npu_matmul_all_to_all, npu_all_to_all_quant_matmul, npu_quant_matmul_all_to_all]
  chips: [A3, 950]
  when: $world_size != 2 && $world_size != 4 && $world_size != 8 && $world_size != 16
  says: world_size must be 2, 4, 8 or 16
  source: AlltoAllMatmulKernelNpuOpApi.cpp
  breaks: torch_npu.npu_matmul_all_to_all(h(2, 8).to("meta"), h(8, 6).to("meta"), "sp", 3)
  keeps: &exchange torch_npu.npu_matmul_all_to_all(h(2, 8).to("meta"), h(8, 6).to("meta"), "sp", 2)

- name: all_to_all_mm_operands
  operators: [npu_all_to_all_matmul, npu_matmul_all_to_all]
  chips: [A3]
  when: "!$x1.contiguous || $x2.size(0) > 65535 || $bias.is_not($x1.is(kFloat16) ? kFloat16 : kFloat32)"
  says: x1 must be contiguous, K below 65536, and bias float16 for float16 and float32 for bfloat16
  code: ERR00100
  evidence: manual
  source: "manual: npu_all_to_all_matmul, npu_matmul_all_to_all"
  breaks: >-
    torch_npu.npu_matmul_all_to_all(h(2, 8).to("meta"), h(8, 6).to("meta"), "sp", 2, f(6).to("meta"))
  keeps: *exchange

- name: all_to_all_quant_mm_bias
  operators: [npu_all_to_all_quant_matmul, npu_quant_matmul_all_to_all]
  chips: [950]
  when: $bias.is(kFloats)
  says: >-
    bias may come before the scales, as in upstream's test, and not after them, as in the other
    quantised products
  fix: Add it to the result.
  evidence: inferred
  source: test_npu_quant_matmul_all_to_all.py
  breaks: |
    x, scale = codes(2, 2).to("meta"), f(2).to("meta")
    torch_npu.npu_quant_matmul_all_to_all(x, x, "sp", 2, scale, scale, scale)
  keeps: |
    x, scale = codes(2, 2).to("meta"), f(2).to("meta")
    torch_npu.npu_quant_matmul_all_to_all(x, x, "sp", 2, None, scale, scale)

- name: exchanged_experts_world_size
  operators: [npu_alltoallv_gmm, npu_gmm_alltoallv]
  chips: [A3]
  when: >-
    $ep_world_size < 8 || $ep_world_size > 128 || $send_counts.length() > 256 ||
    ($ep_world_size.integer() & ($ep_world_size.integer() - 1)) != 0
  says: ep_world_size must be 8, 16, 32, 64 or 128, with at most 256 experts in all
  fix: Call all_to_all_single and npu_grouped_matmul.
  code: ERR00100
  evidence: manual
  source: "manual: npu_alltoallv_gmm, npu_gmm_alltoallv"
  breaks: torch_npu.npu_alltoallv_gmm(h(2, 8).to("meta"), h(1, 8, 4).to("meta"), "ep", 2, [1] * 2, [1] * 2)
  keeps: torch_npu.npu_alltoallv_gmm(h(8, 8).to("meta"), h(1, 8, 4).to("meta"), "ep", 8, [1] * 8, [1] * 8)

- name: exchanged_codes_world_size
  <<: &exchanged_codes
    <<: *front_end
    operators: [npu_alltoallv_quant_gmm, npu_quant_gmm_alltoallv]
    chips: [950]
    source: AllToAllvQuantGmmNpuOpApi.cpp
    keeps: |
      x, w, s = codes(2, 8).to("meta"), codes(1, 8, 4).to("meta"), f(1).to("meta")
      torch_npu.npu_alltoallv_quant_gmm(
          x, w, s, s, "ep", 2, [1, 1], [1, 1], 5, gmm_x_quant_mode=1, gmm_weight_quant_mode=1,
          gmm_x_dtype=290, gmm_weight_dtype=290)
  when: >-
    $ep_world_size < 2 || $ep_world_size > 256 ||
    ($ep_world_size.integer() & ($ep_world_size.integer() - 1)) != 0
  says: ep_world_size must be a power of two from 2 to 256
  breaks: |
    x, w, s = codes(2, 8).to("meta"), codes(1, 8, 4).to("meta"), f(1).to("meta")
    torch_npu.npu_alltoallv_quant_gmm(
        x, w, s, s, "ep", 1, [2], [2], 5, gmm_x_quant_mode=1, gmm_weight_quant_mode=1,
        gmm_x_dtype=290, gmm_weight_dtype=290)

- name: exchanged_codes_per_tensor
  <<: *exchanged_codes
  when: >-
    ($gmm_x_quant_mode == 1 && !($gmm_x_dtype == 290)) ||
    ($gmm_weight_quant_mode == 1 && !($gmm_weight_dtype == 290))
  says: an operand with one scale must be hifloat8
  fix: Use MX scales for the other narrow floats.
  code: ERR01001
  breaks: |
    x, w, s = codes(2, 8).to("meta"), codes(1, 8, 4).to("meta"), f(1).to("meta")
    torch_npu.npu_alltoallv_quant_gmm(
        x, w, s, s, "ep", 2, [1, 1], [1, 1], 5, gmm_x_quant_mode=1, gmm_weight_quant_mode=1)
