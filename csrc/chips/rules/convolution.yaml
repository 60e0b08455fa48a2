# The report gives neither the options nor the shapes, and vllm-ascend still calls conv3d on this chip.
- name: conv3d_without_jit
  operators: [convolution, _convolution]
  chips: [310P]
  generation: aclnn
  when: $weight.dim() == 5
  says: a 3-d convolution has been reported as an unsupported operator on this chip
  fix: If the stride equals the kernel, as in a patch embedding, use F.linear on flattened patches.
  evidence: inferred
  source: https://github.com/vllm-project/vllm-ascend/issues/5017
  breaks: F.conv3d(h(1, 3, 2, 4, 4), h(8, 3, 2, 4, 4))
  keeps: F.conv2d(h(1, 6, 4, 4), h(8, 6, 4, 4))

- name: conv3d_groups
  operators: [convolution, _convolution]
  chips: [A2, A3]
  generation: aclnn
  when: $weight.dim() == 5 && !$transposed.is_true() && $groups > 1 && $weight.size(1) > 1
  says: CANN 8.0 took only one group or one for each channel in a 3-d convolution, and later ones may too
  fix: Convolve each group by itself, and concatenate.
  evidence: inferred
  source: https://github.com/Ascend/pytorch/issues/85
  breaks: F.conv3d(h(1, 4, 2, 2, 2), h(4, 2, 1, 1, 1), groups=2)
  keeps: F.conv3d(h(1, 4, 2, 2, 2), h(4, 1, 1, 1, 1), groups=4)

- name: unfold_gradient_on_cpu
  operators: unfold_backward
  chips: [910A, 310P, 310B]
  when: true
  kind: fallback
  says: the card computes the gradient of Tensor.unfold on the CPU
  fix: Use F.unfold, or stack slices.
  evidence: source
  source: UnfoldBackwardLernelNpuOpApi.cpp
  breaks: f(6).requires_grad_().unfold(0, 3, 1).sum().backward()
  keeps: f(6).unfold(0, 3, 1).sum()
