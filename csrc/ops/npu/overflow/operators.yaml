- schema: npu_alloc_float_status(Tensor self) -> Tensor
  doc: Eight float32 zeros on the device of self, for the next two operators.
  <<: &status
    source: "manual: npu_alloc_float_status, npu_get_float_status, npu_clear_float_status"
    generations: [aclop]
    moves: true
  sample: f(8)

- schema: npu_get_float_status(Tensor self, int mode=0) -> Tensor
  doc: >-
    Eight int32 numbers, of which the first is the overflow flag of the device of self. Mode 1 reads
    a second flag, which a debugger can clear without hiding the overflow from the loss scaler.
  <<: *status
  stateful: true
  sample: f(8)

- schema: npu_clear_float_status(Tensor self, int mode=0) -> Tensor
  doc: Clears that mode's flag, and gives eight float32 zeros.
  <<: *status
  stateful: true
  sample: f(8)

- schema: _amp_foreach_non_finite_check(Tensor[] scaled_grads) -> bool
  doc: Reads and clears the overflow flag of the current device. As on the card, no gradient is read.
  source: AmpForeachNonFiniteCheckAndUnscaleKernelNpu.cpp
  evidence: source
  generations: [aclop]
  composite: true
  stateful: true
  tuning_only: [scaled_grads]
  function: take_flag
  sample: "[f(3, 5), f(4)]"
