# The samples drop nothing, so that their results can be compared.

- schema: _npu_dropout(Tensor self, float p) -> (Tensor, Tensor)
  doc: >-
    Dropout, and its mask. Bit n % 8 of byte n / 8 is set if element n is kept, and the mask is
    padded to a multiple of 128 bits. A seed gives other masks than it does on a card.
  <<: &bits
    source: NativeDropoutKernelNpuOpApi.cpp, DropoutKernelNpu.cpp
    evidence: source
    generations: [aclop, aclnn]
    dtypes: {self: floats}
    arguments: Dropout
  random: true
  backward: {self: "npu_dropout_backward(grad, result1, p)"}
  sample: h(3, 5), 0.0

- schema: npu_dropout_do_mask(Tensor self, Tensor mask, float p) -> (Tensor, Tensor)
  doc: self / (1 - p) where the bit mask is set and 0 elsewhere, and a copy of the mask.
  <<: *bits
  generations: [aclop]
  backward: {self: "npu_dropout_backward(grad, mask, p)"}
  sample: &masked h(3, 5), integers(0, 256, 16, dtype=uint8), 0.25

- schema: npu_dropout_backward(Tensor grad_output, Tensor mask, float p) -> Tensor
  doc: The gradient of _npu_dropout and npu_dropout_do_mask.
  <<: *bits
  dtypes: {grad_output: floats}
  rename: {grad_output: self}
  sample: *masked

- schema: >-
    npu_dropout_gen_mask(int[] size, float p, *, ScalarType? dtype=None, Layout? layout=None,
    Device? device=None, bool? pin_memory=None) -> Tensor
  doc: The bit mask that _npu_dropout would draw for a tensor of that size.
  source: DropoutGenMaskKernelNpuOpApi.cpp
  evidence: source
  composite: true
  tuning_only: [dtype]
  sample: {call: "[3, 5], 0.0", results: shapes}

- schema: foothill::npu_dropout_gen_mask(Tensor place, int elements, float p) -> Tensor
  doc: The same as one launch, on the device of `place`.
  function: drawn_mask
  random: true

- schema: >-
    _npu_dropout_gen_mask.Tensor(Tensor self, int[] size, float p, int seed, int offset, *,
    bool? parallel=True, bool? sync=None) -> Tensor
  doc: >-
    A bit mask on the device of self, which seed and offset decide. They give other bits than they
    do on a card.
  source: DropoutGenMaskKernelNpuOpApi.cpp
  evidence: source
  generations: [aclop, aclnn]
  tuning_only: [parallel, sync]
  function: seeded_mask
  sample: h(1), [8, 16], 0.0, 2, 0

- schema: _dropout_with_byte_mask(Tensor self, float p) -> (Tensor, Tensor)
  doc: Dropout, and a uint8 mask of its shape that is 1 where an element is kept.
  <<: &bytes
    source: DropoutWithByteMaskKernelNpu.cpp
    evidence: source
    generations: [aclop]
    dtypes: {self: floats}
    arguments: Dropout
  function: dropout_and_byte_mask
  random: true
  backward: {self: "_dropout_with_byte_mask_backward(grad, result1, p)"}
  sample: h(3, 5), 0.0

- schema: _dropout_with_byte_mask_backward(Tensor grad_output, Tensor mask, float p) -> Tensor
  doc: The gradient of _dropout_with_byte_mask.
  <<: *bytes
  dtypes: {grad_output: floats}
  rename: {grad_output: self}
  sample: h(3, 5), integers(0, 2, 3, 5, dtype=uint8), 0.25

- schema: dropout_with_byte_mask(Tensor self, float p, bool train) -> Tensor
  doc: Dropout through _dropout_with_byte_mask, or self if it would drop nothing.
  source: DropoutWithByteMaskKernelNpu.cpp
  evidence: source
  composite: true
  arguments: Dropout
  sample: {call: "h(3, 5), 0.25, True", results: shapes}

- schema: >-
    npu_dropout_with_add_softmax(Tensor self, Tensor x1, Scalar alpha, float prob, int dim)
    -> (Tensor, Tensor, Tensor)
  doc: >-
    A flat mask of bytes, softmax(alpha * self + x1), and the dropout of that, which drops with the
    probability prob.
  <<: &add_softmax
    source: "manual: npu_dropout_with_add_softmax"
    generations: [aclop]
  dtypes: {self: floats}
  limits: {self: {rank: 4, size: {dims: [-2, -1], min: 128, max: 512, multiple_of: 128}}}
  random: true
  backward:
    self, x1: npu_dropout_with_add_softmax_backward(grad2, result, result1, alpha, prob, dim)
  sample: {call: "h(2, 3, 5, 7), h(2, 3, 5, 7), 0.5, 0.0, -1", lenient: true, results: shapes}

- schema: >-
    npu_dropout_with_add_softmax_backward(Tensor grad, Tensor mask, Tensor softmax_out, Scalar alpha,
    float prob, int dim) -> (Tensor, Tensor)
  doc: The gradients of npu_dropout_with_add_softmax.
  <<: *add_softmax
  dtypes: {softmax_out: floats}
  sample: h(3, 5), integers(0, 2, 128, dtype=uint8), h(3, 5), 0.5, 0.25, -1
