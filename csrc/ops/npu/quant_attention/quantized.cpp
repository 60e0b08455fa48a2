// Attention for training in 8-bit floats. Each input has a scale for each block of rows of each
// head, and the probabilities and their gradient are rounded to 8 bits before they are multiplied.
#include <algorithm>

#include "ops/framework/block_scales.h"
#include "ops/framework/quantizers.h"
#include "ops/framework/sparse/scores.h"
#include "ops/framework/sparse/tokens.h"
#include "ops/npu/quant_attention/operators.h"

namespace foothill::ops::quant_attention {
namespace {

// Rows with one scale.
constexpr int64_t kQueryBlock = 128;
constexpr int64_t kKeyBlock = 256;
constexpr int64_t kValueBlock = 512;
constexpr int64_t kBackwardBlock = 512;

class QuantizedCall {
 public:
  QuantizedCall(const Call& call, const args::QuantFusionAttention& a)
      : call_(call), a_(a), encoding_(encoding_in(call, a.query, "query_dtype", a.query_dtype)) {
    call.check(encoding_.is_float8(), kOpsParam,
               "query must be in 8-bit floats, as by query_dtype=hifloat8, but got ",
               encoding_.name());
    require_encoding(call, encoding_);
    const Tensor query = sparse::by_token(call, a.query, a.input_layout);
    const Tensor key = sparse::by_token(call, a.key, a.input_layout);
    group = sparse::check_group(call, query, key);
    call.check(query.sym_size(2) == a.head_num, kOpsParam, "head_num is ", a.head_num,
               ", but query has ", query.sym_size(2), " heads");
    call.check(key.sym_size(0) == query.sym_size(0) && key.sym_size(1) > 0, kOpsParam,
               "key must have the batch of query and a token, but got shape ", a.key.sym_sizes());
    call.check_dtype(a.key, {a.query.scalar_type()});
    call.check_like(a.value, a.key);
    statistics = {query.sym_size(0), a.head_num, query.sym_size(1), 1};
    for (const Argument* factor : {&a.p_scale, &a.ds_scale}) {
      if (factor->defined()) call.check_shape(*factor, {1});
    }
  }

  void check_scales(const Tensor& codes, const Argument& scales, int64_t block) const {
    const Tensor view = sparse::by_token(codes, a_.input_layout);
    call_.check_shape(
        scales, {view.sym_size(0), view.sym_size(2), (view.sym_size(1) + block - 1) / block, 1});
  }

  // [rows, features] of one head.
  Tensor head_of(const Tensor& tensor, int64_t item, int64_t head) const {
    return sparse::by_token(tensor, a_.input_layout)[item].select(1, head);
  }
  Tensor values(const Tensor& codes, const Tensor& scales, int64_t block, int64_t item,
                int64_t head) const {
    const Tensor rows = decoded(call_, head_of(codes, item, head), encoding_);
    return rows.mul_(spread(scales[item][head], 0, block, rows.size(0)));
  }

  // What is left of values that are multiplied by `factor` and kept in 8 bits.
  Tensor rounded(const Tensor& values, const Tensor& factor) const {
    const Tensor scaled = factor.defined() ? values.mul(factor) : values;
    const Tensor kept = decoded(call_, encoded(call_, scaled, encoding_), encoding_);
    return factor.defined() ? kept.div_(factor) : kept;
  }

  int64_t group;
  c10::SymDimVector statistics;

 private:
  const Call& call_;
  const args::QuantFusionAttention& a_;
  const Encoding encoding_;
};

}  // namespace

// The last result, the count of scores, is set here because only a front can leave it symbolic.
Stack quant_fusion_attention_front(const Call& /*call*/, const args::QuantFusionAttention& a,
                                   const Next& next) {
  Stack results = next.proceed();
  results.back() =
      results[1].toTensor().sym_numel() * a.key.sym_size(a.input_layout == "BSND" ? 1 : 2);
  return results;
}

std::tuple<Tensor, Tensor, Tensor, Tensor, int64_t, int64_t, int64_t> quant_fusion_attention(
    const Call& call, const args::QuantFusionAttention& a) {
  const QuantizedCall c(call, a);
  c.check_scales(a.query, a.d_scale_q, kQueryBlock);
  c.check_scales(a.key, a.d_scale_k, kKeyBlock);
  c.check_scales(a.value, a.d_scale_v, kValueBlock);
  const Tensor output = call.empty(a.query.sym_sizes(), at::kBFloat16);
  const Tensor largest = call.empty(c.statistics, at::kFloat);
  const Tensor sum = call.empty(c.statistics, at::kFloat);
  const int64_t items = call.is_meta() ? 0 : a.query.size(0);
  for (int64_t item = 0; item < items; ++item) {
    for (int64_t head = 0; head < a.head_num; ++head) {
      const Tensor q = c.values(a.query, a.d_scale_q, kQueryBlock, item, head);
      const Tensor k = c.values(a.key, a.d_scale_k, kKeyBlock, item, head / c.group);
      const Tensor v = c.values(a.value, a.d_scale_v, kValueBlock, item, head / c.group);
      const int64_t step = sparse::queries_in_block(k.size(0));
      for (int64_t first = 0; first < q.size(0); first += step) {
        const auto rows = [&](const Tensor& all) { return all.slice(0, first, first + step); };
        const Tensor scores = rows(q).mm(k.t()).mul_(a.scale);
        const sparse::Softmax softmax = sparse::exponentiate(scores);
        rows(c.head_of(output, item, head))
            .copy_(c.rounded(scores, a.p_scale).mm(v).div_(softmax.sum));
        rows(largest[item][head]).copy_(softmax.largest);
        rows(sum[item][head]).copy_(softmax.sum);
      }
    }
  }
  return {output, largest, sum, call.empty({0}, at::kBFloat16), 0, 0, 0};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> quant_fusion_attention_backward(
    const Call& call, const args::QuantFusionAttention& a) {
  const QuantizedCall c(call, a);
  call.check_like(a.dy, a.query);
  c.check_scales(a.query, a.d_scale_q, kBackwardBlock);
  c.check_scales(a.key, a.d_scale_k, kBackwardBlock);
  c.check_scales(a.value, a.d_scale_v, kBackwardBlock);
  c.check_scales(a.dy, a.d_scale_dy, kBackwardBlock);
  call.check_shape(a.attention_in, a.query.sym_sizes());
  call.check_shape(a.softmax_max, c.statistics);
  call.check_shape(a.softmax_sum, c.statistics);
  const Tensor dq = call.empty(a.query.sym_sizes(), at::kBFloat16);
  const Tensor dk = sparse::filled(call, a.key.sym_sizes(), at::kFloat);
  const Tensor dv = sparse::filled(call, a.key.sym_sizes(), at::kFloat);
  const int64_t items = call.is_meta() ? 0 : a.query.size(0);
  for (int64_t item = 0; item < items; ++item) {
    for (int64_t head = 0; head < a.head_num; ++head) {
      const Tensor q = c.values(a.query, a.d_scale_q, kBackwardBlock, item, head);
      const Tensor dy = c.values(a.dy, a.d_scale_dy, kBackwardBlock, item, head);
      const Tensor k = c.values(a.key, a.d_scale_k, kBackwardBlock, item, head / c.group);
      const Tensor v = c.values(a.value, a.d_scale_v, kBackwardBlock, item, head / c.group);
      const int64_t step = sparse::queries_in_block(k.size(0));
      for (int64_t first = 0; first < q.size(0); first += step) {
        const auto rows = [&](const Tensor& all) { return all.slice(0, first, first + step); };
        const Tensor p = sparse::to_probabilities(
            rows(q).mm(k.t()).mul_(a.scale),
            {rows(a.softmax_max[item][head]), rows(a.softmax_sum[item][head])});
        const Tensor output = rows(c.head_of(a.attention_in, item, head));
        const Tensor ds =
            c.rounded(sparse::to_score_gradient(rows(dy).mm(v.t()), p, output, rows(dy)),
                      a.ds_scale)
                .mul_(a.scale);
        rows(c.head_of(dq, item, head)).copy_(ds.mm(k));
        c.head_of(dk, item, head / c.group).add_(ds.t().mm(rows(q)));
        c.head_of(dv, item, head / c.group).add_(c.rounded(p, a.p_scale).t().mm(rows(dy)));
      }
    }
  }
  return {dq,       dk.to(at::kBFloat16),       dv.to(at::kBFloat16), Tensor(), Tensor(),
          Tensor(), call.empty({0}, at::kFloat)};
}

}  // namespace foothill::ops::quant_attention
