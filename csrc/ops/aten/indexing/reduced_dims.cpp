// The card's reductions raise RuntimeError for a dim out of range, where PyTorch's raise
// IndexError. Source: Ascend/op-plugin, KernelNpuOutputSize.cpp.
#include <ATen/core/Tensor.h>

#include <algorithm>

#include "dispatch/operator_info.h"
#include "runtime/errors.h"

namespace foothill::ops {
namespace {

dispatch::Rule reduced_dims_rule(const dispatch::OperatorInfo& op) {
  const auto place = op.schema.argumentIndexWithName("dim");
  if (!place) return {};
  return [place = *place, name = op.name](dispatch::ConstValues arguments, dispatch::Verdict&) {
    const int64_t rank = std::max<int64_t>(arguments[0].toTensor().dim(), 1);
    const auto check = [&](const c10::IValue& dim) {
      if (!dim.isInt() || (dim.toInt() >= -rank && dim.toInt() < rank)) return;
      runtime::fail(name, runtime::kOpsParam,
                    c10::str("Dimension out of range (expected to be in range of [", -rank, ", ",
                             rank - 1, "], but got ", dim.toInt(), ")"));
    };
    const c10::IValue& dims = arguments[place];
    for (const c10::IValue& dim : dims.isList() ? dims.toListRef() : c10::ArrayRef(dims))
      check(dim);
  };
}

const dispatch::RuleFor kReducedDimsRules[] = {{"amax", reduced_dims_rule},
                                               {"amin", reduced_dims_rule},
                                               {"linalg_vector_norm", reduced_dims_rule},
                                               {"logsumexp", reduced_dims_rule},
                                               {"mean", reduced_dims_rule},
                                               {"nansum", reduced_dims_rule},
                                               {"norm", reduced_dims_rule},
                                               {"sum", reduced_dims_rule}};

}  // namespace
}  // namespace foothill::ops
