#include "ops/framework/sparse/scores.h"

#include <ATen/ops/cat.h>

#include <algorithm>

#include "ops/framework/sparse/tokens.h"

namespace foothill::ops::sparse {

int64_t queries_in_block(int64_t scores_of_each) {
  constexpr int64_t kScoresInBlock = 1 << 20;
  return std::max<int64_t>(1, kScoresInBlock / std::max<int64_t>(scores_of_each, 1));
}

Softmax exponentiate(const Tensor& scores, const Tensor& sinks) {
  Tensor largest = scores.amax(-1, true).clamp_min_(kLowest);
  if (sinks.defined()) largest = largest.maximum(sinks);
  const Tensor sum = scores.sub_(largest).exp_().sum(-1, true);
  if (sinks.defined()) sum.add_(sinks.sub(largest).exp_());
  return {largest, sum};
}

Tensor normalise(const Tensor& values, const Tensor& sum) {
  values.div_(sum.masked_fill(sum.eq(0), 1));
  return values;
}

Tensor to_probabilities(const Tensor& scores, const Softmax& softmax) {
  scores.sub_(softmax.largest).exp_();
  return normalise(scores, softmax.sum);
}

Tensor to_score_gradient(const Tensor& gradient, const Tensor& probabilities, const Tensor& output,
                         const Tensor& grad_output) {
  gradient.sub_(grad_output.mul(output).sum(-1, true)).mul_(probabilities);
  return gradient;
}

TwoTensors highest(const Tensor& scores, int64_t count) {
  const auto [values, places] = scores.sort(/*stable=*/true, -1, /*descending=*/true);
  return {values.slice(-1, 0, count), places.slice(-1, 0, count)};
}

Tensor with_rope(const Tensor& tensor, const Tensor& rope) {
  return (rope.defined() ? at::cat({tensor, rope}, -1) : tensor).to(at::kFloat);
}

void check_ropes(const Call& call, const Tensor& query, const Tensor& key,
                 const Argument& query_rope, const Argument& key_rope) {
  call.check(query_rope.defined() == key_rope.defined(), kOpsParam,
             "query_rope and key_rope must be given together");
  if (!query_rope.defined()) return;
  const c10::SymInt features = query_rope.dim() > 0 ? query_rope.sym_size(-1) : 1;
  call.check(features > 0, kOpsParam, "query_rope must have features, but got shape ",
             query_rope.sym_sizes());
  call.check_like(query_rope, with_last(query, {query.sym_size(-2), features}),
                  query.scalar_type());
  call.check_like(key_rope, with_last(key, {key.sym_size(-2), features}), query.scalar_type());
}

Encoding check_codes(const Call& call, const Argument& codes, std::string_view name,
                     std::optional<int64_t> number) {
  const Encoding encoding = encoding_in(call, codes, name, number);
  call.check(number ? encoding.is(Code::kHiFloat8) : encoding == kInt8 || encoding.is(Code::kE4M3),
             kOpsParam, codes.name, " must be int8 or float8_e4m3fn, or hifloat8 by ", name,
             ", but got ", encoding.name());
  require_encoding(call, encoding);
  return encoding;
}

Tensor filled(const Call& call, c10::SymIntArrayRef sizes, at::ScalarType dtype, double value) {
  const Tensor result = call.empty(sizes, dtype);
  return call.is_meta() ? result : result.fill_(value);
}

Tensor result_like(const Call& call, const Tensor& values, const Tensor& model) {
  const Tensor result = call.empty_like(model);
  return call.is_meta() ? result : result.copy_(values.reshape(model.sizes()));
}

}  // namespace foothill::ops::sparse
