- schema: >-
    _quantize_per_tensor_impl.out(Tensor inputs, Tensor scales, Tensor zero_points, ScalarType dtype,
    *, Tensor(a!) result) -> Tensor(a!)
  doc: >-
    Fills result with round(inputs / scales + zero_points), within the range of dtype, which is
    qint8, quint8 or qint32. result has the plain integer dtype of that range.
  <<: &affine
    source: QuantizePerTensorKernelNpuOpApi.cpp, QuantizePerChannelKernelNpuOpApi.cpp
    evidence: source
    generations: [aclop, aclnn]
    dtypes:
      inputs: floats
      scales: [floats, float64]
      zero_points: [int8, uint8, int32, int64, floats]
    arguments: Affine
  sample: f(3, 5), positive(1), codes(1), qint8, result=codes(3, 5)

- schema: >-
    _quantize_per_channel_impl.out(Tensor inputs, Tensor scales, Tensor zero_points, int axis,
    ScalarType dtype, *, Tensor(a!) result) -> Tensor(a!)
  doc: The same, with a scale and a zero point for each position along axis.
  <<: *affine
  sample: f(3, 5), positive(3), codes(3), 0, qint8, result=codes(3, 5)
