# Operators on lists: _foreach, the fused optimisers and gradient unscaling.

# From the A2 on, a list of dense tensors of one dtype goes to a fused kernel. Some operators then
# refuse a dtype that they would have taken one tensor at a time.
- &fused_route
  name: foreach_wide_dtype
  operators: [_foreach_div.Scalar, _foreach_div.ScalarList, _foreach_div_.Scalar,
              _foreach_div_.ScalarList, _foreach_exp, _foreach_expm1, _foreach_log, _foreach_log10,
              _foreach_log1p, _foreach_log2, _foreach_pow.Scalar, _foreach_pow_.Scalar,
              _foreach_sub.Scalar, _foreach_sub_.Scalar]
  chips: [A2, A3, 950]
  when: >-
    $self.is(kFloat64 | kComplex) &&
    (($scalar.dtype | $scalars.dtype | $exponent.dtype) & kComplex) == 0 &&
    !$self.any([&](auto& t) { return t.dtype != $self.dtype || !t.contiguous; })
  says: the fused kernel takes no float64 or complex tensors
  fix: Use float32, or give the optimiser foreach=False.
  code: none
  evidence: source
  source: ForeachDivKernelNpuOpApi.cpp, ForeachExpKernelNpuOpApi.cpp
  breaks: torch._foreach_div_([f(3, dtype=float64)], [2.0])
  keeps: torch._foreach_div_([f(3, dtype=float64), f(3)], [2.0, 2.0])

- <<: *fused_route
  name: foreach_unary_wide_dtype
  operators: [_foreach_neg, _foreach_reciprocal, _foreach_zero]
  when: &one_wide_dtype >-
    $self.is(kFloat64 | kComplex) &&
    !$self.any([&](auto& t) { return t.dtype != $self.dtype || !t.contiguous; })
  code: ERR01002
  source: ForeachNegKernelNpuOpApi.cpp, ForeachZeroInplaceKernelNpuOpApi.cpp
  breaks: torch._foreach_zero_([f(3, dtype=float64)])
  keeps: torch._foreach_zero_([f(4, dtype=float64)[::2]])

- <<: *fused_route
  name: foreach_addcmul_wide_dtype
  operators: [_foreach_addcmul.Tensor, _foreach_addcmul_.Tensor]
  when: >-
    $self.is(kFloat64 | kComplex) &&
    !$arguments.any([&](auto& t) { return t.dtype != $self.dtype || !t.contiguous; }) &&
    std::ranges::equal($self.items, $tensor1.items, [](auto& a, auto& b) { return a.has_shape_of(b); }) &&
    std::ranges::equal($self.items, $tensor2.items, [](auto& a, auto& b) { return a.has_shape_of(b); })
  code: ERR01002
  source: ForeachAddcmulTensorKernelNpuOpApi.cpp
  breaks: torch._foreach_addcmul(*[[f(3, dtype=float64)]] * 3, torch.ones(1))
  keeps: torch._foreach_addcmul(*[[f(3)]] * 3, torch.ones(1))

- <<: *fused_route
  name: foreach_sub_integer_dtype
  operators: [_foreach_sub.Scalar, _foreach_sub_.Scalar]
  when: >-
    $self.is(kUInt8 | kInt8 | kInt16 | kInt64) && $scalar.is(kInt64) &&
    !$self.any([&](auto& t) { return t.dtype != $self.dtype || !t.contiguous; })
  says: the fused kernel takes no integers but int32
  fix: Use int32, or subtract one tensor at a time.
  source: ForeachSubScalarInplaceKernelOpApi.cpp
  breaks: torch._foreach_sub_([tensor([3])], 1)
  keeps: torch._foreach_sub_([tensor([3], dtype=int32)], 1)

- <<: *fused_route
  name: foreach_unchecked_wide_dtype
  operators: [_foreach_add.List, _foreach_add.Scalar, _foreach_add.ScalarList, _foreach_add_.List,
              _foreach_add_.Scalar, _foreach_add_.ScalarList, _foreach_addcdiv.Scalar,
              _foreach_addcdiv_.Scalar, _foreach_addcmul.Scalar, _foreach_addcmul_.Scalar,
              _foreach_div.List, _foreach_div_.List, _foreach_lerp.List, _foreach_lerp.Scalar,
              _foreach_lerp_.List, _foreach_lerp_.Scalar, _foreach_pow.List, _foreach_pow_.List,
              _foreach_sub.List, _foreach_sub_.List, _foreach_addcdiv.Tensor, _foreach_addcdiv_.Tensor,
              _foreach_pow.ScalarList, _foreach_pow_.ScalarList, _foreach_sub.ScalarList,
              _foreach_sub_.ScalarList]
  when: *one_wide_dtype
  says: float64 and complex go to a fused kernel, of a family that elsewhere refuses them
  evidence: inferred
  source: ForeachAddKernelNpuOpApi.cpp
  breaks: torch._foreach_add([f(3, dtype=float64)], 1.0)
  keeps: torch._foreach_add([f(3)], 1.0)

- &fused_sgd
  name: fused_sgd_momentum
  operators: [_fused_sgd_.default, _fused_sgd_.tensor_lr]
  when: $momentum <= 0
  says: momentum must be positive
  fix: Without momentum, leave fused=True out.
  code: none
  evidence: source
  source: FusedSgdKernelOpApi.cpp
  breaks: >-
    aten._fused_sgd_([f(3)], [f(3)], [], weight_decay=0, momentum=0, lr=0.1, dampening=0,
                     nesterov=False, maximize=False, is_first_step=False)
  keeps: >-
    aten._fused_sgd_([f(3)], [f(3)], [f(3)], weight_decay=0, momentum=0.9, lr=0.1, dampening=0,
                     nesterov=False, maximize=False, is_first_step=False)

- <<: *fused_sgd
  name: fused_sgd_one_dtype
  when: $self.any([&](auto& t) { return t.dtype != $self.dtype; })
  says: the parameters must have one dtype
  fix: Call it once for each dtype, as torch.optim.SGD does.
  breaks: >-
    aten._fused_sgd_([f(3), h(3)], [f(3), h(3)], [f(3), h(3)], weight_decay=0, momentum=0.9,
                     lr=0.1, dampening=0, nesterov=False, maximize=False, is_first_step=False)

- <<: *fused_sgd
  name: fused_sgd_cpu_tensor
  operators: _fused_sgd_.tensor_lr
  when: $lr.on_cpu || $grad_scale.on_cpu || $found_inf.on_cpu
  says: lr, grad_scale and found_inf must be on the parameters' device
  fix: Pass lr as a Python number.
  breaks: >-
    aten._fused_sgd_.tensor_lr([f(3)], [f(3)], [f(3)], weight_decay=0, momentum=0.9,
                               lr=torch.tensor(0.1), dampening=0, nesterov=False, maximize=False,
                               is_first_step=False)

- <<: *fused_sgd
  name: fused_sgd_reads_values
  when: $lr.dim() >= 0 || $found_inf.given()
  kind: sync
  says: the host waits to read found_inf, or an lr that is a tensor
  fix: Pass lr as a Python number, and train in bfloat16 with no GradScaler.
  breaks: >-
    aten._fused_sgd_.tensor_lr([f(3)], [f(3)], [f(3)], weight_decay=0, momentum=0.9,
                               lr=positive(), dampening=0, nesterov=False, maximize=False,
                               is_first_step=False)

- name: fused_adamw_ignores_scaler
  operators: _fused_adamw_.default
  when: $grad_scale.given() || $found_inf.given()
  kind: defect
  says: the card ignores grad_scale and found_inf, so it steps on scaled or infinite gradients
  fix: With a GradScaler, leave fused=True out.
  evidence: source
  source: FusedAdamWKernelNpuOpApi.cpp
  breaks: >-
    aten._fused_adamw_([f(3)], [f(3)], [f(3)], [positive(3)], [], [positive()], lr=0.1, beta1=0.9,
                       beta2=0.99, weight_decay=0, eps=1e-8, amsgrad=False, maximize=False,
                       grad_scale=positive())
  keeps: >-
    aten._fused_adamw_([f(3)], [f(3)], [f(3)], [positive(3)], [], [positive()], lr=0.1, beta1=0.9,
                       beta2=0.99, weight_decay=0, eps=1e-8, amsgrad=False, maximize=False)

# Without infinities the card reads its overflow flag, and then unscales one tensor at a time.
- &unscale
  name: unscale_one_dtype
  operators: _amp_foreach_non_finite_check_and_unscale_.default
  chips: [910A, 310P, 310B]
  when: $self.any([&](auto& t) { return t.dtype != $self.dtype; })
  says: the gradients must have one dtype
  fix: Call it once for each dtype, as GradScaler does.
  code: ERR01002
  evidence: source
  source: AmpForeachNonFiniteCheckAndUnscaleKernelNpuOpApi.cpp
  breaks: torch._amp_foreach_non_finite_check_and_unscale_([f(3), h(3)], f(1), f(1))
  keeps: torch._amp_foreach_non_finite_check_and_unscale_([f(3), f(3)], f(1), f(1))

- <<: *unscale
  name: unscale_reads_flag
  when: true
  kind: sync
  says: the host waits to read the overflow flag
  fix: ""
  breaks: torch._amp_foreach_non_finite_check_and_unscale_([f(3)], f(1), f(1))
  keeps: f(3).mul_(f(1))

- name: fused_sgd_gradient_strides
  operators: [_fused_sgd_.default, _fused_sgd_.tensor_lr]
  when: >-
    $self.length() == $grads.length() &&
    !std::ranges::equal($self.items, $grads.items,
                        [](auto& a, auto& b) { return a.contiguous == b.contiguous; })
  says: each gradient must have its parameter's strides
  fix: Make the parameters and their gradients contiguous.
  code: none
  evidence: source
  source: FusedSgdKernelOpApi.cpp
  breaks: >-
    aten._fused_sgd_([f(2, 3)], [f(3, 2).t()], [f(2, 3)], weight_decay=0, momentum=0.9, lr=0.1,
                     dampening=0, nesterov=False, maximize=False, is_first_step=False)
  keeps: >-
    aten._fused_sgd_([f(2, 3)], [f(2, 3)], [f(2, 3)], weight_decay=0, momentum=0.9, lr=0.1,
                     dampening=0, nesterov=False, maximize=False, is_first_step=False)

- name: foreach_unchecked_integer_dtype
  operators: [_foreach_add.List, _foreach_add.Scalar, _foreach_add_.List, _foreach_add_.Scalar,
              _foreach_sub.List, _foreach_sub_.List]
  chips: [A2, A3, 950]
  when: >-
    $self.is(kUInt8 | kInt8 | kInt16 | kInt64) && ($scalar.is(kInt64) || $alpha.is(kInt64)) &&
    !$arguments.any([&](auto& t) { return t.dtype != $self.dtype || !t.contiguous; })
  says: integers other than int32 go to a fused kernel, of a family that elsewhere refuses them
  fix: Use int32, or handle these tensors one at a time.
  evidence: inferred
  source: ForeachAddScalarKernelNpuOpApi.cpp, ForeachAddKernelNpuOpApi.cpp
  breaks: torch._foreach_add_([tensor([3])], 1)
  keeps: torch._foreach_add_([tensor([3], dtype=int32)], 1)

- name: unscale_aclop_one_dtype
  operators: _amp_foreach_non_finite_check_and_unscale_.default
  chips: [A2, A3]
  generation: aclop
  when: $self.any([&](auto& t) { return t.dtype != $self.dtype; })
  says: the gradients must have one dtype
  fix: Call it once for each dtype, as GradScaler does.
  code: ERR01002
  evidence: source
  source: AmpForeachNonFiniteCheckAndUnscaleKernelNpu.cpp
  breaks: torch._amp_foreach_non_finite_check_and_unscale_([f(3), h(3)], f(1), f(1))
  keeps: torch._amp_foreach_non_finite_check_and_unscale_([f(3), f(3)], f(1), f(1))

- name: unscale_aclop_reads_sums
  operators: _amp_foreach_non_finite_check_and_unscale_.default
  chips: [A2, A3]
  generation: aclop
  when: $self.length() > 0
  kind: sync
  says: the host waits to read the sum of each gradient in turn
  fix: Turn jit_compile off.
  evidence: source
  source: AmpForeachNonFiniteCheckAndUnscaleKernelNpu.cpp
  breaks: torch._amp_foreach_non_finite_check_and_unscale_([f(3)], f(1), f(1))
  keeps: f(3).mul_(f(1))
