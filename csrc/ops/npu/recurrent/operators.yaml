# Gates are in PyTorch's order. An LSTM's are input (i), forget (f), candidate (j) and output (o), and
# a GRU's are reset (r), update (z) and candidate (n).

# One layer. The front end passes the kernel none of the arguments that describe a whole network.

- schema: >-
    npu_lstm(Tensor input, Tensor weight, Tensor bias, Tensor seq_mask, Tensor h, Tensor c,
    bool has_biases, int num_layers, float dropout, bool train, bool bidirectional, bool batch_first,
    bool flag_seq, bool direction) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    One LSTM layer over [T, B, I], with an [I + H, 4 H] weight, last step first if direction. Gives y,
    h, c, i, j, f, o and tanh(c) of every step. With flag_seq, seq_mask is [T, B, H] zeros and ones or
    [B] int32 lengths; a masked step keeps the state, and its y is 0. The gradient is exact, where the
    front end's leaves out direction, seq_mask, and h and c before the last step.
  <<: &lstm_forward
    <<: &lstm
      source: LstmKernelNpu.cpp
      evidence: source
      generations: [aclop]
      arguments: Lstm
    function: lstm
    rename: {h: hx, c: cx}
    dtypes: {input: floats, weight: floats, bias: floats, h: floats, c: floats}
    backward:
      input, weight, bias, h, c: >-
        foothill::lstm_gradient(grad, grad1, grad2, input, weight, bias, seq_mask, h, c, result1,
        result2, result3, result4, result5, result6, result7, flag_seq, direction)
  tuning_only: [has_biases, num_layers, dropout, bidirectional, batch_first]
  sample: >-
    f(3, 2, 4), f(9, 20) / 2, f(20), tensor([3, 1], int32), f(1, 2, 5), f(1, 2, 5), True, 1, 0.0, True,
    False, False, True, True

- schema: >-
    npu_lstm_data(Tensor input, Tensor batch_sizes, Tensor weight, Tensor bias, Tensor seq_mask,
    Tensor h, Tensor c, bool has_biases, int num_layers, float dropout, bool train, bool bidirectional,
    bool batch_first, bool flag_seq, bool direction)
    -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: npu_lstm, for a padded batch whose batch_sizes say the same as seq_mask.
  <<: *lstm_forward
  tuning_only: [batch_sizes, has_biases, num_layers, dropout, bidirectional, batch_first]
  on_cpu: [batch_sizes]
  sample: >-
    f(2, 2, 4), tensor([2, 1]), f(5, 4), f(4), tensor([[[1], [1]], [[1], [0]]], float16), f(1, 2, 1),
    f(1, 2, 1), True, 1, 0.0, True, False, False, True, False

- schema: >-
    npu_lstm_backward(Tensor? grady, Tensor? gradh, Tensor? gradc, Tensor input, Tensor weight,
    Tensor bias, Tensor hx, Tensor cx, Tensor y_output, Tensor h_output, Tensor c_output, Tensor i,
    Tensor j, Tensor f, Tensor o, Tensor tanhc) -> (Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: The gradients of npu_lstm's input, weight, bias, h and c, without a mask or direction.
  <<: *lstm
  tuning_only: [y_output]
  sample: f(3, 2, 5), None, None, f(3, 2, 4), f(9, 20), f(20), *[f(1, 2, 5)] * 2, *[f(3, 2, 5)] * 8

- schema: >-
    npu_lstm_data_backward(Tensor? grady_opt, Tensor? gradh_opt, Tensor? gradc_opt, Tensor input,
    Tensor batch_sizes, Tensor weight, Tensor bias, Tensor init_h, Tensor init_c, Tensor y, Tensor h,
    Tensor c, Tensor i, Tensor j, Tensor f, Tensor o, Tensor tanhc, bool flag_direction)
    -> (Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: The gradients of npu_lstm_data's input, weight, bias, h and c.
  <<: *lstm
  function: lstm_backward
  rename:
    grady_opt: grady
    gradh_opt: gradh
    gradc_opt: gradc
    init_h: hx
    init_c: cx
    h: h_output
    c: c_output
    flag_direction: direction
  tuning_only: [y]
  on_cpu: [batch_sizes]
  sample: >-
    None, *[f(3, 2, 5)] * 2, f(3, 2, 4), tensor([2, 1, 1]), f(9, 20), f(20), *[f(1, 2, 5)] * 2,
    *[f(3, 2, 5)] * 8, True

- schema: >-
    foothill::lstm_gradient(Tensor? grady, Tensor? gradh, Tensor? gradc, Tensor input, Tensor weight,
    Tensor bias, Tensor seq_mask, Tensor hx, Tensor cx, Tensor h_output, Tensor c_output, Tensor i,
    Tensor j, Tensor f, Tensor o, Tensor tanhc, bool flag_seq, bool direction)
    -> (Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: npu_lstm_backward, with the forward call's mask and direction.
  <<: *lstm
  function: lstm_backward

- schema: >-
    npu_lstm_cell(Tensor input, Tensor w_ih, Tensor w_hh, Tensor h, Tensor c, Tensor? b_ih=None,
    Tensor? b_hh=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    One step of npu_lstm on [B, I], with [I, 4 H] and [H, 4 H] weights. The new h and c are [B, H], and
    the other results [1, B, H].
  <<: &lstm_cell
    source: LstmCellKernelNpu.cpp
    evidence: source
    generations: [aclop]
    arguments: Lstm
    rename: {h: hx, c: cx}
    dtypes: {input: floats}
  backward:
    input, w_ih, w_hh, b_ih, b_hh, h, c: >-
      npu_lstm_cell_backward(grad, grad1, grad2, input, w_ih, w_hh, h, c, result, result1, result2,
      result3, result4, result5, result6, result7)
  sample: f(2, 4), f(4, 12), f(3, 12), f(2, 3), f(2, 3), f(12), f(12)

- schema: >-
    npu_lstm_cell_backward(Tensor? grady, Tensor? gradh, Tensor? gradc, Tensor input, Tensor w_ih,
    Tensor w_hh, Tensor h, Tensor c, Tensor y_output, Tensor h_output, Tensor c_output, Tensor i,
    Tensor j, Tensor f, Tensor o, Tensor tanhc)
    -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: The gradients of npu_lstm_cell's input, w_ih, w_hh, b_ih, b_hh, h and c.
  <<: *lstm_cell
  tuning_only: [y_output]
  sample: >-
    None, f(2, 3), None, f(2, 4), f(4, 12), f(3, 12), f(2, 3), f(2, 3), f(1, 2, 3), f(2, 3), f(2, 3),
    *[f(1, 2, 3)] * 5

- schema: >-
    npu_gru(Tensor input, Tensor hx, Tensor weight_input, Tensor weight_hidden, Tensor bias_input,
    Tensor bias_hidden, Tensor seq_length, bool has_biases, int num_layers, float dropout, bool train,
    bool bidirectional, bool batch_first) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    One GRU layer over [T, B, I], with [I, 3 H] and [H, 3 H] weights. Gives y, h, z, r, n and the hidden
    state's part of n for every step, in the dtype of bias_input. The gradient is exact, where the front
    end's leaves out h before the last step.
  <<: &gru
    source: GruKernelNpu.cpp
    evidence: source
    generations: [aclop]
    arguments: Gru
    dtypes: {input: floats}
  tuning_only: [seq_length, has_biases, num_layers, dropout, train, bidirectional, batch_first]
  backward:
    weight_input, weight_hidden, input, bias_input, bias_hidden, hx: >-
      npu_gru_backward(grad, grad1, input, weight_input, weight_hidden, bias_input, bias_hidden,
      seq_length, hx, result, result1, result2, result3, result4, result5)
  sample: >-
    f(3, 2, 4), f(2, 5), f(4, 15) / 2, f(5, 15) / 2, f(15), f(15), tensor([], int32), True, 1, 0.0, True,
    False, False

- schema: >-
    npu_gru_backward(Tensor? grady, Tensor? gradh, Tensor input, Tensor weight_input,
    Tensor weight_hidden, Tensor bias_input, Tensor bias_hidden, Tensor seq_length, Tensor hx,
    Tensor y_output, Tensor h_output, Tensor output_updata, Tensor output_reset, Tensor output_new,
    Tensor hidden_new) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: The gradients of npu_gru's two weights, input, two biases and hx.
  <<: *gru
  tuning_only: [seq_length, y_output]
  sample: >-
    f(3, 2, 5), None, f(3, 2, 4), f(4, 15), f(5, 15), f(15), f(15), tensor([], int32), f(2, 5),
    *[f(3, 2, 5)] * 6

# Whole networks.

- schema: >-
    _lstm_npu(Tensor input, Tensor[] hx, Tensor[] params, bool has_biases, int num_layers, float dropout,
    bool train, bool bidirectional, *, bool? batch_first=False, Tensor? batch_sizes=None)
    -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    torch.lstm, followed by i, j, f, o, h, c and tanh(c) of every layer, direction and step. Without
    train, those h and c are the last ones, and the rest are None. With batch_sizes the input is padded,
    as [T * B, I]. Dropout between layers is unpublished.
  <<: &lstm_network
    source: LSTMKernelNpuOpApi.cpp, LSTMBackwardKernelNpuOpApi.cpp
    evidence: source
    generations: [aclnn]
    arguments: LstmNetwork
    dtypes: {input: floats}
    on_cpu: [batch_sizes]
    limits: {input: {dtype: [float32, float16]}}
  function: lstm_network
  backward:
    input, hx, params: >-
      _lstm_npu_backward(grad, grad1, grad2, input, hx, params, result3, result4, result5, result6,
      result7, result8, result9, has_biases, num_layers, dropout, train, bidirectional,
      batch_first=batch_first, batch_sizes=batch_sizes)
  gaps: [dropout between layers in training]
  sample: f(3, 2, 4), [f(1, 2, 5), f(1, 2, 5)], [f(20, 4) / 2, f(20, 5) / 2], False, 1, 0.0, True, False

- schema: >-
    _lstm_npu_backward(Tensor grad_y, Tensor grad_hy, Tensor grad_cy, Tensor input, Tensor[] hx,
    Tensor[] params, Tensor i, Tensor j, Tensor f, Tensor o, Tensor h, Tensor c, Tensor tanhc,
    bool has_biases, int num_layers, float dropout, bool train, bool bidirectional, *,
    bool? batch_first=False, Tensor? batch_sizes=None) -> (Tensor, Tensor[], Tensor[])
  doc: The gradients of _lstm_npu's input, hx and params.
  <<: *lstm_network
  function: lstm_network_backward
  gaps: [dropout between layers in training]
  sample: >-
    f(3, 2, 5), f(1, 2, 5), f(1, 2, 5), f(3, 2, 4), [f(1, 2, 5), f(1, 2, 5)], [f(20, 4), f(20, 5)],
    *[f(1, 3, 2, 5)] * 7, False, 1, 0.0, True, False

- schema: >-
    _gru_npu(Tensor input, Tensor hx, Tensor[] params, bool has_biases, int num_layers, float dropout,
    bool train, bool bidirectional, *, bool? batch_first=False, Tensor? batch_sizes=None)
    -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)
  doc: >-
    torch.gru, followed by r, z, n, the hidden state's part of n, and h of every layer, direction and
    step, which are None without train. With batch_sizes the input is padded, as [T * B, I]. Dropout
    between layers is unpublished.
  <<: &gru_network
    <<: *lstm_network
    source: GRUKernelNpuOpApi.cpp, GRUBackwardKernelNpuOpApi.cpp
    arguments: GruNetwork
  function: gru_network
  backward:
    input, hx, params: >-
      _gru_npu_backward(grad, grad1, input, hx, params, result2, result3, result4, result5, result6,
      has_biases, num_layers, dropout, train, bidirectional, batch_first=batch_first,
      batch_sizes=batch_sizes)
  gaps: [dropout between layers in training]
  sample: >-
    f(6, 4), f(1, 2, 5), [f(15, 4) / 2, f(15, 5) / 2], False, 1, 0.0, True, False,
    batch_sizes=tensor([2, 2, 1])

- schema: >-
    _gru_npu_backward(Tensor grad_y, Tensor grad_h, Tensor input, Tensor hx, Tensor[] params, Tensor r,
    Tensor z, Tensor n, Tensor h_n, Tensor h, bool has_biases, int num_layers, float dropout, bool train,
    bool bidirectional, *, bool? batch_first=False, Tensor? batch_sizes=None)
    -> (Tensor, Tensor, Tensor[])
  doc: The gradients of _gru_npu's input, hx and params.
  <<: *gru_network
  function: gru_network_backward
  gaps: [dropout between layers in training]
  sample: >-
    f(3, 2, 5), f(1, 2, 5), f(3, 2, 4), f(1, 2, 5), [f(15, 4), f(15, 5)], *[f(1, 3, 2, 5)] * 5, False, 1,
    0.0, True, False

# Speech features.

- schema: npu_normalize_batch(Tensor self, Tensor seq_len, int normalize_type=0) -> Tensor
  doc: >-
    (x - mean) / (std + 1e-5) of [N, C, T] features, with the mean and unbiased deviation of each
    sequence's first seq_len steps: for each feature in type 0, and over all in type 1.
  source: NormalizeBatchKernelNpu.cpp
  evidence: source
  generations: [aclop]
  dtypes: {self: floats, seq_len: [int32, int64]}
  choices: {normalize_type: [0, 1]}
  sample: f(2, 3, 5), tensor([5, 3], int32)
