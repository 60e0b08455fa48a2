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
    (x2 + antiquant_offset) * antiquant_scale.
  source: "manual: npu_mm_all_reduce_base"
  chips: [A2, 950]
  <<: &fused
    generations: [aclnn]
    format_aware: true
    tuning_only: [comm_turn, comm_mode]
  dtypes:
    x1: &operands [halves, int8]
    dequant_scale: &scales [float32, bfloat16, int64, uint64]
    pertoken_scale: float32
  limits: {comm_turn: &one_turn {value: 0, code: value}}
  unimplemented:
    [comm_quant_scale_1, comm_quant_scale_2, comm_quant_mode, group_sizes, y_dtype, x1_dtype,
     x2_dtype, dequant_scale_dtype, pertoken_scale_dtype]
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
    dtypes: {self: *operands, x1_scale: float32, x2_scale: *scales}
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
