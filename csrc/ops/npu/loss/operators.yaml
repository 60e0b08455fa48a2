# A manual's list of chips is known to be incomplete, so another chip is only a doubt. That is all
# that `evidence: inferred` covers here.

- schema: >-
    npu_scaled_masked_softmax(Tensor x, Tensor mask, Scalar scale=1, bool fixed_triu_mask=False)
    -> Tensor
  doc: Softmax of x * scale, with -10000 where mask is true.
  <<: &softmax
    source: "manual: npu_scaled_masked_softmax"
    evidence: inferred
    chips: [910A, 310P, A2, A3, 950]
    feature: the fused norms, rotary embedding and activations
    generations: [aclop, aclnn]
  dtypes: {x: floats, mask: bool}
  limits:
    fixed_triu_mask: &no_triangle {value: false, code: not_support, evidence: manual}
    x: &tiles {size: {dims: [-2, -1], min: 32, max: 4096, multiple_of: 32}, evidence: manual}
  backward: {x: "npu_scaled_masked_softmax_backward(grad, result, mask, scale, fixed_triu_mask)"}
  sample: h(2, 1, 32, 64), mask(1, 1, 32, 64), 0.5

- schema: >-
    npu_scaled_masked_softmax_backward(Tensor y_grad, Tensor y, Tensor mask, Scalar scale,
    bool fixed_triu_mask) -> Tensor
  doc: The gradient of npu_scaled_masked_softmax.
  <<: *softmax
  dtypes: {y: floats, mask: bool}
  limits: {fixed_triu_mask: *no_triangle, y: *tiles}
  sample: h(2, 1, 32, 64), h(2, 1, 32, 64), mask(1, 1, 32, 64), 0.5, False

- schema: >-
    npu_masked_softmax_with_rel_pos_bias(Tensor x, Tensor? atten_mask, Tensor relative_pos_bias,
    float scale_value=1.0, int inner_precision_mode=0) -> Tensor
  doc: Softmax of x * scale_value + atten_mask + relative_pos_bias.
  source: test_masked_softmax_with_rel_pos_bias.py
  evidence: inferred
  generations: [aclnn]
  dtypes: {x: floats, atten_mask: floats, relative_pos_bias: floats}
  tuning_only: [inner_precision_mode]
  gaps: [a 3-d `atten_mask` for an `x` of more dimensions]
  sample: h(2, 3, 5, 7), h(2, 1, 5, 7), h(3, 5, 7), 0.5

- schema: npu_attn_softmax_(Tensor(a!) self) -> Tensor(a!)
  doc: Softmax over the last dimension, in place.
  <<: &in_place
    source: AttnSoftMaxBackwardKernelNpuOpApi.cpp, op_plugin_functions.yaml
    evidence: source
    generations: [aclnn]
  dtypes: {self: floats}
  sample: h(3, 5, 7)

- schema: >-
    npu_attn_softmax_backward_(Tensor(a!) self, Tensor grad_output, Tensor values) -> Tensor(a!)
  doc: Replaces a softmax with the gradient of its scores, given that of softmax @ values.
  <<: *in_place
  dtypes: {self: floats, values: floats}
  sample: h(3, 5, 7), h(3, 5, 4), h(3, 7, 4)

- schema: >-
    npu_cross_entropy_loss(Tensor input, Tensor target, Tensor? weight=None, str reduction='mean',
    int ignore_index=-100, float label_smoothing=0.0, float lse_square_scale_for_zloss=0.0,
    bool return_zloss=False) -> (Tensor, Tensor, Tensor, Tensor)
  doc: >-
    Cross entropy of [N, C] logits, and their log_softmax. The two results of z-loss are empty, except
    that return_zloss makes the first zeros like the loss.
  <<: &cross_entropy
    source: "manual: npu_cross_entropy_loss"
    evidence: inferred
    chips: [A2, A3, 950]
    feature: npu_cross_entropy_loss
    generations: [aclnn]
    choices: {reduction: [mean, sum, none]}
    arguments: CrossEntropy
  dtypes: {input: floats}
  backward:
    input: >-
      npu_cross_entropy_loss_backward(grad, result1, target, weight, None, None, reduction,
      ignore_index, label_smoothing, lse_square_scale_for_zloss)
  sample: f(5, 7), integers(0, 7, 5), positive(7) / 2, "sum"

- schema: >-
    npu_cross_entropy_loss_backward(Tensor grad_loss, Tensor log_prob, Tensor target,
    Tensor? weight=None, Tensor? grad_zloss=None, Tensor? lse_for_zloss=None, str reduction='mean',
    int ignore_index=-100, float label_smoothing=0.0, float lse_square_scale_for_zloss=0.0) -> Tensor
  doc: The gradient of npu_cross_entropy_loss.
  <<: *cross_entropy
  dtypes: {log_prob: floats, grad_loss: floats}
  tuning_only: [grad_zloss, lse_for_zloss]
  sample: f(1), -positive(5, 7), integers(0, 7, 5)

- schema: >-
    npu_fused_linear_online_max_sum(Tensor input, Tensor weight, Tensor target,
    int vocab_start_index, int vocab_end_index, bool return_logits=False)
    -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    For the logits z = input @ weight.T of the words from vocab_start_index to vocab_end_index, both
    included: each row's maximum m, sum(exp(z - m)) and z[target] - m; a mask with a bit set, lowest
    first, for each target among other words; the targets less vocab_start_index; and z or None.
    A masked row has 0 for its logit and its target.
  <<: &shard
    source: "manual: npu_fused_linear_online_max_sum and its two companions"
    evidence: inferred
    chips: [A2, A3]
    feature: the vocabulary-parallel cross entropy
    generations: [aclnn]
  dtypes: {input: floats, target: [int32, int64]}
  limits: {input: {dtype: halves, size: {dims: [1], max: 65534}, evidence: manual}}
  arguments: Shard
  sample: h(5, 8), h(7, 8), integers(0, 14, 5), 7, 13, True

- schema: >-
    npu_fused_cross_entropy_loss_with_max_sum(Tensor logits_max, Tensor sum_exp_logits,
    Tensor predicted_logits, *, float? label_smoothing=0.0, Tensor? input=None, Tensor? weight=None,
    Tensor? vocab_parallel_logits=None) -> (Tensor, Tensor)
  doc: >-
    The loss log(sum_exp_logits) - predicted_logits, and the float32 softmax of
    vocab_parallel_logits or None. The manual gives no meaning to the other arguments.
  <<: *shard
  dtypes: {logits_max: float32, vocab_parallel_logits: floats}
  unimplemented: [label_smoothing, input, weight]
  sample: f(5), positive(5), f(5), vocab_parallel_logits=h(5, 7)

- schema: >-
    npu_fused_linear_cross_entropy_loss_with_max_sum_backward(Tensor grad, Tensor input,
    Tensor weight, Tensor target_mask, Tensor masked_target, float label_smoothing=0.0,
    Tensor? logits_max=None, Tensor? sum_exp_logits=None, Tensor? softmax=None) -> (Tensor, Tensor)
  doc: >-
    That loss's gradients for input and weight. Without softmax, it is computed again from
    logits_max and sum_exp_logits.
  <<: *shard
  dtypes: {input: floats, masked_target: [int32, int64]}
  limits:
    input: {dtype: halves, evidence: manual}
    weight: {size: {dims: [0], min: 128}, evidence: manual}
  unimplemented: [label_smoothing]
  arguments: Shard
  sample: >-
    f(5), h(5, 4) / 4, h(128, 4), tensor([3], uint8), integers(0, 128, 5), 0.0, f(5), positive(5)

- schema: npu_softmax_cross_entropy_with_logits(Tensor self, Tensor labels) -> Tensor
  doc: -sum(labels * log_softmax(self)) for each row.
  <<: &soft_labels
    source: SoftmaxCrossEntropyWithLogitsKernelNpu.cpp
    evidence: source
    generations: [aclop]
    dtypes: {self: floats}
    arguments: SoftLabels
  backward: {self: "npu_softmax_cross_entropy_with_logits_backward(grad, self, labels)"}
  sample: f(5, 7), F.softmax(f(5, 7), 1)

- schema: >-
    npu_softmax_cross_entropy_with_logits_backward(Tensor grad, Tensor self, Tensor labels) -> Tensor
  doc: The gradient of npu_softmax_cross_entropy_with_logits.
  <<: *soft_labels
  sample: f(5), f(5, 7), F.softmax(f(5, 7), 1)

- schema: >-
    kl_div_backward(Tensor grad_output, Tensor self, Tensor target, int reduction=Mean, *,
    bool log_target=False) -> Tensor
  doc: >-
    The gradient of F.kl_div's input. reduction is 0 for none, 1 for the mean of all elements and 2
    for their sum.
  <<: &elementwise
    source: derivatives.yaml
    evidence: source
    generations: [aclop, aclnn]
    dtypes: {grad_output: floats, self: floats, target: floats}
    choices: {reduction: [0, 1, 2]}
    arguments: Elementwise
    sample: f(1), f(5, 7), positive(5, 7), 1

- schema: >-
    kl_div_target_backward(Tensor grad_output, Tensor self, Tensor target, int reduction=Mean, *,
    bool log_target=False) -> Tensor
  doc: The gradient of F.kl_div's target.
  <<: *elementwise
  generations: [aclnn]

- schema: l1_loss_backward(Tensor grad_output, Tensor self, Tensor target, int reduction) -> Tensor
  doc: The gradient of F.l1_loss's input, in the shape and the dtype of self - target.
  <<: *elementwise

- schema: >-
    npu_binary_cross_entropy_with_logits_backward(Tensor grad_output, Tensor self, Tensor target,
    Tensor? weight_opt, Tensor? pos_weight_opt, int reduction) -> Tensor
  doc: The gradient of F.binary_cross_entropy_with_logits's input.
  <<: *elementwise
  dtypes:
    {grad_output: floats, self: floats, target: floats, weight_opt: floats, pos_weight_opt: floats}
  sample: f(1), f(5, 7), positive(5, 7) / 2, positive(5, 7), positive(7), 1
