// One call of an operator: its checks, its kernel generation and its results.
// docs/dev/adding-an-operator.md shows how the pieces fit.
#pragma once

#include <c10/util/SmallVector.h>

#include <initializer_list>
#include <string>
#include <string_view>

#include "chips/capabilities.h"
#include "chips/rule.h"
#include "ops/framework/argument.h"
#include "ops/framework/reason.h"
#include "runtime/errors.h"

namespace foothill::ops {

using runtime::ErrorCode;
using enum runtime::ErrorCode;
using Dtypes = std::initializer_list<at::ScalarType>;

using chips::Generation;

// Which generations an operator has.
enum class Kernels {
  kBoth,
  kAclopOnly,
  kAclnnOnly,
  kBothFormatAware,  // Its aclnn kernel takes private storage formats.
  kAclnnOnlyFormatAware,
};

// Works on meta tensors too, so that one function is both the kernel and the Meta kernel.
class Call {
 public:
  using Inputs = c10::SmallVector<Argument, 8>;

  // For an ATen operator. Fails unless the inputs that are given share one device.
  Call(std::string_view op, std::initializer_list<Argument> inputs);

  // For an operator of the table, which has checked the devices. A repeat is a second run of the
  // function, made to find its gradient.
  Call(std::string_view op, Inputs inputs, c10::Device device, Kernels kernels, bool is_repeat);

  std::string_view op() const { return op_; }
  c10::Device device() const { return device_; }
  bool is_meta() const { return device_.is_meta(); }
  c10::ArrayRef<Argument> inputs() const { return inputs_; }  // Those that are given.

  // Bad input, of which no result can be computed. Give the rule and the value: the operator's name
  // and the card's error line are added.

  template <class... Parts>
  [[noreturn]] void fail(ErrorCode code, const Parts&... reason) const {
    fail_for(code, {reason...});
  }
  template <class... Parts>
  void check(bool holds, ErrorCode code, const Parts&... reason) const {
    if (!holds) fail_for(code, {reason...});
  }
  void check_given(const Argument& tensor) const;
  void check_dtype(const Argument& tensor, Dtypes allowed, ErrorCode code = kOpsType) const;
  // A dtype of the kernels, in which the chip can compute.
  void check_float(const Argument& tensor) const;
  void check_shape(const Argument& tensor, c10::SymIntArrayRef shape) const;
  void check_broadcasts(const Argument& tensor, c10::SymIntArrayRef shape) const;
  void check_like(const Argument& tensor, c10::SymIntArrayRef shape, at::ScalarType dtype) const;
  void check_like(const Argument& tensor, const Tensor& model) const;

  // Limits of the card alone. Lenient mode goes on, so what follows must cope. The rule knows its
  // chips and generation, and `got` completes "but got ...".

  template <class... Parts>
  void refuse(const chips::Rule& rule, const Parts&... got) const {
    apply(rule, {got...});
  }
  template <class... Parts>
  void refuse_unless(bool holds, const chips::Rule& rule, const Parts&... got) const {
    if (!holds) apply(rule, {got...});
  }
  // For a rule that is a finding.
  void record(const chips::Rule& rule) const { apply(rule, {}); }

  void require(const chips::Capability& capability, ErrorCode code = kPtaAcl) const {
    runtime::require(op_, capability, code);
  }
  // Refuses arithmetic in a dtype that the chip can only store.
  void require_arithmetic(at::ScalarType dtype) const {
    if (dtype == at::kBFloat16) require(chips::kBFloat16);
  }

  // Limits on sizes wait for the real call if any is symbolic. Checking them while tracing would
  // narrow the range of a dynamic dimension, which torch.export rejects.
  bool has_known_sizes() const;

  // aclnn where it can serve, and otherwise aclop. Refuses if neither can.
  Generation choose(Kernels kernels) const;
  // What choose() gave for the `generations` of the operator's entry.
  Generation generation() const;

  // A contiguous result on the inputs' device.
  Tensor empty(at::IntArrayRef sizes, at::ScalarType dtype) const;
  Tensor empty(c10::SymIntArrayRef sizes, at::ScalarType dtype) const;
  Tensor empty(std::initializer_list<int64_t> sizes, at::ScalarType dtype) const {
    return empty(at::IntArrayRef(sizes), dtype);
  }
  Tensor empty_like(const Tensor& model) const {
    return empty(model.sym_sizes(), model.scalar_type());
  }

 private:
  [[noreturn]] void fail_for(ErrorCode code, Reason reason) const;
  void apply(const chips::Rule& rule, Reason got) const;
  const Argument* input_that_blocks_aclnn(Kernels kernels) const;
  Generation generation_among(Kernels kernels) const;

  std::string_view op_;
  Inputs inputs_;
  c10::Device device_;
  Kernels kernels_ = Kernels::kBoth;
  bool is_repeat_ = false;
};

// Whether autograd would differentiate through it. A forward-mode tangent counts.
bool needs_gradient(const Tensor& tensor);

// As Python spells it: "float16", not "Half".
std::string dtype_name(at::ScalarType dtype);

// Such as "float32, float16 or bfloat16".
std::string dtype_choices(Dtypes dtypes);

}  // namespace foothill::ops
