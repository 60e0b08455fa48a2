// npu_multi_head_attention: the projections, attention with dropout, and the output projection.

#include <cmath>

#include "ops/framework/bit_masks.h"
#include "ops/framework/dropout_masks.h"
#include "ops/npu/attention_layer/operators.h"
#include "ops/npu/attention_layer/steps.h"

namespace foothill::ops::attention_layer {
namespace {

// The shapes of a call, which has been checked against them.
struct Layer {
  Layer(const Call& call, const args::MultiHead& a) {
    constexpr int64_t kMost = int64_t{1} << 30;
    for (const int64_t size : {a.attn_head_num, a.attn_dim_per_head, a.src_len, a.tgt_len}) {
      call.check(size > 0 && size <= kMost, kOpsParam,
                 "attn_head_num, attn_dim_per_head, src_len and tgt_len must be from 1 to ", kMost,
                 ", but one is ", size);
    }
    check_probability(call, "dropout_prob", a.dropout_prob);
    width = a.attn_head_num * a.attn_dim_per_head;
    call.check(
        a.query.dim() == 2 && a.query.sym_size(0) % a.tgt_len == 0 && a.query.sym_size(1) == width,
        kOpsParam, "query must be [batch * ", a.tgt_len, ", ", width, "], but got ",
        a.query.sym_sizes());
    const c10::SymInt batch = a.query.sym_size(0) / a.tgt_len;
    const at::ScalarType dtype = a.query.scalar_type();
    call.check_like(a.key, {batch * a.src_len, width}, dtype);
    call.check_like(a.value, a.key);
    for (const Argument* weight :
         {&a.query_weight, &a.key_weight, &a.value_weight, &a.out_proj_weight}) {
      call.check_like(*weight, {width, width}, dtype);
    }
    for (const Argument* bias : {&a.query_bias, &a.key_bias, &a.value_bias, &a.out_proj_bias}) {
      if (bias->defined()) call.check_like(*bias, {width}, dtype);
    }
    queries = {batch, a.attn_head_num, a.tgt_len, a.attn_dim_per_head};
    keys = {batch, a.attn_head_num, a.src_len, a.attn_dim_per_head};
    scores = {batch, a.attn_head_num, a.tgt_len, a.src_len};
    softmax_dtype = a.softmax_use_float ? at::kFloat : dtype;
    scale = 1 / std::sqrt(static_cast<double>(a.attn_dim_per_head));
  }

  int64_t width;
  c10::SymDimVector queries;
  c10::SymDimVector keys;
  c10::SymDimVector scores;
  at::ScalarType softmax_dtype;
  double scale;
};

}  // namespace

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> multi_head_attention(
    const Call& call, const args::MultiHead& a) {
  const Layer layer(call, a);
  const at::ScalarType dtype = a.query.scalar_type();
  call.check_broadcasts(a.attn_mask, layer.scores);
  const Tensor blank = call.empty(layer.scores, dtype);
  if (a.dropout_mask.defined()) check_bits(call, a.dropout_mask, blank.sym_numel());
  const Tensor bits = call.empty(c10::SymIntArrayRef({(blank.sym_numel() + 7) / 8}), at::kByte);
  if (call.is_meta()) {
    return {call.empty_like(a.query),
            bits,
            call.empty(layer.queries, dtype),
            call.empty(layer.keys, dtype),
            call.empty(layer.keys, dtype),
            call.empty(layer.scores, layer.softmax_dtype),
            blank,
            call.empty_like(a.query)};
  }

  const int64_t heads = a.attn_head_num;
  const Tensor q = split_heads(project(a.query, a.query_weight.t(), a.query_bias).mul_(layer.scale),
                               a.tgt_len, heads);
  const Tensor k = split_heads(project(a.key, a.key_weight.t(), a.key_bias), a.src_len, heads);
  const Tensor v =
      split_heads(project(a.value, a.value_weight.t(), a.value_bias), a.src_len, heads);
  const Tensor softmax = q.matmul(k.mT()).add_(a.attn_mask).softmax(-1, layer.softmax_dtype);
  const double keep = 1 - a.dropout_prob;
  const Tensor flags = a.dropout_mask.defined() && keep < 1
                           ? unpack_bits(call, a.dropout_mask, blank.sizes())
                           : draw_kept(call, blank.sizes(), keep);
  pack_bits(flags, bits);
  const Tensor kept = apply_dropout(call, blank.copy_(softmax), flags, keep);
  const Tensor context = merge_heads(kept.matmul(v));
  const Tensor y = project(context, a.out_proj_weight.t(), a.out_proj_bias);
  return {y, bits, q, k, v, softmax, kept, context};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor>
multi_head_attention_backward(const Call& call, const args::MultiHead& a) {
  const Layer layer(call, a);
  const at::ScalarType dtype = a.query.scalar_type();
  call.check_like(a.query_res, layer.queries, dtype);
  call.check_like(a.key_res, layer.keys, dtype);
  call.check_like(a.value_res, layer.keys, dtype);
  call.check_like(a.attn_scores, layer.scores, layer.softmax_dtype);
  call.check_like(a.attn_res, layer.scores, dtype);
  call.check_like(a.context, a.query);
  call.check_like(a.y_grad, a.query);
  const double keep = 1 - a.dropout_prob;
  if (keep < 1) check_bits(call, a.dropout_mask, a.attn_res.sym_numel());
  if (call.is_meta()) {
    const auto weight = [&] { return call.empty({layer.width, layer.width}, dtype); };
    const auto bias = [&] { return call.empty({1, layer.width}, dtype); };
    const auto like = [&](const Tensor& model) { return call.empty_like(model); };
    return {weight(),      weight(), weight(), weight(), like(a.query), like(a.key),
            like(a.value), bias(),   bias(),   bias(),   bias()};
  }

  const Tensor dcontext = split_heads(a.y_grad.mm(a.out_proj_weight), a.tgt_len, a.attn_head_num);
  Tensor dsoftmax = dcontext.matmul(a.value_res.mT());
  if (keep < 1) {
    const Tensor flags = unpack_bits(call, a.dropout_mask, dsoftmax.sizes());
    dsoftmax = apply_dropout(call, dsoftmax, flags, keep);
  }
  const Tensor dscores = through_softmax(dsoftmax, a.attn_scores);
  const Tensor dq = merge_heads(dscores.matmul(a.key_res)).mul_(layer.scale);
  const Tensor dk = merge_heads(dscores.mT().matmul(a.query_res));
  const Tensor dv = merge_heads(a.attn_res.mT().matmul(dcontext));
  const auto of_bias = [](const Tensor& rows) { return rows.sum(0, /*keepdim=*/true); };
  return {
      dq.t().mm(a.query),    dk.t().mm(a.key),    dv.t().mm(a.value),    a.y_grad.t().mm(a.context),
      dq.mm(a.query_weight), dk.mm(a.key_weight), dv.mm(a.value_weight), of_bias(dq),
      of_bias(dk),           of_bias(dv),         of_bias(a.y_grad)};
}

}  // namespace foothill::ops::attention_layer
