- schema: >-
    npu_grouped_matmul(Tensor[] x, Tensor[] weight, *, Tensor[]? bias=None, Tensor[]? scale=None,
    Tensor[]? offset=None, Tensor[]? antiquant_scale=None, Tensor[]? antiquant_offset=None,
    Tensor[]? per_token_scale=None, Tensor? group_list=None, Tensor[]? activation_input=None,
    Tensor[]? activation_quant_scale=None, Tensor[]? activation_quant_offset=None, int? split_item=0,
    int? group_type=None, int? group_list_type=0, int? act_type=0, int[]? tuning_config=None,
    int? output_dtype=None, int? x_dtype=None, int? weight_dtype=None, int? scale_dtype=None,
    int? per_token_scale_dtype=None) -> Tensor[]
  doc: >-
    A product for each group of x's rows, or with group_type 2 of its columns: in floats, of floats by
    a quantised weight, or in integers or narrow floats with scales for tokens, channels, blocks or MX.
    For int8 by int4 it is ((x - 8) @ (weight * scale) + x @ offset + bias) * per_token_scale, so bias
    must hold 8 times the sums of the columns of weight * scale.
  <<: &grouped
    source: "manual: npu_grouped_matmul"
    chips: [310P, A2, A3, 950]
    generations: [aclnn]
    format_aware: true
    arguments: GroupedMatmul
  dtypes: {group_list: [int64, int32]}
  choices:
    group_list_type: [0, 1, 2]
    act_type: &activations [0, 1, 2, 4, 5]
  limits: {x: &batches {rank: {max: 6}, code: acl}, group_list: {dtype: int64, code: acl}}
  tuning_only: [tuning_config]
  gaps: [tracing outputs whose sizes are in a tensor]
  sample:
    - >-
      [h(5, 16)], [h(3, 16, 8)], bias=[h(3, 8)], split_item=2, group_type=0,
      group_list=tensor([2, 2, 5])
    - >-
      [codes(5, 16)], [codes(3, 16, 8)], scale=[f(3, 8)], per_token_scale=[f(5)],
      output_dtype=float16, split_item=2, group_type=0, group_list=tensor([2, 2, 5])
    - >-
      [codes(5, 16)], [codes(3, 16, 1, dtype=int32)], bias=[f(3, 8)], scale=[f(3, 2, 8)],
      offset=[f(3, 2, 8)], per_token_scale=[f(5)], output_dtype=float16, split_item=2, group_type=0,
      group_list=tensor([2, 2, 5])

- schema: >-
    npu_grouped_matmul.List(Tensor[] x, Tensor[] weight, *, Tensor[]? bias=None,
    Tensor[]? scale=None, Tensor[]? offset=None, Tensor[]? antiquant_scale=None,
    Tensor[]? antiquant_offset=None, Tensor[]? per_token_scale=None, int[]? group_list=None,
    Tensor[]? activation_input=None, Tensor[]? activation_quant_scale=None,
    Tensor[]? activation_quant_offset=None, int? split_item=0, int? group_type=None,
    int? group_list_type=0, int? act_type=0, ScalarType? output_dtype=None) -> Tensor[]
  doc: npu_grouped_matmul with a group_list of ints, which are running totals of rows.
  <<: *grouped
  choices: {group_type: [-1, 0], group_list_type: [0], act_type: *activations}
  limits: {x: *batches}
  rename: {group_list: group_ends, output_dtype: output_type}
  sample: "[h(5, 16)], [h(16, 8), h(16, 8)], group_list=[2, 5], split_item=2"
