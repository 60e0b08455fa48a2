# A manual's list of chips is known to be incomplete, so another chip is only a doubt. That is all
# that `evidence: inferred` covers here.

- schema: npu_rms_norm(Tensor self, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)
  doc: >-
    x * rstd * gamma, and rstd = rsqrt(mean(x * x) + epsilon) in float32, over the last dimensions,
    which gamma has.
  <<: &rms_norm
    source: "manual: npu_rms_norm"
    evidence: inferred
    chips: [910A, 310P, A2, A3, 950]
    feature: the fused norms, rotary embedding and activations
    generations: [aclop, aclnn]
    dtypes: {self: floats, gamma: floats}
    limits: {self: {rank: {max: 8}, evidence: manual}}
  backward: {"self, gamma": "npu_rms_norm_backward(grad, self, gamma, result1)"}
  sample: h(3, 5, 32), h(32)

- schema: npu_rms_norm_backward(Tensor dy, Tensor self, Tensor gamma, Tensor rstd) -> (Tensor, Tensor)
  doc: The gradients of npu_rms_norm. That of gamma is float32.
  <<: *rms_norm
  sample: h(3, 5, 32), h(3, 5, 32), h(32), positive(3, 5, 1)

- schema: >-
    npu_add_rms_norm(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06)
    -> (Tensor, Tensor, Tensor)
  doc: npu_rms_norm of x1 + x2, and that sum.
  <<: &add_rms_norm
    source: "manual: npu_add_rms_norm"
    evidence: inferred
    chips: [310P, A2, A3, 950]
    generations: [aclnn]
    dtypes: {x1: floats, gamma: floats}
    limits: {x1: {rank: {max: 8}, empty: false, evidence: manual}}
    arguments: AddRmsNorm
    sample: h(3, 5, 32), h(3, 5, 32), h(32)
  generations: [aclop, aclnn]

- schema: >-
    npu_add_rms_norm_cast(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06)
    -> (Tensor, Tensor, Tensor, Tensor)
  doc: The results of npu_add_rms_norm, after a float32 copy of the first.
  <<: *add_rms_norm
  source: _op_plugin_docs.py
  chips: [A2, A3, 950]
  limits: {x1: {dtype: halves, rank: {max: 8}, empty: false, evidence: manual}}

- schema: >-
    npu_add_rms_norm_v2(Tensor(a!) x1, Tensor(b!) x2, Tensor gamma, float epsilon=1e-06) -> Tensor
  doc: npu_add_rms_norm in place. x1 becomes the norm and x2 the sum, and rstd is returned.
  <<: *add_rms_norm

- schema: >-
    npu_add_rms_norm_v2_functional(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06)
    -> (Tensor, Tensor, Tensor)
  doc: The results of npu_add_rms_norm, with rstd first.
  <<: *add_rms_norm

- schema: npu_gemma_rms_norm(Tensor self, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)
  doc: npu_rms_norm with 1 + gamma.
  source: _op_plugin_docs.py
  evidence: inferred
  chips: [A2, A3, 950]
  generations: [aclnn]
  dtypes: {self: floats, gamma: floats}
  limits: {self: {rank: {max: 8}, empty: false, evidence: manual}}
  sample: h(3, 5, 32), h(32)

- schema: >-
    npu_add_layer_norm(Tensor x1, Tensor x2, Tensor gamma, Tensor beta, float epsilon=1e-05,
    bool additional_output=False) -> (Tensor, Tensor, Tensor, Tensor)
  doc: >-
    Layer norm of x1 + x2, its mean and rstd, and that sum. The card allocates the sum whatever
    additional_output says, so it is always filled.
  <<: &add_layer_norm
    source: AddLayerNormKernelNpuOpApi.cpp
    evidence: source
    generations: [aclop, aclnn]
    dtypes: {x1: floats, x2: floats, gamma: floats}
    limits: {x1: {rank: {max: 8}, evidence: manual, source: "manual: npu_add_rms_norm"}}
  tuning_only: [additional_output]
  backward:
    x1|x2, gamma, beta: >-
      foothill::npu_add_layer_norm_backward(grad, x1, x2, result2, result1, gamma, grad3)
  sample: h(3, 5, 32), h(3, 5, 32), h(32), h(32)

- schema: >-
    npu_add_layer_norm_backward(Tensor? dy_opt, Tensor x1, Tensor x2, Tensor rstd, Tensor mean,
    Tensor gamma, Tensor? dsum_opt) -> (Tensor, Tensor, Tensor, Tensor)
  doc: The gradients of x1, x2, gamma and beta in npu_add_layer_norm.
  <<: *add_layer_norm
  sample: &gradient_sample >-
    h(3, 5, 32), h(3, 5, 32), h(3, 5, 32), positive(3, 5, 1), f(3, 5, 1), h(32), h(3, 5, 32)

- schema: >-
    foothill::npu_add_layer_norm_backward(Tensor? dy_opt, Tensor x1, Tensor x2, Tensor rstd,
    Tensor mean, Tensor gamma, Tensor? dsum_opt) -> (Tensor, Tensor, Tensor)
  doc: The same without the copy, since autograd can give one gradient to two inputs.
  <<: *add_layer_norm
  function: add_layer_norm_gradients
  arguments: AddLayerNormBackward
  sample: *gradient_sample

- schema: >-
    npu_deep_norm(Tensor x, Tensor gx, Tensor beta, Tensor gamma, float alpha=0.3,
    float epsilon=1e-06) -> (Tensor, Tensor, Tensor)
  doc: The mean and rstd of alpha * x + gx, and its layer norm.
  <<: &deep_norm
    source: DeepNormKernelOpApi.cpp, test_npu_deep_norm.py
    evidence: source
    generations: [aclop, aclnn]
  dtypes: {x: floats, beta: floats, gamma: floats}
  backward:
    x, gx, beta, gamma: npu_deep_norm_backward(grad2, x, gx, gamma, result, result1, alpha)
  sample: h(3, 5, 32), h(3, 5, 32), h(32), h(32)

- schema: >-
    npu_deep_norm_backward(Tensor dy, Tensor x, Tensor gx, Tensor gamma, Tensor mean, Tensor rstd,
    float alpha=0.3) -> (Tensor, Tensor, Tensor, Tensor)
  doc: The gradients of x, gx, beta and gamma in npu_deep_norm. The last two are float32.
  <<: *deep_norm
  dtypes: {x: floats, gamma: floats}
  sample: h(3, 5, 32), h(3, 5, 32), h(3, 5, 32), h(32), f(3, 5, 1), positive(3, 5, 1)

- schema: >-
    npu_layernorm_grad(Tensor grad_out, Tensor input, int[] normalized_shape, Tensor mean,
    Tensor rstd, Tensor? weight, Tensor? bias) -> (Tensor, Tensor, Tensor)
  doc: >-
    The gradients of a layer norm whose epsilon is 1e-5. Despite its name, rstd is the variance, as
    npu_fused_attention_layernorm_qkv_fwd returns it.
  source: LayerNormBackwardKernelNpu.cpp
  evidence: source
  generations: [aclop]
  dtypes: {input: floats, mean: floats, rstd: floats, weight: floats}
  rename: {rstd: variance}
  tuning_only: [bias]
  sample: h(3, 5, 32), h(3, 5, 32), [32], f(15), positive(15), h(32), h(32)

- schema: >-
    npu_layer_norm_eval(Tensor input, int[] normalized_shape, Tensor? weight=None,
    Tensor? bias=None, float eps=1e-05) -> Tensor
  doc: Layer norm for inference.
  source: "manual: npu_layer_norm_eval"
  evidence: inferred
  chips: [910A, 310P, A2, A3, 950]
  feature: the fused norms, rotary embedding and activations
  generations: [aclop]
  dtypes: {input: floats, weight: floats, bias: floats}
  limits: {input: {rank: {max: 8}, evidence: manual}}
  sample: h(3, 5, 32), [32], h(32), h(32)

- schema: >-
    npu_group_norm_swish(Tensor input, int num_groups, Tensor weight, Tensor bias, float? eps=1e-5,
    float? swish_scale=1.0) -> (Tensor, Tensor, Tensor)
  doc: y * sigmoid(swish_scale * y) for y the group norm of input, and each group's mean and rstd.
  <<: &group_norm_swish
    source: "manual: npu_group_norm_swish"
    evidence: inferred
    chips: [A2, A3, 950]
    feature: npu_group_norm_swish
    generations: [aclnn]
    dtypes: {input: floats}
    limits: {input: {rank: {max: 8}, evidence: manual}}
    arguments: GroupNormSwish
  backward:
    input, weight, bias: >-
      npu_group_norm_swish_grad(grad, input, num_groups, weight, bias, result1, result2, needs,
      swish_scale)
  sample: f(3, 4, 5), 2, f(4), f(4)

- schema: >-
    npu_group_norm_swish_grad(Tensor grad, Tensor input, int num_groups, Tensor weight, Tensor bias,
    Tensor mean, Tensor rstd, bool[3] grad_input_mask, float? swish_scale=1.0)
    -> (Tensor, Tensor, Tensor)
  doc: >-
    The gradients of npu_group_norm_swish. All three always exist: the mask only lets those of the
    parameters be left as zeros.
  <<: *group_norm_swish
  sample: f(3, 4, 5), f(3, 4, 5), 2, f(4), f(4), f(3, 2), positive(3, 2), ALL

- schema: >-
    npu_group_norm_silu(Tensor input, Tensor? weight, Tensor? bias, int group, float eps=0.00001)
    -> (Tensor, Tensor, Tensor)
  doc: SiLU of the group norm of input, and each group's mean and rstd.
  source: "manual and tests: npu_group_norm_silu"
  evidence: inferred
  chips: [310P, A2, A3, 950]
  generations: [aclnn]
  dtypes: {input: floats}
  limits: {input: {rank: {max: 8}, evidence: manual}}
  sample: f(3, 4, 5), f(4), f(4), 2
