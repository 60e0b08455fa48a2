#include "dispatch/rules/dtypes.h"

#include <algorithm>
#include <cctype>

#include "delegate/values.h"
#include "dispatch/inner_steps.h"
#include "runtime/dtype_sets.h"
#include "runtime/errors.h"
#include "runtime/machine.h"
#include "runtime/report/findings.h"

namespace foothill::dispatch {
namespace {

using chips::Dtypes;
using chips::Work;
using runtime::FindingKind;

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

// The lines that programs match on. The report leaves them out.
std::string vendor_error(std::string_view kernel, chips::Dtypes dtypes) {
  return runtime::vendor_error(
      kernel, "Tensor self not implemented for " + chips::vendor_dtype_names(dtypes));
}

void refuse_as_reported(std::string_view op, const chips::ReportedRefusal& refusal,
                        chips::Dtypes used) {
  const std::string dtypes = chips::dtype_names(used);
  if (!refusal.through_torch_npu) {
    runtime::record_finding(FindingKind::kUndocumentedDtype, op,
                            dtypes + " has failed on this chip under another framework",
                            refusal.fix);
    return;
  }
  const std::string reason = "the card refuses " + dtypes + "; no chip is known to accept it";
  if (refusal.vendor_kernel.empty()) {
    runtime::refuse(op, runtime::kOpsType, reason, refusal.fix);
  } else {
    runtime::refuse(op, runtime::kPtaAcl, reason + vendor_error(refusal.vendor_kernel, used),
                    refusal.fix);
  }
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

class DtypeRule {
 public:
  DtypeRule(const OperatorInfo& op, const chips::OperatorRules& card)
      : stem_(op.name), rules_(card), subject_(subject_of(op.schema)) {
    for (const chips::ReportedRefusal* refusal : card.refusals) refusable_ |= refusal->dtypes;
    if (card.work != Work::kMoves) refusable_ |= chips::dtypes::kBrainFloat16;
  }

  void operator()(ConstValues arguments, Verdict& verdict) const {
    if (rules_.kernels.aclop && !rules_.kernels.aclnn) {
      runtime::require(stem_, chips::kAclopKernels, runtime::kPtaNotSupport);
    }
    const Dtypes used = dtypes_on_npu(arguments);
    verdict.refused = (used & refusable_) != 0 && check_dtypes(used & refusable_);
    if (!verdict.refused && runtime::recording_findings()) record_doubts(arguments, used);
  }

 private:
  // Says whether lenient mode has passed over a refusal.
  bool check_dtypes(Dtypes used) const {
    if ((used & chips::dtypes::kBrainFloat16) != 0 && !runtime::supports(chips::kBFloat16)) {
      refuse_bfloat16(stem_, vendor_kernel_name(stem_));
      return true;
    }
    for (const chips::ReportedRefusal* refusal : rules_.refusals) {
      if ((used & refusal->dtypes) == 0) continue;
      if ((runtime::settings().chip.family & refusal->families) == 0) continue;
      refuse_as_reported(stem_, *refusal, used & refusal->dtypes);
      return refusal->through_torch_npu;
    }
    return false;
  }

  void record_doubts(ConstValues arguments, Dtypes used) const {
    // The dtypes in autograd's own formulas are not the user's choice.
    if (rules_.documented != 0 && (used & ~rules_.documented) != 0 &&
        runtime::supports(chips::kDocumentedDtypes) && !is_autograds_step()) {
      const std::string unlisted =
          chips::dtype_names(dtypes_on_npu(arguments.subspan(subject_, 1)) & ~rules_.documented);
      if (!unlisted.empty()) {
        runtime::record_finding(
            FindingKind::kUndocumentedDtype, stem_, unlisted + " is not a documented dtype",
            "Check it on a card, or use one of " + chips::dtype_names(rules_.documented) + ".");
      }
    }
    if (rules_.work == Work::kMultiplies && (used & chips::dtypes::kFloat32) != 0) {
      report_float32_product(stem_);
    }
  }

  std::string stem_;
  chips::OperatorRules rules_;
  size_t subject_;
  Dtypes refusable_ = 0;  // On some chip.
};

}  // namespace

Rule dtype_rule(const OperatorInfo& op, const chips::OperatorRules& card) {
  return DtypeRule(op, card);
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
      op, runtime::kPtaAcl,
      c10::str(runtime::settings().chip.name, " does not support ", chips::kBFloat16.what,
               "; chips that do: ", chips::family_names(chips::kBFloat16.families),
               vendor_error(vendor_kernel, chips::dtypes::kBrainFloat16)),
      "Use float16 or float32, and convert bfloat16 data on the CPU before moving it.");
}

void report_float32_product(std::string_view op) {
  if (runtime::supports(chips::kTrueFloat32) || runtime::options().keep_float32) return;
  runtime::record_finding(FindingKind::kPrecisionChange, op,
                          "the card may compute float32 as float16",
                          "Set the option ACL_PRECISION_MODE to must_keep_origin_dtype, or "
                          "check the model's accuracy in float16.");
}

}  // namespace foothill::dispatch
