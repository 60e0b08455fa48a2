# New tensors, copies and casts. Where programs match on the card's message, `says` is that message.
- name: empty_channels_last
  operators: empty
  says: Only c10::MemoryFormat::Contiguous is supported for creating a npu tensor
  <<: &channels_last
    fix: "Drop channels_last: the card chooses its own layouts."
    code: ERR01007
    evidence: source
  source: TensorFactories.cpp
  breaks: torch.empty(2, 2, 2, 2, device="npu", memory_format=torch.channels_last)
  keeps: torch.empty(2, 2, 2, 2, device="npu", memory_format=torch.contiguous_format)

- name: to_channels_last
  operators: _to_copy
  says: Only contiguous_format or preserve_format is supported.
  <<: *channels_last
  source: ToKernelNpu.cpp
  breaks: f(2, 2, 2, 2).to(memory_format=torch.channels_last)
  keeps: f(2, 2, 2, 2).mT.to(float16, memory_format=torch.contiguous_format)

- name: contiguous_channels_last
  operators: contiguous
  says: NPU contiguous operator only supported contiguous memory format.
  <<: *channels_last
  source: TensorProperties.cpp
  breaks: f(2, 2, 2, 2).contiguous(memory_format=torch.channels_last)
  keeps: f(2, 2, 2, 2).permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last)

- name: resize_as_channels_last
  operators: resize_as
  when: $memory_format >= 2  # The two forms of channels_last.
  says: memory_format must be contiguous_format or preserve_format
  <<: *channels_last
  source: ResizeNpu.cpp
  breaks: f(2).resize_as_(f(2, 2, 2, 2), memory_format=torch.channels_last)
  keeps: f(2).resize_as_(f(2, 2, 2, 2), memory_format=torch.preserve_format)

- name: ignored_channels_last
  operators: [clone, empty_like, resize]
  kind: defect
  says: channels_last is ignored, and the result is contiguous
  fix: "Drop channels_last: the card chooses its own layouts."
  evidence: source
  source: CloneKernelOpApi.cpp, TensorFactories.cpp, ResizeNpu.cpp
  breaks: f(2, 2, 2, 2).clone(memory_format=torch.channels_last)
  keeps: f(2, 2, 2, 2).clone(memory_format=torch.contiguous_format)

- name: complex_under_jit
  operators: [empty, empty_strided]
  generation: aclop
  says: Current settings do not support Complex dtype, which needs jit_compile=False
  fix: Call torch.npu.set_compile_mode(jit_compile=False) first.
  code: ERR01007
  evidence: source
  source: TensorFactories.cpp
  breaks: torch.empty(2, dtype=complex64, device="npu")
  keeps: torch.empty(2, 2, device="npu")

- name: to_float64
  operators: _to_copy
  kind: precision
  says: float64 becomes float32
  fix: Use float32, or move the tensor to the CPU for this step.
  evidence: source
  source: ToKernelNpu.cpp
  breaks: f(2).double()
  keeps: f(2).to("npu", float64)

- name: float8_cast
  operators: [copy, _to_copy]
  chips: [A2, A3]
  says: float8 cannot be converted on the device
  fix: Convert float8 data on the CPU, before moving it.
  code: ERR00100
  evidence: card
  source: https://github.com/Ascend/pytorch/issues/100
  breaks: f(2).to(float8_e4m3fn)
  keeps: f(2).to("cpu", float8_e4m3fn).to("npu", float16, non_blocking=True)

- name: float8_copy
  operators: [copy, _to_copy, clone]
  chips: [910A, 310P, 310B, A2, A3]
  says: the device may have no kernel to copy or convert float8
  fix: Rearrange float8 data as a view of uint8, and convert it on the CPU.
  evidence: inferred
  source: https://github.com/flagos-ai/FlagGems/pull/6346
  breaks: f(2, 2).cpu().to(float8_e4m3fn).npu().mT.contiguous()
  keeps: f(2, 2).cpu().to(float8_e4m3fn).npu().view(uint8).mT.contiguous()

- name: copy_of_unknown_dtype
  operators: [copy, _to_copy, clone]
  says: no kernel takes float8_e4m3fnuz or float8_e5m2fnuz
  fix: Convert it on the CPU, before moving it.
  code: ERR01007
  evidence: source
  source: CalcuOpUtil.cpp
  breaks: f(2).to(float8_e4m3fnuz)
  keeps: f(2).to("cpu", float8_e4m3fnuz).npu()

- name: copy_of_private_format
  operators: [copy, _to_copy]
  chips: [950]
  says: a private format can be copied only to the host
  fix: &to_nd Cast the tensor to ND with npu_format_cast first.
  code: ERR01007
  evidence: source
  source: CopyKernelOpApi.cpp
  breaks: torch_npu.npu_format_cast(h(16, 16), 29).copy_(h(16, 16))
  keeps: torch_npu.npu_format_cast(h(16, 16), 29).cpu()

- name: clone_of_private_format
  operators: clone
  chips: [950]
  says: a private format cannot be cloned
  fix: *to_nd
  code: ERR00007
  evidence: source
  source: npu_native_functions.yaml, torchnpugen/utils.py
  breaks: torch_npu.npu_format_cast(h(16, 16), 29).clone()
  keeps: torch_npu.npu_format_cast(h(16, 16), 29).contiguous()
