// Max pooling. The card's indices are int32, or are no indices at all:
// then the program gets true ones, and a finding if it has asked for them.
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <utility>

#include "chips/rules/pooling.h"
#include "delegate/bridge.h"
#include "delegate/delegate.h"
#include "dispatch/fake_tensors.h"
#include "dispatch/rules/formats.h"
#include "kernels/image/max_pool.h"
#include "ops/framework/loops.h"
#include "ops/framework/tensors.h"
#include "runtime/machine.h"
#include "runtime/memory/one_kernel.h"
#include "runtime/plain_tensor.h"
#include "runtime/report/muting.h"
#include "runtime/rules.h"

namespace foothill::ops {
namespace {

// PyTorch pools with indices even where it then drops them, or keeps them only for a derivative.
enum class IndicesUse : uint8_t { kProgram, kDerivative, kNone };
thread_local IndicesUse indices_use = IndicesUse::kProgram;

IndicesUse use_of_dropped_indices(const at::Tensor& self) {
  const bool differentiates = !runtime::is_plain(self) || self._fw_grad(/*level=*/0).defined() ||
                              (self.requires_grad() && c10::GradMode::is_enabled()) ||
                              c10::impl::dispatch_mode_enabled();
  return differentiates ? IndicesUse::kDerivative : IndicesUse::kNone;
}

// None unless the call is plainly valid. Arguments: self, kernel_size, stride, padding, dilation
// and ceil_mode.
std::optional<kernels::PoolingAxis> pooling_axis(dispatch::ConstValues arguments, int64_t dim) {
  constexpr int64_t kLargest = 1 << 20;
  const auto setting = [&](size_t index, int64_t otherwise) {
    const auto values = arguments[index].toListRef();
    if (values.empty()) return otherwise;
    return values.size() > 2 ? -1 : (dim == -2 ? values.front() : values.back()).toInt();
  };
  const int64_t input = arguments[0].toTensor().size(dim);
  const int64_t window = setting(1, -1);
  const int64_t stride = setting(2, window);
  const int64_t padding = setting(3, -1);
  if (window < 1 || stride < 1 || std::max(window, stride) > kLargest || padding < 0 ||
      padding > window / 2 || setting(4, -1) != 1 || input + 2 * padding < window) {
    return std::nullopt;
  }
  const bool rounds_up = arguments[5].toBool();
  int64_t output = (input + 2 * padding - window + (rounds_up ? stride - 1 : 0)) / stride + 1;
  if ((output - 1) * stride >= input + padding) --output;  // It would start in the padding.
  return {{input, output, window, stride, padding}};
}

// Replaces the arguments with the results, if Foothill's kernel serves.
bool pool_planes(dispatch::ConstValues arguments, c10::Stack& stack) {
  const at::Tensor self = arguments[0].toTensor();
  if (!is_bare(self) || !is_kernel_float(self.scalar_type()) || !self.is_contiguous() ||
      (self.dim() != 3 && self.dim() != 4)) {
    return false;
  }
  const auto down = pooling_axis(arguments, -2);
  const auto across = pooling_axis(arguments, -1);
  if (!down || !across) return false;
  const kernels::PoolingShape shape{self.numel() / down->input / across->input, *down, *across};
  if (!shape.suits_kernel()) return false;
  c10::DimVector sizes(self.sizes().slice(0, self.dim() - 2));
  sizes.append({down->output, across->output});
  at::Tensor result = empty_npu(sizes, self.scalar_type(), self.device().index());
  at::Tensor indices = empty_npu(sizes, at::kLong, self.device().index());
  kernels::max_pool(
      shape, read(self), write(result),
      indices_use == IndicesUse::kNone ? nullptr : indices.mutable_data_ptr<int64_t>(),
      torch_threads());
  torch::jit::drop(stack, arguments.size());
  torch::jit::push(stack, std::move(result), std::move(indices));
  return true;
}

// What the card keeps for backward: int32 indices, or in two dimensions a mask with a row for each
// place in the window. Source: Ascend/op-plugin, MaxPool2dWithIndicesKernelNpuOpApi.cpp.
size_t bytes_of_indices(const at::Tensor& result, bool planar, at::IntArrayRef window) {
  if (!planar || !runtime::supports(chips::kAclopKernels) || runtime::uses_compatible_impl() ||
      result.numel() == 0) {
    return 4 * result.numel();
  }
  const int64_t plane = result.size(-2) * result.size(-1);
  return result.numel() / plane * window.front() * window.back() * ((plane + 15) / 16 + 1) * 32;
}

void pool_values(const c10::OperatorHandle& op, c10::Stack* stack) {
  const auto arguments = dispatch::ConstValues(*stack).last(op.schema().arguments().size());
  const IndicesUse use = use_of_dropped_indices(arguments[0].toTensor());
  const auto restore =
      c10::make_scope_exit([before = std::exchange(indices_use, use)] { indices_use = before; });
  const auto pool = [&] {
    op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
  };
  if (!runtime::is_plain(arguments[0].toTensor())) return pool();
  const at::DimVector window = arguments[1].toDimVector();
  runtime::memory::OneKernel memory;
  pool();
  const at::Tensor& result = stack->back().toTensor();
  memory.stand_for(
      result, {.kept = bytes_of_indices(result, op.schema().name() == "aten::max_pool2d", window)});
  memory.count_results();
}

// The rule that says what the card gives in place of indices. Null if it gives indices.
const chips::Rule* rule_for_indices(const c10::FunctionSchema& schema,
                                    dispatch::ConstValues arguments) {
  const std::string stem = chips::stem_of(schema.name());
  const bool aclop = dispatch::generation_of(stem, {.aclop = true, .aclnn = true}, schema,
                                             arguments) == chips::Generation::kAclop;
  const bool planar = stem == "max_pool2d_with_indices";
  if (planar && !aclop && runtime::uses_compatible_impl()) return nullptr;
  const chips::Rule& rule = planar  ? chips::rules::kPoolingMask
                            : aclop ? chips::rules::kVolumeIndicesAclop
                                    : chips::rules::kVolumeIndices;
  return (rule.chips & runtime::settings().chip.family) != 0 ? &rule : nullptr;
}

dispatch::Rule indices_rule(const dispatch::OperatorInfo& op) {
  return [&schema = op.schema, name = op.name](dispatch::ConstValues arguments,
                                               dispatch::Verdict& verdict) {
    if (indices_use != IndicesUse::kProgram || verdict.refused) return;
    if (const auto* rule = rule_for_indices(schema, arguments)) runtime::apply_rule(name, *rule);
  };
}

const dispatch::RuleFor kPlanarIndices("max_pool2d_with_indices", indices_rule);
const dispatch::RuleFor kVolumetricIndices("max_pool3d_with_indices", indices_rule);

bool has_int32_indices(const c10::FunctionSchema& schema, dispatch::ConstValues arguments) {
  if (schema.name() != "aten::adaptive_max_pool3d") {
    return rule_for_indices(schema, arguments) == nullptr;
  }
  // They widened with the chip that dropped aclop, and float64 is pooled on the CPU.
  return runtime::supports(chips::kAclopKernels) &&
         arguments[0].toTensor().scalar_type() != at::kDouble;
}

// Serves fake tensors too (foothill/patches/pooling.py).
void pool_with_indices(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  const auto arguments = dispatch::ConstValues(*stack).last(op.schema().arguments().size());
  const bool fake = dispatch::is_fake(arguments[0].toTensor());
  // Inductor's code reads int64, whatever an operator returns.
  const bool compiled = !fake && runtime::Muting::current() != nullptr;
  const bool narrows =
      indices_use == IndicesUse::kProgram && !compiled && has_int32_indices(op.schema(), arguments);
  if (fake) {
    op.callBoxed(stack);
  } else if (op.schema().name() != "aten::max_pool2d_with_indices" ||
             !pool_planes(arguments, *stack)) {
    delegate::Delegated(op.schema())(op, keys, stack);
  }
  if (narrows) stack->back() = stack->back().toTensor().to(at::kInt);
}

void pool_into(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  const at::Tensor indices = stack->back().toTensor();
  const bool narrow = indices.scalar_type() == at::kInt;
  if (narrow) stack->back() = indices.new_empty({0}, indices.options().dtype(at::kLong));
  delegate::Delegated(op.schema())(op, keys, stack);
  if (!narrow) return;
  const at::Tensor wide = stack->back().toTensor();
  stack->back() = indices.resize_(wide.sizes()).copy_(wide);
}

void register_pooling_composites(torch::Library& m) {
  // On any accelerator PyTorch takes a route for max_pool1d that is slow here.
  m.impl("max_pool1d", torch::CppFunction::makeFromBoxedFunction<delegate::bridge>());
  for (const char* name : {"max_pool2d", "max_pool3d"}) {
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<pool_values>());
  }
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  register_pooling_composites(m);
  for (const char* name :
       {"max_pool2d_with_indices", "max_pool3d_with_indices", "adaptive_max_pool3d"}) {
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<pool_with_indices>());
    m.impl(c10::str(name, ".out").c_str(), torch::CppFunction::makeFromBoxedFunction<pool_into>());
  }
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  register_pooling_composites(m);
}

}  // namespace foothill::ops
