#include "dispatch/rules/rank.h"

#include "chips/operators.h"
#include "chips/rules/rank.h"
#include "delegate/values.h"
#include "runtime/report/findings.h"
#include "runtime/rules.h"

namespace foothill::dispatch {

Rule rank_rule(const OperatorInfo& op) {
  if (op.name == "is_set_to") return {};
  // Without a dim, the front end flattens the input of these.
  const std::optional<int> dim = chips::lists("argmax argmin repeat_interleave", op.name)
                                     ? op.schema.argumentIndexWithName("dim")
                                     : std::nullopt;
  return [name = op.name, dim](ConstValues arguments, Verdict& verdict) {
    if (!runtime::recording_findings() || verdict.refused || (dim && arguments[*dim].isNone())) {
      return;
    }
    bool exceeds = false;
    for (const c10::IValue& value : arguments) {
      delegate::for_each_tensor(value, [&](const at::Tensor& tensor) {
        exceeds |= tensor.is_privateuseone() && tensor.dim() > kMostKernelDimensions;
      });
    }
    if (exceeds) runtime::apply_rule(name, chips::rules::kKernelRank);
  };
}

}  // namespace foothill::dispatch
