#include "ops/npu/attention/inference_call.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/framework/attention/sequences.h"
#include "ops/framework/attention/sparsity.h"
#include "ops/framework/attention/views.h"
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
  check_cache(a.key, encoding_of_cache(call, a.key, "key_dtype", a.key_dtype), shape_.q.features);
  check_cache(a.value, shape_.value, shape_.v.features);
  check_rope();
  check_shared_prefix();
  find_sequences();
  check_pages();
  check_mask();
  if (a.learnable_sink.defined()) call.check_shape(a.learnable_sink, {attention_.heads});
  check_shift();
  codes_.check();
  check_inference_limits(call, family, a, shape_, attention_);
}

bool InferenceCall::is_symbolic() const {
  const auto has_symbols = [](const Lengths& lengths) {
    return std::ranges::any_of(lengths, &c10::SymInt::is_symbolic);
  };
  return !call_.has_known_sizes() || has_symbols(a_.actual_seq_lengths) ||
         has_symbols(a_.actual_seq_lengths_kv) || has_symbols(a_.actual_shared_prefix_len);
}

// Keys and values.

void InferenceCall::check_cache(const Argument& tensor, const Encoding& encoding,
                                int64_t features) const {
  const Extent& v = shape_.v;
  const int64_t packing = encoding.values_per_element();
  if (shape_.fractal) {
    const Extent own = shape_.cache_extent(call_, tensor, v.heads, encoding);
    return call_.check(own.batch == v.batch && own.rows == v.rows && own.features == features,
                       kOpsParam, tensor.name, " must have ", v.batch, " blocks of ", v.rows,
                       " tokens with a head size of ", features, ", but got shape ",
                       tensor.sizes());
  }
  call_.check(features % packing == 0, kOpsParam, "in ", encoding.name(), ", the head size of ",
              tensor.name, " must be a multiple of ", packing, ", but is ", features);
  const c10::SymInt& items = shape_.paged ? v.batch : shape_.q.batch;
  call_.check_shape(tensor, shape_.cache.sizes({items, v.heads, v.rows, features / packing}));
}

void InferenceCall::check_rope() {
  call_.check(a_.key_rope.defined() == shape_.has_rope, kOpsParam,
              "query_rope and key_rope must be given together");
  if (!shape_.has_rope) return;
  const Extent& q = shape_.q;
  const int64_t features = shape_.input.extent(call_, a_.query_rope, q.heads).features;
  const auto check_label = [&](const Argument& tensor, std::optional<int64_t> label) {
    const Encoding encoding = encoding_in(call_, tensor, "the dtype of a rope input", label);
    call_.check_dtype(tensor, {encoding.storage});
  };
  check_label(a_.query_rope, a_.query_rope_dtype);
  check_label(a_.key_rope, a_.key_rope_dtype);
  call_.check_shape(a_.query_rope, shape_.input.sizes({q.batch, q.heads, q.rows, features}));
  check_cache(a_.key_rope, encoding_of(at::kFloat), features);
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
  const int64_t heads = attention_.key_heads;
  const int64_t rows = concrete(shape_.input.extent(call_, key, heads).rows);
  const auto check = [&](const Argument& prefix, const Argument& cache) {
    const int64_t stored = shape_.input.extent(call_, cache, heads).features;
    call_.check_shape(prefix, shape_.input.sizes({1, heads, rows, stored}));
  };
  check(key, a_.key);
  check(value, a_.value);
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
  const Tensor rows = call_.is_meta() ? Tensor(table) : keep(table.contiguous());
  attention_.pages = checked_pages(call_, {table.name, rows}, concrete(shape_.v.batch),
                                   a_.block_size, attention_.sequences);
}

// Scores.

int64_t InferenceCall::sparse_mode() const {
  constexpr int64_t kPrecise = 10;  // Added to a mode, it asks for what Foothill does anyway.
  const int64_t mode = a_.sparse_mode;
  if (family_ == Family::kPrompt && mode >= kPrecise && mode <= kPrecise + kBandFromBottom) {
    return mode - kPrecise;
  }
  call_.check(mode >= 0 && mode <= kBandFromBottom, kOpsParam,
              "sparse_mode must be from 0 to 4, but got ", mode);
  return mode;
}

void InferenceCall::check_mask() {
  constexpr int64_t kTree = 9;
  has_tree_mask_ = family_ == Family::kFused && a_.sparse_mode == kTree;
  if (has_tree_mask_) return check_tree_mask();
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

// Speculative decoding's: it says which of a sequence's last keys, its drafts, each draft sees.
void InferenceCall::check_tree_mask() const {
  call_.check(!a_.key_shared_prefix.defined() && !a_.query_padding_size.defined() &&
                  !a_.kv_padding_size.defined(),
              kOpsParam, "sparse_mode 9 cannot be used with padding sizes or a shared prefix");
  int64_t flags = 0;
  for (const Sequence& sequence : attention_.sequences) {
    call_.check(sequence.queries <= std::min(sequence.keys, kUnlimitedTokens), kOpsValue,
                "sparse_mode 9 needs a key for each query, but got ", sequence.keys, " for ",
                sequence.queries);
    flags += sequence.queries * sequence.queries;
  }
  call_.check_shape(a_.atten_mask, packed_ ? c10::SymDimVector{flags}
                                           : c10::SymDimVector{batch_, mask_rows_, mask_rows_});
  const bool is_listed = shape_.has_rope || (shape_.fractal && shape_.value == kInt8);
  call_.refuse_unless(is_listed && !a_.quant_scale2.defined(), rules::kFusedAttentionTreeMask);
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
  call_.check(shift.dim() == 4 && (shift.size(0) == 1 || shift.size(0) == batch_) &&
                  shift.size(1) == attention_.heads && shift.size(2) >= mask_rows_,
              kOpsParam, "pse_shift must have shape [", batch_, " or 1, ", attention_.heads,
              ", at least ", mask_rows_, ", at least ", mask_columns_, "], but got ",
              shift.sizes());
  check_key_axis(shift);
  call_.refuse_unless(!decoding_ || attention_.features % 16 == 0,
                      rules::kInferenceAttentionShiftHeadSize, attention_.features);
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
  if (quantises) codes_.quantise(floats, output);
}

void InferenceCall::read_tensors() {
  codes_.read_inputs();
  if (has_tree_mask_) attention_.excluded = Layout("BSD").read_bytes(keep(expand_tree_mask()), 0);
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

// As [B, queries, keys]. Drafts are few, so that is about as large as one query's scores.
Tensor InferenceCall::expand_tree_mask() const {
  const Tensor& mask = a_.atten_mask;
  Tensor flags = call_.empty({batch_, mask_rows_, mask_columns_}, mask.scalar_type()).zero_();
  for (int64_t i = 0, first = 0; i < batch_; ++i) {
    const int64_t drafts = attention_.sequences[i].queries;
    const Tensor own = packed_ ? mask.narrow(0, first, drafts * drafts).reshape({drafts, drafts})
                               : mask[i].narrow(0, 0, drafts).narrow(1, 0, drafts);
    flags[i]
        .narrow(0, 0, drafts)
        .narrow(1, attention_.sequences[i].keys - drafts, drafts)
        .copy_(own);
    first += drafts * drafts;
  }
  return flags;
}

}  // namespace foothill::ops::attention
