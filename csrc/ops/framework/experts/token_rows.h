// Tokens as the rows of a matrix.
#pragma once

#include <algorithm>
#include <numeric>

#include "kernels/elementwise/gather.h"
#include "ops/framework/bounds.h"
#include "ops/framework/buffers.h"
#include "ops/framework/indices.h"

namespace foothill::ops {

using kernels::kNoRow;

// `to` is contiguous, with a row like those of `from` for each source.
inline void gather_rows(const Tensor& from, const Indices& sources, const Tensor& to) {
  if (sources.empty()) return;
  const Tensor rows = from.contiguous();
  kernels::gather_rows(rows.const_data_ptr(), sources,
                       to.numel() / std::ssize(sources) * to.element_size(), to.mutable_data_ptr(),
                       torch_threads());
}

// The same into a new tensor. A meta one has `count` rows, and no sources.
inline Tensor gathered_rows(const Call& call, const Tensor& from, const Indices& sources,
                            const c10::SymInt& count) {
  c10::SymDimVector sizes(from.sym_sizes().begin(), from.sym_sizes().end());
  sizes.front() = count;
  Tensor rows = call.empty(sizes, from.scalar_type());
  gather_rows(from, sources, rows);
  return rows;
}

inline Tensor gathered_rows(const Call& call, const Tensor& from, const Indices& sources) {
  return gathered_rows(call, from, sources, std::ssize(sources));
}

inline void mix_rows(const kernels::RowMix& mix, const Tensor& from, const Tensor& to) {
  kernels::mix_rows(mix, read(from.contiguous()), to.size(1), write(to), torch_threads());
}

// `to` is contiguous, int32 or int64, and has room.
inline void write_indices(const Indices& indices, const Tensor& to) {
  if (to.scalar_type() == at::kLong) {
    std::ranges::copy(indices, to.mutable_data_ptr<int64_t>());
  } else {
    std::ranges::transform(indices, to.mutable_data_ptr<int32_t>(),
                           [](int64_t index) { return static_cast<int32_t>(index); });
  }
}

inline Tensor index_tensor(const Call& call, const Indices& indices) {
  Tensor tensor = call.empty({std::ssize(indices)}, at::kLong);
  write_indices(indices, tensor);
  return tensor;
}

// Where each position comes in the order.
inline Indices inverse_of(const Indices& order) {
  Indices places(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) places[order[i]] = i;
  return places;
}

// An all-to-all brings a run of rows from each rank for each expert, and `counts` is the matrix
// [ranks, experts] of their lengths. These give each expert's count, each rank's, and the rows by
// expert.

inline Indices column_sums(const Indices& counts, int64_t experts) {
  Indices sums(experts);
  for (size_t run = 0; run < counts.size(); ++run) sums[run % experts] += counts[run];
  return sums;
}

inline Indices row_sums(const Indices& counts, int64_t ranks) {
  Indices sums(ranks);
  for (size_t run = 0; run < counts.size(); ++run)
    sums[run / (counts.size() / ranks)] += counts[run];
  return sums;
}

inline Indices order_by_columns(const Indices& counts, int64_t experts) {
  Indices starts(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), int64_t{0});
  Indices order;
  for (int64_t expert = 0; expert < experts; ++expert) {
    for (int64_t run = expert; run < std::ssize(counts); run += experts) {
      for (int64_t i = 0; i < counts[run]; ++i) order.push_back(starts[run] + i);
    }
  }
  return order;
}

}  // namespace foothill::ops
