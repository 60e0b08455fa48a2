// Native sparse attention compresses each window of tokens into one: their sum, with a weight for
// each place and head.
#include <ATen/MemoryOverlap.h>

#include <vector>

#include "ops/framework/bounds.h"
#include "ops/framework/sparse/scores.h"
#include "ops/framework/sparse/tokens.h"
#include "ops/npu/nsa/operators.h"

namespace foothill::ops::nsa {
namespace {

using namespace sparse;

// Those of one sequence.
struct Windows {
  // The token at `place` in each of them.
  Tensor tokens(const Tensor& all, int64_t place, int64_t stride) const {
    const int64_t first = first_token + place;
    return all.slice(0, first, first + (count - 1) * stride + 1, count > 1 ? stride : 1);
  }
  Tensor results(const Tensor& all) const { return all.narrow(0, first_result, count); }

  int64_t first_token;
  int64_t first_result;
  int64_t count;
};

void check_windows(const Call& call, const args::Compress& a, std::string_view layout) {
  const Tensor input = by_token(call, a.input, layout);
  call.check(a.compress_block_size > 0 && a.compress_stride > 0, kOpsValue,
             "compress_block_size and compress_stride must be greater than 0, but got ",
             a.compress_block_size, " and ", a.compress_stride);
  call.check_like(a.weight, {a.compress_block_size, input.sym_size(2)}, input.scalar_type());
  call.check(!a.actual_seq_len.empty(), kOpsParam, "actual_seq_len must be given");
}

// Also gives the sizes of the compressed tensor.
std::pair<std::vector<Windows>, c10::SymDimVector> find_windows(const Call& call,
                                                                const args::Compress& a) {
  check_windows(call, a, "TND");
  const Lengths lengths = Lengths(a.actual_seq_len).differences(call);
  call.check(a.actual_seq_len.back() <= a.input.sym_size(0), kOpsValue,
             "actual_seq_len must end within the ", a.input.sym_size(0),
             " tokens of input, but ends at ", a.actual_seq_len.back());
  std::vector<Windows> all;
  Windows next{0, 0, 0};
  for (const int64_t length : lengths.values) {
    if (length >= a.compress_block_size) {
      next.count = (length - a.compress_block_size) / a.compress_stride + 1;
      all.push_back(next);
      next.first_result += next.count;
    }
    next.first_token += length;
  }
  return {all, {next.first_result, a.input.sym_size(1), a.input.sym_size(2)}};
}

}  // namespace

Tensor nsa_compress(const Call& call, const args::Compress& a) {
  const auto [all, sizes] = find_windows(call, a);
  if (call.is_meta()) return call.empty(sizes, a.input.scalar_type());
  const Tensor sums = filled(call, sizes, at::kFloat);
  const Tensor weight = a.weight.to(at::kFloat).unsqueeze(2);
  for (const Windows& windows : all) {
    for (int64_t place = 0; place < a.compress_block_size; ++place) {
      const Tensor tokens = windows.tokens(a.input, place, a.compress_stride).to(at::kFloat);
      windows.results(sums).addcmul_(tokens, weight[place]);
    }
  }
  return sums.to(a.input.scalar_type());
}

TwoTensors nsa_compress_grad(const Call& call, const args::Compress& a) {
  const auto [all, sizes] = find_windows(call, a);
  call.check_like(a.grad, sizes, a.input.scalar_type());
  if (call.is_meta()) return {call.empty_like(a.input), call.empty_like(a.weight)};
  const Tensor grad_input = filled(call, a.input.sym_sizes(), at::kFloat);
  const Tensor grad_weight = filled(call, a.weight.sym_sizes(), at::kFloat);
  const Tensor weight = a.weight.to(at::kFloat).unsqueeze(2);
  for (const Windows& windows : all) {
    const Tensor dy = windows.results(a.grad).to(at::kFloat);
    for (int64_t place = 0; place < a.compress_block_size; ++place) {
      windows.tokens(grad_input, place, a.compress_stride).addcmul_(dy, weight[place]);
      grad_weight[place].add_(
          dy.mul(windows.tokens(a.input, place, a.compress_stride)).sum(at::IntArrayRef{0, 2}));
    }
  }
  return {grad_input.to(a.input.scalar_type()), grad_weight.to(a.input.scalar_type())};
}

void nsa_compress_infer_cache(const Call& call, const args::Compress& a) {
  check_windows(call, a, "PA_BSND");
  call.check(a.input.sym_size(1) == a.page_block_size, kOpsParam, "page_block_size is ",
             a.page_block_size, ", but input has shape ", a.input.sym_sizes());
  call.check_like(
      a.cache,
      {a.cache.dim() > 0 ? a.cache.sym_size(0) : 1, a.input.sym_size(2), a.input.sym_size(3)},
      a.input.scalar_type());
  call.check_shape(a.slot_mapping, {std::ssize(a.actual_seq_len)});
  if (call.is_meta()) return;
  call.check(at::has_internal_overlap(a.cache) != at::MemOverlap::Yes, kOpsParam,
             "cache must not overlap itself, but has strides ", a.cache.strides());

  const Tokens tokens(call, a.input, "PA_BSND", Lengths(a.actual_seq_len), a.block_table);
  const Indices slots = read_indices(a.slot_mapping);
  const Tensor weight = a.weight.to(at::kFloat).unsqueeze(2);
  std::vector<std::pair<int64_t, Tensor>> rows;
  for (int64_t i = 0; i < tokens.count(); ++i) {
    const int64_t first = tokens.length(i) - a.compress_block_size;
    if (first < 0 || first % a.compress_stride != 0) continue;
    check_entry(call, a.slot_mapping.name, slots, i, 0, a.cache.size(0) - 1);
    const Tensor window = tokens.gather(a.input, i, positions_from(first, tokens.length(i)));
    rows.emplace_back(slots[i], weight.mul(window).sum(0));
  }
  for (const auto& [slot, row] : rows) a.cache[slot].copy_(row);
}

}  // namespace foothill::ops::nsa
