# Linear algebra, distances and Fourier transforms.

# So svdvals, pinv, matrix_rank and the spectral and nuclear norms have the limit too.
- &svd
  name: svd_float32
  operators: _linalg_svd.default
  when: $A.is_not(kFloat32)
  says: the matrix must be float32
  fix: Convert it to float32, or decompose it on the CPU.
  code: ERR01002
  evidence: source
  source: LinalgSvdKernelNpuOpApi.cpp
  breaks: torch.linalg.svd(f(3, 3, dtype=float64))
  keeps: torch.linalg.svd(f(3, 3))

- <<: *svd
  name: triangular_solve_aclop_float32
  operators: triangular_solve
  generation: aclop
  when: $arguments.is_not(kFloat32)
  says: both matrices must be float32
  fix: Use torch.linalg.solve_triangular.
  source: TriangularSolveKernelNpu.cpp
  breaks: aten.triangular_solve(f(3, 2, dtype=float64), f(3, 3, dtype=float64))
  keeps: aten.triangular_solve(f(3, 2), f(3, 3))

- name: renorm_aclop_dtypes
  operators: renorm
  generation: aclop
  when: $self.is_not(kFloat16 | kFloat32)
  says: the input must be float16 or float32
  code: ERR01002
  evidence: source
  source: RenormKernelNpu.cpp
  breaks: f(3, 3, dtype=float64).renorm(2, 0, 1)
  keeps: f(3, 3).renorm(2, 0, 1)

- name: norm_aclop_float64
  operators: [norm, linalg_vector_norm]
  generation: aclop
  when: $self.is(kFloat64) || $dtype.is(kFloat64)
  kind: precision
  says: a float64 norm is computed in float32
  fix: Take the norm on the CPU if it needs float64.
  evidence: source
  source: NormKernelNpu.cpp, LinalgNormKernelNpu.cpp
  breaks: torch.linalg.vector_norm(f(3, dtype=float64))
  keeps: torch.linalg.vector_norm(f(3))

# Distances.

- &finite_p
  name: pdist_p_range
  operators: [pdist, _pdist_forward]
  when: std::isfinite($p.number) && $p > std::numeric_limits<float>::max()
  says: a finite p must fit float32
  fix: Pass p=math.inf.
  code: ERR01002
  evidence: source
  source: PdistKernelNpuOpApi.cpp
  breaks: F.pdist(f(3, 2), 1e39)
  keeps: F.pdist(f(3, 2), torch.inf)

- <<: *finite_p
  name: cdist_aclop_p_range
  operators: [cdist, _cdist_forward]
  generation: aclop
  source: CdistKernelNpu.cpp
  breaks: torch.cdist(f(3, 2), f(3, 2), 1e39)
  keeps: torch.cdist(f(3, 2), f(3, 2), torch.inf)

# Before 950 this gradient is the aclop kernel's, whatever jit_compile says. It gets cdist's inputs
# as they were given.
- name: cdist_gradient_strided
  operators: cdist
  chips: [910A, 310P, A2, 310B, A3]
  when: >-
    ($p <= 2 || std::isinf($p.number)) && ($x1.requires_grad || $x2.requires_grad) &&
    !($x1.contiguous && $x2.contiguous)
  kind: defect
  says: the card's backward refuses inputs that are not contiguous
  fix: Call contiguous() on both inputs.
  evidence: source
  source: CdistBackwardKernelNpu.cpp
  breaks: torch.cdist(f(2, 3).requires_grad_().t(), f(3, 2))
  keeps: torch.cdist(f(3, 2).requires_grad_(), f(3, 2))

# Fourier transforms. The card builds them from its matrix product or its signal library.

- name: fft_float64
  operators: [_fft_c2c, _fft_c2r, _fft_r2c]
  when: $self.is(kFloat64 | kComplex128)
  says: the card may have no transform in float64
  fix: Check it on a card, or use float32.
  evidence: inferred
  source: FFTc2cKernelNpuOpApi.cpp
  breaks: torch.fft.rfft(f(8, dtype=float64))
  keeps: torch.fft.rfft(f(8))

- name: stft_align_to_window
  operators: stft.default
  when: >-
    $align_to_window.is_true() && $win_length < $n_fft &&
    ($self.is(kFloat64 | kComplex128) || ($self.is(kFloat32) && !$window.is_not(kFloat32)))
  kind: defect
  says: the card ignores align_to_window
  fix: Pad the signal yourself.
  evidence: source
  source: StftKernelNpuOpApi.cpp
  breaks: aten.stft.default(f(32), 8, 2, 4, f(4), False, True, False, True)
  keeps: aten.stft.default(f(32), 8, 2, 4, f(4), False, True, False)

# cdist_gradient_strided has the other values of p.
- name: cdist_gradient_strided_aclop
  operators: cdist
  generation: aclop
  when: >-
    $p > 2 && std::isfinite($p.number) && ($x1.requires_grad || $x2.requires_grad) &&
    !($x1.contiguous && $x2.contiguous)
  kind: defect
  says: with jit_compile on, the card's backward refuses inputs that are not contiguous for any p
  fix: Call contiguous() on both inputs.
  evidence: source
  source: CdistBackwardKernelNpu.cpp
  breaks: torch.cdist(f(2, 3).requires_grad_().t(), f(3, 2), 3)
  keeps: torch.cdist(f(3, 2).requires_grad_(), f(3, 2), 3)

- name: vector_norm_complex_result
  operators: linalg_vector_norm.default
  generation: aclnn
  when: $self.is(kComplex)
  kind: defect
  says: the card gives the norm of a complex input a complex dtype, and not a real one
  fix: Take the norm of x.abs().
  evidence: source
  source: LinalgNormKernelNpuOpApi.cpp
  breaks: torch.linalg.vector_norm(f(3, dtype=complex64))
  keeps: torch.linalg.vector_norm(f(3, dtype=complex64).abs())

- name: slogdet_complex_result
  operators: slogdet.default
  generation: aclnn
  when: $self.is(kComplex)
  kind: defect
  says: the card gives a complex matrix a complex logabsdet, and not a real one
  fix: Take its real part.
  evidence: source
  source: SlogdetKernelNpuOpApi.cpp
  breaks: torch.slogdet(f(3, 3, dtype=complex64))
  keeps: torch.slogdet(f(3, 3))

- name: stft_window_gradient
  operators: stft.default
  when: $window.requires_grad
  kind: defect
  says: the card has no gradient for window
  fix: Detach the window. If it should learn, multiply the frames by it and call torch.fft.rfft.
  evidence: source
  source: StftKernelNpuOpApi.cpp, derivatives.yaml
  breaks: aten.stft.default(f(32), 8, 2, 8, f(8).requires_grad_(), False, True, False)
  keeps: aten.stft.default(f(32).requires_grad_(), 8, 2, 8, f(8), False, True, False)

# The report is from a 950PR. The manual marks torch.stft as unsupported on the 950DT.
- name: stft_on_950
  operators: stft.default
  chips: [950]
  when: true
  says: it has been reported as unsupported on this chip
  fix: Compute the transform on the CPU, and move its real and imaginary parts to the device.
  evidence: inferred
  source: https://github.com/vllm-project/vllm-omni/pull/7361
  breaks: torch.stft(f(32), 8, window=f(8), center=False, return_complex=True)
  keeps: torch.stft(f(32).cpu(), 8, window=f(8).cpu(), center=False, return_complex=True)
