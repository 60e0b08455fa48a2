# Interpolation. Where a scale is given, PyTorch samples by it and not by the ratio of the sizes.
- name: bilinear_float64
  operators: upsample_bilinear2d
  generation: aclnn
  when: $self.is(kFloat64)
  says: self must not be float64
  fix: Use float32.
  code: ERR01002
  evidence: source
  source: UpsampleBilinear2dKernelNpuOpApi.cpp
  breaks: aten.upsample_bilinear2d.default(f(1, 1, 2, 2, dtype=float64), [4, 4], False)
  keeps: aten.upsample_bilinear2d.default(f(1, 1, 2, 2), [4, 4], False)

- name: bilinear_float64_in_float32
  operators: upsample_bilinear2d
  generation: aclop
  when: $self.is(kFloat64)
  kind: precision
  says: the card interpolates float64 in float32
  fix: Use float32, or interpolate on the CPU.
  evidence: source
  source: UpsampleBilinear2dKernelNpu.cpp
  breaks: F.interpolate(f(1, 1, 2, 2, dtype=float64), 4, mode="bilinear")
  keeps: F.interpolate(f(1, 1, 2, 2), 4, mode="bilinear")

- name: interpolation_ignores_scales
  operators: [upsample_nearest1d, upsample_nearest2d, upsample_nearest3d, upsample_bilinear2d, upsample_trilinear3d]
  generation: aclop
  when: >-
    !$align_corners.is_true() &&
    (std::abs($scales.number * $self.size(-1) - $output_size[-1].number) > 1e-3 ||
     std::abs($scales_w.number * $self.size(-1) - $output_size[-1].number) > 1e-3 ||
     std::abs($scales_h.number * $self.size(-2) - $output_size[-2].number) > 1e-3 ||
     std::abs($scales_d.number * $self.size(-3) - $output_size[-3].number) > 1e-3)
  kind: defect
  says: the card samples by the ratio of the sizes, which here is not scale_factor
  fix: Pass size, or recompute_scale_factor=True.
  evidence: source
  source: >-
    UpsampleNearest1dKernelNpu.cpp, UpsampleNearest2dKernelNpu.cpp, UpSampleNearest3dKernelNpu.cpp,
    UpsampleBilinear2dKernelNpu.cpp, UpsampleTrilinear3dKernelNpu.cpp
  breaks: F.interpolate(f(1, 1, 4, 5), scale_factor=1.5, mode="bilinear")
  keeps: F.interpolate(f(1, 1, 4, 6), scale_factor=1.5, mode="bilinear")

# Both known crashes are at a factor of 480. 50 is where upstream stops trusting its other kernels.
- name: linear_downsampling
  operators: upsample_linear1d
  chips: [A2, A3]
  generation: aclnn
  when: $self.size(-1) > 50 * $output_size[0].number
  says: linear downsampling by a large factor has crashed the vector core, with error 507015
  fix: Take the two neighbours of each point with index_select, and blend them.
  evidence: inferred
  source: https://github.com/QwenAudio/CosyVoice/pull/1937
  breaks: F.interpolate(f(1, 9, 6720), scale_factor=1 / 480, mode="linear")
  keeps: F.interpolate(f(1, 9, 700), size=14, mode="linear")

# Antialiasing.
- &antialiasing
  name: antialiasing_on_cpu
  operators: [_upsample_bilinear2d_aa, _upsample_bicubic2d_aa, _upsample_bilinear2d_aa_backward, _upsample_bicubic2d_aa_backward]
  chips: [910A, 310P, 310B]
  when: true
  kind: fallback
  says: the card interpolates with antialiasing on the CPU
  fix: Resize before moving the data, or pass antialias=False.
  evidence: source
  source: UpsampleBilinear2dAAKernelNpuOpApi.cpp, UpsampleBicubic2dAAKernelNpuOpApi.cpp
  breaks: F.interpolate(f(1, 1, 8, 8), 4, mode="bicubic", antialias=True)
  keeps: F.interpolate(f(1, 1, 8, 8), 4, mode="bicubic")

- <<: *antialiasing
  name: antialiased_downsampling
  operators: [_upsample_bilinear2d_aa, _upsample_bicubic2d_aa]
  chips: [A2, A3, 950]
  when: >-
    ($scales_h > 0 ? 1 / $scales_h.number : $self.size(-2) / $output_size[0].number) > 50 ||
    ($scales_w > 0 ? 1 / $scales_w.number : $self.size(-1) / $output_size[1].number) > 50
  says: the card goes to the CPU to shrink by a factor above 50 with antialiasing
  fix: Shrink in two steps.
  breaks: F.interpolate(f(1, 1, 2, 102), 2, mode="bilinear", antialias=True)
  keeps: F.interpolate(f(1, 1, 2, 100), 2, mode="bilinear", antialias=True)

- <<: *antialiasing
  name: antialiased_bilinear_gradient
  operators: _upsample_bilinear2d_aa_backward
  chips: [A2, A3, 950]
  when: >-
    ($scales_h > 0 ? 1 / $scales_h.number : $input_size[2].number / $output_size[0].number) < 0.02 ||
    ($scales_w > 0 ? 1 / $scales_w.number : $input_size[3].number / $output_size[1].number) < 0.02
  says: the card goes to the CPU for the gradient of enlarging by a factor of about 50 or more
  fix: Pass antialias=False when enlarging.
  source: UpsampleBilinear2dAABackwardKernelNpuOpApi.cpp
  breaks: aten._upsample_bilinear2d_aa_backward(f(1, 1, 2, 102), [2, 102], [1, 1, 2, 2], False)
  keeps: aten._upsample_bilinear2d_aa_backward(f(1, 1, 2, 98), [2, 98], [1, 1, 2, 2], False)

- <<: *antialiasing
  name: antialiased_bicubic_gradient
  operators: _upsample_bicubic2d_aa_backward
  chips: [A2, A3, 950]
  when: >-
    $output_size[0] > 8192 || $output_size[1] > 8192 ||
    ($scales_h > 0 ? 1 / $scales_h.number : $input_size[2].number / $output_size[0].number) < 0.03 ||
    ($scales_w > 0 ? 1 / $scales_w.number : $input_size[3].number / $output_size[1].number) < 0.03
  says: >-
    the card goes to the CPU for the gradient of enlarging by a factor above 33, or to a side above
    8192
  fix: Pass antialias=False when enlarging.
  source: UpsampleBicubic2dAABackwardKernelNpuOpApi.cpp
  breaks: aten._upsample_bicubic2d_aa_backward(f(1, 1, 2, 68), [2, 68], [1, 1, 2, 2], False)
  keeps: aten._upsample_bicubic2d_aa_backward(f(1, 1, 2, 66), [2, 66], [1, 1, 2, 2], False)

# Sampling grids.
- name: affine_grid_gradient_rank
  operators: affine_grid_generator_backward
  when: $size.length() == 5
  says: the gradient exists only for 2-d grids
  fix: Multiply a fixed grid of coordinates by theta with matmul.
  code: ERR01001
  evidence: source
  source: AffineGridGeneratorBackwardKernelNpuOpApi.cpp, AffineGridGeneratorBackwardKernelNpu.cpp
  breaks: F.affine_grid(f(1, 3, 4).requires_grad_(), [1, 1, 2, 2, 2], False).sum().backward()
  keeps: F.affine_grid(f(1, 2, 3).requires_grad_(), [1, 1, 2, 2], False).sum().backward()

- name: affine_grid_gradient_strides
  operators: affine_grid_generator_backward
  when: >-
    $grad.dim() == 4 && $grad.numel() > 0 && $grad.size(1) > 1 && $grad.size(2) > 1 &&
    $grad.stride(1) != $grad.size(2) * $grad.stride(2)
  says: the height and the width of grad must merge into one dimension without a copy
  fix: Make the gradient contiguous in a hook on the grid.
  code: none
  evidence: source
  source: AffineGridGeneratorBackwardKernelNpuOpApi.cpp, AffineGridGeneratorBackwardKernelNpu.cpp
  breaks: aten.affine_grid_generator_backward(f(1, 4, 3, 2).transpose(1, 2), [1, 1, 3, 4], False)
  keeps: aten.affine_grid_generator_backward(f(1, 3, 4, 2), [1, 1, 3, 4], False)

- name: interpolation_gradient_in_float32
  operators: [upsample_linear1d_backward.default, upsample_nearest2d_backward.default]
  generation: aclop
  when: $grad_output.is(kFloat64)
  kind: precision
  says: the card computes a float64 gradient in float32
  fix: Use float32, or interpolate on the CPU.
  evidence: source
  source: UpsampleLinear1dBackwardKernelNpu.cpp, UpsampleNearest2dBackwardKernelNpu.cpp
  breaks: aten.upsample_nearest2d_backward.default(f(1, 1, 4, 4, dtype=float64), [4, 4], [1, 1, 2, 2])
  keeps: aten.upsample_nearest2d_backward.default(f(1, 1, 4, 4), [4, 4], [1, 1, 2, 2])

- name: nearest1d_aclop_half_pixels
  operators: upsample_nearest1d
  generation: aclop
  when: $self.is_not(kFloat16 | kFloat32) && $self.size(-1) != $output_size[0].integer()
  says: >-
    except in float16 and float32 the card asks for half-pixel coordinates, so it may pick other
    elements
  fix: Convert the input to float32, or turn jit_compile off.
  evidence: inferred
  source: UpsampleNearest1dKernelNpu.cpp
  breaks: F.interpolate(f(1, 1, 4, dtype=float64), 8)
  keeps: F.interpolate(f(1, 1, 4), 8)
