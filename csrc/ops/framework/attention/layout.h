// Attention's layouts, which are named by their axes: B batch, N heads, S rows, D features,
// H = N * D, and T the rows of all sequences, packed end to end.
#pragma once

#include <string>
#include <string_view>

#include "chips/rules/fusion_attention.h"
#include "chips/rules/inference_attention.h"
#include "kernels/attention/attention.h"
#include "ops/framework/call.h"

namespace foothill::ops::attention {

namespace rules = chips::rules;

// A packed tensor has a batch of 1.
struct Extent {
  c10::SymInt batch = 1;
  int64_t heads = 0;
  c10::SymInt rows = 0;
  int64_t features = 0;
};

inline int64_t concrete(const c10::SymInt& size) {
  return size.guard_int(__FILE__, __LINE__);
}

// A traced size is left for the real call to check, since a bound here would narrow its range.
void refuse_above(const Call& call, const chips::Rule& rule, const c10::SymInt& count,
                  int64_t limit, std::string_view unit);

// The kernel takes any mixture of precisions, but the card does not. `tensor` may be absent.
void refuse_unless_like_query(const Call& call, const Argument& tensor, const Tensor& query);

Tensor with_dense_rows(const Tensor& tensor);

class Layout {
 public:
  explicit Layout(std::string_view axes) : axes_(axes) {}

  const std::string& name() const { return axes_; }
  int64_t rank() const { return std::ssize(axes_); }
  bool packed() const { return has('T'); }
  bool joins_heads() const { return has('H'); }

  // `heads` says how to split an H axis. Any other layout must have that many.
  Extent extent(const Call& call, const Argument& tensor, int64_t heads) const;
  int64_t count_heads(const Call& call, const Argument& tensor, int64_t features) const;
  c10::SymDimVector sizes(const Extent& extent) const;

  kernels::InputHeads read_heads(const Tensor& tensor, int64_t features) const;
  kernels::OutputHeads write_heads(const Tensor& tensor, int64_t features) const;
  // The last axis must be contiguous.
  kernels::ByteHeads read_bytes(const Tensor& tensor, int64_t features) const;

 private:
  bool has(char axis) const { return axes_.find(axis) != std::string::npos; }
  int64_t index(char axis) const { return static_cast<int64_t>(axes_.find(axis)); }
  c10::SymInt size(const Tensor& tensor, char axis) const { return tensor.sym_size(index(axis)); }
  void check_rank(const Call& call, const Argument& tensor) const;

  template <class Void>
  kernels::Heads<Void> heads(const Tensor& tensor, int64_t features,
                             kernels::Buffer<Void> data) const;

  std::string axes_;
};

}  // namespace foothill::ops::attention
