// Operators that join attentions of the same queries over different keys.
#include "kernels/attention/merge.h"

#include <vector>

#include "chips/rules/atb_attention.h"
#include "ops/framework/buffers.h"
#include "ops/framework/indices.h"
#include "ops/npu/attention_merge/operators.h"

namespace foothill::ops::attention_merge {
namespace {

constexpr int64_t kCopies = 8;  // Of each of npu_fusion_attention's statistics.

// For each row of [S, B, N], its place in [B, N, S].
Indices places_by_batch(int64_t tokens, int64_t batch_and_heads) {
  Indices places;
  places.reserve(tokens * batch_and_heads);
  for (int64_t token = 0; token < tokens; ++token) {
    for (int64_t head = 0; head < batch_and_heads; ++head) places.push_back(head * tokens + token);
  }
  return places;
}

// For each row of [T, N], its place when each sequence is [N, S].
Indices places_by_sequence(const Call& call, const Argument& totals, int64_t tokens,
                           int64_t heads) {
  Indices places;
  places.reserve(tokens * heads);
  int64_t begin = 0;
  for (const int64_t end : read_indices(call, totals, 0, tokens)) {
    call.check(end >= begin, kOpsValue, totals.name,
               " must hold running totals, which never fall, but ", end, " follows ", begin);
    for (int64_t row = 0; row < (end - begin) * heads; ++row) {
      places.push_back(begin * heads + row % heads * (end - begin) + row / heads);
    }
    begin = end;
  }
  call.check(begin == tokens, kOpsValue, totals.name, " must end at the ", tokens,
             " tokens, but ends at ", begin);
  return places;
}

void check_ring_shapes(const Call& call, const args::RingAttentionUpdate& a) {
  const Argument& out = a.prev_attn_out;
  const Argument& largest = a.prev_softmax_max;
  call.check(out.dim() == 3, kOpsValue, out.name, " must have 3 dimensions, but got shape ",
             out.sym_sizes());
  call.check_like(a.cur_attn_out, out);
  if (a.input_layout == "TND") {
    call.check(a.actual_seq_qlen.defined(), kOpsValue, "layout TND needs actual_seq_qlen");
    call.check_shape(largest, {out.sym_size(0), out.sym_size(1), kCopies});
  } else {
    call.check(
        largest.dim() == 4 && largest.sym_size(1) > 0 && out.sym_size(2) % largest.sym_size(1) == 0,
        kOpsValue, largest.name, " must have shape [B, N, S, 8], where N divides ", out.sym_size(2),
        ", but got ", largest.sym_sizes());
    call.check_shape(largest, {out.sym_size(1), largest.sym_size(1), out.sym_size(0), kCopies});
  }
  for (const Argument* other : {&a.prev_softmax_sum, &a.cur_softmax_max, &a.cur_softmax_sum}) {
    call.check_like(*other, largest);
  }
}

}  // namespace

TwoTensors attention_update(const Call& call, const args::AttentionUpdate& a) {
  const size_t parts = a.lse.size();
  call.check(parts > 0 && a.local_out.size() == parts, kOpsParam,
             "lse and local_out must be equally long and not empty, but have ", parts, " and ",
             a.local_out.size(), " tensors");
  call.refuse_unless(parts <= 16, chips::rules::kAttentionUpdateParts, parts);
  const Tensor& model = a.local_out[0];
  call.check(model.dim() == 2, kOpsParam,
             "local_out must hold tensors of shape [rows, head size], but got ", model.sym_sizes());
  for (size_t i = 0; i < parts; ++i) {
    call.check_like({a.local_out.name, a.local_out[i]}, model);
    call.check_shape({a.lse.name, a.lse[i]}, {model.sym_size(0)});
  }
  const Tensor out = call.empty_like(model);
  const Tensor logs = a.update_type == 1 ? call.empty_like(a.lse[0]) : Tensor();
  if (call.is_meta()) return {out, logs};

  kernels::Merge merge{{}, model.size(0), model.size(1)};
  std::vector<TwoTensors> kept;
  for (size_t i = 0; i < parts; ++i) {
    const auto& [part, log] = kept.emplace_back(a.local_out[i].contiguous(), a.lse[i].contiguous());
    merge.parts.push_back({read(part), log.const_data_ptr<float>()});
  }
  kernels::merge_attentions(merge, write(out), write(logs).as<float>(), nullptr, torch_threads());
  return {out, logs};
}

ThreeTensors ring_attention_update(const Call& call, const args::RingAttentionUpdate& a) {
  check_ring_shapes(call, a);
  const Tensor out = call.empty_like(a.prev_attn_out);
  const Tensor largest = call.empty_like(a.prev_softmax_max);
  const Tensor sums = call.empty_like(a.prev_softmax_max);
  if (call.is_meta() || largest.numel() == 0) return {out, largest, sums};

  const int64_t rows = largest.numel() / kCopies;
  const int64_t tokens = out.size(0);
  Indices places;
  if (a.input_layout == "SBH") {
    places = places_by_batch(tokens, rows / tokens);
  } else if (a.input_softmax_layout != "TND") {
    places = places_by_sequence(call, a.actual_seq_qlen, tokens, out.size(1));
  }
  std::vector<Tensor> kept;
  const auto dense_input = [&](const Tensor& tensor) {
    return read(kept.emplace_back(tensor.contiguous()));
  };
  const auto part = [&](const Tensor& output, const Tensor& most, const Tensor& sum) {
    return kernels::PartialAttention{dense_input(output), dense_input(most).as<float>(),
                                     dense_input(sum).as<float>()};
  };
  kernels::merge_attentions({{part(a.prev_attn_out, a.prev_softmax_max, a.prev_softmax_sum),
                              part(a.cur_attn_out, a.cur_softmax_max, a.cur_softmax_sum)},
                             rows,
                             out.numel() / rows,
                             places.empty() ? nullptr : places.data(),
                             kCopies},
                            write(out), largest.mutable_data_ptr<float>(),
                            sums.mutable_data_ptr<float>(), torch_threads());
  return {out, largest, sums};
}

}  // namespace foothill::ops::attention_merge
