- schema: >-
    npu_mm_all_reduce_base(Tensor x1, Tensor x2, str hcom, *, str reduce_op='sum', Tensor? bias=None,
    Tensor? antiquant_scale=None, Tensor? antiquant_offset=None, Tensor? x3=None,
    Tensor? dequant_scale=None, Tensor? pertoken_scale=None, Tensor? comm_quant_scale_1=None,
    Tensor? comm_quant_scale_2=None, int antiquant_group_size=0, int comm_turn=0,
    int[]? group_sizes=None, int? y_dtype=None, int? x1_dtype=None, int? x2_dtype=None,
    int? dequant_scale_dtype=None, int? pertoken_scale_dtype=None, int comm_quant_mode=0,
    str? comm_mode=None) -> Tensor
  doc: >-
    all_reduce(x1 @ x2 + bias + x3) over the group named hcom. An int8 product is multiplied by
    dequant_scale and pertoken_scale. With antiquant_scale, an int8 x2 first becomes
    (x2 + antiquant_offset) * antiquant_scale. Narrow floats may have scales for the blocks of
    group_sizes, or MX scales. The sums travel unquantised, whatever the comm_quant arguments ask.
  source: "manual: npu_mm_all_reduce_base"
  chips: [A2, 950]
  <<: &fused
    generations: [aclnn]
    format_aware: true
    tuning_only: [comm_turn, comm_mode]
  tuning_only: [comm_turn, comm_mode, comm_quant_mode]
  limits: {comm_turn: &one_turn {value: 0, code: value}}
  sample:
    - h(4, 256), h(256, 3), GROUP, bias=h(3), x3=h(4, 3)
    - codes(4, 256), codes(256, 3), GROUP, dequant_scale=f(3), pertoken_scale=f(4)

- schema: >-
    npu_all_gather_base_mm(Tensor self, Tensor x2, str hcom, int world_size, *, Tensor? bias=None,
    Tensor? x1_scale=None, Tensor? x2_scale=None, int gather_index=0, bool gather_output=True,
    int comm_turn=0, ScalarType? output_dtype=None, str? comm_mode=None) -> (Tensor, Tensor)
  doc: >-
    all_gather(self) @ x2, and all_gather(self), which is empty without gather_output. An int8 product
    is multiplied by x1_scale and x2_scale.
  <<: &sharded
    <<: *fused
    source: "manual: npu_all_gather_base_mm, npu_mm_reduce_scatter_base"
    chips: [A2, A3, 950]
    feature: matmul fused with all-gather or reduce-scatter
    dtypes: {self: [halves, int8], x1_scale: float32, x2_scale: [float32, bfloat16, int64, uint64]}
    limits:
      comm_turn: *one_turn
      x2: {size: {dims: [0], min: 256, max: 65534}, code: acl}
      world_size: {value: {max: 8}, chips: [A2], code: acl}
    arguments: ShardedMatmul
    sample: {call: "h(4, 256), h(256, 3), GROUP, 1", lenient: true}
  choices: {gather_index: [0]}

- schema: >-
    npu_mm_reduce_scatter_base(Tensor self, Tensor x2, str hcom, int world_size, *,
    str reduce_op='sum', Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None,
    int comm_turn=0, ScalarType? output_dtype=None, str? comm_mode=None) -> Tensor
  doc: reduce_scatter(self @ x2), by rows. An int8 product is multiplied by x1_scale and x2_scale.
  <<: *sharded

- schema: >-
    npu_all_gather_quant_mm(Tensor self, Tensor x2, str hcom, int world_size, *, Tensor? bias=None,
    Tensor? x1_scale=None, Tensor? x2_scale=None, Tensor? quant_scale=None, int block_size=0,
    int gather_index=0, bool gather_output=True, int comm_turn=0, int[]? group_sizes=None,
    bool amax_output=False, int? y_dtype=None, int? x1_dtype=None, int? x2_dtype=None,
    int? x1_scale_dtype=None, int? x2_scale_dtype=None, str? comm_mode=None) -> (Tensor, Tensor,
    Tensor)
  doc: >-
    npu_all_gather_base_mm, also for narrow floats, whose scales may be for the blocks of group_sizes
    or for MX. The third result needs amax_output, which is unpublished and not implemented.
  <<: &quantised
    <<: *fused
    source: AllGatherQuantMatmulKernelNpuOpApi.cpp, QuantMatmulReduceScatterKernelNpuOpApi.cpp
    evidence: inferred
    chips: [A2, A3, 950]
    unimplemented: [quant_scale, block_size]
    arguments: ShardedMatmul
    sample:
      call: >-
        f(4, 8, dtype=float8_e4m3fn), f(8, 6, dtype=float8_e5m2), GROUP, 1, x1_scale=f(2, 2),
        x2_scale=f(2, 3), group_sizes=[2, 2, 4], y_dtype=5
      chip: 950
      lenient: true
  choices: {gather_index: [0]}
  gaps: ["`amax_output`"]

- schema: >-
    npu_quant_mm_reduce_scatter(Tensor self, Tensor x2, str hcom, int world_size, *,
    str reduce_op='sum', Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None,
    Tensor? quant_scale=None, int block_size=0, int comm_turn=0, int[]? group_sizes=None,
    bool amax_output=False, int? y_dtype=None, int? x1_dtype=None, int? x2_dtype=None,
    int? x1_scale_dtype=None, int? x2_scale_dtype=None, str? comm_mode=None) -> (Tensor, Tensor)
  doc: npu_mm_reduce_scatter_base, with the operands of npu_all_gather_quant_mm.
  <<: *quantised
  gaps: ["`amax_output`"]

- schema: >-
    npu_all_to_all_matmul(Tensor x1, Tensor x2, str hcom, int world_size, Tensor? bias=None,
    int[]? all2all_axes=None, bool all2all_out_flag=True, str? comm_mode=None) -> (Tensor, Tensor)
  doc: >-
    Sends each rank its share of the rows of x1, joins the shares that arrive side by side, and gives
    that @ x2 + bias, and with all2all_out_flag also that itself.
  source: "manual: npu_all_to_all_matmul"
  <<: &exchanging
    generations: [aclnn]
    chips: [A3, 950]
    tuning_only: [comm_mode]
    arguments: AllToAllMatmul
  dtypes: {x1: halves}
  sample: &halves {call: "h(4, 8), h(8, 6), GROUP, 1, h(6)", chip: A3, lenient: true}

- schema: >-
    npu_matmul_all_to_all(Tensor x1, Tensor x2, str hcom, int world_size, Tensor? bias=None,
    int[]? all2all_axes=None, str? comm_mode=None) -> Tensor
  doc: Sends each rank its share of the columns of x1 @ x2 + bias, and stacks the shares that arrive.
  source: "manual: npu_matmul_all_to_all"
  <<: *exchanging
  dtypes: {x1: halves}
  sample: *halves

- schema: >-
    npu_all_to_all_quant_matmul(Tensor x1, Tensor x2, str hcom, int world_size, *,
    bool all2all_out_flag=True, Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None,
    Tensor? common_scale=None, Tensor? x1_offset=None, Tensor? x2_offset=None,
    int? x1_quant_mode=None, int? x2_quant_mode=None, int? common_quant_mode=None,
    int[]? group_sizes=None, int[]? all2all_axes=None, int? comm_quant_dtype=None,
    int? x1_quant_dtype=None, int? x1_dtype=None, int? x2_dtype=None, int? x1_scale_dtype=None,
    int? x2_scale_dtype=None, int? output_scale_dtype=None, int? comm_scale_dtype=None,
    int? y_dtype=None, str? comm_mode=None) -> (Tensor, Tensor)
  doc: >-
    npu_all_to_all_matmul with a quantised x2. By default the joined rows are quantised one by one to
    x1_quant_dtype. With x1_quant_mode 1 or 6, x1 is quantised already, with one scale or MX scales. A
    floating-point bias is added after the scales. Other uses of x1_scale are unpublished, and not
    implemented.
  source: AlltoAllQuantMatmulKernelNpuOpApi.cpp
  <<: &exchanging_codes
    <<: *exchanging
    evidence: inferred
    chips: [950]
    choices: {x1_quant_mode: [0, 1, 3, 4, 5, 6, 7], x2_quant_mode: [1, 2, 4, 5, 6], common_quant_mode: [0]}
    unimplemented: [common_scale, x1_offset, x2_offset]
    tuning_only: [comm_mode, output_scale_dtype, comm_scale_dtype]
  gaps: ["`comm_quant_dtype`", an `x1_scale` that is neither per tensor nor MX]
  sample:
    {call: "h(4, 8), f(8, 6, dtype=float8_e4m3fn), GROUP, 1, x2_scale=f(6)", chip: 950, lenient: true}

- schema: >-
    npu_quant_matmul_all_to_all(Tensor x1, Tensor x2, str hcom, int world_size, Tensor? bias=None,
    Tensor? x1_scale=None, Tensor? x2_scale=None, Tensor? common_scale=None, Tensor? x1_offset=None,
    Tensor? x2_offset=None, int? x1_quant_mode=None, int? x2_quant_mode=None,
    int? common_quant_mode=None, int[]? group_sizes=None, int[]? all2all_axes=None,
    int? comm_quant_dtype=None, int? x1_dtype=None, int? x2_dtype=None, int? x1_scale_dtype=None,
    int? x2_scale_dtype=None, int? output_scale_dtype=None, int? comm_scale_dtype=None,
    int? y_dtype=None, str? comm_mode=None) -> Tensor
  doc: >-
    npu_matmul_all_to_all of quantised operands, by default with a scale for each row of x1 and each
    column of x2. A floating-point bias is added after the scales.
  source: QuantMatmulAlltoAllKernelNpuOpApi.cpp
  <<: *exchanging_codes
  gaps: ["`comm_quant_dtype`"]
  sample: {call: "codes(4, 8), codes(8, 6), GROUP, 1, f(6), f(4), f(6)", chip: 950, lenient: true}

- schema: >-
    npu_alltoallv_gmm(Tensor gmm_x, Tensor gmm_weight, str hcom, int ep_world_size,
    int[] send_counts, int[] recv_counts, *, Tensor? send_counts_tensor=None,
    Tensor? recv_counts_tensor=None, Tensor? mm_x=None, Tensor? mm_weight=None,
    bool trans_gmm_weight=False, bool trans_mm_weight=False, bool permute_out_flag=False,
    str? comm_mode=None) -> (Tensor, Tensor, Tensor)
  doc: >-
    Exchanges the rows of gmm_x, sorts those that arrive by expert, and multiplies them by gmm_weight.
    The counts are by rank and then by expert. Also gives mm_x @ mm_weight, and with permute_out_flag
    the sorted rows.
  source: "manual: npu_alltoallv_gmm"
  <<: &experts
    generations: [aclnn]
    chips: [A3, 950]
    limits:
      gmm_weight: [{size: {dims: [0], max: 32}, code: acl}, {size: {dims: [1, 2], max: 65535}, code: acl}]
    unimplemented: [send_counts_tensor, recv_counts_tensor]
    tuning_only: [comm_mode]
    arguments: ExchangedExperts
  dtypes: {gmm_x: halves, mm_x: halves}
  sample: &float_experts
    call: h(5, 8), h(2, 8, 6), GROUP, 1, [2, 3], [2, 3], mm_x=h(3, 4), mm_weight=h(4, 7)
    chip: A3
    lenient: true

- schema: >-
    npu_gmm_alltoallv(Tensor gmm_x, Tensor gmm_weight, str hcom, int ep_world_size,
    int[] send_counts, int[] recv_counts, *, Tensor? send_counts_tensor=None,
    Tensor? recv_counts_tensor=None, Tensor? mm_x=None, Tensor? mm_weight=None,
    bool trans_gmm_weight=False, bool trans_mm_weight=False, str? comm_mode=None) -> (Tensor,
    Tensor)
  doc: >-
    The way back from npu_alltoallv_gmm: multiplies each expert's rows by gmm_weight, sorts them by
    rank, and exchanges them. Also gives mm_x @ mm_weight.
  source: "manual: npu_gmm_alltoallv"
  <<: *experts
  dtypes: {gmm_x: halves, mm_x: halves}
  sample: *float_experts

- schema: >-
    npu_alltoallv_quant_gmm(Tensor gmm_x, Tensor gmm_weight, Tensor gmm_x_scale,
    Tensor gmm_weight_scale, str hcom, int ep_world_size, int[] send_counts, int[] recv_counts,
    int gmm_y_dtype, *, Tensor? send_counts_tensor=None, Tensor? recv_counts_tensor=None,
    Tensor? mm_x=None, Tensor? mm_weight=None, Tensor? mm_x_scale=None,
    Tensor? mm_weight_scale=None, int? gmm_x_quant_mode=None, int? gmm_weight_quant_mode=None,
    int? mm_x_quant_mode=None, int? mm_weight_quant_mode=None, bool permute_out_flag=False,
    int[]? group_size=None, int? gmm_x_dtype=None, int? gmm_weight_dtype=None,
    int? gmm_x_scale_dtype=None, int? gmm_weight_scale_dtype=None, int? mm_x_dtype=None,
    int? mm_weight_dtype=None, int? mm_x_scale_dtype=None, int? mm_weight_scale_dtype=None,
    int? mm_y_dtype=None, str? comm_mode=None) -> (Tensor, Tensor, Tensor)
  doc: npu_alltoallv_gmm of narrow floats, with one scale each in quant_mode 1, or MX scales in 6.
  source: "manual: npu_alltoallv_quant_gmm"
  <<: *experts
  chips: [950]
  choices: &scale_modes
    {gmm_x_quant_mode: [1, 6], gmm_weight_quant_mode: [1, 6], mm_x_quant_mode: [1, 6],
     mm_weight_quant_mode: [1, 6]}
  sample: &quantised_experts
    call: >-
      codes(5, 8, dtype=uint8), codes(2, 8, 6, dtype=uint8), f(1), f(1), GROUP, 1, [2, 3], [2, 3], 5,
      gmm_x_quant_mode=1, gmm_weight_quant_mode=1, gmm_x_dtype=290, gmm_weight_dtype=290
    chip: 950
    lenient: true

- schema: >-
    npu_quant_gmm_alltoallv(Tensor gmm_x, Tensor gmm_weight, Tensor gmm_x_scale,
    Tensor gmm_weight_scale, str hcom, int ep_world_size, int[] send_counts, int[] recv_counts,
    int gmm_y_dtype, *, Tensor? send_counts_tensor=None, Tensor? recv_counts_tensor=None,
    Tensor? mm_x=None, Tensor? mm_weight=None, Tensor? mm_x_scale=None,
    Tensor? mm_weight_scale=None, Tensor? comm_quant_scale=None, int? gmm_x_quant_mode=None,
    int? gmm_weight_quant_mode=None, int? mm_x_quant_mode=None, int? mm_weight_quant_mode=None,
    int? comm_quant_mode=None, int[]? group_size=None, int? gmm_x_dtype=None,
    int? gmm_weight_dtype=None, int? gmm_x_scale_dtype=None, int? gmm_weight_scale_dtype=None,
    int? mm_x_dtype=None, int? mm_weight_dtype=None, int? mm_x_scale_dtype=None,
    int? mm_weight_scale_dtype=None, int? comm_quant_dtype=None, int? mm_y_dtype=None,
    str? comm_mode=None) -> (Tensor, Tensor)
  doc: >-
    npu_gmm_alltoallv with the operands of npu_alltoallv_quant_gmm. In quant_mode 1 each expert may
    have scales of its own.
  source: "_op_plugin_docs.py: npu_quant_gmm_alltoallv"
  <<: *experts
  chips: [950]
  choices: {<<: *scale_modes, comm_quant_mode: [0]}
  unimplemented: [send_counts_tensor, recv_counts_tensor, comm_quant_scale]
  tuning_only: [comm_mode, comm_quant_dtype]
  sample: *quantised_experts
