# The products of groups of rows with their experts' weights.

# The manual does not cover the 950, whose kernels take more dtypes.
- name: grouped_matmul_float_dtypes
  <<: &grouped_dtypes
    <<: &grouped
      operators: npu_grouped_matmul
      code: ERR00100
      evidence: manual
      source: "manual: npu_grouped_matmul"
      keeps: >-
        torch_npu.npu_grouped_matmul([h(4, 16)], [h(2, 16, 16)], bias=[h(2, 16)],
        group_list=tensor([1, 4]), split_item=2, group_type=0)
    chips: [910A, 310P, A2, 310B, A3]
  when: $x.is(kFloats) && $weight.is(kFloats) && $weight.dtype != $x.dtype
  says: a floating-point weight must have the dtype of x
  fix: Cast one of them.
  breaks: torch_npu.npu_grouped_matmul([h(4, 16)], [f(16, 16)], group_type=-1)

- name: grouped_matmul_float_output
  <<: *grouped_dtypes
  says: output_dtype must be that of a floating-point x
  fix: Cast the result.
  breaks: torch_npu.npu_grouped_matmul([h(4, 16)], [h(16, 16)], group_type=-1, output_dtype=float32)

- name: grouped_matmul_bias_dtype
  <<: *grouped_dtypes
  when: "$x.is(kFloats) && $bias.is_not($x.is(kFloat16) ? kFloat16 : kFloat32)"
  says: bias must be float16 for float16 x, and float32 for bfloat16 or float32 x
  fix: Cast it.
  breaks: torch_npu.npu_grouped_matmul([h(4, 16)], [h(16, 16)], bias=[f(16)], group_type=-1)

- name: grouped_matmul_antiquant_dtypes
  <<: *grouped_dtypes
  when: >-
    $x.is(kFloats) && $weight.is(kIntegers) &&
    ($x.is(kFloat32) || $antiquant_scale.is_not($x.dtype) || $antiquant_offset.is_not($x.dtype))
  says: with a quantised weight, x and its antiquant tensors must all be float16 or all bfloat16
  fix: Cast them.
  breaks: >-
    torch_npu.npu_grouped_matmul([h(4, 16)], [codes(16, 16)], antiquant_scale=[f(16)], group_type=-1)

- name: grouped_matmul_scale_dtype
  <<: *grouped_dtypes
  says: >-
    scale must be int64 for int8 output, float32 for float16 output, and bfloat16 for bfloat16 output
  fix: Cast it.
  breaks: >-
    torch_npu.npu_grouped_matmul([codes(4, 16)], [codes(16, 16)], scale=[h(16)], group_type=-1,
    output_dtype=float16)

- name: grouped_matmul_int8_blocks
  <<: *grouped_dtypes
  says: scales for blocks of rows need an int4 weight
  breaks: >-
    torch_npu.npu_grouped_matmul([h(4, 64)], [codes(64, 16)], antiquant_scale=[h(2, 16)],
    group_type=-1)

- name: grouped_matmul_indexed_list
  <<: *grouped_dtypes
  when: $group_list_type == 2 && $x.is(kFloats)
  says: group_list_type 2 needs int8 x
  fix: Pass a size for each group, with group_list_type 1.
  breaks: >-
    torch_npu.npu_grouped_matmul([h(4, 16)], [h(2, 16, 16)], group_list=tensor([[0, 1], [1, 3]]),
    split_item=2, group_type=0, group_list_type=2)

- name: grouped_matmul_one_int
  <<: *grouped
  operators: npu_grouped_matmul.List
  when: $group_list.length() == 1
  says: a group_list of ints needs at least two
  fix: Pass it as a tensor.
  breaks: torch_npu.npu_grouped_matmul([h(4, 16)], [h(16, 16)], group_list=[4], split_item=2)

- name: grouped_matmul_pairs
  <<: *grouped
  operators: npu_grouped_matmul.default
  when: $group_type == -1 && ($group_list.given() || $split_item == 2 || $split_item == 3)
  says: group_type -1 takes no group_list, and split_item 0 or 1
  fix: Pass group_type 0.
  breaks: torch_npu.npu_grouped_matmul([h(4, 16)], [h(16, 16)], split_item=2, group_type=-1)

- name: grouped_matmul_ranks
  <<: *grouped
  when: $x.any([&](auto& each) { return each.dim() != $x[0].dim(); })
  says: every x must have the same number of dimensions
  fix: Flatten them.
  breaks: >-
    torch_npu.npu_grouped_matmul([h(2, 4, 16), h(4, 16)], [h(16, 16), h(16, 16)], group_type=-1)

- name: grouped_matmul_transposed_x
  <<: *grouped
  operators: npu_grouped_matmul.default
  when: >-
    $group_type < 2 && $x.any([](auto& each) {
    return !each.contiguous && each.stride(-2) == 1 && each.stride(-1) == each.size(-2); })
  says: x must not be a transposed view, unless group_type is 2
  fix: Call contiguous() on it.
  breaks: torch_npu.npu_grouped_matmul([h(16, 4).t()], [h(16, 16)], group_type=-1)

- name: grouped_matmul_mixed_transposition
  <<: *grouped
  operators: npu_grouped_matmul.default
  when: >-
    $weight.any([](auto& each) { return !each.contiguous && each.stride(-2) == 1; }) &&
    $weight.any([](auto& each) { return each.contiguous && each.stride(-2) != 1; })
  says: the weights must all be transposed views, or none
  fix: Call contiguous() on them.
  breaks: >-
    torch_npu.npu_grouped_matmul([h(4, 16), h(4, 16)], [h(16, 16), h(16, 16).t()], group_type=-1)

- name: grouped_matmul_row_length
  <<: *grouped
  says: the last size in memory of x and weight must be below 65536
  fix: Split the weight.
  breaks: torch_npu.npu_grouped_matmul([h(1, 2)], [h(2, 65536)], group_type=-1)

- name: grouped_matmul_groups
  <<: *grouped
  says: there may be at most 1024 groups in one weight, or 128 in a list of weights
  fix: Stack the weights, or split the call.
  breaks: torch_npu.npu_grouped_matmul([h(1, 16)] * 129, [h(16, 16)] * 129, group_type=-1)

- name: grouped_matmul_one_case
  <<: *grouped
  chips: [910A, 310P, 310B]
  says: weight must be one stacked float16 tensor, with N a multiple of 16
  fix: Stack the weights in float16, and pad N.
  breaks: >-
    torch_npu.npu_grouped_matmul([h(4, 16)], [h(2, 16, 8)], group_list=tensor([1, 4]), split_item=2,
    group_type=0)

- name: grouped_matmul_reads_group_list
  <<: &split_outputs
    <<: *grouped
    operators: npu_grouped_matmul.default
    evidence: source
    source: GroupedMatmulKernelNpuOpApi.cpp
  when: $group_list.given() && !($split_item >= 2) && $group_type != 2
  kind: sync
  says: the card reads group_list on the host, to size the results
  fix: Pass split_item=2 for one result.
  breaks: >-
    torch_npu.npu_grouped_matmul([h(4, 16)], [h(16, 16), h(16, 16)], group_list=tensor([1, 4]),
    group_type=0)

- name: grouped_matmul_sizes_as_totals
  <<: *split_outputs
  when: $group_list.given() && !($split_item >= 2) && $group_type != 2 && $group_list_type == 1
  kind: defect
  says: the card sizes separate results as if group_list held running totals
  fix: Pass running totals with group_list_type 0, or split_item=2.
  breaks: >-
    torch_npu.npu_grouped_matmul([h(4, 16)], [h(16, 16), h(16, 16)], group_list=tensor([1, 3]),
    group_type=0, group_list_type=1)

- name: grouped_matmul_depth_weights
  operators: npu_grouped_matmul.default
  when: $group_type == 2 && $split_item >= 2 && $x.length() == 1 && $weight.length() > 1
  says: with group_type 2, one x and one result, there must be one weight
  fix: Join the weights along their rows, or pass split_item=0.
  code: none
  evidence: source
  source: GroupedMatmulKernelNpuOpApi.cpp
  breaks: >-
    torch_npu.npu_grouped_matmul([h(4, 16)], [h(8, 16), h(8, 16)], group_list=tensor([8, 16]),
    split_item=2, group_type=2)
  keeps: >-
    torch_npu.npu_grouped_matmul([h(4, 16)], [h(16, 16)], group_list=tensor([8, 16]), split_item=2,
    group_type=2)

- name: grouped_matmul_depth_result
  operators: npu_grouped_matmul.default
  when: $group_type == 2 && $split_item >= 2 && $x.length() > 1
  kind: defect
  says: with group_type 2 and several x, the card's one result has no dimension for the groups
  fix: Join x along its columns and the weights along their rows, and pass a group_list.
  evidence: source
  source: GroupedMatmulKernelNpuOpApi.cpp
  breaks: torch_npu.npu_grouped_matmul([h(4, 16)] * 2, [h(16, 16)] * 2, split_item=2, group_type=2)
  keeps: >-
    torch_npu.npu_grouped_matmul([h(4, 32)], [h(32, 16)], group_list=tensor([16, 32]), split_item=2,
    group_type=2)

- name: grouped_matmul_int4_columns
  operators: npu_grouped_matmul.default
  when: >-
    $x.is(kFloats) && $weight.is(kInt32) &&
    ($weight[0].size(-2) == $x[0].size(-1) ? !($split_item >= 2)
                                           : $split_item >= 2 && $x.length() > 1)
  kind: defect
  says: with this int4 weight, the card gives the result 8 times too few or too many columns
  fix: Pass one x with a group_list, and split_item=2.
  evidence: source
  source: GroupedMatmulKernelNpuOpApi.cpp
  breaks: >-
    torch_npu.npu_grouped_matmul([h(4, 64)], [codes(64, 2, dtype=int32)], antiquant_scale=[h(16)],
    group_type=-1)
  keeps: >-
    torch_npu.npu_grouped_matmul([h(4, 64)], [codes(64, 16)], antiquant_scale=[h(16)], group_type=-1)

- name: grouped_matmul_ints_weight
  operators: npu_grouped_matmul.List
  when: $weight[0].dim() == 3 || $weight.is(kInt32)
  says: a group_list of ints takes no stacked weight and no int4 weight
  fix: Pass group_list as a tensor.
  code: ERR00100
  evidence: manual
  source: "manual: npu_grouped_matmul"
  breaks: torch_npu.npu_grouped_matmul([h(4, 16)], [h(2, 16, 32)], group_list=[1, 4], split_item=2)
  keeps: torch_npu.npu_grouped_matmul([h(4, 16)], [h(16, 32)] * 2, group_list=[1, 4], split_item=2)

# The fix gives the multiples and says that a size of 360 crashed. It names no chip.
- name: grouped_matmul_unaligned_nz_weight
  operators: npu_grouped_matmul
  chips: [A2, A3]
  when: >-
    $weight.any([](auto& each) { return is_nz(each.format) && each.is(kHalves | kInt8) &&
    (each.size(-2) % 16 != 0 || each.size(-1) % (each.is(kInt8) ? 32 : 16) != 0); })
  says: a weight in FRACTAL_NZ may need K and N to be multiples of 16, and N of 32 for int8
  fix: Leave such a weight in ND.
  evidence: inferred
  source: https://github.com/sgl-project/sglang/pull/21209
  breaks: |
    torch.npu.config.allow_internal_format = True
    w = torch_npu.npu_format_cast(h(2, 16, 24), 29)
    torch_npu.npu_grouped_matmul([h(4, 16)], [w], group_list=tensor([1, 4]), split_item=2, group_type=0)
  keeps: |
    torch.npu.config.allow_internal_format = True
    w = torch_npu.npu_format_cast(h(2, 16, 32), 29)
    torch_npu.npu_grouped_matmul([h(4, 16)], [w], group_list=tensor([1, 4]), split_item=2, group_type=0)
