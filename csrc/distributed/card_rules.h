// Applies chips/rules/hccl.yaml. The card checks each form of a collective in its own way.
#pragma once

#include <ATen/core/Tensor.h>

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "chips/rule.h"
#include "distributed/agreement.h"

namespace foothill::distributed {

// It passes over tensors that are bad input, and over the collectives inside a fused operator.
class CardRules {
 public:
  explicit CardRules(Operation operation) : operation_(operation) {}

  // Each of these three also checks the dtypes.
  void contiguous(at::TensorList tensors) const;
  void dense(at::TensorList tensors) const;
  // For tensors whose memory the card uses without a look at their strides.
  void assumed_contiguous(at::TensorList tensors) const;

  // For the one tensor of all_reduce, reduce or broadcast.
  void in_place(const at::Tensor& tensor) const;
  // For the tensors of a coalesced reduction.
  void coalesced(at::TensorList tensors) const;

  void reduction(const c10d::ReduceOp& op, at::ScalarType dtype) const;
  // For the forms of reduce_scatter that do not copy their input.
  void reduction_from_input(const c10d::ReduceOp& op) const;

  void scattered(at::TensorList parts, const at::Tensor& output) const;
  void message(const at::Tensor& tensor, int tag, bool in_batch) const;
  void from_any_rank() const;

 private:
  void apply(const chips::Rule& rule, const std::string& got = "") const;
  void check_dtype_and_format(const at::Tensor& tensor) const;
  void check_whole(const at::Tensor& tensor) const;

  Operation operation_;
};

}  // namespace foothill::distributed
