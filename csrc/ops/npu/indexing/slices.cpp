// Copies of parts of a tensor.
#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "chips/rules/small_operators.h"
#include "ops/npu/indexing/operators.h"

namespace foothill::ops::indexing {
namespace {

bool is_set(int64_t mask, int64_t bit) {
  return (mask >> bit & 1) != 0;
}

// Python's view[start:stop:step] along `dim`, where the step may be negative.
Tensor python_slice(const Tensor& view, int64_t dim, std::optional<int64_t> start,
                    std::optional<int64_t> stop, int64_t step) {
  if (step > 0) return view.slice(dim, start, stop, step);
  // Index i is index -1 - i of the reversed tensor, whatever its sign.
  const auto mirrored = [](std::optional<int64_t> i) { return i ? std::optional(~*i) : i; };
  const int64_t forward = -std::max(step, -std::numeric_limits<int64_t>::max());
  return view.flip(dim).slice(dim, mirrored(start), mirrored(stop), forward);
}

// The aclop kernel's result is allocated from the bounds alone, taken to be rising and in range.
bool aclop_allots(const args::Indexing& a, at::IntArrayRef sizes) {
  if (std::ssize(sizes) != a.self.dim() || a.begin.size() < sizes.size()) return false;
  for (size_t i = 0; i < sizes.size(); ++i) {
    // In floating point, since the bounds may be any integers.
    const auto step = static_cast<double>(a.strides[i]);
    const double span = static_cast<double>(a.end[i]) - static_cast<double>(a.begin[i]);
    if (step == 0 || std::trunc((span + step - 1) / step) != static_cast<double>(sizes[i]))
      return false;
  }
  return true;
}

}  // namespace

Tensor slice(const Call& call, const args::Slice& a) {
  const at::IntArrayRef offsets = a.offsets;
  const at::IntArrayRef size = a.size;
  call.check(std::ssize(offsets) == a.self.dim() && std::ssize(size) == a.self.dim(), kOpsParam,
             "offsets and size must have an entry for each of the ", a.self.dim(),
             " dimensions, but got ", offsets, " and ", size);
  Tensor view = a.self;
  for (int64_t dim = 0; dim < a.self.dim(); ++dim) {
    const c10::SymInt whole = a.self.sym_size(dim);
    call.check(offsets[dim] >= 0 && offsets[dim] <= whole && size[dim] >= -1 &&
                   size[dim] <= whole - offsets[dim],
               kOpsValue, "offsets ", offsets, " and size ", size, " must lie within ",
               a.self.sym_sizes());
    view =
        view.narrow_symint(dim, offsets[dim], size[dim] == -1 ? whole - offsets[dim] : size[dim]);
  }
  return view.clone(at::MemoryFormat::Contiguous);
}

Tensor indexing(const Call& call, const args::Indexing& a) {
  const at::IntArrayRef begin = a.begin;
  const at::IntArrayRef end = a.end;
  const at::IntArrayRef strides = a.strides;
  const int64_t entries = std::ssize(begin);
  call.check(std::ssize(end) == entries && std::ssize(strides) == entries && entries < 64,
             kOpsParam, "begin, end and strides must have the same length, but got ", begin, ", ",
             end, " and ", strides);
  int64_t indexed = 0;
  int64_t ellipses = 0;
  for (int64_t i = 0; i < entries; ++i) {
    ellipses += is_set(a.ellipsis_mask, i);
    indexed += !is_set(a.ellipsis_mask | a.new_axis_mask, i);
  }
  call.check(ellipses <= 1, kOpsValue, "ellipsis_mask may have one bit set, but got ",
             a.ellipsis_mask);
  call.check(indexed <= a.self.dim(), kOpsParam, indexed, " dimensions are indexed, but self has ",
             a.self.dim());

  Tensor view = a.self;
  for (int64_t i = 0, dim = 0; i < entries; ++i) {
    const auto unless = [&](int64_t mask, int64_t bound) {
      return is_set(mask, i) ? std::nullopt : std::optional(bound);
    };
    if (is_set(a.ellipsis_mask, i)) {
      dim += a.self.dim() - indexed;
    } else if (is_set(a.new_axis_mask, i)) {
      view = view.unsqueeze(dim++);
    } else if (is_set(a.shrink_axis_mask, i)) {
      call.check(strides[i] > 0, kOpsValue,
                 "a dimension in shrink_axis_mask needs a positive stride, but got ", strides);
      view = view.select(dim, begin[i]);
    } else {
      call.check(strides[i] != 0, kOpsValue, "a stride cannot be 0, but got ", strides);
      view = python_slice(view, dim++, unless(a.begin_mask, begin[i]), unless(a.end_mask, end[i]),
                          strides[i]);
    }
  }
  call.refuse_unless(view.dim() <= 8, chips::rules::kNpuIndexingResultRank, view.sym_sizes());
  if (call.has_known_sizes() && !aclop_allots(a, view.sizes())) {
    call.record(chips::rules::kNpuIndexingResultShape);
  }
  return view.clone(at::MemoryFormat::Contiguous);
}

}  // namespace foothill::ops::indexing
