#include "runtime/memory/prepack.h"

#include <ATen/EmptyTensor.h>
#include <malloc.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "runtime/fork.h"
#include "runtime/machine.h"
#include "runtime/memory/checksum.h"
#include "runtime/memory/host_memory.h"
#include "runtime/memory/storage.h"

namespace foothill::runtime {
namespace {

// The views of one storage that keep a copy may cover it twice: every expert of a stacked weight,
// and each one's transpose for backward. Padding to a kernel's tiles can make the copy of a thin
// view many times its size, so the copies' own bytes have a bound too.
constexpr size_t kMaxCoverage = 2;
constexpr size_t kMaxGrowth = 16;
constexpr size_t kSlackBytes = size_t{1} << 20;
constexpr size_t kBookkeepingBytes = 512;

// With the weights themselves, an int8 model then takes up to two thirds of the host.
size_t max_prepacked_bytes() {
  static const size_t share_of_host = host_memory() / 3;
  return std::min<size_t>(share_of_host, settings().memory);
}

using PrepackKey = std::pair<std::type_index, std::vector<int64_t>>;

struct PrepackedCopy {
  AnyPrepacked packed;
  uint64_t stamp = 0;  // The storage's version, or the checksum.
  size_t bytes = 0;
  size_t covered = 0;  // Bytes of the storage.
  uint64_t last_use = 0;
};

struct CopiesOfStorage {
  std::map<PrepackKey, PrepackedCopy> copies;
  size_t bytes = 0;
  size_t covered = 0;
};

// Freeing a copy may take the allocator's lock, so each function hands those that it removes to a
// variable that outlives its own lock.
class PrepackCache {
 public:
  AnyPrepacked find(const NpuStorage& storage, const PrepackKey& key, uint64_t stamp,
                    bool is_checksum) {
    AnyPrepacked stale;
    const std::scoped_lock lock(mutex_);
    stats_.checksums += is_checksum ? 1 : 0;
    if (const auto kept = storages_.find(&storage); kept != storages_.end()) {
      if (const auto found = kept->second.copies.find(key); found != kept->second.copies.end()) {
        found->second.last_use = ++clock_;
        if (found->second.stamp == stamp) return found->second.packed;
        stale = remove(kept->second, found);
      }
    }
    ++stats_.packs;
    return nullptr;
  }

  void keep(NpuStorage& storage, PrepackKey key, PrepackedCopy copy) {
    const size_t max_bytes = max_prepacked_bytes();
    std::vector<AnyPrepacked> evicted;
    const std::scoped_lock lock(mutex_);
    CopiesOfStorage& kept = storages_[&storage];
    storage.has_prepacked = true;
    if (kept.copies.contains(key)) return;  // Another thread was quicker.
    while (!kept.copies.empty() &&
           (kept.covered + copy.covered > kMaxCoverage * storage.nbytes() ||
            kept.bytes + copy.bytes > kMaxGrowth * storage.nbytes() + kSlackBytes)) {
      const auto last_use = [](const auto& entry) { return entry.second.last_use; };
      evicted.push_back(remove(kept, std::ranges::min_element(kept.copies, {}, last_use)));
    }
    // A model uses its weights in a cycle, so making room would evict each just before its turn.
    if (stats_.bytes + copy.bytes > max_bytes) return;
    stats_.bytes += copy.bytes;
    kept.bytes += copy.bytes;
    kept.covered += copy.covered;
    copy.last_use = ++clock_;
    kept.copies.emplace(std::move(key), std::move(copy));
  }

  void drop(NpuStorage& storage) {
    Storages::node_type dropped;
    const std::scoped_lock lock(mutex_);
    dropped = storages_.extract(&storage);
    if (dropped) stats_.bytes -= dropped.mapped().bytes;
    storage.has_prepacked = false;
  }

  // Says whether there were any.
  bool drop_all() {
    Storages dropped;
    const std::scoped_lock lock(mutex_);
    dropped.swap(storages_);
    return std::exchange(stats_.bytes, 0) != 0;
  }

  PrepackStats stats() const {
    const std::scoped_lock lock(mutex_);
    return stats_;
  }

 private:
  using Storages = std::unordered_map<const NpuStorage*, CopiesOfStorage>;

  AnyPrepacked remove(CopiesOfStorage& kept, std::map<PrepackKey, PrepackedCopy>::iterator entry) {
    PrepackedCopy copy = std::move(kept.copies.extract(entry).mapped());
    stats_.bytes -= copy.bytes;
    kept.bytes -= copy.bytes;
    kept.covered -= copy.covered;
    return std::move(copy.packed);
  }

  static inline ForkSafeMutex mutex_;
  Storages storages_;
  PrepackStats stats_;
  uint64_t clock_ = 0;
};

// Never destroyed, since a storage may outlive any static.
PrepackCache& prepack_cache() {
  static auto* const cache = new PrepackCache;
  return *cache;
}

// From the view's first element to its last, as far as the storage goes.
std::span<const std::byte> extent_of(const at::TensorBase& view) {
  const std::span all(static_cast<const std::byte*>(view.storage().data()),
                      view.storage().nbytes());
  const size_t end = at::detail::computeStorageNbytes(view.sizes(), view.strides(), view.itemsize(),
                                                      view.storage_offset());
  const auto reached = all.first(std::min(end, all.size()));
  return reached.subspan(std::min(view.storage_offset() * view.itemsize(), reached.size()));
}

}  // namespace

AnyPrepacked find_or_pack(const at::TensorBase& weight, std::type_index kind,
                          std::vector<int64_t> key, size_t bytes,
                          c10::function_ref<AnyPrepacked()> pack) {
  NpuStorage* storage = NpuStorage::of(weight);
  if (storage == nullptr) return pack();
  key.insert(key.end(), {static_cast<int64_t>(weight.scalar_type()), weight.storage_offset()});
  key.insert(key.end(), weight.sizes().begin(), weight.sizes().end());
  key.insert(key.end(), weight.strides().begin(), weight.strides().end());
  PrepackKey full_key(kind, std::move(key));

  // Taken before packing, so that a write meanwhile outdates the copy.
  const std::optional<uint64_t> version = storage->version();
  const uint64_t stamp = version ? *version : checksum(extent_of(weight));
  if (AnyPrepacked found = prepack_cache().find(*storage, full_key, stamp, !version)) return found;

  AnyPrepacked packed = pack();
  prepack_cache().keep(*storage, std::move(full_key),
                       {.packed = packed,
                        .stamp = stamp,
                        .bytes = bytes + kBookkeepingBytes,
                        .covered = std::min(weight.nbytes(), storage->nbytes())});
  return packed;
}

void drop_prepacked(NpuStorage& storage) {
  if (storage.has_prepacked) prepack_cache().drop(storage);
}

void drop_all_prepacked() {
  // malloc would keep the pages for itself.
  if (prepack_cache().drop_all()) malloc_trim(0);
}

PrepackStats prepack_stats() {
  return prepack_cache().stats();
}

}  // namespace foothill::runtime
