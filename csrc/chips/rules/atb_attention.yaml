# ATB's attentions, and the merging of attentions. All are applied by the operators.

- name: atb_attention_one_dtype
  <<: &atb
    operators: [_npu_paged_attention, _npu_paged_attention_v2, _npu_paged_attention_splitfuse,
                _npu_paged_attention_splitfuse_v2, _npu_flash_attention, _npu_flash_attention_v2,
                _npu_flash_attention_v3, _npu_flash_attention_unpad, _npu_flash_attention_unpad_v2]
    code: ERR00100
    evidence: manual
    source: _atb_api_docs.py
  says: the inputs and the output of ATB's attention must have one dtype
  breaks: >-
    q = h(4, 1, 16); torch_npu._npu_flash_attention_unpad(q, q, q.float(), torch.tensor([4],
    dtype=int32), 1.0, 1, 1, q.clone())
  keeps: >-
    q = h(4, 1, 16); torch_npu._npu_flash_attention_unpad(q, q, q, torch.tensor([4], dtype=int32),
    1.0, 1, 1, q.clone())

- name: atb_attention_strided_output
  <<: *atb
  code: none
  evidence: source
  source: AtbCommon.cpp
  says: the output of ATB's attention must be contiguous
  breaks: >-
    q = h(4, 1, 16); torch_npu._npu_flash_attention_unpad(q, q, q, torch.tensor([4], dtype=int32),
    1.0, 1, 1, h(4, 1, 32)[..., :16])
  keeps: >-
    q = h(4, 1, 16); torch_npu._npu_flash_attention_unpad(q, q, q, torch.tensor([4], dtype=int32),
    1.0, 1, 1, q.clone())

- name: atb_attention_device_lengths
  <<: *atb
  chips: [A2, A3]
  evidence: inferred
  source: vllm-ascend, attention/attention_v1.py
  says: ATB reads lengths on the host, and may refuse them on the device
  fix: Pass them as a CPU tensor.
  breaks: >-
    q = h(4, 1, 16); torch_npu._npu_flash_attention_unpad(q, q, q, tensor([4], int32), 1.0, 1, 1,
    q.clone())
  keeps: >-
    q = h(4, 1, 16); torch_npu._npu_flash_attention_unpad(q, q, q, torch.tensor([4], dtype=int32),
    1.0, 1, 1, q.clone())

- name: atb_attention_head_size
  <<: *atb
  chips: [A2, A3]
  says: ATB's attention takes head sizes of at most 576
  breaks: >-
    q = h(4, 1, 592); torch_npu._npu_flash_attention_unpad(q, q, q, torch.tensor([4], dtype=int32),
    1.0, 1, 1, q.clone())
  keeps: >-
    q = h(4, 1, 576); torch_npu._npu_flash_attention_unpad(q, q, q, torch.tensor([4], dtype=int32),
    1.0, 1, 1, q.clone())

- name: atb_attention_early_head_size
  <<: &early
    <<: *atb
    chips: [910A, 310P]
  says: key and value must have one head size, which is a multiple of 16 and at most 256
  fix: Pad the heads with zeros.
  breaks: >-
    q = h(4, 1, 24); torch_npu._npu_flash_attention_unpad(q, q, q, torch.tensor([4], dtype=int32),
    1.0, 1, 1, q.clone())
  keeps: >-
    q = h(4, 1, 32); torch_npu._npu_flash_attention_unpad(q, q, q, torch.tensor([4], dtype=int32),
    1.0, 1, 1, q.clone())

- name: atb_attention_early_batch
  <<: *early
  says: a call takes at most 2000 prompts, or 2048 sequences in a paged cache
  breaks: >-
    q = h(2001, 1, 16); torch_npu._npu_flash_attention_unpad(q, q, q, torch.ones(2001, dtype=int32),
    1.0, 1, 1, q.clone())
  keeps: >-
    q = h(2000, 1, 16); torch_npu._npu_flash_attention_unpad(q, q, q, torch.ones(2000, dtype=int32),
    1.0, 1, 1, q.clone())

- name: atb_attention_block_size
  <<: &paged
    <<: *atb
    operators: [_npu_paged_attention, _npu_paged_attention_v2, _npu_paged_attention_splitfuse,
                _npu_paged_attention_splitfuse_v2]
  says: >-
    a block of the cache must hold a multiple of 16 tokens, at most 256, or 128 for head sizes above
    256
  breaks: >-
    k = h(1, 24, 1, 16); torch_npu._npu_paged_attention(h(1, 1, 16), k, k, 1, 1, 1.0, tensor([[0]],
    int32), torch.tensor([4], dtype=int32), h(1, 1, 16))
  keeps: >-
    k = h(1, 32, 1, 16); torch_npu._npu_paged_attention(h(1, 1, 16), k, k, 1, 1, 1.0, tensor([[0]],
    int32), torch.tensor([4], dtype=int32), h(1, 1, 16))

- name: atb_attention_early_block_area
  <<: *paged
  chips: [910A, 310P]
  says: the block size times the head size may be at most 16384
  fix: Use smaller blocks.
  breaks: >-
    k = torch_npu.npu_format_cast(h(1, 16, 128, 16), 29); torch_npu._npu_paged_attention(h(1, 1,
    256), k, k, 1, 1, 1.0, tensor([[0]], int32), torch.tensor([4], dtype=int32), h(1, 1, 256))
  keeps: >-
    k = torch_npu.npu_format_cast(h(1, 16, 64, 16), 29); torch_npu._npu_paged_attention(h(1, 1,
    256), k, k, 1, 1, 1.0, tensor([[0]], int32), torch.tensor([4], dtype=int32), h(1, 1, 256))

- name: atb_attention_block_area
  <<: *atb
  operators: [_npu_paged_attention_splitfuse, _npu_paged_attention_splitfuse_v2,
              _npu_paged_attention_quant]
  chips: [A2, A3]
  says: >-
    with several queries or int8, key and value need one head size of at most 256, which times the
    block size is at most 16384
  breaks: >-
    k = h(1, 128, 1, 256); n = torch.tensor([1], dtype=int32);
    torch_npu._npu_paged_attention_splitfuse(h(1, 1, 256), k, k, tensor([[0]], int32), n, h(1, 1),
    n, 1, 1, 1.0, h(1, 1, 256))
  keeps: >-
    k = h(1, 128, 1, 128); n = torch.tensor([1], dtype=int32);
    torch_npu._npu_paged_attention_splitfuse(h(1, 1, 128), k, k, tensor([[0]], int32), n, h(1, 1),
    n, 1, 1, 1.0, h(1, 1, 128))

- name: atb_attention_fractal_cache
  <<: *paged
  chips: [910A, 310P]
  says: >-
    a paged cache must have shape [blocks, heads * head size / 16, block_size, 16], in FRACTAL_NZ
  fix: Make it with torch_npu.empty_with_format(..., acl_format=29).
  breaks: >-
    k = h(1, 16, 1, 16); torch_npu._npu_paged_attention(h(1, 1, 16), k, k, 1, 1, 1.0, tensor([[0]],
    int32), torch.tensor([4], dtype=int32), h(1, 1, 16))
  keeps: >-
    k = torch_npu.npu_format_cast(h(1, 1, 16, 16), 29); torch_npu._npu_paged_attention(h(1, 1, 16),
    k, k, 1, 1, 1.0, tensor([[0]], int32), torch.tensor([4], dtype=int32), h(1, 1, 16))

- name: atb_attention_plain_cache
  <<: *paged
  chips: [A2, A3]
  says: a paged cache must have shape [blocks, block_size, heads, head size]
  breaks: >-
    k = h(1, 1, 16, 16); torch_npu._npu_paged_attention(h(1, 1, 16), k, k, 1, 1, 1.0, tensor([[0]],
    int32), torch.tensor([4], dtype=int32), h(1, 1, 16))
  keeps: >-
    k = h(1, 16, 1, 16); torch_npu._npu_paged_attention(h(1, 1, 16), k, k, 1, 1, 1.0, tensor([[0]],
    int32), torch.tensor([4], dtype=int32), h(1, 1, 16))

- name: atb_attention_unwired_mask
  <<: *atb
  operators: _npu_flash_attention_v2
  evidence: source
  source: SelfAttentionAtbV2.cpp
  says: with mask_type 0 or 3, the kernel is given no tensors
  fix: Use _npu_flash_attention_unpad or _npu_flash_attention_v3.
  breaks: >-
    q = h(4, 1, 16); torch_npu.atb._npu_flash_attention_v2(q, q, q, [4], mask=None, slopes=f(1),
    mask_type=0, num_heads=1, out=q.clone())
  keeps: >-
    q = h(4, 1, 16); torch_npu.atb._npu_flash_attention_v2(q, q, q, [4], mask=h(4, 4), slopes=f(1),
    mask_type=1, num_heads=1, out=q.clone())

- name: atb_attention_alibi_shape
  <<: *atb
  operators: [_npu_flash_attention_v2, _npu_flash_attention_prefix_v2]
  says: >-
    a compressed ALiBi mask must have shape [256, 256] or [heads, tokens, 128], and needs a head
    size of at most 128
  breaks: >-
    q = h(4, 1, 16); torch_npu.atb._npu_flash_attention_v2(q, q, q, [4], mask=h(128, 64),
    slopes=f(1), mask_type=4, num_heads=1, out=q.clone())
  keeps: >-
    q = h(4, 1, 16); torch_npu.atb._npu_flash_attention_v2(q, q, q, [4], mask=h(256, 256),
    slopes=f(1), mask_type=4, num_heads=1, out=q.clone())

- name: atb_attention_mask_sign
  <<: *atb
  operators: [_npu_flash_attention, _npu_flash_attention_v2]
  chips: [A2, A3]
  evidence: inferred
  source: test_atb_ring_mla.py
  says: >-
    the card multiplies a bfloat16 mask by a large negative number, so negative values may give NaN
  fix: Put 1 where a key is hidden.
  breaks: >-
    q = f(4, 1, 16, dtype=bfloat16); torch_npu._npu_flash_attention(q, q, q, q.new_full([4, 4],
    -10000).triu(1), torch.tensor([4], dtype=int32), 1.0, 1, 1, q.clone())
  keeps: >-
    q = f(4, 1, 16, dtype=bfloat16); torch_npu._npu_flash_attention(q, q, q, q.new_full([4, 4],
    1).triu(1), torch.tensor([4], dtype=int32), 1.0, 1, 1, q.clone())

- name: atb_attention_mask_pattern
  <<: *atb
  operators: [_npu_flash_attention_v3, _npu_flash_attention_qlens, _npu_flash_attention_prefix_v2,
              _npu_paged_attention_splitfuse_v2, npu_ring_mla]
  evidence: inferred
  source: SelfAttentionAtbV3.cpp
  says: >-
    the card takes a compressed mask to be nonzero exactly above its diagonal, and may give other
    results for any other
  breaks: >-
    q = h(4, 1, 16); torch_npu._npu_flash_attention_v3(q, q, q, h(16, 16) * 0, torch.tensor([4],
    dtype=int32), 1.0, 1, 1, out=q.clone())
  keeps: >-
    q = h(4, 1, 16); torch_npu._npu_flash_attention_v3(q, q, q, h(16, 16).triu(1), torch.tensor([4],
    dtype=int32), 1.0, 1, 1, out=q.clone())

- name: atb_attention_prefix_length
  <<: *atb
  operators: [_npu_flash_attention_qlens, _npu_flash_attention_prefix_v2,
              npu_self_attention_prefix_encoder]
  says: the keys before a sequence's first query must number a multiple of 128
  breaks: >-
    k = h(1, 128, 1, 16); torch_npu.atb.npu_self_attention_prefix_encoder(h(2, 1, 16), k, k,
    tensor([[0, 0]], int32), [2], [129], 1, 1.0, 1)
  keeps: >-
    k = h(1, 128, 1, 16); torch_npu.atb.npu_self_attention_prefix_encoder(h(2, 1, 16), k, k,
    tensor([[0, 0]], int32), [2], [130], 1, 1.0, 1)

- name: atb_attention_prefix_cache
  <<: *atb
  operators: [_npu_flash_attention_qlens, _npu_flash_attention_prefix_v2]
  says: >-
    after a prefix, both caches need blocks of 128 and one head size, which is a multiple of 16 and
    at most 128
  breaks: >-
    k = h(1, 64, 1, 16); torch_npu.atb._npu_flash_attention_prefix_v2(h(2, 1, 16), k, k,
    tensor([[0]], int32), h(128, 128).triu(1), [2], [2], num_heads=1, out=h(2, 1, 16))
  keeps: >-
    k = h(1, 128, 1, 16); torch_npu.atb._npu_flash_attention_prefix_v2(h(2, 1, 16), k, k,
    tensor([[0]], int32), h(128, 128).triu(1), [2], [2], num_heads=1, out=h(2, 1, 16))

- name: atb_latent_attention_sizes
  <<: *atb
  operators: npu_multi_head_latent_attention
  says: >-
    latent attention takes at most 8192 sequences in blocks of at most 128, and in int8 not 128
    heads
  breaks: >-
    torch_npu.atb.npu_multi_head_latent_attention(h(1, 1, 512), h(1, 1, 64), h(1, 256, 1, 512), h(1,
    256, 1, 64), tensor([[0]], int32), [4], 1, 1.0, 1)
  keeps: >-
    torch_npu.atb.npu_multi_head_latent_attention(h(1, 1, 512), h(1, 1, 64), h(1, 128, 1, 512), h(1,
    128, 1, 64), tensor([[0]], int32), [4], 1, 1.0, 1)

- name: atb_ring_lengths_on_cpu
  <<: &ring
    <<: *atb
    operators: npu_ring_mla
  code: none
  evidence: source
  source: RingMlaAtb.cpp
  says: seqlen must be a CPU tensor
  breaks: >-
    q = h(4, 1, 128); r = h(4, 1, 64); torch_npu.atb.npu_ring_mla(q, r, q, r, q, h(512, 512),
    tensor([4], int32), 1, 1)
  keeps: >-
    q = h(4, 1, 128); r = h(4, 1, 64); torch_npu.atb.npu_ring_mla(q, r, q, r, q, h(512, 512),
    torch.tensor([4], dtype=int32), 1, 1)

# Earlier releases of vllm-ascend passed chunks of any length.
- name: atb_ring_lengths
  <<: *ring
  evidence: inferred
  says: each sequence is documented to have queries, and either no keys or at least as many
  breaks: >-
    q = h(4, 1, 128); r = h(4, 1, 64); torch_npu.atb.npu_ring_mla(q, r, q, r, q, h(512, 512),
    torch.tensor([[4], [2]], dtype=int32), 1, 1)
  keeps: >-
    q = h(4, 1, 128); r = h(4, 1, 64); torch_npu.atb.npu_ring_mla(q, r, q, r, q, h(512, 512),
    torch.tensor([[2], [4]], dtype=int32), 1, 1)

- name: attention_update_parts
  operators: npu_attention_update
  code: ERR00100
  evidence: manual
  source: "manual: npu_attention_update"
  says: at most 16 attentions can be merged
  breaks: torch_npu.npu_attention_update([f(2)] * 17, [f(2, 8)] * 17, 0)
  keeps: torch_npu.npu_attention_update([f(2)] * 16, [f(2, 8)] * 16, 0)
