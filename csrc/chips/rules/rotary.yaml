# Rotary embedding. Rules without a condition are applied in ops/npu/rotary/.

- name: rotary_mul_rank
  <<: &rotary_mul
    operators: npu_rotary_mul
    code: ERR00100
    evidence: manual
    source: "manual: npu_rotary_mul"
  when: $self.dim() != 3 && $self.dim() != 4
  says: self must have 3 or 4 dimensions
  breaks: x = h(2, 64); torch_npu.npu_rotary_mul(x, x, x)
  keeps: x = h(1, 1, 2, 64); torch_npu.npu_rotary_mul(x, x, x)

- name: rotary_mul_head_size
  <<: &aclnn
    <<: *rotary_mul
    chips: [A2, A3]
    generation: aclnn
  when: $self.size(-1) >= 896
  says: the head size must be below 896
  breaks: x = h(1, 1, 896); torch_npu.npu_rotary_mul(x, x, x)
  keeps: x = h(1, 1, 894); torch_npu.npu_rotary_mul(x, x, x)

- name: rotary_mul_tables
  <<: *aclnn
  says: >-
    r1 and r2 must both be 11SD for a BNSD input, or in half mode B1SD or BNSD, and likewise for
    BSND, SBND and TND
  fix: Give them as many dimensions as self, with one head.
  breaks: r = h(5, 64); torch_npu.npu_rotary_mul(h(2, 3, 5, 64), r, r)
  keeps: r = h(1, 1, 5, 64); torch_npu.npu_rotary_mul(h(2, 3, 5, 64), r, r)

- name: rotary_mul_batch
  <<: *aclnn
  says: >-
    B and N must be below 1000, and B * N below 1000 with interleave, or at most 1024 if r1 or r2
    needs a gradient
  breaks: r = h(2, 1, 16); torch_npu.npu_rotary_mul(h(2, 1000, 16), r, r)
  keeps: r = h(2, 1, 16); torch_npu.npu_rotary_mul(h(2, 999, 16), r, r)

- name: rotary_mul_heads_first
  <<: *aclnn
  says: >-
    in half mode, a BNSD input may be refused if B * N is large or half a head is not a multiple of
    32 bytes
  fix: Pass the heads in layout BSND.
  evidence: inferred
  source: https://github.com/modelscope/ms-swift/issues/9329
  breaks: r = h(1, 1, 4, 72); torch_npu.npu_rotary_mul(h(2, 3, 4, 72), r, r)
  keeps: r = h(1, 1, 4, 64); torch_npu.npu_rotary_mul(h(2, 3, 4, 64), r, r)

- name: rotary_mul_aclop_mode
  <<: &aclop
    operators: npu_rotary_mul
    chips: [A2, 310B, A3]
    generation: aclop
    code: ERR01001
    evidence: source
    source: RotaryMulKernelNpu.cpp
  operators: [npu_rotary_mul, npu_rotary_mul_backward]
  when: $rotary_mode.text != "half"
  says: with jit_compile, rotary_mode must be half
  fix: Reorder the features into halves.
  breaks: x = h(1, 1, 2, 128); torch_npu.npu_rotary_mul(x, x, x, "interleave")
  keeps: x = h(1, 1, 2, 128); torch_npu.npu_rotary_mul(x, x, x, "half")

- name: rotary_mul_aclop_gradient_rank
  <<: *aclop
  operators: npu_rotary_mul_backward
  when: $self.dim() != 4 || $r1.dim() != 4 || $r2.dim() != 4
  says: with jit_compile, the gradient needs self, r1 and r2 of 4 dimensions
  breaks: x = h(1, 1, 2, 128); r = h(2, 128); torch_npu.npu_rotary_mul_backward(x, x, r, r)
  keeps: x = h(1, 1, 2, 128); r = h(1, 1, 2, 128); torch_npu.npu_rotary_mul_backward(x, x, r, r)

- name: rotary_mul_aclop_rotate
  <<: *aclop
  when: $rotate.given()
  kind: defect
  says: with jit_compile, the card ignores rotate and turns the two halves
  fix: Multiply by the matrix yourself.
  breaks: x = h(1, 1, 2, 128); torch_npu.npu_rotary_mul(x, x, x, rotate=h(128, 128))
  keeps: x = h(1, 1, 2, 128); torch_npu.npu_rotary_mul(x, x, x, rotate=None)

# These chips take the aclop kernel whatever jit_compile says.
- name: rotary_mul_early_mode
  <<: &before_a2
    operators: npu_rotary_mul
    chips: [910A, 310P]
    code: ERR01001
    evidence: source
    source: RotaryMulKernelNpuOpApi.cpp, RotaryMulKernelNpu.cpp
  operators: [npu_rotary_mul, npu_rotary_mul_backward]
  when: $rotary_mode.text != "half"
  says: on chips before A2, rotary_mode must be half
  fix: Reorder the features into halves.
  breaks: x = h(1, 1, 2, 128); torch_npu.npu_rotary_mul(x, x, x, "interleave")
  keeps: x = h(1, 1, 2, 128); torch_npu.npu_rotary_mul(x, x, x, "half")

- name: rotary_mul_early_gradient_rank
  <<: *before_a2
  operators: npu_rotary_mul_backward
  when: $self.dim() != 4 || $r1.dim() != 4 || $r2.dim() != 4
  says: on chips before A2, the gradient needs self, r1 and r2 of 4 dimensions
  breaks: x = h(1, 1, 2, 128); r = h(2, 128); torch_npu.npu_rotary_mul_backward(x, x, r, r)
  keeps: x = h(1, 1, 2, 128); r = h(1, 1, 2, 128); torch_npu.npu_rotary_mul_backward(x, x, r, r)

- name: rotary_mul_early_rotate
  <<: *before_a2
  when: $rotate.given()
  kind: defect
  says: on chips before A2, the card ignores rotate and turns the two halves
  fix: Multiply by the matrix yourself.
  breaks: x = h(1, 1, 2, 128); torch_npu.npu_rotary_mul(x, x, x, rotate=h(128, 128))
  keeps: x = h(1, 1, 2, 128); torch_npu.npu_rotary_mul(x, x, x, rotate=None)

- name: rotary_mul_aclop_rank
  <<: *rotary_mul
  generation: aclop
  when: $self.dim() == 3
  says: with jit_compile, self must have 4 dimensions
  breaks: x = h(1, 2, 128); torch_npu.npu_rotary_mul(x, x, x)
  keeps: x = h(1, 1, 2, 128); torch_npu.npu_rotary_mul(x, x, x)

# Other head sizes are composed from mul, cat and add, which have no such limits.
- name: rotary_mul_aclop_batch
  <<: *rotary_mul
  generation: aclop
  says: >-
    with jit_compile and a head size that is a multiple of 64, B and N may be at most 1000, and r1
    and r2 be broadcast at most 1024 times
  breaks: r = h(1, 1, 1, 64); torch_npu.npu_rotary_mul(h(33, 32, 1, 64), r, r)
  keeps: r = h(1, 1, 1, 64); torch_npu.npu_rotary_mul(h(32, 32, 1, 64), r, r)

- name: rotary_mul_aclop_dtypes
  <<: *rotary_mul
  generation: aclop
  when: $self.size(-1) % 64 == 0 && ($r1.dtype != $self.dtype || $r2.dtype != $self.dtype)
  says: >-
    with jit_compile and a head size that is a multiple of 64, r1 and r2 are not cast, so another
    dtype than the input's may be refused
  fix: Cast them to the dtype of self.
  evidence: inferred
  source: RotaryMulKernelNpu.cpp
  breaks: x = h(1, 1, 2, 128); r = f(1, 1, 2, 128); torch_npu.npu_rotary_mul(x, r, r)
  keeps: x = h(1, 1, 2, 128); r = h(1, 1, 2, 128); torch_npu.npu_rotary_mul(x, r, r)

- name: rotary_mul_aclop_one_gradient
  <<: *rotary_mul
  generation: aclop
  when: $self.size(-1) % 64 == 0 && $r1.requires_grad != $r2.requires_grad
  kind: defect
  says: >-
    with jit_compile and a head size that is a multiple of 64, the card fills the gradients of r1
    and r2 only if both require one
  fix: Let both require a gradient.
  evidence: source
  source: RotaryMulKernelNpu.cpp
  breaks: x = h(1, 1, 2, 128); r = x.clone().requires_grad_(); torch_npu.npu_rotary_mul(x, r, x)
  keeps: x = h(1, 1, 2, 128); r = x.clone().requires_grad_(); torch_npu.npu_rotary_mul(x, r, r)

- name: apply_rotary_one_dtype
  <<: &apply
    operators: npu_apply_rotary_pos_emb
    code: ERR00100
    evidence: manual
    source: "manual: npu_apply_rotary_pos_emb"
  when: $key.dtype != $query.dtype || $cos.dtype != $query.dtype || $sin.dtype != $query.dtype
  says: query, key, cos and sin must have one dtype
  fix: Cast cos and sin to the dtype of query.
  breaks: >-
    c = f(1, 2, 1, 64); torch_npu.npu_apply_rotary_pos_emb(h(1, 2, 1, 64), h(1, 2, 1, 64), c, c)
  keeps: >-
    c = h(1, 2, 1, 64); torch_npu.npu_apply_rotary_pos_emb(h(1, 2, 1, 64), h(1, 2, 1, 64), c, c)

- name: apply_rotary_large_head
  <<: *apply
  chips: [950]
  when: $query.size(-1) > 1024
  says: the head size must be at most 1024
  breaks: >-
    c = h(1, 1, 1, 1026); torch_npu.npu_apply_rotary_pos_emb(h(1, 1, 1, 1026), h(1, 1, 1, 1026), c,
    c)
  keeps: >-
    c = h(1, 1, 1, 1024); torch_npu.npu_apply_rotary_pos_emb(h(1, 1, 1, 1024), h(1, 1, 1, 1024), c,
    c)

- name: apply_rotary_layout
  <<: &before_950
    <<: *apply
    chips: [910A, 310P, A2, 310B, A3]
  when: $layout.text == "BNSD" || $layout.text == "SBND"
  says: layout must be BSND or TND
  breaks: >-
    c = h(1, 1, 1, 64); torch_npu.npu_apply_rotary_pos_emb(h(1, 1, 1, 64), h(1, 1, 1, 64), c, c,
    "BNSD")
  keeps: >-
    c = h(1, 1, 1, 64); torch_npu.npu_apply_rotary_pos_emb(h(1, 1, 1, 64), h(1, 1, 1, 64), c, c,
    "BSND")

- name: apply_rotary_quarter
  <<: *before_950
  when: $rotary_mode.text == "quarter"
  says: rotary_mode must not be quarter
  breaks: >-
    c = h(1, 2, 1, 64); torch_npu.npu_apply_rotary_pos_emb(h(1, 2, 1, 64), h(1, 2, 1, 64), c, c,
    rotary_mode="quarter")
  keeps: >-
    c = h(1, 2, 1, 64); torch_npu.npu_apply_rotary_pos_emb(h(1, 2, 1, 64), h(1, 2, 1, 64), c, c,
    rotary_mode="half")

# The manual says so of the 310P too, but vllm-ascend passes it there.
- name: apply_rotary_interleave
  <<: *apply
  chips: [910A, A2, 310B, A3]
  when: $rotary_mode.text == "interleave"
  says: rotary_mode must not be interleave
  fix: Use npu_rotary_mul.
  breaks: >-
    c = h(1, 2, 1, 64); torch_npu.npu_apply_rotary_pos_emb(h(1, 2, 1, 64), h(1, 2, 1, 64), c, c,
    rotary_mode="interleave")
  keeps: >-
    c = h(1, 2, 1, 64); torch_npu.npu_apply_rotary_pos_emb(h(1, 2, 1, 64), h(1, 2, 1, 64), c, c,
    rotary_mode="half")

- name: apply_rotary_head_size
  <<: *before_950
  when: $query.size(-1) != 64 && $query.size(-1) != 128
  says: the head size must be 64 or 128
  fix: Use npu_rotary_mul.
  breaks: >-
    c = h(1, 2, 1, 96); torch_npu.npu_apply_rotary_pos_emb(h(1, 2, 1, 96), h(1, 2, 1, 96), c, c)
  keeps: >-
    c = h(1, 2, 1, 128); torch_npu.npu_apply_rotary_pos_emb(h(1, 2, 1, 128), h(1, 2, 1, 128), c, c)

- name: apply_rotary_whole_tables
  <<: *before_950
  when: $cos.size(0) != $query.size(0) || $cos.size(-1) != $query.size(-1)
  says: cos must have the batch and the head size of query
  fix: Expand cos and sin, and slice query and key to the channels that turn.
  breaks: >-
    c = h(1, 2, 1, 64); torch_npu.npu_apply_rotary_pos_emb(h(2, 2, 1, 64), h(2, 2, 1, 64), c, c)
  keeps: >-
    c = h(2, 2, 1, 64); torch_npu.npu_apply_rotary_pos_emb(h(2, 2, 1, 64), h(2, 2, 1, 64), c, c)

- name: apply_rotary_empty
  <<: *before_950
  when: $query.numel() == 0 || $key.numel() == 0
  says: query and key must not be empty
  breaks: >-
    c = h(1, 0, 1, 64); torch_npu.npu_apply_rotary_pos_emb(h(1, 0, 1, 64), h(1, 0, 1, 64), c, c)
  keeps: >-
    c = h(1, 1, 1, 64); torch_npu.npu_apply_rotary_pos_emb(h(1, 1, 1, 64), h(1, 1, 1, 64), c, c)

# The thread gives a model that failed, with 104 heads, and not the bound.
- name: apply_rotary_many_heads
  <<: *before_950
  when: (1.0 * $query.size(-2) + $key.size(-2)) * $query.size(-1) > 80 * 128
  says: >-
    one token's heads must fit the on-chip buffer, which more than 80 heads of 128 features may not
  fix: Use npu_rotary_mul on query and on key.
  evidence: inferred
  source: https://github.com/vllm-project/vllm-ascend/pull/3702
  breaks: >-
    c = h(1, 1, 1, 128); torch_npu.npu_apply_rotary_pos_emb(h(1, 1, 96, 128), h(1, 1, 8, 128), c, c)
  keeps: >-
    c = h(1, 1, 1, 128); torch_npu.npu_apply_rotary_pos_emb(h(1, 1, 64, 128), h(1, 1, 8, 128), c, c)

- name: rotary_mul_early_rank
  operators: npu_rotary_mul
  chips: [910A, 310P]
  generation: aclnn
  when: $self.dim() == 3
  says: on chips before A2, the card reads a fourth size of self, so 3 dimensions may fail
  fix: Add a batch dimension to self, r1 and r2.
  evidence: inferred
  source: RotaryMulKernelNpuOpApi.cpp, RotaryMulKernelNpu.cpp
  breaks: x = h(1, 2, 128); torch_npu.npu_rotary_mul(x, x, x)
  keeps: x = h(1, 1, 2, 128); torch_npu.npu_rotary_mul(x, x, x)

- name: rotary_mul_early_one_gradient
  operators: npu_rotary_mul
  chips: [910A, 310P]
  generation: aclnn
  when: $self.size(-1) % 64 == 0 && $r1.requires_grad != $r2.requires_grad
  kind: defect
  says: >-
    on chips before A2 and with a head size that is a multiple of 64, the card fills the gradients
    of r1 and r2 only if both require one
  fix: Let both require a gradient.
  evidence: source
  source: RotaryMulKernelNpuOpApi.cpp, RotaryMulKernelNpu.cpp
  breaks: x = h(1, 1, 2, 128); r = x.clone().requires_grad_(); torch_npu.npu_rotary_mul(x, r, x)
  keeps: x = h(1, 1, 2, 128); r = x.clone().requires_grad_(); torch_npu.npu_rotary_mul(x, r, r)
