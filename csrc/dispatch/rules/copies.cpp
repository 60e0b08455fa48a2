// Sources: Ascend/pytorch, CopyKernelOpApi.cpp and CopyKernel.cpp.
#include "dispatch/rules/copies.h"

#include "chips/rules/copies.h"
#include "chips/rules/rank.h"
#include "dispatch/rules/dtypes.h"
#include "dispatch/rules/rank.h"
#include "runtime/dtype_sets.h"
#include "runtime/machine.h"
#include "runtime/memory/layout.h"
#include "runtime/report/host_sync.h"
#include "runtime/rules.h"

namespace foothill::dispatch {
namespace {

constexpr chips::Dtypes kUnknownToTheCard =
    runtime::bit_of(at::kFloat8_e4m3fnuz) | runtime::bit_of(at::kFloat8_e5m2fnuz);

class PlannedCopy {
 public:
  PlannedCopy(const at::Tensor& source, const CopyTarget& target, bool non_blocking)
      : source_(source),
        target_(target),
        dtypes_(runtime::bit_of(source.scalar_type()) | runtime::bit_of(target.dtype)),
        non_blocking_(non_blocking) {}

  // Says whether lenient mode has passed over a refusal.
  bool check() const {
    if (target_.device.is_privateuseone() && has_private_side() &&
        runtime::apply_rule("copy_", chips::rules::kCopyOfPrivateFormat, private_format())) {
      return true;
    }
    const bool is_ordinary = shaped().dim() <= kMostKernelDimensions &&
                             (dtypes_ & (chips::dtypes::kFloat8 | kUnknownToTheCard)) == 0;
    if (casts_on_device() && (dtypes_ & chips::dtypes::kBrainFloat16) != 0 &&
        !runtime::supports(chips::kBFloat16)) {
      refuse_bfloat16("to", "aclnnCast");
      return true;
    }
    return !is_ordinary && runs_kernel() && (check_dtypes() || check_rank());
  }

 private:
  const at::Tensor& shaped() const { return target_.tensor.defined() ? target_.tensor : source_; }

  bool has_private_side() const {
    return runtime::has_private_format(source_) || runtime::has_private_format(shaped());
  }

  std::string private_format() const {
    const at::Tensor& side = runtime::has_private_format(source_) ? source_ : shaped();
    return std::string(chips::name_of(runtime::format_of(side)));
  }

  bool stays_on_devices() const {
    return source_.is_privateuseone() && target_.device.is_privateuseone();
  }

  bool takes_aclnn_route() const {
    const bool crosses = stays_on_devices() && target_.device.has_index() &&
                         target_.device.index() != source_.device().index();
    return !crosses && (!runtime::supports(chips::kAclopKernels) ||
                        (!runtime::options().jit_compile && !has_private_side()));
  }

  // To or from the host, the CPU converts, unless the copy is non-blocking and the card is able to.
  bool casts_on_device() const {
    if (target_.dtype == source_.scalar_type()) return false;
    return stays_on_devices() ||
           (non_blocking_ && takes_aclnn_route() && (dtypes_ & chips::dtypes::kFloat8) == 0);
  }

  bool target_is_strided() const {
    if (target_.tensor.defined()) return !target_.tensor.is_contiguous();
    return target_.keeps_strides && !source_.is_contiguous() &&
           source_.is_non_overlapping_and_dense();
  }

  // Only contiguous bytes cross to and from the host, so a kernel gathers or scatters the others.
  bool runs_kernel() const {
    if (shaped().sym_numel().maybe_as_int() == 0) return false;
    return casts_on_device() || (stays_on_devices() && takes_aclnn_route()) ||
           (source_.is_privateuseone() && !source_.is_contiguous()) ||
           (target_.device.is_privateuseone() && target_is_strided());
  }

  bool check_dtypes() const {
    const std::string got = c10::str(source_.scalar_type(), " to ", target_.dtype);
    if ((dtypes_ & kUnknownToTheCard) != 0) {
      return runtime::apply_rule("copy_", chips::rules::kCopyOfUnknownDtype, got);
    }
    if ((dtypes_ & chips::dtypes::kFloat8) == 0) return false;
    return (casts_on_device() && runtime::apply_rule("copy_", chips::rules::kFloat8Cast, got)) ||
           runtime::apply_rule("copy_", chips::rules::kFloat8Copy);
  }

  // Neither route merges dimensions.
  bool check_rank() const {
    if (shaped().dim() <= kMostKernelDimensions) return false;
    return (takes_aclnn_route() &&
            runtime::apply_rule("copy_", chips::rules::kCopyRank, c10::str(shaped().dim()))) ||
           runtime::apply_rule("copy_", chips::rules::kCopyRankElsewhere);
  }

  const at::Tensor& source_;
  const CopyTarget& target_;
  chips::Dtypes dtypes_;
  bool non_blocking_;
};

}  // namespace

void check_copy(const at::Tensor& source, const CopyTarget& target, bool non_blocking,
                Verdict& verdict) {
  const bool to_host = target.device.is_cpu();
  if (!to_host && !target.device.is_privateuseone()) return;
  if (to_host && !non_blocking && source.sym_numel().maybe_as_int() != 0) {
    runtime::kCopiesToHost.record("copy_");
  }
  // A cast is arithmetic.
  verdict.may_overflow = !to_host && target.dtype != source.scalar_type();
  verdict.refused = PlannedCopy(source, target, non_blocking).check();
}

}  // namespace foothill::dispatch
