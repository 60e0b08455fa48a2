// One call of an attention of ATB. Queries are [tokens, heads, features], with the sequences end to
// end. Keys and values are packed likewise, or lie in a paged cache.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "chips/rules/atb_attention.h"
#include "kernels/attention/attention.h"
#include "ops/framework/indices.h"
#include "ops/npu/atb_attention/operators.h"

namespace foothill::ops::atb_attention {

namespace rules = chips::rules;

inline constexpr chips::Capability kFractalCaches{"ATB's caches and masks in FRACTAL_NZ",
                                                  chips::k910A | chips::k310P,
                                                  {chips::Evidence::kManual, "_atb_api_docs.py"}};
inline constexpr int64_t kStripWidth = 16;    // Of FRACTAL_NZ, in halves.
inline constexpr int64_t kBlockArea = 16384;  // Tokens times features, in some kernels.

// One for each sequence.
struct Lengths {
  std::string_view name;
  Indices values;
};

Lengths lengths_of(const Call& call, const Argument& tensor);
Lengths lengths_of(const Call& call, const Named<c10::SymIntArrayRef>& list);

class AtbCall {
 public:
  struct Options {
    // Whether caches are [blocks, heads * features / width, block_size, width]. By default their
    // shape tells.
    std::optional<bool> fractal = {};
    std::optional<int64_t> value_features = {};  // If the values are the first features of keys.
  };

  // Checks sizes and dtypes. It reads no value and makes no view.
  AtbCall(const Call& call, const args::Atb& a, Options options);
  AtbCall(const Call& call, const args::Atb& a) : AtbCall(call, a, {}) {}

  // Tokens after the last sequence are padding.
  void find_sequences(const Lengths& queries, const Lengths& keys);
  void find_decoding_sequences(const Lengths& keys);
  // From [batch], or from [2, batch] if the keys have lengths of their own.
  void find_packed_sequences(const Argument& lengths);

  int64_t block_size() const { return block_size_; }
  int64_t used_tokens() const { return used_tokens_; }
  const kernels::Sequence& longest() const { return longest_; }

  // For an output that the caller gives.
  void check_output(const Argument& out) const;

  // Leaves the padding's rows as they are. `log_sum_exp` is float32 [tokens, heads], or undefined.
  void run(const Tensor& out, const Tensor& log_sum_exp = {});
  // The same, but zeroes those rows.
  void run_into_new(const Tensor& out, const Tensor& log_sum_exp = {});

  Tensor keep(const Tensor& tensor) { return temporaries_.emplace_back(tensor); }

  kernels::Attention attention{};

 private:
  int64_t features_of_tokens(const Argument& tensor, int64_t heads) const;
  int64_t features_of_keys(const Argument& tensor) const;
  bool has_fractal_shape() const;
  void check_dtypes() const;
  void check_limits() const;

  Tensor by_head(const Tensor& tokens, int64_t heads) const;
  kernels::Cache read_keys(const Tensor& tensor);

  const Call& call_;
  const args::Atb& a_;
  const Argument& value_;
  const bool paged_;
  bool fractal_ = false;
  int64_t block_size_ = 0;
  int64_t used_tokens_ = 0;
  kernels::Sequence longest_;
  std::vector<Tensor> temporaries_;
};

}  // namespace foothill::ops::atb_attention
