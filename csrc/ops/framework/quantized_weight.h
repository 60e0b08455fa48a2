// The right operand of the quantised matmuls: its shape, and its prepacked copy.
#pragma once

#include <c10/core/Allocator.h>

#include <memory>

#include "ops/framework/encoding.h"

namespace foothill::ops {

// How to read either operand, of which the argument `number_name` may name the encoding. A plain
// int32 one holds packed int4.
Encoding operand_encoding(const Call& call, const Argument& tensor,
                          std::string_view number_name = {}, std::optional<int64_t> number = {});

// The length of a matrix's rows as it lies in memory, which the card limits.
c10::SymInt last_size_in_memory(const Tensor& matrices);

// A batch of [k, n] matrices. Packed int4 is [k, n / 8], or the transposed view of [n, k / 8].
class QuantizedWeight {
 public:
  QuantizedWeight(const Call& call, const Argument& tensor, const Encoding& encoding,
                  const c10::SymInt& k);

  const c10::SymInt& n() const { return n_; }

  struct Packed {
    c10::DataPtr memory;
    int64_t stride;

    void* matrix(int64_t index) const { return static_cast<char*>(memory.get()) + index * stride; }
  };

  // For the integer kernel or the weight-only one. Kept until the tensor is written to.
  enum class Use { kInteger, kWeightOnly };
  std::shared_ptr<const Packed> packed(Use use) const;

 private:
  Tensor tensor_;
  Encoding encoding_;
  c10::SymInt k_;
  c10::SymInt n_;
  bool packed_along_k_ = false;
};

}  // namespace foothill::ops
