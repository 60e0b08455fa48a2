// The checked arguments that npu_fusion_attention and its gradient share.
#pragma once

#include <vector>

#include "ops/framework/attention/sparsity.h"
#include "ops/framework/indices.h"
#include "ops/npu/fusion_attention/operators.h"

namespace foothill::ops::fusion_attention {

using namespace attention;  // Its layouts and sparse modes.

enum PseType : int64_t { kAfterScale, kBeforeScale, kAlibi, kRootAlibi };

class FusionCall {
 public:
  static constexpr int64_t kCopies = 8;  // Of each softmax statistic.

  enum Depth { kShapesOnly, kEverything };

  // Checks everything, or on meta tensors all that needs no value and fixes no symbolic length.
  FusionCall(const Call& call, const args::FusionAttention& a, Depth depth = kEverything);

  c10::SymDimVector output_sizes() const;
  c10::SymDimVector statistics_sizes() const;

  // Where a row's statistic starts.
  int64_t statistic(const kernels::Row& row) const;

  // For a result that the kernel fills sequence by sequence. Tokens beyond the last get zeros.
  Tensor allocate(c10::SymIntArrayRef sizes, at::ScalarType dtype) const;

  // It refers to this object.
  kernels::Attention describe(int64_t seed, int64_t offset);

  // Of pse, from the sums that the kernel has added to zeros of bias_sizes().
  c10::SymDimVector bias_sizes() const;
  Tensor pse_gradient(const Tensor& sums) const;

  const Layout layout;
  Extent q;
  Extent k;
  Extent v;
  c10::SymInt scores = 0;  // In all heads of all sequences.

 private:
  void check_options();
  void check_tensors();
  void repeat_sequence();
  Indices read_totals(const Named<at::IntArrayRef>& list, const Argument& tensor) const;
  void unpack_sequences();
  void check_mask();
  void check_full_mask() const;
  void add_prefixes();
  void check_pse();
  void check_slopes() const;
  void check_dropout_mask() const;
  kernels::ByteHeads read_mask();
  kernels::Bias read_bias();
  Tensor alibi_distances() const;
  bool has_slopes() const { return a_.pse_type >= kAlibi; }

  Tensor keep(const Tensor& tensor) { return temporaries_.emplace_back(tensor); }

  const Call& call_;
  const args::FusionAttention& a_;
  const Sparsity sparsity_;
  const bool is_symbolic_;
  Indices query_totals_;
  Indices key_totals_;
  bool by_token_ = false;
  bool has_spare_tokens_ = false;
  int64_t missing_pse_rows_ = 0;
  c10::SymInt batch_;
  c10::SymInt most_queries_;
  c10::SymInt most_keys_;
  std::vector<kernels::Sequence> sequences_;  // Of symbolic sizes, only if they are packed.
  std::vector<Tensor> temporaries_;
};

}  // namespace foothill::ops::fusion_attention
