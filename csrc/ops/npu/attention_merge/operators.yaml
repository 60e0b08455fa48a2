- schema: npu_attention_update(Tensor[] lse, Tensor[] local_out, int update_type) -> (Tensor, Tensor)
  doc: >-
    Merges attentions over different keys, weighting each row by exp(lse). The second result is the
    merged log-sum-exp with update_type 1, and otherwise None. A part whose lse is -inf counts for
    nothing.
  source: "manual: npu_attention_update"
  chips: [A2, A3, 950]
  generations: [aclnn]
  dtypes: {lse: float32, local_out: floats}
  choices: {update_type: [0, 1]}
  limits:
    local_out: {size: {dims: [-1], min: 8, max: 512, multiple_of: 8}}
  sample: "[f(5), f(5)], [h(5, 16), h(5, 16)], 1"

- schema: >-
    npu_ring_attention_update(Tensor prev_attn_out, Tensor prev_softmax_max,
    Tensor prev_softmax_sum, Tensor cur_attn_out, Tensor cur_softmax_max, Tensor cur_softmax_sum, *,
    Tensor? actual_seq_qlen=None, str input_layout="SBH", str input_softmax_layout="")
    -> (Tensor, Tensor, Tensor)
  doc: >-
    Merges two results of npu_fusion_attention over different keys, and their softmax maxima and
    sums. In layout TND these lie head by head within each sequence, unless input_softmax_layout is
    TND too.
  source: _op_plugin_docs.py
  chips: [A2, A3, 950]
  generations: [aclnn]
  dtypes:
    prev_attn_out: floats
    prev_softmax_max: float32
    actual_seq_qlen: int64
  choices: {input_layout: [SBH, TND], input_softmax_layout: ["", SBH, TND]}
  sample:
    - >-
      h(5, 2, 12), f(2, 3, 5, 8), positive(2, 3, 5, 8), h(5, 2, 12), f(2, 3, 5, 8),
      positive(2, 3, 5, 8)
    - >-
      h(5, 2, 64), f(5, 2, 8), positive(5, 2, 8), h(5, 2, 64), f(5, 2, 8), positive(5, 2, 8),
      actual_seq_qlen=tensor([0, 2, 5]), input_layout="TND"
