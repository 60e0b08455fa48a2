#include "dispatch/rules/host_syncs.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include "delegate/values.h"
#include "runtime/report/host_sync.h"

namespace foothill::dispatch {
namespace {

bool holds_mask(const c10::IValue& indices) {
  bool found = false;
  delegate::for_each_tensor(indices, [&](const at::Tensor& index) {
    found |= index.is_privateuseone() &&
             (index.scalar_type() == at::kBool || index.scalar_type() == at::kByte);
  });
  return found;
}

// PyTorch's tag also covers calls whose arguments settle the shape.
bool shape_depends_on_data(std::string_view name, ConstValues arguments) {
  if (name == "index") return holds_mask(arguments[1]);
  if (name == "one_hot") return arguments[1].isInt() && arguments[1].toInt() == -1;  // num_classes
  if (name == "repeat_interleave") return arguments.back().isNone();                 // output_size
  return name != "_ctc_loss";
}

}  // namespace

Rule host_sync_rule(const c10::OperatorHandle& op) {
  const std::string_view qualified = op.operator_name().name;
  const std::string_view name = qualified.substr(qualified.rfind(':') + 1);
  if (op.hasTag(at::Tag::data_dependent_output)) {
    return [name](ConstValues /*arguments*/, Verdict& /*verdict*/) {
      runtime::kReadsValue.record(name);
    };
  }
  const bool may_depend = name == "repeat_interleave"
                              ? op.operator_name().overload_name != "self_int"
                              : op.hasTag(at::Tag::dynamic_output_shape);
  if (!may_depend) return {};
  return [name](ConstValues arguments, Verdict& /*verdict*/) {
    if (!shape_depends_on_data(name, arguments)) return;
    runtime::host_wait = runtime::HostWait::kForStream;
    runtime::kReadsShape.record(name);
  };
}

}  // namespace foothill::dispatch
