# A manual's list of chips is known to be incomplete, so another chip is only a doubt. That is all
# that `evidence: inferred` covers here.

- schema: >-
    npu_rotary_mul(Tensor self, Tensor r1, Tensor r2, str rotary_mode='half', Tensor? rotate=None)
    -> Tensor
  doc: >-
    x * r1 + R(x) * r2, where R turns each pair (a, b) into (-b, a), or multiplies by `rotate`. Pairs
    lie half a head apart, or with "interleave" side by side. The 950 adds "quarter", where they lie
    a quarter apart, and "interleave-half", which is npu_interleave_rope.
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

- schema: npu_interleave_rope(Tensor x, Tensor cos, Tensor sin) -> Tensor
  doc: Moves the even channels of each head before the odd ones, and then is npu_rotary_mul.
  source: "manual: npu_interleave_rope"
  chips: [A2, A3, 950]
  generations: [aclnn]
  dtypes: {x: floats, cos: floats, sin: floats}
  limits:
    x:
      - {rank: 4}
      - {dtype: halves, size: {dims: [-1], min: 64, max: 64}, chips: [A2, A3]}
    cos:
      - {rank: 4}
      - {size: {dims: [1], min: 1, max: 1}, chips: [A2, A3]}
  sample: h(2, 3, 1, 64), h(2, 1, 1, 64), h(2, 1, 1, 64)

- schema: >-
    npu_mrope(Tensor positions, Tensor query, Tensor key, Tensor cos_sin_cache, int head_size, *,
    int[]? mrope_section=None, str? rotary_mode='half', str? cache_mode='default')
    -> (Tensor, Tensor)
  doc: >-
    Rotates the first channels of each head by the row of cos_sin_cache at the token's position, which
    holds the cosines and then the sines. With several rows of positions, mrope_section says how many
    frequencies each row serves: in runs, or with cache_mode "interleave" in turns.
  source: "manual: npu_mrope"
  chips: [A2, A3, 950]
  generations: [aclnn]
  dtypes: &cached {positions: [int32, int64], query: floats, key: floats, cos_sin_cache: floats}
  sample: integers(0, 5, 3, 2), h(2, 64), h(2, 32), h(5, 32), 32, mrope_section=[4, 6, 6]

- schema: >-
    atb::_npu_rotary_embedding(Tensor positions, Tensor(a!) query, Tensor(b!) key, int head_size,
    Tensor cos_sin_cache, bool is_neox_style) -> ()
  doc: >-
    npu_mrope of whole heads with one position for each token, in place. The card goes on using the
    first cos_sin_cache that a process passes, where Foothill reads the one given.
  source: RopeAtb.cpp
  evidence: inferred
  chips: [310P, A2, A3]
  dtypes: *cached
  sample: integers(0, 5, 3), h(3, 32), h(3, 16), 16, h(5, 16), True
