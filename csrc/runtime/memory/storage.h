// The storage behind npu tensors: its format, and whether its bytes have changed.
#pragma once

#include <ATen/core/TensorBase.h>

#include <atomic>
#include <optional>
#include <vector>

#include "chips/formats.h"

namespace foothill::runtime {

// What the card records about a storage: the shape that it was made for, and its format. layout.h
// reads and changes it.
struct StorageLayout {
  chips::Format format = chips::Format::kNd;
  c10::DimVector sizes;
  int64_t element_size = 0;  // 0 if nothing is known.
  int64_t c0 = 1;
  size_t bytes = 0;  // Padding included. The layout lapses when the storage has any other size.

  static StorageLayout plain(at::IntArrayRef sizes, size_t element_size);
  static StorageLayout plain(const at::TensorBase& tensor) {
    return plain(tensor.sizes(), tensor.itemsize());
  }

  std::vector<int64_t> physical_sizes() const { return chips::physical_sizes(format, sizes, c0); }
  size_t plain_bytes() const {
    return chips::is_private(format) ? plain(sizes, element_size).bytes : bytes;
  }
};

// Whoever wants to write to a storage asks it for a mutable pointer, and PyTorch then calls its
// "materializer", once. One of Foothill's kernels is done with the pointer when its KernelScope
// ends, so that is a new version. Anyone else may keep the pointer and write at any time: it has
// *escaped*, and the storage has no version from then on.
class NpuStorage final : public c10::StorageImpl {
 public:
  using StorageImpl::StorageImpl;
  ~NpuStorage() override;

  // Null for a storage that PyTorch made without asking the backend, as from_blob does.
  static NpuStorage* of(const at::TensorBase& tensor) {
    return dynamic_cast<NpuStorage*>(tensor.storage().unsafeGetStorageImpl());
  }

  // Only for new memory, to which nobody else has a pointer.
  void watch_writes();
  // For a pointer that leaves by another way than asking for it. Also frees the materializer's
  // slot.
  void mark_escaped();
  // The bytes are the same for as long as this is. None during a write, and after an escape.
  std::optional<uint64_t> version() const;

  void release_resources() override;

  StorageLayout layout;
  std::atomic<bool> has_prepacked = false;  // Spares most storages the lock of prepack.cpp.

 private:
  enum class Custody : uint8_t { kWatched, kBeingWritten, kEscaped };

  static void on_mutable_access(c10::StorageImpl* storage);
  friend void finish_writes();

  std::atomic<Custody> custody_ = Custody::kEscaped;
  std::atomic<uint64_t> version_ = 0;
  NpuStorage* next_written_ = nullptr;  // Links those that one thread's kernel is writing.
};

// The storage's pointer, taken in a way that counts as neither a write nor an escape.
inline const c10::DataPtr& pointer_of(const c10::Storage& storage) {
  return storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
}

// Call it for memory that others will use after the kernel has returned. Other tensors are ignored.
void mark_escaped(const at::TensorBase& tensor);

// Takes over `data`, which is device memory.
c10::Storage make_storage(c10::DataPtr data, size_t bytes, StorageLayout layout = {});

// Keeps the bytes that fit. If it fails, nothing has changed.
void resize_storage(const c10::Storage& storage, size_t bytes);

void register_storage();

}  // namespace foothill::runtime
