#include "dispatch/rules/rank.h"

#include <algorithm>

#include "chips/rules/rank.h"
#include "delegate/values.h"
#include "dispatch/rules/formats.h"
#include "runtime/rules.h"

namespace foothill::dispatch {

Rule rank_rule(const OperatorInfo& op, chips::CardKernels kernels) {
  if (op.name == "is_set_to") return {};
  // Without a dim, the front end flattens the input of these.
  const std::optional<int> dim = chips::lists("argmax argmin repeat_interleave", op.name)
                                     ? op.schema.argumentIndexWithName("dim")
                                     : std::nullopt;
  return
      [name = op.name, &schema = op.schema, kernels, dim](ConstValues arguments, Verdict& verdict) {
        if (verdict.refused || (dim && arguments[*dim].isNone())) return;
        int64_t rank = 0;
        for (const c10::IValue& value : arguments) {
          delegate::for_each_tensor(value, [&](const at::Tensor& tensor) {
            if (tensor.is_privateuseone()) rank = std::max(rank, tensor.dim());
          });
        }
        if (rank <= kMostKernelDimensions) return;
        verdict.refused =
            generation_of(name, kernels, schema, arguments) == chips::Generation::kAclnn &&
            runtime::apply_rule(name, chips::rules::kKernelRank, c10::str(rank));
        if (!verdict.refused) runtime::apply_rule(name, chips::rules::kKernelRankElsewhere);
      };
}

Rule atb_rank_rule(const OperatorInfo& op) {
  return [name = op.name](ConstValues arguments, Verdict& /*verdict*/) {
    for (const c10::IValue& value : arguments) {
      if (!value.isTensor() || value.toTensor().dim() <= kMostKernelDimensions) continue;
      runtime::apply_rule(name, chips::rules::kAtbRank, c10::str(value.toTensor().dim()));
      return;
    }
  };
}

}  // namespace foothill::dispatch
