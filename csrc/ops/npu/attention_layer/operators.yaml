# Whole attention layers that return their matrix of scores, so their memory is quadratic.

- schema: >-
    npu_multi_head_attention(Tensor query, Tensor key, Tensor value, Tensor query_weight,
    Tensor key_weight, Tensor value_weight, Tensor attn_mask, Tensor out_proj_weight,
    Tensor? query_bias, Tensor? key_bias, Tensor? value_bias, Tensor? out_proj_bias,
    Tensor? dropout_mask, int attn_head_num, int attn_dim_per_head, int src_len, int tgt_len,
    float dropout_prob, bool softmax_use_float)
    -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    Multi-head attention of [batch * length, width] rows with its four projections, where attn_mask
    is added to the scores. Then what backward needs: the bit mask of dropout, which is drawn unless
    it is given, the scaled queries, the keys, the values, the softmax before and after dropout, and
    the context.
  <<: &multi_head
    source: MultiHeadAttentionKernelNpu.cpp
    evidence: source
    generations: [aclop]
    arguments: MultiHead
    limits:
      query: {dtype: float16, evidence: manual, source: "manual: npu_multi_head_attention"}
      attn_head_num: &aligned {value: {multiple_of: 16}, code: value}
      attn_dim_per_head: *aligned
      src_len: *aligned
      tgt_len: *aligned
  dtypes: {query: floats, attn_mask: floats}
  random: true
  backward:
    ? >-
      query_weight, key_weight, value_weight, out_proj_weight, query, key, value, query_bias,
      key_bias, value_bias, out_proj_bias
    : >-
      npu_multi_head_attention_backward(query, key, value, query_weight, key_weight, value_weight,
      out_proj_weight, query_bias, key_bias, value_bias, out_proj_bias, result2, result3, result4,
      result5, result6, result7, grad, result1, attn_head_num, attn_dim_per_head, src_len, tgt_len,
      dropout_prob, softmax_use_float)
  sample:
    call: >-
      h(3, 8), h(5, 8), h(5, 8), h(8, 8), h(8, 8), h(8, 8), h(3, 5), h(8, 8), h(8), None, None, None,
      integers(0, 256, 16, dtype=uint8), 2, 4, 5, 3, 0.0, True
    lenient: true
    differentiable: false

- schema: >-
    npu_multi_head_attention_backward(Tensor query, Tensor key, Tensor value, Tensor query_weight,
    Tensor key_weight, Tensor value_weight, Tensor out_proj_weight, Tensor? query_bias,
    Tensor? key_bias, Tensor? value_bias, Tensor? out_proj_bias, Tensor query_res, Tensor key_res,
    Tensor value_res, Tensor attn_scores, Tensor attn_res, Tensor context, Tensor y_grad,
    Tensor dropout_mask, int attn_head_num, int attn_dim_per_head, int src_len, int tgt_len,
    float dropout_prob, bool softmax_use_float)
    -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    The gradients of npu_multi_head_attention's four weights, its three inputs and its four biases,
    which are [1, width].
  <<: *multi_head
  dtypes: {query: floats}
  sample:
    call: >-
      h(3, 8), h(5, 8), h(5, 8), h(8, 8), h(8, 8), h(8, 8), h(8, 8), None, None, None, None,
      h(1, 2, 3, 4), h(1, 2, 5, 4), h(1, 2, 5, 4), f(1, 2, 3, 5), h(1, 2, 3, 5), h(3, 8), h(3, 8),
      integers(0, 256, 16, dtype=uint8), 2, 4, 5, 3, 0.25, True
    lenient: true

- schema: >-
    npu_fused_attention_score_fwd(Tensor query_layer, Tensor key_layer, Tensor value_layer,
    Tensor attention_mask, Scalar scale, float keep_prob, bool query_transpose=False,
    bool key_transpose=False, bool bmm_score_transpose_a=False, bool bmm_score_transpose_b=False,
    bool value_transpose=False, bool dx_transpose=False) -> (Tensor, Tensor, Tensor)
  doc: >-
    dropout(softmax(scale * q @ k.mT + attention_mask)) @ v for [batch, heads, length, size], as
    [batch * length, heads * size]. Then the softmax, and the flat byte mask of dropout. The layouts
    that the transposes stand for are unpublished.
  <<: &score
    source: "manual: npu_fused_attention_score, contrib.npu_fused_attention"
    evidence: inferred
    chips: [910A, 310P, A2, A3]
    feature: the operators of BERT's fused attention
    generations: [aclop]
    dtypes: {query_layer: floats}
    limits: {query_layer: {dtype: float16, evidence: manual}}
    unimplemented: [query_transpose, key_transpose, value_transpose, dx_transpose]
    arguments: Score
  dtypes: {query_layer: floats, attention_mask: floats}
  unimplemented: &transposes
    - query_transpose
    - key_transpose
    - bmm_score_transpose_a
    - bmm_score_transpose_b
    - value_transpose
    - dx_transpose
  random: true
  backward:
    query_layer, key_layer, value_layer: >-
      npu_fused_attention_score_backward(grad, result1, query_layer, key_layer, value_layer, result2,
      scale, keep_prob)
  sample: &score_sample h(2, 3, 5, 4), h(2, 3, 5, 4), h(2, 3, 5, 4), h(2, 1, 5, 5), 0.5, 1.0

- schema: >-
    npu_fused_attention_score(Tensor query_layer, Tensor key_layer, Tensor value_layer,
    Tensor attention_mask, Scalar scale, float keep_prob, bool query_transpose=False,
    bool key_transpose=False, bool bmm_score_transpose_a=False, bool bmm_score_transpose_b=False,
    bool value_transpose=False, bool dx_transpose=False) -> Tensor
  doc: The first result of npu_fused_attention_score_fwd.
  source: FusedAttentionScoreKernelNpu.cpp
  evidence: source
  composite: true
  unimplemented: *transposes
  arguments: Score
  sample: *score_sample

- schema: >-
    npu_fused_attention_score_backward(Tensor grad_output, Tensor softmax_output, Tensor query_layer,
    Tensor key_layer, Tensor value_layer, Tensor mask, Scalar scale, float keep_prob,
    bool query_transpose=False, bool key_transpose=False, bool value_transpose=False,
    bool dx_transpose=False) -> (Tensor, Tensor, Tensor)
  doc: The gradients of npu_fused_attention_score_fwd's queries, keys and values.
  <<: *score
  sample: &score_gradient_sample >-
    h(10, 12), h(2, 3, 5, 5), h(2, 3, 5, 4), h(2, 3, 5, 4), h(2, 3, 5, 4),
    integers(0, 2, 150, dtype=uint8), 0.5, 0.75

- schema: >-
    npu_fused_attention_score_grad(Tensor grad_output, Tensor softmax_output, Tensor query_layer,
    Tensor key_layer, Tensor value_layer, Tensor mask, Scalar scale, float keep_prob,
    bool query_transpose=False, bool key_transpose=False, bool value_transpose=False,
    bool dx_transpose=False) -> (Tensor, Tensor, Tensor)
  doc: The same gradients as [batch * length, heads * size], in FRACTAL_NZ.
  <<: *score
  sample: *score_gradient_sample

- schema: >-
    npu_fused_attention_layernorm_qkv_fwd(Tensor x, Tensor kernel_query, Tensor kernel_key,
    Tensor kernel_value, Tensor gamma, Tensor beta, Tensor? bias_query=None, Tensor? bias_key=None,
    Tensor? bias_value=None, int seq_len=128, int num_heads=12, float eps=1e-05) -> Tensor[]
  doc: >-
    The layer norm n of [tokens, width] rows, the three projections n @ kernel + bias as
    [batch, heads, length, size], and each row's mean and variance.
  source: FusedAttentionLnQKV.cpp, wrapper_ops_combined.py
  evidence: source
  generations: [aclop]
  dtypes: {x: floats}
  arguments: LayernormQkv
  sample: h(6, 8), h(8, 8), h(8, 8), h(8, 8), h(8), h(8), h(8), seq_len=3, num_heads=2

- schema: >-
    npu_fused_attention_qkv_grad(Tensor grad_output_query, Tensor grad_output_key,
    Tensor grad_output_value, Tensor query_kernel, Tensor key_kernel, Tensor value_kernel,
    Tensor hidden_states, Tensor grad_output_ln) -> Tensor[]
  doc: >-
    The gradients of three projections hidden_states @ kernel + bias: that of hidden_states plus
    grad_output_ln, those of the kernels, and those of the biases.
  source: FusedAttentionQKVGradKernelNpu.cpp
  evidence: source
  generations: [aclop]
  dtypes: {hidden_states: floats}
  sample: h(6, 8), h(6, 8), h(6, 8), h(8, 8), h(8, 8), h(8, 8), h(6, 8), h(6, 8)
