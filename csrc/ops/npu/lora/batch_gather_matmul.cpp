// npu_batch_gather_matmul: adds to each row the update of its own LoRA adapter.
#include <algorithm>

#include "ops/framework/indices.h"
#include "ops/framework/matrices.h"
#include "ops/framework/overlap.h"
#include "ops/npu/lora/operators.h"

namespace foothill::ops::lora {
namespace {

void check_adapters(const Call& call, const args::BatchGatherMatmul& a) {
  // Programs match on the card's words.
  call.check(a.self.dim() == 2 && a.x.dim() == 2, kOpsParam, "Input y and x should be 2D tensor");
  call.check(a.weight_b.dim() == 4, kOpsParam, "Input weight_b should be 4D tensor");
  call.check_shape(a.indices, {a.self.sym_size(0)});
  const at::ScalarType dtype = a.self.scalar_type();
  const c10::SymIntArrayRef sizes = a.weight_b.sym_sizes();
  call.check_dtype(a.weight_b, {dtype});
  call.check_like(a.x, {a.self.sym_size(0), a.weight_a.defined() ? a.x.sym_size(1) : sizes[3]},
                  dtype);
  if (a.weight_a.defined()) {
    call.check_like(a.weight_a, {sizes[0], sizes[1], sizes[3], a.x.sym_size(1)}, dtype);
  }
  call.check(a.layer_idx >= 0 && sizes[1] > a.layer_idx, kOpsValue, "layer_idx must be below the ",
             sizes[1], " layers of weight_b, but got ", a.layer_idx);
  const c10::SymInt columns = a.self.sym_size(1);
  call.check(a.y_slice_size == -1 ? sizes[2] == columns : sizes[2] == a.y_slice_size, kOpsValue,
             "y_slice_size must be the ", sizes[2], " rows of weight_b, but got ", a.y_slice_size,
             " for ", columns, " columns");
  call.check(a.y_offset >= 0 && columns - sizes[2] >= a.y_offset, kOpsValue,
             "y_offset must be from 0 to ", columns - sizes[2], ", but got ", a.y_offset);
}

// Multiplies each run of rows that share an adapter by the transpose of its weight.
Tensor apply_adapters(const Call& call, const Tensor& rows, const Indices& adapters,
                      const Tensor& weights, int64_t layer) {
  Tensor products = call.empty({rows.size(0), weights.size(2)}, rows.scalar_type());
  for (auto first = adapters.begin(); first != adapters.end();) {
    const auto last = std::upper_bound(first, adapters.end(), *first);
    const int64_t row = first - adapters.begin();
    const kernels::InputMatrix weight{
        read(weights) + (*first * weights.stride(0) + layer * weights.stride(1)), weights.stride(3),
        weights.stride(2)};
    kernels::matmul({1, last - first, weights.size(3), weights.size(2)},
                    read_matrices(rows).from(0, row, 0), weight,
                    kernels::Epilogue{write_matrices(products).from(0, row, 0)}, torch_threads());
    first = last;
  }
  return products;
}

}  // namespace

void batch_gather_matmul(const Call& call, const args::BatchGatherMatmul& a) {
  check_adapters(call, a);
  if (call.is_meta()) return;
  check_writable(call, a.self);
  const Indices indices = read_indices(call, a.indices, -1, a.weight_b.size(0) - 1);
  Indices order = stable_order(indices);
  std::erase_if(order, [&](int64_t row) { return indices[row] < 0; });
  if (order.empty() || a.weight_b.size(2) == 0) return;

  Indices adapters(order.size());
  std::ranges::transform(order, adapters.begin(), [&](int64_t row) { return indices[row]; });
  const Tensor places = call.empty({std::ssize(order)}, at::kLong);
  std::ranges::copy(order, places.mutable_data_ptr<int64_t>());
  Tensor rows = a.x.index_select(0, places);
  if (a.weight_a.defined()) rows = apply_adapters(call, rows, adapters, a.weight_a, a.layer_idx);
  const Tensor updates = apply_adapters(call, rows, adapters, a.weight_b, a.layer_idx);
  const Tensor y = a.self.narrow(1, a.y_offset, updates.size(1));
  const Tensor sums = y.index_select(0, places).to(at::kFloat).add_(updates, a.scale);
  y.index_copy_(0, places, sums.to(y.scalar_type()));
}

}  // namespace foothill::ops::lora
