# Average pooling.
- name: avg_pool2d_divisor_range
  operators: avg_pool2d.default
  generation: aclop
  when: $divisor_override < 0 || $divisor_override > 255
  says: divisor_override must be from 1 to 255
  fix: Leave divisor_override out, and scale the result.
  code: ERR01003
  evidence: source
  source: AvgPool2dKernelNpu.cpp
  breaks: F.avg_pool2d(h(1, 1, 4, 4), 2, divisor_override=256)
  keeps: F.avg_pool2d(h(1, 1, 4, 4), 2, divisor_override=255)

- name: avg_pool2d_float16_padding
  operators: avg_pool2d
  generation: aclop
  when: >-
    $self.is(kFloat16) && $count_include_pad.is_true() && !$divisor_override.given() &&
    ($padding[0] > 0 || $padding[1] > 0)
  kind: defect
  says: in float16 the card leaves padding out of the average, whatever count_include_pad says
  fix: Pad with F.pad first, or pass count_include_pad=False.
  evidence: source
  source: AvgPool2dKernelNpu.cpp
  breaks: F.avg_pool2d(h(1, 1, 4, 4), 3, padding=1)
  keeps: F.avg_pool2d(h(1, 1, 4, 4), 3, padding=1, count_include_pad=False)

- name: avg_pool2d_gradient_divisor
  operators: avg_pool2d_backward
  generation: aclop
  when: $divisor_override.given()
  kind: defect
  says: the card's gradient ignores divisor_override
  fix: Leave divisor_override out, and scale the result.
  evidence: source
  source: AvgPool2dBackwardKernelNpu.cpp
  breaks: F.avg_pool2d(f(1, 1, 4, 4).requires_grad_(), 2, divisor_override=3).sum().backward()
  keeps: F.avg_pool2d(f(1, 1, 4, 4).requires_grad_(), 2).sum().backward()

- &uneven_padding
  name: avg_pool3d_gradient_padding_aclop
  operators: avg_pool3d_backward
  generation: aclop
  when: $padding[0] != $padding[1] || $padding[1] != $padding[2]
  kind: defect
  says: the card's gradient applies each axis's padding to another axis
  fix: Pad with F.pad first.
  evidence: source
  source: AvgPool3dBackwardKernelNpu.cpp
  breaks: F.avg_pool3d(f(1, 1, 4, 4, 4).requires_grad_(), 3, 1, (0, 1, 1)).sum().backward()
  keeps: F.avg_pool3d(f(1, 1, 4, 4, 4).requires_grad_(), 3, 1, 1).sum().backward()

# These chips reach the aclop kernel whatever the options.
- <<: *uneven_padding
  name: avg_pool3d_gradient_padding
  chips: [910A, 310P]
  generation: aclnn
  source: AvgPool3dBackwardKernelNpuOpApi.cpp

# Adaptive pooling.
- name: adaptive_avg_pool3d_output_size
  operators: [_adaptive_avg_pool3d, adaptive_avg_pool3d.out]
  generation: aclop
  when: $output_size.any([](auto& size) { return size != 1; })
  says: output_size must be 1 on every axis
  fix: Use avg_pool3d, or call torch.npu.set_compile_mode(jit_compile=False).
  code: ERR01001
  evidence: source
  source: AdaptiveAvgPool3dKernelNpu.cpp
  breaks: F.adaptive_avg_pool3d(f(1, 2, 4, 4, 4), (2, 1, 1))
  keeps: F.adaptive_avg_pool3d(f(1, 2, 4, 4, 4), 1)

- name: adaptive_avg_pool3d_gradient_size
  operators: [_adaptive_avg_pool3d_backward, adaptive_avg_pool3d_backward]
  generation: aclop
  when: $grad_output.size(-3) > 1 || $grad_output.size(-2) > 1 || $grad_output.size(-1) > 1
  says: the last three sizes of grad_output must be 1
  fix: Use avg_pool3d, or call torch.npu.set_compile_mode(jit_compile=False).
  code: ERR01001
  evidence: source
  source: AdaptiveAvgPool3dBackwardKernelNpu.cpp
  breaks: aten._adaptive_avg_pool3d_backward(f(1, 2, 2, 1, 1), f(1, 2, 4, 4, 4))
  keeps: aten._adaptive_avg_pool3d_backward(f(1, 2, 1, 1, 1), f(1, 2, 4, 4, 4))

- &empty_batch
  name: adaptive_avg_pool_empty_batch
  operators: [_adaptive_avg_pool2d, adaptive_avg_pool2d.out, _adaptive_avg_pool3d, adaptive_avg_pool3d.out]
  generation: aclop
  when: $self.size(0) == 0
  says: the batch must not be empty
  fix: Skip the call for an empty batch.
  code: ERR01001
  evidence: source
  source: AdaptiveAvgPool2dKernelNpu.cpp, AdaptiveAvgPool3dKernelNpu.cpp
  breaks: F.adaptive_avg_pool2d(f(0, 2, 4, 4), 2)
  keeps: F.adaptive_avg_pool2d(f(1, 2, 4, 4), 2)

- <<: *empty_batch
  name: adaptive_max_pool2d_empty_batch
  operators: adaptive_max_pool2d
  source: AdaptiveMaxPool2dKernelNpu.cpp
  breaks: F.adaptive_max_pool2d(f(0, 2, 4, 4), 2)
  keeps: F.adaptive_max_pool2d(f(1, 2, 4, 4), 2)

- name: adaptive_max_pool2d_even_windows
  operators: adaptive_max_pool2d
  generation: aclop
  when: >-
    $self.dim() >= 3 && $output_size.length() == 2 &&
    (std::fmod($self.size(-2), $output_size[0].number) != 0 ||
     std::fmod($self.size(-1), $output_size[1].number) != 0)
  says: output_size must divide the height and the width
  fix: Use max_pool2d, or call torch.npu.set_compile_mode(jit_compile=False).
  code: ERR01001
  evidence: source
  source: AdaptiveMaxPool2dKernelNpu.cpp
  breaks: F.adaptive_max_pool2d(f(1, 2, 6, 7), 3)
  keeps: F.adaptive_max_pool2d(f(1, 2, 6, 9), 3)

- name: adaptive_max_pool2d_gradient_even_windows
  operators: adaptive_max_pool2d_backward
  generation: aclop
  when: >-
    $grad_output.size(-2) > 0 && $grad_output.size(-1) > 0 &&
    ($self.size(-2) % $grad_output.size(-2) != 0 || $self.size(-1) % $grad_output.size(-1) != 0)
  says: the height and the width of grad_output must divide those of self
  fix: Use max_pool2d, or call torch.npu.set_compile_mode(jit_compile=False).
  code: ERR01001
  evidence: source
  source: AdaptiveMaxPool2dBackwardKernelNpu.cpp
  breaks: aten.adaptive_max_pool2d_backward(f(1, 1, 2, 2), f(1, 1, 4, 5), tensor([[[[0, 2], [8, 10]]]]))
  keeps: aten.adaptive_max_pool2d_backward(f(1, 1, 2, 2), f(1, 1, 4, 4), tensor([[[[0, 2], [8, 10]]]]))

- name: adaptive_max_pool2d_unbatched
  operators: adaptive_max_pool2d
  generation: aclop
  when: $self.dim() == 3
  kind: defect
  says: the card adds a batch dimension to the result of an unbatched input
  fix: Add the batch dimension before pooling.
  evidence: source
  source: AdaptiveMaxPool2dKernelNpu.cpp
  breaks: F.adaptive_max_pool2d(f(2, 4, 4), 2)
  keeps: F.adaptive_max_pool2d(f(1, 2, 4, 4), 2)

- name: adaptive_max_pool3d_float64
  operators: [adaptive_max_pool3d, adaptive_max_pool3d_backward]
  when: $self.is(kFloat64)
  kind: fallback
  says: the card pools float64 on the CPU
  fix: Use float32.
  evidence: source
  source: AdaptiveMaxPool3dKernelNpuOpApi.cpp, AdaptiveMaxPool3dBackwardKernelNpuOpApi.cpp
  breaks: F.adaptive_max_pool3d(f(1, 1, 4, 4, 4, dtype=float64), 2)
  keeps: F.adaptive_max_pool3d(f(1, 1, 4, 4, 4), 2)

# Max pooling. ops/aten/vision/max_pool.cpp knows whether the program wants the indices.
- name: max_pool_dilation
  operators: [max_pool1d, max_pool2d_with_indices, max_pool3d_with_indices]
  chips: [A2, A3, 950]
  generation: aclnn
  when: $dilation.any([](auto& step) { return step > 1; })
  says: dilation must be 1
  fix: Take the maximum over strided slices of the input.
  code: ERR00100
  evidence: manual
  source: "manual: torch.nn.functional.max_pool1d, max_pool2d, max_pool3d"
  breaks: F.max_pool2d(f(1, 1, 6, 6), 2, dilation=2)
  keeps: F.max_pool2d(f(1, 1, 6, 6), 2)

- name: pooling_mask
  operators: max_pool2d_with_indices
  chips: [910A, 310P, 310B, A2, A3]
  kind: defect
  says: >-
    in place of indices the card returns a bit mask of another shape and dtype, which only its own
    backward can read
  fix: For int32 indices, set TORCH_NPU_USE_COMPATIBLE_IMPL=1 and leave jit_compile off.
  evidence: source
  source: MaxPool2dWithIndicesKernelNpuOpApi.cpp, MaxPool2dWithIndicesKernelNpu.cpp
  breaks: F.max_pool2d(f(1, 1, 4, 4), 2, return_indices=True)
  keeps: F.max_pool2d(f(1, 1, 4, 4).requires_grad_(), 2).sum().backward()

- &volume_indices
  name: volume_indices_aclop
  operators: max_pool3d_with_indices
  generation: aclop
  kind: defect
  says: in place of indices the card returns the maxima a second time
  fix: Find the indices on the CPU.
  evidence: source
  source: MaxPool3dWithIndicesKernelNpu.cpp
  breaks: F.max_pool3d(f(1, 1, 4, 4, 4), 2, return_indices=True)
  keeps: F.max_pool3d(f(1, 1, 4, 4, 4).requires_grad_(), 2).sum().backward()

- <<: *volume_indices
  name: volume_indices
  chips: [910A, 310P, 310B]
  generation: aclnn
  source: MaxPool3dWithIndicesKernelNpuOpApi.cpp

- &dilated_gradient
  name: max_pool3d_gradient_dilation_aclop
  operators: max_pool3d_with_indices_backward
  generation: aclop
  when: $dilation.any([](auto& step) { return step > 1; })
  kind: defect
  says: the card's gradient ignores dilation
  fix: Take the maximum over strided slices of the input.
  evidence: source
  source: MaxPool3dWithIndicesBackwardKernelNpu.cpp
  breaks: F.max_pool3d(f(1, 1, 4, 4, 4).requires_grad_(), 2, dilation=2).sum().backward()
  keeps: F.max_pool3d(f(1, 1, 4, 4, 4).requires_grad_(), 2).sum().backward()

- <<: *dilated_gradient
  name: max_pool3d_gradient_dilation
  chips: [910A, 310P, 310B]
  generation: aclnn
  source: MaxPool3dWithIndicesBackwardKernelNpuOpApi.cpp

# Unpooling.
- name: max_unpool2d_output_size
  operators: max_unpool2d
  chips: [A2, A3]
  generation: aclnn
  when: >-
    $self.dim() >= 3 && $output_size.length() == 2 &&
    $output_size[0].number * $output_size[1].number < 1.0 * $self.size(-2) * $self.size(-1)
  says: a plane of the result must have at least as many elements as one of self
  fix: Scatter the values into zeros.
  code: ERR00100
  evidence: manual
  source: "manual: torch.nn.functional.max_unpool2d"
  breaks: aten.max_unpool2d(f(1, 1, 2, 2), tensor([[[[0, 0], [1, 1]]]]), [1, 3])
  keeps: aten.max_unpool2d(f(1, 1, 2, 2), tensor([[[[0, 0], [1, 1]]]]), [1, 4])

- name: max_unpool2d_unbatched
  operators: max_unpool2d
  generation: aclop
  when: $self.dim() == 3
  says: self must have a batch dimension
  fix: Add one to self and to indices.
  code: none
  raises: IndexError
  evidence: source
  source: MaxUnpool2dKernelNpu.cpp
  breaks: F.max_unpool2d(f(1, 1, 1), tensor([[[3]]]), 2)
  keeps: F.max_unpool2d(f(1, 1, 1, 1), tensor([[[[3]]]]), 2)

- <<: *empty_batch
  name: max_unpool_empty_batch
  operators: [max_unpool2d, max_unpool3d]
  source: MaxUnpool2dKernelNpu.cpp, MaxUnpool3dKernelNpu.cpp
  breaks: F.max_unpool2d(f(0, 1, 1, 1), integers(0, 4, 0, 1, 1, 1), 2)
  keeps: F.max_unpool2d(f(1, 1, 1, 1), integers(0, 4, 1, 1, 1, 1), 2)

- name: adaptive_max_pool3d_indices_dtype
  operators: adaptive_max_pool3d.out
  chips: [910A, 310P, A2, 310B, A3]
  when: $self.is_not(kFloat64) && $indices.is(kInt64)
  says: indices must be int32
  fix: Pass int32 indices, or leave out= out.
  code: ERR01002
  evidence: source
  source: AdaptiveMaxPool3dKernelNpuOpApi.cpp
  breaks: aten.adaptive_max_pool3d.out(f(1, 2, 2, 2), [1, 1, 1], out=f(1, 1, 1, 1), indices=tensor([[[[0]]]]))
  keeps: aten.adaptive_max_pool3d.out(f(1, 2, 2, 2), [1, 1, 1], out=f(1, 1, 1, 1), indices=tensor([[[[0]]]], int32))
