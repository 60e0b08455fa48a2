#include "delegate/card_operator.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "chips/capabilities.h"
#include "delegate/adapter.h"
#include "delegate/format_rules.h"
#include "delegate/host_syncs.h"
#include "delegate/saturation.h"
#include "delegate/values.h"
#include "runtime/errors.h"
#include "runtime/kernel_scope.h"
#include "runtime/machine.h"
#include "runtime/memory/layout.h"
#include "runtime/naming.h"
#include "runtime/plain_tensor.h"
#include "runtime/report/findings.h"
#include "runtime/rules.h"

namespace foothill::delegate {
namespace {

using at::Tensor;
using c10::DispatchKey;
using c10::IValue;
using c10::OperatorHandle;
using chips::Dtypes;
using chips::Work;
using runtime::FindingKind;
using runtime::KernelScope;
using Arguments = c10::ArrayRef<IValue>;

// clang-format off
// Composites that need a rule or an Adapter of their own, or whose steps would meet rules that the
// card's single kernel does not.
constexpr std::string_view kWholeComposites =
    "_foreach_add _foreach_addcdiv _foreach_addcmul _foreach_lerp _foreach_pow _foreach_sub "
    "_nnpack_spatial_convolution _thnn_fused_gru_cell _thnn_fused_lstm_cell _weight_norm "
    "affine_grid_generator binary_cross_entropy_with_logits cdist constant_pad_nd conv_tbc "
    "conv_tbc_backward ctc_loss gru gru_cell inverse linalg_cholesky logsumexp lstm lstm_cell "
    "nanmedian one_hot pdist repeat_interleave scaled_dot_product_attention slogdet "
    "soft_margin_loss soft_margin_loss_backward take_along_dim";

// Reached only through an operator that the card has, on a route that the card does not take.
constexpr std::string_view kStandIns =
    "_scaled_dot_product_flash_attention_for_cpu "
    "_scaled_dot_product_flash_attention_for_cpu_backward _weight_norm_interface "
    "_weight_norm_interface_backward";

// These share a dispatch key with structured operators, but their composite has no out form in it.
constexpr std::string_view kUnstructuredComposites = "narrow_copy pixel_shuffle pixel_unshuffle";

// Kernels about storage, which apply their few rules themselves.
constexpr std::string_view kStorageKernels =
    "_efficientzerotensor _lazy_clone _local_scalar_dense _nested_tensor_from_mask_left_aligned "
    "_reshape_alias _to_copy as_strided clone contiguous copy empty empty_like empty_strided "
    "record_stream resize resize_as set unfold view view_as_complex view_as_real";

// Kernels that hold a Shortcut, and the rules with it.
constexpr std::string_view kShortcuts = "add div mul sub";

// The npu:: operators that compute nothing.
constexpr std::string_view kMovingCustom =
    "_npu_format_cast empty_with_format npu_broadcast npu_confusion_transpose "
    "npu_confusion_transpose_backward npu_format_cast npu_indexing npu_max npu_min npu_one_hot "
    "npu_pad npu_slice npu_sort_v2 npu_transpose";
// clang-format on

bool has(const OperatorHandle& op, DispatchKey key) {
  return op.hasKernelForDispatchKey(key);
}

// Without a kernel of its own or a composite to build on, the card runs the CPU's.
bool falls_back(const OperatorHandle& op, const chips::OperatorRules& rules) {
  const std::string stem = chips::stem_of(op.schema().name());
  const bool composite = has(op, DispatchKey::CompositeExplicitAutograd) ||
                         has(op, DispatchKey::CompositeImplicitAutograd) ||
                         (has(op, DispatchKey::CompositeExplicitAutogradNonFunctional) &&
                          chips::lists(kUnstructuredComposites, stem));
  return !rules.kernels.any() && has(op, DispatchKey::CPU) && !composite &&
         !chips::lists(kStandIns, stem);
}

bool is_out_form_of(const c10::FunctionSchema& out, const c10::FunctionSchema& plain) {
  const auto inputs = std::ranges::count(out.arguments(), false, &c10::Argument::is_out);
  return out.arguments().back().is_out() &&
         std::equal(plain.arguments().begin(), plain.arguments().end(), out.arguments().begin(),
                    out.arguments().begin() + inputs,
                    [](const auto& a, const auto& b) { return *a.type() == *b.type(); });
}

// A structured operator allocates its result and calls its out form, which is what falls back.
std::string name_that_falls_back(const OperatorHandle& op) {
  if (has(op, DispatchKey::CompositeExplicitAutogradNonFunctional)) {
    auto& dispatcher = c10::Dispatcher::singleton();
    const std::string wanted = "aten::" + chips::stem_of(op.schema().name());
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
      const auto other = name.name == wanted ? dispatcher.findSchema(name) : std::nullopt;
      if (other && is_out_form_of(other->schema(), op.schema())) return c10::toString(name);
    }
  }
  return c10::toString(op.operator_name());
}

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

Dtypes dtypes_on_npu(Arguments values) {
  Dtypes used = 0;
  for (const IValue& value : values) {
    for_each_tensor(value, [&](const Tensor& tensor) {
      if (tensor.is_privateuseone()) used |= runtime::bit_of(tensor.scalar_type());
    });
  }
  return used;
}

// PyTorch lets None through as an undefined tensor, which fails wherever it is first touched.
const std::string* missing_tensor(const c10::FunctionSchema& schema, Arguments values) {
  for (size_t i = 0; i < values.size(); ++i) {
    const c10::Argument& argument = schema.arguments()[i];
    if (values[i].isTensor() && !values[i].toTensor().defined() &&
        argument.type()->kind() == c10::TypeKind::TensorType) {
      return &argument.name();
    }
  }
  return nullptr;
}

bool explains_absence(const std::string& message) {
  return message.find("got None\n") != std::string::npos ||
         message.find(" given") != std::string::npos;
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

class CardOperator final : public c10::OperatorKernel {
 public:
  CardOperator(const OperatorHandle& op, BoxedKernel kernel, bool above_autograd)
      : kernel_(std::move(kernel)),
        adapter_(op.schema()),
        stem_(chips::stem_of(op.schema().name())),
        arity_(op.schema().arguments().size()),
        is_aten_(op.schema().name().starts_with("aten::")),
        keeps_pytorchs_errors_(is_aten_ && op.hasComputedKernelForDispatchKey(DispatchKey::CPU)),
        above_autograd_(above_autograd) {
    if (is_aten_) {
      rules_ = chips::rules_for(op.schema().name(), op.schema().overload_name());
      falls_back_ = falls_back(op, rules_);
      formats_ = FormatRules(op.schema(), rules_);
      subject_ = subject_of(op.schema());
      if (stem_ == "gelu" || stem_ == "gelu_backward") {
        approximate_ = op.schema().argumentIndexWithName("approximate");
      }
    } else if (chips::lists(kMovingCustom, stem_)) {
      rules_.work = Work::kMoves;
    }
    for (const chips::ReportedRefusal* refusal : rules_.refusals) refusable_ |= refusal->dtypes;
    if (rules_.kernels.aclnn) {
      unremarkable_ = (rules_.documented != 0 ? rules_.documented : ~Dtypes{0}) & ~refusable_;
    }
    if (is_aten_ && rules_.work != Work::kMoves) refusable_ |= chips::dtypes::kBrainFloat16;
  }

  void operator()(const OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    const size_t first = stack->size() - arity_;
    const Arguments arguments = Arguments(*stack).slice(first);
    // Fake and wrapped tensors come back here with real ones, or never compute.
    if (KernelScope::active() || (above_autograd_ && !all_plain(arguments))) {
      run(op, keys, stack);
      return;
    }
    if (falls_back_) {
      std::call_once(named_, [&] { fallback_name_ = name_that_falls_back(op); });
      runtime::fall_back_to_cpu(fallback_name_);
    }
    if (runtime::recording_findings()) record_host_sync(op, arguments.data());
    const bool refused = !falls_back_ && check(arguments);
    const FormatRules::Requests formats = formats_.check(arguments);
    if (approximate_) choose_gelu((*stack)[first + *approximate_]);
    const bool saturates = runtime::saturates() && !falls_back_;
    {
      KernelScope scope;
      scope.already_refused = refused;
      scope.widens_steps = adapter_.widens_steps();
      const auto kernel = [&] {
        saturates ? run_saturating(op, keys, stack) : run(op, keys, stack);
      };
      const std::string* missing = is_aten_ ? nullptr : missing_tensor(op.schema(), arguments);
      try {
        keeps_pytorchs_errors_ ? kernel() : runtime::with_name_in_errors(stem_, kernel);
      } catch (const c10::Error& error) {
        if (missing == nullptr || explains_absence(error.msg())) throw;
        runtime::fail(stem_, runtime::kOpsParam, *missing + " must be a tensor, but got None");
      } catch (const std::bad_alloc&) {
        TORCH_CHECK_WITH(OutOfMemoryError, false,
                         "NPU out of memory. The host has no room for the workspace of ", stem_,
                         ".");
      }
    }
    FormatRules::apply(formats, Arguments(*stack).slice(first));
    if (runtime::options().jit_compile) check_results(Arguments(*stack).slice(first));
  }

  // Whether operator() would do nothing but run an elementwise kernel.
  bool is_idle_for(const Tensor& tensor) const {
    if (const KernelScope* scope = KernelScope::current()) return !scope->widens_steps;
    const Dtypes used = runtime::bit_of(tensor.scalar_type());
    return (used & unremarkable_) != 0 && !runtime::options().jit_compile &&
           !runtime::saturates() && !runtime::has_private_format(tensor) &&
           (used != chips::dtypes::kBrainFloat16 || runtime::supports(chips::kBFloat16));
  }

 private:
  void run(const OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) const {
    if (adapter_.needed()) {
      adapter_.run(op.schema(), *stack, [&] { kernel_(op, keys, stack); });
    } else {
      kernel_(op, keys, stack);
    }
  }

  // Says whether lenient mode has passed over a refusal.
  bool check(Arguments arguments) const {
    if (rules_.kernels.aclop && !rules_.kernels.aclnn) {
      runtime::require(stem_, chips::kAclopKernels, runtime::kPtaNotSupport);
    }
    const Dtypes used = dtypes_on_npu(arguments);
    if ((used & refusable_) != 0 && check_dtypes(used & refusable_)) return true;
    if (runtime::recording_findings() && is_aten_) record_doubts(arguments, used);
    return false;
  }

  bool check_dtypes(Dtypes used) const {
    if ((used & chips::dtypes::kBrainFloat16) != 0 && !runtime::supports(chips::kBFloat16)) {
      runtime::refuse_bfloat16(stem_, vendor_kernel_name(stem_));
      return true;
    }
    for (const chips::ReportedRefusal* refusal : rules_.refusals) {
      if ((used & refusal->dtypes) == 0) continue;
      if ((runtime::settings().chip.family & refusal->families) == 0) continue;
      runtime::refuse_as_reported(stem_, *refusal, used & refusal->dtypes);
      return refusal->through_torch_npu;
    }
    return false;
  }

  void record_doubts(Arguments arguments, Dtypes used) const {
    // The dtypes in autograd's own formulas are not the user's choice.
    if (rules_.documented != 0 && (used & ~rules_.documented) != 0 &&
        runtime::supports(chips::kDocumentedDtypes) && runtime::is_users_conversion()) {
      const std::string unlisted =
          chips::dtype_names(dtypes_on_npu(arguments[subject_]) & ~rules_.documented);
      if (!unlisted.empty()) {
        runtime::record_finding(
            FindingKind::kUndocumentedDtype, stem_, unlisted + " is not a documented dtype",
            "Check it on a card, or use one of " + chips::dtype_names(rules_.documented) + ".");
      }
    }
    if (rules_.work == Work::kMultiplies && (used & chips::dtypes::kFloat32) != 0 &&
        !runtime::supports(chips::kTrueFloat32) && !runtime::options().keep_float32) {
      runtime::record_finding(FindingKind::kPrecisionChange, stem_,
                              "the card may compute float32 as float16",
                              "Set the option ACL_PRECISION_MODE to must_keep_origin_dtype, or "
                              "check the model's accuracy in float16.");
    }
  }

  // Source: Ascend/op-plugin, GeluOutKernelNpuOpApi.cpp and GeluBackwardKernelNpuOpApi.cpp.
  void choose_gelu(IValue& approximate) const {
    if (runtime::gelu_is_exact() || approximate.toStringView() != "none") return;
    approximate = "tanh";
    if (stem_ != "gelu") return;
    runtime::record_finding(
        FindingKind::kPrecisionChange, stem_, "exact GELU becomes the tanh form",
        "Pass approximate=\"tanh\", or set TORCH_NPU_USE_COMPATIBLE_IMPL=1 for the exact form.");
  }

  void run_saturating(const OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) const {
    const size_t first = stack->size() - arity_;
    std::vector<IValue> inputs;
    std::vector<IValue> outputs;
    for (size_t i = 0; i < arity_; ++i) {
      const c10::AliasInfo* alias = op.schema().arguments()[i].alias_info();
      (alias != nullptr && alias->isWrite() ? outputs : inputs).push_back((*stack)[first + i]);
    }
    run(op, keys, stack);
    // Gradients cannot show their overflow, so a gradient scaler learns of it from the flag.
    if (stem_ == "_amp_foreach_non_finite_check_and_unscale") {
      const Tensor& found_inf = outputs.back().toTensor();
      if (runtime::take_overflow_flag(found_inf.device().index())) found_inf.fill_(1);
    }
    if (rules_.work == Work::kMoves || rules_.work == Work::kSelects) return;
    for (size_t i = first; i < stack->size(); ++i) {
      if (op.schema().returns()[i - first].alias_info() == nullptr) outputs.push_back((*stack)[i]);
    }
    for (const IValue& output : outputs) {
      for_each_tensor(output, [&](const Tensor& tensor) { saturate(tensor, inputs); });
    }
  }

  void check_results(Arguments results) const {
    if ((dtypes_on_npu(results) & (chips::dtypes::kComplex | chips::dtypes::kComplex32)) != 0) {
      runtime::check_new_dtype(stem_, at::kComplexFloat);
    }
  }

  BoxedKernel kernel_;
  Adapter adapter_;
  FormatRules formats_;
  std::string stem_;
  size_t arity_;
  bool is_aten_;
  bool keeps_pytorchs_errors_;
  bool above_autograd_;
  bool falls_back_ = false;
  chips::OperatorRules rules_;
  Dtypes refusable_ = 0;     // On some chip.
  Dtypes unremarkable_ = 0;  // Documented, and never reported as refused.
  size_t subject_ = 0;
  std::optional<size_t> approximate_;
  std::once_flag named_;
  std::string fallback_name_;
};

// Ascend's operators, and Foothill's variants of them.
bool is_custom(const std::string& name) {
  return name.starts_with("npu::") || name.starts_with("foothill::npu_");
}

bool needs_rules(const OperatorHandle& op) {
  const std::string& name = op.schema().name();
  if (is_custom(name)) return true;
  if (!name.starts_with("aten::")) return false;
  const std::string stem = chips::stem_of(name);
  if (!has(op, DispatchKey::PrivateUse1)) {
    return !has(op, DispatchKey::CPU) && chips::lists(kWholeComposites, stem);
  }
  if (chips::lists(kStorageKernels, stem) || chips::lists(kShortcuts, stem)) return false;
  return has(op, DispatchKey::CPU) || chips::lists(kWholeComposites, stem) ||
         chips::rules_for(name, op.schema().overload_name()).kernels.any();
}

// The keys at which a call on npu tensors first meets the operator's own code.
c10::SmallVector<DispatchKey, 2> entry_keys(const OperatorHandle& op) {
  const bool composite = has(op, DispatchKey::CompositeImplicitAutograd);
  const bool own_autograd = has(op, DispatchKey::AutogradPrivateUse1);
  const bool above_autograd =
      is_custom(op.schema().name())
          ? own_autograd || composite || has(op, DispatchKey::Autograd)
          : (own_autograd || composite) &&
                chips::lists(kWholeComposites, chips::stem_of(op.schema().name()));
  c10::SmallVector<DispatchKey, 2> keys;
  if (above_autograd) keys.push_back(DispatchKey::AutogradPrivateUse1);
  if (composite || has(op, DispatchKey::PrivateUse1) ||
      has(op, DispatchKey::CompositeExplicitAutograd) ||
      has(op, DispatchKey::CompositeExplicitAutogradNonFunctional)) {
    keys.push_back(DispatchKey::PrivateUse1);
  }
  return keys;
}

// PyTorch warns once when a kernel is overridden. This keeps that one warning for the user.
class QuietOverrides final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}

  c10::WarningUtils::WarnAlways always_{true};
  c10::WarningUtils::WarningHandlerGuard handler_{this};
};

}  // namespace

torch::CppFunction with_rules(const OperatorHandle& op, BoxedKernel kernel) {
  return torch::CppFunction::makeFromBoxedFunctor(
      std::make_unique<CardOperator>(op, std::move(kernel), /*above_autograd=*/false));
}

Shortcut::Shortcut(const OperatorHandle& op, BoxedKernel kernel)
    : op_(op),
      layer_(std::make_unique<CardOperator>(op, std::move(kernel), /*above_autograd=*/false)) {}

bool Shortcut::is_open_to(const Tensor& tensor) const {
  return static_cast<const CardOperator&>(*layer_).is_idle_for(tensor);
}

void Shortcut::take_long_way(c10::Stack& stack) const {
  auto& layer = static_cast<CardOperator&>(*layer_);
  layer(op_, {}, &stack);
}

void put_rules_before_kernels() {
  const QuietOverrides quiet;
  auto& dispatcher = c10::Dispatcher::singleton();
  auto& libraries = *new std::map<std::string, torch::Library>;
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || !needs_rules(*op)) continue;
    for (const DispatchKey key : entry_keys(*op)) {
      BoxedKernel inner = [kernel = op->getComputedKernelForDispatchKey(key)](auto&&... call) {
        kernel.callBoxed(call...);
      };
      auto layer =
          std::make_unique<CardOperator>(*op, std::move(inner), key != DispatchKey::PrivateUse1);
      const std::string space = name.name.substr(0, name.name.find(':'));
      libraries.try_emplace(space, torch::Library::IMPL, space, std::nullopt, __FILE__, __LINE__)
          .first->second.impl(
              c10::toString(name).c_str(),
              torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(std::move(layer))));
    }
  }
}

}  // namespace foothill::delegate
