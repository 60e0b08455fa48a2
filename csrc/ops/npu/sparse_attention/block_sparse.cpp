// Attention in which a mask says which blocks of keys each block of queries sees, head by head.
#include <algorithm>
#include <array>

#include "ops/framework/sparse/selected.h"
#include "ops/npu/sparse_attention/operators.h"

namespace foothill::ops::sparse_attention {
namespace {

using namespace sparse;

void check_block_sparse(const Call& call, const args::BlockSparse& a) {
  call.check(a.query.dtype() == a.key.dtype() && a.key.dtype() == a.value.dtype(), kOpsParam,
             "query, key, value must have the same dtype, got ", dtype_name(a.query.scalar_type()),
             ", ", dtype_name(a.key.scalar_type()), " and ", dtype_name(a.value.scalar_type()));
  const Tensor key = by_token(call, a.key, a.kv_input_layout);
  check_group(call, by_token(call, a.query, a.q_input_layout), key);
  call.check_shape(a.value, a.key.sym_sizes());
  call.check(key.sym_size(2) == a.num_key_value_heads, kOpsParam, "num_key_value_heads is ",
             a.num_key_value_heads, ", but key has ", key.sym_size(2), " heads");
}

c10::SymDimVector log_sizes(const Tensor& query) {
  return with_last(query, {query.sym_size(-2), 1});
}

class BlockSparseCall {
 public:
  BlockSparseCall(const Call& call, const args::BlockSparse& a, at::IntArrayRef shape)
      : queries_(call, by_token(a.query, a.q_input_layout), a.q_input_layout,
                 Lengths(a.actual_seq_lengths)),
        keys_(call, by_token(a.key, a.kv_input_layout), a.kv_input_layout,
              Lengths(a.actual_seq_lengths_kv)),
        attention_{queries_,
                   keys_,
                   by_token(a.query, a.q_input_layout),
                   by_token(a.key, a.kv_input_layout),
                   by_token(a.value, a.kv_input_layout),
                   a.scale_value} {
    queries_.check_count(call, keys_);
    call.check(shape.size() >= 2 && std::ranges::min(shape) > 0, kOpsParam,
               "block_shape must hold two positive sizes, but got ", shape);
    block_rows_ = std::min(shape[0], std::max<int64_t>(queries_.longest(), 1));
    block_keys_ = std::min(shape[1], std::max<int64_t>(keys_.longest(), 1));
    const std::array least{queries_.count(), attention_.query.size(2),
                           (queries_.longest() + block_rows_ - 1) / block_rows_,
                           (keys_.longest() + block_keys_ - 1) / block_keys_};
    const Tensor& mask = a.block_sparse_mask;
    call.check(mask.dim() == 4 && mask.size(0) == least[0] && mask.size(1) == least[1] &&
                   mask.size(2) >= least[2] && mask.size(3) >= least[3],
               kOpsParam, "block_sparse_mask must have shape ", at::IntArrayRef(least),
               ", but got ", mask.sizes());
    mask_ = mask.view(at::kByte);
  }

  const SelectedAttention& attention() const { return attention_; }

  void for_each_block(c10::function_ref<void(const Selection&)> visit) const {
    const auto mask = mask_.accessor<const uint8_t, 4>();
    const int64_t group = attention_.query.size(2) / attention_.key.size(2);
    Selection s;
    for (s.sequence = 0; s.sequence < queries_.count(); ++s.sequence) {
      const int64_t rows = queries_.length(s.sequence);
      for (s.first_head = 0; s.first_head < mask.size(1); ++s.first_head) {
        s.key_head = s.first_head / group;
        for (int64_t first = 0; first < rows; first += block_rows_) {
          const auto flags = mask[s.sequence][s.first_head][first / block_rows_];
          s.keys.clear();
          for (int64_t key = 0; key < keys_.length(s.sequence); ++key) {
            if (flags[key / block_keys_] != 0) s.keys.push_back(key);
          }
          const int64_t end = s.keys.empty() ? first : std::min(first + block_rows_, rows);
          for (s.first_query = first; s.first_query < end; s.first_query += s.queries) {
            s.queries = std::min(end - s.first_query, queries_in_block(std::ssize(s.keys)));
            visit(s);
          }
        }
      }
    }
  }

 private:
  const Tokens queries_;
  const Tokens keys_;
  const SelectedAttention attention_;
  Tensor mask_;
  int64_t block_rows_;
  int64_t block_keys_;
};

}  // namespace

TwoTensors block_sparse_attention(const Call& call, const args::BlockSparse& a) {
  check_block_sparse(call, a);
  const Tensor output = filled(call, a.query.sym_sizes(), a.query.scalar_type());
  const Tensor largest = filled(call, log_sizes(a.query), at::kFloat);
  if (call.is_meta()) return {output, largest};
  const Tensor sum = filled(call, log_sizes(a.query), at::kFloat);
  const BlockSparseCall blocks(call, a, a.block_shape);
  const Tensor view = by_token(output, a.q_input_layout);
  const Softmax softmax{by_token(largest, a.q_input_layout), by_token(sum, a.q_input_layout)};
  blocks.for_each_block([&](const Selection& s) { blocks.attention().attend(s, view, softmax); });
  return {output, largest.add_(sum.log_())};
}

ThreeTensors block_sparse_attention_backward(const Call& call, const args::BlockSparse& a) {
  static constexpr std::array<int64_t, 2> kUsualShape{128, 128};
  check_block_sparse(call, a);
  call.check_like(a.d_out, a.query);
  call.check_like(a.attention_out, a.query);
  call.check_shape(a.softmax_lse, log_sizes(a.query));
  const Tensor dq = call.empty_like(a.query);
  const Tensor dk = call.empty_like(a.key);
  const Tensor dv = call.empty_like(a.value);
  if (call.is_meta()) return {dq, dk, dv};

  const BlockSparseCall blocks(
      call, a,
      a.block_shape.size() >= 2 ? at::IntArrayRef(a.block_shape) : at::IntArrayRef(kUsualShape));
  const SelectedGradients sums(call, blocks.attention());
  const Tensor logs = by_token(a.softmax_lse, a.q_input_layout);
  const Softmax softmax{logs, filled(call, logs.sym_sizes(), at::kFloat, 1)};
  const Tensor output = by_token(a.attention_out, a.q_input_layout);
  const Tensor dy = by_token(a.d_out, a.q_input_layout);
  blocks.for_each_block(
      [&](const Selection& s) { blocks.attention().differentiate(s, output, softmax, dy, sums); });
  by_token(dq, a.q_input_layout).copy_(sums.query);
  by_token(dk, a.kv_input_layout).copy_(sums.key);
  by_token(dv, a.kv_input_layout).copy_(sums.value);
  return {dq, dk, dv};
}

}  // namespace foothill::ops::sparse_attention
