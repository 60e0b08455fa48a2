- schema: >-
    npu_batch_gather_matmul_(Tensor(a!) self, Tensor x, Tensor weight_b, Tensor indices,
    Tensor? weight_a=None, int layer_idx=0, float scale=1e-3, int y_offset=0, int y_slice_size=-1)
    -> Tensor(a!)
  doc: >-
    Adds `scale * B @ A @ x[i]` to row i of self from column y_offset on, where A and B are the
    weights at `[indices[i], layer_idx]`. A may be absent, and an index of -1 leaves its row alone.
  <<: &lora
    source: _op_plugin_docs.py
    chips: [310P, A2, A3]
    feature: npu_batch_gather_matmul
    generations: [aclnn]
    dtypes: {self: floats, indices: [int32, int64]}
    limits:
      self: {dtype: float16, empty: false}
      x: {size: {dims: [1], multiple_of: 16}}
      weight_b: {size: {dims: [2], multiple_of: 16}}
      indices: {dtype: int32}
      weight_a: {size: {dims: [2], min: 16, max: 128, multiple_of: 16}}
    function: batch_gather_matmul
    sample: h(3, 16), h(3, 32), h(2, 1, 16, 16), tensor([1, -1, 0], int32), h(2, 1, 16, 32), scale=0.1

- schema: >-
    npu_batch_gather_matmul(Tensor self, Tensor x, Tensor weight_b, Tensor indices,
    Tensor? weight_a=None, int layer_idx=0, float scale=1e-3, int y_offset=0, int y_slice_size=-1)
    -> Tensor
  doc: The same. Despite its name, it too writes self and returns it.
  <<: *lora
  writes: [self]
  returns: [self]

# The generated name would be that of the other entry's functional form.
- schema: >-
    foothill::npu_batch_gather_matmul_in_place_functional(Tensor self, Tensor x, Tensor weight_b,
    Tensor indices, Tensor? weight_a, int layer_idx, float scale, int y_offset, int y_slice_size)
    -> Tensor
  form_of: npu_batch_gather_matmul_
