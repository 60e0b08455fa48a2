// Tensors, caches and block tables as the attention kernel takes them.
#pragma once

#include <optional>
#include <vector>

#include "kernels/attention/attention.h"
#include "ops/framework/buffers.h"
#include "ops/framework/call.h"

namespace foothill::ops {

// Of [batch, heads, rows, features]. An axis of size 1 broadcasts.
template <class Void>
kernels::Heads<Void> heads_of(const Tensor& view, kernels::Buffer<Void> data) {
  const auto stride = [&](int64_t axis) { return view.size(axis) == 1 ? 0 : view.stride(axis); };
  return {{data, stride(2), view.size(3) == 1 ? 1 : view.stride(3), stride(0)}, stride(1)};
}

// Of [items, heads, strips, rows, width], which is how FRACTAL_NZ lays out a cache. A plain cache
// has one strip. Codes need a contiguous last axis.
inline kernels::Cache cache_of(const Tensor& view, std::optional<kernels::Code> code = {}) {
  const Tensor first = view.select(2, 0);
  const int64_t stride = view.stride(2);
  const int64_t width = view.size(2) == 1 ? 0 : view.size(4);
  if (!code) return {.floats = heads_of(first, read(first)), .strips = {width, stride}};
  const auto [rows, head_stride] = heads_of(first, kernels::Input{});
  const int64_t bytes = view.element_size();
  return {.codes = {static_cast<const uint8_t*>(first.const_data_ptr()), rows.batch_stride * bytes,
                    head_stride * bytes, rows.row_stride * bytes},
          .code = *code,
          .strips = {width * bytes * 8 / bits_of(*code), stride * bytes}};
}

// Checks each block that holds a key of a sequence. `table` is contiguous int32, with a row for
// each sequence. On meta tensors only its width is checked.
inline kernels::Pages checked_pages(const Call& call, const Argument& table, int64_t blocks,
                                    int64_t block_size,
                                    const std::vector<kernels::Sequence>& sequences) {
  const kernels::Pages pages{call.is_meta() ? nullptr : table.const_data_ptr<int32_t>(),
                             table.size(1), block_size};
  for (int64_t i = 0; i < std::ssize(sequences); ++i) {
    const int64_t used = kernels::divide_up(sequences[i].keys, block_size);
    call.check(used <= pages.stride, kOpsValue, "the ", sequences[i].keys, " keys of sequence ", i,
               " need ", used, " blocks, but ", table.name, " has ", pages.stride, " columns");
    for (int64_t j = 0; j < used && pages.table != nullptr; ++j) {
      const int64_t block = pages.table[i * pages.stride + j];
      if (block >= 0 && block < blocks) continue;
      call.fail(kOpsValue, table.name, "[", i, ", ", j, "] must be one of the cache's ", blocks,
                " blocks, but is ", block);
    }
  }
  return pages;
}

}  // namespace foothill::ops
