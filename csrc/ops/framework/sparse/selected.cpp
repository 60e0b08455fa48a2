#include "ops/framework/sparse/selected.h"

#include <algorithm>

namespace foothill::ops::sparse {
namespace {

Tensor keys_of(const Tokens& keys, const Tensor& view, const Selection& s) {
  if (!view.defined()) return view;
  return keys.gather(view.narrow(2, s.key_head, 1), s.sequence, s.keys).squeeze(1);
}

Tensor zeros_for(const Call& call, const Tensor& view, const Tensor& rope) {
  const int64_t features = view.size(3) + (rope.defined() ? rope.size(3) : 0);
  return filled(call, with_last(view, {view.size(2), features}), at::kFloat);
}

}  // namespace

void for_each_selection(const Call& call, const Tokens& queries, const Tokens& keys,
                        const BlockLists& lists, int64_t group,
                        c10::function_ref<void(const Selection&)> visit) {
  call.check(lists.block_size > 0, kOpsValue, "the size of a block must be positive, but got ",
             lists.block_size);
  queries.check_count(call, keys);
  Selection s{.heads = group};
  for (s.sequence = 0; s.sequence < queries.count(); ++s.sequence) {
    const int64_t length = keys.length(s.sequence);
    if (length == 0) continue;  // A server's padding, whose lists may hold anything.
    const int64_t size = std::min(lists.block_size, length);
    const int64_t blocks = (length - 1) / size + 1;
    const Tensor rows = queries.all(lists.indices, s.sequence);
    const auto indices = rows.accessor<const int32_t, 3>();
    for (s.first_query = 0; s.first_query < rows.size(0); ++s.first_query) {
      const int64_t end = lists.causal ? length - rows.size(0) + s.first_query + 1 : length;
      for (s.key_head = 0; s.key_head < indices.size(1); ++s.key_head) {
        s.first_head = s.key_head * group;
        s.keys.clear();
        s.entries.clear();
        const auto list = indices[s.first_query][s.key_head];
        for (int64_t entry = 0; entry < list.size(0) && list[entry] != -1; ++entry) {
          const int64_t block = list[entry];
          call.check(block >= 0 && block < blocks, kOpsValue, lists.indices.name,
                     " must hold values from -1 to ", blocks - 1, " for sequence ", s.sequence,
                     ", but its query ", s.first_query, " has ", block);
          for (int64_t key = block * size; key < std::min((block + 1) * size, end); ++key) {
            s.keys.push_back(key);
            s.entries.push_back(entry);
          }
        }
        if (!s.keys.empty()) visit(s);
      }
    }
  }
}

SelectedGradients::SelectedGradients(const Call& call, const SelectedAttention& a)
    : query(zeros_for(call, a.query, a.query_rope)),
      key(zeros_for(call, a.key, a.key_rope)),
      value(zeros_for(call, a.value, {})) {}

Tensor SelectedAttention::part(const Tensor& view, const Selection& s) const {
  if (!view.defined()) return view;
  return queries.rows(view, s.sequence, s.first_query, s.queries).narrow(1, s.first_head, s.heads);
}

Tensor SelectedAttention::read_query(const Selection& s) const {
  return with_rope(part(query, s), part(query_rope, s)).flatten(0, 1);
}

Tensor SelectedAttention::read_key(const Selection& s) const {
  return with_rope(keys_of(keys, key, s), keys_of(keys, key_rope, s));
}

TwoTensors SelectedAttention::read_key_and_value(const Selection& s) const {
  if (decode) return decode(keys_of(keys, key, s), keys_of(keys, value, s));
  const Tensor k = read_key(s);
  // In latent attention the values are the keys.
  if (value.const_data_ptr() == key.const_data_ptr() && value.strides() == key.strides() &&
      value.size(3) <= key.size(3) && value.dtype() == key.dtype()) {
    return {k, k.narrow(1, 0, value.size(3))};
  }
  return {k, keys_of(keys, value, s).to(at::kFloat)};
}

Softmax SelectedAttention::read_softmax(const Softmax& softmax, const Selection& s) const {
  const auto column = [&](const Tensor& view) {
    return part(view, s).narrow(2, 0, 1).flatten(0, 1).to(at::kFloat);
  };
  return {column(softmax.largest), column(softmax.sum)};
}

void SelectedAttention::attend(const Selection& s, const Tensor& output,
                               const Softmax& softmax) const {
  const auto [k, v] = read_key_and_value(s);
  const Tensor scores = read_query(s).mm(k.t()).mul_(scale).unflatten(0, {s.queries, s.heads});
  const Tensor own = sinks.defined() ? sinks.narrow(0, s.first_head, s.heads).unsqueeze(1) : sinks;
  const auto [largest, sum] = exponentiate(scores, own);
  part(output, s).copy_(normalise(scores.matmul(v), sum));
  if (!softmax.sum.defined()) return;
  part(softmax.largest, s).copy_(largest);
  part(softmax.sum, s).copy_(sum);
}

void SelectedAttention::differentiate(const Selection& s, const Tensor& output,
                                      const Softmax& softmax, const Tensor& grad_output,
                                      const SelectedGradients& gradients) const {
  const Tensor q = read_query(s);
  const auto [k, v] = read_key_and_value(s);
  const Tensor dy = part(grad_output, s).to(at::kFloat).flatten(0, 1);
  const Tensor p = to_probabilities(q.mm(k.t()).mul_(scale), read_softmax(softmax, s));
  const Tensor ds =
      to_score_gradient(dy.mm(v.t()), p, part(output, s).flatten(0, 1), dy).mul_(scale);
  part(gradients.query, s).copy_(ds.mm(k).unflatten(0, {s.queries, s.heads}));
  keys.add_to(gradients.key, s.sequence, s.keys, s.key_head, ds.t().mm(q));
  keys.add_to(gradients.value, s.sequence, s.keys, s.key_head, p.t().mm(dy));
}

c10::SymDimVector statistics_sizes(const Tensor& query, const c10::SymInt& key_heads) {
  c10::SymDimVector sizes = with_last(query, {query.sym_size(-2) / key_heads});
  sizes.insert(sizes.end() - 2, key_heads);
  return sizes;
}

Tensor statistic_by_token(const Tensor& statistic) {
  const Tensor batched = statistic.dim() == 3 ? statistic.unsqueeze(0) : statistic;
  return batched.transpose(1, 2).flatten(2).unsqueeze(3);
}

Tensor statistic_by_key_head(const Tensor& view, c10::SymIntArrayRef sizes) {
  const Tensor grouped =
      view.squeeze(3).unflatten_symint(2, {sizes[sizes.size() - 3], sizes.back()});
  return grouped.transpose(1, 2).contiguous().view_symint(sizes);
}

}  // namespace foothill::ops::sparse
