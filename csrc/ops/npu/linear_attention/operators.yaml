# Linear attention, as in Qwen3-Next: gated delta rules, and the convolutions before them.

- schema: >-
    npu_chunk_gated_delta_rule(Tensor query, Tensor key, Tensor value, *, Tensor? beta=None,
    Tensor? initial_state=None, Tensor? actual_seq_lengths=None, float? scale=None, Tensor? g=None)
    -> (Tensor, Tensor)
  doc: >-
    The gated delta rule over packed prompts. For each token S = S * exp(g), then
    S += beta * (value - S key) key^T, and the output is scale * S query. Also returns each sequence's
    last state. beta, initial_state, actual_seq_lengths (not running totals) and scale must be given.
  source: "manual: npu_chunk_gated_delta_rule"
  chips: [A2, A3, 950]
  generations: [aclnn]
  arguments: GatedDelta
  rename: {initial_state: state}
  dtypes:
    <<: &delta_dtypes
      query: floats
      key: floats
      value: floats
      beta: floats
      g: float32
      actual_seq_lengths: int32
    initial_state: floats
  limits:
    query: &bfloat16 {dtype: [bfloat16]}
    key: &chunk_heads
      - {dtype: [bfloat16], empty: false, size: {dims: [1], max: 64}}
      - {size: {dims: [2], max: 128}}
    value: *chunk_heads
    beta: *bfloat16
    initial_state: [{dtype: [bfloat16], chips: [A2, A3]}, {dtype: [bfloat16, float32], chips: [950]}]
  sample: >-
    f(3, 1, 8, dtype=bfloat16) / 3, f(3, 1, 8, dtype=bfloat16) / 3, f(3, 2, 4, dtype=bfloat16),
    beta=positive(3, 2, dtype=bfloat16) / 2, initial_state=f(2, 2, 4, 8, dtype=bfloat16),
    actual_seq_lengths=tensor([1, 2], int32), scale=0.5, g=-positive(3, 2) / 2

- schema: >-
    npu_recurrent_gated_delta_rule(Tensor query, Tensor key, Tensor value, Tensor(a!) state, *,
    Tensor? beta=None, float? scale=None, Tensor? actual_seq_lengths=None,
    Tensor? ssm_state_indices=None, Tensor? num_accepted_tokens=None, Tensor? g=None,
    Tensor? gk=None) -> Tensor
  doc: >-
    The same rule for decoding, with one more decay exp(gk) for each feature of key. The state after
    token t is written to state[ssm_state_indices[t]], and a sequence starts from that of its last
    accepted token. scale, actual_seq_lengths and ssm_state_indices must be given.
  <<: &recurrent
    source: "manual: npu_recurrent_gated_delta_rule"
    chips: [A2, A3]
    feature: npu_recurrent_gated_delta_rule
    generations: [aclnn]
    arguments: GatedDelta
    dtypes:
      <<: *delta_dtypes
      state: floats
      gk: float32
      ssm_state_indices: int32
      num_accepted_tokens: int32
    limits:
      query: *bfloat16
      key: &heads [{dtype: [bfloat16], size: {dims: [1], max: 256}}, {size: {dims: [2], max: 512}}]
      value: *heads
      beta: *bfloat16
      state: *bfloat16
    sample: >-
      f(3, 1, 8, dtype=bfloat16) / 3, f(3, 1, 8, dtype=bfloat16) / 3, f(3, 2, 4, dtype=bfloat16),
      f(4, 2, 4, 8, dtype=bfloat16), beta=positive(3, 2, dtype=bfloat16) / 2, scale=0.5,
      actual_seq_lengths=tensor([1, 2], int32), ssm_state_indices=tensor([3, 0, 1], int32),
      num_accepted_tokens=tensor([1, 2], int32)

- schema: >-
    npu_recurrent_gated_delta_rule_functional(Tensor query, Tensor key, Tensor value, Tensor state,
    *, Tensor? beta=None, float? scale=None, Tensor? actual_seq_lengths=None,
    Tensor? ssm_state_indices=None, Tensor? num_accepted_tokens=None, Tensor? g=None,
    Tensor? gk=None) -> (Tensor, Tensor)
  doc: The same, but it returns the new states after the output, and leaves state as it is.
  <<: *recurrent

- schema: >-
    npu_masked_causal_conv1d(Tensor input, Tensor weight, *, Tensor? mask=None) -> Tensor
  doc: >-
    A depthwise convolution of [S, B, H] over each token and those before it. Where mask, of [B, S],
    is False, the result is zero.
  <<: &masked
    source: "manual: npu_masked_causal_conv1d"
    chips: [950]
    feature: npu_masked_causal_conv1d
    generations: [aclnn]
    arguments: MaskedCausalConv
    dtypes: {input: floats, mask: bool}
    limits:
      input: {dtype: [halves]}
      weight: &three_taps {size: {dims: [0], min: 3, max: 3}}
  backward:
    input, weight: npu_masked_causal_conv1d_backward(grad, input, weight, mask=mask)
  sample: {call: "h(5, 2, 8), h(3, 8), mask=~mask(2, 5)", chip: "950"}

- schema: >-
    npu_masked_causal_conv1d_backward(Tensor grad_output, Tensor input, Tensor weight, *,
    Tensor? mask=None) -> (Tensor, Tensor)
  doc: The gradients of npu_masked_causal_conv1d's input and weight.
  <<: *masked
  sample: {call: "h(5, 2, 8), h(5, 2, 8), h(3, 8), mask=~mask(2, 5)", chip: "950"}

- schema: >-
    npu_fused_causal_conv1d(Tensor x, Tensor weight, Tensor(a!) conv_states, *,
    Tensor? query_start_loc=None, Tensor? cache_indices=None, Tensor? initial_state_mode=None,
    Tensor? bias=None, Tensor? num_accepted_tokens=None, str? activation="None",
    int? pad_slot_id=-1, int? run_mode=0, int? residual_connection=0, int? max_query_len=-1,
    Tensor? num_computed_tokens=None, Tensor? block_idx_first_scheduled_token=None,
    Tensor? block_idx_last_scheduled_token=None, Tensor? initial_state_idx=None,
    int? block_size=128, str? conv_mode="default") -> Tensor
  doc: >-
    A depthwise causal convolution of sequences whose earlier tokens are in lines of conv_states, which
    it updates. With the block indices it also stores the state at the end of each full block. In
    conv_mode "pangu", outputs whose window starts before the sequence are zero. Sequences whose line
    is pad_slot_id get zeros. As on the card, bias and activation have no effect.
  <<: &fused
    source: "manual: npu_fused_causal_conv1d"
    chips: [950]
    feature: npu_fused_causal_conv1d
    generations: [aclnn]
    format_aware: true
    arguments: FusedCausalConv
    dtypes:
      x: floats
      query_start_loc: int32
      cache_indices: int32
      num_accepted_tokens: int32
      num_computed_tokens: int32
      block_idx_first_scheduled_token: int32
      block_idx_last_scheduled_token: int32
      initial_state_idx: int32
    choices: {residual_connection: [0, 1]}
    limits:
      x: {dtype: [halves], size: {dims: [-1], min: 64, max: 16384, multiple_of: 16}}
      weight: *three_taps
    tuning_only: [initial_state_mode, bias, activation, run_mode, max_query_len]
  sample:
    call: >-
      h(5, 64), h(3, 64), h(4, 2, 64), query_start_loc=tensor([0, 4, 5], int32),
      cache_indices=tensor([[0, 1], [2, 3]], int32), num_computed_tokens=tensor([1, 0], int32),
      block_idx_first_scheduled_token=tensor([0, 0], int32), block_size=4,
      block_idx_last_scheduled_token=tensor([1, 0], int32), initial_state_idx=tensor([0, 0], int32)
    chip: "950"

- schema: >-
    npu_fused_causal_conv1d_v2(Tensor(a!) x, Tensor weight, Tensor(b!) conv_states, *,
    Tensor? query_start_loc=None, Tensor? cache_indices=None, Tensor? initial_state_mode=None,
    Tensor? bias=None, Tensor? num_accepted_tokens=None, str? activation="None",
    int? pad_slot_id=-1, int? run_mode=0, int? residual_connection=0, int? max_query_len=-1,
    Tensor? num_computed_tokens=None, Tensor? block_idx_first_scheduled_token=None,
    Tensor? block_idx_last_scheduled_token=None, Tensor? initial_state_idx=None,
    int? block_size=128, str? conv_mode="default") -> ()
  doc: The same, written over x. Sequences that are skipped keep their values.
  <<: *fused
  sample:
    call: h(2, 2, 64), h(3, 64), h(2, 3, 64), num_accepted_tokens=tensor([1, 2], int32)
    chip: "950"
