- name: lstm_gradient_forgets_direction
  operators: npu_lstm
  when: $train.is_true() && ($direction.is_true() || $flag_seq.is_true())
  kind: defect
  says: on the card its gradient is that of a forward pass without a mask
  fix: Use torch.nn.LSTM.
  evidence: source
  source: LstmKernelNpu.cpp, derivatives.yaml
  breaks: |
    tensors = h(2, 1, 1), h(2, 4), h(4), h(0), h(1, 1, 1), h(1, 1, 1)
    torch_npu.npu_lstm(*tensors, True, 1, 0.0, True, False, False, False, True)
  keeps: |
    tensors = h(2, 1, 1), h(2, 4), h(4), h(0), h(1, 1, 1), h(1, 1, 1)
    torch_npu.npu_lstm(*tensors, True, 1, 0.0, True, False, False, False, False)
