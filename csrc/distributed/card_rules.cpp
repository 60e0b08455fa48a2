#include "distributed/card_rules.h"

#include "chips/rules/hccl.h"
#include "runtime/dtype_sets.h"
#include "runtime/kernel_scope.h"
#include "runtime/machine.h"
#include "runtime/memory/layout.h"
#include "runtime/rules.h"

namespace foothill::distributed {
namespace {

namespace dtypes = chips::dtypes;
namespace rules = chips::rules;

constexpr chips::Dtypes kHcclFloat8 = dtypes::kFloat8E4m3 | dtypes::kFloat8E5m2;
constexpr chips::Dtypes kHcclDtypes = dtypes::kIntegers | dtypes::kWideUnsigned | dtypes::kBool |
                                      dtypes::kFloats | dtypes::kFloat64 | kHcclFloat8;

constexpr chips::Capability kCheckedBatches{"batch_isend_irecv as single sends and receives",
                                            chips::kA2 | chips::kA3,
                                            {chips::Evidence::kSource, "distributed_c10d.py"}};

bool is_strided_npu(const at::Tensor& tensor) {
  return tensor.is_privateuseone() && tensor.layout() == at::kStrided && !tensor.is_nested();
}

// Channels-last counts too.
bool is_packed(const at::Tensor& tensor) {
  return tensor.is_contiguous(tensor.suggest_memory_format());
}

std::string strides_text(const at::Tensor& tensor) {
  return c10::str("shape ", tensor.sizes(), " with strides ", tensor.strides());
}

std::string dtype_text(at::ScalarType dtype) {
  return std::string(c10::getDtypeNames(dtype).first);
}

}  // namespace

void CardRules::apply(const chips::Rule& rule, const std::string& got) const {
  if (!runtime::KernelScope::active()) runtime::apply_rule(name_of(operation_), rule, got);
}

void CardRules::check_dtype_and_format(const at::Tensor& tensor) const {
  if ((runtime::bit_of(tensor.scalar_type()) & kHcclDtypes) == 0) {
    apply(rules::kHcclDtype, c10::toString(tensor.scalar_type()));
  }
  if (tensor.storage_offset() != 0 && runtime::has_private_format(tensor)) {
    apply(rules::kHcclPrivateFormatOffset, std::to_string(tensor.storage_offset()));
  }
}

void CardRules::check_whole(const at::Tensor& tensor) const {
  if (runtime::has_private_format(tensor) && tensor.storage_offset() == 0 &&
      tensor.nbytes() < runtime::layout_of(tensor).plain_bytes()) {
    apply(rules::kHcclPrivateFormatPart);
  }
}

void CardRules::contiguous(at::TensorList tensors) const {
  for (const at::Tensor& tensor : tensors) {
    if (!is_strided_npu(tensor)) continue;
    if (!is_packed(tensor)) apply(rules::kHcclContiguous, strides_text(tensor));
    check_dtype_and_format(tensor);
  }
}

void CardRules::dense(at::TensorList tensors) const {
  for (const at::Tensor& tensor : tensors) {
    if (!is_strided_npu(tensor)) continue;
    if (!tensor.is_non_overlapping_and_dense()) apply(rules::kHcclDenseLists, strides_text(tensor));
    check_dtype_and_format(tensor);
  }
}

void CardRules::assumed_contiguous(at::TensorList tensors) const {
  for (const at::Tensor& tensor : tensors) {
    if (!is_strided_npu(tensor)) continue;
    if (!is_packed(tensor)) apply(rules::kHcclUncheckedStrides);
    if (!runtime::has_private_format(tensor)) check_dtype_and_format(tensor);
  }
}

void CardRules::in_place(const at::Tensor& tensor) const {
  contiguous(tensor);
  check_whole(tensor);
  if (operation_ == Operation::kBroadcast) apply(rules::kHccl310PBroadcast);
}

void CardRules::coalesced(at::TensorList tensors) const {
  dense(tensors);
  for (const at::Tensor& tensor : tensors) {
    if (operation_ == Operation::kAllReduce) check_whole(tensor);
    const at::ScalarType first = tensors.front().scalar_type();
    if (tensor.scalar_type() == first) continue;
    apply(rules::kHcclCoalescedDtypes,
          dtype_text(first) + " and " + dtype_text(tensor.scalar_type()));
  }
}

void CardRules::reduction(const c10d::ReduceOp& op, at::ScalarType dtype) const {
  const auto is = [&](chips::Dtypes set) { return (runtime::bit_of(dtype) & set) != 0; };
  // The other reductions widen bytes to int32.
  const chips::Dtypes bytes =
      operation_ == Operation::kReduceScatter ? dtypes::kUInt8 | dtypes::kBool : 0;
  if (is(dtypes::kUInt16 | dtypes::kUInt32 | kHcclFloat8 | bytes)) {
    apply(rules::kHcclReductionDtype, dtype_text(dtype));
  }
  if (is(dtypes::kFloat64 | dtypes::kUInt64)) apply(rules::kHcclWideReduction, dtype_text(dtype));
  if (is(dtypes::kInt64) && operation_ == Operation::kAllReduce) {
    apply(rules::kHccl310PInt64AllReduce);
  }

  if (op.op_ >= c10d::ReduceOp::BAND && op.op_ <= c10d::ReduceOp::BXOR) {
    apply(rules::kHcclBitwiseReduction, std::string(name_of(static_cast<Reduction>(op.op_))));
  }
  if (op.op_ == c10d::ReduceOp::AVG && is(dtypes::kIntegers)) apply(rules::kHcclIntegerAverage);
  const auto* by = dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
  if (by != nullptr && by->tensor_factor.defined()) apply(rules::kHcclPremulTensorFactor);
}

void CardRules::reduction_from_input(const c10d::ReduceOp& op) const {
  if (op.op_ == c10d::ReduceOp::PREMUL_SUM) apply(rules::kHcclPremulScalesInput);
}

void CardRules::scattered(at::TensorList parts, const at::Tensor& output) const {
  for (const at::Tensor& part : parts) {
    if (part.sizes() == output.sizes()) continue;
    apply(rules::kHcclScatterShapes, c10::str(part.sizes(), " for ", output.sizes()));
  }
}

void CardRules::message(const at::Tensor& tensor, int tag, bool in_batch) const {
  if (in_batch && !runtime::supports(kCheckedBatches)) {
    assumed_contiguous(tensor);
  } else {
    contiguous(tensor);
  }
  if (tag != 0) apply(rules::kHcclIgnoresTags);
}

void CardRules::from_any_rank() const {
  apply(rules::kHcclRecvFromAnyRank);
}

}  // namespace foothill::distributed
