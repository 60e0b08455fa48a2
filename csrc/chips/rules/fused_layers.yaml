# The fused norms, activations and losses. Rules without a condition are applied in ops/npu/.

- name: fused_rms_norm_gamma_dtype
  <<: &rms_norm
    operators: [npu_rms_norm, npu_rms_norm_backward]
    code: ERR00100
    evidence: manual
    source: "manual: npu_rms_norm"
  when: $gamma.dtype != $self.dtype && $gamma.is(kHalves)
  says: gamma must have the input's dtype, or be float32
  fix: Cast the input to the dtype of gamma.
  breaks: torch_npu.npu_rms_norm(f(2, 32), h(32))
  keeps: torch_npu.npu_rms_norm(f(2, 32), f(32))

- name: fused_rms_norm_float32_gamma
  <<: *rms_norm
  chips: [910A, 310P, 310B]
  when: $gamma.is(kFloat32) && $self.is(kHalves)
  says: a float32 gamma needs a float32 input
  fix: Cast gamma to the dtype of the input.
  breaks: torch_npu.npu_rms_norm(h(2, 32), f(32))
  keeps: torch_npu.npu_rms_norm(h(2, 32), h(32))

- name: fused_rms_norm_short_rows
  <<: *rms_norm
  chips: [310P]
  when: >-
    $self.size(-1) < ($self.is(kFloat32) ? 8 : 16)
  says: the last dimension must hold at least 32 bytes
  breaks: torch_npu.npu_rms_norm(h(2, 15), h(15))
  keeps: torch_npu.npu_rms_norm(h(2, 16), h(16))

- name: fused_add_rms_norm_gamma_dtype
  <<: *rms_norm
  operators: npu_add_rms_norm
  when: $gamma.dtype != $x1.dtype
  says: gamma must have the input's dtype
  fix: Cast gamma to the dtype of the input.
  source: "manual: npu_add_rms_norm"
  breaks: x = h(2, 32); torch_npu.npu_add_rms_norm(x, x, f(32))
  keeps: x = h(2, 32); torch_npu.npu_add_rms_norm(x, x, h(32))

- name: gemma_rms_norm_gamma_dtype
  <<: &gemma
    operators: npu_gemma_rms_norm
    code: ERR00100
    evidence: manual
    source: _op_plugin_docs.py
  when: $gamma.dtype != $self.dtype
  says: gamma must have the input's dtype
  fix: Cast gamma to the dtype of the input.
  breaks: torch_npu.npu_gemma_rms_norm(h(2, 32), f(32))
  keeps: torch_npu.npu_gemma_rms_norm(h(2, 32), h(32))

- name: gemma_rms_norm_strided
  <<: *gemma
  when: >-
    !$self.contiguous || !$gamma.contiguous
  says: self and gamma must be contiguous
  fix: Call contiguous() on them.
  breaks: torch_npu.npu_gemma_rms_norm(h(2, 64)[:, :32], h(32))
  keeps: torch_npu.npu_gemma_rms_norm(h(2, 32)[:, :32], h(32))

- name: group_norm_swish_dtypes
  <<: &swish
    operators: [npu_group_norm_swish, npu_group_norm_swish_grad]
    code: ERR00100
    evidence: manual
    source: "manual: npu_group_norm_swish"
  says: bias and weight must have the input's dtype
  breaks: w = f(4); torch_npu.npu_group_norm_swish(h(2, 4, 8), 2, w, w)
  keeps: w = h(4); torch_npu.npu_group_norm_swish(h(2, 4, 8), 2, w, w)

- name: group_norm_swish_wide_group
  <<: *swish
  operators: npu_group_norm_swish_grad
  says: for a gradient, a group may have at most 4000 channels
  breaks: >-
    x = f(1, 4001); w = f(4001); s = positive(1, 1); torch_npu.npu_group_norm_swish_grad(x, x, 1, w,
    w, s, s, [True] * 3)
  keeps: >-
    x = f(1, 4000); w = f(4000); s = positive(1, 1); torch_npu.npu_group_norm_swish_grad(x, x, 1, w,
    w, s, s, [True] * 3)

- name: group_norm_silu_eps
  <<: &silu
    operators: npu_group_norm_silu
    code: ERR00100
    evidence: manual
    source: "manual: npu_group_norm_silu"
  when: >-
    !($eps > 0)
  says: eps must be positive
  breaks: torch_npu.npu_group_norm_silu(f(2, 4, 8), None, None, 2, 0.0)
  keeps: torch_npu.npu_group_norm_silu(f(2, 4, 8), None, None, 2, 1e-5)

- name: group_norm_silu_empty
  <<: *silu
  when: $input.numel() == 0
  says: input must have no empty dimension
  breaks: torch_npu.npu_group_norm_silu(f(0, 4, 8), None, None, 2)
  keeps: torch_npu.npu_group_norm_silu(f(1, 4, 8), None, None, 2)

- name: group_norm_silu_parameter_dtype
  <<: *silu
  when: $weight.is_not($input.dtype | kFloat32) || $bias.is_not($input.dtype | kFloat32)
  says: weight and bias must be float32 or have the input's dtype
  breaks: w = h(4); torch_npu.npu_group_norm_silu(f(2, 4, 8), w, w, 2)
  keeps: w = f(4); torch_npu.npu_group_norm_silu(f(2, 4, 8), w, w, 2)

- name: group_norm_silu_bias_dtype
  <<: *silu
  when: $weight.given() && $bias.given() && $bias.dtype != $weight.dtype
  says: bias must have the weight's dtype
  breaks: torch_npu.npu_group_norm_silu(h(2, 4, 8), f(4), h(4), 2)
  keeps: torch_npu.npu_group_norm_silu(h(2, 4, 8), f(4), f(4), 2)

# The page is out of date on chips, and vllm-ascend passes the tokens of experts that may have none.
- name: swiglu_empty_or_strided
  <<: &swiglu
    operators: npu_swiglu
    evidence: inferred
    source: "manual: npu_swiglu"
  when: $self.numel() == 0 || !$self.contiguous
  says: self is documented only as contiguous and not empty
  breaks: torch_npu.npu_swiglu(h(0, 64))
  keeps: torch_npu.npu_swiglu(h(1, 64))

- name: swiglu_unaligned
  <<: *swiglu
  chips: [310P]
  when: $self.size(-1) % 32 != 0
  says: a last size that is not a multiple of 32 may be refused or give wrong results
  fix: Use F.silu and a product.
  source: "vllm-ascend: _310p/ops/activation.py"
  breaks: torch_npu.npu_swiglu(h(2, 48))
  keeps: torch_npu.npu_swiglu(h(2, 64))

- name: fused_cross_entropy_rows
  <<: &cross_entropy
    operators: [npu_cross_entropy_loss, npu_cross_entropy_loss_backward]
    code: ERR00100
    evidence: manual
    source: "manual: npu_cross_entropy_loss"
  when: $target.numel() == 0 || $target.numel() > 200000
  says: N must be from 1 to 200000
  fix: Split the rows.
  breaks: torch_npu.npu_cross_entropy_loss(f(0, 3), integers(0, 3, 0))
  keeps: torch_npu.npu_cross_entropy_loss(f(1, 3), integers(0, 3, 1))

- name: fused_cross_entropy_ignore_index
  <<: *cross_entropy
  says: ignore_index must be below the number of classes
  breaks: torch_npu.npu_cross_entropy_loss(f(2, 3), tensor([0, 1]), ignore_index=3)
  keeps: torch_npu.npu_cross_entropy_loss(f(2, 3), tensor([0, 1]), ignore_index=2)

- name: fused_cross_entropy_weight
  <<: *cross_entropy
  says: weight must be in (0, 1]
  fix: Divide the weights by the largest.
  breaks: torch_npu.npu_cross_entropy_loss(f(2, 3), tensor([0, 1]), tensor([2] * 3, float32))
  keeps: torch_npu.npu_cross_entropy_loss(f(2, 3), tensor([0, 1]), tensor([1] * 3, float32))

- name: fused_cross_entropy_smoothing
  <<: *cross_entropy
  says: label_smoothing must be 0 when a gradient is needed
  fix: Use F.cross_entropy.
  breaks: >-
    torch_npu.npu_cross_entropy_loss(f(2, 3).requires_grad_(), tensor([0, 1]), label_smoothing=0.1)
  keeps: >-
    torch_npu.npu_cross_entropy_loss(f(2, 3).requires_grad_(), tensor([0, 1]), label_smoothing=0.0)

- name: fused_cross_entropy_mean
  <<: *cross_entropy
  says: weight and ignore_index must keep their defaults when the gradient of a mean is needed
  fix: Take the sum, and divide it yourself.
  breaks: >-
    torch_npu.npu_cross_entropy_loss(f(2, 3).requires_grad_(), tensor([0, 1]), reduction="mean",
    ignore_index=0)
  keeps: >-
    torch_npu.npu_cross_entropy_loss(f(2, 3).requires_grad_(), tensor([0, 1]), reduction="sum",
    ignore_index=0)

- name: fused_cross_entropy_negative_target
  <<: *cross_entropy
  kind: defect
  says: the card ignores nothing for a negative ignore_index, so these targets are out of range
  fix: Drop those rows, or use F.cross_entropy.
  breaks: torch_npu.npu_cross_entropy_loss(f(2, 3), tensor([0, -100]))
  keeps: torch_npu.npu_cross_entropy_loss(f(2, 3), tensor([0, 1]))

# sglang's pull request 29759 and issue 21681, and sgl-kernel-npu's pull request 638, say the same.
- name: gemma_rms_norm_on_950
  operators: npu_gemma_rms_norm
  chips: [950]
  when: true
  says: users report that this chip has no kernel for it
  fix: Use npu_rms_norm with 1 + gamma.
  evidence: inferred
  source: https://github.com/sgl-project/sglang/pull/32745
  breaks: torch_npu.npu_gemma_rms_norm(h(2, 32), h(32))
  keeps: torch_npu.npu_rms_norm(h(2, 32), 1 + h(32))
