# Random numbers, and evenly spaced ones.
- &wide_unsigned
  name: random_range_wide_unsigned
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

- <<: *wide_unsigned
  name: random_wide_unsigned
  operators: random_.default
  chips: [910A, 310P, A2, 310B, A3]
  breaks: tensor([1], dtype=uint32).random_()
  keeps: tensor([1], dtype=int32).random_()

- name: random_bool
  operators: random_.default
  chips: [910A, 310P, A2, 310B, A3]
  when: $self.is(kBool)
  kind: defect
  says: the card draws from 0 up to but not including 1, so every value is False
  fix: Write random_(0, 2).
  evidence: source
  source: RandomKernelNpuOpApi.cpp, RandomKernelNpu.cpp
  breaks: mask(3).random_()
  keeps: mask(3).random_(0, 2)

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
