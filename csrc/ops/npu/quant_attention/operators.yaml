# Attention for training in 8-bit floats.

- schema: >-
    npu_quant_fusion_attention(Tensor query, Tensor key, Tensor value, int head_num,
    str input_layout, *, Tensor d_scale_q, Tensor d_scale_k, Tensor d_scale_v, Tensor? p_scale=None,
    float scale=1., int? query_dtype=None) -> (Tensor, Tensor, Tensor, Tensor, int, int, int)
  doc: >-
    Attention without a mask in HiFloat8, with a scale for each 128 rows of each head of query, 256 of
    key and 512 of value. The exponentials, times p_scale, are rounded to HiFloat8 before they weigh
    the values. The results are as npu_fusion_attention's, in bfloat16 and with one copy of each
    statistic.
  <<: &quantized
    source: FlashAttentionV2KernelNpuOpApi.cpp and its tests
    chips: [950]
    feature: npu_quant_fusion_attention
    generations: [aclnn]
    arguments: QuantFusionAttention
    choices: {input_layout: [BSND, BNSD]}
  dtypes: &scales {d_scale_q: float32, d_scale_k: float32, d_scale_v: float32, p_scale: float32}
  front: true
  sample:
    call: >-
      codes(1, 3, 2, 8, dtype=uint8) + 8, codes(1, 4, 1, 8, dtype=uint8) + 8,
      codes(1, 4, 1, 8, dtype=uint8) + 8, 2, "BSND", d_scale_q=positive(1, 2, 1, 1),
      d_scale_k=positive(1, 1, 1, 1), d_scale_v=positive(1, 1, 1, 1), scale=0.1, query_dtype=290
    chip: "950"

- schema: >-
    npu_quant_fusion_attention_backward(Tensor query, Tensor key, Tensor value, Tensor dy,
    int head_num, str input_layout, Tensor d_scale_q, Tensor d_scale_k, Tensor d_scale_v,
    Tensor d_scale_dy, *, Tensor? p_scale=None, Tensor? ds_scale=None, Tensor? softmax_max=None,
    Tensor? softmax_sum=None, Tensor? attention_in=None, float scale_value=1.,
    int? query_dtype=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    Its gradients of query, key and value in bfloat16, then three times None and an empty tensor. Here
    each scale is for 512 rows. The probabilities times p_scale, and the scores' gradient times
    ds_scale, are rounded to HiFloat8.
  <<: *quantized
  dtypes:
    <<: *scales
    d_scale_dy: float32
    ds_scale: float32
    softmax_max: float32
    softmax_sum: float32
    attention_in: floats
  rename: {scale_value: scale}
  sample:
    call: >-
      codes(1, 3, 1, 8, dtype=uint8) + 8, codes(1, 4, 1, 8, dtype=uint8) + 8,
      codes(1, 4, 1, 8, dtype=uint8) + 8, codes(1, 3, 1, 8, dtype=uint8) + 8, 1, "BSND",
      *positive(4, 1, 1, 1, 1), softmax_max=positive(1, 1, 3, 1) + 3, softmax_sum=positive(1, 1, 3, 1),
      attention_in=f(1, 3, 1, 8, dtype=bfloat16), scale_value=0.1, query_dtype=290
    chip: "950"
