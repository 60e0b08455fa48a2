#include "ops/npu/attention/inference_call.h"

#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/framework/attention/sequences.h"
#include "ops/framework/attention/sparsity.h"
#include "ops/framework/buffers.h"
#include "ops/npu/attention/inference_limits.h"

namespace foothill::ops::attention {

using kernels::Sequence;

InferenceCall::InferenceCall(const Call& call, Family family, const args::Inference& a)
    : call_(call), family_(family), a_(a), shape_(call, a), packed_(shape_.input.packed()) {
  if (call.is_meta() && is_symbolic()) return;
  decoding_ = shape_.is_decoding(family);
  call.check(decoding_ || family != Family::kDecoding, kOpsParam,
             "query must have one token for each sequence, but got ", shape_.q.rows);
  attention_.heads = shape_.q.heads;
  attention_.key_heads = shape_.v.heads;
  attention_.features = shape_.q.features;
  attention_.value_features = shape_.v.features;
  attention_.scale = static_cast<float>(a.scale);
  attention_.packed = packed_;
  check_keys_and_values();
  check_rope();
  check_shared_prefix();
  find_sequences();
  check_pages();
  check_mask();
  if (a.learnable_sink.defined()) call.check_shape(a.learnable_sink, {attention_.heads});
  check_shift();
  check_quantisation();
  check_inference_limits(call, family, a, shape_, attention_);
}

bool InferenceCall::is_symbolic() const {
  const auto has_symbols = [](const Lengths& lengths) {
    return std::ranges::any_of(lengths, &c10::SymInt::is_symbolic);
  };
  return !call_.has_known_sizes() || has_symbols(a_.actual_seq_lengths) ||
         has_symbols(a_.actual_seq_lengths_kv) || has_symbols(a_.actual_shared_prefix_len);
}

void InferenceCall::check_like_query(const Argument& tensor) const {
  call_.check_dtype(tensor, {at::kFloat, at::kHalf, at::kBFloat16});
  refuse_unless_like_query(call_, tensor, a_.query);
}

// Keys and values.

bool InferenceCall::shares_scales() const {
  // npu_incre_flash_attention has no others.
  return family_ == Family::kDecoding || a_.antiquant_scale.defined() ||
         a_.antiquant_offset.defined();
}

InferenceCall::CacheArguments InferenceCall::keys() const {
  const int64_t features = shape_.q.features;
  if (shares_scales()) return {a_.key, a_.antiquant_scale, a_.antiquant_offset, features, 2, 0};
  return {a_.key, a_.key_antiquant_scale, a_.key_antiquant_offset, features, 1, 0};
}

InferenceCall::CacheArguments InferenceCall::values() const {
  const int64_t features = shape_.v.features;
  if (shares_scales()) return {a_.value, a_.antiquant_scale, a_.antiquant_offset, features, 2, 1};
  return {a_.value, a_.value_antiquant_scale, a_.value_antiquant_offset, features, 1, 0};
}

void InferenceCall::check_keys_and_values() const {
  const Extent& v = shape_.v;
  const c10::SymInt& items = shape_.paged ? v.batch : shape_.q.batch;
  call_.check_shape(a_.key, shape_.cache.sizes({items, v.heads, v.rows, shape_.q.features}));
  call_.check_shape(a_.value, shape_.cache.sizes({items, v.heads, v.rows, v.features}));
  const bool key_has_own = a_.key_antiquant_scale.defined() || a_.key_antiquant_offset.defined();
  const bool has_own =
      key_has_own || a_.value_antiquant_scale.defined() || a_.value_antiquant_offset.defined();
  call_.check(!has_own || !shares_scales(), kOpsParam,
              "antiquant_scale and antiquant_offset cannot be given with those of ",
              key_has_own ? "key" : "value", " alone");
  check_cache(keys());
  check_cache(values());
}

void InferenceCall::check_cache(const CacheArguments& cache) const {
  const Argument& tensor = cache.tensor;
  const bool is_int8 = tensor.scalar_type() == at::kChar;
  if (!is_int8 && !cache.scale.defined() && !cache.offset.defined()) {
    return check_like_query(tensor);
  }
  call_.check(family_ != Family::kPrompt, kOpsParam, "an int8 ", tensor.name,
              " needs an int8 query");
  call_.check(cache.scale.defined(), kOpsParam, "an int8 ", tensor.name,
              " or its offset needs a scale, such as ", cache.scale.name);
  call_.check(is_int8, kOpsType, "with ", cache.scale.name, ", ", tensor.name,
              " must be int8, but got ", dtype_name(tensor.scalar_type()));
  check_by_channel(cache.scale, cache);
  if (cache.offset.defined()) check_by_channel(cache.offset, cache);
}

void InferenceCall::check_by_channel(const Argument& tensor, const CacheArguments& cache) const {
  const int64_t heads = shape_.v.heads;
  const int64_t features = cache.features;
  const int64_t copies = cache.copies;
  const bool by_head = tensor.dim() > 0 && tensor.numel() == copies * heads * features &&
                       (tensor.size(-1) == features || tensor.size(-1) == heads * features);
  call_.check((tensor.numel() == copies || by_head) && (copies == 1 || tensor.size(0) == 2),
              kOpsParam, tensor.name, " must have ",
              copies == 2 ? "a first size of 2, and then " : "", "one value, or ", features,
              " for each of ", heads, " heads, but got shape ", tensor.sizes());
  if (family_ != Family::kDecoding || tensor.numel() == 2) return;
  const Layout& layout = shape_.input;
  c10::SymDimVector sizes = layout.sizes({2, heads, 1, features});
  if (layout.name() != "BNSD") sizes.erase(sizes.begin() + 1);
  call_.refuse_unless(tensor.sym_sizes() == c10::SymIntArrayRef(sizes),
                      rules::kDecodingAttentionScaleShape, tensor.sizes(), " in layout ",
                      layout.name());
}

void InferenceCall::check_rope() {
  call_.check(a_.key_rope.defined() == shape_.has_rope, kOpsParam,
              "query_rope and key_rope must be given together");
  if (!shape_.has_rope) return;
  const Extent& q = shape_.q;
  const Extent& v = shape_.v;
  const int64_t features = shape_.input.extent(call_, a_.query_rope, q.heads).features;
  check_like_query(a_.query_rope);
  check_like_query(a_.key_rope);
  call_.check_shape(a_.query_rope, shape_.input.sizes({q.batch, q.heads, q.rows, features}));
  call_.check_shape(a_.key_rope, shape_.cache.sizes({v.batch, v.heads, v.rows, features}));
  attention_.rope_features = features;
}

void InferenceCall::check_shared_prefix() {
  const Argument& key = a_.key_shared_prefix;
  const Argument& value = a_.value_shared_prefix;
  const Lengths& length = a_.actual_shared_prefix_len;
  if (!key.defined() && !value.defined() && length.empty()) return;
  call_.check(key.defined() && value.defined(), kOpsParam,
              "a shared prefix needs both key_shared_prefix and value_shared_prefix");
  call_.check(!shape_.paged && !packed_ && !shape_.has_rope, kOpsParam,
              "key_shared_prefix cannot be used with block_table, rope inputs or packed sequences");
  if (a_.key.scalar_type() == at::kChar || a_.value.scalar_type() == at::kChar) {
    runtime::not_implemented(c10::str("key_shared_prefix of ", call_.op(), " with an int8 cache"));
  }
  const int64_t heads = attention_.key_heads;
  const int64_t rows = concrete(shape_.input.extent(call_, key, heads).rows);
  const auto check = [&](const Argument& prefix, int64_t features) {
    refuse_unless_like_query(call_, prefix, a_.query);
    call_.check_shape(prefix, shape_.input.sizes({1, heads, rows, features}));
  };
  check(key, attention_.features);
  check(value, attention_.value_features);
  attention_.shared_keys = length.empty() ? rows : concrete(length[0]);
  call_.check(length.size() <= 1 && attention_.shared_keys >= 0 && attention_.shared_keys <= rows,
              kOpsValue, length.name, " must be one value from 0 to ", rows, ", but got ", length);
}

// Sequences.

void InferenceCall::find_sequences() {
  const Lengths& query_list = a_.actual_seq_lengths;
  const Lengths& key_list = a_.actual_seq_lengths_kv;
  // The lengths in a paged cache are not totals, so they are counted as in the other layouts.
  call_.check(
      !packed_ || (!query_list.empty() && (shape_.paged || query_list.size() == key_list.size())),
      kOpsParam, "in layout ", shape_.name, ", ", query_list.name, " and ", key_list.name,
      " must be given and equally long, but have ", query_list.size(), " and ", key_list.size(),
      " values");
  call_.check(!shape_.paged || !key_list.empty(), kOpsParam, "block_table needs ", key_list.name);
  batch_ = packed_ ? std::ssize(query_list) : concrete(shape_.q.batch);

  const int64_t query_rows = concrete(shape_.q.rows);
  const int64_t key_rows = concrete(shape_.v.rows);
  const std::vector<int64_t> queries =
      packed_ ? lengths_from_totals(call_, query_list, query_rows)
              : lengths_by_batch(decoding_ ? Lengths() : query_list, query_rows);
  const bool keys_are_packed = packed_ && !shape_.paged;
  const std::vector<int64_t> keys =
      keys_are_packed ? lengths_from_totals(call_, key_list, key_rows)
                      : lengths_by_batch(key_list, shape_.paged ? kUnlimitedTokens : key_rows);
  check_not_negative(call_, query_list);
  check_not_negative(call_, key_list);
  Sequence next;
  attention_.sequences.reserve(batch_);
  for (int64_t i = 0; i < batch_; ++i) {
    next.queries = queries[i];
    next.keys = keys[i];
    attention_.sequences.push_back(next);
    if (packed_) next.first_query += queries[i];
    if (keys_are_packed) next.first_key += keys[i];
  }
  if (!query_list.empty() && !decoding_) {
    place_after_padding(a_.query_padding_size, query_rows, &Sequence::queries,
                        &Sequence::first_query);
  }
  if (!key_list.empty()) {
    place_after_padding(a_.kv_padding_size, key_rows, &Sequence::keys, &Sequence::first_key);
  }
  const Sequence most = longest(attention_.sequences);
  mask_rows_ = packed_ ? most.queries : query_rows;
  mask_columns_ = attention_.shared_keys + (packed_ || shape_.paged ? most.keys : key_rows);
  for (Sequence& sequence : attention_.sequences) sequence.keys += attention_.shared_keys;
}

// Without a list, every sequence is as long as the limit.
std::vector<int64_t> InferenceCall::lengths_by_batch(const Lengths& list, int64_t limit) const {
  const int64_t count = std::ssize(list);
  std::vector<int64_t> lengths(batch_, count == 1 ? concrete(list[0]) : limit);
  if (count > 1) {
    call_.check(count >= batch_, kOpsParam, list.name, " must have one value, or one for each of ",
                batch_, " sequences, but has ", count);
    call_.refuse_unless(count == batch_ || family_ != Family::kDecoding,
                        rules::kDecodingAttentionLengths, count, " for ", batch_);
    std::ranges::transform(list.slice(0, batch_), lengths.begin(), concrete);
  }
  for (const int64_t length : lengths) {
    call_.check(length >= 0 && length <= limit, kOpsValue, list.name, " must be from 0 to ", limit,
                ", but has ", length);
  }
  return lengths;
}

// Each sequence ends `padding` rows before its tensor does. One that does not fit is empty.
void InferenceCall::place_after_padding(const Argument& padding, int64_t rows,
                                        int64_t Sequence::* length, int64_t Sequence::* first) {
  if (!padding.defined()) return;
  call_.check(!shape_.paged && !packed_, kOpsParam, padding.name,
              " cannot be used with block_table or packed sequences");
  call_.check(padding.numel() == 1, kOpsParam, padding.name, " must have one value, but got shape ",
              padding.sizes());
  if (call_.is_meta()) return;
  const int64_t end = rows - std::max<int64_t>(*padding.const_data_ptr<int64_t>(), 0);
  for (Sequence& sequence : attention_.sequences) {
    if (sequence.*length > end) {
      sequence.*length = 0;
    } else {
      sequence.*first = end - sequence.*length;
    }
  }
}

void InferenceCall::check_pages() {
  if (!shape_.paged) return;
  const Argument& table = a_.block_table;
  call_.check(table.dim() == 2 && table.size(0) == batch_, kOpsParam,
              "block_table must have a row for each of ", batch_, " sequences, but got shape ",
              table.sizes());
  call_.check(a_.block_size > 0 && shape_.v.rows == a_.block_size, kOpsParam,
              "block_size must be the ", shape_.v.rows,
              " tokens in a block of the cache, and not 0, but got ", a_.block_size);
  kernels::Pages& pages = attention_.pages;
  pages = {.stride = table.size(1), .size = a_.block_size};
  if (!call_.is_meta()) pages.table = keep(table.contiguous()).const_data_ptr<int32_t>();
  const int64_t blocks = concrete(shape_.v.batch);
  for (int64_t i = 0; i < batch_; ++i) {
    const int64_t keys = attention_.sequences[i].keys;
    const int64_t used = kernels::divide_up(keys, pages.size);
    call_.check(used <= pages.stride, kOpsValue, "the ", keys, " keys of sequence ", i, " need ",
                used, " blocks, but block_table has ", pages.stride, " columns");
    if (call_.is_meta()) continue;
    for (int64_t j = 0; j < used; ++j) {
      const int64_t block = pages.table[i * pages.stride + j];
      call_.check(block >= 0 && block < blocks, kOpsValue, "block_table[", i, ", ", j,
                  "] must be one of the cache's ", blocks, " blocks, but is ", block);
    }
  }
}

// Scores.

int64_t InferenceCall::sparse_mode() const {
  constexpr int64_t kTree = 9;
  constexpr int64_t kPrecise = 10;  // Added to a mode, it asks for what Foothill does anyway.
  const int64_t mode = a_.sparse_mode;
  if (family_ == Family::kPrompt && mode >= kPrecise && mode <= kPrecise + kBandFromBottom) {
    return mode - kPrecise;
  }
  if (family_ == Family::kFused && mode == kTree && shape_.has_rope) {
    runtime::not_implemented(c10::str("sparse_mode 9, the tree mask, of ", call_.op()));
  }
  call_.check(mode >= 0 && mode <= kBandFromBottom, kOpsParam,
              "sparse_mode must be from 0 to 4, but got ", mode);
  return mode;
}

void InferenceCall::check_mask() {
  const Argument& mask = a_.atten_mask;
  const Sparsity sparsity(sparse_mode(), a_.pre_tokens, a_.next_tokens);
  // Never so in npu_incre_flash_attention, whose absent pre_tokens and next_tokens read as 0.
  const bool heeds_mode = !decoding_ || shape_.has_rope;
  if (heeds_mode && sparsity.has_compressed_mask()) {
    call_.refuse_unless(mask.defined(), rules::kInferenceAttentionNeedsMask, "None in sparse_mode ",
                        sparsity.mode);
    if (mask.defined()) check_compressed_mask(call_, mask, sparsity.mode);
  } else if (!mask.defined() || (sparsity.has_compressed_mask() && has_compressed_shape(mask))) {
    return;
  } else {
    check_full_mask();
    has_full_mask_ = true;
  }
  if (!heeds_mode) return;
  sparsity.check_counts(call_);
  for (Sequence& sequence : attention_.sequences) sequence.band = sparsity.band(sequence, 0, 1);
}

void InferenceCall::check_full_mask() const {
  const Argument& mask = a_.atten_mask;
  const bool by_batch = mask.dim() > 2 || decoding_;
  const bool fits = mask.dim() >= 2 && mask.dim() <= 4 &&
                    (!by_batch || mask.size(0) == 1 || mask.size(0) == batch_) &&
                    (mask.dim() < 4 || mask.size(1) == 1) &&
                    ((decoding_ && mask.dim() == 2) || mask.size(-2) >= mask_rows_);
  call_.check(fits, kOpsParam, "atten_mask must have shape ", decoding_ ? "[B, Skv]" : "[Sq, Skv]",
              ", [B or 1, Sq, Skv] or [B or 1, 1, Sq, Skv], where B is ", batch_, " and Sq is ",
              mask_rows_, ", but got ", mask.sizes());
  if (!packed_ && (!decoding_ || mask.dim() > 2)) {
    call_.refuse_unless(mask.size(-2) <= kernels::divide_up(mask_rows_, 32) * 32,
                        rules::kInferenceAttentionMaskRows, mask.sizes(), " for ", mask_rows_,
                        " queries");
  }
  check_key_axis(mask);
  if (family_ != Family::kFused) return;
  const bool has_rank = mask.dim() == 2 ? shape_.takes_mask_of_two_dims()
                                        : mask.dim() == 4 || decoding_ || mask.size(0) == 1;
  call_.refuse_unless(has_rank, rules::kFusedAttentionMaskRank, mask.sizes(), " in layout ",
                      shape_.name);
  if (!shape_.paged || !decoding_ || mask.size(0) != 1) return;
  call_.refuse_unless(mask.dim() > 2, rules::kFusedAttentionPagedMaskRank, mask.sizes());
  if (mask.dim() == 4 && mask_columns_ > 512) call_.record(rules::kFusedAttentionPagedMaskLost);
}

void InferenceCall::check_key_axis(const Argument& tensor) const {
  const int64_t columns = tensor.size(-1);
  call_.check(columns >= mask_columns_, kOpsParam, tensor.name, " must cover ", mask_columns_,
              " keys, but got shape ", tensor.sizes());
  const int64_t span = attention_.pages.stride * attention_.pages.size;
  call_.refuse_unless(family_ != Family::kFused || columns >= span, rules::kFusedAttentionMaskSpan,
                      tensor.name, " of shape ", tensor.sizes(), " for ", span, " keys");
}

void InferenceCall::check_shift() const {
  const Argument& shift = a_.pse_shift;
  if (!shift.defined()) return;
  refuse_unless_like_query(call_, shift, a_.query);
  call_.check(shift.dim() == 4 && (shift.size(0) == 1 || shift.size(0) == batch_) &&
                  shift.size(1) == attention_.heads && shift.size(2) >= mask_rows_,
              kOpsParam, "pse_shift must have shape [", batch_, " or 1, ", attention_.heads,
              ", at least ", mask_rows_, ", at least ", mask_columns_, "], but got ",
              shift.sizes());
  check_key_axis(shift);
  call_.refuse_unless(!decoding_ || attention_.features % 16 == 0,
                      rules::kInferenceAttentionShiftHeadSize, attention_.features);
}

void InferenceCall::check_quantisation() const {
  call_.check(a_.quant_scale2.defined() || !a_.quant_offset2.defined(), kOpsParam,
              a_.quant_offset2.name, " needs ", a_.quant_scale2.name);
  const int64_t channels = attention_.heads * attention_.value_features;
  for (const Argument* tensor : {&a_.quant_scale2, &a_.quant_offset2}) {
    if (!tensor->defined()) continue;
    call_.check(tensor->numel() == 1 || tensor->numel() == channels, kOpsParam, tensor->name,
                " must have 1 or ", channels, " values, but got shape ", tensor->sizes());
  }
}

// The run.

void InferenceCall::run(const Tensor& output, const Tensor& log_sum_exp) {
  read_tensors();
  const bool quantises = a_.quant_scale2.defined();
  const Tensor floats = quantises ? call_.empty(output.sizes(), at::kFloat) : output;
  int64_t queries = 0;
  for (const Sequence& sequence : attention_.sequences) queries += sequence.queries;
  if (shape_.q.batch * shape_.q.rows != queries) {
    floats.zero_();
    if (shape_.has_log_sum_exp) log_sum_exp.fill_(-std::numeric_limits<float>::infinity());
  }

  kernels::SoftmaxWriter save;
  if (shape_.has_log_sum_exp) {
    save = [this, logs = shape_.log_layout().write_heads(log_sum_exp, 1)](
               const kernels::Row& row, kernels::RowSoftmax softmax) {
      const int64_t query = attention_.sequences[row.sequence].first_query + row.query;
      *logs.from(row.sequence, row.head, query).data.as<float>() =
          softmax.largest + std::log(softmax.sum);
    };
  }
  kernels::attend(attention_, shape_.output.write_heads(floats, shape_.v.features), save,
                  torch_threads());
  if (quantises) quantise(floats, output);
}

void InferenceCall::read_tensors() {
  const Layout& input = shape_.input;
  attention_.query = input.read_heads(a_.query, attention_.features);
  attention_.key = read_cache(keys());
  attention_.value = read_cache(values());
  if (shape_.has_rope) {
    attention_.query_rope = input.read_heads(a_.query_rope, attention_.rope_features);
    attention_.key_rope.floats = shape_.cache.read_heads(a_.key_rope, attention_.rope_features);
  }
  if (a_.key_shared_prefix.defined()) {
    attention_.key.shared = input.read_heads(a_.key_shared_prefix, attention_.features);
    attention_.value.shared = input.read_heads(a_.value_shared_prefix, attention_.value_features);
  }
  if (has_full_mask_) {
    const Tensor flags = keep(with_dense_rows(a_.atten_mask));
    attention_.excluded =
        (flags.dim() == 2 && decoding_ ? Layout("BD") : mask_layout(flags)).read_bytes(flags, 0);
  }
  if (a_.pse_shift.defined()) attention_.bias = {Layout("BNSD").read_heads(a_.pse_shift, 0)};
  if (a_.learnable_sink.defined()) {
    attention_.sinks = keep(a_.learnable_sink.to(at::kFloat).contiguous()).const_data_ptr<float>();
  }
}

kernels::Cache InferenceCall::read_cache(const CacheArguments& cache) {
  if (!cache.scale.defined()) return {shape_.cache.read_heads(cache.tensor, cache.features)};
  const int64_t channels = attention_.key_heads * cache.features;
  const auto by_channel = [&](const Tensor& tensor) {
    const Tensor copies = tensor.to(at::kFloat).reshape({cache.copies, -1});
    return copies.expand({cache.copies, channels}).contiguous();
  };
  const Tensor scales = keep(by_channel(cache.scale));
  const Tensor offsets =
      keep(cache.offset.defined() ? by_channel(cache.offset) : at::zeros_like(scales));
  const auto own_copy = [&](const Tensor& copies) -> kernels::InputHeads {
    return {{read(copies) + cache.copy * channels}, cache.features};
  };
  return {.codes = shape_.cache.read_bytes(keep(with_dense_rows(cache.tensor)), cache.features),
          .scaling = {own_copy(scales), own_copy(offsets)}};
}

// round(floats * scale + offset), with one value or one for each feature of each head.
void InferenceCall::quantise(const Tensor& floats, const Tensor& output) const {
  const auto aligned = [&](const Tensor& tensor) {
    if (tensor.numel() == 1) return tensor.reshape({1});
    return tensor.reshape_symint(
        shape_.output.sizes({1, attention_.heads, 1, attention_.value_features}));
  };
  floats.mul_(aligned(a_.quant_scale2));
  if (a_.quant_offset2.defined()) floats.add_(aligned(a_.quant_offset2));
  output.copy_(floats.round_().clamp_(-128, 127));
}

}  // namespace foothill::ops::attention
