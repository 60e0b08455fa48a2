#include "dispatch/launch.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include <array>
#include <optional>

#include "chips/rules/graphs.h"
#include "delegate/values.h"
#include "dispatch/dry/kernels.h"
#include "dispatch/inner_steps.h"
#include "dispatch/result_strides.h"
#include "dispatch/rules/conversions.h"
#include "dispatch/rules/formats.h"
#include "dispatch/saturation.h"
#include "dispatch/streams/capture_rules.h"
#include "dispatch/streams/ordering.h"
#include "dispatch/streams/recording.h"
#include "runtime/device/device.h"
#include "runtime/device/observer.h"
#include "runtime/errors.h"
#include "runtime/kernel_scope.h"
#include "runtime/machine.h"
#include "runtime/memory/one_kernel.h"
#include "runtime/naming.h"
#include "runtime/report/journal.h"
#include "runtime/rules.h"
#include "runtime/streams/event.h"
#include "runtime/streams/stream.h"
#include "runtime/streams/sync_debug.h"

namespace foothill::dispatch {
namespace {

using at::Tensor;
using delegate::for_each_tensor;
using runtime::HostWait;
using runtime::KernelScope;
namespace streams = runtime::streams;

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
  runtime::host_wait = HostWait::kNone;
  Verdict verdict{.refused = KernelScope::active() || is_inner_step(),
                  .may_overflow = op.may_overflow,
                  .formats = {}};
  if (!verdict.refused) {
    for (const Rule& rule : op.rules) rule(arguments, verdict);
  }
  if (op.substitute) op.substitute(arguments);
  return verdict;
}

// Tells the observer, if there is one, of a launch's start and end.
class Observation {
 public:
  Observation(const OperatorInfo& op, ConstValues arguments, std::optional<c10::Stream> stream)
      : observer_(runtime::observer) {
    if (observer_ == nullptr) return;
    launch_.emplace(accesses_of(op, arguments, stream ? stream : stream_of(op, arguments)));
    observer_->before(*launch_);
  }
  ~Observation() {
    if (launch_) observer_->after(*launch_);
  }
  Observation(const Observation&) = delete;
  Observation& operator=(const Observation&) = delete;

 private:
  static runtime::Launch accesses_of(const OperatorInfo& op, ConstValues arguments,
                                     std::optional<c10::Stream> stream) {
    std::vector<at::TensorBase> reads;
    std::vector<at::TensorBase> writes;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Access access = op.accesses[i];
      for_each_tensor(arguments[i], [&](const Tensor& tensor) {
        if (access == Access::kRead || access == Access::kUpdate) reads.push_back(tensor);
        if (is_written(access)) writes.push_back(tensor);
      });
    }
    return {op.name, stream.value_or(runtime::current_stream(runtime::current_device())), reads,
            writes};
  }

  runtime::Observer* observer_;
  std::optional<runtime::Launch> launch_;
};

Values run_kernel(const OperatorInfo& op, Kernel kernel) {
  try {
    return op.adds_name_to_errors ? runtime::with_name_in_errors(op.name, kernel) : kernel();
  } catch (const std::bad_alloc&) {
    TORCH_CHECK_WITH(OutOfMemoryError, false,
                     "NPU out of memory. The host has no room for the workspace of ", op.name, ".");
  }
}

// The report lists Ascend's operators. The forms and gradients that Foothill generates for one
// have its label.
void count_if_ascends(const OperatorInfo& op) {
  const std::string& name = op.schema.name();
  if (name.starts_with("aten::")) return;
  const bool is_private = name.starts_with("foothill::");
  const bool is_gradient = is_private && name.ends_with("_gradient");
  if (name.starts_with("npu::") || name.starts_with("atb::") || is_gradient ||
      (is_private && name.ends_with("_functional"))) {
    runtime::journal::count_operator(op.label, is_gradient);
  }
}

Values execute(const OperatorInfo& op, Values arguments, const Verdict& verdict,
               std::optional<c10::Stream> stream, Kernel kernel) {
  const KernelScope scope({verdict.refused, op.widens_steps});
  const Observation observation(op, arguments, stream);
  runtime::memory::OneKernel memory;
  std::optional<Saturation> saturation;
  if ((verdict.may_overflow || op.takes_overflow) && runtime::saturates()) {
    saturation.emplace(op, arguments);
  }
  const EmptyOuts outs(op.schema, arguments);
  const Values results = run_kernel(op, kernel);
  outs.restride();
  restride_results(op.schema, results);
  if (saturation) saturation->finish(results);
  apply_formats(verdict, results);
  saturation.reset();
  memory.count_results();
  if (runtime::recording_findings()) count_if_ascends(op);
  return results;
}

void execute_now(const OperatorInfo& op, Values arguments, const Verdict& verdict,
                 std::optional<c10::Stream> stream, Kernel kernel) {
  std::optional<Accesses> accesses;
  if (stream && op.touches_values && runtime::races::detecting()) {
    accesses.emplace(op, arguments, *stream,
                     runtime::races::Actor{op.label, runtime::current_site()},
                     host_wait_of(op, arguments));
  }
  const Values results = execute(op, arguments, verdict, stream, kernel);
  if (accesses) accesses->finish(results);
  if (op.checks_new_dtypes && runtime::options().jit_compile) check_new_dtypes(op.name, results);
}

// Brings the streams of a copy between two devices into order, before it and after it.
void with_both_streams(const OperatorInfo& op, ConstValues arguments, c10::Stream stream,
                       c10::function_ref<void()> copy) {
  const std::optional<c10::Stream> other = other_stream_of(op, arguments);
  if (other) streams::wait_stream(stream, *other);
  copy();
  if (other) streams::wait_stream(*other, stream);
}

// Whether the call must become a task. Before one that the host waits for, the stream catches up.
bool must_be_kept(const OperatorInfo& op, ConstValues arguments, c10::Stream stream) {
  if (!op.touches_values) return false;
  const HostWait wait = host_wait_of(op, arguments);
  if (wait == HostWait::kForCopy && streams::capture_forbids_blocking_copies()) {
    runtime::apply_rule(op.label, chips::rules::kBlockingCopyInCapture);
  }
  if (wait != HostWait::kNone) streams::synchronize(stream, op.label);
  if (wait != HostWait::kNone || !streams::is_diverted(stream)) return false;
  if (!KernelScope::active() && !is_inner_step() && streams::is_capturing(stream)) {
    check_capturable(op, arguments);
  }
  return true;
}

bool needs_gradient(ConstValues arguments) {
  bool found = false;
  for (const c10::IValue& value : arguments) {
    for_each_tensor(value, [&](const Tensor& tensor) { found |= tensor.requires_grad(); });
  }
  return found && c10::GradMode::is_enabled();
}

OperatorInfo describe_work(std::string_view name) {
  static const auto* const schema = new c10::FunctionSchema(
      torch::jit::parseSchema("work(Tensor[] input, Tensor(a!)[] output) -> ()"));
  OperatorInfo op(*schema);
  op.rename(name);
  op.may_overflow = op.adds_name_to_errors = false;
  return op;
}

}  // namespace

void launch(const OperatorInfo& op, Values arguments, Kernel kernel) {
  if (KernelScope::active()) {
    kernel();
    return;
  }
  check_storages(op, arguments);
  const Verdict verdict = check_rules(op, arguments);
  if (streams::sync_debug_mode != streams::SyncDebugMode::kOff && op.touches_values &&
      host_wait_of(op, arguments) != HostWait::kNone) {
    streams::note_sync(op.name);
  }
  const auto stream = runtime::races::detecting() ? stream_of(op, arguments) : std::nullopt;
  const auto run = [&] { execute_now(op, arguments, verdict, stream, kernel); };
  if (stream && op.is_copy) return with_both_streams(op, arguments, *stream, run);
  run();
}

void launch_boxed(const OperatorInfo& op, torch::jit::Stack& stack,
                  c10::function_ref<void()> kernel, bool above_autograd) {
  const auto run_kernel_or_not = [&] {
    dry::intercepts() ? dry::run(op, stack, kernel, above_autograd) : kernel();
  };
  if (KernelScope::runs_steps()) return run_kernel_or_not();
  const size_t first = stack.size() - op.accesses.size();
  const Values arguments = Values(stack).subspan(first);
  const auto run = [&] {
    run_kernel_or_not();
    return Values(stack).subspan(first);
  };
  const auto stream = streams::any_diverted() ? stream_of(op, arguments) : std::nullopt;
  if (!stream) return launch(op, arguments, run);

  check_storages(op, arguments);
  const Verdict verdict = check_rules(op, arguments);
  with_both_streams(op, arguments, *stream, [&] {
    if (!must_be_kept(op, arguments, *stream)) {
      return execute_now(op, arguments, verdict, stream, run);
    }
    if (!above_autograd || !needs_gradient(arguments))
      return record_call(op, verdict, *stream, stack);
    const KernelScope scope({verdict.refused, op.widens_steps, /*records_steps=*/true});
    restride_results(op.schema, run_kernel(op, run));
  });
}

void launch(std::string_view name, at::TensorList reads, at::TensorList writes,
            c10::function_ref<void()> kernel) {
  if (KernelScope::active()) return kernel();
  const OperatorInfo op = describe_work(name);
  const std::array<c10::IValue, 2> arguments{reads, writes};
  const c10::Stream stream =
      stream_of(op, arguments).value_or(runtime::current_stream(runtime::current_device()));
  runtime::host_wait = HostWait::kNone;
  if (!must_be_kept(op, arguments, stream)) return launch_on(stream, name, reads, writes, kernel);
  const KernelScope scope({.records_steps = true});
  kernel();
}

void launch_on(c10::Stream stream, std::string_view name, at::TensorList reads,
               at::TensorList writes, c10::function_ref<void()> kernel) {
  if (KernelScope::active()) return kernel();
  const OperatorInfo op = describe_work(name);
  std::array<c10::IValue, 2> arguments{reads, writes};
  check_storages(op, arguments);
  execute_now(op, arguments, check_rules(op, arguments), stream, [&] {
    kernel();
    return Values();
  });
}

void launch_later(c10::Stream stream, std::string_view name, at::TensorList reads,
                  at::TensorList writes, Repeatable kernel) {
  auto op = std::make_shared<const OperatorInfo>(describe_work(name));
  check_storages(*op, std::array<c10::IValue, 2>{reads, writes});
  record_work(std::move(op), stream, reads, writes, std::move(kernel));
}

void execute_in_turn(const OperatorInfo& op, Values arguments, const Verdict& verdict,
                     const streams::Turn& turn, Kernel kernel) {
  std::optional<Accesses> accesses;
  if (runtime::races::detecting()) {
    accesses.emplace(op, arguments, turn.stream, turn.actor, HostWait::kNone);
  }
  const runtime::memory::OneKernel memory;
  const Values results = execute(op, arguments, verdict, turn.stream, kernel);
  memory.count_nothing();
  if (accesses) accesses->finish(results);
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
    results = run_kernel(op, kernel);
  }
  if (op.checks_new_dtypes && runtime::options().jit_compile) check_new_dtypes(op.name, results);
}

}  // namespace foothill::dispatch
