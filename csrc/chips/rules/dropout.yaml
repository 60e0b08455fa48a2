# Dropout whose mask the program holds.

- name: add_softmax_last_dimension
  operators: npu_dropout_with_add_softmax
  chips: &before_950 [910A, 310P, A2, 310B, A3]
  when: $dim != -1 && $dim != 3
  says: the softmax must be over the last dimension
  fix: Transpose the inputs.
  code: ERR01001
  evidence: manual
  source: "manual: npu_dropout_with_add_softmax"
  breaks: x = h(1, 32, 128, 128); torch_npu.npu_dropout_with_add_softmax(x, x, 1, 0.0, 2)
  keeps: x = h(1, 32, 128, 128); torch_npu.npu_dropout_with_add_softmax(x, x, 1, 0.0, -1)

- name: add_softmax_matrices
  operators: npu_dropout_with_add_softmax
  chips: *before_950
  when: $self.dim() == 4 && $self.size(0) % 32 * ($self.size(1) % 32) % 32 != 0
  says: the product of the first two sizes must be a multiple of 32
  fix: Use softmax and dropout.
  code: ERR01001
  evidence: manual
  source: "manual: npu_dropout_with_add_softmax"
  breaks: x = h(1, 16, 128, 128); torch_npu.npu_dropout_with_add_softmax(x, x, 1, 0.0, -1)
  keeps: x = h(2, 16, 128, 128); torch_npu.npu_dropout_with_add_softmax(x, x, 1, 0.0, -1)

- name: add_softmax_addend_gradient
  operators: npu_dropout_with_add_softmax
  chips: *before_950
  kind: defect
  says: the card gives x1 the result's gradient as it is, without passing it through the softmax
  fix: Detach x1, or use softmax and dropout.
  evidence: source
  source: DropoutWithAddSoftmaxKernelNpu.cpp
  breaks: >-
    x = h(1, 32, 128, 128);
    torch_npu.npu_dropout_with_add_softmax(x, x.clone().requires_grad_(), 1, 0.0, -1)
  keeps: >-
    x = h(1, 32, 128, 128);
    torch_npu.npu_dropout_with_add_softmax(x.clone().requires_grad_(), x, 1, 0.0, -1)
