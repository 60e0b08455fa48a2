// Pairs of an npu tensor or storage and its CPU counterpart, found from either side.
#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/util/SmallVector.h>
#include <c10/util/flat_hash_map.h>

#include <optional>
#include <utility>

namespace foothill::delegate {

template <class Handle>
class PairTable {
 public:
  struct Pair {
    Handle npu;
    Handle cpu;
    bool written = false;
  };

  // The pointer lasts until the next add().
  Pair* find(const Handle& either) {
    const void* wanted = address(either);
    if (index_) {
      const auto found = index_->find(wanted);
      return found == index_->end() ? nullptr : &pairs_[found->second];
    }
    for (Pair& pair : pairs_) {
      if (address(pair.npu) == wanted || address(pair.cpu) == wanted) return &pair;
    }
    return nullptr;
  }

  Pair& add(Handle npu, Handle cpu) {
    pairs_.push_back({std::move(npu), std::move(cpu)});
    if (pairs_.size() > kScanLimit) {
      if (!index_) index_.emplace();
      for (size_t i = index_->size() / 2; i < pairs_.size(); ++i) {
        index_->emplace(address(pairs_[i].npu), i);
        index_->emplace(address(pairs_[i].cpu), i);
      }
    }
    return pairs_.back();
  }

  Pair* begin() { return pairs_.begin(); }
  Pair* end() { return pairs_.end(); }

 private:
  // Most calls have a few tensors, and a scan is quickest. Optimizers pass thousands.
  static constexpr size_t kScanLimit = 16;

  static const void* address(const at::TensorBase& tensor) { return tensor.unsafeGetTensorImpl(); }
  static const void* address(const c10::Storage& storage) { return storage.unsafeGetStorageImpl(); }

  c10::SmallVector<Pair, 6> pairs_;
  std::optional<ska::flat_hash_map<const void*, size_t>> index_;
};

}  // namespace foothill::delegate
