// The storage behind npu tensors, and the images that kernels derive from its bytes.
#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/util/FunctionRef.h>

#include <atomic>
#include <memory>
#include <typeindex>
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

class NpuStorage final : public c10::StorageImpl {
 public:
  using StorageImpl::StorageImpl;
  using Image = std::shared_ptr<const void>;

  // Null for a storage that PyTorch made without asking the backend, as from_blob does.
  static NpuStorage* of(const at::TensorBase& tensor) {
    return dynamic_cast<NpuStorage*>(tensor.storage().unsafeGetStorageImpl());
  }

  Image image(std::type_index type, std::vector<int64_t> key, c10::function_ref<Image()> build);
  void drop_images();
  // For good, because someone may now write through a pointer of their own, unseen.
  void stop_keeping_images();

  void release_resources() override;

  StorageLayout layout;

 private:
  struct CachedImage {
    std::type_index type;
    std::vector<int64_t> key;
    Image image;
  };

  std::vector<CachedImage> images_;
  std::atomic<bool> has_images_ = false;  // Spares most storages the lock, which they all share.
  bool keeps_images_ = true;
};

// Takes over `data`, which is device memory.
c10::Storage make_storage(c10::DataPtr data, size_t bytes, StorageLayout layout = {});

// Keeps the bytes that fit. If it fails, nothing has changed.
void resize_storage(const c10::Storage& storage, size_t bytes);

// build() gives something derived from the tensor's values, such as packed weights. It is kept with
// the storage until anything writes to that: in place, through a view or `.data`, or by asking for
// a mutable pointer. So build() must read through const_data_ptr(). `key` holds whatever else the
// image depends on; the tensor's dtype, offset, sizes and strides are added to it.
template <class Build>
auto cached_image(const at::TensorBase& tensor, std::vector<int64_t> key, const Build& build) {
  using Result = const decltype(build());
  const auto make = [&]() -> NpuStorage::Image { return std::make_shared<Result>(build()); };
  key.push_back(static_cast<int64_t>(tensor.scalar_type()));
  key.push_back(tensor.storage_offset());
  key.insert(key.end(), tensor.sizes().begin(), tensor.sizes().end());
  key.insert(key.end(), tensor.strides().begin(), tensor.strides().end());
  NpuStorage* storage = NpuStorage::of(tensor);
  return std::static_pointer_cast<Result>(
      storage == nullptr ? make() : storage->image(typeid(Build), std::move(key), make));
}

void register_storage();

}  // namespace foothill::runtime
