- name: nms_rotated_waits
  operators: npu_nms_rotated
  when: true
  kind: sync
  says: the host waits to learn how many boxes are kept
  fix: Call it once for all the boxes of a step.
  evidence: source
  source: NmsRotatedKernelNpu.cpp
  breaks: torch_npu.npu_nms_rotated(positive(4, 5), positive(4), 0.5)
  keeps: torch_npu.npu_nms_with_mask(positive(4, 8), 0.5)

- name: deformable_kernel_taps
  <<: &deformable
    operators: npu_deformable_conv2d
    code: ERR00100
    evidence: manual
    source: "manual: npu_deformable_conv2d"
  when: $weight.size(2) * $weight.size(3) > 2048
  says: the kernel must have at most 2048 taps
  fix: Use a smaller kernel with a dilation.
  breaks: |
    x = f(1, 1, 1, 2049)
    torch_npu.npu_deformable_conv2d(x, x, f(1, 6147, 1, 1), None, [1, 2049], [1] * 4, [0] * 4)
  keeps: |
    x = f(1, 1, 1, 2048)
    torch_npu.npu_deformable_conv2d(x, x, f(1, 6144, 1, 1), None, [1, 2048], [1] * 4, [0] * 4)

- name: deformable_filter_size
  <<: *deformable
  when: $weight.size(0) > 0 && $weight.numel() / $weight.size(0) > 65535
  says: a filter must have at most 65535 weights
  fix: Split the channels into groups.
  breaks: |
    x = f(1, 65536, 1, 1)
    torch_npu.npu_deformable_conv2d(x, x, f(1, 3, 1, 1), None, [1, 1], [1] * 4, [0] * 4)
  keeps: |
    x = f(1, 65535, 1, 1)
    torch_npu.npu_deformable_conv2d(x, x, f(1, 3, 1, 1), None, [1, 1], [1] * 4, [0] * 4)

- name: rotated_box_weight_on_host
  operators: [npu_rotated_box_encode, npu_rotated_box_decode]
  when: $arguments.length() == 3
  kind: sync
  says: the host waits to read weight
  fix: Keep weight on the CPU.
  evidence: source
  source: RotatedBoxEncodeKernelNpu.cpp, RotatedBoxDecodeKernelNpu.cpp
  breaks: torch_npu.npu_rotated_box_decode(f(1, 5, 2), f(1, 5, 2), positive(5))
  keeps: torch_npu.npu_rotated_box_decode(f(1, 5, 2), f(1, 5, 2), torch.ones(5))
