#include "dispatch/launch.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include <array>
#include <optional>

#include "delegate/values.h"
#include "dispatch/inner_steps.h"
#include "dispatch/result_strides.h"
#include "dispatch/rules/conversions.h"
#include "dispatch/rules/formats.h"
#include "dispatch/saturation.h"
#include "runtime/device/device.h"
#include "runtime/device/observer.h"
#include "runtime/errors.h"
#include "runtime/kernel_scope.h"
#include "runtime/machine.h"
#include "runtime/naming.h"

namespace foothill::dispatch {
namespace {

using at::Tensor;
using delegate::for_each_tensor;
using runtime::KernelScope;

// A storage can shrink under its tensors: FSDP frees its parameters so.
void check_storage(const OperatorInfo& op, size_t index, const Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (impl.is_python_dispatch() || !impl.has_storage() || impl.is_nested() || impl.numel() == 0) {
    return;
  }
  const size_t needed =
      impl.is_contiguous()
          ? (impl.storage_offset() + impl.numel()) * impl.itemsize()
          : at::detail::computeStorageNbytes(impl.sizes(), impl.strides(), impl.itemsize(),
                                             impl.storage_offset());
  const size_t held = impl.unsafe_storage().nbytes();
  if (needed <= held) return;
  runtime::fail(
      op.name, runtime::kOpsParam,
      c10::str(op.schema.arguments()[index].name(), " of shape ", impl.sizes(), " needs ", needed,
               " bytes of storage, but has ", held, ": its storage was freed or shrunk"));
}

void check_storages(const OperatorInfo& op, ConstValues arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (op.accesses[i] == Access::kNone) continue;
    for_each_tensor(arguments[i], [&](const Tensor& tensor) { check_storage(op, i, tensor); });
  }
}

Verdict check_rules(const OperatorInfo& op, Values arguments) {
  Verdict verdict{.refused = is_inner_step(), .may_overflow = op.may_overflow, .formats = {}};
  if (!verdict.refused) {
    for (const Rule& rule : op.rules) rule(arguments, verdict);
  }
  if (op.substitute) op.substitute(arguments);
  return verdict;
}

// Tells the observer, if there is one, of a launch's start and end.
class Observation {
 public:
  Observation(const OperatorInfo& op, ConstValues arguments) : observer_(runtime::observer) {
    if (observer_ == nullptr) return;
    launch_.emplace(accesses_of(op, arguments));
    observer_->before(*launch_);
  }
  ~Observation() {
    if (launch_) observer_->after(*launch_);
  }
  Observation(const Observation&) = delete;
  Observation& operator=(const Observation&) = delete;

 private:
  static runtime::Launch accesses_of(const OperatorInfo& op, ConstValues arguments) {
    std::vector<at::TensorBase> reads;
    std::vector<at::TensorBase> writes;
    std::optional<c10::Device> device;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Access access = op.accesses[i];
      for_each_tensor(arguments[i], [&](const Tensor& tensor) {
        if (access == Access::kRead || access == Access::kUpdate) reads.push_back(tensor);
        if (is_written(access)) writes.push_back(tensor);
        if (!device && tensor.is_privateuseone()) device = tensor.device();
      });
      if (!device && arguments[i].isDevice() && arguments[i].toDevice().is_privateuseone()) {
        device = arguments[i].toDevice();
      }
    }
    const auto* guard = c10::impl::getDeviceGuardImpl(runtime::kNpu);
    return {op.name, guard->getStream(runtime::resolve_device(device)), reads, writes};
  }

  runtime::Observer* observer_;
  std::optional<runtime::Launch> launch_;
};

Values execute(const OperatorInfo& op, Kernel kernel) {
  try {
    return op.adds_name_to_errors ? runtime::with_name_in_errors(op.name, kernel) : kernel();
  } catch (const std::bad_alloc&) {
    TORCH_CHECK_WITH(OutOfMemoryError, false,
                     "NPU out of memory. The host has no room for the workspace of ", op.name, ".");
  }
}

}  // namespace

void launch(const OperatorInfo& op, Values arguments, Kernel kernel) {
  if (KernelScope::active()) {
    kernel();
    return;
  }
  check_storages(op, arguments);
  const Verdict verdict = check_rules(op, arguments);
  Values results;
  {
    const KernelScope scope({verdict.refused, op.widens_steps});
    const Observation observation(op, arguments);
    std::optional<Saturation> saturation;
    if ((verdict.may_overflow || op.takes_overflow) && runtime::saturates()) {
      saturation.emplace(op, arguments);
    }
    const EmptyOuts outs(op.schema, arguments);
    results = execute(op, kernel);
    outs.restride();
    restride_results(op.schema, results);
    if (saturation) saturation->finish(results);
    apply_formats(verdict, results);
  }
  if (op.checks_new_dtypes && runtime::options().jit_compile) check_new_dtypes(op.name, results);
}

void launch_boxed(const OperatorInfo& op, torch::jit::Stack& stack,
                  c10::function_ref<void()> kernel) {
  const size_t first = stack.size() - op.accesses.size();
  launch(op, Values(stack).subspan(first), [&] {
    kernel();
    return Values(stack).subspan(first);
  });
}

void launch(std::string_view name, at::TensorList reads, at::TensorList writes,
            c10::function_ref<void()> kernel) {
  static const auto* const schema = new c10::FunctionSchema(
      torch::jit::parseSchema("work(Tensor[] input, Tensor(a!)[] output) -> ()"));
  OperatorInfo op(*schema);
  op.name = name;
  op.may_overflow = op.adds_name_to_errors = false;
  std::array<c10::IValue, 2> arguments{reads, writes};
  launch(op, arguments, [&] {
    kernel();
    return Values();
  });
}

void rehearse(const OperatorInfo& op, Values arguments, Kernel kernel) {
  if (KernelScope::active()) {
    kernel();
    return;
  }
  const Verdict verdict = check_rules(op, arguments);
  Values results;
  {
    const KernelScope scope({verdict.refused, op.widens_steps});
    results = execute(op, kernel);
  }
  if (op.checks_new_dtypes && runtime::options().jit_compile) check_new_dtypes(op.name, results);
}

}  // namespace foothill::dispatch
