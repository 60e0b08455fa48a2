- schema: >-
    npu_grouped_matmul_swiglu_quant_v2(Tensor x, Tensor[] weight, Tensor[] weight_scale,
    Tensor x_scale, Tensor group_list, *, Tensor? smooth_scale=None,
    Tensor[]? weight_assist_matrix=None, Tensor? bias=None, int? dequant_mode=0,
    int? dequant_dtype=0, int? quant_mode=0, int? quant_dtype=1, int? group_list_type=0,
    int[]? tuning_config=None, int? x_dtype=None, int? weight_dtype=None,
    int? weight_scale_dtype=None, int? x_scale_dtype=None) -> (Tensor, Tensor)
  doc: >-
    A quantised product for each expert's rows, SwiGLU of its two halves, times smooth_scale, and that
    quantised to quant_dtype by rows, or with quant_mode 2 by MX blocks. Gives the codes and the
    scales. For int8 by int4 it multiplies x - 8, and adds weight_assist_matrix. A 5-D weight is in
    the order of FRACTAL_NZ.
  source: "manual: npu_grouped_matmul_swiglu_quant_v2"
  <<: &grouped
    chips: [A2, A3, 950]
    generations: [aclnn]
    format_aware: true
  dtypes: {group_list: int64, smooth_scale: float32}
  choices: {dequant_mode: [0, 1, 2], quant_mode: [0, 2], group_list_type: [0, 1]}
  limits: {group_list: {size: {dims: [0], max: 1024}, code: acl}}
  unimplemented: [bias]
  tuning_only: [tuning_config]
  sample:
    - codes(5, 16), [codes(3, 1, 1, 16, 32)], [f(3, 32)], f(5), tensor([2, 2, 5])
    - call: >-
        f(5, 64, dtype=float8_e4m3fn), [f(3, 64, 128, dtype=float8_e4m3fn)],
        [integers(120, 130, 3, 1, 128, 2, dtype=uint8)], integers(120, 130, 5, 1, 2, dtype=uint8),
        tensor([2, 2, 5]), dequant_mode=2, dequant_dtype=6, quant_mode=2, quant_dtype=292,
        weight_scale_dtype=293, x_scale_dtype=293
      chip: 950

- schema: >-
    npu_grouped_matmul_swiglu_quant(Tensor x, Tensor weight, Tensor group_list, Tensor weight_scale,
    Tensor x_scale, *, Tensor? bias=None, Tensor? offset=None) -> (Tensor, Tensor, Tensor)
  doc: >-
    The first version, for int8 results and running totals. bias is the weight_assist_matrix of an
    int4 weight. The third result is reserved, and is 0.
  source: "_op_plugin_docs.py: npu_grouped_matmul_swiglu_quant"
  <<: *grouped
  dtypes: {x: int8, weight: [int8, int32], group_list: int64, x_scale: float32}
  unimplemented: [offset]
  sample: codes(5, 16), codes(3, 1, 1, 16, 32), tensor([2, 2, 5]), f(3, 32), f(5)

- schema: >-
    npu_grouped_matmul_finalize_routing(Tensor x, Tensor w, Tensor group_list, *,
    Tensor? scale=None, Tensor? bias=None, Tensor? offset=None, Tensor? pertoken_scale=None,
    Tensor? shared_input=None, Tensor? logit=None, Tensor? row_index=None, ScalarType? dtype=None,
    float? shared_input_weight=1.0, int? shared_input_offset=0, int? output_bs=0,
    int? group_list_type=1, int[]? tuning_config=None, int? x_dtype=None, int? w_dtype=None,
    int? scale_dtype=None, int? pertoken_scale_dtype=None) -> Tensor
  doc: >-
    A quantised product for each expert's rows. Row i, times logit[i], is added to row row_index[i] of
    output_bs, and shared_input * shared_input_weight to the rows from shared_input_offset on. For int8
    by int4, bias and offset are those of npu_grouped_matmul.
  source: "manual: npu_grouped_matmul_finalize_routing"
  <<: *grouped
  dtypes: {group_list: int64, shared_input: floats, logit: float32, row_index: [int64, int32]}
  choices: {group_list_type: [0, 1]}
  limits:
    shared_input: {dtype: bfloat16, code: acl}
    group_list: {size: {dims: [0], max: 256}, code: acl, chips: [A2, A3]}
  tuning_only: [tuning_config]
  sample: >-
    codes(5, 16), codes(3, 16, 256), tensor([2, 0, 3]), scale=f(3, 256), pertoken_scale=f(5),
    shared_input=f(2, 256, dtype=bfloat16), logit=f(5), row_index=integers(0, 4, 5),
    shared_input_offset=1, output_bs=4

- schema: >-
    npu_quant_grouped_matmul_dequant(Tensor x, Tensor quantized_weight, Tensor weight_scale,
    Tensor group_list, *, Tensor? bias=None, Tensor? x_scale=None, Tensor? x_offset=None,
    Tensor? smooth_scale=None, str? quant_mode='pertoken') -> Tensor
  doc: >-
    Quantises x * smooth_scale to int8, by x_scale or else by a scale for each row, multiplies each
    expert's rows by its [N, K] weight, and scales the sums back. group_list holds running totals.
  source: "test_quant_grouped_matmul_dequant.py; vllm-ascend's 310P code"
  evidence: inferred
  <<: *grouped
  chips: [310P]
  dtypes:
    {x: float16, quantized_weight: int8, weight_scale: [float32, int64], group_list: int64,
     x_scale: float32, smooth_scale: float16}
  choices: {quant_mode: [pertoken, pertensor]}
  unimplemented: [bias, x_offset]
  sample: {call: "h(5, 16), codes(3, 8, 16), f(3, 8), tensor([2, 2, 5]), smooth_scale=h(16)", chip: 310P}

- schema: >-
    npu_grouped_matmul_add_(Tensor(a!) self, Tensor x, Tensor weight, Tensor group_list, *,
    bool transpose_x=True, bool transpose_weight=False, int group_type=2, int? group_list_type=0)
    -> Tensor(a!)
  doc: >-
    Adds x[group].T @ weight[group] to self[group] for each group of rows, as the gradient of experts'
    weights needs. self may have any shape with those elements.
  source: "GroupedMatmulAddNpuOpApi.cpp; MindSpeed: npu_groupmatmul_add.py"
  evidence: inferred
  chips: [A2, A3, 950]
  generations: [aclnn]
  dtypes: {self: float32, x: halves, group_list: [int64, int32]}
  choices: {group_type: [2], group_list_type: [0, 1]}
  sample: &accumulated f(3, 4, 8), h(5, 4), h(5, 8), tensor([2, 2, 5])

- schema: >-
    npu_grouped_matmul_add(Tensor self, Tensor x, Tensor weight, Tensor group_list, *,
    bool transpose_x=True, bool transpose_weight=False, int group_type=2, int? group_list_type=0)
    -> Tensor
  form_of: npu_grouped_matmul_add_
  sample: *accumulated

- schema: >-
    npu_add_quant_gmm_(Tensor(a!) self, Tensor x1, Tensor x2, Tensor x2_scale, Tensor group_list, *,
    Tensor? x1_scale=None, int? group_list_type=0, int[]? group_sizes=None, int? x1_dtype=None,
    int? x2_dtype=None, int? x1_scale_dtype=None, int? x2_scale_dtype=None) -> Tensor(a!)
  doc: >-
    Adds to self[group] the product of that group's columns of x1 and rows of x2, which are 8-bit
    floats. Their scales have a row for each group, or are MX scales that start afresh in each, as
    npu_grouped_dynamic_mx_quant gives them.
  source: QuantGroupedMatmulAddNpuOpApi.cpp, _meta_registrations.py
  evidence: source
  chips: [950]
  generations: [aclnn]
  dtypes: {self: float32, group_list: int64}
  choices: {group_list_type: [0, 1]}
  sample: &quantised
    call: >-
      f(3, 4, 8), f(4, 5, dtype=float8_e4m3fn), f(5, 8, dtype=float8_e4m3fn), f(3, 8),
      tensor([2, 2, 5]), x1_scale=f(3)
    chip: 950

- schema: >-
    npu_add_quant_gmm(Tensor self, Tensor x1, Tensor x2, Tensor x2_scale, Tensor group_list, *,
    Tensor? x1_scale=None, int? group_list_type=0, int[]? group_sizes=None, int? x1_dtype=None,
    int? x2_dtype=None, int? x1_scale_dtype=None, int? x2_scale_dtype=None) -> Tensor
  form_of: npu_add_quant_gmm_
  sample: *quantised

- schema: >-
    npu_ffn(Tensor x, Tensor weight1, Tensor weight2, str activation, *, int[]? expert_tokens=None,
    int[]? expert_tokens_index=None, Tensor? bias1=None, Tensor? bias2=None, Tensor? scale=None,
    Tensor? offset=None, Tensor? deq_scale1=None, Tensor? deq_scale2=None,
    Tensor? antiquant_scale1=None, Tensor? antiquant_scale2=None, Tensor? antiquant_offset1=None,
    Tensor? antiquant_offset2=None, int? inner_precise=None, ScalarType? output_dtype=None)
    -> Tensor
  doc: >-
    activation(x @ weight1 + bias1) @ weight2 + bias2, for each expert's rows if expert_tokens counts
    them or expert_tokens_index gives their running totals. A gated activation is of the first half,
    times the second. int8 sums are multiplied by deq_scale1 and deq_scale2, and between them the
    activations become int8 as x * scale + offset. For floating-point x, an int8 weight stands for
    (weight + antiquant_offset) * antiquant_scale.
  source: "manual: npu_ffn"
  chips: [A2, A3, 950]
  generations: [aclnn]
  dtypes: {x: &operands [halves, int8], weight1: *operands, scale: float32, offset: float32}
  choices: {activation: [fastgelu, gelu, relu, silu, geglu, swiglu, reglu], inner_precise: [0, 1]}
  limits:
    x: [{rank: {max: 8}}, {size: {dims: [-1], max: 65535}, code: acl}]
    weight2: {size: {dims: [-2], max: 65535}, code: acl}
  tuning_only: [inner_precise]
  sample:
    - h(5, 8), h(8, 12), h(6, 8), "swiglu", bias1=h(12), bias2=h(8), inner_precise=1
    - >-
      codes(5, 8), codes(3, 8, 6), codes(3, 6, 8), "relu", expert_tokens=[2, 0, 3], scale=f(3),
      offset=f(3), deq_scale1=f(3, 6), deq_scale2=f(3, 8)
