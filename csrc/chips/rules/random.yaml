# Random numbers, and evenly spaced ones.
- name: random_range_wide_unsigned
  operators: random_.from
  generation: aclnn
  when: $self.is(kWideUnsigned)
  says: self cannot be uint16, uint32 or uint64
  fix: Use int64.
  code: ERR01002
  evidence: source
  source: RandomKernelNpuOpApi.cpp
  breaks: torch.randint(9, (3,), dtype=uint64, device="npu")
  keeps: torch.randint(9, (3,), dtype=uint8, device="npu")

- name: random_bool
  operators: random_.default
  chips: [910A, 310P, A2, 310B, A3]
  when: $self.is(kBool)
  kind: defect
  says: the card draws from 0 up to but not including 1, so every value is False
  fix: Write random_(0, 2).
  evidence: source
  source: RandomKernelNpuOpApi.cpp
  breaks: mask(3).random_()
  keeps: mask(3).random_(0, 2)
  generation: aclnn

- name: random_integers_in_float32
  operators: [random_.default, random_.from, random_.to]
  generation: aclop
  when: $self.is(kInt32 | kInt64) && (!$to.given() || $to > 0x1p24 || $from < -0x1p24)
  kind: precision
  says: the card scales a random float32, so it never draws most integers beyond 2**24
  fix: Turn jit_compile off, or draw on the CPU.
  evidence: source
  source: RandomKernelNpu.cpp
  breaks: torch.randint(2**31, (3,), device="npu")
  keeps: torch.randint(2**24, (3,), device="npu")

- name: normal_reads_std
  operators: [normal.Tensor_Tensor, normal.Tensor_Tensor_out, normal.float_Tensor,
              normal.float_Tensor_out]
  generation: aclnn
  when: $std.numel() > 0
  kind: sync
  says: the host waits to learn that no std is negative
  fix: Write mean + std * torch.randn_like(std).
  evidence: source
  source: NormalKernelNpuOpApi.cpp
  breaks: torch.normal(f(3), positive(3))
  keeps: torch.normal(f(3), 1.0)

- name: normal_cpu_operand
  operators: [normal.Tensor_Tensor, normal.Tensor_Tensor_out]
  when: ($mean.on_cpu && $mean.dim() == 0) || ($std.on_cpu && $std.dim() == 0)
  says: Expected all tensors to be on the same device, even one with no dimensions
  fix: Move the 0-d tensor to the device, or pass a Python number.
  code: none
  evidence: source
  source: torchnpugen/utils.py
  breaks: torch.normal(f(3), torch.tensor(1.0))
  keeps: torch.normal(f(3), 1.0)

- name: rrelu_reads_each_element
  operators: rrelu_with_noise
  generation: aclop
  when: $training.is_true()
  kind: sync
  says: in training, the host waits to read each element in turn
  fix: Turn jit_compile off, or use leaky_relu.
  evidence: source
  source: RreluWithNoiseKernelNpu.cpp
  breaks: F.rrelu(f(3), training=True)
  keeps: F.rrelu(f(3))

- name: logspace_dtype
  operators: logspace.out
  generation: aclop
  when: $out.is_not(kFloat16 | kFloat32)
  says: the dtype must be float16 or float32
  fix: Make it in float32, or on the CPU.
  code: ERR01002
  evidence: source
  source: LogSpaceKernelNpu.cpp
  breaks: torch.logspace(0, 2, 3, dtype=int64, device="npu")
  keeps: torch.logspace(0, 2, 3, device="npu")

- name: linspace_in_float32
  operators: linspace.out
  generation: aclop
  when: >-
    $out.is(kFloat64) ||
    ($out.is(kInt32 | kInt64) && std::max(std::abs($start.number), std::abs($end.number)) > 0x1p24)
  kind: precision
  says: the card computes it in float32, and converts the result
  fix: Turn jit_compile off, or make it on the CPU.
  evidence: source
  source: LinspaceKernelNpu.cpp
  breaks: torch.linspace(0, 1, 3, dtype=float64, device="npu")
  keeps: torch.linspace(0, 1, 3, device="npu")

- name: exponential_in_half_steps
  operators: exponential_.default
  chips: [910A, 310P, A2, 310B, A3]
  when: $self.is(kHalves)
  kind: precision
  says: the card takes the logarithm of a half-precision uniform number, so it never draws the smallest values
  fix: Draw in float32, as for Gumbel noise, and convert the result.
  evidence: source
  source: ExponentialKernelNpuOpApi.cpp
  breaks: h(3).exponential_()
  keeps: f(3).exponential_()

- name: random_aclop_bool
  operators: [random_.default, random_.from, random_.to]
  generation: aclop
  when: $self.is(kBool) && !($from >= 1)
  kind: defect
  says: the card converts a random float to bool, so nearly every value is True
  fix: Write torch.rand(size) < 0.5.
  evidence: source
  source: RandomKernelNpu.cpp
  breaks: torch.randint(2, (3,), dtype=torch.bool, device="npu")
  keeps: torch.randint(2, (3,), dtype=uint8, device="npu")

- name: random_aclop_negative_start
  operators: random_.from
  generation: aclop
  when: $from < 0
  kind: defect
  says: the card rounds a random float towards zero, so negative draws come out one too high
  fix: Draw from 0, and add the lower bound.
  evidence: source
  source: RandomKernelNpu.cpp
  breaks: torch.randint(-5, 5, (3,), device="npu")
  keeps: torch.randint(0, 10, (3,), device="npu") - 5

- name: random_aclop_bfloat16
  operators: [random_.default, random_.from]
  chips: [A2, 310B, A3]
  generation: aclop
  when: $self.is(kBrainFloat16) && !$to.given()
  kind: defect
  says: without an upper bound the card takes 1 as the bound for bfloat16
  fix: Pass both bounds.
  evidence: source
  source: RandomKernelNpu.cpp
  breaks: f(3, dtype=bfloat16).random_()
  keeps: f(3, dtype=bfloat16).random_(0, 256)

- name: random_misses_largest_integer
  operators: random_.default
  chips: [910A, 310P, A2, 310B, A3]
  generation: aclnn
  when: $self.is(kUInt8 | kInt8 | kInt16)
  kind: defect
  says: without bounds the card never draws the dtype's largest value
  fix: Pass both bounds, as in random_(0, 256).
  evidence: source
  source: RandomKernelNpuOpApi.cpp
  breaks: codes(3, dtype=uint8).random_()
  keeps: codes(3, dtype=uint8).random_(0, 256)

- name: normal_aclop_out_dtype
  operators: [normal.Tensor_Tensor_out, normal.Tensor_float_out, normal.float_Tensor_out]
  generation: aclop
  when: "$out.is_not($mean.dim() >= 0 ? $mean.dtype : $std.dtype)"
  says: out must have the dtype of the first tensor among mean and std
  fix: Call it without out=, and convert the result.
  code: ERR01002
  evidence: source
  source: NormalKernelNpu.cpp
  breaks: torch.normal(h(3), 1.0, out=f(3))
  keeps: torch.normal(h(3), 1.0, out=h(3))

- name: normal_out_is_not_resized
  operators: normal.float_Tensor_out
  generation: aclnn
  when: "!$out.has_shape_of($std)"
  kind: defect
  says: the card does not resize out to the shape of std
  fix: Give out that shape first.
  evidence: source
  source: NormalKernelNpuOpApi.cpp
  breaks: torch.normal(1.0, positive(3), out=f(0))
  keeps: torch.normal(1.0, positive(3), out=f(3))
