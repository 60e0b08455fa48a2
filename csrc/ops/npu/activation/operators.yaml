# A manual's list of chips is known to be incomplete, so another chip is only a doubt. That is all
# that `evidence: inferred` covers here.

- schema: npu_gelu(Tensor self, *, str approximate='none') -> Tensor
  doc: GELU, exact or in its tanh form, whatever the options say of torch's own.
  <<: &pointwise
    source: "manual: npu_gelu, npu_fast_gelu, npu_silu"
    evidence: inferred
    chips: [910A, 310P, A2, A3, 950]
    feature: the fused norms, rotary embedding and activations
    dtypes: {self: floats}
    limits: {self: {rank: {max: 8}, evidence: manual}}
  generations: [aclnn]
  choices: {approximate: [none, tanh]}
  backward: {self: "npu_gelu_backward(grad, self, approximate=approximate)"}
  sample: h(3, 5, 32)

- schema: npu_gelu_backward(Tensor grad_output, Tensor self, *, str approximate='none') -> Tensor
  doc: The gradient of npu_gelu. Its two tensors are broadcast and promoted.
  <<: *pointwise
  generations: [aclnn]
  choices: {approximate: [none, tanh]}
  sample: h(3, 5, 32), h(3, 5, 32)

- schema: npu_fast_gelu(Tensor self) -> Tensor
  doc: x * sigmoid(1.702 * x).
  <<: *pointwise
  generations: [aclop, aclnn]
  backward: {self: "npu_fast_gelu_backward(grad, self)"}
  sample: h(3, 5, 32)

- schema: fast_gelu(Tensor self) -> Tensor
  doc: The older name of npu_fast_gelu.
  <<: *pointwise
  generations: [aclop, aclnn]
  backward: {self: "npu_fast_gelu_backward(grad, self)"}
  sample: h(3, 5, 32)

- schema: npu_fast_gelu_backward(Tensor grad, Tensor self) -> Tensor
  doc: The gradient of npu_fast_gelu.
  <<: *pointwise
  generations: [aclop, aclnn]
  sample: h(3, 5, 32), h(3, 5, 32)

- schema: npu_silu(Tensor self) -> Tensor
  doc: x * sigmoid(x).
  <<: *pointwise
  generations: [aclop]
  limits: {self: {dtype: [float32, float16], rank: {max: 8}, evidence: manual}}
  backward: {self: "npu_silu_backward(grad, self, result)"}
  sample: h(3, 5, 32)

- schema: npu_silu_(Tensor(a!) self) -> Tensor(a!)
  form_of: npu_silu
  sample: h(3, 5, 32)

- schema: npu_silu_backward(Tensor grad_output, Tensor x0, Tensor x1) -> Tensor
  doc: The gradient of npu_silu, whose input was x0 and whose result was x1.
  <<: *pointwise
  generations: [aclop]
  dtypes: {x0: floats}
  limits: {x0: {dtype: [float32, float16], rank: {max: 8}, evidence: manual}}
  sample: h(3, 5, 32), h(3, 5, 32), h(3, 5, 32)

- schema: npu_mish(Tensor self) -> Tensor
  doc: x * tanh(softplus(x)).
  source: "manual: npu_mish"
  generations: [aclop]
  limits: {self: {dtype: [float32, float16]}}
  backward: {self: "npu_mish_backward(grad, self)"}
  sample: h(3, 5, 32)

- schema: npu_mish_backward(Tensor grad, Tensor input) -> Tensor
  doc: The gradient of npu_mish.
  source: "manual: npu_mish"
  generations: [aclop]
  sample: h(3, 5, 32), h(3, 5, 32)

- schema: npu_swiglu(Tensor self, int dim=-1) -> Tensor
  doc: silu(a) * b, where a and b are the halves of self along dim.
  <<: &gated
    source: "manual: npu_swiglu; _op_plugin_docs.py; vllm-ascend: _310p/ops/activation.py"
    evidence: inferred
    chips: [A2, A3, 950]
    feature: npu_geglu and the gradient of npu_swiglu
    generations: [aclnn]
    dtypes: {self: floats}
    limits: {self: {rank: {max: 8}, evidence: manual}}
  chips: [310P, A2, A3, 950]
  feature: npu_swiglu
  backward: {self: "npu_swiglu_backward(grad, self, dim)"}
  sample: h(3, 5, 32)

- schema: npu_swiglu_backward(Tensor grad_output, Tensor self, int dim=-1) -> Tensor
  doc: The gradient of npu_swiglu.
  <<: *gated
  sample: h(3, 5, 16), h(3, 5, 32)

- schema: >-
    npu_geglu(Tensor self, int dim=-1, int approximate=1, bool activate_left=False)
    -> (Tensor, Tensor)
  doc: >-
    a * gelu(b) and gelu(b), where a and b are the halves of self along dim, or with activate_left
    the other way round. approximate is 0 for the exact form and 1 for tanh.
  <<: *gated
  backward: {self: "npu_geglu_grad(grad, self, result1, dim, approximate, activate_left)"}
  sample: h(3, 5, 32)

- schema: >-
    npu_geglu_grad(Tensor grad_output, Tensor self, Tensor gelu, int dim=-1, int approximate=1,
    bool activate_left=False) -> Tensor
  doc: The gradient of npu_geglu.
  <<: *gated
  sample: h(3, 5, 16), h(3, 5, 32), h(3, 5, 16)

- schema: npu_gelu_mul(Tensor input, *, str approximate='none') -> Tensor
  doc: gelu(a) * b, where a and b are the halves of the last dimension.
  source: "manual: npu_gelu_mul"
  evidence: inferred
  chips: [910A, 310P, A2, A3, 950]
  generations: [aclnn]
  dtypes: {input: floats}
  choices: {approximate: [none, tanh]}
  limits: {input: {rank: {min: 2, max: 8}, size: {dims: [-1], max: 1024}, evidence: manual}}
  sample: h(3, 5, 32)

- schema: >-
    npu_clipped_swiglu(Tensor x, *, Tensor? group_index=None, int dim=-1, float alpha=1.702,
    float limit=7.0, float bias=1.0, bool interleaved=True) -> Tensor
  doc: >-
    a * sigmoid(alpha * a) * (b + bias), with a at most limit and b within ±limit. A row is the
    dimensions from dim on, and a and b are its even and odd elements, or else its halves. Only the
    first sum(group_index) rows are computed, and the rest are zeros.
  source: "manual: npu_clipped_swiglu"
  evidence: inferred
  chips: [A2, A3, 950]
  generations: [aclnn]
  dtypes: {x: floats, group_index: int64}
  limits: {x: {rank: {min: 2}, evidence: manual}}
  sample: h(5, 32), group_index=tensor([2, 3]), limit=1.0
