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
