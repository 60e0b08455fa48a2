- schema: >-
    npu_roi_align(Tensor self, Tensor rois, float spatial_scale, int pooled_height, int pooled_width,
    int sample_num, int roi_end_mode) -> Tensor
  doc: >-
    The mean of sample_num squared bilinear samples in each bin of [K, 5] regions, which are an image's
    index and two corners. A sample_num below 1 takes about one for each pixel. roi_end_mode 0 is
    torchvision's aligned=False, 1 first adds 1 to the far corner, and 2 and 3 are aligned=True. Its
    gradient must be asked of npu_roi_alignbk.
  <<: &roi_align
    source: RoiAlignKernelNpu.cpp, RoiAlignBackwardKernelNpu.cpp, contrib/module/roi_align.py
    evidence: source
    generations: [aclop, aclnn]
    dtypes: {self: floats, rois: floats}
    choices: {roi_end_mode: [0, 1, 2, 3]}
  sample: f(2, 3, 6, 7), tensor([[1, 1, 2, 9, 8], [0, -1, 0, 5, 13]], float32), 0.5, 2, 3, 2, 0

- schema: >-
    npu_roi_alignbk(Tensor self, Tensor rois, int[] xdiff_shape, int pooled_width, int pooled_height,
    float spatial_scale, int sample_num, int? roi_end_mode=None) -> Tensor
  doc: The gradient of npu_roi_align. The width comes first here, and roi_end_mode defaults to 1.
  <<: *roi_align
  sample: >-
    f(2, 3, 2, 3), tensor([[1, 1, 2, 9, 8], [0, -1, 0, 5, 13]], float32), [2, 3, 6, 7], 3, 2, 0.5, 0

- schema: >-
    npu_ps_roi_pooling(Tensor self, Tensor rois, float spatial_scale, int group_size, int output_dim)
    -> Tensor
  doc: >-
    R-FCN's position-sensitive mean pooling of [B, 5, K] regions, to [B * K, output_dim, group_size,
    group_size]. Each bin reads a channel of its own. Corners are rounded, and name whole pixels.
  <<: &ps_roi
    source: PsRoiPoolingKernelNpu.cpp
    evidence: source
    generations: [aclop]
    arguments: PsRoiPooling
  dtypes: {self: floats, rois: floats}
  limits: &groups
    group_size: {value: {max: 127}, evidence: manual, source: "manual: npu_ps_roi_pooling"}
  backward:
    self: foothill::ps_roi_pooling_gradient(grad, rois, spatial_scale, group_size, output_dim, self.shape)
  sample: f(1, 8, 6, 7), tensor([[[0, 0], [1, 0], [2, 1], [9, 5], [8, 13]]], float32), 0.5, 2, 2

- schema: >-
    npu_ps_roi_pooling_backward(Tensor output_grad, Tensor rois, float spatial_scale, int group_size,
    int output_dim, SymInt[] input_size) -> Tensor
  doc: The gradient of npu_ps_roi_pooling. input_size is the input's height and width.
  <<: *ps_roi
  dtypes: {output_grad: floats, rois: floats}
  limits: *groups
  sample: >-
    f(2, 2, 2, 2), tensor([[[0, 0], [1, 0], [2, 1], [9, 5], [8, 13]]], float32), 0.5, 2, 2, [6, 7]

- schema: >-
    foothill::ps_roi_pooling_gradient(Tensor output_grad, Tensor rois, float spatial_scale,
    int group_size, int output_dim, SymInt[] input_size) -> Tensor
  doc: npu_ps_roi_pooling_backward, given the input's whole shape.
  <<: *ps_roi
  dtypes: {output_grad: floats, rois: floats}

- schema: >-
    npu_deformable_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor? bias, int[2] kernel_size,
    int[] stride, int[] padding, int[4] dilation=[1,1,1,1], int groups=1, int deformable_groups=1,
    bool modulated=True) -> (Tensor, Tensor)
  doc: >-
    Convolution of bilinear samples, and those samples as [N, C, out height * kernel height, out width *
    kernel width]. The channels of offset are every x, then every y, then if modulated every mask, each
    by deformable group and tap. stride and dilation are [1, 1, height, width], and padding is [top,
    bottom, left, right]. Results are float32, except on the 950.
  <<: &deformable
    source: DeformableConv2dKernelNpu.cpp, DeformableConv2dKernelNpuOpApi.cpp
    evidence: source
    generations: [aclop, aclnn]
    arguments: Deformable
  dtypes: {input: floats, weight: floats, offset: floats, bias: floats}
  limits:
    input: {empty: false, evidence: manual, source: "manual: npu_deformable_conv2d"}
  backward:
    input, weight, offset, bias: >-
      npu_deformable_conv2dbk(input, grad, result1, weight, offset, kernel_size, stride, padding,
      dilation, groups, deformable_groups, modulated)
  sample: >-
    f(1, 2, 4, 5), f(3, 2, 2, 2), positive(1, 12, 3, 4) / 2, f(3), [2, 2], [1, 1, 1, 1], [0, 0, 0, 0]

- schema: >-
    npu_deformable_conv2dbk(Tensor input, Tensor grad_output, Tensor offset_out, Tensor weight,
    Tensor offset, int[2] kernel_size, int[] stride, int[] padding, int[4] dilation=[1,1,1,1],
    int groups=1, int deformable_groups=1, bool modulated=True) -> (Tensor, Tensor, Tensor, Tensor)
  doc: The gradients of npu_deformable_conv2d's input, weight, offset and bias.
  <<: *deformable
  dtypes: {input: floats, grad_output: floats, offset_out: floats, weight: floats, offset: floats}
  sample: >-
    f(1, 2, 4, 5), f(1, 3, 3, 4), f(1, 2, 6, 8), f(3, 2, 2, 2), f(1, 12, 3, 4), [2, 2], [1, 1, 1, 1],
    [0, 0, 0, 0]
