// The two attentions of native sparse attention. The first is over compressed keys, and ranks the
// blocks of the original ones. The second is over the blocks that rank highest.
#include <algorithm>

#include "ops/framework/boxed.h"
#include "ops/framework/sparse/selected.h"
#include "ops/npu/nsa/operators.h"

namespace foothill::ops::nsa {
namespace {

using namespace sparse;

constexpr int64_t kStatisticCopies = 8;
constexpr double kForced = -kHidden;  // The importance of a block that is always selected.

// Views as in tokens.h.
struct NsaInputs {
  int64_t group() const { return query.size(2) / key.size(2); }

  Tensor query;
  Tensor key;
  Tensor value;
};

NsaInputs checked(const Call& call, const args::Nsa& a, NsaInputs inputs) {
  check_group(call, inputs.query, inputs.key);
  call.check(inputs.query.sym_size(2) == a.head_num, kOpsParam, "head_num is ", a.head_num,
             ", but query has ", inputs.query.sym_size(2), " heads");
  call.check_dtype(a.key, {a.query.scalar_type()});
  call.check_dtype(a.value, {a.query.scalar_type()});
  call.check(inputs.value.sym_sizes().slice(0, 3) == inputs.key.sym_sizes().slice(0, 3), kOpsParam,
             "value must have the tokens and heads of key, ", a.key.sym_sizes(), ", but got ",
             a.value.sym_sizes());
  call.check(a.select_block_size > 0 && a.select_block_count > 0, kOpsValue,
             "select_block_size and select_block_count must be greater than 0, but got ",
             a.select_block_size, " and ", a.select_block_count);
  return inputs;
}

NsaInputs packed_inputs(const Call& call, const args::Nsa& a) {
  return checked(call, a,
                 {by_token(call, a.query, "TND"), by_token(call, a.key, "TND"),
                  by_token(call, a.value, "TND")});
}

// One query for each sequence, and a paged cache.
NsaInputs decoding_inputs(const Call& call, const args::Nsa& a) {
  const auto split = [&](const Argument& tensor, int64_t heads) {
    if (tensor.dim() != 3) return by_token(call, tensor, "BSND");
    call.check(heads > 0 && tensor.sym_size(2) % heads == 0, kOpsParam, "the last size of ",
               tensor.name, " (", tensor.sym_size(2),
               ") must be a multiple of its number of heads (", heads, ")");
    const Tensor view = tensor.unflatten_symint(2, {heads, tensor.sym_size(2) / heads});
    return by_token(call, {tensor.name, view}, "BSND");
  };
  call.check(a.query.dim() == (a.layout == "BSND" ? 4 : 3), kOpsParam, "query has shape ",
             a.query.sym_sizes(), ", which is not layout ", a.layout);
  const Tensor query = a.layout == "TND" ? by_token(call, a.query, "TND").transpose(0, 1)
                                         : split(a.query, a.head_num);
  call.check(query.sym_size(1) == 1, kOpsParam, "each sequence must have one query, but got shape ",
             a.query.sym_sizes());
  const Tensor key = split(a.key, a.key_value_head_num);
  call.check(key.sym_size(1) == a.page_block_size && key.sym_size(2) == a.key_value_head_num,
             kOpsParam, "key must have pages of page_block_size (", a.page_block_size,
             ") and key_value_head_num (", a.key_value_head_num, ") heads, but got shape ",
             a.key.sym_sizes());
  return checked(call, a, {query, key, split(a.value, a.key_value_head_num)});
}

// With a row for each query, in the query's layout.
Tensor decoding_result(const Call& call, const args::Nsa& a, const c10::SymInt& heads,
                       const c10::SymInt& features, at::ScalarType dtype, double value) {
  const c10::SymDimVector sizes = a.layout == "BSH" ? with_last(a.query, {1, heads * features})
                                                    : with_last(a.query, {heads, features});
  return filled(call, sizes, dtype, value);
}

Tensor decoding_view(const Tensor& result, const NsaInputs& inputs, int64_t heads) {
  return result.view({inputs.query.size(0), 1, heads, -1});
}

Tokens packed_tokens(const Call& call, const Tensor& view, const Named<at::IntArrayRef>& totals) {
  return {call, view, "TND", Lengths(totals).differences(call)};
}

Softmax packed_statistics(const Call& call, const args::Nsa& a) {
  const c10::SymDimVector sizes = with_last(a.query, {a.head_num, kStatisticCopies});
  return {filled(call, sizes, at::kFloat, kLowest), filled(call, sizes, at::kFloat)};
}

Tensor packed_output(const Call& call, const args::Nsa& a) {
  return filled(call, with_last(a.query, {a.head_num, a.value.sym_size(2)}), a.query.scalar_type());
}

void check_block_sizes(const Call& call, const args::Nsa& a) {
  call.check(a.compress_stride > 0 && a.compress_stride <= a.compress_block_size &&
                 a.compress_block_size <= a.select_block_size && a.select_block_size <= INT32_MAX &&
                 a.compress_block_size % a.compress_stride == 0 &&
                 a.select_block_size % a.compress_stride == 0,
             kOpsValue, "compress_block_size (", a.compress_block_size, ") and select_block_size (",
             a.select_block_size, ") must be rising multiples of compress_stride (",
             a.compress_stride, ")");
}

// [..., blocks] from [..., keys]. With M = select_block_size / stride and N = compress_block_size /
// stride, block j gets the probability of key M (j + 1) - m - n for each m < M and n < N.
Tensor importance(const Call& call, const args::Nsa& a, const Tensor& probabilities,
                  int64_t blocks) {
  const int64_t m = a.select_block_size / a.compress_stride;
  const int64_t n = a.compress_block_size / a.compress_stride;
  const Tensor from = probabilities.contiguous();
  const int64_t keys = from.size(-1);
  Tensor result = filled(call, with_last(from, {from.size(-2), blocks}), at::kFloat);
  const float* row = from.const_data_ptr<float>();
  float* sums = result.mutable_data_ptr<float>();
  for (int64_t rest = from.numel(); rest > 0; rest -= keys, row += keys, sums += blocks) {
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t last = m * (block + 1);
      for (int64_t key = std::max<int64_t>(last - m - n + 2, 0); key <= std::min(last, keys - 1);
           ++key) {
        const int64_t pairs = std::min({last - key + 1, key - last + m + n - 1, n});
        sums[block] += static_cast<float>(pairs) * row[key];
      }
    }
  }
  return result;
}

// Of some queries of one sequence. Each tensor starts with [queries, heads or key heads].
struct Compressed {
  Tensor output;
  Softmax softmax;
  Tensor importance;
};

// `key` and `value` are float32 [key heads, keys, features], and `mask` is [queries, keys].
Compressed attend_compressed(const Call& call, const args::Nsa& a, const Tensor& query,
                             const Tensor& key, const Tensor& value, const Tensor& mask,
                             int64_t blocks) {
  const int64_t count = query.size(0);
  const auto by_query = [](const Tensor& grouped) { return grouped.transpose(0, 1).flatten(1, 2); };
  const Tensor q =
      query.to(at::kFloat).unflatten(1, {key.size(0), -1}).transpose(0, 1).flatten(1, 2);
  const Tensor scores = q.bmm(key.mT()).mul_(a.scale_value).unflatten(1, {count, -1});
  if (mask.defined()) scores.masked_fill_(mask.ne(0).unsqueeze(1), kHidden);
  const auto [largest, sum] = exponentiate(scores);
  normalise(scores, sum);
  return {by_query(scores.flatten(1, 2).bmm(value).unflatten(1, {count, -1})),
          {by_query(largest), by_query(sum)},
          importance(call, a, scores.sum(2), blocks).transpose(0, 1)};
}

Tensor by_key_head(const Tokens& keys, const Tensor& view, int64_t sequence) {
  return keys.all(view, sequence).to(at::kFloat).transpose(0, 1);
}

void store_highest(const Tensor& lists, const Tensor& importance) {
  const Tensor places = std::get<1>(highest(importance, lists.size(-1)));
  lists.narrow(-1, 0, places.size(-1)).copy_(places);
}

BlockLists packed_lists(const Call& call, const args::Nsa& a) {
  call.check_shape(a.topk_indices, with_last(a.query, {a.key.sym_size(1), a.select_block_count}));
  return {{a.topk_indices.name, a.topk_indices.unsqueeze(0)}, a.select_block_size, false};
}

}  // namespace

FourTensors nsa_compress_attention(const Call& call, const args::Nsa& a) {
  const NsaInputs inputs = packed_inputs(call, a);
  check_block_sizes(call, a);
  const Tensor output = packed_output(call, a);
  const Tensor lists =
      filled(call, with_last(a.query, {a.key.sym_size(1), a.select_block_count}), at::kInt, -1);
  const Softmax softmax = packed_statistics(call, a);
  if (call.is_meta()) return {output, lists, softmax.largest, softmax.sum};

  const Tokens queries = packed_tokens(call, inputs.query, a.actual_seq_qlen);
  const Tokens keys = packed_tokens(call, inputs.key, a.actual_cmp_seq_kvlen);
  queries.check_count(call, keys);
  const Indices blocks = Lengths(a.actual_sel_seq_kvlen).differences(call).values;
  call.check(std::ssize(blocks) == keys.count(), kOpsParam, "actual_sel_seq_kvlen must have ",
             keys.count(), " values, but has ", blocks.size());
  for (int64_t i = 0; i < keys.count(); ++i) {
    call.check(blocks[i] <= keys.length(i), kOpsValue, "by actual_sel_seq_kvlen, sequence ", i,
               " has ", blocks[i], " blocks, which is more than its ", keys.length(i),
               " compressed keys");
  }
  if (a.atten_mask.defined()) call.check_shape(a.atten_mask, {queries.longest(), keys.longest()});
  if (a.topk_mask.defined())
    call.check_shape(a.topk_mask, {queries.longest(), std::ranges::max(blocks)});

  for (int64_t i = 0; i < queries.count(); ++i) {
    const int64_t length = keys.length(i) > 0 ? queries.length(i) : 0;
    const Tensor key = by_key_head(keys, inputs.key, i);
    const Tensor value = by_key_head(keys, inputs.value, i);
    const int64_t step = queries_in_block(a.head_num * keys.length(i));
    for (int64_t first = 0; first < length; first += step) {
      const int64_t count = std::min(step, length - first);
      const auto rows = [&](const Tensor& all) {
        return queries.rows(all.unsqueeze(0), i, first, count);
      };
      const auto flags = [&](const Tensor& mask, int64_t columns) {
        return mask.defined() ? mask.narrow(0, first, count).narrow(1, 0, columns) : mask;
      };
      // As in npu_fusion_attention, a sequence's statistics go head by head.
      const auto statistic = [&](const Tensor& all) {
        const Tensor own =
            queries.all(all.unsqueeze(0), i).view({a.head_num, length, kStatisticCopies});
        return own.narrow(1, first, count).transpose(0, 1);
      };
      const Compressed c = attend_compressed(call, a, rows(a.query), key, value,
                                             flags(a.atten_mask, keys.length(i)), blocks[i]);
      rows(output).copy_(c.output);
      statistic(softmax.largest).copy_(c.softmax.largest);
      statistic(softmax.sum).copy_(c.softmax.sum);
      if (a.topk_mask.defined()) {
        c.importance.masked_fill_(flags(a.topk_mask, blocks[i]).ne(0).unsqueeze(1), kForced);
      }
      store_highest(rows(lists), c.importance);
    }
  }
  return {output, lists, softmax.largest, softmax.sum};
}

// The card's is npu_fusion_attention_grad too. Its inner_precise of 2 allows rows without keys.
ThreeTensors nsa_compress_attention_grad(const Call& /*call*/, const args::Nsa& a) {
  constexpr int64_t kAll = INT32_MAX;
  const c10::IValue none;
  const auto optional = [&](const Tensor& tensor) {
    return tensor.defined() ? c10::IValue(tensor) : none;
  };
  const Stack gradients =
      call_operator("npu::npu_fusion_attention_grad", {Tensor(a.query),
                                                       Tensor(a.key),
                                                       Tensor(a.value),
                                                       Tensor(a.grad),
                                                       a.head_num,
                                                       "TND",
                                                       /*pse=*/none,
                                                       /*padding_mask=*/none,
                                                       optional(a.atten_mask),
                                                       Tensor(a.softmax_max),
                                                       Tensor(a.softmax_sum),
                                                       /*softmax_in=*/none,
                                                       Tensor(a.attention_out),
                                                       a.scale_value,
                                                       /*keep_prob=*/1.0,
                                                       kAll,
                                                       kAll,
                                                       /*inner_precise=*/2,
                                                       /*seed=*/0,
                                                       /*offset=*/0,
                                                       /*numels=*/0,
                                                       /*prefix=*/none,
                                                       a.actual_seq_qlen.vec(),
                                                       a.actual_cmp_seq_kvlen.vec()});
  return {gradients[0].toTensor(), gradients[1].toTensor(), gradients[2].toTensor()};
}

// The first block and the last two are always selected, and come first.
TwoTensors nsa_compress_attention_infer(const Call& call, const args::Nsa& a) {
  const NsaInputs inputs = decoding_inputs(call, a);
  check_block_sizes(call, a);
  const Tensor output =
      decoding_result(call, a, a.head_num, inputs.value.sym_size(3), a.query.scalar_type(), 0);
  const Tensor lists =
      decoding_result(call, a, a.key_value_head_num, a.select_block_count, at::kInt, -1);
  if (call.is_meta()) return {output, lists};

  const Tokens queries(call, inputs.query, "BSND", {"", {}});
  const Tokens keys(call, inputs.key, "PA_BSND", Lengths(a.actual_cmp_seq_kvlen), a.block_table);
  queries.check_count(call, keys);
  for (int64_t i = 0; i < queries.count(); ++i) {
    if (keys.length(i) == 0) continue;
    const int64_t tokens = (keys.length(i) - 1) * a.compress_stride + a.compress_block_size;
    const Compressed c = attend_compressed(
        call, a, inputs.query[i], by_key_head(keys, inputs.key, i),
        by_key_head(keys, inputs.value, i), {}, (tokens - 1) / a.select_block_size + 1);
    decoding_view(output, inputs, a.head_num)[i].copy_(c.output);
    c.importance.slice(2, 0, 1).fill_(kForced);
    c.importance.slice(2, -2).fill_(kForced);
    store_highest(decoding_view(lists, inputs, a.key_value_head_num)[i], c.importance);
  }
  return {output, lists};
}

ThreeTensors nsa_select_attention(const Call& call, const args::Nsa& a) {
  const NsaInputs inputs = packed_inputs(call, a);
  const BlockLists lists = packed_lists(call, a);
  const Tensor output = packed_output(call, a);
  const auto [largest, sum] = packed_statistics(call, a);
  if (call.is_meta()) return {output, largest, sum};
  const Tokens queries = packed_tokens(call, inputs.query, a.actual_seq_qlen);
  const Tokens keys = packed_tokens(call, inputs.key, a.actual_seq_kvlen);
  const SelectedAttention attention{queries,    keys,         inputs.query,
                                    inputs.key, inputs.value, a.scale_value};
  const Tensor view = output.unsqueeze(0);
  const Softmax softmax{largest.unsqueeze(0), sum.unsqueeze(0)};
  for_each_selection(call, queries, keys, lists, inputs.group(),
                     [&](const Selection& s) { attention.attend(s, view, softmax); });
  return {output, largest, sum};
}

ThreeTensors nsa_select_attention_grad(const Call& call, const args::Nsa& a) {
  const NsaInputs inputs = packed_inputs(call, a);
  const BlockLists lists = packed_lists(call, a);
  call.check_like(a.grad, with_last(a.query, {a.head_num, a.value.sym_size(2)}),
                  a.query.scalar_type());
  call.check_like(a.attention_out, a.grad);
  call.check_shape(a.softmax_max, with_last(a.query, {a.head_num, kStatisticCopies}));
  call.check_shape(a.softmax_sum, a.softmax_max.sym_sizes());
  if (call.is_meta())
    return {call.empty_like(a.query), call.empty_like(a.key), call.empty_like(a.value)};
  const Tokens queries = packed_tokens(call, inputs.query, a.actual_seq_qlen);
  const Tokens keys = packed_tokens(call, inputs.key, a.actual_seq_kvlen);
  const SelectedAttention attention{queries,    keys,         inputs.query,
                                    inputs.key, inputs.value, a.scale_value};
  const SelectedGradients sums(call, attention);
  const Softmax softmax{a.softmax_max.unsqueeze(0), a.softmax_sum.unsqueeze(0)};
  for_each_selection(call, queries, keys, lists, inputs.group(), [&](const Selection& s) {
    attention.differentiate(s, a.attention_out.unsqueeze(0), softmax, a.grad.unsqueeze(0), sums);
  });
  return {result_like(call, sums.query, a.query), result_like(call, sums.key, a.key),
          result_like(call, sums.value, a.value)};
}

Tensor nsa_select_attention_infer(const Call& call, const args::Nsa& a) {
  const NsaInputs inputs = decoding_inputs(call, a);
  const c10::SymInt batch = inputs.query.sym_size(0);
  const Argument& indices = a.topk_indices;
  const Argument lists{indices.name, indices.dim() == 4 ? indices.squeeze(1) : Tensor(indices)};
  call.check_shape(lists, {batch, a.key_value_head_num, a.select_block_count});
  Tensor output =
      decoding_result(call, a, a.head_num, inputs.value.sym_size(3), a.query.scalar_type(), 0);
  if (call.is_meta()) return output;
  const Tokens queries(call, inputs.query, "BSND", {"", {}});
  const Tokens keys(call, inputs.key, "PA_BSND", Lengths(a.actual_seq_kvlen), a.block_table);
  const SelectedAttention attention{queries,    keys,         inputs.query,
                                    inputs.key, inputs.value, a.scale_value};
  for_each_selection(call, queries, keys,
                     {{lists.name, lists.unsqueeze(1)}, a.select_block_size, false}, inputs.group(),
                     [&](const Selection& s) {
                       attention.attend(s, decoding_view(output, inputs, a.head_num), {});
                     });
  return output;
}

}  // namespace foothill::ops::nsa
