// Writes to, and draws from, the places that other tensors select.
#include <ATen/ops/nonzero.h>
#include <ATen/ops/randperm.h>

#include <algorithm>
#include <optional>

#include "ops/framework/indices.h"
#include "ops/npu/indexing/operators.h"
#include "runtime/device/generator.h"

namespace foothill::ops::indexing {
namespace {

// torch.scatter into `result`, where the indices may also lack the dimension `dim`.
Tensor scattered(const Call& call, Tensor result, int64_t dim, const Argument& indices,
                 const Argument& updates) {
  call.check_like(updates, indices.sym_sizes(), result.scalar_type());
  const Tensor target = result.dim() == 0 ? result.unsqueeze(0) : result;
  const c10::SymInt length = target.sym_size(dim);
  if (call.is_meta() || indices.numel() == 0) return result;
  read_indices(call, indices, 0, length.expect_int() - 1);
  const auto full_rank = [&](const Tensor& x) {
    return x.dim() == target.dim() - 1 ? x.unsqueeze(dim) : x;
  };
  target.scatter_(dim, full_rank(indices).to(at::kLong), full_rank(updates));
  return result;
}

}  // namespace

Tensor scatter(const Call& call, const args::Scatter& a) {
  return scattered(call, a.self.clone(at::MemoryFormat::Contiguous), a.dim, a.indices, a.updates);
}

Tensor extremum_backward(const Call& call, const args::ExtremumBackward& a) {
  const Tensor zeros = a.grad.new_zeros_symint(a.sizes);
  c10::SymDimVector reduced(a.sizes);
  if (!reduced.empty()) {
    auto* const size = reduced.begin() + c10::maybe_wrap_dim(a.dim, zeros.dim());
    *size = 1;
    if (!a.keepdim) reduced.erase(size);
  }
  call.check_shape(a.indices, reduced);
  return scattered(call, zeros, a.dim, a.indices, a.grad);
}

Tensor masked_fill_range(const Call& call, const args::MaskedFillRange& a) {
  const int64_t rank = a.self.dim();
  call.check(rank >= 1 && rank <= 3, kOpsParam, "self must have 1 to 3 dimensions, but got ", rank);
  call.check(a.axis >= -rank && a.axis < rank, kOpsValue, "axis must be from ", -rank, " to ",
             rank - 1, ", but got ", a.axis);
  const bool by_row = rank > 1 && (a.axis == -1 || a.axis == rank - 1);
  call.check(a.start.dim() == 2 && (!by_row || a.start.sym_size(1) <= a.self.sym_size(0)),
             kOpsParam, "start must be [values, N], with a row of self for each of N, but got ",
             a.start.sym_sizes(), " for ", a.self.sym_sizes());
  call.check_shape(a.end, a.start.sym_sizes());
  call.check_like(a.value, {a.start.sym_size(0)}, a.self.scalar_type());
  Tensor result = a.self.clone(at::MemoryFormat::Contiguous);
  if (call.is_meta()) return result;
  const Indices starts = read_indices(call, a.start, 0, result.size(a.axis));
  const Indices ends = read_indices(call, a.end, 0, result.size(a.axis));
  for (int64_t i = 0; i < std::ssize(starts); ++i) {
    const int64_t row = i % a.start.size(1);
    (by_row ? result.narrow(0, row, 1) : result)
        .slice(a.axis, starts[i], ends[i])
        .copy_(a.value[i / a.start.size(1)]);
  }
  return result;
}

TwoTensors random_choice_with_mask(const Call& call, const args::RandomChoiceWithMask& a) {
  call.check(a.count > 0, kOpsValue, "count must be greater than 0, but got ", a.count);
  const Tensor places = call.empty({a.count, a.x.dim()}, at::kInt);
  const Tensor valid = call.empty({a.count}, at::kBool);
  if (call.is_meta()) return {places, valid};
  const Tensor all = at::nonzero(a.x);
  const int64_t chosen = std::min(a.count, all.size(0));
  std::optional<at::Generator> generator;
  if (a.seed != 0 || a.seed2 != 0) {
    // The generator reads only the low 32 bits of a seed.
    constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
    generator = runtime::new_generator(call.device().index());
    generator->set_current_seed(static_cast<uint64_t>(a.seed) + kOdd * a.seed2);
  }
  const Tensor order = at::randperm(all.size(0), generator, all.options());
  places.zero_().narrow(0, 0, chosen).copy_(all.index_select(0, order.narrow(0, 0, chosen)));
  valid.zero_().narrow(0, 0, chosen).fill_(true);
  return {places, valid};
}

}  // namespace foothill::ops::indexing
