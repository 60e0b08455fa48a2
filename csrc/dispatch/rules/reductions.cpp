// Sources: Ascend/op-plugin, CumsumKernelNpu.cpp and StftKernelNpuOpApi.cpp.
#include "dispatch/rules/reductions.h"

#include <ATen/core/Tensor.h>

#include "dispatch/rules/formats.h"

namespace foothill::dispatch {
namespace {

// cumsum(self, dim, dtype)
void keep_cumsum_narrow(Values arguments) {
  const at::ScalarType input = arguments[0].toTensor().scalar_type();
  const auto asked = arguments[2].toOptional<at::ScalarType>();
  if (asked == at::kDouble) {
    arguments[2] = at::kFloat;
  } else if (!asked && input != at::kLong && at::isIntegralType(input, /*includeBool=*/false)) {
    arguments[2] = input;
  }
}

// stft(self, n_fft, hop_length, win_length, window, normalized, onesided, return_complex, ...)
// PyTorch insists on return_complex for real input. The card takes its absence as False.
void default_to_real_stft(Values arguments) {
  const auto is_complex = [](const c10::IValue& value) {
    return value.isTensor() && value.toTensor().is_complex();
  };
  if (arguments[7].isNone() && !is_complex(arguments[0]) && !is_complex(arguments[4])) {
    arguments[7] = false;
  }
}

}  // namespace

Substitution reduction_substitution(const OperatorInfo& op, const chips::OperatorRules& card) {
  if (!op.schema.overload_name().empty()) return {};
  const std::string& name = op.schema.name();
  if (name == "aten::stft") return default_to_real_stft;
  if (name != "aten::cumsum") return {};
  return [&schema = op.schema, kernels = card.kernels](Values arguments) {
    if (generation_of("cumsum", kernels, schema, arguments) == chips::Generation::kAclop) {
      keep_cumsum_narrow(arguments);
    }
  };
}

}  // namespace foothill::dispatch
