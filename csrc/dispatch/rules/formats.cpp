// Sources: Ascend/op-plugin, torchnpugen/gen.py and each operator's aclop adapter.
#include "dispatch/rules/formats.h"

#include "chips/nz_products.h"
#include "delegate/values.h"
#include "runtime/errors.h"
#include "runtime/machine.h"
#include "runtime/memory/layout.h"
#include "runtime/report/findings.h"

namespace foothill::dispatch {
namespace {

using at::Tensor;
using chips::Format;
using chips::lists;
using Request = FormatRequest;
using Requests = decltype(Verdict::formats);

constexpr chips::Basis kChoiceOfKernel{chips::Evidence::kSource, "torchnpugen/gen.py"};

constexpr std::string_view kTakingAnyFormat = "_weight_norm fft_fftshift fft_ifftshift";
constexpr std::string_view kProducts = "addmm bmm mm";
constexpr std::string_view kBatchNorms = "_native_batch_norm_legit native_batch_norm";
constexpr std::string_view kConvolutions =
    "_conv_depthwise2d _convolution _slow_conv2d_forward convolution slow_conv_dilated2d "
    "slow_conv_transpose2d";

Request like(const Tensor& source) {
  return runtime::has_private_format(source) ? Request{runtime::format_of(source)} : Request();
}

Request convolution_format(const Tensor& input) {
  const bool blocked = input.dim() == 4 && input.scalar_type() == at::kHalf;
  return blocked ? Request{Format::kNc1hwc0} : Request();
}

// Statistics and parameter gradients follow `source`, but stay plain beside a plain weight.
Request per_channel_format(const Tensor& source, const Tensor& weight) {
  const Request request = source.dim() <= 4 ? like(source) : Request();
  const bool blocked = request.format == Format::kNc1hwc0;
  return blocked && !runtime::has_private_format(weight) ? Request() : request;
}

class NamedValues {
 public:
  NamedValues(const c10::FunctionSchema& schema, ConstValues values)
      : schema_(schema), values_(values) {
    for (const c10::IValue& value : values) {
      delegate::for_each_tensor(value, [&](const Tensor& tensor) {
        if (!first.defined() && tensor.is_privateuseone()) first = tensor;
        if (!first_private.defined() && runtime::has_private_format(tensor)) first_private = tensor;
      });
    }
  }

  c10::IValue value(std::string_view name) const {
    const auto index = schema_.argumentIndexWithName(name);
    return index ? values_[*index] : c10::IValue();
  }

  // Undefined if absent.
  Tensor operator[](std::string_view name) const {
    const c10::IValue found = value(name);
    return found.isTensor() ? found.toTensor() : Tensor();
  }

  Tensor first;
  Tensor first_private;

 private:
  const c10::FunctionSchema& schema_;
  ConstValues values_;
};

bool aclnn_takes_product(std::string_view stem, const NamedValues& arguments) {
  const Tensor self = arguments["self"];
  const Tensor mat2 = arguments["mat2"];
  if (stem == "bmm") return runtime::aclnn_multiplies(self, mat2);
  if (runtime::has_private_format(self) || runtime::has_private_format(arguments["mat1"])) {
    return false;
  }
  if (!runtime::has_private_format(mat2)) return true;
  if (!chips::is_nz(runtime::format_of(mat2))) return false;
  const chips::Family family = runtime::settings().chip.family;
  if (stem == "addmm") return chips::addmm_takes_nz(family) && self.dim() != 0;
  return chips::mm_takes_nz(family,
                            self.scalar_type() == at::kFloat || mat2.scalar_type() == at::kFloat);
}

// Planar convolutions take aclop wherever private formats are allowed, even with plain arguments.
bool prefers_aclop(std::string_view stem, const Tensor& input) {
  return runtime::options().allow_internal_format && input.dim() != 5 &&
         (stem == "convolution_backward" || lists(kConvolutions, stem)) &&
         !runtime::uses_compatible_impl();
}

class FormatRule {
 public:
  FormatRule(const OperatorInfo& op, const chips::OperatorRules& card)
      : schema_(&op.schema),
        stem_(op.name),
        kernels_(card.kernels),
        multiplies_(card.work == chips::Work::kMultiplies) {}

  void operator()(ConstValues values, Verdict& verdict) const {
    if (runtime::private_formats_exist || runtime::options().jit_compile ||
        runtime::options().allow_internal_format) {
      verdict.formats = check(values);
    }
  }

 private:
  bool runs_on_aclop(const NamedValues& arguments) const;
  Requests aclop_formats(const NamedValues& arguments) const;
  Requests check(ConstValues values) const;

  const c10::FunctionSchema* schema_;
  std::string stem_;
  chips::CardKernels kernels_;
  bool multiplies_;
};

bool FormatRule::runs_on_aclop(const NamedValues& arguments) const {
  if (!arguments.first_private.defined()) {
    return kernels_.aclop &&
           (runtime::options().jit_compile || prefers_aclop(stem_, arguments.first));
  }
  const std::string_view format = chips::name_of(runtime::format_of(arguments.first_private));
  const bool product = lists(kProducts, stem_);
  if (product && !runtime::options().jit_compile && aclnn_takes_product(stem_, arguments)) {
    return false;
  }
  if (kernels_.aclop && runtime::supports(chips::kAclopKernels)) return true;
  runtime::refuse(
      stem_,
      {kChoiceOfKernel, product ? runtime::kOpsParam : runtime::kPtaNotSupport,
       "Cast the tensor to ND with npu_format_cast first."},
      c10::str(runtime::settings().chip.name, " has no kernel for it that takes ", format));
  return false;
}

Requests FormatRule::aclop_formats(const NamedValues& arguments) const {
  const Tensor& first = arguments.first;
  if (lists(kBatchNorms, stem_)) {
    const Request statistics = per_channel_format(first, arguments["weight"]);
    return {like(first), statistics, statistics};
  }
  if (stem_ == "native_batch_norm_backward") {
    // The bias's gradient is made plain only along with the weight's.
    const c10::List<bool> mask = arguments.value("output_mask").toBoolList();
    const bool lone_bias = mask.size() == 3 && !mask.get(1);
    const Request parameters = per_channel_format(first, lone_bias ? first : arguments["weight"]);
    return {like(arguments["input"]), parameters, parameters};
  }
  if (stem_ == "native_group_norm") return {like(first)};
  if (stem_ == "native_group_norm_backward") return {like(arguments["input"])};
  if (lists(kConvolutions, stem_)) return {convolution_format(first)};
  if (stem_ == "convolution_backward") {
    const bool grouped = arguments.value("groups").toSymInt() > 1;
    return {first.dim() == 5 ? Request{Format::kNdc1hwc0} : convolution_format(first),
            grouped ? Request() : like(arguments["weight"])};
  }
  if (lists("max_pool3d_with_indices slow_conv3d_forward", stem_)) {
    return {Request{Format::kNdc1hwc0}};
  }
  if (lists("adaptive_max_pool2d max_pool2d_with_indices", stem_)) {
    return {like(first), Request{Format::kNc1hwc0, /*keep=*/true}};
  }
  if (lists("bmm mm", stem_) && first.scalar_type() == at::kHalf && !runtime::options().mm_bmm_nd) {
    return {Request{Format::kFractalNz, /*keep=*/true}};
  }
  return multiplies_ ? Requests() : Requests(schema_->returns().size(), like(first));
}

Requests FormatRule::check(ConstValues values) const {
  const NamedValues arguments(*schema_, values);
  if (!arguments.first.defined() || !runs_on_aclop(arguments)) return {};
  if (arguments.first_private.defined() && !runtime::options().jit_compile &&
      runtime::recording_findings()) {
    const std::string detail =
        c10::str("an argument in ", chips::name_of(runtime::format_of(arguments.first_private)),
                 " sends the call to the older aclop kernel");
    runtime::record_finding({runtime::FindingKind::kFormatConversion, stem_, detail,
                             "Keep the tensor in ND unless only format-aware operators read it.",
                             kChoiceOfKernel});
  }
  // These two convert their `out`, which all others leave in the format it has.
  const Tensor out = arguments["out"];
  if (out.is_privateuseone() && lists("bmm std", stem_)) {
    const Request request = stem_ == "bmm" ? like(arguments.first) : Request();
    runtime::request_format(out, request.format.value_or(chips::default_format(out.dim())));
  }
  // Written arguments keep their formats too, but PyTorch's composites pass an empty `out` where
  // the card would allocate a result.
  const bool writes = !schema_->returns().empty() && schema_->returns()[0].alias_info() != nullptr;
  const Requests requests = aclop_formats(arguments);
  const bool allocates = out.defined() && out.numel() == 0;
  return writes && !allocates ? Requests() : requests;
}

}  // namespace

Rule format_rule(const OperatorInfo& op, const chips::OperatorRules& card) {
  // A list operator can always be run tensor by tensor, so no format rules it out.
  if (!card.kernels.any() || op.name.starts_with("_foreach_")) return {};
  if (lists(kTakingAnyFormat, op.name)) return {};
  return FormatRule(op, card);
}

chips::Generation generation_of(std::string_view stem, chips::CardKernels kernels,
                                const c10::FunctionSchema& schema, ConstValues arguments) {
  using enum chips::Generation;
  if (!kernels.aclop || !runtime::supports(chips::kAclopKernels)) return kAclnn;
  if (!kernels.aclnn || runtime::options().jit_compile) return kAclop;
  if (!runtime::private_formats_exist && !runtime::options().allow_internal_format) return kAclnn;
  const NamedValues named(schema, arguments);
  if (named.first.defined() && prefers_aclop(stem, named.first)) return kAclop;
  const bool blocked = named.first_private.defined() &&
                       !(lists(kProducts, stem) && aclnn_takes_product(stem, named));
  return blocked ? kAclop : kAclnn;
}

void apply_formats(const Verdict& verdict, ConstValues results) {
  for (size_t i = 0; i < std::min(verdict.formats.size(), results.size()); ++i) {
    const Request& request = verdict.formats[i];
    if (request.format && results[i].isTensor()) {
      runtime::request_format(results[i].toTensor(), *request.format, request.keep);
    }
  }
}

}  // namespace foothill::dispatch
