// The collectives that are steps of an operator. Each has ended when it returns.
#pragma once

#include <string_view>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "ops/framework/indices.h"

namespace foothill::ops {

// The ranks of a process group. Results are new and contiguous, and parts are runs of rows.
class Ranks {
 public:
  // `name` is from get_hccl_comm_name().
  Ranks(const Call& call, std::string_view name);
  // Bad input unless the group has the size that the argument `size_name` gives.
  Ranks(const Call& call, std::string_view name, std::string_view size_name, int64_t size);

  int64_t size() const { return group_->getSize(); }
  int64_t rank() const { return group_->getRank(); }

  void barrier() const;
  void all_reduce(const Tensor& contiguous) const;  // In place.
  Tensor reduce_scatter(const Tensor& whole) const;
  Tensor all_gather(const Tensor& part) const;
  // Without lengths, the parts are equal.
  Tensor all_to_all(const Tensor& rows, Indices sent = {}, Indices received = {}) const;
  Indices all_to_all(const Indices& numbers) const;

 private:
  const Call& call_;
  c10::intrusive_ptr<c10d::Backend> group_;
};

}  // namespace foothill::ops
