# ATen's attention, norms, softmax, losses, embeddings, recurrent layers and dropout.

# scaled_dot_product_attention.

- name: sdpa_mask_dtype
  operators: scaled_dot_product_attention
  when: $attn_mask.is_not(kBool | $query.dtype)
  says: attn_mask must be bool or have the query's dtype
  fix: Pass a bool mask, which also lets the card use its fused kernel.
  code: ERR01007
  evidence: source
  source: ScaledDotProductAttentionKernelNpuOpApi.cpp
  breaks: q = h(1, 2, 4, 16); F.scaled_dot_product_attention(q, q, q, f(4, 4))
  keeps: q = h(1, 2, 4, 16); F.scaled_dot_product_attention(q, q, q, h(4, 4))

- name: sdpa_mask_with_is_causal
  operators: scaled_dot_product_attention
  when: $attn_mask.given() && $is_causal.is_true()
  says: attn_mask and is_causal exclude each other
  fix: Put the causal triangle into the mask, and leave is_causal out.
  code: none
  evidence: source
  source: ScaledDotProductAttentionKernelNpuOpApi.cpp
  breaks: q = h(1, 2, 4, 16); F.scaled_dot_product_attention(q, q, q, mask(4, 4), is_causal=True)
  keeps: q = h(1, 2, 4, 16); F.scaled_dot_product_attention(q, q, q, is_causal=True)

- &fused_sdpa
  name: sdpa_one_batch_size
  operators: scaled_dot_product_attention
  chips: [A2, A3, 950]
  says: the fused kernel needs one batch size for query, key and value
  fix: Expand them to the same batch size.
  code: ERR00100
  vendor_kernel: aclnnFlashAttentionScore
  evidence: manual
  source: "manual: npu_fusion_attention"
  breaks: k = h(1, 2, 4, 16); F.scaled_dot_product_attention(h(2, 2, 4, 16), k, k)
  keeps: k = h(1, 2, 4, 16); F.scaled_dot_product_attention(h(2, 2, 4, 16), k, k, h(4, 4))

- <<: *fused_sdpa
  name: sdpa_value_head_size
  says: the fused kernel's values must have no larger head size than its keys
  fix: Split the values along their last dimension, and attend to each part.
  breaks: q = h(1, 2, 4, 16); F.scaled_dot_product_attention(q, q, h(1, 2, 4, 32))
  keeps: q = h(1, 2, 4, 32); F.scaled_dot_product_attention(q, q, h(1, 2, 4, 16))

- name: sdpa_kernel_is_undocumented
  operators: scaled_dot_product_attention
  chips: [310B]
  says: the call goes to the flash attention kernel, which no manual lists for this chip
  fix: Check it on a card. An additive mask in the query's dtype avoids that kernel.
  evidence: inferred
  source: ScaledDotProductAttentionKernelNpuOpApi.cpp
  breaks: q = h(1, 2, 4, 16); F.scaled_dot_product_attention(q, q, q)
  keeps: q = h(1, 2, 4, 16); F.scaled_dot_product_attention(q, q, q, h(4, 4))

# Batch norm.

- name: batch_norm_rank
  operators: [native_batch_norm, _native_batch_norm_legit, native_batch_norm_backward]
  generation: aclop
  when: $input.dim() > 5
  says: the input can have at most 5 dimensions
  fix: Flatten the dimensions after the channels.
  code: none
  evidence: source
  source: BatchNormKernelNpu.cpp
  breaks: F.batch_norm(f(2, 3, 1, 2, 1, 2), None, None, training=True)
  keeps: F.batch_norm(f(2, 3, 1, 2, 2), None, None, training=True)

- name: batch_norm_half_running_statistics
  operators: [native_batch_norm, _native_batch_norm_legit]
  generation: aclop
  when: $training.is_true() && ($running_mean.is(kHalves) || $running_var.is(kHalves))
  kind: defect
  says: the aclop kernel never updates running statistics that are not float32
  fix: Keep batch norm layers in float32.
  evidence: source
  source: BatchNormKernelNpu.cpp
  breaks: F.batch_norm(h(4, 3), h(3), h(3), training=True)
  keeps: F.batch_norm(h(4, 3), f(3), f(3), training=True)

- name: sync_batch_norm_needs_parameters
  operators: batch_norm_elemt
  generation: aclop
  when: $weight.dim() != 1 || $bias.dim() != 1 || $mean.dim() != 1 || $invstd.dim() != 1
  says: weight, bias, mean and invstd must all be given, each with one dimension
  fix: Use SyncBatchNorm with affine=True.
  code: ERR01001
  evidence: source
  source: BatchNormElemtKernelNpu.cpp
  breaks: torch.batch_norm_elemt(f(4, 3), None, None, f(3), positive(3), 1e-5)
  keeps: torch.batch_norm_elemt(f(4, 3), f(3), f(3), f(3), positive(3), 1e-5)

- name: sync_batch_norm_gradient_needs_weight
  operators: batch_norm_backward_elemt
  generation: aclop
  when: "!$weight.given()"
  says: weight must be given
  fix: Use SyncBatchNorm with affine=True.
  code: none
  evidence: source
  source: BatchNormBackwardElemtKernelNpu.cpp
  breaks: x, c = f(4, 3), f(3); torch.batch_norm_backward_elemt(x, x, c, c, None, c, c, tensor([4], int32))
  keeps: x, c = f(4, 3), f(3); torch.batch_norm_backward_elemt(x, x, c, c, c, c, c, tensor([4], int32))

- name: sync_batch_norm_gradient_dtype
  operators: batch_norm_backward_reduce
  generation: aclop
  when: $grad_out.dtype != $input.dtype
  says: grad_out must have the input's dtype
  code: ERR01002
  evidence: source
  source: BatchNormBackwardReduceKernelNpu.cpp
  breaks: c = f(3); torch.batch_norm_backward_reduce(f(4, 3), h(4, 3), c, c, c, True, True, True)
  keeps: c = f(3); torch.batch_norm_backward_reduce(h(4, 3), h(4, 3), c, c, c, True, True, True)

# Group norm.

- name: group_norm_positive_eps
  operators: [native_group_norm, npu_group_norm_silu]
  says: eps must be positive
  code: ERR01003
  evidence: manual
  source: "manual: torch.nn.functional.group_norm, npu_group_norm_silu"
  breaks: F.group_norm(h(2, 4, 3), 2, eps=0)
  keeps: F.group_norm(h(2, 4, 3), 2, eps=1e-6)

- name: group_norm_half_variance
  operators: native_group_norm
  chips: [910A, 310P, 310B]
  generation: aclop
  kind: defect
  says: a group's variance does not fit float16, in which the card stores it, so rstd and the gradients are wrong there
  fix: Run the group norm in float32.
  evidence: source
  source: GroupNormKernelNpu.cpp
  breaks: F.group_norm(tensor([[[-300, 300]] * 2], float16), 1)
  keeps: F.group_norm(tensor([[[-250, 250]] * 2], float16), 1)

- name: group_norm_gradient_needs_input
  operators: native_group_norm_backward
  generation: aclop
  when: "!$output_mask[0].is_true()"
  says: backward works only if the input needs a gradient too
  fix: Call requires_grad_() on the input.
  code: none
  evidence: source
  source: GroupNormBackwardKernelNpu.cpp
  breaks: x, s = h(2, 4, 3), h(2, 2); aten.native_group_norm_backward(x, x, s, s, h(4), 2, 4, 3, 2, [False, True, True])
  keeps: x, s = h(2, 4, 3), h(2, 2); aten.native_group_norm_backward(x, x, s, s, h(4), 2, 4, 3, 2, [True, True, True])

- name: group_norm_gradient_needs_weight
  operators: native_group_norm_backward
  generation: aclnn
  when: "!$weight.given() && ($output_mask[1].is_true() || $output_mask[2].is_true())"
  says: the parameters' gradients need a weight
  fix: Pass a weight of ones.
  code: none
  evidence: source
  source: GroupNormBackwardKernelNpuOpApi.cpp
  breaks: x, s = h(2, 4, 3), h(2, 2); aten.native_group_norm_backward(x, x, s, s, None, 2, 4, 3, 2, [True, False, True])
  keeps: x, s = h(2, 4, 3), h(2, 2); aten.native_group_norm_backward(x, x, s, s, None, 2, 4, 3, 2, [True, False, False])

# Softmax.

- name: softmax_out_widens_only_float16
  operators: [_softmax.out, _log_softmax.out]
  chips: [A2, 310B, A3]
  generation: aclop
  when: $half_to_float.is_true() && $self.is(kBrainFloat16)
  says: with out=, half_to_float takes only float16
  fix: Convert the input to float32 first.
  code: ERR01002
  evidence: source
  source: SoftmaxKernelNpu.cpp, LogSoftmaxKernelNpu.cpp
  breaks: torch._softmax(f(2, 3, dtype=bfloat16), 1, True, out=f(2, 3))
  keeps: torch._softmax(h(2, 3), 1, True, out=f(2, 3))

# Losses.

- name: nll_loss_target_dtype
  operators: [nll_loss_forward, nll_loss_backward, nll_loss2d_forward, nll_loss2d_backward]
  generation: aclop
  when: $target.is_not(kInt32 | kInt64)
  says: target must be int32 or int64
  code: ERR01002
  evidence: source
  source: NLLLossKernelNpu.cpp
  breaks: F.nll_loss(f(2, 3), tensor([0, 2], uint8))
  keeps: F.nll_loss(f(2, 3), tensor([0, 2]))

- name: nll_loss_overwrites_weight
  operators: [nll_loss_forward, nll_loss2d_forward]
  generation: aclop
  when: $weight.contiguous && $ignore_index >= 0 && $ignore_index.integer() < $weight.numel()
  kind: defect
  says: the aclop kernel sets weight[ignore_index] to 0 in the caller's own tensor
  fix: Pass weight.clone() if anything else reads the weight.
  evidence: source
  source: NLLLossKernelNpu.cpp
  breaks: F.nll_loss(f(2, 3), tensor([0, 2]), positive(3), ignore_index=1)
  keeps: F.nll_loss(f(2, 3), tensor([0, 2]), positive(3))

- name: loss_of_nothing_is_nan
  operators: [mse_loss, smooth_l1_loss, binary_cross_entropy]
  generation: aclop
  when: $self.numel() == 0 && $reduction == 2
  kind: defect
  says: the aclop kernel gives NaN, not 0, as the sum over an empty input
  fix: Skip the loss when there are no elements.
  evidence: source
  source: MseLossKernelNpu.cpp, SmoothL1LossKernelNpu.cpp, BinaryCrossEntropyKernelNpu.cpp
  breaks: F.mse_loss(f(0), f(0), reduction="sum")
  keeps: F.mse_loss(f(1), f(1), reduction="sum")

- name: logits_loss_target_gradient
  operators: binary_cross_entropy_with_logits
  when: $target.requires_grad
  kind: defect
  says: the card gives target no gradient
  fix: Detach the target. If it should learn, write the loss with logsigmoid.
  evidence: source
  source: derivatives.yaml
  breaks: F.binary_cross_entropy_with_logits(f(3), positive(3).requires_grad_())
  keeps: F.binary_cross_entropy_with_logits(f(3).requires_grad_(), positive(3))

- name: multilabel_margin_loss_size
  operators: multilabel_margin_loss_forward
  chips: [A2, A3]
  when: $self.numel() > 100000
  says: the input can have at most 100000 elements
  fix: Split the batch.
  code: none
  evidence: manual
  source: "manual: torch.nn.functional.multilabel_margin_loss"
  breaks: F.multilabel_margin_loss(f(50001, 2), integers(0, 2, 50001, 2))
  keeps: F.multilabel_margin_loss(f(50000, 2), integers(0, 2, 50000, 2))

- name: ctc_loss_empty_target
  operators: [ctc_loss.IntList, _ctc_loss.default]
  chips: [A2, A3, 950]
  when: $target_lengths.any([](auto& length) { return length == 0; })
  says: no target can have length 0
  fix: Leave such samples out of the batch.
  code: none
  evidence: manual
  source: "manual: torch.nn.functional.ctc_loss"
  breaks: F.ctc_loss(f(4, 2, 3), integers(1, 3, 2, 2), [4, 4], [2, 0])
  keeps: F.ctc_loss(f(4, 2, 3), integers(1, 3, 2, 2), [4, 4], [2, 1])

# Embeddings.

- name: embedding_bag_empty_mode
  operators: [_embedding_bag, _embedding_bag_forward_only]
  generation: aclop
  when: ($indices.numel() == 0 || $offsets.numel() == 0) && $mode != 0
  says: without indices or offsets, mode must be sum
  code: ERR01001
  evidence: source
  source: EmbeddingBagKernelNpu.cpp
  breaks: F.embedding_bag(tensor([]), f(5, 3), tensor([0]), mode="mean")
  keeps: F.embedding_bag(tensor([1]), f(5, 3), tensor([0]), mode="mean")

- name: embedding_bag_empty_shape
  operators: [_embedding_bag, _embedding_bag_forward_only]
  generation: aclop
  when: ($indices.numel() == 0 || $offsets.numel() == 0) && $mode == 0
  kind: defect
  says: without indices or offsets, the aclop kernel's result has the weight's shape
  fix: Make the zeros yourself when there are no indices.
  evidence: source
  source: EmbeddingBagKernelNpu.cpp
  breaks: F.embedding_bag(tensor([]), f(5, 3), tensor([0]), mode="sum")
  keeps: F.embedding_bag(tensor([1]), f(5, 3), tensor([0]), mode="sum")

- name: embedding_bag_sample_weights_gradient
  operators: _embedding_bag_per_sample_weights_backward
  when: true
  kind: fallback
  says: the card computes the gradient of per_sample_weights on the CPU, on a copy of the whole table
  fix: Detach per_sample_weights, or use embedding and sum the weighted rows.
  evidence: source
  source: EmbeddingBagPerSampleWeightsBackwardKernelNpuOpApi.cpp
  breaks: F.embedding_bag(tensor([[0, 1]]), f(5, 3), mode="sum", per_sample_weights=f(1, 2).requires_grad_()).sum().backward()
  keeps: F.embedding_bag(tensor([[0, 1]]), f(5, 3).requires_grad_(), mode="sum", per_sample_weights=f(1, 2)).sum().backward()

# Recurrent layers.

- &recurrent_dropout
  name: gru_dropout_is_ignored
  operators: gru.input
  when: $dropout > 0 && $train.is_true() && $num_layers > 1
  kind: defect
  says: the card applies no dropout between the layers
  fix: Stack single layers, with nn.Dropout between them.
  evidence: manual
  source: "manual: torch.nn.GRU"
  breaks: torch.gru(h(3, 2, 4), h(2, 2, 4), [h(12, 4)] * 4, False, 2, 0.5, True, False, False)
  keeps: torch.gru(h(3, 2, 4), h(2, 2, 4), [h(12, 4)] * 4, False, 2, 0.5, False, False, False)

- <<: *recurrent_dropout
  name: lstm_dropout_is_ignored
  operators: lstm
  evidence: source
  source: LstmKernelNpu.cpp
  chips: [910A, 310P, A2, 310B, A3]
  breaks: torch.lstm(h(3, 2, 4), [h(2, 2, 4)] * 2, [h(16, 4)] * 4, False, 2, 0.5, True, False, False)
  keeps: torch.lstm(h(3, 2, 4), [h(2, 2, 4)] * 2, [h(16, 4)] * 4, False, 2, 0.5, False, False, False)

- name: lstm_projection
  operators: lstm
  when: $hx[0].size(-1) != $hx[1].size(-1)
  says: proj_size is not supported
  fix: Follow an LSTM that has no projection with an nn.Linear.
  code: none
  evidence: manual
  source: "manual: torch.nn.LSTM"
  breaks: torch.lstm(h(3, 2, 4), [h(1, 2, 2), h(1, 2, 4)], [h(16, 4), h(16, 2), h(2, 4)], False, 1, 0, False, False, False)
  keeps: torch.lstm(h(3, 2, 4), [h(1, 2, 4)] * 2, [h(16, 4), h(16, 4), h(16), h(16)], True, 1, 0, False, False, False)

- name: packed_lstm_layers
  operators: lstm.data
  when: $num_layers > 2
  says: a packed sequence can pass at most 2 layers
  fix: Stack LSTMs of one or two layers.
  code: none
  evidence: source
  source: LstmKernelNpu.cpp
  breaks: torch.lstm(h(4, 4), torch.tensor([2, 2]), [h(3, 2, 4)] * 2, [h(16, 4)] * 6, False, 3, 0, False, False)
  keeps: torch.lstm(h(4, 4), torch.tensor([2, 2]), [h(2, 2, 4)] * 2, [h(16, 4)] * 4, False, 2, 0, False, False)
  chips: [910A, 310P, A2, 310B, A3]

- name: packed_gru_reads_padding
  operators: gru.data
  when: $data.size(0) != $batch_sizes.numel() * $hx.size(1)
  kind: defect
  says: a sequence that was packed on the card keeps its padding, which GRU then reads as data
  fix: Run GRU on the padded batch, or both pack and unpack on the CPU.
  evidence: source
  source: PackPaddedSequenceKernelNpuOpApi.cpp, op_plugin_functions.yaml
  breaks: torch.gru(h(3, 4), torch.tensor([2, 1]), h(1, 2, 4), [h(12, 4)] * 2, False, 1, 0, False, False)
  keeps: torch.gru(h(4, 4), torch.tensor([2, 2]), h(1, 2, 4), [h(12, 4)] * 2, False, 1, 0, False, False)

- name: lstm_layers_need_aclop
  operators: lstm
  chips: [950]
  when: $params.length() != 4
  says: an LSTM with other than 4 parameters, as one layer and direction with biases has, needs an aclop kernel, and this chip has none
  fix: Stack LSTMs of one layer and one direction, with biases.
  code: none
  evidence: source
  source: LSTMKernelNpuOpApi.cpp
  breaks: torch.lstm(h(3, 2, 4), [h(1, 2, 4)] * 2, [h(16, 4)] * 2, False, 1, 0, False, False, False)
  keeps: torch.lstm(h(3, 2, 4), [h(1, 2, 4)] * 2, [h(16, 4), h(16, 4), h(16), h(16)], True, 1, 0, False, False, False)

- name: recurrent_dtypes_need_aclop
  operators: [lstm, gru.input]
  chips: [950]
  when: $params.is(kBrainFloat16) || (($params.dtype | $hx.dtype) != ($input.dtype | $data.dtype))
  says: bfloat16 and mixed dtypes need an aclop kernel, and this chip has none
  fix: Give the input, the state and the parameters one dtype, float16 or float32.
  code: none
  evidence: source
  source: LSTMKernelNpuOpApi.cpp, GRUKernelNpuOpApi.cpp
  breaks: torch.gru(f(3, 2, 4), f(1, 2, 4), [h(12, 4)] * 2, False, 1, 0, False, False, False)
  keeps: torch.gru(h(3, 2, 4), h(1, 2, 4), [h(12, 4)] * 2, False, 1, 0, False, False, False)

- name: fused_lstm_cell_dtypes
  operators: _thnn_fused_lstm_cell
  when: $input_gates.is_not(kFloat16 | kFloat32) || ($hidden_gates.dtype | $cx.dtype) != $input_gates.dtype
  says: both gate tensors and cx must be all float16 or all float32
  code: none
  evidence: source
  source: LstmCellKernelNpuOpApi.cpp
  breaks: aten._thnn_fused_lstm_cell(h(2, 12), h(2, 12), f(2, 3))
  keeps: aten._thnn_fused_lstm_cell(h(2, 12), h(2, 12), h(2, 3))

# Dropout.

- name: dropout_mask_is_packed
  operators: native_dropout
  kind: defect
  says: on the card the mask is flat uint8, with a bit for each element, padded to 128 bits
  fix: Use F.dropout, or draw a mask with bernoulli_ if the program needs to see it.
  evidence: source
  source: NativeDropoutKernelNpuOpApi.cpp
  breaks: torch.native_dropout(h(2, 3), 0.5, True)
  keeps: torch.native_dropout(h(2, 3), 0.5, False); F.dropout(h(2, 3))

- name: dropout_gradient_reads_bits
  operators: native_dropout_backward
  kind: defect
  says: the card reads mask as packed bits, not as a value for each element
  fix: Multiply by the mask and the scale.
  evidence: source
  source: NativeDropoutKernelNpuOpApi.cpp
  breaks: aten.native_dropout_backward(h(2, 3), mask(2, 3), 2.0)
  keeps: torch.native_dropout(h(2, 3).requires_grad_(), 0.5, True)[0].sum().backward()

- name: dropout_gradient_scale
  operators: native_dropout_backward
  generation: aclnn
  when: $scale != 0 && !($scale >= 1)
  says: scale must be 0, or at least 1
  code: ERR01003
  evidence: source
  source: NativeDropoutKernelNpuOpApi.cpp
  breaks: aten.native_dropout_backward(h(2, 3), mask(2, 3), 0.5)
  keeps: aten.native_dropout_backward(h(2, 3), mask(2, 3), 1.0)

- name: log_softmax_aclop_stays_half
  operators: _log_softmax.default
  generation: aclop
  when: $half_to_float.is_true() && $self.is(kHalves)
  kind: defect
  says: the card's result keeps the input's dtype despite half_to_float
  fix: Convert the input to float32 first.
  evidence: source
  source: LogSoftmaxKernelNpu.cpp
  breaks: torch._log_softmax(h(2, 3), 1, True)
  keeps: torch._log_softmax(h(2, 3), 1, False)

# The front end finds no leading axis, and hands the kernel a weight and a bias with no dimensions.
- name: layer_norm_aclop_unbatched
  operators: native_layer_norm
  generation: aclop
  when: $input.dim() == $normalized_shape.length() && $input.size(0) > 1
  says: with no batch dimension the weight and the bias lose their shape, so the call is likely to fail
  fix: Add a batch dimension of size 1.
  evidence: inferred
  source: LayerNormKernelNpu.cpp
  breaks: F.layer_norm(h(4), (4,), h(4), h(4))
  keeps: F.layer_norm(h(1, 4), (4,), h(4), h(4))

- name: mse_loss_cpu_operand
  operators: mse_loss
  generation: aclnn
  when: ($self.on_cpu && $self.dim() == 0) || ($target.on_cpu && $target.dim() == 0)
  says: Expected all tensors to be on the same device, even one with no dimensions
  fix: Move the 0-d tensor to the device.
  code: ERR01002
  evidence: source
  source: MseLossKernelNpuOpApi.cpp
  breaks: F.mse_loss(f(), torch.tensor(1.0))
  keeps: F.mse_loss(f(), f())

- name: nll_loss2d_gradient_ignore_index
  operators: nll_loss2d_backward
  generation: aclop
  when: $ignore_index != -100 && ($ignore_index < 0 || $ignore_index.integer() >= $self.size(1))
  says: the gradient's kernel is not told ignore_index, so it may read such targets as classes
  fix: Relabel the ignored targets as -100, or turn jit_compile off.
  evidence: inferred
  source: NLLLoss2dBackwardKernelNpu.cpp
  breaks: F.nll_loss(f(1, 3, 2, 2).requires_grad_(), integers(0, 3, 1, 2, 2), ignore_index=255).backward()
  keeps: F.nll_loss(f(1, 3, 2, 2).requires_grad_(), integers(0, 3, 1, 2, 2)).backward()

- name: multilabel_margin_loss_aclop_gradient
  operators: multilabel_margin_loss_forward
  generation: aclop
  when: $self.requires_grad
  kind: defect
  says: the card saves is_target as integers, which backward then refuses
  fix: Turn jit_compile off, or compute this loss on the CPU.
  evidence: source
  source: MultilabelMarginLossKernelNpu.cpp
  breaks: F.multilabel_margin_loss(f(2, 3).requires_grad_(), integers(0, 3, 2, 3))
  keeps: F.multilabel_margin_loss(f(2, 3), integers(0, 3, 2, 3))

- name: multilabel_margin_loss_aclop_one_sample
  operators: multilabel_margin_loss_forward
  generation: aclop
  when: $self.dim() <= 1 && $reduction == 0
  kind: defect
  says: without a batch, the card's unreduced loss has shape [1] and not []
  fix: Add a batch dimension.
  evidence: source
  source: MultilabelMarginLossKernelNpu.cpp
  breaks: F.multilabel_margin_loss(f(3), integers(0, 3, 3), reduction="none")
  keeps: F.multilabel_margin_loss(f(1, 3), integers(0, 3, 1, 3), reduction="none")

- name: loss_aclop_unpromoted_result
  operators: [smooth_l1_loss.default, binary_cross_entropy_with_logits.default]
  generation: aclop
  when: $self.is(kHalves) && $target.is(kFloat32 | kFloat64) && $target.dim() > 0
  kind: defect
  says: the card gives the loss the input's dtype, though target is wider
  fix: Convert the input to the target's dtype first.
  evidence: source
  source: SmoothL1LossKernelNpu.cpp, BinaryCrossEntropyWithLogitsKernelNpu.cpp
  breaks: F.smooth_l1_loss(h(3), f(3))
  keeps: F.smooth_l1_loss(f(3), f(3))

- name: logits_loss_aclop_narrow_target
  operators: binary_cross_entropy_with_logits.default
  generation: aclop
  when: $self.is(kFloat32) && $target.is(kHalves)
  kind: precision
  says: the card rounds the logits to the target's dtype, and gives the loss the input's
  fix: Convert the target to float32.
  evidence: source
  source: BinaryCrossEntropyWithLogitsKernelNpu.cpp
  breaks: F.binary_cross_entropy_with_logits(f(3), h(3))
  keeps: F.binary_cross_entropy_with_logits(f(3), f(3))
