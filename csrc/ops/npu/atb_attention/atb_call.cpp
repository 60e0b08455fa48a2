#include "ops/npu/atb_attention/atb_call.h"

#include <ATen/MemoryOverlap.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/framework/attention/views.h"
#include "runtime/machine.h"
#include "runtime/memory/layout.h"
#include "runtime/plain_tensor.h"

namespace foothill::ops::atb_attention {
namespace {

constexpr int64_t kLongest = std::numeric_limits<int32_t>::max();

}  // namespace

Lengths lengths_of(const Call& call, const Argument& tensor) {
  call.check(tensor.dim() == 1, kOpsParam, tensor.name,
             " must have one length for each sequence, but got shape ", tensor.sizes());
  call.refuse_unless(tensor.is_cpu(), rules::kAtbAttentionDeviceLengths, tensor.name, " on npu");
  return {tensor.name, read_indices(call, tensor, 0, kLongest)};
}

Lengths lengths_of(const Call& call, const Named<c10::SymIntArrayRef>& list) {
  const at::IntArrayRef values = C10_AS_INTARRAYREF_SLOW(list);
  for (const int64_t length : values) {
    call.check(length >= 0 && length <= kLongest, kOpsValue, list.name, " must be from 0 to ",
               kLongest, ", but has ", length);
  }
  return {list.name, values.vec()};
}

// Sizes and dtypes.

AtbCall::AtbCall(const Call& call, const args::Atb& a, Options options)
    : call_(call),
      a_(a),
      value_(options.value_features ? a.key : a.value),
      paged_(a.block_table.defined()) {
  const int64_t heads = attention.heads = a.num_heads;
  const int64_t key_heads = attention.key_heads = a.num_kv_heads == 0 ? heads : a.num_kv_heads;
  call.check(heads > 0, kOpsValue, "the number of query heads must be positive, but got ", heads);
  call.check(key_heads > 0 && heads % key_heads == 0, kOpsParam, "the number of key heads (",
             key_heads, ") must divide that of query heads (", heads, ")");
  call.check_given(value_);
  attention.scale = static_cast<float>(a.scale);
  attention.features = features_of_tokens(a.query, heads);
  if (paged_) {
    call.check(a.block_table.dim() == 2, kOpsParam, a.block_table.name,
               " must have a row for each sequence, but got shape ", a.block_table.sizes());
    call.check(a.key.dim() == 3 || a.key.dim() == 4, kOpsParam, a.key.name,
               " must have 3 or 4 dimensions, but got shape ", a.key.sizes());
    fractal_ = options.fractal.value_or(has_fractal_shape());
    block_size_ = a.key.size(fractal_ ? 2 : 1);
    call.check(block_size_ > 0, kOpsParam, "the blocks of ", a.key.name,
               " must not be empty, but got shape ", a.key.sizes());
  }
  const auto check_keys = [&](const Argument& keys, const Argument& queries, int64_t features) {
    call.check(features_of_keys(keys) == features, kOpsParam, keys.name,
               " must have the head size ", features, " of ", queries.name, ", but got shape ",
               keys.sizes());
  };
  check_keys(a.key, a.query, attention.features);
  const int64_t stored = features_of_keys(value_);
  attention.value_features = options.value_features.value_or(stored);
  call.check(attention.value_features > 0 && attention.value_features <= stored, kOpsValue,
             "the head size of the values must be from 1 to ", stored, ", but got ",
             attention.value_features);
  if (a.query_rope.defined()) {
    attention.rope_features = features_of_tokens(a.query_rope, heads);
    call.check(a.query_rope.size(0) == a.query.size(0), kOpsParam, a.query_rope.name,
               " must have the ", a.query.size(0), " tokens of ", a.query.name, ", but got shape ",
               a.query_rope.sizes());
    check_keys(a.key_rope, a.query_rope, attention.rope_features);
  }
  check_dtypes();
  if (!a.query_rope.defined()) check_limits();
}

int64_t AtbCall::features_of_tokens(const Argument& tensor, int64_t heads) const {
  const bool fits = tensor.dim() == 3 ? tensor.size(1) == heads
                                      : tensor.dim() == 2 && tensor.size(1) % heads == 0;
  call_.check(fits && tensor.size(-1) > 0, kOpsParam, tensor.name, " must have shape [tokens, ",
              heads, ", head size] or [tokens, ", heads, " * head size], but got ", tensor.sizes());
  return tensor.dim() == 3 ? tensor.size(2) : tensor.size(1) / heads;
}

// Of key, or of a tensor that has a row for each of its rows.
int64_t AtbCall::features_of_keys(const Argument& tensor) const {
  const int64_t heads = attention.key_heads;
  if (!paged_) {
    const int64_t features = features_of_tokens(tensor, heads);
    call_.check(tensor.size(0) == a_.key.size(0), kOpsParam, tensor.name, " must have the ",
                a_.key.size(0), " tokens of ", a_.key.name, ", but got shape ", tensor.sizes());
    return features;
  }
  const int64_t blocks = a_.key.size(0);
  if (fractal_) {
    const int64_t width = tensor.scalar_type() == at::kChar ? 2 * kStripWidth : kStripWidth;
    call_.check(
        tensor.dim() == 4 && tensor.size(0) == blocks && tensor.size(1) > 0 &&
            tensor.size(1) % heads == 0 && tensor.size(2) == block_size_ && tensor.size(3) == width,
        kOpsParam, tensor.name, " must have shape [", blocks, ", ", heads, " * head size / ", width,
        ", ", block_size_, ", ", width, "], but got ", tensor.sizes());
    return tensor.size(1) / heads * width;
  }
  const bool fits = tensor.dim() == 4 ? tensor.size(2) == heads
                                      : tensor.dim() == 3 && tensor.size(2) % heads == 0;
  call_.check(
      fits && tensor.size(0) == blocks && tensor.size(1) == block_size_ && tensor.size(-1) > 0,
      kOpsParam, tensor.name, " must have shape [", blocks, ", ", block_size_, ", ", heads,
      ", head size], but got ", tensor.sizes());
  return tensor.dim() == 4 ? tensor.size(3) : tensor.size(2) / heads;
}

// A shape that fits both layouts is in the chip's own.
bool AtbCall::has_fractal_shape() const {
  const Tensor& key = a_.key;
  if (key.dim() != 4) return false;
  const int64_t heads = attention.key_heads;
  const bool is_plain = key.size(2) == heads && key.size(3) == attention.features;
  const bool is_fractal = key.size(3) == kStripWidth && attention.features % kStripWidth == 0 &&
                          key.size(1) / heads == attention.features / kStripWidth;
  return is_plain == is_fractal ? runtime::supports(kFractalCaches) : is_fractal;
}

void AtbCall::check_dtypes() const {
  const Argument& model = a_.query_rope.defined() ? a_.query_rope : a_.query;
  for (const Argument* other : {&a_.query, &a_.key, &value_, &a_.key_rope}) {
    if (!other->defined() || other->scalar_type() == at::kChar) continue;
    call_.refuse_unless(other->scalar_type() == model.scalar_type(), rules::kAtbAttentionOneDtype,
                        other->name, " in ", dtype_name(other->scalar_type()), " and ", model.name,
                        " in ", dtype_name(model.scalar_type()));
  }
}

// Those with rope inputs are other kernels, whose limits are in their entries.
void AtbCall::check_limits() const {
  const int64_t key = attention.features;
  const int64_t value = attention.value_features;
  const int64_t widest = std::max(key, value);
  call_.refuse_unless(widest <= 576, rules::kAtbAttentionHeadSize, widest);
  call_.refuse_unless(key == value && key <= 256 && key % kStripWidth == 0,
                      rules::kAtbAttentionEarlyHeadSize, key, " and ", value);
  if (!paged_) return;
  call_.refuse_unless(block_size_ % 16 == 0 && block_size_ <= (widest > 256 ? 128 : 256),
                      rules::kAtbAttentionBlockSize, block_size_, " with a head size of ", widest);
  call_.refuse_unless(block_size_ <= kBlockArea / widest, rules::kAtbAttentionEarlyBlockArea,
                      block_size_, " and ", widest);
  call_.refuse_unless(!fractal_, rules::kAtbAttentionPlainCache, a_.key.sizes());
  for (const Argument* cache : {&a_.key, &value_}) {
    const bool is_real = !call_.is_meta() && runtime::is_plain(*cache);  // Others have no format.
    const bool tagged = !is_real || runtime::has_private_format(*cache);
    call_.refuse_unless(fractal_ && tagged, rules::kAtbAttentionFractalCache, cache->name,
                        " of shape ", cache->sizes(), tagged ? "" : " in ND");
  }
}

void AtbCall::check_output(const Argument& out) const {
  call_.check(features_of_tokens(out, attention.heads) == attention.value_features, kOpsParam,
              out.name, " must have the values' head size ", attention.value_features,
              ", but got shape ", out.sizes());
  call_.check(out.size(0) >= used_tokens_, kOpsParam, out.name, " must have at least ",
              used_tokens_, " tokens, but got shape ", out.sizes());
  call_.refuse_unless(
      a_.query.scalar_type() == at::kChar || out.scalar_type() == a_.query.scalar_type(),
      rules::kAtbAttentionOneDtype, out.name, " in ", dtype_name(out.scalar_type()), " and ",
      a_.query.name, " in ", dtype_name(a_.query.scalar_type()));
  call_.refuse_unless(out.is_contiguous(), rules::kAtbAttentionStridedOutput, "strides ",
                      out.strides());
}

// Sequences.

void AtbCall::find_sequences(const Lengths& queries, const Lengths& keys) {
  const int64_t batch = std::ssize(keys.values);
  call_.check(std::ssize(queries.values) == batch, kOpsParam, queries.name, " and ", keys.name,
              " must be equally long, but have ", queries.values.size(), " and ", batch, " values");
  call_.refuse_unless(batch <= (paged_ ? 2048 : 2000), rules::kAtbAttentionEarlyBatch, batch);
  kernels::Sequence next;
  attention.sequences.reserve(batch);
  for (int64_t i = 0; i < batch; ++i) {
    next.queries = queries.values[i];
    next.keys = keys.values[i];
    attention.sequences.push_back(next);
    longest_ = {std::max(longest_.queries, next.queries), std::max(longest_.keys, next.keys)};
    next.first_query += next.queries;
    if (!paged_) next.first_key += next.keys;
  }
  used_tokens_ = next.first_query;
  const auto check_total = [&](const Lengths& lengths, int64_t total, const Argument& tensor) {
    call_.check(total <= tensor.size(0), kOpsValue, lengths.name, " needs ", total, " tokens, but ",
                tensor.name, " has ", tensor.size(0));
  };
  check_total(queries, used_tokens_, a_.query);
  if (!paged_) return check_total(keys, next.first_key, a_.key);
  const Argument& table = a_.block_table;
  call_.check(table.size(0) >= batch, kOpsParam, table.name, " must have a row for each of ", batch,
              " sequences, but got shape ", table.sizes());
  attention.pages = checked_pages(call_, {table.name, keep(table.contiguous())}, a_.key.size(0),
                                  block_size_, attention.sequences);
}

void AtbCall::find_decoding_sequences(const Lengths& keys) {
  find_sequences({keys.name, Indices(keys.values.size(), 1)}, keys);
}

void AtbCall::find_packed_sequences(const Argument& lengths) {
  const bool has_two = lengths.dim() == 2 && lengths.size(0) == 2;
  const Lengths queries = lengths_of(call_, has_two ? Argument(lengths.name, lengths[0]) : lengths);
  find_sequences(queries, has_two ? lengths_of(call_, {lengths.name, lengths[1]}) : queries);
}

// The run.

void AtbCall::run_into_new(const Tensor& out, const Tensor& log_sum_exp) {
  if (used_tokens_ < out.size(0)) out.slice(0, used_tokens_).zero_();
  run(out, log_sum_exp);
}

// As [1, heads, tokens, features].
Tensor AtbCall::by_head(const Tensor& tokens, int64_t heads) const {
  const int64_t step = tokens.stride(-1);
  const int64_t features = tokens.dim() == 3 ? tokens.size(2) : tokens.size(1) / heads;
  const int64_t head_stride = tokens.dim() == 3 ? tokens.stride(1) : features * step;
  return tokens.as_strided({1, heads, tokens.size(0), features},
                           {0, head_stride, tokens.stride(0), step});
}

kernels::Cache AtbCall::read_keys(const Tensor& tensor) {
  const int64_t heads = attention.key_heads;
  if (!paged_) return {heads_of(by_head(tensor, heads), read(tensor))};
  const bool is_int8 = tensor.scalar_type() == at::kChar;
  Tensor view = is_int8 && tensor.stride(-1) != 1 ? keep(tensor.contiguous()) : tensor;
  if (fractal_) {
    view = view.unflatten(1, {heads, view.size(1) / heads});
  } else {
    if (view.dim() == 3) view = view.unflatten(2, {heads, view.size(2) / heads});
    view = view.transpose(1, 2).unsqueeze(2);
  }
  return cache_of(view, is_int8 ? std::optional(kernels::Code::kInt8) : std::nullopt);
}

// With int8 inputs, each query head has a scale for its scores and one for its output.
void AtbCall::run(const Tensor& out, const Tensor& log_sum_exp) {
  at::assert_no_internal_overlap(out);
  if (used_tokens_ == 0) return;
  const int64_t heads = attention.heads;
  const bool is_int8 = a_.query.scalar_type() == at::kChar;
  Tensor query = by_head(a_.query, heads);
  if (is_int8) query = query.to(at::kFloat).mul_(a_.score_scale.view({heads, 1, 1}));
  attention.query = heads_of(query, read(query));
  attention.key = read_keys(a_.key);
  attention.value = read_keys(value_);
  if (a_.query_rope.defined()) {
    attention.query_rope = heads_of(by_head(a_.query_rope, heads), read(a_.query_rope));
    attention.key_rope = read_keys(a_.key_rope);
  }

  kernels::SoftmaxWriter save;
  if (log_sum_exp.defined()) {
    save = [this, logs = log_sum_exp.mutable_data_ptr<float>(), strides = log_sum_exp.strides()](
               const kernels::Row& row, kernels::RowSoftmax softmax) {
      const int64_t token = attention.sequences[row.sequence].first_query + row.query;
      logs[token * strides[0] + row.head * strides[1]] = softmax.largest + std::log(softmax.sum);
    };
  }
  const auto is_read_too = [&](const Argument& input) {
    return input.name != a_.out.name && input.is_alias_of(out);
  };
  const bool direct = !is_int8 && std::ranges::none_of(call_.inputs(), is_read_too);
  const Tensor result = by_head(
      direct ? out : call_.empty({used_tokens_, heads, attention.value_features}, at::kFloat),
      heads);
  kernels::attend(attention, heads_of(result, write(result)), save, torch_threads());
  if (is_int8) result.mul_(a_.output_scale.view({heads, 1, 1}));
  if (!direct) by_head(out, heads).narrow(2, 0, used_tokens_).copy_(result);
}

}  // namespace foothill::ops::atb_attention
