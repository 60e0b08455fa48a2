- schema: >-
    npu_apply_adam_w.out(Scalar beta1_power, Scalar beta2_power, Scalar lr, Scalar weight_decay,
    Scalar beta1, Scalar beta2, Scalar epsilon, Tensor grad, Tensor? max_grad_norm, bool? amsgrad,
    bool? maximize, *, Tensor(a!) var, Tensor(b!) m, Tensor(c!) v)
    -> (Tensor(a!), Tensor(b!), Tensor(c!))
  doc: >-
    A step of AdamW on `out=(var, m, v)`. The powers are those of the step before. Under amsgrad,
    max_grad_norm is the largest v so far. The scalars are rounded to the dtype of var.
  source: ApplyAdamWKernelNpu.cpp, ApplyAdamWKernelNpuOpApi.cpp
  evidence: source
  generations: [aclop, aclnn]
  dtypes: {var: floats, m: floats, v: floats, grad: floats}
  writes: [max_grad_norm, var, m, v]
  function: adam_w
  sample:
    - >-
      0.9, 0.99, 0.01, 0.1, 0.9, 0.99, 1e-8, f(3, 5), positive(3, 5), True, False,
      var=f(3, 5), m=f(3, 5), v=positive(3, 5)
    - >-
      0.9, 0.99, 0.01, 0.1, 0.9, 0.99, 1e-8, f(3, 5), None, None, True,
      var=f(3, 5), m=f(3, 5), v=positive(3, 5)

- schema: >-
    npu_apply_adam_w(Scalar beta1_power, Scalar beta2_power, Scalar lr, Scalar weight_decay,
    Scalar beta1, Scalar beta2, Scalar epsilon, Tensor grad, Tensor? max_grad_norm, bool? amsgrad,
    bool? maximize) -> (Tensor, Tensor, Tensor)
  doc: Without `out` there is nothing to update, so it raises, as on the card.
  source: ApplyAdamWKernelNpu.cpp, ApplyAdamWKernelNpuOpApi.cpp
  evidence: source
  composite: true
  function: adam_w_without_states
  arguments: AdamW

- schema: >-
    npu_apply_adam.out(Scalar beta1_power, Scalar beta2_power, Scalar lr, Scalar beta1,
    Scalar beta2, Scalar epsilon, Tensor grad, bool? use_locking, bool? use_nesterov, *,
    Tensor(a!) var, Tensor(b!) m, Tensor(c!) v) -> (Tensor(a!), Tensor(b!), Tensor(c!))
  doc: >-
    A step of TensorFlow's Adam on `out=(var, m, v)`, in which var falls by
    `lr * sqrt(1 - beta2_power) / (1 - beta1_power) * m / (sqrt(v) + epsilon)`. The powers are this
    step's. Except on 950, the scalars are rounded to the dtype of var.
  <<: &adam
    source: ApplyAdamKernelNpu.cpp, ApplyAdamKernelNpuOpApi.cpp
    evidence: source
    tuning_only: [use_locking]
  generations: [aclop, aclnn]
  dtypes: {var: floats, m: floats, v: floats, grad: floats}
  writes: [var, m, v]
  function: adam
  sample: >-
    0.9, 0.99, 0.01, 0.9, 0.99, 1e-8, f(3, 5), False, True,
    var=f(3, 5), m=f(3, 5), v=positive(3, 5)

- schema: >-
    npu_apply_adam(Scalar beta1_power, Scalar beta2_power, Scalar lr, Scalar beta1, Scalar beta2,
    Scalar epsilon, Tensor grad, bool? use_locking, bool? use_nesterov) -> (Tensor, Tensor, Tensor)
  doc: Without `out` there is nothing to update, so it raises, as on the card.
  <<: *adam
  composite: true
  function: adam_without_states
  arguments: Adam

- schema: >-
    npu_bert_apply_adam.out(Scalar lr, Scalar beta1, Scalar beta2, Scalar epsilon, Tensor grad,
    Scalar max_grad_norm, Scalar global_grad_norm, Scalar weight_decay, Scalar? step_size=None,
    int adam_mode=0, *, Tensor(a!) var, Tensor(b!) m, Tensor(c!) v)
    -> (Tensor(a!), Tensor(b!), Tensor(c!))
  doc: >-
    A step of BERT's Adam on `out=(var, m, v)`, in which var falls by
    `lr * (m / (sqrt(v) + epsilon) + weight_decay * var)`. In adam_mode 1, mBART's, step_size scales
    the first term in place of lr. A positive max_grad_norm clips grad by global_grad_norm. Only the
    moments are published, so the rest is a doubt, and step_size in adam_mode 0 is a gap.
  source: "manual: npu_bert_apply_adam"
  chips: [910A, A2, A3]
  generations: [aclop]
  dtypes: {var: [float32, float16], m: floats, v: floats, grad: floats}
  writes: [var, m, v]
  function: bert_adam
  gaps: ["`step_size` in `adam_mode` 0"]
  sample: >-
    0.01, 0.9, 0.99, 1e-6, f(3, 5), 1.0, 2.0, 0.1, 0.02, 1,
    var=f(3, 5), m=f(3, 5), v=positive(3, 5)

- schema: >-
    npu_bert_apply_adam(Scalar lr, Scalar beta1, Scalar beta2, Scalar epsilon, Tensor grad,
    Scalar max_grad_norm, Scalar global_grad_norm, Scalar weight_decay, Scalar? step_size=None,
    int adam_mode=0) -> (Tensor var, Tensor m, Tensor v)
  doc: Without `out` there is nothing to update, so it raises, as on the card.
  source: BertApplyAdamKernelNpu.cpp
  evidence: source
  composite: true
  function: bert_adam_without_states
  arguments: BertAdam

- schema: npu_sign_bits_pack(Tensor self, int size) -> Tensor
  doc: >-
    A bit for each value, lowest first, which is 0 if the value is negative. The last byte is filled
    with zeros, and the bytes come in `size` rows.
  source: "manual: npu_sign_bits_pack"
  chips: &sign_chips [910A, 310P, A2, A3]
  generations: [aclop]
  dtypes: {self: [float32, float16]}
  moves: true
  sample: f(29), 2

- schema: npu_sign_bits_unpack(Tensor input, int size, ScalarType dtype) -> Tensor
  doc: 1 for each set bit and -1 for each other, lowest first, in `size` rows.
  source: "manual: npu_sign_bits_unpack"
  chips: *sign_chips
  generations: [aclop]
  dtypes: {input: uint8}
  moves: true
  sample: codes(6, dtype=uint8), 3, float16
