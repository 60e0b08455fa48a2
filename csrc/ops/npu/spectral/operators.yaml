- schema: >-
    fft_r2c_backward(Tensor grad, int[] dim, int normalization, bool onesided, int last_dim_size)
    -> Tensor
  doc: >-
    The gradient of torch.fft.rfftn, whose input had last_dim_size elements along the last of dim.
    normalization is 0 for none, 1 to divide by the root of the size, and 2 by the size.
  <<: &transform
    source: FFTr2cKernelNpuOpApi.cpp, FFTc2rKernelNpuOpApi.cpp
    evidence: source
    generations: [aclnn]
    choices: {normalization: [0, 1, 2]}
  sample: f(3, 4, dtype=complex64), [1], 1, True, 7

- schema: fft_c2r_backward(Tensor grad, int[] dim, int normalization) -> Tensor
  doc: The gradient of torch.fft.irfftn.
  <<: *transform
  dtypes: {grad: [float32, float64]}
  sample: f(3, 7), [1], 2

- schema: >-
    stft_backward(Tensor grad_output, Tensor self, int n_fft, int? hop_length=None,
    int? win_length=None, Tensor? window=None, bool normalized=False, bool? onesided=None,
    bool? return_complex=None) -> Tensor
  doc: The gradient of torch.stft with center=False.
  source: StftKernelNpuOpApi.cpp
  evidence: source
  generations: [aclnn]
  sample: f(4, 5, 3, 2), f(4, 12), 8, 2, 6, f(6)
