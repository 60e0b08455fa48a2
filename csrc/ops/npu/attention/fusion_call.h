// The checked arguments that npu_fusion_attention and its gradient share.
#pragma once

#include <algorithm>
#include <cctype>
#include <string>
#include <vector>

#include "chips/fused_capabilities.h"
#include "ops/npu/attention/sparsity.h"

namespace foothill::ops::attention {

// Checks everything on construction, on meta tensors too.
class FusionCall {
 public:
  static constexpr int64_t kCopies = 8;  // Of each softmax statistic.

  FusionCall(std::string_view op, const NamedArguments& in)
      : query(in.required("query")),
        key(in.required("key")),
        value(in.required("value")),
        pse(in.tensor({"pse"})),
        sink(in.tensor({"sink"})),
        dropout_mask(in.tensor({"dropout_mask"})),
        call(op, {{"query", query},
                  {"key", key},
                  {"value", value},
                  pse,
                  sink,
                  dropout_mask,
                  in.tensor({"atten_mask"}),
                  in.tensor({"padding_mask"}),
                  in.tensor({"dy"}),
                  in.tensor({"softmax_max"}),
                  in.tensor({"softmax_sum"}),
                  in.tensor({"attention_in"})}),
        layout(upper_case(in.get<std::string>({"input_layout"}))),
        keep_prob(in.get<double>({"keep_prob"})),
        in_(in),
        mask_(in.tensor({"atten_mask"})),
        sparsity_(in.get<int64_t>({"sparse_mode"}), in.get<int64_t>({"pre_tockens"}),
                  in.get<int64_t>({"next_tockens"})) {
    call.require(chips::kFusionAttention);
    call.choose(Kernels::kAclnnOnly);
    check_options();
    check_tensors();
    layout.packed() ? unpack_sequences() : repeat_sequence();
    if (given(mask_)) check_mask();
    if (given(pse)) check_pse();
    if (given(dropout_mask)) check_dropout_mask();
  }

  c10::SymDimVector output_sizes() const {
    return layout.sizes({q.batch, q.heads, q.rows, v.features});
  }
  c10::SymDimVector statistics_sizes() const {
    return Layout(layout.packed() ? "TND" : "BNSD").sizes({q.batch, q.heads, q.rows, kCopies});
  }

  // Where a row's statistic starts.
  int64_t statistic(const kernels::Row& row) const {
    const kernels::Sequence& sequence = sequences_[row.sequence];
    if (by_token_) return ((sequence.first_query + row.query) * q.heads + row.head) * kCopies;
    const int64_t before = layout.packed() ? sequence.first_query : row.sequence * sequence.queries;
    return (before * q.heads + row.head * sequence.queries + row.query) * kCopies;
  }

  // For a result that the kernel fills sequence by sequence. Tokens beyond the last get zeros.
  Tensor allocate(c10::SymIntArrayRef sizes, at::ScalarType dtype) const {
    const Tensor result = call.empty(sizes, dtype);
    return has_spare_tokens_ ? result.zero_() : result;
  }

  // It refers to this object.
  kernels::Attention describe(int64_t seed, int64_t offset) {
    const auto scale = static_cast<float>(in_.get<double>({"scale", "scale_value"}));
    kernels::Attention a{.heads = q.heads,
                         .key_heads = k.heads,
                         .features = q.features,
                         .value_features = v.features,
                         .sequences = sequences_,
                         .query = layout.read_heads(query, q.features),
                         .key = {layout.read_heads(key, k.features)},
                         .value = {layout.read_heads(value, v.features)},
                         .scale = scale,
                         .packed = layout.packed(),
                         .dropout = {static_cast<float>(keep_prob), static_cast<uint64_t>(seed),
                                     static_cast<uint64_t>(offset)}};
    if (given(pse)) a.bias = {Layout("BNSD").read_heads(*pse.tensor, 0), scale, missing_pse_rows_};
    if (given(mask_) && !sparsity_.has_compressed_mask()) a.excluded = read_mask();
    if (given(sink))
      a.sinks = keep(sink.tensor->to(at::kFloat).contiguous()).const_data_ptr<float>();
    if (given(dropout_mask)) {
      a.dropout.bits = keep(dropout_mask.tensor->contiguous()).const_data_ptr<uint8_t>();
    }
    return a;
  }

  const Tensor& query;
  const Tensor& key;
  const Tensor& value;
  const Argument pse;
  const Argument sink;
  const Argument dropout_mask;
  const Call call;
  const Layout layout;
  const double keep_prob;
  Extent q;
  Extent k;
  Extent v;
  c10::SymInt scores = 0;  // In all heads of all sequences.

 private:
  static constexpr int64_t kStoredAlibiRows = 1024;

  static std::string upper_case(std::string text) {
    std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::toupper(c); });
    return text;
  }

  Tensor keep(const Tensor& tensor) { return temporaries_.emplace_back(tensor); }

  // The first six messages are the card's.
  void check_options() {
    q.heads = in_.get<int64_t>({"head_num"});
    call.check(q.heads > 0, kOpsParam, "head_num must > 0, but got ", q.heads);
    for (const std::string_view name : {"query", "key", "value", "dy"}) {
      const Tensor* tensor = in_.tensor({name}).tensor;
      if (tensor == nullptr) continue;
      call.check(tensor->dim() == 3 || tensor->dim() == 4, kOpsParam, "The shapes of the input ",
                 name, " should be 3 or 4 dimensional, but got ", tensor->dim(), "-dimensional");
    }
    call.check(keep_prob > 0 && keep_prob <= 1, kOpsParam,
               "The keep_prob value must be in range of (0, 1], but got ", keep_prob);
    const std::string& axes = layout.name();
    call.check(axes == "BSH" || axes == "SBH" || axes == "BNSD" || axes == "BSND" || axes == "TND",
               kOpsParam,
               "The input_layout should be BSH/SBH/BNSD/BSND/TND(case-insensitive), but got ",
               in_.get<std::string>({"input_layout"}));
    const int64_t mode = sparsity_.mode;
    if (layout.packed()) {
      call.check(mode >= 0 && mode <= kFirstInBand && mode != kPrefixWithFullMask, kOpsParam,
                 "The sparse_mode value must be in range of [0,5) or (5,8], but got ", mode);
    } else {
      call.check(mode >= 0 && mode <= kPrefix, kOpsParam,
                 "The sparse_mode value must be in range of [0,6], but got ", mode);
    }

    const auto order = in_.get<std::string>({"softmax_layout"});
    by_token_ = order == "TND";
    call.check(order.empty() || (by_token_ && layout.packed()), kOpsParam,
               "softmax_layout must be \"\", or \"TND\" if input_layout is TND, but got \"", order,
               "\" with ", axes);
    const auto precision = in_.get<int64_t>({"inner_precise"});
    call.refuse_unless(precision >= 0 && precision <= 2, kOpsParam,
                       "inner_precise must be 0, 1 or 2, but got ", precision);
    call.check(!given(in_.tensor({"padding_mask"})), kOpsNotSupport,
               "padding_mask is not supported: use atten_mask");
  }

  void check_tensors() {
    call.check_dtype("query", query, {at::kFloat, at::kHalf, at::kBFloat16});
    for (const Argument& other : {Argument("key", key), Argument("value", value), pse}) {
      check_like_query(call, other, query);
    }
    q = layout.extent(call, "query", query, q.heads);
    const int64_t key_heads = layout.count_heads(call, "key", key, q.features);
    call.check(key_heads > 0 && q.heads % key_heads == 0, kOpsParam, "head_num (", q.heads,
               ") must be a multiple of the number of key heads (", key_heads, ")");
    k = layout.extent(call, "key", key, key_heads);
    v = layout.extent(call, "value", value, key_heads);
    check_shape(call, "key", key, layout.sizes({q.batch, k.heads, k.rows, q.features}));
    check_shape(call, "value", value, layout.sizes({q.batch, k.heads, k.rows, v.features}));

    refuse_above(call, "the head size of value", v.features, k.features);
    refuse_above(call, "the head size", q.features, 768);
    refuse_above(call, "head_num", q.heads, 256);
    refuse_above(call, "the number of queries", q.rows, 1 << 20);
    refuse_above(call, "the number of keys", k.rows, 1 << 20);
    refuse_above(call, "the batch size", q.batch, 2 << 20);
    if (!given(sink)) return;
    call.check_dtype("sink", *sink.tensor, {at::kFloat});
    check_shape(call, "sink", *sink.tensor, {q.heads});
  }

  void repeat_sequence() {
    for (const std::string_view name : {"actual_seq_qlen", "actual_seq_kvlen"}) {
      call.refuse_unless(!in_.list({name}), kOpsParam, name, " needs input_layout TND, but got ",
                         layout.name());
    }
    batch_ = q.batch;
    most_queries_ = q.rows;
    most_keys_ = k.rows;
    scores = q.batch * q.heads * q.rows * k.rows;
    if (query.is_meta()) return;
    const int64_t queries = concrete(q.rows);
    const int64_t keys = concrete(k.rows);
    for (int64_t i = 0; i < concrete(q.batch); ++i) {
      sequences_.push_back(
          {.queries = queries, .keys = keys, .first_score = i * q.heads * queries * keys});
    }
  }

  void unpack_sequences() {
    IntegerList query_totals = in_.list({"actual_seq_qlen"});
    IntegerList key_totals = in_.list({"actual_seq_kvlen"});
    size_t count = query_totals.values.size();
    call.check(count > 0 && count == key_totals.values.size(), kOpsParam,
               "the size of actual_seq_qlen and actual_seq_kvlen must be the same and cannot be "
               "empty.");
    // Trailing zeros mark unused sequences.
    while (count > 1 && query_totals.values[count - 1] == 0 && key_totals.values[count - 1] == 0) {
      --count;
    }
    query_totals.values.resize(count);
    key_totals.values.resize(count);
    batch_ = static_cast<int64_t>(count);
    refuse_above(call, "the number of sequences", batch_, 2048);

    const std::vector<int64_t> queries = lengths_from_totals(call, query_totals, q.rows);
    const std::vector<int64_t> keys = lengths_from_totals(call, key_totals, k.rows);
    kernels::Sequence next;
    for (size_t i = 0; i < count; ++i) {
      call.refuse_unless(!given(pse) || (queries[i] > 0 && keys[i] > 0), kOpsParam,
                         "pse needs sequences that are not empty, but sequence ", i, " is");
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
    has_spare_tokens_ =
        !query.is_meta() && (q.rows != next.first_query || k.rows != next.first_key);
  }

  // Without a mask the card pays no heed to sparse_mode, so neither does this.
  void check_mask() {
    const Tensor& mask = *mask_.tensor;
    call.check_dtype("atten_mask", mask, {at::kBool, at::kByte});
    sparsity_.has_compressed_mask() ? check_compressed_mask(call, mask, sparsity_.mode)
                                    : check_full_mask(mask);
    sparsity_.check_counts(call);
    const int64_t count = std::ssize(sequences_);
    for (int64_t i = 0; i < count; ++i) {
      kernels::Sequence& sequence = sequences_[i];
      sequence.band = sparsity_.band(sequence, i, count);
      if (sparsity_.mode < kLastInBand || !sparsity_.is_in_band(i, count)) continue;
      call.refuse_unless(sparsity_.pre >= sequence.keys, kOpsParam, "in sparse_mode ",
                         sparsity_.mode, ", pre_tockens must be at least the ", sequence.keys,
                         " keys of sequence ", i, ", but got ", sparsity_.pre);
    }
    if (sparsity_.mode == kPrefix || sparsity_.mode == kPrefixWithFullMask) add_prefixes();
  }

  void check_full_mask(const Tensor& mask) const {
    const c10::SymDimVector full{batch_, q.heads, most_queries_, most_keys_};
    const auto is_one = [&](int64_t axis) { return size_of_mask(mask, axis) == 1; };
    const auto is_full = [&](int64_t axis) { return size_of_mask(mask, axis) == full[axis]; };
    const bool by_batch = sparsity_.mode == kPrefixWithFullMask;
    const char* shapes = layout.packed() ? "[Sq, Skv] for the longest sequences"
                         : by_batch
                             ? "[B, 1, Sq, Skv] or [B, N, Sq, Skv] in sparse_mode 5"
                             : "[Sq, Skv], [1, 1, Sq, Skv], [B, 1, Sq, Skv] or [B, N, Sq, Skv]";
    const auto reason = [&] {
      return c10::str("atten_mask must have shape ", shapes, ", where [B, N, Sq, Skv] is ",
                      c10::SymIntArrayRef(full), ", but got ", mask.sym_sizes());
    };
    const bool computable = mask.dim() >= 2 && mask.dim() <= 4 && (is_one(0) || is_full(0)) &&
                            (is_one(1) || is_full(1)) &&
                            (is_one(2) || size_of_mask(mask, 2) >= full[2]) &&
                            size_of_mask(mask, 3) >= full[3];
    if (!computable) call.fail(kOpsParam, reason());
    const bool shared = !by_batch && is_one(0) && is_one(1);
    const bool accepted =
        is_full(2) && is_full(3) &&
        (mask.dim() == 2 ? !by_batch
                         : mask.dim() == 4 && !layout.packed() && (shared || is_full(0)));
    if (!accepted) call.refuse_unless(false, kOpsParam, reason());
  }

  kernels::ByteHeads read_mask() {
    const Tensor mask = keep(with_dense_rows(*mask_.tensor));
    const kernels::ByteHeads flags = mask_layout(mask).read_bytes(mask, 0);
    if (!layout.packed() || in_.get<int64_t>({"inner_precise"}) == 2) return flags;
    const int64_t keys = concrete(most_keys_);
    for (int64_t row = 0; row < concrete(most_queries_) && keys > 0; ++row) {
      const uint8_t* first = flags.row(0, 0, row);
      if (std::find(first, first + keys, 0) != first + keys) continue;
      call.refuse_unless(false, kOpsValue,
                         "in layout TND, atten_mask must leave every query a key, but row ", row,
                         " excludes them all");
      break;
    }
    return flags;
  }

  void add_prefixes() {
    const std::vector<int64_t> prefixes = in_.list({"prefix"}).values;
    refuse_above(call, "with prefix, the batch size", batch_, 32);
    if (query.is_meta()) return;
    // A packed batch may have entries for its unused sequences.
    call.check(layout.packed() ? prefixes.size() >= sequences_.size()
                               : prefixes.size() == sequences_.size(),
               kOpsParam, "in sparse_mode ", sparsity_.mode, ", prefix must have ",
               sequences_.size(), " values, but got ", prefixes.size());
    for (size_t i = 0; i < sequences_.size(); ++i) {
      kernels::Sequence& sequence = sequences_[i];
      const int64_t least = std::max<int64_t>(sequence.keys - sequence.queries, 0);
      if (prefixes[i] < least || prefixes[i] > sequence.keys) {
        const std::string reason = c10::str("prefix[", i, "] must be from ", least, " to ",
                                            sequence.keys, ", but got ", prefixes[i]);
        call.check(prefixes[i] >= 0 && prefixes[i] <= sequence.keys, kOpsValue, reason);
        call.refuse_unless(false, kOpsValue, reason);
      }
      sequence.band.prefix = prefixes[i];
    }
  }

  void check_pse() {
    const Tensor& bias = *pse.tensor;
    call.refuse_unless(!given(mask_) || sparsity_.mode < kLastInBand, kOpsParam,
                       "pse is not supported in sparse_mode ", sparsity_.mode);
    const auto reason = [&] {
      return c10::str("pse must have shape [B, N, Sq, Skv], [B, N, 1, Skv] or [1, N, Sq, Skv], ",
                      "where [B, N, Sq, Skv] is [", batch_, ", ", q.heads, ", ", most_queries_,
                      ", ", most_keys_, "], but got ", bias.sym_sizes());
    };
    if (bias.dim() != 4 || (bias.sym_size(0) != 1 && bias.sym_size(0) != batch_) ||
        bias.sym_size(1) != q.heads || bias.sym_size(3) != most_keys_) {
      call.fail(kOpsParam, reason());
    }
    const c10::SymInt rows = bias.sym_size(2);
    if (rows == most_queries_) return;
    if (rows == 1) {
      if (bias.sym_size(0) != batch_) call.refuse_unless(false, kOpsParam, reason());
      return;
    }
    if (rows != kStoredAlibiRows || most_queries_ < rows) call.fail(kOpsParam, reason());
    if (query.is_meta()) return;
    missing_pse_rows_ = concrete(most_queries_) - kStoredAlibiRows;
    // The first stored row, shifted for query 0, must reach that query's last key.
    for (const kernels::Sequence& sequence : sequences_) {
      call.check(sequence.band.high <= concrete(most_keys_ - most_queries_) &&
                     concrete(most_keys_ - most_queries_) >= 0 && sequence.band.prefix == 0,
                 kOpsParam, "pse may hold only the last ", kStoredAlibiRows, " of ", most_queries_,
                 " rows only if sparse_mode or next_tockens makes attention causal");
    }
  }

  // A much larger mask is likely to have a byte for each score, which would be misread as bits.
  void check_dropout_mask() const {
    constexpr int64_t kMostPadding = 64;
    call.check_dtype("dropout_mask", *dropout_mask.tensor, {at::kByte});
    if (query.is_meta()) return;
    const int64_t bytes = kernels::divide_up(concrete(scores), 8);
    const int64_t size = dropout_mask.tensor->numel();
    call.check(size >= bytes && size <= bytes + kMostPadding, kOpsParam,
               "dropout_mask must have a bit for each of the ", scores, " scores, which is ", bytes,
               " bytes and at most ", kMostPadding, " of padding, but got ", size, " bytes");
  }

  const NamedArguments& in_;
  const Argument mask_;
  const Sparsity sparsity_;
  bool by_token_ = false;
  bool has_spare_tokens_ = false;
  int64_t missing_pse_rows_ = 0;
  c10::SymInt batch_;
  c10::SymInt most_queries_;
  c10::SymInt most_keys_;
  std::vector<kernels::Sequence> sequences_;  // Of meta tensors, only if they are packed.
  std::vector<Tensor> temporaries_;
};

}  // namespace foothill::ops::attention
