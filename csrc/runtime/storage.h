// The storage behind npu tensors, and the images that kernels derive from its bytes.
#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/util/FunctionRef.h>

#include <memory>
#include <mutex>
#include <typeindex>
#include <vector>

namespace foothill::runtime {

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

  void release_resources() override;

 private:
  struct CachedImage {
    std::type_index type;
    std::vector<int64_t> key;
    Image image;
  };

  std::mutex mutex_;
  std::vector<CachedImage> images_;
};

// Takes over `data`, which is device memory.
c10::Storage make_storage(c10::DataPtr data, size_t bytes);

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
