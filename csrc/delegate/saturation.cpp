#include "delegate/saturation.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <cmath>

#include "delegate/aliases.h"
#include "delegate/values.h"
#include "runtime/machine.h"
#include "runtime/plain_tensor.h"

namespace foothill::delegate {
namespace {

// A value is infinite or NaN when its exponent is all ones.
template <class Bits>
bool any_full_exponent(const at::Tensor& dense, Bits exponent) {
  constexpr int64_t kGrain = 1 << 16;
  const auto* values = static_cast<const Bits*>(dense.const_data_ptr());
  std::atomic<bool> found = false;
  at::parallel_for(0, dense.numel(), kGrain, [&](int64_t begin, int64_t end) {
    Bits any = 0;
    for (int64_t i = begin; i < end; ++i) any |= (values[i] & exponent) == exponent;
    if (any != 0) found = true;
  });
  return found;
}

bool has_inf_or_nan(const at::Tensor& tensor) {
  if (!tensor.is_floating_point() || tensor.numel() == 0 || tensor.layout() != at::kStrided ||
      tensor._is_zerotensor() || !runtime::is_plain(tensor)) {
    return false;
  }
  const at::Tensor dense = tensor.is_non_overlapping_and_dense()
                               ? tensor
                               : cpu_alias(tensor, Access::kRead).contiguous();
  switch (tensor.scalar_type()) {
    case at::kHalf:
      return any_full_exponent<uint16_t>(dense, 0x7C00);
    case at::kBFloat16:
      return any_full_exponent<uint16_t>(dense, 0x7F80);
    case at::kFloat:
      return any_full_exponent<uint32_t>(dense, 0x7F800000);
    case at::kDouble:
      return any_full_exponent<uint64_t>(dense, 0x7FF0000000000000);
    default:
      return false;
  }
}

bool holds_inf_or_nan(const c10::IValue& value) {
  bool found = value.isDouble() && !std::isfinite(value.toDouble());
  for_each_tensor(value,
                  [&](const at::Tensor& tensor) { found = found || has_inf_or_nan(tensor); });
  return found;
}

}  // namespace

void saturate(const at::Tensor& result, c10::ArrayRef<c10::IValue> inputs) {
  if (!result.is_privateuseone() || !has_inf_or_nan(result)) return;
  if (std::ranges::none_of(inputs, holds_inf_or_nan)) {
    runtime::set_overflow_flag(result.device().index());
  }
  cpu_alias(result, Access::kWrite).nan_to_num_();
}

}  // namespace foothill::delegate
