- schema: npu_alloc_float_status(Tensor self) -> Tensor
  doc: Eight float32 zeros on the device of self, for the next two operators.
  <<: &status
    source: "manual: npu_alloc_float_status, npu_get_float_status, npu_clear_float_status"
    generations: [aclop]
    moves: true
  sample: f(8)

- schema: npu_get_float_status(Tensor self, int mode=0) -> Tensor
  doc: Eight int32 numbers, of which the first is the overflow flag of the device of self.
  <<: *status
  unimplemented: [mode]
  stateful: true
  sample: f(8)

- schema: npu_clear_float_status(Tensor self, int mode=0) -> Tensor
  doc: Clears that flag, and gives eight float32 zeros.
  <<: *status
  unimplemented: [mode]
  stateful: true
  sample: f(8)
