- name: constant_pad_empty_dimension
  operators: constant_pad_nd
  generation: aclop
  when: >-
    [&] {
      for (int i = 0; i < std::min($pad.length() / 2, $self.dim()); ++i) {
        if ($self.size(-1 - i) + $pad[2 * i].number + $pad[2 * i + 1].number == 0) return true;
      }
      return false;
    }()
  says: no dimension that pad covers may come out empty
  fix: Slice the tensor instead.
  code: ERR01001
  evidence: source
  source: ConstantPadNdKernelNpu.cpp
  breaks: F.pad(f(2, 3), (-1, -2))
  keeps: F.pad(f(2, 3), (-1, -1))

- name: constant_pad_value_in_float32
  operators: constant_pad_nd
  generation: aclop
  when: >-
    $self.is(kInt32 | kInt64 | kFloat64) && std::isfinite($value.number) &&
    static_cast<float>($value.number) != $value.number
  kind: precision
  says: the card rounds value to float32
  fix: Concatenate with a tensor from torch.full.
  evidence: source
  source: ConstantPadNdKernelNpu.cpp
  breaks: F.pad(integers(0, 9, 3), (0, 1), value=2**24 + 1)
  keeps: F.pad(integers(0, 9, 3), (0, 1), value=2**24)

- name: constant_pad_crops_narrow_floats
  operators: constant_pad_nd
  chips: [950]
  when: $self.is(kFloat8 | kFloat4) && $pad.any([](auto& amount) { return amount < 0; })
  says: float8 and float4 take no negative padding
  fix: Slice the tensor instead.
  evidence: source
  source: test_constant_pad_nd.py
  code: ERR00100
  breaks: F.pad(f(2, 3, dtype=float8_e4m3fn), (-1, 0))
  keeps: F.pad(f(2, 3, dtype=float8_e4m3fn), (1, 0))

# Packed sequences, whose lengths ops/aten/vision/packed_sequence.cpp reads.
- name: packing_keeps_padding
  operators: _pack_padded_sequence
  kind: defect
  says: the card keeps the padding in a packed sequence, so its data has more rows there
  fix: Use padded tensors and a mask, or at least do not read PackedSequence.data.
  evidence: source
  source: PackPaddedSequenceKernelNpuOpApi.cpp
  breaks: torch.nn.utils.rnn.pack_padded_sequence(f(3, 2, 4), [3, 2])
  keeps: torch.nn.utils.rnn.pack_padded_sequence(f(3, 2, 4), [2, 2])

- name: unpacking_adds_no_padding
  operators: _pad_packed_sequence
  kind: defect
  says: the card ignores total_length and padding_value
  fix: Pad the result with F.pad, and set its padding with masked_fill.
  evidence: source
  source: PadPackedSequenceKernelNpuOpApi.cpp
  breaks: torch._pad_packed_sequence(f(4, 3), torch.tensor([2, 2]), False, 0, 3)
  keeps: torch._pad_packed_sequence(f(4, 3), torch.tensor([2, 2]), False, 0, 2)

- name: pad_and_diagonal_value_range
  operators: [constant_pad_nd, fill_diagonal]
  generation: aclop
  when: >-
    $self.numel() > 0 &&
    ($pad.any([](auto& amount) { return amount > 0; }) ||
    !$pad.any([](auto& amount) { return amount < 0; })) &&
    [](const Operand& given) {
      return given.is(kInt64) ? given.number > 2147483647.0 || given.number < -2147483648.0
                              : given.is(kFloat64) && std::isfinite(given.number) &&
                                    std::abs(given.number) > std::numeric_limits<float>::max();
    }($value.given() ? $value : $fill_value)
  says: an integer value must fit int32, and a finite float must fit float32
  fix: Pass a smaller value or an infinity, or turn jit_compile off.
  code: none
  evidence: source
  source: ConstantPadNdKernelNpu.cpp, FillDiagonalKernelNpu.cpp
  breaks: torch.constant_pad_nd(integers(0, 9, 3), (0, 1), 2**31)
  keeps: torch.constant_pad_nd(integers(0, 9, 3), (0, 1), 2**30)
