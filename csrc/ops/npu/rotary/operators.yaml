# A manual's list of chips is known to be incomplete, so another chip is only a doubt. That is all
# that `evidence: inferred` covers here.

- schema: >-
    npu_rotary_mul(Tensor self, Tensor r1, Tensor r2, str rotary_mode='half', Tensor? rotate=None)
    -> Tensor
  doc: >-
    x * r1 + R(x) * r2, where R turns each pair (a, b) into (-b, a), or multiplies by `rotate`. Pairs
    lie half a head apart, or with "interleave" side by side.
  <<: &rotary_mul
    source: "manual: npu_rotary_mul"
    evidence: inferred
    chips: [910A, 310P, A2, A3, 950]
    feature: the fused norms, rotary embedding and activations
    generations: [aclop, aclnn]
    dtypes: {self: floats, r1: floats, r2: floats}
  backward:
    self, r1, r2: foothill::npu_rotary_mul_backward(grad, self, r1, r2, rotary_mode, rotate, needs)
  sample:
    - h(2, 3, 4, 64), h(1, 3, 1, 64), h(1, 3, 1, 64)
    - h(2, 3, 4, 64), h(1, 3, 1, 64), h(1, 3, 1, 64), "interleave"

- schema: >-
    npu_rotary_mul_backward(Tensor grad, Tensor self, Tensor r1, Tensor r2, str rotary_mode='half')
    -> (Tensor, Tensor, Tensor)
  doc: The gradients of npu_rotary_mul.
  <<: *rotary_mul
  sample: h(2, 3, 4, 64), h(2, 3, 4, 64), h(1, 3, 1, 64), h(1, 3, 1, 64)

- schema: >-
    foothill::npu_rotary_mul_backward(Tensor grad, Tensor self, Tensor r1, Tensor r2,
    str rotary_mode, Tensor? rotate, bool[3] needs) -> (Tensor, Tensor, Tensor)
  doc: The same, without the gradients of r1 and r2 unless they are needed, which is rare.
  dtypes: {self: floats, r1: floats, r2: floats}
  function: rotary_mul_gradients
  sample: h(2, 3, 4, 64), h(2, 3, 4, 64), h(1, 3, 1, 64), h(1, 3, 1, 64), "half", None, ALL

- schema: >-
    npu_apply_rotary_pos_emb(Tensor query, Tensor key, Tensor cos, Tensor sin, str layout='BSND',
    str rotary_mode='half') -> (Tensor, Tensor)
  doc: npu_rotary_mul of query and key, in place, on the channels that cos covers.
  source: "manual: npu_apply_rotary_pos_emb"
  evidence: inferred
  chips: [310P, A2, A3, 950]
  generations: [aclnn]
  dtypes: {query: floats, key: floats, cos: floats, sin: floats}
  writes: [query, key]
  returns: [query, key]
  sample: h(2, 3, 4, 64), h(2, 3, 5, 64), h(2, 3, 1, 64), h(2, 3, 1, 64)
