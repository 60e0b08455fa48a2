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
