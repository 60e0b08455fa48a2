#include "dispatch/rules/dtypes.h"

#include <algorithm>
#include <cctype>

#include "chips/rules/elementwise.h"
#include "delegate/values.h"
#include "dispatch/inner_steps.h"
#include "runtime/dtype_sets.h"
#include "runtime/errors.h"
#include "runtime/machine.h"
#include "runtime/report/findings.h"
#include "runtime/rules.h"

namespace foothill::dispatch {
namespace {

using chips::Dtypes;
using chips::Work;

// The manual's lists are known to be incomplete, so they settle nothing.
constexpr chips::Basis kUnlisted{chips::Evidence::kInferred, chips::kDocumentedDtypes.basis.source};

// "aclnnLeakyRelu" for "leaky_relu": how the vendor names nearly all of its kernels.
std::string vendor_kernel_name(std::string_view stem) {
  std::string name = "aclnn";
  bool starts_word = true;
  for (const char letter : stem) {
    if (letter != '_') name += starts_word ? static_cast<char>(std::toupper(letter)) : letter;
    starts_word = letter == '_';
  }
  return name;
}

// The argument whose dtype the manual's lists describe.
size_t subject_of(const c10::FunctionSchema& schema) {
  if (const auto self = schema.argumentIndexWithName("self")) return *self;
  const auto tensor = std::ranges::find_if(schema.arguments(), [](const c10::Argument& argument) {
    return argument.type()->kind() == c10::TypeKind::TensorType ||
           *argument.type() == *c10::ListType::ofTensors();
  });
  return tensor == schema.arguments().end() ? 0 : tensor - schema.arguments().begin();
}

}  // namespace

Rule dtype_rule(const OperatorInfo& op, const chips::OperatorRules& card) {
  return [stem = op.name, kernels = card.kernels, work = card.work](ConstValues arguments,
                                                                    Verdict& verdict) {
    if (kernels.aclop && !kernels.aclnn) {
      runtime::require(stem, chips::kAclopKernels, runtime::kPtaNotSupport);
    }
    if (work != Work::kMoves && !runtime::supports(chips::kBFloat16) &&
        (dtypes_on_npu(arguments) & chips::dtypes::kBrainFloat16) != 0) {
      refuse_bfloat16(stem, vendor_kernel_name(stem));
      verdict.refused = true;
    } else if (work == Work::kMultiplies && runtime::recording_findings() &&
               (dtypes_on_npu(arguments) & chips::dtypes::kFloat32) != 0) {
      report_float32_product(stem);
    }
  };
}

Rule documented_dtype_rule(const OperatorInfo& op, const chips::OperatorRules& card) {
  if (card.documented == 0) return {};
  return [stem = op.name, documented = card.documented, subject = subject_of(op.schema)](
             ConstValues arguments, Verdict& verdict) {
    if (verdict.refused || !runtime::recording_findings()) return;
    const Dtypes others = dtypes_on_npu(arguments.subspan(subject, 1)) & ~documented;
    // The dtypes in autograd's own formulas are not the user's choice.
    if (others == 0 || !runtime::supports(chips::kDocumentedDtypes) || is_autograds_step()) return;
    const std::string unlisted = chips::dtype_names(others);
    if (unlisted.empty()) return;
    runtime::record_finding(
        {runtime::FindingKind::kUndocumentedDtype, stem, unlisted + " is not a documented dtype",
         "Check it on a card, or use one of " + chips::dtype_names(documented) + ".", kUnlisted});
  };
}

Dtypes dtypes_on_npu(ConstValues values) {
  Dtypes used = 0;
  for (const c10::IValue& value : values) {
    delegate::for_each_tensor(value, [&](const at::Tensor& tensor) {
      if (tensor.is_privateuseone()) used |= runtime::bit_of(tensor.scalar_type());
    });
  }
  return used;
}

void refuse_bfloat16(std::string_view op, std::string_view vendor_kernel) {
  runtime::refuse(
      op,
      {chips::kBFloat16.basis, runtime::kPtaAcl,
       "Use float16 or float32, and convert bfloat16 data on the CPU before moving it."},
      c10::str(
          runtime::settings().chip.name, " does not support ", chips::kBFloat16.what,
          "; chips that do: ", chips::family_names(chips::kBFloat16.families),
          runtime::vendor_error(vendor_kernel, "Tensor self not implemented for DT_BFLOAT16")));
}

void report_float32_product(std::string_view op) {
  if (!runtime::options().keep_float32) {
    runtime::apply_rule(op, chips::rules::kFloat32ProductAsFloat16);
  }
}

}  // namespace foothill::dispatch
