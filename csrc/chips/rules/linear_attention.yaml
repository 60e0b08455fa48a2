# Gated delta rules and causal convolutions. Rules without a condition are applied in
# ops/npu/linear_attention/.

- name: recurrent_delta_length
  operators: [npu_recurrent_gated_delta_rule, npu_recurrent_gated_delta_rule_functional]
  says: each sequence must have from 1 to 8 tokens
  fix: Use npu_chunk_gated_delta_rule for prompts.
  code: ERR00100
  evidence: manual
  source: "manual: npu_recurrent_gated_delta_rule"
  breaks: >-
    x = f(9, 1, 4, dtype=bfloat16); torch_npu.npu_recurrent_gated_delta_rule(x, x, x,
    f(9, 1, 4, 4, dtype=bfloat16), scale=1, actual_seq_lengths=tensor([9], int32),
    ssm_state_indices=permutation(9))
  keeps: >-
    x = f(8, 1, 4, dtype=bfloat16); torch_npu.npu_recurrent_gated_delta_rule(x, x, x,
    f(8, 1, 4, 4, dtype=bfloat16), scale=1, actual_seq_lengths=tensor([8], int32),
    ssm_state_indices=permutation(8))

- name: causal_conv_ignores_bias
  operators: [npu_fused_causal_conv1d, npu_fused_causal_conv1d_v2]
  chips: [950]
  when: $bias.given() || $activation.text == "silu" || $activation.text == "swish"
  kind: defect
  says: the card accepts bias and activation, but applies neither, and nor does Foothill
  fix: Apply them to the result.
  evidence: manual
  source: "manual: npu_fused_causal_conv1d"
  breaks: torch_npu.npu_fused_causal_conv1d(h(1, 1, 64), h(3, 64), h(1, 2, 64), activation="silu")
  keeps: torch_npu.npu_fused_causal_conv1d(h(1, 1, 64), h(3, 64), h(1, 2, 64))
