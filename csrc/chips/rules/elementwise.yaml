# Arithmetic, comparisons, logic and activations.

# CUDA takes a 0-d CPU tensor as an operand almost anywhere. The card takes one only where the
# operator's front end unwraps it.
- &cpu_operand
  name: elementwise_cpu_operand
  operators: [__lshift__, __rshift__, addcdiv, addcmul, bitwise_xor_.Tensor, logical_or.out,
              logical_xor, xlogy]
  generation: aclnn
  when: >-
    ($self.on_cpu && $self.dim() == 0) || ($other.on_cpu && $other.dim() == 0) ||
    ($tensor1.on_cpu && $tensor1.dim() == 0) || ($tensor2.on_cpu && $tensor2.dim() == 0)
  says: Expected all tensors to be on the same device, even one with no dimensions
  fix: Move the 0-d tensor to the device, or pass a Python number.
  code: ERR01002
  evidence: source
  source: op_api_common.h
  breaks: torch.addcmul(f(3), f(3), torch.tensor(2.0))
  keeps: torch.addcmul(f(3), f(3), f()); torch.xlogy(f(3), 2); mask(3).bitwise_xor_(True)

- <<: *cpu_operand
  name: elementwise_cpu_first_operand
  operators: [lerp, logical_and, logical_or.default]
  when: ($self.on_cpu && $self.dim() == 0) || ($end.on_cpu && $end.dim() == 0)
  breaks: f(3).lerp(torch.tensor(1.0), 0.5)
  keeps: torch.logical_and(mask(3), torch.tensor(True)); f(3).lerp(f(3), torch.tensor(0.5))

- <<: *cpu_operand
  name: comparison_cpu_operand
  operators: [eq_.Tensor, ge.Tensor_out]
  chips: [910A, 310P, A2, 310B, A3]
  when: ($self.on_cpu && $self.dim() == 0) || ($other.on_cpu && $other.dim() == 0)
  source: EqKernelNpuOpApi.cpp, GeKernelNpuOpApi.cpp
  breaks: f(3).eq_(torch.tensor(0.5))
  keeps: f(3).eq(torch.tensor(0.5))

- <<: *cpu_operand
  name: fmod_cpu_divisor
  operators: fmod
  chips: [910A, 310P, A2, 310B, A3]
  when: $other.on_cpu && $other.dim() == 0
  source: FmodKernelNpuOpApi.cpp
  breaks: f(3).fmod(torch.tensor(2))
  keeps: f(3).fmod(2)

- <<: *cpu_operand
  name: fmod_narrow_cpu_divisor
  operators: fmod
  chips: [950]
  when: $other.on_cpu && $other.dim() == 0 && $other.is_not(kInt64 | kFloat64)
  says: Expected all tensors to be on the same device, except a 0-d int64 or float64 divisor
  source: FmodKernelNpuOpApi.cpp
  breaks: f(3).fmod(torch.tensor(2.0))
  keeps: f(3).fmod(torch.tensor(2))

# The wrapper that is generated for every kernel checks these, in either generation.
- &checked_devices
  name: clamp_cpu_bound
  operators: [clamp.Tensor, clamp_.Tensor, clamp_max.Tensor, clamp_max_.Tensor, clamp_min.Tensor,
              clamp_min_.Tensor]
  when: >-
    ($self.on_cpu && $self.dim() == 0) || ($min.on_cpu && $min.dim() == 0) ||
    ($max.on_cpu && $max.dim() == 0)
  says: Expected all tensors to be on the same device, even one with no dimensions
  fix: Move the 0-d tensor to the device, or pass a Python number.
  code: none
  evidence: source
  source: torchnpugen/utils.py
  breaks: f(3).clamp(min=torch.tensor(0.0))
  keeps: f(3).clamp(min=f()).clamp(max=0.0)

- <<: *checked_devices
  name: binary_cpu_operand
  operators: [_add_relu, equal, gcd, logaddexp, logaddexp2]
  when: ($self.on_cpu && $self.dim() == 0) || ($other.on_cpu && $other.dim() == 0)
  fix: Move the 0-d tensor to the device.
  breaks: torch.logaddexp(f(3), torch.tensor(0.0))
  keeps: torch.logaddexp(f(3), f())

- name: comparison_copies_cpu_operand
  operators: [eq.Tensor, eq.Tensor_out, eq_.Tensor, ge.Tensor, ge.Tensor_out, ge_.Tensor,
              gt.Tensor, gt.Tensor_out, gt_.Tensor, le.Tensor, le.Tensor_out, le_.Tensor,
              lt.Tensor, lt.Tensor_out, lt_.Tensor, ne.Tensor, ne.Tensor_out, ne_.Tensor, maximum,
              minimum]
  chips: [950]
  when: $self.on_cpu || $other.on_cpu
  kind: sync
  says: the host waits while a CPU operand of any size is copied to the device
  fix: Move it to the device once. Other chips take only a 0-d CPU tensor.
  evidence: source
  source: EqKernelNpuOpApi.cpp
  breaks: f(3) < torch.ones(3)
  keeps: f(3) < 1

- name: ge_cpu_first_operand
  operators: ge.Tensor
  chips: [910A, 310P, A2, 310B, A3]
  generation: aclnn
  when: $self.on_cpu && $self.dim() == 0
  kind: defect
  says: with a 0-d CPU tensor on the left, the card may compute > in place of >=
  fix: Write the comparison the other way round, with <=.
  evidence: inferred
  source: GeKernelNpuOpApi.cpp
  breaks: torch.ge(torch.tensor(1.0), f(3))
  keeps: torch.le(f(3), torch.tensor(1.0))

- name: add_alpha_cpu_first_operand
  operators: [add.Tensor, add.out]
  generation: aclop
  when: $self.on_cpu && $self.dim() == 0 && $alpha != 1
  kind: defect
  says: with a 0-d CPU tensor on the left, the card multiplies that one by alpha
  fix: Multiply the second operand first, and leave alpha out.
  evidence: source
  source: AddKernelNpu.cpp
  breaks: torch.add(torch.tensor(1.0), f(3), alpha=2)
  keeps: torch.add(f(3), torch.tensor(1.0), alpha=2)

- name: fmod_reads_divisor
  operators: fmod
  chips: [950]
  when: $other.dim() == 0 && !$other.on_cpu && $other.is(kInt64 | kFloat64)
  kind: sync
  says: the host waits to read a 0-d int64 or float64 divisor
  fix: Pass a Python number, or a tensor with one dimension.
  evidence: source
  source: FmodKernelNpuOpApi.cpp
  breaks: tensor([5]).fmod(tensor(2))
  keeps: tensor([5]).fmod(tensor([2]))

- name: logical_reads_operand
  operators: [logical_and, logical_xor]
  generation: aclop
  when: "$self.dim() == 0 ? !$self.on_cpu : $other.dim() == 0 && !$other.on_cpu"
  kind: sync
  says: the host waits to read a 0-d operand
  fix: Give the operand one dimension.
  evidence: source
  source: LogicalAndKernelNpu.cpp, LogicalXorkernelNpu.cpp
  breaks: mask(3).logical_and(mask())
  keeps: mask(3).logical_and(mask(1))

# Results that the card allocates in a dtype that cannot hold them.
- &integer_result
  name: exp_integer_result
  operators: exp.default
  generation: aclnn
  when: $self.is(kUInt8 | kInt8 | kInt16 | kInt32)
  kind: defect
  says: the card gives the result the input's integer dtype, and not float32
  fix: Convert the input to float32 first.
  evidence: source
  source: op_plugin_functions.yaml
  breaks: codes(3, dtype=int32).exp()
  keeps: codes(3, dtype=int64).exp()

- <<: *integer_result
  name: erf_integer_result
  operators: [erf.default, erfc.default]
  when: $self.is(kUInt8 | kInt8 | kInt16)
  breaks: codes(3).erf()
  keeps: codes(3, dtype=int32).erf()

- <<: *integer_result
  name: logit_integer_result
  operators: logit.default
  chips: [A2, A3, 950]
  generation: ""
  when: $self.is(kBool | kIntegers)
  source: LogitKernelNpuOpApi.cpp
  breaks: tensor([0, 1]).logit(0.1)
  keeps: positive(3).logit(0.1)

- <<: *integer_result
  name: expm1_complex_result
  operators: expm1.default
  when: $self.is(kComplex)
  says: the card gives a complex input a float32 result
  fix: Write x.exp() - 1.
  breaks: f(3, dtype=complex64).expm1()
  keeps: f(3, dtype=complex64).exp() - 1

- <<: *integer_result
  name: aclop_integer_result
  operators: [acos, acosh, asin, asinh, atan, atanh, cos, cosh, erf, erfc,
              erfinv, exp, exp2, expm1, log, log10, log1p, log2, rsqrt, sigmoid, sin, sinh, sqrt,
              tan, tanh, xlogy]
  generation: aclop
  when: $self.dim() >= 0 && $self.is(kBool | kIntegers) && !$out.given()
  source: SqrtKernelNpu.cpp and the other aclop functions
  breaks: tensor([2]).sqrt()
  keeps: tensor([2]).float().sqrt()

- <<: *integer_result
  name: aclop_float_operand_of_integers
  operators: [_add_relu.Tensor, addcdiv.default, addcmul.default, clamp.default, clamp_max.default,
              clamp_min.default, logaddexp.default, logaddexp2.default,
              pow.Tensor_Tensor, rsub.Scalar, rsub.Tensor, where.self]
  generation: aclop
  when: >-
    $self.is(kBool | kIntegers) && !$self.on_cpu &&
    (($other.dtype | $min.dtype | $max.dtype | $exponent.dtype | $tensor1.dtype | $tensor2.dtype) &
     (kFloats | kFloat64)) != 0
  says: the card gives the result self's integer dtype, though another operand is a float
  fix: Convert self to a floating dtype first.
  source: RsubKernelNpu.cpp, ClampKernelNpu.cpp, WhereKernelNpu.cpp
  breaks: 1.0 - tensor([0, 1])
  keeps: 1 - tensor([0, 1])

- <<: *integer_result
  name: aclop_unpromoted_result
  operators: [__lshift__.Tensor, _add_relu.Tensor, addcdiv.default, addcmul.default, clamp.Tensor,
              clamp_max.Tensor, clamp_min.Tensor, logaddexp.default, logaddexp2.default,
              pow.Tensor_Tensor, rsub.Tensor, where.self, xlogy.Tensor]
  generation: aclop
  when: >-
    $self.is(kHalves | kBool | kUInt8 | kInt8 | kInt16 | kInt32) && !$self.on_cpu &&
    $arguments.any([&](auto& t) {
      return t.dim() > 0 && t.is($self.is(kHalves) ? kFloat32 | kFloat64 : kInt64);
    })
  says: the card gives the result self's dtype, though another operand is wider
  fix: Convert the operands to one dtype first.
  source: WhereKernelNpu.cpp, AddcmulKernelNpu.cpp
  breaks: torch.where(mask(3), h(3), f(3))
  keeps: torch.where(mask(3), f(3), h(3))

# Shapes.
- name: rshift_broadcasts_self
  operators: __rshift__.Tensor
  when: &other_is_larger >-
    $other.dim() > $self.dim() ||
    !std::equal($other.sizes.rbegin(), $other.sizes.rend(), $self.sizes.rbegin(),
                [](int64_t size, int64_t held) { return size == 1 || held != 1; })
  kind: defect
  says: the card gives the result self's shape, which cannot hold the broadcast
  fix: Expand self first, or use torch.bitwise_right_shift.
  evidence: source
  source: __Rshift__KernelNpuOpApi.cpp, __Rshift__KernelNpu.cpp
  breaks: tensor([[16], [32]]) >> tensor([[0, 4]])
  keeps: tensor([[16], [32]]).expand(2, 2) >> tensor([[0, 4]])

- name: lshift_broadcasts_self
  operators: __lshift__.Tensor
  generation: aclop
  when: *other_is_larger
  says: other must expand to self's shape
  fix: Expand self first.
  code: none
  evidence: source
  source: __Lshift__KernelNpu.cpp
  breaks: tensor([[1], [2]]) << tensor([[0, 4]])
  keeps: tensor([[1], [2]]).expand(2, 2) << tensor([[0, 4]])

- name: clamp_broadcasts_self
  operators: [clamp.Tensor, clamp_max.Tensor, clamp_min.Tensor]
  generation: aclop
  when: $min.numel() > $self.numel() || $max.numel() > $self.numel()
  kind: defect
  says: the card gives the result self's shape, which cannot hold the broadcast
  fix: Expand self first.
  evidence: source
  source: ClampKernelNpu.cpp
  breaks: f(3).clamp(min=f(2, 3))
  keeps: f(2, 3).clamp(min=f(3))

# A Python number becomes a 0-d tensor of self's dtype and works, so the dtype may be the cause.
- name: rshift_by_0d_of_another_dtype
  operators: [__irshift__.Tensor, __rshift__.Tensor, bitwise_right_shift.Tensor]
  generation: aclnn
  when: $other.dim() == 0 && !$other.on_cpu && $other.dtype != $self.dtype
  says: a shift by a 0-d tensor of another dtype has crashed the card's kernel (507018)
  fix: Shift by a Python integer.
  evidence: inferred
  source: https://github.com/triton-lang/triton-ascend/issues/472
  breaks: tensor([16], dtype=int32) >> tensor(4)
  keeps: tensor([16], dtype=int32) >> 4

# Dtypes of out= and of operands.
- &out_dtype
  name: addcmul_out_dtype
  operators: [addcdiv.out, addcmul.out]
  generation: aclnn
  when: $self.dtype == $tensor1.dtype && $self.dtype == $tensor2.dtype && $out.is_not($self.dtype)
  says: out must have the dtype of the operands
  fix: Call it without out=, and convert the result.
  code: ERR01002
  evidence: source
  source: AddcmulKernelNpuOpApi.cpp, AddcdivKernelNpuOpApi.cpp
  breaks: torch.addcmul(h(3), h(3), h(3), out=f(3))
  keeps: torch.addcmul(h(3), h(3), f(3), out=f(3))

- <<: *out_dtype
  name: logit_out_dtype
  operators: logit.out
  chips: [A2, A3, 950]
  generation: ""
  when: $out.is_not($self.dtype)
  says: out must have self's dtype
  source: LogitKernelNpuOpApi.cpp
  breaks: torch.logit(h(3), 0.1, out=f(3))
  keeps: torch.logit(h(3), 0.1, out=h(3))

- <<: *out_dtype
  name: aclop_out_dtype
  operators: [acos.out, acosh.out, addcdiv.out, addcmul.out, asin.out, asinh.out, atan.out,
              atan2.out, atanh.out, bitwise_and.Tensor_out,
              bitwise_or.Tensor_out, bitwise_xor.Tensor_out, clamp.out, clamp_max.out,
              clamp_min.out, cos.out, cosh.out, erf.out, erfc.out, erfinv.out, exp.out, exp2.out,
              expm1.out, fmod.Scalar_out, fmod.Tensor_out, lerp.Scalar_out, lerp.Tensor_out,
              log.out, log10.out, log1p.out, log2.out, logaddexp.out, logaddexp2.out,
              pow.Tensor_Scalar_out, pow.Tensor_Tensor_out, reciprocal.out, rsqrt.out, sigmoid.out,
              sin.out, sinh.out, sqrt.out, tan.out, tanh.out, threshold.out, where.self_out,
              xlogy.OutScalar_Other]
  generation: aclop
  when: "!$self.on_cpu && $out.is_not($self.dtype)"
  says: out must have self's dtype
  source: OpPreparation.cpp
  breaks: torch.exp(h(3), out=f(3))
  keeps: torch.exp(h(3), out=h(3))

- <<: *out_dtype
  name: aclop_sum_out_dtype
  operators: [add.out, sub.out]
  generation: aclop
  when: $self.dtype == $other.dtype && $out.is_not($self.dtype)
  source: AddKernelNpu.cpp, SubKernelNpu.cpp
  breaks: torch.add(h(3), h(3), out=f(3))
  keeps: torch.add(h(3), f(3), out=f(3))

- name: clamp_integers_by_float_tensor
  operators: [clamp.Tensor, clamp_max.Tensor, clamp_min.Tensor]
  generation: aclop
  when: $self.is(kBool | kIntegers) && ($min.is(kFloats | kFloat64) || $max.is(kFloats | kFloat64))
  says: the bounds of an integer tensor cannot be float tensors
  fix: Convert self to a floating dtype first.
  code: ERR01002
  evidence: source
  source: ClampKernelNpu.cpp
  breaks: tensor([1, 2]).clamp(min=f(2))
  keeps: tensor([1, 2]).float().clamp(min=f(2))

- name: clamp_bool
  operators: [clamp.Tensor, clamp_.Tensor, clamp_max.Tensor, clamp_max_.Tensor, clamp_min.Tensor,
              clamp_min_.Tensor]
  generation: aclop
  when: $self.is(kBool)
  says: self cannot be bool
  fix: Use logical_or for a lower bound, and logical_and for an upper one.
  code: ERR01002
  evidence: source
  source: ClampKernelNpu.cpp
  breaks: mask(3).clamp(min=mask(3))
  keeps: codes(3).clamp(min=codes(3))

- &same_dtype
  name: equal_dtypes
  operators: equal
  generation: aclop
  when: $self.dtype != $other.dtype && $self.has_shape_of($other)
  says: self and other must have the same dtype
  fix: Convert one of them first.
  code: ERR01002
  evidence: source
  source: EqualKernelNpu.cpp
  breaks: torch.equal(f(3), h(3))
  keeps: torch.equal(f(3), h(2))

- <<: *same_dtype
  name: logical_and_in_place_dtypes
  operators: logical_and_.default
  when: $self.dtype != $other.dtype
  code: ERR01001
  source: LogicalAndKernelNpu.cpp
  breaks: mask(3).logical_and_(f(3))
  keeps: mask(3).logical_and(f(3))

- name: round_decimals_dtype
  operators: [round.decimals, round.decimals_out, round_.decimals]
  when: $self.is(kUInt8 | kInt8 | kInt16)
  says: with decimals, self must be a float, int32 or int64
  fix: Convert self to int32 first.
  code: ERR01002
  evidence: source
  source: RoundDecimalsKernelNpuOpApi.cpp
  breaks: codes(3).round(decimals=-1)
  keeps: codes(3, dtype=int32).round(decimals=-1)

# Values that the card changes on the way.
- name: gelu_tanh_form
  operators: gelu
  chips: [910A, 310P, A2, 310B, A3]
  kind: precision
  says: exact GELU becomes the tanh form
  fix: >-
    Pass approximate="tanh", or set TORCH_NPU_USE_COMPATIBLE_IMPL=1 for the exact form, which also
    needs jit_compile off.
  evidence: source
  source: GeluOutKernelNpuOpApi.cpp
  breaks: F.gelu(f(3))
  keeps: F.gelu(f(3), approximate="tanh")

- name: float32_product_as_float16
  operators: [_convolution, addbmm, addmm, baddbmm, bmm, convolution, mm]
  chips: [910A, 310P]
  kind: precision
  says: the card may compute float32 as float16
  fix: >-
    Set the option ACL_PRECISION_MODE to must_keep_origin_dtype, or check the model's accuracy in
    float16.
  evidence: source
  source: EnvVariables.cpp
  breaks: f(2, 2) @ f(2, 2)
  keeps: h(2, 2) @ h(2, 2)

- name: nan_to_num_float64
  operators: nan_to_num
  when: $self.is(kFloat64) && !($posinf.given() && $neginf.given())
  kind: defect
  says: the card passes float64's largest value as a float32, so infinities stay
  fix: Give posinf and neginf, within float32's range.
  evidence: source
  source: NanToNumKernelNpuOpApi.cpp, NanToNumKernelNpu.cpp
  breaks: f(3, dtype=float64).nan_to_num()
  keeps: f(3, dtype=float64).nan_to_num(0, 1e38, -1e38)

- name: clamp_open_side
  operators: [clamp, clamp_max, clamp_min]
  generation: aclop
  when: $self.is(kInt64 | kBrainFloat16 | kFloat64) && $min.given() != $max.given()
  kind: precision
  says: the card also clamps the open side, to int32's range for int64 and to float16's for others
  fix: Give both bounds.
  evidence: source
  source: ClampKernelNpu.cpp
  breaks: tensor([2**40]).clamp(min=0)
  keeps: tensor([2**40]).clamp(0, 2**62)

- &through_float32
  name: integer_division_in_float32
  operators: floor_divide
  generation: aclop
  when: $self.is(kInt32 | kInt64) && $other.is(kIntegers)
  kind: precision
  says: the card takes these integers through float32, which is exact only up to 2**24
  fix: Turn jit_compile off, or do it on the CPU.
  evidence: source
  source: FloorDivideKernelNpu.cpp, DivKernelNpu.cpp
  breaks: tensor([2**24 + 1]) // 1
  keeps: tensor([2**24 + 1]) % 2

- <<: *through_float32
  name: rounded_integer_division_in_float32
  operators: [div.Tensor_mode, div.out_mode, div_.Tensor_mode]
  when: $rounding_mode.given() && $self.is(kInt32 | kInt64) && $other.is(kIntegers)
  breaks: tensor([2**24 + 1]).div(1, rounding_mode="trunc")

- <<: *through_float32
  name: added_integer_in_float32
  operators: &sums [add.Tensor, add_.Tensor, add.out, sub.Tensor, sub_.Tensor, sub.out]
  when: >-
    $self.is(kInt32 | kInt64) && $other.is(kInt64) && std::abs($other.number) > 0x1p24 &&
    std::abs($other.number) < 0x1p31
  source: AddKernelNpu.cpp, SubKernelNpu.cpp
  breaks: tensor([1]) + (2**24 + 1)
  keeps: tensor([1]) + 2**24

- name: added_integer_range
  operators: *sums
  generation: aclop
  when: $other.is(kInt64) && ($other >= 0x1p31 || $other < -0x1p31)
  says: a Python integer must fit int32
  fix: Put the number in a tensor on the device, or turn jit_compile off.
  code: none
  evidence: source
  source: AddKernelNpu.cpp, SubKernelNpu.cpp
  breaks: tensor([1]) + 2**32
  keeps: tensor([1]) + tensor([2**32])

# 65520 and 2**-25 are where rounding to float16 starts to give infinity and zero.
- name: factor_in_float16
  operators: [div.Tensor, div_.Tensor, div.out, mul.Tensor, mul_.Tensor, mul.out]
  generation: aclop
  when: >-
    $self.is(kFloat16) && std::isfinite($other.number) && $other != 0 &&
    (std::abs($other.number) >= 65520 || std::abs($other.number) <= 0x1p-25)
  kind: defect
  says: the card rounds the number to float16 first, which cannot hold it
  fix: Convert the tensor to float32 before scaling it.
  evidence: source
  source: MulKernelNpu.cpp, DivKernelNpu.cpp
  breaks: h(3) / 65536
  keeps: h(3) / 32768

- <<: *through_float32
  name: int32_comparison_in_float32
  operators: [eq.Scalar, eq.Scalar_out, eq_.Scalar, ge.Scalar, ge.Scalar_out, ge_.Scalar]
  when: $self.is(kInt32) && $other.is(kInt64) && std::abs($other.number) >= 0x1p24
  source: EqKernelNpu.cpp, GeKernelNpu.cpp
  breaks: tensor([2**24 + 1], dtype=int32) == 2**24
  keeps: tensor([2**24 + 1]) == 2**24

- <<: *through_float32
  name: lt_in_float32
  operators: [lt.Scalar, lt.Scalar_out, lt_.Scalar]
  when: $self.is(kInt32 | kInt64) && std::abs($other.number) >= 0x1p24
  source: LtKernelNpu.cpp
  breaks: tensor([2**24]) < 2**24 + 1
  keeps: tensor([2**24]) <= 2**24

# Kernels that only call the CPU's.
- name: aclop_elementwise_on_cpu
  operators: [complex, gcd, isneginf, isposinf, polar, sinc]
  generation: aclop
  when: true
  kind: fallback
  says: the card runs it on the CPU, on copies
  fix: Turn jit_compile off, or keep it out of the hot loop.
  evidence: source
  source: SincKernelNpu.cpp and the other aclop functions
  breaks: f(3).sinc()
  keeps: f(3).sin()

- name: logit_on_cpu
  operators: [logit, logit_backward]
  chips: [910A, 310P, 310B]
  when: true
  kind: fallback
  says: the card runs it on the CPU, on copies
  fix: Write torch.log(x / (1 - x)).
  evidence: source
  source: LogitKernelNpuOpApi.cpp
  breaks: f(3).sigmoid().logit()
  keeps: positive(3).log()

# 65504 becomes 224 in uint8 and -32 in int8 and int16, and -65504 becomes 32.
- name: clamp_open_side_wraps
  operators: [clamp, clamp_max, clamp_min]
  generation: aclop
  when: $self.is(kUInt8 | kInt8 | kInt16) && $min.given() != $max.given()
  kind: defect
  says: the card closes the open side with float16's limit, which wraps round in this dtype
  fix: Give both bounds.
  evidence: source
  source: ClampKernelNpu.cpp
  breaks: tensor([1, 250], dtype=uint8).clamp(min=16)
  keeps: tensor([1, 250], dtype=uint8).clamp(16, 255)

- name: bitwise_mask_with_integer
  operators: [bitwise_and.Tensor, bitwise_or.Tensor, bitwise_xor.Scalar, bitwise_xor.Tensor]
  generation: aclop
  when: $self.is(kBool) && !$self.on_cpu && $other.is(kIntegers) && ($other.on_cpu || $other.dim() < 0)
  kind: defect
  says: the card's result is bool, though the other operand is an integer
  fix: Convert self to an integer dtype first.
  evidence: source
  source: BitwiseAndKernelNpu.cpp, BitwiseOrKernelNpu.cpp, BitwiseXorKernelNpu.cpp
  breaks: mask(3) | 2
  keeps: mask(3) | True

- name: in_place_with_wider_operand
  operators: [atan2_.default, bitwise_and_.Tensor, bitwise_xor_.Tensor, fmod_.Tensor]
  generation: aclop
  when: >-
    $self.contiguous && $other.dim() > 0 &&
    (($self.is(kHalves) && $other.is(kFloat32 | kFloat64)) ||
     ($self.is(kUInt8 | kInt8 | kInt16 | kInt32) && $other.is(kInt64)))
  kind: defect
  says: with a wider operand the card writes to a new tensor, and leaves self's memory as it was
  fix: Convert the other operand to self's dtype first.
  evidence: source
  source: BitwiseAndKernelNpu.cpp, Atan2KernelNpu.cpp, OpCommand.cpp
  breaks: tensor([3], dtype=int32).bitwise_and_(tensor([1]))
  keeps: tensor([3]).bitwise_and_(tensor([1], dtype=int32))

- name: atan2_integer_result
  operators: atan2.default
  generation: aclop
  when: $self.is(kBool | kIntegers) && $other.is(kBool | kIntegers)
  kind: defect
  says: the card gives two integer operands an integer result, and not float32
  fix: Convert one of them to float32 first.
  evidence: source
  source: Atan2KernelNpu.cpp
  breaks: tensor([1]).atan2(tensor([2]))
  keeps: tensor([1]).atan2(f(1))

- name: float64_floor_divide_in_float32
  operators: floor_divide
  generation: aclop
  when: $arguments.is(kFloat64)
  kind: precision
  says: the card divides and rounds float64 in float32
  fix: Turn jit_compile off, or do it on the CPU.
  evidence: source
  source: FloorDivideKernelNpu.cpp
  breaks: f(3, dtype=float64) // 0.1
  keeps: f(3) // 0.1

- name: float64_rounded_division_in_float32
  operators: [div.Tensor_mode, div.out_mode, div_.Tensor_mode]
  generation: aclop
  when: $rounding_mode.given() && $arguments.is(kFloat64)
  kind: precision
  says: with a rounding_mode, the card divides float64 in float32
  fix: Divide without rounding_mode, and call floor or trunc on the result.
  evidence: source
  source: DivKernelNpu.cpp
  breaks: f(3, dtype=float64).div(0.1, rounding_mode="trunc")
  keeps: f(3, dtype=float64).div(0.1).trunc()

- name: eq_int32_tensors_in_float32
  operators: [eq.Tensor, eq.Tensor_out, eq_.Tensor]
  generation: aclop
  when: $self.is(kInt32) && $other.is(kInt32) && !$self.on_cpu && !$other.on_cpu
  kind: precision
  says: the card compares int32 tensors in float32, so neighbours beyond 2**24 can come out equal
  fix: Convert them to int64 first.
  evidence: source
  source: EqKernelNpu.cpp
  breaks: tensor([2**24 + 1], dtype=int32) == tensor([2**24], dtype=int32)
  keeps: tensor([2**24 + 1]) == tensor([2**24])

- name: hardswish_gradient_waits
  operators: hardswish_backward.default
  generation: aclop
  when: $self.numel() > 0
  kind: sync
  says: the host waits while the card looks for inputs of exactly -3 and 3
  fix: Write x * F.hardsigmoid(x), or turn jit_compile off.
  evidence: source
  source: HardSwishBackwardKernelNpu.cpp
  breaks: aten.hardswish_backward(f(3), f(3))
  keeps: aten.hardsigmoid_backward(f(3), f(3))

- name: hardswish_strided_out
  operators: hardswish.out
  generation: aclop
  when: "!$out.contiguous"
  kind: defect
  says: if out is not contiguous, the card takes its old values as the input
  fix: Call it without out=, and copy the result.
  evidence: source
  source: HardSwishKernelNpu.cpp
  breaks: aten.hardswish.out(f(3), out=f(6)[::2])
  keeps: aten.hardswish.out(f(3), out=f(3))

- name: glu_out_dtype
  operators: glu.out
  generation: aclop
  when: $out.is_not($self.dtype)
  says: out must have self's dtype
  fix: Call it without out=, and convert the result.
  code: ERR01002
  evidence: source
  source: GluKernelNpu.cpp
  breaks: aten.glu.out(h(4), 0, out=f(2))
  keeps: aten.glu.out(h(4), 0, out=h(2))

- name: gelu_out_shape
  operators: gelu.out
  when: "!$out.has_shape_of($self)"
  says: the card does not seem to resize out, so one of another shape is likely to fail
  fix: Give out the input's shape.
  evidence: inferred
  source: GeluOutKernelNpuOpApi.cpp, GeluOutKernelNpu.cpp
  breaks: aten.gelu.out(f(3), approximate="tanh", out=f(0))
  keeps: aten.gelu.out(f(3), approximate="tanh", out=f(3))

- name: maximum_aclop_cpu_float
  operators: maximum.default
  generation: aclop
  when: >-
    $self.is(kBool | kIntegers) && !$self.on_cpu && $other.on_cpu && $other.dim() == 0 &&
    $other.is(kFloats | kFloat64)
  kind: defect
  says: the card converts a 0-d CPU float to self's integer dtype, and the result keeps that dtype
  fix: Move the 0-d tensor to the device.
  evidence: source
  source: MaxKernelNpu.cpp
  breaks: torch.maximum(tensor([1, 2]), torch.tensor(1.5))
  keeps: torch.maximum(tensor([1, 2]), f())

# Mixed operands are spared: torch.max(a, b, out=) takes their promoted dtype, and arrives here too.
- name: maximum_aclop_out_dtype
  operators: maximum.out
  generation: aclop
  when: $self.dtype == $other.dtype && $out.is_not($self.dtype)
  says: out must have the dtype of the operands
  fix: Call it without out=, and convert the result.
  code: ERR01002
  evidence: source
  source: MaxKernelNpu.cpp
  breaks: torch.maximum(h(3), h(3), out=f(3))
  keeps: torch.maximum(h(3), h(3), out=h(3))

- name: pow_aclop_cpu_base
  operators: [pow.Tensor_Tensor, pow.Tensor_Tensor_out]
  generation: aclop
  when: $self.on_cpu && $self.dim() == 0
  says: Expected all tensors to be on the same device, even a base with no dimensions
  fix: Move the base to the device, or pass a Python number.
  code: ERR01002
  evidence: source
  source: PowKernelNpu.cpp
  breaks: torch.pow(torch.tensor(2.0), f(3))
  keeps: torch.pow(2.0, f(3))

- name: pow_aclop_out_dtype
  operators: pow.Scalar_out
  generation: aclop
  when: $out.is_not($exponent.dtype)
  says: with a number as the base, out must have the exponent's dtype
  fix: Call it without out=, and convert the result.
  code: ERR01002
  evidence: source
  source: PowKernelNpu.cpp
  breaks: torch.pow(2.0, tensor([1, 2]), out=f(2))
  keeps: torch.pow(2.0, f(2), out=f(2))

- name: minimum_out_broadcasts_self
  operators: minimum.out
  generation: aclop
  when: >-
    $other.dim() > $self.dim() ||
    !std::equal($other.sizes.rbegin(), $other.sizes.rend(), $self.sizes.rbegin(),
                [](int64_t size, int64_t held) { return size == 1 || held != 1; })
  kind: defect
  says: the card gives out self's shape, which cannot hold the broadcast
  fix: Expand self first, or leave out= out.
  evidence: source
  source: MinKernelNpu.cpp
  breaks: torch.minimum(f(3), f(2, 3), out=f(2, 3))
  keeps: torch.minimum(f(2, 3), f(3), out=f(2, 3))

- name: where_aclop_cpu_operand
  operators: where.self
  generation: aclop
  when: $self.on_cpu && $self.dim() == 0
  says: Expected all tensors to be on the same device, even one with no dimensions
  fix: Move the 0-d tensor to the device, or pass a Python number.
  code: ERR01002
  evidence: source
  source: WhereKernelNpu.cpp
  breaks: torch.where(mask(3), torch.tensor(0.0), f(3))
  keeps: torch.where(mask(3), f(), f(3))
