# Reductions, variance, scans, sorting and counting.

# Variance. A correction that is not an integer leaves the card before any other check.

- name: variance_fractional_correction
  operators: &variances [var, std, var_mean, std_mean]
  when: >-
    $correction.is(kFloat64) &&
    ($correction.number != std::trunc($correction.number) || std::abs($correction.number) > 0x1p63)
  kind: fallback
  says: a correction that is not an integer is computed on the CPU
  fix: Use correction=0 and rescale the result.
  evidence: source
  source: StdVarCorrectionUtils.h
  breaks: torch.var(f(4), correction=0.5)
  keeps: torch.var(f(4), correction=2.0)

- name: variance_aclop_dtypes
  operators: [var, var_mean]
  generation: aclop
  when: >-
    $self.is_not(kFloat16 | kFloat32) &&
    (!$correction.given() ||
    ($correction.number == std::trunc($correction.number) && std::abs($correction.number) <= 0x1p63))
  says: the input must be float16 or float32
  code: ERR01002
  evidence: source
  source: VarKernelNpu.cpp
  breaks: torch.var(f(4, dtype=float64))
  keeps: torch.std(f(4, dtype=float64))

# Sums and means.

- name: mean_aclop_dim_none
  operators: [mean.dim, mean.out]
  generation: aclop
  when: "!$dim.given()"
  says: dim must not be None
  fix: Leave dim out, or list every dimension.
  code: none
  evidence: source
  source: MeanKernelNpu.cpp
  breaks: f(2, 3).mean(dim=None)
  keeps: f(2, 3).mean()

# float32 counts exactly up to 2^24, which a few small integers cannot reach.
- name: sum_aclop_integers
  operators: sum
  generation: aclop
  when: >-
    !$dtype.is_not(kIntegers) &&
    ($self.is(kInt32 | kInt64) || ($self.is(kInt16) && $self.numel() > 512) ||
    ($self.is(kInt8 | kUInt8) && $self.numel() > 65536) ||
    ($self.is(kBool) && $self.numel() > 16777216))
  kind: precision
  says: integers are summed in float32, which is exact only up to 2^24
  fix: &large_integers Turn jit_compile off, or use the CPU if the values can be that large.
  evidence: source
  source: SumKernelNpu.cpp
  breaks: integers(0, 9, 4).sum()
  keeps: integers(0, 9, 4).sum(dtype=float32)

- name: sum_aclop_empty_out
  operators: sum.IntList_out
  generation: aclop
  when: $self.numel() == 0
  kind: defect
  says: the card leaves out uninitialised when the input is empty
  fix: Leave out= out.
  evidence: source
  source: SumKernelNpu.cpp
  breaks: torch.sum(f(0, 3), 0, out=f(3))
  keeps: torch.sum(f(0, 3), 0)

- name: logsumexp_aclop_integers
  operators: logsumexp.default
  generation: aclop
  when: $self.is(kIntegers | kBool)
  kind: defect
  says: the card's result keeps the input's integer dtype
  fix: Convert the input to float32.
  evidence: source
  source: LogSumExpKernelNpu.cpp
  breaks: integers(0, 9, 4).logsumexp(0)
  keeps: f(4).logsumexp(0)

# dispatch/rules/reductions.cpp gives these two the card's dtype.
- &cumsum
  name: cumsum_aclop_narrow_integers
  operators: cumsum.default
  generation: aclop
  when: "!$dtype.given() && $self.is(kIntegers & ~kInt64)"
  kind: precision
  says: the result keeps the input's dtype, and is not widened to int64
  fix: Pass dtype=torch.int64.
  evidence: source
  source: CumsumKernelNpu.cpp
  breaks: codes(4).cumsum(0)
  keeps: codes(4).cumsum(0, dtype=int64)

- <<: *cumsum
  name: cumsum_aclop_float64
  when: $dtype.is(kFloat64)
  says: dtype=float64 becomes float32
  fix: Use float32, or move the tensor to the CPU for this step.
  breaks: f(4).cumsum(0, dtype=float64)
  keeps: f(4).cumsum(0, dtype=float32)

# Truth values.

- name: any_aclop_dtype
  operators: [any.default, any.dim]
  generation: aclop
  when: $self.is_not(kBool | kUInt8) && $self.dim() > 0
  kind: defect
  says: the card's result has the input's dtype, and not bool
  fix: Convert the input to bool.
  evidence: source
  source: AnyKernelNpu.cpp
  breaks: f(4).any()
  keeps: mask(4).any()

- name: all_aclop_uint8
  operators: [all.default, all.dim]
  generation: aclop
  when: $self.is(kUInt8)
  kind: defect
  says: the card's result is bool, and not uint8
  fix: Convert the input to bool.
  evidence: source
  source: AllKernelNpu.cpp
  breaks: codes(4, dtype=uint8).all()
  keeps: mask(4).all()

# Extremes.

- name: argmin_aclop_empty
  operators: argmin
  generation: aclop
  when: $self.numel() == 0 && $dim.given() && $self.size($dim.integer()) > 0
  says: the input must not be empty, even outside the reduced dimension
  code: ERR01001
  evidence: source
  source: ArgminKernelNpu.cpp
  breaks: f(0, 3).argmin(1)
  keeps: f(1, 3).argmin(1)

- &keepdim
  name: argmin_keepdim
  operators: argmin
  when: "!$dim.given() && $keepdim.is_true() && $self.dim() > 0"
  kind: defect
  says: without dim, the card's result has no dimensions despite keepdim
  fix: Leave keepdim out, and reshape the result.
  evidence: source
  source: ArgminKernelNpuOpApi.cpp
  breaks: f(2, 3).argmin(keepdim=True)
  keeps: f(2, 3).argmin(1, keepdim=True)

- <<: *keepdim
  name: argmax_keepdim
  operators: argmax
  when: "!$dim.given() && $keepdim.is_true() && $self.dim() > 1"
  says: without dim, the card's result has at most one dimension despite keepdim
  source: ArgmaxKernelNpuOpApi.cpp
  breaks: f(2, 3).argmax(keepdim=True)
  keeps: f(2, 3).argmax(1, keepdim=True)

- name: max_aclop_int32
  operators: max.dim
  generation: aclop
  when: $self.is(kInt32)
  kind: precision
  says: int32 is compared and returned through float32, which is exact only up to 2^24
  fix: *large_integers
  evidence: source
  source: MaxKernelNpu.cpp
  breaks: codes(4, dtype=int32).max(0)
  keeps: codes(4, dtype=int64).max(0)

- name: cummin_int32
  operators: _cummin_helper
  chips: [A2, A3]
  when: $self.is(kInt32)
  kind: precision
  says: int32 values must lie within 2^24 of zero
  fix: Use int64.
  evidence: manual
  source: "manual: torch.cummin"
  breaks: codes(4, dtype=int32).cummin(0)
  keeps: codes(4, dtype=int64).cummin(0)

# Sorting and searching.

- name: sort_stable_float64
  operators: [sort.stable, sort.values_stable]
  when: $self.is(kFloat64)
  says: with stable= the input must not be float64
  fix: Use float32, or sort on the CPU.
  code: ERR01002
  evidence: source
  source: SortKernelNpuOpApi.cpp
  breaks: f(4, dtype=float64).argsort(stable=True)
  keeps: f(4, dtype=float64).argsort()

- name: kthvalue_aclop_dtypes
  operators: kthvalue
  generation: aclop
  when: $self.is_not(kFloat16 | kFloat32 | kInt32)
  says: the input must be float16, float32 or int32
  code: ERR01002
  evidence: source
  source: KthvalueKernelNpu.cpp
  breaks: integers(0, 9, 4).kthvalue(2)
  keeps: h(4).kthvalue(2)

- name: kthvalue_aclop_precision
  operators: kthvalue
  generation: aclop
  when: $self.is(kFloat32 | kInt32)
  kind: precision
  says: values are ranked and returned through float16
  fix: Use topk or sort.
  evidence: source
  source: KthvalueKernelNpu.cpp
  breaks: f(4).kthvalue(2)
  keeps: h(4).kthvalue(2)

- name: nanmedian_aclop
  operators: [nanmedian.default, nanmedian.dim]
  generation: aclop
  when: true
  kind: fallback
  says: it is computed on the CPU
  fix: Turn jit_compile off.
  evidence: source
  source: MedianKernelNpu.cpp
  breaks: f(4).nanmedian()
  keeps: f(4).median()

- name: searchsorted_aclop_sorter
  operators: searchsorted
  generation: aclop
  when: $sorter.given()
  kind: defect
  says: the card ignores sorter
  fix: Sort the sequence first.
  evidence: source
  source: SearchsortedKernelNpu.cpp
  breaks: torch.searchsorted(f(4), f(2), sorter=permutation(4, dtype=int64))
  keeps: torch.searchsorted(f(4), f(2))

- name: searchsorted_aclop_fraction
  operators: searchsorted.Scalar
  generation: aclop
  when: $sorted_sequence.is(kIntegers) && $self.number != std::trunc($self.number)
  kind: defect
  says: the card converts the number to the sequence's integer dtype
  fix: Convert the sequence to float32.
  evidence: source
  source: SearchsortedKernelNpu.cpp
  breaks: torch.searchsorted(tensor([1, 2, 3]), 2.5)
  keeps: torch.searchsorted(tensor([1, 2, 3]), 2)

- name: unique_dim_float16
  operators: unique_dim
  chips: [A2, A3]
  generation: aclnn
  when: $self.is(kFloat16)
  says: with dim the input must not be float16
  fix: Use float32.
  code: ERR00100
  evidence: manual
  source: "manual: torch.unique"
  breaks: h(4, 2).unique(dim=0)
  keeps: f(4, 2).unique(dim=0)

# Membership. With fewer than 10 * elements^0.145 test elements the card compares all pairs, and
# otherwise it sorts.

- name: isin_aclop_scalar
  operators: [isin.Tensor_Scalar, isin.Tensor_Scalar_out, isin.Scalar_Tensor, isin.Scalar_Tensor_out]
  generation: aclop
  when: true
  kind: fallback
  says: with a number as either argument it is computed on the CPU
  fix: Compare with ==.
  evidence: source
  source: IsInKernelNpu.cpp, IsInTensorScalarKernelNpu.cpp
  breaks: torch.isin(integers(0, 9, 4), 3)
  keeps: torch.isin(integers(0, 9, 4), tensor([3]))

- name: isin_waits
  operators: [isin.Tensor_Tensor, isin.Tensor_Tensor_out]
  when: >-
    !$assume_unique.is_true() && $elements.numel() > 0 &&
    $test_elements.numel() >= static_cast<int64_t>(10 * std::pow($elements.numel(), 0.145))
  kind: sync
  says: with many test_elements the host waits for the number of unique values
  fix: Pass assume_unique=True if neither argument repeats a value.
  evidence: source
  source: IsInKernelNpuOpApi.cpp
  breaks: torch.isin(integers(0, 9, 4), integers(0, 9, 40))
  keeps: torch.isin(integers(0, 9, 4), integers(0, 9, 4))

# Counting.

- name: bincount_aclop_empty
  operators: bincount
  generation: aclop
  when: $self.numel() == 0
  says: the input must not be empty
  code: ERR01001
  evidence: source
  source: BincountKernelNpu.cpp
  breaks: torch.bincount(integers(0, 9, 0), minlength=3)
  keeps: torch.bincount(integers(0, 9, 1), minlength=3)

- &histc
  name: histc_aclop_dtypes
  operators: histc.default
  generation: aclop
  when: $self.is_not(kFloat16 | kFloat32 | kInt32)
  says: the input must be float16, float32 or int32
  code: ERR01002
  evidence: source
  source: HistcKernelNpu.cpp
  breaks: torch.histc(integers(0, 9, 4), 3, 0, 9)
  keeps: torch.histc(f(4), 3, 0, 9)

- <<: *histc
  name: histc_aclop_float16
  when: $self.is(kFloat16)
  kind: defect
  says: the card's result is float32, and not float16
  fix: Convert the input to float32.
  breaks: torch.histc(h(4), 3, 0, 9)

- name: histc_waits
  operators: histc
  generation: aclnn
  when: $min.number == $max.number && $self.numel() > 0
  kind: sync
  says: the host waits to read the input's least and greatest values
  fix: Pass min and max.
  evidence: source
  source: HistcKernelNpuOpApi.cpp
  breaks: torch.histc(f(4), 3)
  keeps: torch.histc(f(4), 3, -1, 1)

- name: all_aclop_empty_shape
  operators: all.dim
  generation: aclop
  when: $self.numel() == 0 && ($dim < 0 || $keepdim.is_true())
  kind: defect
  says: for an empty input the card ignores keepdim and does not wrap dim, so the shape is wrong
  fix: Count dim from the first dimension, and leave keepdim out.
  evidence: source
  source: AllKernelNpu.cpp, KernelNpuOutputSize.cpp
  breaks: mask(0, 3).all(-1)
  keeps: mask(0, 3).all(1)

- name: any_aclop_out_dtype
  operators: [any.out, any.all_out]
  generation: aclop
  when: $self.dim() > 0 && $out.is_not($self.dtype)
  says: out must have the input's dtype
  fix: Convert the input to bool.
  code: ERR01002
  evidence: source
  source: AnyKernelNpu.cpp
  breaks: torch.any(f(2, 3), 0, out=mask(3))
  keeps: torch.any(mask(2, 3), 0, out=mask(3))

- name: arg_extreme_aclop_out
  operators: [argmax.out, argmin.out]
  generation: aclop
  when: $out.contiguous
  kind: defect
  says: the card returns a new tensor, and never writes to out
  fix: Leave out= out, and copy the result.
  evidence: source
  source: ArgmaxKernelNpu.cpp, ArgminKernelNpu.cpp
  breaks: torch.argmax(f(2, 3), 1, out=tensor([0, 0]))
  keeps: torch.argmax(f(2, 3), 1)

- name: count_nonzero_aclop_large
  operators: count_nonzero.dim_IntList
  generation: aclop
  when: >-
    $self.numel() > 16777216 &&
    ($dim.length() == 0 || $dim.any([&](auto& axis) { return $self.size(axis.integer()) > 16777216; }))
  kind: precision
  says: the count is summed in float32, which is exact only up to 2^24
  fix: Turn jit_compile off, or count in parts and add them on the CPU.
  evidence: source
  source: CountNonZeroKernelNpu.cpp
  breaks: mask(1).expand(2**24 + 1).count_nonzero()
  keeps: mask(1).expand(2**24).count_nonzero()

- name: isin_sorts_float64
  operators: [isin.Tensor_Tensor, isin.Tensor_Tensor_out]
  when: >-
    ($elements.is(kFloat64) || $test_elements.is(kFloat64)) && $elements.numel() > 0 &&
    $test_elements.numel() >= static_cast<int64_t>(10 * std::pow($elements.numel(), 0.145))
  says: with many test_elements neither argument can be float64, which the stable sort refuses
  fix: Use float32 or integers, or do it on the CPU.
  code: ERR01002
  evidence: source
  source: IsInKernelNpuOpApi.cpp, SortKernelNpuOpApi.cpp
  breaks: torch.isin(f(4, dtype=float64), f(40, dtype=float64))
  keeps: torch.isin(f(4), f(40))

- name: reduction_aclop_out_dtype
  operators: [linalg_vector_norm.out, logsumexp.out]
  generation: aclop
  when: $out.is_not($self.dtype)
  says: out must have the input's dtype
  fix: Convert the input first, or leave out= out.
  code: ERR01002
  evidence: source
  source: LinalgNormKernelNpu.cpp, LogSumExpKernelNpu.cpp
  breaks: torch.linalg.vector_norm(h(2, 3), dim=1, dtype=float32, out=f(2))
  keeps: torch.linalg.vector_norm(h(2, 3), dim=1, dtype=float32)

- name: prod_aclop_narrow_integers
  operators: prod
  generation: aclop
  when: "!$dtype.given() && $self.is(kIntegers & ~kInt64)"
  kind: precision
  says: the card multiplies in the input's dtype, and widens to int64 only afterwards
  fix: Pass dtype=torch.int64.
  evidence: source
  source: ProdKernelNpu.cpp
  breaks: tensor([65536, 65536], int32).prod()
  keeps: tensor([65536, 65536], int32).prod(dtype=int64)

- name: std_aclop_negative_dims
  operators: [std, std_mean]
  generation: aclop
  when: >-
    !$keepdim.is_true() && $dim.length() < $self.dim() &&
    (!$correction.given() || $correction.number == std::trunc($correction.number)) &&
    std::count_if($dim.items.begin(), $dim.items.end(), [](auto& each) { return each < 0; }) > 1 &&
    !($dim.length() == 2 && $dim[0].number + $dim[1].number == -3 && $self.size(-3) == 1)
  kind: defect
  says: with several negative dims the card misplaces the mean, so it fails or gives wrong values
  fix: Count the dims from the front, or pass keepdim=True.
  evidence: source
  source: StdKernelNpu.cpp
  breaks: f(2, 3, 4).std((-2, -1))
  keeps: f(2, 3, 4).std((1, 2)); f(2, 3, 4).std((-2, -1), keepdim=True)

- name: variance_complex_result
  operators: [var.correction, std.correction, var_mean.correction, std_mean.correction]
  generation: aclnn
  when: >-
    $self.is(kComplex) &&
    (!$correction.given() || $correction.number == std::trunc($correction.number))
  kind: defect
  says: the card gives a complex input a complex result, and not a real one
  fix: Add the variances of the real and imaginary parts.
  evidence: source
  source: VarKernelNpuOpApi.cpp, StdKernelNpuOpApi.cpp, StdMeanKernelNpuOpApi.cpp
  breaks: torch.var(f(4, dtype=complex64))
  keeps: torch.var(f(4))

- name: sum_aclop_floats_as_integers
  operators: sum
  generation: aclop
  when: $self.is(kFloats | kFloat64) && $dtype.is(kIntegers)
  kind: defect
  says: with an integer dtype the card truncates the sum, and not each element
  fix: Convert the input to that dtype first.
  evidence: source
  source: SumKernelNpu.cpp
  breaks: f(4).sum(dtype=int64)
  keeps: f(4).sum(dtype=float32)

# PyTorch's CPU kernel is always stable, which hides this. Other dtypes are left out, since most
# programs do not depend on the order of their ties. That the report sorted a mask is read from vLLM.
- name: sort_mask_without_stable
  operators: [sort.default, sort.values]
  chips: [A2, A3]
  when: $self.is(kBool) && $self.numel() > 1
  says: without stable=True the card may reorder equal elements, which has corrupted a model's output
  fix: Pass stable=True.
  evidence: inferred
  source: https://github.com/vllm-project/vllm-ascend/pull/4932
  breaks: mask(8).argsort()
  keeps: mask(8).argsort(stable=True)
