// The quantised inputs and output of attention for inference, and their scales.
#pragma once

#include <vector>

#include "ops/npu/attention/inference_shape.h"

namespace foothill::ops::attention {

// The numbers of key_antiquant_mode and its like.
enum ScaleMode : int64_t {
  kByChannel,       // One scale, or one for each feature of each head.
  kByToken,         // [B, S]
  kByHead,          // [N]
  kByTokenAndHead,  // [B, N, S]
  kBySlot,          // [blocks, block_size]
  kBySlotAndHead,   // [blocks, N, block_size]
  kByGroup,         // [B, N, S, D / 32], as in the MX formats.
};

class InferenceCodes {
 public:
  InferenceCodes(const Call& call, Family family, const args::Inference& a,
                 const InferenceShape& shape, kernels::Attention& attention)
      : call_(call), family_(family), a_(a), shape_(shape), attention_(attention) {}

  // Of every input that may be quantised, whether or not it is. It needs the sequences.
  void check() const;

  // Points the kernel at the query, the keys and the values, with their rope inputs and prefixes.
  void read_inputs();

  // round(floats * scale + offset), with one value or one for each feature of each head.
  void quantise(const Tensor& floats, const Tensor& output) const;

 private:
  // Key or value. Codes have scales of their own, or half of those that the two share.
  struct Side {
    const Argument& tensor;
    const Argument& prefix;
    Encoding encoding;
    int64_t features;
    Argument scale;
    const Argument& offset;
    int64_t mode;
    int64_t copies;  // In the scale and the offset.
    int64_t copy;    // The one that is this tensor's.
  };

  bool shares_scales() const;
  // With an int8 query, the first operators scale the two products, and not their operands.
  bool scales_products() const { return shape_.query.code && !a_.dequant_scale_query.defined(); }
  Side keys() const;
  Side values() const;
  Argument labelled(const Argument& scale, std::optional<int64_t> label) const;

  void check_floats(const Argument& tensor) const;
  void check_query() const;
  void check_product_scales() const;
  void check_side(const Side& side) const;
  void check_by_channel(const Argument& tensor, const Side& side) const;
  void check_by_mode(const Argument& tensor, const Side& side) const;
  void check_modes() const;
  void check_output() const;

  Tensor decoded(const Tensor& tensor, const Encoding& encoding) const;
  Tensor factors(const Tensor& tensor, const Side& side) const;
  Tensor times_query_scale(const Tensor& floats) const;
  kernels::Cache view_cache(const Tensor& tensor, std::optional<Code> code);
  kernels::Cache read_side(const Side& side);
  Tensor keep(const Tensor& tensor) { return temporaries_.emplace_back(tensor); }

  const Call& call_;
  const Family family_;
  const args::Inference& a_;
  const InferenceShape& shape_;
  kernels::Attention& attention_;
  std::vector<Tensor> temporaries_;
};

}  // namespace foothill::ops::attention
