#include "dispatch/saturation.h"

#include <ATen/Parallel.h>
#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <atomic>
#include <cmath>

#include "delegate/aliases.h"
#include "delegate/values.h"
#include "dispatch/dry/values.h"
#include "runtime/machine.h"
#include "runtime/plain_tensor.h"

namespace foothill::dispatch {
namespace {

using delegate::cpu_alias;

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

// A broadcast may have far more elements than memory could hold, so each value is copied once.
at::Tensor dense_values(const at::Tensor& tensor) {
  if (tensor.is_non_overlapping_and_dense()) return tensor;
  at::Tensor values = cpu_alias(tensor, delegate::Access::kRead);
  for (int64_t dim = 0; dim < values.dim(); ++dim) {
    if (values.stride(dim) == 0) values = values.narrow(dim, 0, 1);
  }
  return values.contiguous();
}

bool has_inf_or_nan(const at::Tensor& tensor) {
  if (!tensor.is_floating_point() || tensor.numel() == 0 || tensor.layout() != at::kStrided ||
      tensor._is_zerotensor() || !runtime::is_plain(tensor) || !dry::is_known(tensor)) {
    return false;
  }
  const at::Tensor dense = dense_values(tensor);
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

}  // namespace

// Overflow is rare, so inputs are searched only then, unless the kernel is about to overwrite them.
Saturation::Saturation(const OperatorInfo& op, ConstValues arguments) : op_(op) {
  ska::flat_hash_set<const c10::StorageImpl*> written_storages;
  const auto storage_of = [](const at::Tensor& tensor) {
    return tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
  };
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!is_written(op.accesses[i])) continue;
    delegate::for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      written_.push_back(tensor);
      written_storages.insert(storage_of(tensor));
    });
  }
  for (size_t i = 0; i < arguments.size() && !op.takes_overflow; ++i) {
    if (op.accesses[i] != Access::kRead && op.accesses[i] != Access::kUpdate) continue;
    had_inf_or_nan_ |= arguments[i].isDouble() && !std::isfinite(arguments[i].toDouble());
    delegate::for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      if (written_storages.count(storage_of(tensor)) == 0) return inputs_.push_back(tensor);
      had_inf_or_nan_ = had_inf_or_nan_ || has_inf_or_nan(tensor);
    });
  }
}

void Saturation::finish(ConstValues results) {
  // Gradients cannot show their overflow, so a gradient scaler learns of it from the flag.
  if (op_.takes_overflow) {
    const at::Tensor& found_inf = written_.back();
    if (runtime::take_overflow_flag(found_inf.device().index())) found_inf.fill_(1);
    return;
  }
  for (const at::Tensor& tensor : written_) saturate(tensor);
  for (size_t i = 0; i < results.size(); ++i) {
    if (op_.schema.returns()[i].alias_info() != nullptr) continue;
    delegate::for_each_tensor(results[i], [&](const at::Tensor& tensor) { saturate(tensor); });
  }
}

void Saturation::saturate(const at::Tensor& output) {
  if (!output.is_privateuseone() || !has_inf_or_nan(output)) return;
  had_inf_or_nan_ = had_inf_or_nan_ || std::ranges::any_of(inputs_, has_inf_or_nan);
  inputs_.clear();
  if (!had_inf_or_nan_) runtime::set_overflow_flag(output.device().index());
  cpu_alias(output, delegate::Access::kWrite).nan_to_num_();
}

}  // namespace foothill::dispatch
