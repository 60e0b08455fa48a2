#include "delegate/host_syncs.h"

#include "delegate/values.h"
#include "runtime/report/host_sync.h"

namespace foothill::delegate {
namespace {

bool holds_mask(const c10::IValue& indices) {
  bool found = false;
  for_each_tensor(indices, [&](const at::Tensor& index) {
    found |= index.is_privateuseone() &&
             (index.scalar_type() == at::kBool || index.scalar_type() == at::kByte);
  });
  return found;
}

// PyTorch's tag also covers calls whose arguments settle the shape.
bool shape_depends_on_data(std::string_view name, const c10::IValue* arguments) {
  if (name == "index") return holds_mask(arguments[1]);
  if (name == "one_hot") return arguments[1].toInt() == -1;  // num_classes
  return name != "_ctc_loss";
}

}  // namespace

void record_host_sync(const c10::OperatorHandle& op, const c10::IValue* arguments) {
  const std::string_view qualified = op.operator_name().name;
  const std::string_view name = qualified.substr(qualified.rfind(':') + 1);
  if (op.hasTag(at::Tag::data_dependent_output)) {
    runtime::kReadsValue.record(name);
  } else if (name == "repeat_interleave") {
    const bool no_output_size = arguments[op.schema().arguments().size() - 1].isNone();
    if (no_output_size && op.operator_name().overload_name != "self_int") {
      runtime::kReadsShape.record(name);
    }
  } else if (op.hasTag(at::Tag::dynamic_output_shape) && shape_depends_on_data(name, arguments)) {
    runtime::kReadsShape.record(name);
  }
}

}  // namespace foothill::delegate
