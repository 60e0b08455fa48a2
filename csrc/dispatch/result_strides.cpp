// Sources: Ascend/pytorch, OpPreparation.cpp, and Ascend/op-plugin, op_plugin_functions.yaml and
// each operator's adapter.
#include "dispatch/result_strides.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "chips/operators.h"
#include "delegate/values.h"
#include "dispatch/registration.h"
#include "dispatch/rules/fallback.h"
#include "runtime/fork.h"
#include "runtime/machine.h"
#include "runtime/plain_tensor.h"

namespace foothill::dispatch {
namespace {

// clang-format off
// Copies follow their source, and transforms the order in which they take the dimensions.
constexpr std::string_view kKeepingStrides = "_fft_c2c _fft_c2r _fft_r2c _to_copy clone";

// The card has only their out forms, so PyTorch allocates the result.
constexpr std::string_view kAllocatedByPyTorch =
    "bitwise_left_shift bitwise_right_shift gcd gelu isneginf isposinf signbit softplus_backward "
    "triangular_solve";

// Steps of attention on the CPU, which hand each other results in their own order.
constexpr std::string_view kAttentionSteps =
    "_scaled_dot_product_flash_attention_for_cpu "
    "_scaled_dot_product_flash_attention_for_cpu_backward";
// clang-format on

enum class Strides : uint8_t {
  kPyTorchs,
  kContiguous,
  kContiguousOnAclnn,  // For batch_first, aclop transposes its result as PyTorch does.
  kContiguousButVh,    // The third result of an SVD is a transposed view.
};

Strides find_strides(const c10::FunctionSchema& schema) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(schema.name().c_str(),
                                                                 schema.overload_name().c_str());
  const std::string stem = chips::stem_of(schema.name());
  const bool returns_argument = std::ranges::any_of(
      schema.returns(), [](const c10::Argument& result) { return result.alias_info() != nullptr; });
  if (returns_argument || !is_launched(op) || chips::lists(kKeepingStrides, stem) ||
      chips::lists(kAllocatedByPyTorch, stem) || chips::lists(kAttentionSteps, stem) ||
      falls_back(op, chips::rules_for(schema.name(), schema.overload_name()))) {
    return Strides::kPyTorchs;
  }
  if (chips::lists("gru lstm", stem)) return Strides::kContiguousOnAclnn;
  return stem == "_linalg_svd" ? Strides::kContiguousButVh : Strides::kContiguous;
}

runtime::ForkSafeMutex strides_mutex;

Strides strides_of(const c10::FunctionSchema& schema) {
  if (!schema.name().starts_with("aten::")) return Strides::kPyTorchs;
  static auto* const known = new std::unordered_map<const c10::FunctionSchema*, Strides>;
  const std::scoped_lock lock(strides_mutex);
  const auto found = known->find(&schema);
  return (found != known->end() ? found : known->emplace(&schema, find_strides(schema)).first)
      ->second;
}

// Dimensions of length 1 count too, since their strides can pass for channels_last.
bool may_have_other_strides(const at::Tensor& tensor) {
  if (!tensor.is_privateuseone() || tensor.layout() != at::kStrided || tensor.is_nested()) {
    return false;
  }
  if (tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) return true;
  const at::IntArrayRef sizes = tensor.sizes();
  const at::IntArrayRef strides = tensor.strides();
  uint64_t elements = 1;  // The other sizes of an empty tensor may overflow it.
  for (size_t dim = sizes.size(); dim-- > 0; elements *= std::max<uint64_t>(sizes[dim], 1)) {
    if (std::cmp_not_equal(strides[dim], elements)) return true;
  }
  return false;
}

at::Tensor with_contiguous_strides(at::Tensor tensor) {
  if (!may_have_other_strides(tensor)) return tensor;
  if (!runtime::is_plain(tensor) || !tensor.is_contiguous()) return tensor.contiguous();
  if (tensor.use_count() == 1) {
    tensor.unsafeGetTensorImpl()->empty_tensor_restride(at::MemoryFormat::Contiguous);
  }
  return tensor;
}

}  // namespace

bool result_is_contiguous(const c10::FunctionSchema& schema, size_t index) {
  const Strides strides = strides_of(schema);
  if (strides == Strides::kContiguousOnAclnn) return !runtime::options().jit_compile;
  return strides == Strides::kContiguous || (strides == Strides::kContiguousButVh && index != 2);
}

void restride_results(const c10::FunctionSchema& schema, Values results) {
  for (size_t i = 0; i < results.size(); ++i) {
    bool differs = false;
    delegate::for_each_tensor(
        results[i], [&](const at::Tensor& tensor) { differs |= may_have_other_strides(tensor); });
    if (differs && result_is_contiguous(schema, i)) {
      delegate::map_tensors(results[i], with_contiguous_strides);
    }
  }
}

EmptyOuts::EmptyOuts(const c10::FunctionSchema& schema, ConstValues arguments) {
  for (size_t end = arguments.size(); end > 0 && schema.arguments()[end - 1].is_out(); --end) {
    delegate::for_each_tensor(arguments[end - 1], [&](const at::Tensor& out) {
      if (runtime::is_plain(out) && out.numel() == 0) tensors_.push_back(out);
    });
  }
}

void EmptyOuts::restride() const {
  for (const at::Tensor& out : tensors_) {
    if (!may_have_other_strides(out) || !out.is_non_overlapping_and_dense()) continue;
    const at::Tensor values = out.contiguous();
    out.unsafeGetTensorImpl()->empty_tensor_restride(at::MemoryFormat::Contiguous);
    if (!values.is_same(out)) out.copy_(values);
  }
}

}  // namespace foothill::dispatch
