#include "ops/npu/fusion_attention/fusion_call.h"

#include <ATen/ops/arange.h>

#include <algorithm>
#include <cctype>
#include <string>
#include <utility>

#include "ops/framework/attention/sequences.h"

namespace foothill::ops::fusion_attention {
namespace {

constexpr int64_t kStoredAlibiRows = 1024;

std::string upper_case(std::string_view text) {
  std::string upper(text);
  std::ranges::transform(upper, upper.begin(), [](unsigned char c) { return std::toupper(c); });
  return upper;
}

}  // namespace

FusionCall::FusionCall(const Call& call, const args::FusionAttention& a, Depth depth)
    : layout(upper_case(a.input_layout)),
      call_(call),
      a_(a),
      sparsity_(a.sparse_mode, a.pre_tockens, a.next_tockens),
      is_symbolic_(!call.has_known_sizes()) {
  check_options();
  check_tensors();
  if (depth == kShapesOnly) return;
  query_totals_ = read_totals(a.actual_seq_qlen, a.query_totals);
  key_totals_ = read_totals(a.actual_seq_kvlen, a.key_totals);
  // All that follows depends on the lengths.
  if (layout.packed() && call.is_meta() && a.query_totals.defined() && a.key_totals.defined()) {
    return;
  }
  layout.packed() ? unpack_sequences() : repeat_sequence();
  if (a.atten_mask.defined()) check_mask();
  check_not_negative(call, a.prefix);
  if (a.pse.defined()) has_slopes() ? check_slopes() : check_pse();
  if (a.dropout_mask.defined()) check_dropout_mask();
}

c10::SymDimVector FusionCall::output_sizes() const {
  return layout.sizes({q.batch, q.heads, q.rows, v.features});
}

c10::SymDimVector FusionCall::statistics_sizes() const {
  return Layout(layout.packed() ? "TND" : "BNSD").sizes({q.batch, q.heads, q.rows, kCopies});
}

int64_t FusionCall::statistic(const kernels::Row& row) const {
  const kernels::Sequence& sequence = sequences_[row.sequence];
  if (by_token_) return ((sequence.first_query + row.query) * q.heads + row.head) * kCopies;
  const int64_t before = layout.packed() ? sequence.first_query : row.sequence * sequence.queries;
  return (before * q.heads + row.head * sequence.queries + row.query) * kCopies;
}

Tensor FusionCall::allocate(c10::SymIntArrayRef sizes, at::ScalarType dtype) const {
  const Tensor result = call_.empty(sizes, dtype);
  return has_spare_tokens_ ? result.zero_() : result;
}

kernels::Attention FusionCall::describe(int64_t seed, int64_t offset) {
  const auto scale = static_cast<float>(a_.scale);
  kernels::Attention attention{
      .heads = q.heads,
      .key_heads = k.heads,
      .features = q.features,
      .value_features = v.features,
      .sequences = sequences_,
      .query = layout.read_heads(a_.query, q.features),
      .key = {layout.read_heads(a_.key, k.features)},
      .value = {layout.read_heads(a_.value, v.features)},
      .scale = scale,
      .packed = layout.packed(),
      .dropout = {static_cast<float>(a_.keep_prob), static_cast<uint64_t>(seed),
                  static_cast<uint64_t>(offset)}};
  if (a_.pse.defined()) attention.bias = read_bias();
  if (a_.atten_mask.defined() && !sparsity_.has_compressed_mask()) attention.excluded = read_mask();
  if (a_.sink.defined())
    attention.sinks = keep(a_.sink.to(at::kFloat).contiguous()).const_data_ptr<float>();
  if (a_.dropout_mask.defined()) {
    attention.dropout.bits = keep(a_.dropout_mask.contiguous()).const_data_ptr<uint8_t>();
  }
  return attention;
}

// ALiBi is constant along diagonals, so the last query's row, made long enough, stands for all.
kernels::Bias FusionCall::read_bias() {
  if (!has_slopes()) {
    const float factor = a_.pse_type == kBeforeScale ? static_cast<float>(a_.scale) : 1;
    return {Layout("BNSD").read_heads(a_.pse, 0), factor, missing_pse_rows_};
  }
  const Tensor row =
      keep(a_.pse.to(at::kFloat).reshape({-1, q.heads, 1, 1}).mul(alibi_distances()));
  return {Layout("BNSD").read_heads(row, 0), -1, concrete(most_queries_) - 1};
}

// Element c is for key j and query i where c = j - i + queries - 1.
Tensor FusionCall::alibi_distances() const {
  const auto start = [](at::IntArrayRef list) { return list.empty() ? 0 : list[0]; };
  const int64_t queries = concrete(most_queries_);
  const int64_t centre = queries - 1 + start(a_.q_start_idx) - start(a_.kv_start_idx);
  const Tensor columns =
      at::arange(queries + concrete(most_keys_), a_.query.options().dtype(at::kLong));
  const Tensor distances = columns.sub(centre).abs().to(at::kFloat);
  return a_.pse_type == kRootAlibi ? distances.sqrt() : distances;
}

c10::SymDimVector FusionCall::bias_sizes() const {
  if (!has_slopes()) return c10::SymDimVector(a_.pse.sym_sizes());
  return {a_.pse.dim() == 2 ? a_.pse.sym_size(0) : 1, q.heads, 1, most_queries_ + most_keys_};
}

Tensor FusionCall::pse_gradient(const Tensor& sums) const {
  const Tensor gradient =
      has_slopes() ? sums.mul(alibi_distances()).sum(-1).view(a_.pse.sizes()) : sums;
  return gradient.to(a_.pse.scalar_type());
}

kernels::ByteHeads FusionCall::read_mask() {
  const Tensor mask = keep(with_dense_rows(a_.atten_mask));
  const kernels::ByteHeads flags = mask_layout(mask).read_bytes(mask, 0);
  if (!layout.packed() || a_.inner_precise == 2) return flags;
  const int64_t keys = concrete(most_keys_);
  for (int64_t row = 0; row < concrete(most_queries_) && keys > 0; ++row) {
    const uint8_t* first = flags.row(0, 0, row);
    if (std::find(first, first + keys, 0) != first + keys) continue;
    call_.refuse(rules::kFusionAttentionMaskedRow, "a mask whose row ", row, " excludes them all");
    break;
  }
  return flags;
}

// The first six messages are the card's.
void FusionCall::check_options() {
  q.heads = a_.head_num;
  call_.check(q.heads > 0, kOpsParam, "head_num must > 0, but got ", q.heads);
  for (const Argument* tensor : {&a_.query, &a_.key, &a_.value, &a_.dy}) {
    if (!tensor->defined()) continue;
    call_.check(tensor->dim() == 3 || tensor->dim() == 4, kOpsParam, "The shapes of the input ",
                tensor->name, " should be 3 or 4 dimensional, but got ", tensor->dim(),
                "-dimensional");
  }
  call_.check(a_.keep_prob > 0 && a_.keep_prob <= 1, kOpsParam,
              "The keep_prob value must be in range of (0, 1], but got ", a_.keep_prob);
  const std::string& axes = layout.name();
  call_.check(axes == "BSH" || axes == "SBH" || axes == "BNSD" || axes == "BSND" || axes == "TND",
              kOpsParam,
              "The input_layout should be BSH/SBH/BNSD/BSND/TND(case-insensitive), but got ",
              a_.input_layout);
  const int64_t mode = sparsity_.mode;
  if (layout.packed()) {
    call_.check(mode >= 0 && mode <= kFirstInBand && mode != kPrefixWithFullMask, kOpsParam,
                "The sparse_mode value must be in range of [0,5) or (5,8], but got ", mode);
  } else {
    call_.check(mode >= 0 && mode <= kPrefix, kOpsParam,
                "The sparse_mode value must be in range of [0,6], but got ", mode);
  }

  const std::string_view order = a_.softmax_layout;
  by_token_ = order == "TND";
  call_.check(order.empty() || (by_token_ && layout.packed()), kOpsParam,
              "softmax_layout must be \"\", or \"TND\" if input_layout is TND, but got \"", order,
              "\" with ", axes);
  call_.check(!a_.padding_mask.defined(), kOpsNotSupport,
              "padding_mask is not supported: use atten_mask");
}

void FusionCall::check_tensors() {
  refuse_unless_like_query(call_, a_.key, a_.query);
  refuse_unless_like_query(call_, a_.value, a_.query);
  if (!has_slopes()) refuse_unless_like_query(call_, a_.pse, a_.query);
  q = layout.extent(call_, a_.query, q.heads);
  const int64_t key_heads = layout.count_heads(call_, a_.key, q.features);
  call_.check(key_heads > 0 && q.heads % key_heads == 0, kOpsParam, "head_num (", q.heads,
              ") must be a multiple of the number of key heads (", key_heads, ")");
  k = layout.extent(call_, a_.key, key_heads);
  v = layout.extent(call_, a_.value, key_heads);
  call_.check_shape(a_.key, layout.sizes({q.batch, k.heads, k.rows, q.features}));
  call_.check_shape(a_.value, layout.sizes({q.batch, k.heads, k.rows, v.features}));

  call_.refuse_unless(q.features <= 768 && v.features <= k.features,
                      rules::kFusionAttentionHeadSize, k.features, " for key and ", v.features,
                      " for value");
  refuse_above(call_, rules::kFusionAttentionSizes, q.rows, 1 << 20, "queries");
  refuse_above(call_, rules::kFusionAttentionSizes, k.rows, 1 << 20, "keys");
  refuse_above(call_, rules::kFusionAttentionSizes, q.batch, 2 << 20, "sequences");
  if (a_.sink.defined()) call_.check_shape(a_.sink, {q.heads});
}

Indices FusionCall::read_totals(const Named<at::IntArrayRef>& list, const Argument& tensor) const {
  if (!tensor.defined()) return list.vec();
  call_.check(tensor.dim() == 1, kOpsParam, tensor.name, " must have 1 dimension, but got shape ",
              tensor.sym_sizes());
  if (call_.is_meta()) return {};
  call_.refuse_unless(tensor.is_cpu(), rules::kFusionAttentionLengthsOnDevice, tensor.name, " on ",
                      tensor.device());
  return read_indices(tensor);
}

void FusionCall::repeat_sequence() {
  call_.refuse_unless(query_totals_.empty() || key_totals_.empty(),
                      rules::kFusionAttentionLengthsOutsideTnd, layout.name());
  batch_ = q.batch;
  most_queries_ = q.rows;
  most_keys_ = k.rows;
  scores = q.batch * q.heads * q.rows * k.rows;
  if (is_symbolic_) return;
  const int64_t queries = concrete(q.rows);
  const int64_t keys = concrete(k.rows);
  for (int64_t i = 0; i < concrete(q.batch); ++i) {
    sequences_.push_back(
        {.queries = queries, .keys = keys, .first_score = i * q.heads * queries * keys});
  }
}

void FusionCall::unpack_sequences() {
  const Named<at::IntArrayRef> query_totals{query_totals_, "actual_seq_qlen"};
  const Named<at::IntArrayRef> key_totals{key_totals_, "actual_seq_kvlen"};
  size_t count = query_totals.size();
  call_.check(count > 0 && count == key_totals.size(), kOpsParam,
              "the size of actual_seq_qlen and actual_seq_kvlen must be the same and cannot be "
              "empty.");
  // Trailing zeros mark unused sequences.
  while (count > 1 && query_totals[count - 1] == 0 && key_totals[count - 1] == 0) --count;
  batch_ = static_cast<int64_t>(count);
  refuse_above(call_, rules::kFusionAttentionSizes, batch_, 2048, "packed sequences");

  const auto lengths = [&](const Named<at::IntArrayRef>& totals, const c10::SymInt& tokens) {
    return lengths_from_totals<at::IntArrayRef>(call_, {totals.slice(0, count), totals.name},
                                                tokens);
  };
  const std::vector<int64_t> queries = lengths(query_totals, q.rows);
  const std::vector<int64_t> keys = lengths(key_totals, k.rows);
  kernels::Sequence next;
  for (size_t i = 0; i < count; ++i) {
    call_.refuse_unless(!a_.pse.defined() || (queries[i] > 0 && keys[i] > 0),
                        rules::kFusionAttentionPseUse, "the empty sequence ", i);
    next.queries = queries[i];
    next.keys = keys[i];
    sequences_.push_back(next);
    next.first_query += queries[i];
    next.first_key += keys[i];
    next.first_score += q.heads * queries[i] * keys[i];
  }
  scores = next.first_score;
  most_queries_ = longest(sequences_).queries;
  most_keys_ = longest(sequences_).keys;
  has_spare_tokens_ = !call_.is_meta() && (q.rows != next.first_query || k.rows != next.first_key);
  if (has_spare_tokens_ && count == query_totals.size()) {
    call_.record(rules::kFusionAttentionSpareTokens);
  }
}

// Without a mask the card pays no heed to sparse_mode, so neither does this.
void FusionCall::check_mask() {
  sparsity_.has_compressed_mask() ? check_compressed_mask(call_, a_.atten_mask, sparsity_.mode)
                                  : check_full_mask();
  sparsity_.check_counts(call_);
  const int64_t count = std::ssize(sequences_);
  for (int64_t i = 0; i < count; ++i) {
    kernels::Sequence& sequence = sequences_[i];
    sequence.band = sparsity_.band(sequence, i, count);
    if (sparsity_.mode < kLastInBand || !sparsity_.is_in_band(i, count)) continue;
    call_.refuse_unless(sparsity_.pre >= sequence.keys, rules::kFusionAttentionSplitBand,
                        sparsity_.pre, " for the ", sequence.keys, " keys of sequence ", i);
  }
  if (sparsity_.mode == kPrefix || sparsity_.mode == kPrefixWithFullMask) add_prefixes();
}

void FusionCall::check_full_mask() const {
  const Tensor& mask = a_.atten_mask;
  const c10::SymDimVector full{batch_, q.heads, most_queries_, most_keys_};
  const auto is_one = [&](int64_t axis) { return size_of_mask(mask, axis) == 1; };
  const auto is_full = [&](int64_t axis) { return size_of_mask(mask, axis) == full[axis]; };
  const bool by_batch = sparsity_.mode == kPrefixWithFullMask;
  const char* shapes = layout.packed() ? "[Sq, Skv] for the longest sequences"
                       : by_batch
                           ? "[B, 1, Sq, Skv] or [B, N, Sq, Skv] in sparse_mode 5"
                           : "[Sq, Skv], [1, 1, Sq, Skv], [B, 1, Sq, Skv] or [B, N, Sq, Skv]";
  const bool computable = mask.dim() >= 2 && mask.dim() <= 4 && (is_one(0) || is_full(0)) &&
                          (is_one(1) || is_full(1)) &&
                          (is_one(2) || size_of_mask(mask, 2) >= full[2]) &&
                          size_of_mask(mask, 3) >= full[3];
  const c10::SymIntArrayRef sizes(full);
  call_.check(computable, kOpsParam, "atten_mask must have shape ", shapes,
              ", where [B, N, Sq, Skv] is ", sizes, ", but got ", mask.sym_sizes());
  const bool shared = !by_batch && is_one(0) && is_one(1);
  const bool accepted =
      is_full(2) && is_full(3) &&
      (mask.dim() == 2 ? !by_batch : mask.dim() == 4 && !layout.packed() && (shared || is_full(0)));
  const chips::Rule& rule = layout.packed() || by_batch ? rules::kFusionAttentionSpecialMaskShape
                                                        : rules::kFusionAttentionMaskShape;
  call_.refuse_unless(accepted, rule, mask.sym_sizes(), " where [B, N, Sq, Skv] is ", sizes);
}

void FusionCall::add_prefixes() {
  refuse_above(call_, rules::kFusionAttentionSizes, batch_, 32, "sequences with prefix");
  if (is_symbolic_) return;
  Indices prefixes;
  for (const c10::SymInt& prefix : a_.prefix) prefixes.push_back(concrete(prefix));
  // A packed batch may have entries for its unused sequences.
  call_.check(
      layout.packed() ? prefixes.size() >= sequences_.size() : prefixes.size() == sequences_.size(),
      kOpsParam, "in sparse_mode ", sparsity_.mode, ", prefix must have ", sequences_.size(),
      " values, but got ", prefixes.size());
  for (size_t i = 0; i < sequences_.size(); ++i) {
    kernels::Sequence& sequence = sequences_[i];
    const int64_t least = std::max<int64_t>(sequence.keys - sequence.queries, 0);
    call_.check(prefixes[i] >= 0 && prefixes[i] <= sequence.keys, kOpsValue, "prefix[", i,
                "] must be from ", least, " to ", sequence.keys, ", but got ", prefixes[i]);
    call_.refuse_unless(prefixes[i] >= least, rules::kFusionAttentionShortPrefix, prefixes[i],
                        " for the ", least, " of sequence ", i);
    sequence.band.prefix = prefixes[i];
  }
}

void FusionCall::check_pse() {
  const Tensor& bias = a_.pse;
  call_.refuse_unless(!a_.atten_mask.defined() || sparsity_.mode < kLastInBand,
                      rules::kFusionAttentionPseUse, "sparse_mode ", sparsity_.mode);
  const auto reason = [&] {
    return c10::str("pse must have shape [B, N, Sq, Skv], [B, N, 1, Skv] or [1, N, Sq, Skv], ",
                    "where [B, N, Sq, Skv] is [", batch_, ", ", q.heads, ", ", most_queries_, ", ",
                    most_keys_, "], but got ", bias.sym_sizes());
  };
  if (bias.dim() != 4 || (bias.sym_size(0) != 1 && bias.sym_size(0) != batch_) ||
      bias.sym_size(1) != q.heads || bias.sym_size(3) != most_keys_) {
    call_.fail(kOpsParam, reason());
  }
  const c10::SymInt rows = bias.sym_size(2);
  if (rows == most_queries_) return;
  if (rows == 1) {
    call_.refuse_unless(bias.sym_size(0) == batch_, rules::kFusionAttentionPseRow, bias.sym_sizes(),
                        " for a batch of ", batch_);
    return;
  }
  if (rows != kStoredAlibiRows || most_queries_ < rows) call_.fail(kOpsParam, reason());
  if (is_symbolic_) return;
  missing_pse_rows_ = concrete(most_queries_) - kStoredAlibiRows;
  // The first stored row, shifted for query 0, must reach that query's last key.
  for (const kernels::Sequence& sequence : sequences_) {
    call_.check(sequence.band.high <= concrete(most_keys_ - most_queries_) &&
                    concrete(most_keys_ - most_queries_) >= 0 && sequence.band.prefix == 0,
                kOpsParam, "pse may hold only the last ", kStoredAlibiRows, " of ", most_queries_,
                " rows only if sparse_mode or next_tockens makes attention causal");
  }
}

void FusionCall::check_slopes() const {
  const Argument& slopes = a_.pse;
  call_.check_dtype(slopes, {at::kFloat});
  call_.check(slopes.dim() >= 1 && slopes.dim() <= 2 && slopes.sym_size(-1) == q.heads &&
                  (slopes.dim() == 1 || slopes.sym_size(0) == batch_),
              kOpsParam, "with pse_type ", a_.pse_type, ", pse must hold slopes of shape [",
              q.heads, "] or [", batch_, ", ", q.heads, "], but got ", slopes.sym_sizes());
  for (const auto* start : {&a_.q_start_idx, &a_.kv_start_idx}) {
    call_.check(start->empty() || (start->size() == 1 && std::in_range<int32_t>(start->front())),
                kOpsParam, start->name, " must hold one value of 32 bits, but got ", *start);
  }
  if (a_.pse_type == kRootAlibi) call_.record(rules::kFusionAttentionRootAlibi);
}

// A much larger mask is likely to have a byte for each score, which would be misread as bits.
void FusionCall::check_dropout_mask() const {
  constexpr int64_t kMostPadding = 64;
  if (is_symbolic_) return;
  const int64_t bytes = kernels::divide_up(concrete(scores), 8);
  const int64_t size = a_.dropout_mask.numel();
  call_.check(size >= bytes && size <= bytes + kMostPadding, kOpsParam,
              "dropout_mask must have a bit for each of the ", scores, " scores, which is ", bytes,
              " bytes and at most ", kMostPadding, " of padding, but got ", size, " bytes");
}

}  // namespace foothill::ops::fusion_attention
