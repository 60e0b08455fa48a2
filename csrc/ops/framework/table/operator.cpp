#include "ops/framework/table/operator.h"

#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include <algorithm>
#include <functional>

#include "delegate/values.h"
#include "dispatch/dry/kernels.h"
#include "dispatch/inner_steps.h"
#include "dispatch/launch.h"
#include "dispatch/rules/rank.h"
#include "ops/framework/out.h"
#include "ops/framework/overlap.h"
#include "ops/framework/table/checks.h"
#include "ops/framework/table/steps_gradient.h"
#include "runtime/kernel_scope.h"
#include "runtime/naming.h"
#include "runtime/plain_tensor.h"
#include "runtime/report/journal.h"

namespace foothill::ops::table {
namespace {

using c10::IValue;
using dispatch::ConstValues;

c10::FunctionSchema parse(const char* text) {
  c10::FunctionSchema schema = torch::jit::parseSchema(text);
  schema.setAliasAnalysis(c10::AliasAnalysisKind::FROM_SCHEMA);
  return schema;
}

bool holds_tensor(const IValue& value) {
  return value.isTensor() && value.toTensor().defined();
}

std::vector<Tensor> tensors_of(const IValue& value) {
  std::vector<Tensor> tensors;
  delegate::for_each_tensor(value, [&](const Tensor& tensor) { tensors.push_back(tensor); });
  return tensors;
}

void fit_output(const Call& call, const Argument& output, const Tensor& value) {
  call.check_dtype(output, {value.scalar_type()});
  if (output.sym_sizes() != value.sym_sizes()) output.resize__symint(value.sym_sizes());
}

// The card's kernel writes in place, so the rules of copy_ have no say.
void write_back(std::string_view op, const Tensor& target, const Tensor& value) {
  const auto copy = [&] { target.copy_(value); };
  const bool is_real =
      target.is_privateuseone() && runtime::is_plain(target) && runtime::is_plain(value);
  is_real ? dispatch::launch(op, {value}, {target}, copy) : copy();
}

}  // namespace

Family::Family(std::span<const Entry> entries) {
  all().push_back(entries);
}

std::vector<std::span<const Entry>>& Family::all() {
  static auto* const families = new std::vector<std::span<const Entry>>;
  return *families;
}

std::map<std::string, Operator, std::less<>>& Operator::all() {
  static auto* const operators = new std::map<std::string, Operator, std::less<>>;
  return *operators;
}

Operator::Operator(const Entry& entry)
    : entry_(entry),
      schema_(parse(entry.schema)),
      info_(schema_),
      rules_(schema_),
      name_(schema_.name().substr(schema_.name().rfind(':') + 1)) {
  for (const int index : entry.writes) info_.accesses[index] = dispatch::Access::kUpdate;
  for (size_t i = 0; i < info_.accesses.size(); ++i) {
    if (is_written(info_.accesses[i])) written_.push_back(i);
  }
}

void Operator::link() {
  handle_ = new c10::OperatorHandle(c10::Dispatcher::singleton().findSchemaOrThrow(
      schema_.name().c_str(), schema_.overload_name().c_str()));
  if (!entry_.main.empty()) main_ = &named(entry_.main);
  if (schema_.name().starts_with("foothill::")) {
    name_ = main_->name_;
    info_.rename(main_->info_.name);
  }
  // A gradient sums, even where its operator only moves.
  info_.may_overflow = entry_.role == Role::kGradient || !main_->entry_.moves;
  info_.checks_new_dtypes = entry_.role != Role::kGradient;
  // What stands in for a tensor that was not saved holds no values, and so no NaN to look for.
  if (entry_.role == Role::kGradient) {
    for (size_t place = 0; const Operand& operand : main_->entry_.backward.operands) {
      if (operand.kind == Operand::kLike) info_.accesses[place] = dispatch::Access::kNone;
      ++place;
    }
  }
  // ATB has kernels of its own, whatever the formats and jit_compile.
  const bool is_atb = schema_.name().starts_with("atb::");
  if (entry_.role != Role::kGradient && !is_atb) {
    info_.takes_aclop = [this](ConstValues arguments) {
      return call_on(arguments).generation() == Generation::kAclop;
    };
  }
  info_.rules = {[this](ConstValues arguments, dispatch::Verdict& verdict) {
    // The forward call has met a gradient's refusals.
    verdict.refused = entry_.role == Role::kGradient;
    if (!verdict.refused) check(arguments);
  }};
  if (is_atb) info_.rules.insert(info_.rules.begin(), dispatch::atb_rank_rule(info_));
}

bool Operator::returns_as_new(size_t argument) const {
  return schema_.arguments()[argument].alias_info() == nullptr &&
         std::ranges::count(entry_.returned, static_cast<int>(argument)) != 0;
}

// An out form has more at the end, and a gradient at both ends.
ConstValues Operator::mains_arguments(ConstValues arguments) const {
  const size_t first = entry_.role == Role::kGradient ? main_->schema_.returns().size() : 0;
  return arguments.subspan(first, main_->schema_.arguments().size());
}

Call Operator::call_on(ConstValues arguments) const {
  return make_call(name_, main_->entry_, main_->schema_, mains_arguments(arguments),
                   entry_.role == Role::kGradient);
}

void Operator::check(ConstValues arguments) const {
  const Call call = call_on(arguments);
  check_entry(call, main_->entry_, main_->schema_, mains_arguments(arguments));
  if (main_->rules_.empty()) return;
  dispatch::Verdict verdict;
  main_->rules_.check(name_, mains_arguments(arguments), call.generation(), verdict);
}

void Operator::launch(Stack& stack) const {
  if (runtime::KernelScope::active()) check(stack);  // Then it is no launch, and meets no rule.
  dispatch::launch_boxed(info_, stack, [&] { compute(stack, /*above_autograd=*/false); });
}

void Operator::rehearse(Stack& stack) const {
  // A dry run has checked the real tensors, which have formats.
  if (runtime::KernelScope::active() && (!dispatch::dry::is_dry() || dispatch::dry::intercepts()))
    check(stack);
  dispatch::rehearse(info_, stack, [&] { return compute(stack, /*above_autograd=*/false); });
}

void Operator::compose(Stack& stack) const {
  if (entry_.role != Role::kGradient) check(stack);
  // It is no launch, so it counts itself, unless it is another's step or is being traced.
  const bool counts =
      runtime::recording_findings() && !runtime::KernelScope::active() &&
      !call_on(stack).is_meta() &&
      !c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::FAKE);
  runtime::with_name_in_errors(info_.name, [&] { compute(stack, /*above_autograd=*/true); });
  if (counts) runtime::journal::count_operator(info_.label, entry_.role == Role::kGradient);
}

void Operator::launch_above_autograd(Stack& stack) const {
  const auto steps = [&] { return compute(stack, /*above_autograd=*/true); };
  dispatch::launch_boxed(
      info_, stack, [&] { dispatch::record_as_inner_steps(steps); }, /*above_autograd=*/true);
}

dispatch::Values Operator::compute(Stack& stack, bool above_autograd) const {
  // The card's kernel sees its arguments' dtypes, so autocast must not change those of its steps.
  const c10::impl::ExcludeDispatchKeyGuard opaque(
      above_autograd
          ? c10::autocast_dispatch_keyset
          : c10::autocast_dispatch_keyset | c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  const Call call = call_on(stack);
  if (entry_.role == Role::kGradient) {
    const bool create_graph = above_autograd && c10::GradMode::is_enabled();
    stack = differentiate_steps(call, main_->schema_, stack, create_graph,
                                [&](Stack& inputs) { main_->run_function(call, inputs); });
  } else if (entry_.role != Role::kForm) {
    run_function(call, stack);
  } else {
    written_.empty() ? run_functional_form(call, stack) : run_writing_form(call, stack);
  }
  return stack;
}

void Operator::run_function(const Call& call, Stack& stack) const {
  Stack results;
  results.reserve(schema_.returns().size());
  Frame frame(schema_, stack.data(), results);
  entry_.function(call, frame);
  stack = entry_.role == Role::kComposite ? std::move(results)
                                          : with_returned_arguments(stack, std::move(results));
}

Stack Operator::with_returned_arguments(const Stack& arguments, Stack fresh) const {
  if (std::empty(entry_.returned)) return fresh;
  Stack results;
  auto next = fresh.begin();
  for (const int index : entry_.returned) results.push_back(index < 0 ? *next++ : arguments[index]);
  return results;
}

void Operator::run_writing_form(const Call& call, Stack& stack) const {
  const ConstValues inputs = mains_arguments(stack);
  Stack values(inputs.begin(), inputs.end());
  main_->run_function(call, values);
  // Every output is checked before any is written.
  std::vector<Out> outs;
  for (size_t i = 0; i < written_.size(); ++i) {
    const std::string& name = schema_.arguments()[written_[i]].name();
    Tensor& target = stack[written_[i]].toTensor();
    const Tensor& value = values[i].toTensor();
    call.check_given({name, target});
    if (written_[i] < inputs.size()) {
      target.copy_(value);
    } else if (call.is_meta()) {
      fit_output(call, {name, target}, value);
    } else {
      outs.emplace_back(call, name, target, value.sizes(), value.scalar_type());
    }
  }
  for (size_t i = 0; i < outs.size(); ++i) {
    outs[i].dense().copy_(values[i].toTensor());
    outs[i].commit();
  }
  stack = with_returned_arguments(stack, {values.begin() + std::ssize(written_), values.end()});
}

void Operator::run_functional_form(const Call& call, Stack& stack) const {
  Stack results;
  for (const size_t index : main_->written_) {
    if (stack[index].isNone()) stack[index] = Tensor();
    delegate::map_tensors(stack[index], [](const Tensor& tensor) {
      return tensor.clone(at::MemoryFormat::Contiguous);
    });
    results.push_back(stack[index]);
  }
  // The function looks for overlaps among the call's inputs, which are now the copies.
  const Call on_copies = make_call(call.op(), main_->entry_, main_->schema_, stack, false);
  Stack fresh;
  Frame frame(main_->schema_, stack.data(), fresh);
  main_->entry_.function(on_copies, frame);
  results.insert(results.end(), fresh.begin(), fresh.end());
  stack = std::empty(entry_.returned) ? std::move(results)
                                      : with_returned_arguments(stack, std::move(fresh));
}

// The functional form works on copies, so it cannot tell.
void Operator::check_targets(const Call& call, const Stack& stack) const {
  std::vector<Argument> targets;
  for (const size_t index : written_) {
    const std::string& name = schema_.arguments()[index].name();
    for (const Tensor& target : tensors_of(stack[index])) {
      if (target.device() != call.device()) {
        runtime::fail_on_mixed_devices(call.op(), name, target.device(), call.device());
      }
      for (const Argument& other : targets) {
        const bool has_memory =
            runtime::is_plain(target) && runtime::is_plain(other) && !call.is_meta();
        call.check(!other.is_same(target) && !(has_memory && overlaps(target, other)), kOpsParam,
                   name, " must not share memory with ", other.name);
      }
      targets.emplace_back(name, target);
    }
  }
}

void Operator::write_through_functional(Stack& stack) const {
  const Call call = call_on(stack);
  check_targets(call, stack);
  const Operator& functional = named(entry_.functional);
  Stack values(stack.begin(), stack.begin() + std::ssize(functional.schema_.arguments()));
  // Backward may need the values that are about to be overwritten.
  for (const Operand& operand : functional.entry_.backward.operands) {
    if (operand.kind == Operand::kArgument && is_written(info_.accesses[operand.number]) &&
        holds_tensor(values[operand.number]) && c10::GradMode::is_enabled()) {
      values[operand.number] = values[operand.number].toTensor().clone();
    }
  }
  // PyTorch resolves a lazy negation within the list that it is given.
  for (const size_t index : written_) delegate::map_tensors(values[index], std::identity());
  functional.handle().callBoxed(values);
  runtime::with_name_in_errors(info_.name, [&] {
    for (size_t i = 0; i < written_.size(); ++i) {
      const std::vector<Tensor> copies = tensors_of(values[i]);
      for (auto copy = copies.begin(); const Tensor& target : tensors_of(stack[written_[i]])) {
        fit_output(call, {schema_.arguments()[written_[i]].name(), target}, *copy);
        // A leaf can take no history. As on the card, it is written, and the result has that.
        const bool stays_leaf = returns_as_new(written_[i]) && c10::GradMode::is_enabled() &&
                                target.requires_grad() && target.is_leaf();
        const c10::AutoGradMode mode(c10::GradMode::is_enabled() && !stays_leaf);
        write_back(info_.name, target, *copy);
        if (stays_leaf) stack[written_[i]] = *copy;
        ++copy;
      }
    }
  });
  stack = with_returned_arguments(stack, {values.begin() + std::ssize(written_), values.end()});
}

void Operator::run_front(Stack& stack, c10::function_ref<void(Stack&)> rest) const {
  const auto proceed = [&] {
    Stack values = stack;
    rest(values);
    return values;
  };
  const Next next{stack, proceed};
  Stack results;
  Frame frame(schema_, stack.data(), results, &next);
  entry_.front(call_on(stack), frame);
  stack = std::move(results);
}

}  // namespace foothill::ops::table
