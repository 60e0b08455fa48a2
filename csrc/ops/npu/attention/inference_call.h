// One call of attention for inference: its checks, and what the kernel is told.
#pragma once

#include <vector>

#include "ops/npu/attention/inference_codes.h"
#include "ops/npu/attention/inference_shape.h"

namespace foothill::ops::attention {

class InferenceCall {
 public:
  // Checks everything, or on meta tensors all that needs no value. While any size or length is
  // symbolic it checks only the shape, since the rest would fix them at their present values.
  InferenceCall(const Call& call, Family family, const args::Inference& a);

  const InferenceShape& shape() const { return shape_; }

  // `output` has the shape's sizes and dtype. So has `log_sum_exp`, if the shape asks for it.
  void run(const Tensor& output, const Tensor& log_sum_exp);

 private:
  using Lengths = Named<c10::SymIntArrayRef>;

  bool is_symbolic() const;

  // The checks, which also fill in the sizes and sequences of `attention_`.
  void check_cache(const Argument& tensor, const Encoding& encoding, int64_t features) const;
  void check_rope();
  void check_shared_prefix();
  void find_sequences();
  std::vector<int64_t> lengths_by_batch(const Lengths& list, int64_t limit) const;
  void place_after_padding(const Argument& padding, int64_t rows,
                           int64_t kernels::Sequence::* length, int64_t kernels::Sequence::* first);
  void check_pages();
  int64_t sparse_mode() const;
  void check_mask();
  void check_full_mask() const;
  void check_tree_mask() const;
  void check_key_axis(const Argument& tensor) const;
  void check_shift() const;

  // These point it at the tensors' memory.
  void read_tensors();
  Tensor expand_tree_mask() const;

  Tensor keep(const Tensor& tensor) { return temporaries_.emplace_back(tensor); }

  const Call& call_;
  const Family family_;
  const args::Inference& a_;
  const InferenceShape shape_;
  const bool packed_;
  bool decoding_ = false;
  bool has_full_mask_ = false;
  bool has_tree_mask_ = false;
  int64_t batch_ = 0;
  int64_t mask_rows_ = 0;
  int64_t mask_columns_ = 0;
  kernels::Attention attention_{};
  InferenceCodes codes_{call_, family_, a_, shape_, attention_};
  std::vector<Tensor> temporaries_;
};

}  // namespace foothill::ops::attention
