# npu_fusion_attention, and what it shares with attention for inference. Rules without a condition
# are applied in ops/npu/fusion_attention/ and ops/framework/attention/.

- name: attention_one_dtype
  <<: &all_attention
    operators: [npu_fusion_attention, npu_prompt_flash_attention, npu_incre_flash_attention,
                npu_fused_infer_attention_score, npu_fused_infer_attention_score_v2]
    code: ERR00100
    evidence: manual
    source: "manual: npu_fusion_attention, npu_fused_infer_attention_score"
  says: the float inputs must have the dtype of query
  fix: Cast them to it.
  breaks: torch_npu.npu_fusion_attention(h(1, 4, 16), f(1, 4, 16), h(1, 4, 16), 1, "BSH")
  keeps: &plain q = h(1, 4, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "BSH")

- name: attention_empty_band
  <<: *all_attention
  says: the band of tokens before and after a query must not be empty
  breaks: >-
    q = h(1, 4, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "BSH", atten_mask=mask(4, 4),
    pre_tockens=1, next_tockens=-2)
  keeps: >-
    q = h(1, 4, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "BSH", atten_mask=mask(4, 4),
    pre_tockens=2, next_tockens=-2)

- name: attention_square_mask_shape
  <<: *all_attention
  says: >-
    in sparse_mode 2, 3, 4, 7 and 8 atten_mask must have shape [2048, 2048], and in mode 6
    [3072, 2048]
  fix: &square Pass torch.ones(2048, 2048, dtype=torch.bool).triu(1), whatever the lengths.
  breaks: >-
    q = h(1, 4, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "BSH", atten_mask=mask(4, 4),
    sparse_mode=3)
  keeps: &causal >-
    q = h(1, 4, 16); m = torch.ones(2048, 2048, dtype=torch.bool).triu(1).npu();
    torch_npu.npu_fusion_attention(q, q, q, 1, "BSH", atten_mask=m, sparse_mode=3)

# The manual demands the pattern, but not what the card does with another.
- name: attention_square_mask_pattern
  <<: *all_attention
  says: a compressed atten_mask should hold its sparse_mode's fixed pattern, which Foothill follows
  fix: *square
  evidence: inferred
  breaks: >-
    q = h(1, 4, 16); m = torch.zeros(2048, 2048, dtype=torch.bool).npu();
    torch_npu.npu_fusion_attention(q, q, q, 1, "BSH", atten_mask=m, sparse_mode=3)
  keeps: *causal

- name: fusion_attention_head_size
  <<: &training
    operators: [npu_fusion_attention, npu_fusion_attention_grad, npu_fusion_attention_v2,
                npu_fusion_attention_grad_v2, npu_fusion_attention_v3, npu_fusion_attention_grad_v3]
    code: ERR00100
    evidence: manual
    source: "manual: npu_fusion_attention"
  says: the head size may be at most 768, and that of value no larger than that of key
  breaks: q = h(1, 2, 769); torch_npu.npu_fusion_attention(q, q, q, 1, "BSH")
  keeps: q = h(1, 2, 768); torch_npu.npu_fusion_attention(q, q, q, 1, "BSH")

- name: fusion_attention_sizes
  <<: *training
  says: >-
    a call takes at most 1048576 queries or keys, and 2097152 sequences, or 2048 in layout TND, or
    32 with prefix
  fix: Split the batch or the sequence.
  breaks: >-
    q = h(2049, 1, 16); ends = list(range(1, 2050));
    torch_npu.npu_fusion_attention(q, q, q, 1, "TND", actual_seq_qlen=ends, actual_seq_kvlen=ends)
  keeps: >-
    q = h(1024, 1, 16); ends = list(range(1, 1025));
    torch_npu.npu_fusion_attention(q, q, q, 1, "TND", actual_seq_qlen=ends, actual_seq_kvlen=ends)

- name: fusion_attention_mask_shape
  <<: *training
  says: atten_mask must have shape [Sq, Skv], [1, 1, Sq, Skv], [B, 1, Sq, Skv] or [B, N, Sq, Skv]
  fix: Expand the mask to [B, 1, Sq, Skv].
  evidence: card
  source: https://github.com/vllm-project/vllm-ascend/issues/6573
  breaks: >-
    q = h(2, 4, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "BSH", atten_mask=mask(2, 1, 1, 4))
  keeps: >-
    q = h(2, 4, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "BSH", atten_mask=mask(2, 1, 4, 4))

- name: fusion_attention_special_mask_shape
  <<: *training
  says: >-
    atten_mask must have shape [Sq, Skv] for the longest sequences in layout TND, and
    [B, 1 or N, Sq, Skv] in sparse_mode 5
  breaks: >-
    q = h(4, 1, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "TND",
    atten_mask=mask(4, 4).triu(1), actual_seq_qlen=[2, 4], actual_seq_kvlen=[2, 4])
  keeps: &packed >-
    q = h(4, 1, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "TND",
    atten_mask=mask(2, 2).triu(1), actual_seq_qlen=[2, 4], actual_seq_kvlen=[2, 4])

- name: fusion_attention_masked_row
  <<: *training
  says: in layout TND, atten_mask must leave every query a key
  fix: Drop the padding from the sequences, or set inner_precise=2.
  breaks: >-
    q = h(4, 1, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "TND",
    atten_mask=mask(2, 2).fill_(True), actual_seq_qlen=[2, 4], actual_seq_kvlen=[2, 4])
  keeps: *packed

- name: fusion_attention_split_band
  <<: *training
  says: in sparse_mode 7 and 8, pre_tockens must reach every key of the sequence that has the band
  breaks: >-
    q = h(4, 1, 16); m = torch.ones(2048, 2048, dtype=torch.bool).triu(1).npu();
    torch_npu.npu_fusion_attention(q, q, q, 1, "TND", atten_mask=m, sparse_mode=7, pre_tockens=3,
    next_tockens=0, actual_seq_qlen=[4], actual_seq_kvlen=[4])
  keeps: >-
    q = h(4, 1, 16); m = torch.ones(2048, 2048, dtype=torch.bool).triu(1).npu();
    torch_npu.npu_fusion_attention(q, q, q, 1, "TND", atten_mask=m, sparse_mode=7, pre_tockens=4,
    next_tockens=0, actual_seq_qlen=[4], actual_seq_kvlen=[4])

- name: fusion_attention_short_prefix
  <<: *training
  says: a prefix must cover the keys that a sequence has beyond its number of queries
  breaks: >-
    k = h(1, 5, 16); torch_npu.npu_fusion_attention(h(1, 3, 16), k, k, 1, "BSH",
    atten_mask=mask(1, 1, 3, 5), sparse_mode=5, prefix=[1])
  keeps: >-
    k = h(1, 5, 16); torch_npu.npu_fusion_attention(h(1, 3, 16), k, k, 1, "BSH",
    atten_mask=mask(1, 1, 3, 5), sparse_mode=5, prefix=[2])

- name: fusion_attention_pse_use
  <<: *training
  says: pse is not supported in sparse_mode 7 and 8, or with an empty sequence
  breaks: >-
    q = h(4, 1, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "TND", pse=h(2, 1, 4, 4),
    actual_seq_qlen=[0, 4], actual_seq_kvlen=[0, 4])
  keeps: >-
    q = h(4, 1, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "TND", actual_seq_qlen=[0, 4],
    actual_seq_kvlen=[0, 4])

- name: fusion_attention_pse_row
  <<: *training
  says: a pse of one row must have shape [B, N, 1, Skv]
  breaks: q = h(2, 4, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "BSH", pse=h(1, 1, 1, 4))
  keeps: q = h(2, 4, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "BSH", pse=h(2, 1, 1, 4))

- name: fusion_attention_lengths_outside_tnd
  <<: *training
  says: >-
    actual_seq_qlen and actual_seq_kvlen select the kernel for layout TND, which may refuse other
    layouts; Foothill ignores them there
  fix: Leave them out, or pack the sequences.
  evidence: inferred
  source: FlashAttentionKernelNpuOpApi.cpp
  breaks: >-
    q = h(1, 4, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "BSH", actual_seq_qlen=[4],
    actual_seq_kvlen=[4])
  keeps: *plain

- name: fusion_attention_spare_tokens
  <<: *training
  says: in layout TND, tokens beyond the last sequence may be refused unless the lengths end in 0
  fix: Slice them off, or append 0 to actual_seq_qlen and actual_seq_kvlen.
  evidence: inferred
  source: "vllm-ascend: attention_v1.py"
  breaks: >-
    q = h(4, 1, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "TND", actual_seq_qlen=[3],
    actual_seq_kvlen=[3])
  keeps: >-
    q = h(4, 1, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "TND", actual_seq_qlen=[3, 0],
    actual_seq_kvlen=[3, 0])

- name: fusion_attention_lower_case_tnd
  <<: &front_end
    operators: npu_fusion_attention
    evidence: source
    source: FlashAttentionKernelNpuOpApi.cpp
  operators: [npu_fusion_attention, npu_fusion_attention_v2, npu_fusion_attention_v3.default]
  when: $input_layout.text == "tnd" && ($sparse_mode > 6 || $softmax_layout.text == "TND")
  says: with sparse_mode 7 or 8 or a softmax_layout, the layout TND must be spelt in capitals
  code: ERR01001
  breaks: >-
    q = h(4, 1, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "tnd", softmax_layout="TND",
    actual_seq_qlen=[4], actual_seq_kvlen=[4])
  keeps: >-
    q = h(4, 1, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "TND", softmax_layout="TND",
    actual_seq_qlen=[4], actual_seq_kvlen=[4])

- name: fusion_attention_sink_dropped
  <<: *front_end
  chips: [950]
  when: $sink.given()
  kind: defect
  says: the card leaves sink out of the forward pass, though its gradient uses it
  fix: Rescale the output by hand, from softmax_max and softmax_sum.
  breaks: q = h(1, 4, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "BSH", sink=f(1))
  keeps: *plain

- name: fusion_attention_seed_replaced
  <<: *front_end
  when: $keep_prob < 1 && $seed != 0 && !$dropout_mask.given()
  kind: defect
  says: the card ignores seed and offset, and takes dropout's from the device's generator
  fix: Seed the generator, and give the gradient the seed and offset that are returned.
  breaks: q = h(1, 4, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "BSH", keep_prob=0.5, seed=7)
  keeps: &dropping >-
    q = h(1, 4, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "BSH", keep_prob=0.5)

- name: fusion_attention_dropout_mask_lost
  <<: *front_end
  operators: [npu_fusion_attention, npu_fusion_attention_v2]
  when: $keep_prob < 1 && $seed == 0 && $dropout_mask.given() && $query.requires_grad
  kind: defect
  says: the card's gradient does not see dropout_mask, but draws another from seed and offset
  fix: Leave dropout_mask out, or call npu_fusion_attention_grad with the seed, offset and numels that made the mask.
  breaks: >-
    q = h(1, 8, 16).requires_grad_(); torch_npu.npu_fusion_attention(q, q, q, 1, "BSH",
    keep_prob=0.5, dropout_mask=codes(16, dtype=uint8))
  keeps: *dropping

- name: fusion_attention_sync
  <<: *front_end
  operators: [npu_fusion_attention, npu_fusion_attention_grad, npu_fusion_attention_v2,
              npu_fusion_attention_grad_v2, npu_fusion_attention_v3, npu_fusion_attention_grad_v3]
  chips: [910A, 310P, A2, 310B, A3]
  when: >-
    $sync.is_true() && $gen_mask_parallel.is_true() && $keep_prob < 1 && !$dropout_mask.given()
  kind: sync
  says: with sync=True, the host waits for the stream when dropout's mask is drawn
  fix: Leave sync False.
  breaks: >-
    q = h(1, 4, 16); torch_npu.npu_fusion_attention(q, q, q, 1, "BSH", keep_prob=0.5, sync=True)
  keeps: *dropping

- name: fusion_attention_dropout_count_unset
  operators: [npu_fusion_attention, npu_fusion_attention_v2]
  chips: [A2, A3]
  when: >-
    $keep_prob < 1 && $seed != 0 && $dropout_mask.given() && $query.requires_grad &&
    $input_layout.text != "TND" && $input_layout.text != "tnd"
  kind: defect
  says: with dropout_mask outside layout TND, the card never sets the count of scores from which its gradient redraws the mask
  fix: Leave dropout_mask out, or call npu_fusion_attention_grad with the right numels.
  evidence: source
  source: FlashAttentionKernelNpuOpApi.cpp
  breaks: >-
    q = h(1, 8, 16).requires_grad_(); torch_npu.npu_fusion_attention(q, q, q, 1, "BSH",
    keep_prob=0.5, dropout_mask=codes(16, dtype=uint8), seed=7)
  keeps: >-
    q = h(1, 8, 16).requires_grad_(); torch_npu.npu_fusion_attention(q, q, q, 1, "BSH",
    keep_prob=0.5)

- name: fusion_attention_rope_layout
  <<: &second_version
    operators: npu_fusion_attention_v2
    chips: [A2, A3]
    evidence: source
    source: FlashAttentionV2KernelNpuOpApi.cpp
  operators: [npu_fusion_attention_v2, npu_fusion_attention_grad_v2]
  says: query_rope and key_rope need layout TND
  code: ERR01001
  breaks: >-
    q = h(1, 4, 16); torch_npu.npu_fusion_attention_v2(q, q, q, 1, "BSH", query_rope=q, key_rope=q)
  keeps: &packed_v2 >-
    q = h(4, 1, 16); torch_npu.npu_fusion_attention_v2(q, q, q, 1, "TND", query_rope=q, key_rope=q,
    actual_seq_qlen=[4], actual_seq_kvlen=[4])

- name: fusion_attention_v2_seed_replaced
  <<: *second_version
  when: $keep_prob < 1 && $seed != 0 && !$dropout_mask.given()
  kind: defect
  says: the card ignores seed and offset, and takes dropout's from the device's generator
  fix: Seed the generator, and give the gradient the seed and offset that are returned.
  breaks: >-
    q = h(1, 4, 16); torch_npu.npu_fusion_attention_v2(q, q, q, 1, "BSH", keep_prob=0.5, seed=7)
  keeps: *packed_v2

- name: fusion_attention_v2_softmax_layout_lost
  <<: *second_version
  when: $softmax_layout.text == "TND" && !$sink.given()
  kind: defect
  says: without sink, the card ignores softmax_layout, and orders the statistics head by head
  fix: Leave softmax_layout out, or use npu_fusion_attention.
  breaks: >-
    q = h(4, 1, 16); torch_npu.npu_fusion_attention_v2(q, q, q, 1, "TND", softmax_layout="TND",
    actual_seq_qlen=[4], actual_seq_kvlen=[4])
  keeps: *packed_v2

- name: fusion_attention_root_alibi
  operators: [npu_fusion_attention_v2, npu_fusion_attention_grad_v2]
  says: >-
    pse_type 3 is described only as the square root of ALiBi; Foothill takes the root of the
    distance, and not of the slope
  fix: Compare one result with a card's, or pass the bias itself with pse_type 0.
  code: ERR00100
  evidence: inferred
  source: "MindSpeed: docs/ops/fusion_attention.md"
  breaks: >-
    q = h(1, 4, 16); torch_npu.npu_fusion_attention_v2(q, q, q, 1, "BSH", pse=f(1), pse_type=3)
  keeps: >-
    q = h(1, 4, 16); torch_npu.npu_fusion_attention_v2(q, q, q, 1, "BSH", pse=f(1), pse_type=2)

- name: fusion_attention_lengths_on_device
  <<: &third_version
    operators: [npu_fusion_attention_v3, npu_fusion_attention_grad_v3]
    code: ERR01001
    evidence: source
    source: FlashAttentionKernelNpuOpApi.cpp
  says: actual_seq_qlen and actual_seq_kvlen must be on the CPU
  breaks: >-
    q = h(4, 1, 16); n = tensor([4]);
    torch_npu.npu_fusion_attention_v3(q, q, q, 1, "TND", actual_seq_qlen=n, actual_seq_kvlen=n)
  keeps: >-
    q = h(4, 1, 16); n = torch.tensor([4]);
    torch_npu.npu_fusion_attention_v3(q, q, q, 1, "TND", actual_seq_qlen=n, actual_seq_kvlen=n)

- name: fusion_attention_out_layout
  <<: *third_version
  operators: [npu_fusion_attention_v3.out, npu_fusion_attention_grad_v3.out,
              _npu_fusion_attention_v3_get_max_workspace,
              _npu_fusion_attention_grad_v3_get_max_workspace]
  when: $input_layout.text != "TND" && $input_layout.text != "tnd"
  says: the out forms and their workspaces take only layout TND
  fix: With auto_dispatch_capture, use TND or BNSD.
  breaks: >-
    q = h(1, 4, 16); torch_npu._npu_fusion_attention_v3_get_max_workspace(q, q, q, 1, "BSH")
  keeps: &workspace >-
    q = h(4, 1, 16); n = torch.tensor([4]); torch_npu._npu_fusion_attention_v3_get_max_workspace(
    q, q, q, 1, "TND", actual_seq_qlen=n, actual_seq_kvlen=n)

- name: fusion_attention_out_sink
  <<: *third_version
  operators: npu_fusion_attention_v3.out
  when: $sink.given()
  says: the out form takes no sink
  breaks: >-
    q = h(4, 1, 16); n = torch.tensor([4]); out = [h(0), f(0), f(0), h(0), tensor([0]), tensor([0])];
    torch_npu.npu_fusion_attention_v3.out(q, q, q, 1, "TND", actual_seq_qlen=n, actual_seq_kvlen=n,
    sink=f(1), out=out)
  keeps: *workspace

- name: quant_fusion_attention_needs_hifloat8
  operators: npu_quant_fusion_attention
  chips: [950]
  when: $query_dtype.integer() != 290
  says: query_dtype must be provided and shall only be set to hifloat8
  code: ERR01001
  evidence: source
  source: FlashAttentionV2KernelNpuOpApi.cpp
  breaks: >-
    q = f(1, 2, 1, 8, dtype=float8_e4m3fn); s = positive(1, 1, 1, 1);
    torch_npu.npu_quant_fusion_attention(q, q, q, 1, "BSND", d_scale_q=s, d_scale_k=s, d_scale_v=s)
  keeps: >-
    q = codes(1, 2, 1, 8, dtype=uint8); s = positive(1, 1, 1, 1); torch_npu.npu_quant_fusion_attention(
    q, q, q, 1, "BSND", d_scale_q=s, d_scale_k=s, d_scale_v=s, query_dtype=torch_npu.hifloat8)
