# Sparse attention, its indexers, and native sparse attention.

- name: sparse_flash_heads
  operators: [npu_sparse_flash_attention, npu_kv_quant_sparse_flash_attention]
  chips: [A2, A3]
  when: $query.size(-2) > 0 && ($query.size(-2) & ($query.size(-2) - 1)) != 0
  code: ERR00100
  says: the number of query heads must be a power of two
  evidence: manual
  source: "manual: npu_sparse_flash_attention"
  breaks: >-
    k = h(1, 16, 1, 512); torch_npu.npu_sparse_flash_attention(h(1, 1, 3, 512), k, k,
    tensor([[[[0]]]], int32), 0.04, attention_mode=2)
  keeps: &sparse >-
    k = h(1, 16, 1, 512); torch_npu.npu_sparse_flash_attention(h(1, 1, 1, 512), k, k,
    tensor([[[[0]]]], int32), 0.04, attention_mode=2)

- name: sparse_flash_block
  operators: [npu_sparse_flash_attention, npu_kv_quant_sparse_flash_attention]
  chips: [A2, A3]
  when: >-
    $sparse_block_size.integer() > 0 && (($sparse_block_size.integer() & ($sparse_block_size.integer() - 1))
    != 0 || ($block_table.given() && $key.size(1) % $sparse_block_size.integer() != 0))
  code: ERR00100
  says: sparse_block_size must be a power of two that divides the size of a page
  evidence: manual
  source: "manual: npu_sparse_flash_attention"
  breaks: >-
    k = h(1, 16, 1, 512); torch_npu.npu_sparse_flash_attention(h(1, 1, 1, 512), k, k,
    tensor([[[[0]]]], int32), 0.04, attention_mode=2, sparse_block_size=3)
  keeps: *sparse

- name: sparse_flash_sinks
  operators: [npu_sparse_flash_attention, npu_kv_quant_sparse_flash_attention]
  chips: [A2, A3]
  when: $sinks.given()
  code: ERR00100
  says: sinks are not supported
  evidence: manual
  source: "manual: npu_sparse_flash_attention"
  breaks: >-
    k = h(1, 16, 1, 512); torch_npu.npu_sparse_flash_attention(h(1, 1, 1, 512), k, k,
    tensor([[[[0]]]], int32), 0.04, attention_mode=2, sinks=f(1))
  keeps: *sparse

- name: sparse_flash_layouts
  operators: [npu_sparse_flash_attention, npu_kv_quant_sparse_flash_attention]
  when: $layout_kv.text != "PA_BSND" && $layout_kv.text != $layout_query.text
  code: ERR00100
  says: unless the cache is paged, layout_kv must be layout_query
  evidence: manual
  source: "manual: npu_sparse_flash_attention"
  breaks: >-
    k = h(16, 1, 512); torch_npu.npu_sparse_flash_attention(h(1, 1, 1, 512), k, k, tensor([[[[0]]]],
    int32), 0.04, attention_mode=2, layout_kv="TND", actual_seq_lengths_kv=tensor([16], int32))
  keeps: *sparse

- name: sparse_page_size
  operators: [npu_sparse_flash_attention, npu_kv_quant_sparse_flash_attention, npu_lightning_indexer,
              npu_quant_lightning_indexer]
  when: $block_table.given() && ($key.size(1) % 16 != 0 || $key.size(1) > 1024)
  code: ERR00100
  says: the size of a page must be a multiple of 16, and at most 1024
  evidence: manual
  source: "manual: npu_sparse_flash_attention, npu_lightning_indexer"
  breaks: >-
    k = h(1, 8, 1, 512); torch_npu.npu_sparse_flash_attention(h(1, 1, 1, 512), k, k,
    tensor([[[[0]]]], int32), 0.04, attention_mode=2, layout_kv="PA_BSND", block_table=tensor([[0]],
    int32), actual_seq_lengths_kv=tensor([8], int32))
  keeps: &paged >-
    k = h(1, 16, 1, 512); torch_npu.npu_sparse_flash_attention(h(1, 1, 1, 512), k, k,
    tensor([[[[0]]]], int32), 0.04, attention_mode=2, layout_kv="PA_BSND", block_table=tensor([[0]],
    int32), actual_seq_lengths_kv=tensor([8], int32))

- name: sparse_flash_paged_statistics
  operators: npu_sparse_flash_attention
  when: $block_table.given() && $return_softmax_lse.is_true()
  code: ERR00100
  says: return_softmax_lse is not supported with a paged cache
  evidence: manual
  source: "manual: npu_sparse_flash_attention"
  breaks: >-
    k = h(1, 16, 1, 512); torch_npu.npu_sparse_flash_attention(h(1, 1, 1, 512), k, k,
    tensor([[[[0]]]], int32), 0.04, attention_mode=2, layout_kv="PA_BSND", block_table=tensor([[0]],
    int32), actual_seq_lengths_kv=tensor([8], int32), return_softmax_lse=True)
  keeps: *paged

- name: indexer_heads
  operators: [npu_lightning_indexer, npu_quant_lightning_indexer]
  chips: [950]
  when: $query.size(-2) % 8 != 0 || ($query.size(-2) > 32 && $query.size(-2) != 64)
  code: ERR00100
  says: query must have 8, 16, 24, 32 or 64 heads
  evidence: manual
  source: "manual: npu_lightning_indexer"
  breaks: torch_npu.npu_lightning_indexer(h(1, 1, 4, 128), h(1, 16, 1, 128), h(1, 1, 4))
  keeps: &indexer torch_npu.npu_lightning_indexer(h(1, 1, 8, 128), h(1, 16, 1, 128), h(1, 1, 8))

- name: indexer_count
  operators: npu_lightning_indexer
  when: $sparse_count > 2048 && $sparse_count.integer() % 1024 != 0
  code: ERR00100
  says: above 2048, sparse_count must be a multiple of 1024
  evidence: manual
  source: "manual: npu_lightning_indexer"
  breaks: >-
    torch_npu.npu_lightning_indexer(h(1, 1, 8, 128), h(1, 16, 1, 128), h(1, 1, 8),
    sparse_count=2049)
  keeps: *indexer

- name: indexer_layouts
  operators: [npu_lightning_indexer, npu_quant_lightning_indexer]
  when: $layout_key.text != "PA_BSND" && $layout_key.text != $layout_query.text
  code: ERR00100
  says: unless the cache is paged, layout_key must be layout_query
  evidence: manual
  source: "manual: npu_lightning_indexer"
  breaks: >-
    torch_npu.npu_lightning_indexer(h(1, 1, 8, 128), h(16, 1, 128), h(1, 1, 8), layout_key="TND",
    actual_seq_lengths_key=tensor([16], int32))
  keeps: *indexer

- name: indexer_paged_values
  operators: npu_lightning_indexer
  when: $block_table.given() && $return_value.is_true()
  code: ERR00100
  says: return_value is not supported with a paged cache
  evidence: manual
  source: "manual: npu_lightning_indexer"
  breaks: >-
    torch_npu.npu_lightning_indexer(h(1, 1, 8, 128), h(1, 16, 1, 128), h(1, 1, 8),
    layout_key="PA_BSND", block_table=tensor([[0]], int32), actual_seq_lengths_key=tensor([8],
    int32), return_value=True)
  keeps: *indexer

- name: indexer_weights_dtype
  operators: npu_lightning_indexer
  when: $weights.is_not(kFloat32) && $weights.dtype != $query.dtype
  code: ERR00100
  says: weights must be float32 or have the dtype of query
  evidence: manual
  source: "manual: npu_lightning_indexer"
  breaks: >-
    torch_npu.npu_lightning_indexer(h(1, 1, 8, 128), h(1, 16, 1, 128), f(1, 1, 8, dtype=bfloat16))
  keeps: *indexer

- name: block_sparse_key_block
  operators: npu_block_sparse_attention
  when: $block_shape[1].integer() % 128 != 0
  code: ERR00100
  says: the second size of block_shape must be a multiple of 128
  evidence: manual
  source: "manual: npu_block_sparse_attention"
  breaks: >-
    q = h(1, 1, 2, 128); torch_npu.npu_block_sparse_attention(q, q, q, tensor([[[[1]]]], int8),
    [128, 64], q_input_layout="BNSD", kv_input_layout="BNSD")
  keeps: &blocks >-
    q = h(1, 1, 2, 128); torch_npu.npu_block_sparse_attention(q, q, q, tensor([[[[1]]]], int8),
    [128, 128], q_input_layout="BNSD", kv_input_layout="BNSD")

- name: block_sparse_bfloat16_precision
  operators: npu_block_sparse_attention
  when: $query.is(kBrainFloat16) && $inner_precise != 0
  code: ERR00100
  says: in bfloat16, inner_precise must be 0
  evidence: manual
  source: "manual: npu_block_sparse_attention"
  breaks: >-
    q = f(1, 1, 2, 128, dtype=bfloat16); torch_npu.npu_block_sparse_attention(q, q, q,
    tensor([[[[1]]]], int8), [128, 128], q_input_layout="BNSD", kv_input_layout="BNSD")
  keeps: >-
    q = f(1, 1, 2, 128, dtype=bfloat16); torch_npu.npu_block_sparse_attention(q, q, q,
    tensor([[[[1]]]], int8), [128, 128], q_input_layout="BNSD", kv_input_layout="BNSD",
    inner_precise=0)

- name: block_sparse_sides_agree
  operators: npu_block_sparse_attention
  when: >-
    $q_input_layout.text != $kv_input_layout.text || $actual_seq_lengths.given() !=
    $actual_seq_lengths_kv.given()
  code: ERR00100
  says: queries and keys must have one layout, and both or neither must have lengths
  evidence: manual
  source: "manual: npu_block_sparse_attention"
  breaks: >-
    q = h(1, 1, 2, 128); torch_npu.npu_block_sparse_attention(q, q, q, tensor([[[[1]]]], int8),
    [128, 128], q_input_layout="BNSD", kv_input_layout="BNSD", actual_seq_lengths=[2])
  keeps: *blocks

- name: block_sparse_lse_lost
  operators: npu_block_sparse_attention
  when: $query.requires_grad && $softmax_lse_flag.integer() != 1
  kind: defect
  says: without softmax_lse_flag=1 the card leaves softmax_lse unset, though its gradient reads it
  fix: Pass softmax_lse_flag=1 in training.
  evidence: manual
  source: "manual: npu_block_sparse_attention"
  breaks: >-
    q = h(1, 1, 2, 128).requires_grad_(); torch_npu.npu_block_sparse_attention(q, q, q,
    tensor([[[[1]]]], int8), [128, 128], q_input_layout="BNSD", kv_input_layout="BNSD")
  keeps: *blocks

- name: floyd_head_size
  operators: npu_fused_floyd_attention
  when: $query_ik.size(-1) != 32 && $query_ik.size(-1) != 64 && $query_ik.size(-1) != 128
  code: ERR00100
  says: the head size must be 32, 64 or 128
  evidence: manual
  source: "manual: npu_fused_floyd_attention"
  breaks: >-
    a, b = h(1, 1, 16, 128, 4), h(1, 1, 128, 128, 4); torch_npu.npu_fused_floyd_attention(a, a, a,
    b, b)
  keeps: >-
    a, b = h(1, 1, 16, 128, 32), h(1, 1, 128, 128, 32); torch_npu.npu_fused_floyd_attention(a, a, a,
    b, b)

- name: nsa_windows_touch
  operators: [npu_nsa_compress, npu_nsa_compress_infer]
  when: $compress_stride > $compress_block_size
  code: ERR00100
  says: compress_stride must be at most compress_block_size
  evidence: manual
  source: "docstring: npu_nsa_compress"
  breaks: torch_npu.npu_nsa_compress(h(32, 1, 16), h(16, 1), 16, 32, actual_seq_len=[32])
  keeps: torch_npu.npu_nsa_compress(h(32, 1, 16), h(16, 1), 16, 16, actual_seq_len=[32])

- name: nsa_decoding_heads
  operators: npu_nsa_select_attention_infer
  when: >-
    $head_num > 16 * $key_value_head_num || $key.size(-1) != 192 * ($key.dim() == 4 ? 1.0 :
    $key_value_head_num.number) || $value.size(-1) != 128 * ($value.dim() == 4 ? 1.0 :
    $key_value_head_num.number)
  code: ERR00100
  says: the head size must be 192 for key and 128 for value, and at most 16 heads may share them
  evidence: manual
  source: "docstring: npu_nsa_select_attention_infer"
  breaks: >-
    torch_npu.npu_nsa_select_attention_infer(h(1, 1, 1, 128), h(1, 64, 1, 128), h(1, 64, 1, 128),
    tensor([[[0]]], int32), 0.1, 1, 1, 64, 1, 64, block_table=tensor([[0]], int32),
    actual_seq_kvlen=[64])
  keeps: >-
    torch_npu.npu_nsa_select_attention_infer(h(1, 1, 1, 192), h(1, 64, 1, 192), h(1, 64, 1, 128),
    tensor([[[0]]], int32), 0.1, 1, 1, 64, 1, 64, block_table=tensor([[0]], int32),
    actual_seq_kvlen=[64])
