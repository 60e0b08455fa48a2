// A product of two quantised operands whose scales may change along the sum.
#pragma once

#include "ops/framework/block_scales.h"
#include "ops/framework/quantized_weight.h"

namespace foothill::ops {

// A batch of matrices, and one of these scales:
//   none
//   [1], or one for each row of x1 or column of x2
//   floats for blocks:  [..., m / group_m, k / group_k]  and  [..., k / group_k, n / group_n]
//   MX scales:          [..., m, k / 64, 2]              and  [..., k / 64, n, 2]
// Quotients are rounded up. Four-bit codes are packed along the axis that is adjacent in memory.
struct ScaledOperand {
  Argument codes;
  Encoding encoding;
  Argument scale;
  bool microscaled = false;  // See holds_mx_scales().
};

// operand_encoding() for a weight, which may also be int4 in bytes, or eight float4_e2m1 in each
// float32, as npu_convert_weight_to_int4pack leaves them.
Encoding weight_encoding(const Call& call, const Argument& weight, std::string_view number_name,
                         std::optional<int64_t> number);

// The batch of a product. Fails unless those of the operands broadcast.
c10::SymDimVector product_batch(const Call& call, const Argument& x1, const Argument& x2);

// Which matrix of an operand serves entry `index` of the result's batch.
int64_t broadcast_index(const Tensor& matrices, const Tensor& result, int64_t index);

class ScaledMatmul {
 public:
  // Makes every check. `group_sizes` is empty, or the m, n and k of a block, with 0 for any that
  // the scales' shapes are to decide.
  ScaledMatmul(const Call& call, ScaledOperand x1, ScaledOperand x2, at::IntArrayRef group_sizes);

  // [..., m, n]
  const c10::SymDimVector& sizes() const { return sizes_; }

  // Contiguous float32. x2 stays in codes, prepacked. Only its shape is made on meta tensors.
  Tensor product() const;

 private:
  // How many values share a scale: along m or n, and along k.
  struct Sharing {
    c10::SymInt outer;
    c10::SymInt depth;
  };

  Sharing check_scale(const ScaledOperand& x, int64_t k_axis, const c10::SymInt& outer,
                      int64_t group_outer, int64_t group_k) const;
  Tensor scales_of(const ScaledOperand& x, int64_t k_axis) const;
  Tensor scaled_left() const;

  const Call& call_;
  ScaledOperand x1_;
  ScaledOperand x2_;
  bool packed_along_m_;
  c10::SymInt k_;
  QuantizedWeight weight_;
  c10::SymDimVector sizes_;
  Sharing left_;
  Sharing right_;
};

}  // namespace foothill::ops
