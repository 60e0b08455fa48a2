#include "dispatch/streams/recording.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <cstring>

#include "delegate/values.h"
#include "dispatch/dry/values.h"
#include "dispatch/result_strides.h"
#include "dispatch/rules/formats.h"
#include "dispatch/streams/blank_results.h"
#include "dispatch/streams/ordering.h"
#include "runtime/errors.h"
#include "runtime/kernel_scope.h"
#include "runtime/races/race.h"
#include "runtime/streams/capture.h"
#include "runtime/streams/stream.h"

namespace foothill::dispatch {
namespace {

using at::Tensor;
using runtime::streams::Turn;

// A task runs on whichever thread lets it, and must be deaf to that thread's modes.
struct PlainThread {
  c10::InferenceMode no_inference{false};
  c10::AutoGradMode no_grad{false};
  c10::impl::ForceDispatchKeyGuard keys{c10::default_included_set, c10::default_excluded_set};
};

// Arguments or results, with each tensor as a task keeps it.
class FrozenValues {
 public:
  void add(const OperatorInfo& op, c10::Stream stream, c10::IValue value, bool written) {
    delegate::map_tensors(value, [&](const Tensor& tensor) {
      if (tensor.unsafeGetTensorImpl()->is_wrapped_number() || tensor._is_zerotensor())
        return tensor;
      if (tensor.is_cpu() && !is_streamed(op, tensor, written)) {
        Tensor copy = tensor.variable_data().clone();
        if (runtime::streams::recording_of(stream))
          host_values_.emplace_back(tensor.variable_data(), copy);
        return copy;
      }
      tensors_.push_back(runtime::streams::freeze(stream, tensor, written));
      return placeholder();
    });
    values_.push_back(std::move(value));
  }

  torch::jit::Stack thaw(const Turn& turn) const {
    report_changed_host_values(turn);
    torch::jit::Stack stack = values_;
    auto next = tensors_.begin();
    for (c10::IValue& value : stack) {
      delegate::map_tensors(value, [&](Tensor tensor) {
        return tensor.is_same(placeholder()) ? next++->thaw(turn) : std::move(tensor);
      });
    }
    return stack;
  }

 private:
  static const Tensor& placeholder() {
    static const auto* const tensor = new Tensor(at::detail::empty_cpu({0}, at::kByte));
    return *tensor;
  }

  void report_changed_host_values(const Turn& turn) const {
    for (const auto& [original, copy] : host_values_) {
      const runtime::KernelScope not_the_programs;
      if (original.eq(copy).logical_or(copy.ne(copy)).all().item<bool>()) continue;
      runtime::races::report_stale(runtime::races::Race::kChangedSinceCapture, turn.actor);
    }
  }

  torch::jit::Stack values_;
  std::vector<runtime::streams::FrozenTensor> tensors_;
  std::vector<std::pair<Tensor, Tensor>> host_values_;
};

void place_result(const OperatorInfo& op, const c10::IValue& result, const c10::IValue& place) {
  if (place.isTensorList()) {
    const auto places = place.toListRef();
    for (size_t i = 0; i < places.size(); ++i)
      place_result(op, result.toListRef().at(i), places[i]);
  }
  if (!place.isTensor() || !result.isTensor()) return;
  const Tensor& to = place.toTensor();
  const Tensor& from = result.toTensor();
  if (!to.defined() || !from.defined()) return;
  if (to.sizes() != from.sizes()) {
    runtime::not_implemented(c10::str("this call of ", op.name,
                                      " in a graph: its result has shape ", from.sizes(),
                                      ", but was captured with ", to.sizes()));
  }
  if (to.dtype() != from.dtype() || !to.is_contiguous() || !from.is_contiguous() ||
      from.is_conj() || from.is_neg() || dry::is_dry()) {
    to.copy_(from);
  } else if (to.numel() != 0) {
    std::memmove(to.mutable_data_ptr(), from.const_data_ptr(), to.nbytes());
  }
}

struct RecordedCall {
  const OperatorInfo& op;
  c10::OperatorHandle handle;
  Verdict verdict;
  FrozenValues arguments = {};
  FrozenValues results = {};  // None for those that are arguments.

  void run(const Turn& turn) const {
    const PlainThread plain;
    torch::jit::Stack stack = arguments.thaw(turn);
    torch::jit::Stack places = results.thaw(turn);
    execute_in_turn(op, stack, verdict, turn, [&] {
      const c10::impl::ExcludeDispatchKeyGuard below(
          c10::autograd_dispatch_keyset_with_ADInplaceOrView);
      handle.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), &stack);
      for (size_t i = 0; i < places.size(); ++i) place_result(op, stack[i], places[i]);
      return Values(places);
    });
  }
};

bool is_an_argument(const c10::IValue& result, const torch::jit::Stack& arguments) {
  bool found = false;
  for (const c10::IValue& argument : arguments) {
    delegate::for_each_tensor(argument, [&](const Tensor& tensor) {
      found |=
          result.isTensor() && result.toTensor().defined() && result.toTensor().is_alias_of(tensor);
    });
  }
  return found;
}

}  // namespace

void record_call(const OperatorInfo& op, const Verdict& verdict, c10::Stream stream,
                 torch::jit::Stack& stack) {
  const c10::OperatorHandle handle = c10::Dispatcher::singleton().findSchemaOrThrow(
      op.schema.name().c_str(), op.schema.overload_name().c_str());
  const torch::jit::Stack arguments = torch::jit::pop(stack, op.accesses.size());
  const auto call = std::make_shared<RecordedCall>(RecordedCall{op, handle, verdict});
  call->verdict.formats.clear();
  {
    const runtime::KernelScope scope({verdict.refused, op.widens_steps});
    const EmptyOuts outs(op.schema, arguments);
    torch::jit::Stack results = blank_results(handle, arguments, stream.device());
    outs.restride();
    restride_results(op.schema, results);
    apply_formats(verdict, results);
    for (size_t i = 0; i < arguments.size(); ++i) {
      call->arguments.add(op, stream, arguments[i], is_written(op.accesses[i]));
    }
    for (c10::IValue& result : results) {
      call->results.add(op, stream, is_an_argument(result, arguments) ? c10::IValue() : result,
                        true);
      stack.push_back(std::move(result));
    }
  }
  // Some operators know only in their kernel that the card would go through the host.
  if (runtime::host_wait != runtime::HostWait::kNone && runtime::streams::is_capturing(stream)) {
    runtime::streams::synchronize(stream, op.name);
  }
  runtime::streams::submit(stream, op.label, [call](const Turn& turn) {
    call->run(turn);
    return true;
  });
}

void record_work(std::shared_ptr<const OperatorInfo> op, c10::Stream stream, at::TensorList reads,
                 at::TensorList writes, Repeatable kernel) {
  FrozenValues lists;
  lists.add(*op, stream, reads, false);
  lists.add(*op, stream, writes, true);
  const char* label = op->label;
  runtime::streams::submit(
      stream, label, [op = std::move(op), lists, kernel = std::move(kernel)](const Turn& turn) {
        const PlainThread plain;
        torch::jit::Stack stack = lists.thaw(turn);
        execute_in_turn(*op, stack, {}, turn, [&] {
          kernel(stack[0].toTensorVector(), stack[1].toTensorVector());
          return Values();
        });
        return true;
      });
}

}  // namespace foothill::dispatch
