#include "dispatch/streams/capture_rules.h"

#include <ATen/core/Tensor.h>

#include "chips/operators.h"
#include "chips/rules/graphs.h"
#include "runtime/errors.h"
#include "runtime/rules.h"

namespace foothill::dispatch {
namespace {

constexpr std::string_view kSeededOnTheHost = "bernoulli randperm rrelu_with_noise";

bool drops_out(const OperatorInfo& op, ConstValues arguments) {
  if (op.name == "native_dropout") {
    return arguments[1].toDouble() > 0 && (arguments[2].isNone() || arguments[2].toBool());
  }
  return op.name == "dropout";
}

}  // namespace

void check_capturable(const OperatorInfo& op, ConstValues arguments) {
  if (op.takes_aclop && op.takes_aclop(arguments)) {
    runtime::apply_rule(op.name, chips::rules::kAclopInCapture);
  }
  if (chips::lists(kSeededOnTheHost, op.name)) {
    runtime::apply_rule(op.name, chips::rules::kHostPhiloxInCapture);
  }
  if (drops_out(op, arguments) ||
      (op.name == "exponential" && arguments[0].toTensor().scalar_type() != at::kDouble)) {
    runtime::apply_rule(op.name, chips::rules::kHostPhiloxInCaptureOn950);
  }
  // Its seed goes to the host, from where backward takes it.
  const auto keep = op.schema.argumentIndexWithName("keep_prob");
  if (keep && op.name == "npu_fusion_attention" && arguments[*keep].toDouble() < 1) {
    runtime::apply_rule(op.name, chips::rules::kHostPhiloxInCapture);
    runtime::not_implemented("dropout of npu_fusion_attention in a graph");
  }
}

}  // namespace foothill::dispatch
