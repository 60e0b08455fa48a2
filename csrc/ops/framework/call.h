// One call of an operator: its checks, its choice of kernel and its results.
// docs/adding-an-operator.md shows how the pieces fit.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <initializer_list>
#include <optional>
#include <string_view>

#include "chips/capabilities.h"
#include "runtime/errors.h"

namespace foothill::ops {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;
using runtime::ErrorCode;
using enum runtime::ErrorCode;

// Ascend has two generations of kernels: the older aclop and the newer aclnn. Here they differ only
// in what they refuse, and in the dtypes and formats of some results.
enum class Generation { kAclop, kAclnn };

// Which of them an operator has.
enum class Kernels {
  kBoth,
  kAclopOnly,
  kAclnnOnly,
  kBothFormatAware,  // Its aclnn kernel takes private storage formats.
  kAclnnOnlyFormatAware,
};

// PyTorch spells an absent tensor either as no value or as an undefined tensor.
inline bool given(const OptionalTensor& tensor) {
  return tensor.has_value() && tensor->defined();
}

// Refers to the tensor, which must outlive the Call.
struct Argument {
  Argument(std::string_view name, const Tensor& value)
      : name(name), tensor(value.defined() ? &value : nullptr) {}
  Argument(std::string_view name, const OptionalTensor& value)
      : name(name), tensor(value.has_value() && value->defined() ? &*value : nullptr) {}

  std::string_view name;
  const Tensor* tensor;
};

// Works on meta tensors too, so that a Meta kernel can share an operator's checks and allocation.
// Reasons are lists of printable parts, joined only on failure.
class Call {
 public:
  // Fails unless the inputs that are given share one device.
  Call(std::string_view op, std::initializer_list<Argument> inputs);

  std::string_view op() const { return op_; }
  c10::Device device() const { return device_; }
  c10::ArrayRef<Argument> inputs() const { return inputs_; }

  template <class... Parts>
  [[noreturn]] void fail(ErrorCode code, const Parts&... reason) const {
    runtime::fail(op_, code, c10::str(reason...));
  }

  // For bad input, of which no result can be computed.
  template <class... Parts>
  void check(bool holds, ErrorCode code, const Parts&... reason) const {
    if (!holds) fail(code, reason...);
  }

  // For a limit of the card alone. Lenient mode goes on, so what follows must cope.
  template <class... Parts>
  void refuse_unless(bool holds, ErrorCode code, const Parts&... reason) const {
    if (!holds) runtime::refuse(op_, code, c10::str(reason...));
  }

  // Refuses on a chip without the capability.
  void require(const chips::Capability& capability, ErrorCode code = kPtaAcl) const {
    runtime::require(op_, capability, code);
  }

  // Refuses arithmetic in a dtype that the chip can only store.
  void require_arithmetic(at::ScalarType dtype) const {
    if (dtype == at::kBFloat16) require(chips::kBFloat16);
  }

  void check_dtype(std::string_view name, const Tensor& tensor,
                   std::initializer_list<at::ScalarType> allowed, ErrorCode code = kOpsType) const;

  // aclnn where it can serve, and otherwise aclop. Refuses if neither can.
  Generation choose(Kernels kernels) const;

  // A contiguous result on the inputs' device.
  Tensor empty(at::IntArrayRef sizes, at::ScalarType dtype) const;
  Tensor empty(c10::SymIntArrayRef sizes, at::ScalarType dtype) const;
  Tensor empty(std::initializer_list<int64_t> sizes, at::ScalarType dtype) const {
    return empty(at::IntArrayRef(sizes), dtype);
  }

 private:
  std::string_view op_;
  c10::SmallVector<Argument, 8> inputs_;
  c10::Device device_;
};

// An `out=` argument. The kernel fills dense(), and commit() makes that the argument's value.
class Out {
 public:
  // Only checks, so a call that is refused changes nothing.
  Out(const Call& call, std::string_view name, Tensor& out, at::IntArrayRef sizes,
      at::ScalarType dtype);

  // Contiguous, and apart from every input: the argument itself if it qualifies.
  const Tensor& dense();

  Tensor& commit();

 private:
  const Call& call_;
  Tensor& out_;
  c10::DimVector sizes_;
  bool shares_storage_ = false;
  Tensor dense_;
};

// As Python spells it: "float16", not "Half".
std::string dtype_name(at::ScalarType dtype);

}  // namespace foothill::ops
