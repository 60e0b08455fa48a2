#include "ops/npu/attention/inference_call.h"

#include <ATen/ops/zeros_like.h>

#include <cmath>
#include <limits>

#include "chips/fused_capabilities.h"
#include "ops/npu/attention/inference_limits.h"

namespace foothill::ops::attention {

using kernels::Sequence;

InferenceCall::InferenceCall(const Call& call, Family family, const NamedArguments& in,
                             const InferenceShape& shape)
    : call_(call),
      family_(family),
      in_(in),
      shape_(shape),
      query_(in.required("query")),
      packed_(shape.input.packed()),
      decoding_(shape.is_decoding(family)),
      sparsity_(in.get<int64_t>({"sparse_mode"}), in.get<int64_t>({"pre_tokens"}, kUnlimitedTokens),
                in.get<int64_t>({"next_tokens"}, kUnlimitedTokens)) {
  call.check(decoding_ || family != Family::kDecoding, kOpsParam,
             "query must have one token for each sequence, but got ", shape.q.rows);
  attention_.heads = shape.q.heads;
  attention_.key_heads = shape.v.heads;
  attention_.features = shape.q.features;
  attention_.value_features = shape.v.features;
  attention_.query = shape.input.read_heads(query_, shape.q.features);
  attention_.scale = static_cast<float>(in.get<double>({"scale", "scale_value", "softmax_scale"}));
  attention_.packed = packed_;
  read_keys_and_values();
  read_rope();
  read_shared_prefix();
  read_sequences();
  read_pages();
  read_mask();
  read_shift_and_sinks();
  read_quantisation();
  InferenceLimits(call, family, in, shape, attention_).check();
}

void InferenceCall::run(const Tensor& output, const Tensor& log_sum_exp) const {
  const bool quantises = quantisation_.scale.defined();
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
  if (!quantises) return;
  floats.mul_(quantisation_.scale).add_(quantisation_.offset);
  output.copy_(floats.round_().clamp_(-128, 127));
}

// Keys and values.

void InferenceCall::read_keys_and_values() {
  const Extent& v = shape_.v;
  const c10::SymInt& items = shape_.paged ? v.batch : shape_.q.batch;
  check_shape(call_, "key", in_.required("key"),
              shape_.cache.sizes({items, v.heads, v.rows, shape_.q.features}));
  check_shape(call_, "value", in_.required("value"),
              shape_.cache.sizes({items, v.heads, v.rows, v.features}));
  attention_.key =
      read_cache("key", shape_.q.features, {"key_antiquant_scale", "dequant_scale_key"},
                 {"key_antiquant_offset", "dequant_offset_key"});
  attention_.value =
      read_cache("value", v.features, {"value_antiquant_scale", "dequant_scale_value"},
                 {"value_antiquant_offset", "dequant_offset_value"});
}

// int8 has scales of its own, or half of those that key and value share.
kernels::Cache InferenceCall::read_cache(std::string_view name, int64_t features, Names own_scale,
                                         Names own_offset) {
  const Tensor& tensor = in_.required(name);
  const bool shared =
      given(in_.tensor({"antiquant_scale"})) || given(in_.tensor({"antiquant_offset"}));
  call_.check(!shared || !(given(in_.tensor(own_scale)) || given(in_.tensor(own_offset))),
              kOpsParam, "antiquant_scale and antiquant_offset cannot be given with those of ",
              name, " alone");
  const Argument scale = shared ? in_.tensor({"antiquant_scale"}) : in_.tensor(own_scale);
  const Argument offset = shared ? in_.tensor({"antiquant_offset"}) : in_.tensor(own_offset);
  if (!given(scale) && !given(offset) && tensor.scalar_type() != at::kChar) {
    check_like_query(call_, {name, tensor}, query_);
    return {shape_.cache.read_heads(tensor, features)};
  }
  call_.check(given(scale), kOpsParam, "an int8 ", name, " or its offset needs a scale, such as ",
              scale.name);
  call_.check(tensor.scalar_type() == at::kChar, kOpsType, "with ", scale.name, ", ", name,
              " must be int8, but got ", dtype_name(tensor.scalar_type()));
  const int64_t copies = shared ? 2 : 1;
  const Tensor scales = keep(by_channel(scale, copies, features));
  const Tensor offsets =
      keep(given(offset) ? by_channel(offset, copies, features) : at::zeros_like(scales));
  const int64_t first = shared && name == "value" ? scales.numel() / 2 : 0;
  return {.codes = shape_.cache.read_bytes(keep(with_dense_rows(tensor)), features),
          .scales = scales.const_data_ptr<float>() + first,
          .offsets = offsets.const_data_ptr<float>() + first};
}

// As float32 [copies, key heads * features].
Tensor InferenceCall::by_channel(const Argument& argument, int64_t copies, int64_t features) const {
  const auto& [name, tensor] = argument;
  const int64_t heads = shape_.v.heads;
  call_.check_dtype(name, *tensor, {at::kFloat, at::kHalf, at::kBFloat16});
  const bool by_head = tensor->dim() > 0 && tensor->numel() == copies * heads * features &&
                       (tensor->size(-1) == features || tensor->size(-1) == heads * features);
  call_.check((tensor->numel() == copies || by_head) && (copies == 1 || tensor->size(0) == 2),
              kOpsParam, name, " must have ", copies == 2 ? "a first size of 2, and then " : "",
              "one value, or ", features, " for each of ", heads, " heads, but got shape ",
              tensor->sizes());
  if (copies == 2 && tensor->numel() > 2 && !packed_) {
    const Layout& layout = shape_.input;
    c10::SymDimVector sizes = layout.sizes({2, heads, 1, features});
    if (layout.name() != "BNSD") sizes.erase(sizes.begin() + 1);
    call_.refuse_unless(tensor->sym_sizes() == c10::SymIntArrayRef(sizes), kOpsParam, name,
                        " must have shape ", c10::SymIntArrayRef(sizes), " in layout ",
                        layout.name(), ", but got ", tensor->sizes());
  }
  return tensor->to(at::kFloat)
      .reshape({copies, -1})
      .expand({copies, heads * features})
      .contiguous();
}

void InferenceCall::read_rope() {
  const Argument key_rope = in_.tensor({"key_rope"});
  call_.check(given(key_rope) == shape_.has_rope, kOpsParam,
              "query_rope and key_rope must be given together");
  if (!shape_.has_rope) return;
  const Argument query_rope = in_.tensor({"query_rope"});
  const auto& [q, v] = std::tie(shape_.q, shape_.v);
  const int64_t features =
      shape_.input.extent(call_, "query_rope", *query_rope.tensor, q.heads).features;
  check_like_query(call_, query_rope, query_);
  check_like_query(call_, key_rope, query_);
  check_shape(call_, "query_rope", *query_rope.tensor,
              shape_.input.sizes({q.batch, q.heads, q.rows, features}));
  check_shape(call_, "key_rope", *key_rope.tensor,
              shape_.cache.sizes({v.batch, v.heads, v.rows, features}));
  attention_.rope_features = features;
  attention_.query_rope = shape_.input.read_heads(*query_rope.tensor, features);
  attention_.key_rope = shape_.cache.read_heads(*key_rope.tensor, features);
}

void InferenceCall::read_shared_prefix() {
  const Argument key = in_.tensor({"key_shared_prefix"});
  const Argument value = in_.tensor({"value_shared_prefix"});
  const IntegerList length = in_.list({"actual_shared_prefix_len"});
  if (!given(key) && !given(value) && !length) return;
  call_.check(given(key) && given(value), kOpsParam,
              "a shared prefix needs both key_shared_prefix and value_shared_prefix");
  call_.check(!shape_.paged && !packed_ && !shape_.has_rope, kOpsParam,
              "key_shared_prefix cannot be used with block_table, rope inputs or packed sequences");
  if (attention_.key.codes || attention_.value.codes) {
    runtime::not_implemented(c10::str("key_shared_prefix of ", call_.op(), " with an int8 cache"));
  }
  const Layout& layout = shape_.input;
  const int64_t heads = attention_.key_heads;
  const int64_t rows = concrete(layout.extent(call_, key.name, *key.tensor, heads).rows);
  const auto read = [&](const Argument& prefix, int64_t features) {
    check_like_query(call_, prefix, query_);
    check_shape(call_, prefix.name, *prefix.tensor, layout.sizes({1, heads, rows, features}));
    return layout.read_heads(*prefix.tensor, features);
  };
  attention_.key.shared = read(key, attention_.features);
  attention_.value.shared = read(value, attention_.value_features);
  attention_.shared_keys = length ? length.values[0] : rows;
  call_.check(
      length.values.size() <= 1 && attention_.shared_keys >= 0 && attention_.shared_keys <= rows,
      kOpsValue, length.name, " must be one value from 0 to ", rows, ", but got ",
      at::IntArrayRef(length.values));
}

// Sequences.

void InferenceCall::read_sequences() {
  const IntegerList query_list = in_.list({"actual_seq_lengths", "actual_seq_qlen"});
  const IntegerList key_list = family_ == Family::kDecoding
                                   ? query_list
                                   : in_.list({"actual_seq_lengths_kv", "actual_seq_kvlen"});
  call_.check(!packed_ || (query_list && query_list.values.size() == key_list.values.size()),
              kOpsParam, "in layout ", shape_.name, ", ", query_list.name, " and ", key_list.name,
              " must be given and equally long, but have ", query_list.values.size(), " and ",
              key_list.values.size(), " values");
  call_.check(!shape_.paged || key_list, kOpsParam, "block_table needs ", key_list.name);
  batch_ = packed_ ? std::ssize(query_list.values) : concrete(shape_.q.batch);

  const int64_t query_rows = concrete(shape_.q.rows);
  const int64_t key_rows = concrete(shape_.v.rows);
  const std::vector<int64_t> queries =
      packed_ ? lengths_from_totals(call_, query_list, query_rows)
              : lengths_by_batch(decoding_ ? IntegerList() : query_list, query_rows);
  const bool keys_are_packed = packed_ && !shape_.paged;
  const std::vector<int64_t> keys =
      keys_are_packed ? lengths_from_totals(call_, key_list, key_rows)
                      : lengths_by_batch(key_list, shape_.paged ? kUnlimitedTokens : key_rows);
  Sequence next;
  for (int64_t i = 0; i < batch_; ++i) {
    next.queries = queries[i];
    next.keys = keys[i];
    attention_.sequences.push_back(next);
    if (packed_) next.first_query += queries[i];
    if (keys_are_packed) next.first_key += keys[i];
  }
  if (query_list && !decoding_) {
    place_after_padding(in_.tensor({"query_padding_size"}), query_rows, &Sequence::queries,
                        &Sequence::first_query);
  }
  if (key_list) {
    place_after_padding(in_.tensor({"kv_padding_size"}), key_rows, &Sequence::keys,
                        &Sequence::first_key);
  }
  const Sequence most = longest(attention_.sequences);
  mask_rows_ = packed_ ? most.queries : query_rows;
  mask_columns_ = attention_.shared_keys + (packed_ || shape_.paged ? most.keys : key_rows);
  for (Sequence& sequence : attention_.sequences) sequence.keys += attention_.shared_keys;
}

// Without a list, every sequence is as long as the limit.
std::vector<int64_t> InferenceCall::lengths_by_batch(const IntegerList& list, int64_t limit) const {
  const int64_t count = std::ssize(list.values);
  std::vector<int64_t> lengths(batch_, count == 1 ? list.values[0] : limit);
  if (count > 1) {
    call_.check(count >= batch_, kOpsParam, list.name, " must have one value, or one for each of ",
                batch_, " sequences, but has ", count);
    call_.refuse_unless(count == batch_ || family_ != Family::kDecoding, kOpsParam, list.name,
                        " must have 1 or ", batch_, " values, but has ", count);
    std::copy_n(list.values.begin(), batch_, lengths.begin());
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
  if (!given(padding)) return;
  call_.check(!shape_.paged && !packed_, kOpsParam, padding.name,
              " cannot be used with block_table or packed sequences");
  call_.check_dtype(padding.name, *padding.tensor, {at::kLong});
  call_.check(padding.tensor->numel() == 1, kOpsParam, padding.name,
              " must have one value, but got shape ", padding.tensor->sizes());
  const int64_t end = rows - std::max<int64_t>(*padding.tensor->const_data_ptr<int64_t>(), 0);
  for (Sequence& sequence : attention_.sequences) {
    if (sequence.*length > end) {
      sequence.*length = 0;
    } else {
      sequence.*first = end - sequence.*length;
    }
  }
}

void InferenceCall::read_pages() {
  if (!shape_.paged) return;
  const Tensor table = keep(in_.required("block_table").contiguous());
  const auto size = in_.get<int64_t>({"block_size"});
  call_.check_dtype("block_table", table, {at::kInt});
  call_.check(table.dim() == 2 && table.size(0) == batch_, kOpsParam,
              "block_table must have a row for each of ", batch_, " sequences, but got shape ",
              table.sizes());
  call_.check(size > 0 && shape_.v.rows == size, kOpsParam, "block_size must be the ",
              shape_.v.rows, " tokens in a block of the cache, and not 0, but got ", size);
  attention_.pages = {table.const_data_ptr<int32_t>(), table.size(1), size};
  const int64_t blocks = concrete(shape_.v.batch);
  for (int64_t i = 0; i < batch_; ++i) {
    const int64_t keys = attention_.sequences[i].keys;
    const int64_t used = kernels::divide_up(keys, size);
    call_.check(used <= table.size(1), kOpsValue, "the ", keys, " keys of sequence ", i, " need ",
                used, " blocks, but block_table has ", table.size(1), " columns");
    for (int64_t j = 0; j < used; ++j) {
      const int64_t block = attention_.pages.table[i * attention_.pages.stride + j];
      call_.check(block >= 0 && block < blocks, kOpsValue, "block_table[", i, ", ", j,
                  "] must be one of the cache's ", blocks, " blocks, but is ", block);
    }
  }
}

// Scores.

void InferenceCall::read_mask() {
  const Argument mask = in_.tensor({"atten_mask"});
  call_.check(sparsity_.mode >= 0 && sparsity_.mode <= kBandFromBottom, kOpsParam,
              "sparse_mode must be from 0 to 4, but got ", sparsity_.mode);
  if (given(mask)) call_.check_dtype(mask.name, *mask.tensor, {at::kBool, at::kChar, at::kByte});
  const bool heeds_mode = !decoding_ || shape_.has_rope;
  if (heeds_mode && sparsity_.has_compressed_mask()) {
    call_.refuse_unless(given(mask), kOpsParam, "sparse_mode ", sparsity_.mode,
                        " needs an atten_mask of shape [2048, 2048]");
    if (given(mask)) check_compressed_mask(call_, *mask.tensor, sparsity_.mode);
  } else if (!given(mask) ||
             (sparsity_.has_compressed_mask() && has_compressed_shape(*mask.tensor))) {
    return;
  } else {
    check_full_mask(*mask.tensor);
    const Tensor flags = keep(with_dense_rows(*mask.tensor));
    attention_.excluded =
        (flags.dim() == 2 && decoding_ ? Layout("BD") : mask_layout(flags)).read_bytes(flags, 0);
  }
  if (!heeds_mode) return;
  sparsity_.check_counts(call_);
  for (Sequence& sequence : attention_.sequences) sequence.band = sparsity_.band(sequence, 0, 1);
}

void InferenceCall::check_full_mask(const Tensor& mask) const {
  const bool by_batch = mask.dim() > 2 || decoding_;
  const bool fits = mask.dim() >= 2 && mask.dim() <= 4 &&
                    (!by_batch || mask.size(0) == 1 || mask.size(0) == batch_) &&
                    (mask.dim() < 4 || mask.size(1) == 1) &&
                    ((decoding_ && mask.dim() == 2) || mask.size(-2) >= mask_rows_);
  call_.check(fits, kOpsParam, "atten_mask must have shape ", decoding_ ? "[B, Skv]" : "[Sq, Skv]",
              ", [B or 1, Sq, Skv] or [B or 1, 1, Sq, Skv], where B is ", batch_, " and Sq is ",
              mask_rows_, ", but got ", mask.sizes());
  call_.refuse_unless(packed_ || (decoding_ && mask.dim() == 2) || mask.size(-2) == mask_rows_,
                      kOpsParam, "atten_mask must have ", mask_rows_, " rows, but got shape ",
                      mask.sizes());
  check_key_axis({"atten_mask", mask});
  if (family_ != Family::kFused) return;
  call_.refuse_unless(mask.dim() > 2 || (shape_.is_plain() && !shape_.has_rope), kOpsParam,
                      "atten_mask needs 3 or 4 dimensions with rope inputs or a layout other than "
                      "BSH, BSND, BNSD and TND, but got shape ",
                      mask.sizes());
  call_.refuse_unless(mask.dim() != 3 || decoding_ || mask.size(0) == 1, kOpsParam,
                      "an atten_mask for each sequence must have shape [B, 1, Sq, Skv], but got ",
                      mask.sizes());
}

void InferenceCall::check_key_axis(const Argument& argument) const {
  const int64_t columns = argument.tensor->size(-1);
  call_.check(columns >= mask_columns_, kOpsParam, argument.name, " must cover ", mask_columns_,
              " keys, but got shape ", argument.tensor->sizes());
  const int64_t span = attention_.pages.stride * attention_.pages.size;
  call_.refuse_unless(family_ != Family::kFused || columns >= span, kOpsParam, argument.name,
                      " must cover the ", span, " keys that block_table can hold, but got shape ",
                      argument.tensor->sizes());
}

void InferenceCall::read_shift_and_sinks() {
  if (const Argument sinks = in_.tensor({"learnable_sink"}); given(sinks)) {
    call_.check_dtype(sinks.name, *sinks.tensor, {at::kFloat, at::kHalf, at::kBFloat16});
    check_shape(call_, sinks.name, *sinks.tensor, {attention_.heads});
    attention_.sinks = keep(sinks.tensor->to(at::kFloat).contiguous()).const_data_ptr<float>();
  }
  const Argument shift = in_.tensor({"pse_shift"});
  if (!given(shift)) return;
  const Tensor& bias = *shift.tensor;
  call_.require(chips::kAttentionShift);
  check_like_query(call_, shift, query_);
  call_.check(bias.dim() == 4 && (bias.size(0) == 1 || bias.size(0) == batch_) &&
                  bias.size(1) == attention_.heads && bias.size(2) >= mask_rows_,
              kOpsParam, "pse_shift must have shape [", batch_, " or 1, ", attention_.heads,
              ", at least ", mask_rows_, ", at least ", mask_columns_, "], but got ", bias.sizes());
  check_key_axis(shift);
  call_.refuse_unless(!decoding_ || attention_.features % 16 == 0, kOpsParam,
                      "in decoding, pse_shift needs a head size that is a multiple of 16, but got ",
                      attention_.features);
  attention_.bias = {Layout("BNSD").read_heads(bias, 0)};
}

// round(output * scale + offset), with one value or one for each feature of each head.
void InferenceCall::read_quantisation() {
  const Argument scale = in_.tensor({"quant_scale2", "quant_scale_out"});
  const Argument offset = in_.tensor({"quant_offset2", "quant_offset_out"});
  if (!given(scale) && !given(offset)) return;
  call_.check(given(scale), kOpsParam, offset.name, " needs ", scale.name);
  const auto read = [&](const Argument& argument) {
    const auto& [name, tensor] = argument;
    const int64_t channels = attention_.heads * attention_.value_features;
    call_.check_dtype(name, *tensor, {at::kFloat, at::kBFloat16});
    call_.check(tensor->numel() == 1 || tensor->numel() == channels, kOpsParam, name,
                " must have 1 or ", channels, " values, but got shape ", tensor->sizes());
    if (tensor->numel() == 1) return tensor->reshape({1});
    return tensor->reshape_symint(
        shape_.output.sizes({1, attention_.heads, 1, attention_.value_features}));
  };
  quantisation_.scale = read(scale);
  quantisation_.offset = given(offset) ? read(offset) : at::zeros_like(quantisation_.scale);
}

}  // namespace foothill::ops::attention
