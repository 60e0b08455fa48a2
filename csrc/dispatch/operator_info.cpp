#include "dispatch/operator_info.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <map>
#include <mutex>
#include <unordered_map>

#include "chips/operators.h"
#include "delegate/adapter.h"
#include "dispatch/rules/conversions.h"
#include "dispatch/rules/dtypes.h"
#include "dispatch/rules/fallback.h"
#include "dispatch/rules/formats.h"
#include "dispatch/rules/gelu.h"
#include "dispatch/rules/host_syncs.h"
#include "dispatch/rules/rank.h"
#include "dispatch/rules/reductions.h"
#include "dispatch/rules/tables.h"
#include "runtime/fork.h"
#include "runtime/report/site.h"

namespace foothill::dispatch {
namespace {

constexpr std::string_view kOnlyShapes = "_fused_sdp_choice is_set_to resize resize_as set";

runtime::ForkSafeMutex infos_mutex;

auto& own_rules() {
  static auto* const rules = new std::multimap<std::string_view, Rule (*)(const OperatorInfo&)>;
  return *rules;
}

// Where ATen's schemas say too little, or too much.
void correct_accesses(OperatorInfo& op) {
  const auto& arguments = op.schema.arguments();
  if (op.name == "copy") op.accesses[0] = Access::kOverwrite;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const bool is_statistic = arguments[i].name().starts_with("running_");
    if (is_statistic && op.name.find("backward") == std::string::npos &&
        !chips::lists("_batch_norm_no_update _native_batch_norm_legit_no_training", op.name)) {
      op.accesses[i] = Access::kUpdate;
    }
    if (op.name == "is_set_to") op.accesses[i] = Access::kNone;
  }
}

void add_rule(OperatorInfo& op, Rule rule) {
  if (rule) op.rules.push_back(std::move(rule));
}

}  // namespace

OperatorInfo::OperatorInfo(const c10::FunctionSchema& schema) : schema(schema) {
  rename(chips::stem_of(schema.name()));
  for (const c10::Argument& argument : schema.arguments()) {
    const bool written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    accesses.push_back(!written            ? Access::kRead
                       : argument.is_out() ? Access::kOverwrite
                                           : Access::kUpdate);
  }
}

void OperatorInfo::rename(std::string_view new_name) {
  name = new_name;
  label = runtime::label_of_operator(name);
}

OperatorInfo describe(const c10::OperatorHandle& handle) {
  OperatorInfo op(handle.schema());
  if (!op.schema.name().starts_with("aten::")) {
    op.adds_name_to_errors = false;
    add_rule(op, fallback_rule(handle));
    return op;
  }
  correct_accesses(op);
  op.touches_values = !handle.hasTag(at::Tag::inplace_view) && !chips::lists(kOnlyShapes, op.name);
  op.gives_values = handle.hasTag(at::Tag::data_dependent_output);
  op.is_copy = op.schema.name() == "aten::copy_" || op.name == "_to_copy";
  op.adds_name_to_errors = !handle.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU);
  const chips::OperatorRules card = chips::rules_for(op.schema.name(), op.schema.overload_name());
  if (add_conversion_rules(op)) {
    add_rule(op, table_rule(op, card));
    return op;
  }

  op.may_overflow = card.work != chips::Work::kMoves && card.work != chips::Work::kSelects;
  op.takes_overflow = op.name == "_amp_foreach_non_finite_check_and_unscale";
  op.widens_steps = delegate::Adapter(op.schema).widens_steps();
  op.substitute = gelu_substitution(op);
  if (!op.substitute) op.substitute = reduction_substitution(op, card);

  if (card.kernels.aclop) {
    op.takes_aclop = [&schema = op.schema, name = op.name,
                      kernels = card.kernels](ConstValues arguments) {
      return generation_of(name, kernels, schema, arguments) == chips::Generation::kAclop;
    };
  }

  const bool on_cpu = falls_back(handle, card);
  if (on_cpu) add_rule(op, fallback_rule(handle));
  add_rule(op, host_sync_rule(handle));
  if (!on_cpu) add_rule(op, dtype_rule(op, card));
  add_rule(op, format_rule(op, card));
  add_rule(op, table_rule(op, card));
  for (auto [own, end] = own_rules().equal_range(op.name); own != end; ++own) {
    add_rule(op, own->second(op));
  }
  if (card.kernels.any()) add_rule(op, rank_rule(op, card.kernels));
  if (!on_cpu) add_rule(op, documented_dtype_rule(op, card));
  return op;
}

const OperatorInfo& info_of(const c10::OperatorHandle& op) {
  static auto* const infos = new std::unordered_map<c10::OperatorHandle, OperatorInfo>;
  const std::scoped_lock lock(infos_mutex);
  const auto found = infos->find(op);
  return (found != infos->end() ? found : infos->emplace(op, describe(op)).first)->second;
}

RuleFor::RuleFor(std::string_view stem, Rule (*make_rule)(const OperatorInfo&)) {
  own_rules().emplace(stem, make_rule);
}

}  // namespace foothill::dispatch
