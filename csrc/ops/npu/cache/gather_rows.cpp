// Reading sequences out of paged caches.
#include <ATen/ops/empty.h>

#include <numeric>

#include "ops/framework/boxed.h"
#include "ops/framework/cache/paged_cache.h"
#include "ops/framework/overlap.h"
#include "ops/npu/cache/operators.h"

namespace foothill::ops::cache {
namespace {

Indices sequence_lengths(const Call& call, const Argument& lengths, bool cumulative) {
  Indices values = read_indices(call, lengths, 0, INT32_MAX);
  if (!cumulative || values.empty()) return values;
  return lengths_between(call, lengths, values[0], {values.begin() + 1, values.end()});
}

// A sequence starts at the block that holds its offset.
Indices slots_of_sequences(const Call& call, const args::GatherRows& a, const PagedCache& cache) {
  const Indices lengths = sequence_lengths(call, a.lengths, a.cumulative);
  const int64_t tokens = std::reduce(lengths.begin(), lengths.end());
  call.check(tokens <= a.key.size(0), kOpsValue, a.lengths.name, " asks for ", tokens,
             " tokens, but key has room for ", a.key.size(0));
  const Indices offsets =
      a.offsets.defined() ? read_indices(call, a.offsets, 0, INT32_MAX) : Indices(lengths.size());
  const Indices table = read_indices(a.table);
  const int64_t columns = a.table.size(1);
  const int64_t block_size = std::max<int64_t>(cache.block_size(), 1);
  Indices blocks;
  for (int64_t row = 0; row < std::ssize(lengths); ++row) {
    for (int64_t token = 0; token < lengths[row]; token += block_size) {
      const int64_t column = offsets[row] / block_size + token / block_size;
      call.check(column < columns, kOpsValue, "sequence ", row, " needs more than the ", columns,
                 " columns of ", a.table.name);
      blocks.push_back(table[row * columns + column]);
      call.check(blocks.back() >= 0, kOpsValue, a.table.name, " must stay within ", cache.blocks(),
                 " blocks, but names block ", blocks.back());
    }
  }
  return cache.slots_in_blocks(call, a.table, blocks, lengths);
}

}  // namespace

void gather_pa_kv_cache(const Call& call, const args::GatherRows& a) {
  call.check(a.table.dim() == 2, kOpsParam, a.table.name,
             " must have shape [sequences, blocks], but got ", a.table.sym_sizes());
  call.check_shape(a.lengths, {a.table.sym_size(0) + (a.cumulative ? 1 : 0)});
  if (a.offsets.defined()) call.check_shape(a.offsets, {a.table.sym_size(0)});
  const Paging paging = paging_by_format(call, a.key_cache, a.key);
  check_cache(call, a.key_cache, paging, a.key);
  check_cache(call, a.value_cache, paging, a.value);
  check_same_blocks(call, a.value_cache, a.key_cache, paging);
  call.check_shape(a.value, {a.key.sym_size(0), a.value.sym_size(1), a.value.sym_size(2)});
  if (call.is_meta()) return;
  check_writable(call, a.key);
  check_writable(call, a.value);

  const PagedCache keys(call, a.key_cache, paging);
  const Indices slots = slots_of_sequences(call, a, keys);
  keys.read(slots, a.key);
  PagedCache(call, a.value_cache, paging).read(slots, a.value);
}

TwoTensors paged_cache_load(const Call& call, const args::GatherRows& a) {
  const Indices lengths = sequence_lengths(call, {a.lengths.name, a.lengths.cpu()}, a.cumulative);
  const int64_t tokens = std::reduce(lengths.begin(), lengths.end());
  const auto rows_of = [&](const Argument& cache) {
    call.check(cache.dim() == 4, kOpsParam, cache.name,
               " must have shape [blocks, block_size, heads, head_size], but got ", cache.sizes());
    return at::empty({tokens, cache.size(2), cache.size(3)}, cache.options());
  };
  const Tensor key = rows_of(a.key_cache);
  const Tensor value = rows_of(a.value_cache);
  call_operator(
      "atb::npu_paged_cache_load.out",
      {Tensor(a.key_cache), Tensor(a.value_cache), Tensor(a.table), Tensor(a.lengths),
       a.offsets.defined() ? OptionalTensor(a.offsets) : std::nullopt, a.cumulative, key, value});
  return {key, value};
}

}  // namespace foothill::ops::cache
