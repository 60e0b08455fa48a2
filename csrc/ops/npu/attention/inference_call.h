// One call of attention for inference: its checks, and what the kernel is told.
#pragma once

#include <vector>

#include "ops/npu/attention/inference_shape.h"
#include "ops/npu/attention/sparsity.h"

namespace foothill::ops::attention {

// Checks everything on construction. It reads lengths and tables, so it needs real tensors.
class InferenceCall {
 public:
  InferenceCall(const Call& call, Family family, const NamedArguments& in,
                const InferenceShape& shape);

  // `output` has the shape's sizes and dtype. So has `log_sum_exp`, if the shape asks for it.
  void run(const Tensor& output, const Tensor& log_sum_exp) const;

 private:
  struct Quantisation {
    Tensor scale;
    Tensor offset;
  };

  void read_keys_and_values();
  kernels::Cache read_cache(std::string_view name, int64_t features, Names own_scale,
                            Names own_offset);
  Tensor by_channel(const Argument& argument, int64_t copies, int64_t features) const;
  void read_rope();
  void read_shared_prefix();
  void read_sequences();
  std::vector<int64_t> lengths_by_batch(const IntegerList& list, int64_t limit) const;
  void place_after_padding(const Argument& padding, int64_t rows,
                           int64_t kernels::Sequence::* length, int64_t kernels::Sequence::* first);
  void read_pages();
  void read_mask();
  void check_full_mask(const Tensor& mask) const;
  void check_key_axis(const Argument& argument) const;
  void read_shift_and_sinks();
  void read_quantisation();

  Tensor keep(const Tensor& tensor) { return temporaries_.emplace_back(tensor); }

  const Call& call_;
  const Family family_;
  const NamedArguments& in_;
  const InferenceShape& shape_;
  const Tensor& query_;
  const bool packed_;
  const bool decoding_;
  Sparsity sparsity_;
  int64_t batch_ = 0;
  int64_t mask_rows_ = 0;
  int64_t mask_columns_ = 0;
  kernels::Attention attention_{};
  Quantisation quantisation_;
  std::vector<Tensor> temporaries_;
};

}  // namespace foothill::ops::attention
