#include "dispatch/dry/values.h"

#include <algorithm>
#include <fstream>
#include <mutex>
#include <unordered_map>

#include "runtime/fork.h"
#include "runtime/memory/layout.h"
#include "runtime/report/findings.h"

namespace foothill::dispatch::dry {
namespace {

runtime::ForkSafeMutex unknown_mutex;

// The small ones. A weak reference keeps each address from being used again.
auto& unknown_storages() {
  static auto* const storages =
      new std::unordered_map<const c10::StorageImpl*, c10::weak_intrusive_ptr<c10::StorageImpl>>;
  return *storages;
}

bool has_device_bytes(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_privateuseone() && tensor.has_storage() &&
         !tensor.unsafeGetTensorImpl()->is_python_dispatch() && tensor.numel() != 0;
}

}  // namespace

bool is_alone() {
  static const bool alone = is_dry() && chips::variable("FOOTHILL_DRY_ALONE") == "1";
  return alone;
}

bool is_large(const at::Tensor& tensor) {
  return is_dry() && has_device_bytes(tensor) && tensor.storage().nbytes() > kSmallBytes;
}

bool is_known(const at::Tensor& tensor) {
  if (!is_dry() || !has_device_bytes(tensor)) return true;
  const std::scoped_lock lock(unknown_mutex);
  return !is_large(tensor) && !unknown_storages().contains(tensor.storage().unsafeGetStorageImpl());
}

Write::Write(const at::Tensor& tensor) {
  if (!is_dry() || !has_device_bytes(tensor) || is_large(tensor)) return;
  storage_ = tensor.storage().getWeakStorageImpl();
  fills_storage_ = !tensor.is_nested() && tensor.is_non_overlapping_and_dense() &&
                   tensor.nbytes() >= runtime::layout_of(tensor).plain_bytes();
}

void Write::finish(bool known) const {
  if (storage_.expired()) return;
  const std::scoped_lock lock(unknown_mutex);
  auto& storages = unknown_storages();
  if (known && fills_storage_) storages.erase(storage_._unsafe_get_target());
  if (known) return;
  storages.emplace(storage_._unsafe_get_target(), storage_);
  static size_t sweep_at = 0;
  if (storages.size() < sweep_at) return;
  std::erase_if(storages, [](const auto& entry) { return entry.second.expired(); });
  sweep_at = 2 * storages.size() + 1024;
}

// The file's time tells which of the program's files may hold a placeholder
// (foothill/dry/files.py).
void note_placeholder(std::string_view op, std::string_view detail) {
  static std::once_flag first;
  std::call_once(first, [] {
    const std::string folder(chips::variable("FOOTHILL_DRY_FOLDER"));
    if (!folder.empty()) std::ofstream(folder + "/made-up", std::ios::app).close();
  });
  runtime::record_finding({runtime::FindingKind::kLost, op, detail, "placeholder"});
}

void note_bound(std::string_view op, std::string_view detail) {
  runtime::record_finding({runtime::FindingKind::kLost, op, detail, "bound"});
}

}  // namespace foothill::dispatch::dry
