- schema: >-
    npu_conv2d(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding,
    int[] dilation, int groups) -> Tensor
  doc: F.conv2d. A float16 result is in NC1HWC0, where internal formats are on.
  <<: &forward
    source: ConvolutionKernelNpu.cpp and the files of each convolution
    evidence: source
    generations: [aclop]
    dtypes: {input: floats, weight: floats, bias: floats}
    arguments: Convolution
  sample: &image h(2, 4, 5, 7), h(6, 2, 3, 3), h(6), [1, 2], [1, 1], [1, 1], 2

- schema: >-
    npu_conv2d.out(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding,
    int[] dilation, int groups, *, Tensor(a!) out) -> Tensor(a!)
  form_of: npu_conv2d
  sample: h(2, 4, 5, 7), h(6, 4, 3, 3), None, [1, 1], [1, 1], [1, 1], 1, out=h(2, 6, 5, 7)

- schema: >-
    npu_conv3d(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding,
    int[] dilation, int groups) -> Tensor
  doc: F.conv3d.
  <<: *forward
  sample: h(2, 4, 3, 5, 7), h(6, 4, 1, 1, 1), h(6), [1, 1, 1], [0, 0, 0], [1, 1, 1], 1

- schema: >-
    npu_conv3d.out(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding,
    int[] dilation, int groups, *, Tensor(a!) out) -> Tensor(a!)
  form_of: npu_conv3d
  sample: >-
    h(2, 4, 3, 5, 7), h(6, 4, 1, 1, 1), None, [1, 1, 1], [0, 0, 0], [1, 1, 1], 1,
    out=h(2, 6, 3, 5, 7)

- schema: >-
    npu_convolution(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding,
    int[] dilation, int groups) -> Tensor
  doc: npu_conv2d or npu_conv3d, by the input's dimensions, with a gradient.
  <<: *forward
  backward:
    input, weight, bias: >-
      npu_convolution_backward(input, grad, weight, stride, padding, dilation, groups, needs)
  sample: *image

- schema: >-
    npu_conv_transpose2d(Tensor input, Tensor weight, Tensor? bias, int[] padding,
    int[] output_padding, int[] stride, int[] dilation, int groups) -> Tensor
  doc: F.conv_transpose2d.
  <<: *forward
  sample: &transposed h(2, 4, 5, 7), h(4, 6, 3, 3), h(6), [1, 1], [0, 1], [1, 2], [1, 1], 1

- schema: >-
    npu_convolution_transpose(Tensor input, Tensor weight, Tensor? bias, int[] padding,
    int[] output_padding, int[] stride, int[] dilation, int groups) -> Tensor
  doc: F.conv_transpose2d or F.conv_transpose3d, by the input's dimensions, with a gradient.
  <<: *forward
  backward:
    input, weight, bias: >-
      npu_convolution_transpose_backward(input, grad, weight, padding, output_padding, stride,
      dilation, groups, needs)
  sample: *transposed

- schema: >-
    npu_conv2d_backward(Tensor input, Tensor grad_output, Tensor weight, int[] stride,
    int[] padding, int[] dilation, int groups, bool[3] output_mask) -> (Tensor, Tensor, Tensor)
  doc: The gradients of npu_conv2d's input, weight and bias. That of the weight is float32.
  <<: &backward
    <<: *forward
    dtypes: {input: floats, weight: floats}
  sample: &image_gradient >-
    h(2, 4, 5, 7), h(2, 6, 5, 7), h(6, 4, 3, 3), [1, 1], [1, 1], [1, 1], 1, ALL

- schema: >-
    npu_conv3d_backward(Tensor input, Tensor grad, Tensor weight, int[] stride, int[] padding,
    int[] dilation, int groups, bool[3] output_mask) -> (Tensor, Tensor, Tensor)
  doc: The same for npu_conv3d.
  <<: *backward
  rename: {grad: grad_output}
  sample: >-
    h(2, 4, 3, 5, 7), h(2, 6, 3, 5, 7), h(6, 4, 1, 1, 1), [1, 1, 1], [0, 0, 0], [1, 1, 1], 1, ALL

- schema: >-
    npu_conv_transpose2d_backward(Tensor input, Tensor grad_output, Tensor weight, int[] padding,
    int[] output_padding, int[] stride, int[] dilation, int groups, bool[3] output_mask)
    -> (Tensor, Tensor, Tensor)
  doc: The gradients of npu_conv_transpose2d's input, weight and bias. That of the weight is float32.
  <<: *backward
  sample: &transposed_gradient >-
    h(2, 4, 5, 7), h(2, 6, 5, 7), h(4, 6, 3, 3), [1, 1], [0, 0], [1, 1], [1, 1], 1, ALL

- schema: >-
    npu_conv_transpose3d_backward(Tensor input, Tensor grad_output, Tensor weight, int[] padding,
    int[] output_padding, int[] stride, int[] dilation, int groups, bool[3] output_mask)
    -> (Tensor, Tensor, Tensor)
  doc: The same in three dimensions.
  <<: *backward
  sample: >-
    h(2, 4, 3, 5, 7), h(2, 6, 3, 5, 7), h(4, 6, 1, 1, 1), [0, 0, 0], [0, 0, 0], [1, 1, 1], [1, 1, 1],
    1, ALL

- schema: >-
    npu_convolution_backward(Tensor input, Tensor grad_output, Tensor weight, int[] stride,
    int[] padding, int[] dilation, int groups, bool[3] output_mask) -> (Tensor, Tensor, Tensor)
  doc: The gradients of npu_convolution.
  <<: *backward
  sample: *image_gradient

- schema: >-
    npu_convolution_transpose_backward(Tensor input, Tensor grad, Tensor weight, int[] padding,
    int[] output_padding, int[] stride, int[] dilation, int groups, bool[3] grad_input_mask)
    -> (Tensor, Tensor, Tensor)
  doc: The gradients of npu_convolution_transpose.
  <<: *backward
  rename: {grad: grad_output, grad_input_mask: output_mask}
  sample: *transposed_gradient

- schema: >-
    _conv_depthwise2d_backward(Tensor grad_output, Tensor self, Tensor weight, int[2] kernel_size,
    int[2] stride, int[2] padding, int[2] dilation, bool[2] output_mask)
    -> (Tensor grad_input, Tensor grad_weight)
  doc: The gradients of a convolution with a group for each channel.
  <<: &of_aten
    <<: *forward
    dtypes: {self: floats, weight: floats}
    rename: {self: input}
  sample: >-
    h(2, 4, 5, 7), h(2, 4, 5, 7), h(4, 1, 3, 3), [3, 3], [1, 1], [1, 1], [1, 1], [True, True]

- schema: >-
    slow_conv_dilated2d_backward(Tensor grad_output, Tensor self, Tensor weight, int[2] kernel_size,
    int[2] stride, int[2] padding, int[2] dilation, bool[3] output_mask)
    -> (Tensor grad_input, Tensor grad_weight, Tensor grad_bias)
  doc: The gradients of F.conv2d with one group.
  <<: *of_aten
  generations: [aclop, aclnn]
  sample: h(2, 6, 5, 7), h(2, 4, 5, 7), h(6, 4, 3, 3), [3, 3], [1, 1], [2, 2], [2, 2], ALL

- schema: >-
    slow_conv_transpose2d_backward(Tensor grad_output, Tensor self, Tensor weight,
    int[2] kernel_size, int[2] stride, int[2] padding, int[2] output_padding, int[2] dilation,
    bool[3] output_mask) -> (Tensor grad_input, Tensor grad_weight, Tensor grad_bias)
  doc: >-
    The gradients of F.conv_transpose2d with one group. The aclop kernel gives the weight's in
    float32.
  <<: *of_aten
  generations: [aclop, aclnn]
  sample: h(2, 6, 5, 7), h(2, 4, 5, 7), h(4, 6, 3, 3), [3, 3], [1, 1], [1, 1], [0, 0], [1, 1], ALL
