#include "runtime/memory/storage.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/impl/COW.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "runtime/device/device.h"
#include "runtime/fork.h"
#include "runtime/memory/allocators.h"
#include "runtime/memory/memory.h"
#include "runtime/torch_versions.h"

namespace foothill::runtime {
namespace {

// Freeing an image may take the allocator's lock, so none is freed under this one.
ForkSafeMutex images_mutex;

}  // namespace

StorageLayout StorageLayout::plain(at::IntArrayRef sizes, size_t element_size) {
  return {.format = chips::default_format(sizes.size()),
          .sizes = c10::DimVector(sizes),
          .element_size = static_cast<int64_t>(element_size),
          .bytes = at::detail::computeStorageNbytesContiguous(sizes, element_size)};
}

// PyTorch calls a storage's materializer once, before the next mutable access. Version counters
// would miss writes through `.data`, the storage itself and fused optimizers.
NpuStorage::Image NpuStorage::image(std::type_index type, std::vector<int64_t> key,
                                    c10::function_ref<Image()> build) {
  // Copy-on-write needs the one materializer slot.
  if (!kStoragesWatchWrites || c10::impl::cow::is_cow_data_ptr(data_ptr())) return build();
  {
    const std::scoped_lock lock(images_mutex);
    for (const CachedImage& cached : images_) {
      if (cached.type == type && cached.key == key) return cached.image;
    }
  }
  // A pending collective writes at a time of its own, perhaps in the middle of build().
  if (memory::is_being_written(data(), nbytes())) return build();
  Image image = build();

  // Enough for every expert of a stacked weight, yet a bound when views keep changing.
  constexpr size_t kMaxImages = 256;
  Image evicted;
  const std::scoped_lock lock(images_mutex);
  if (!keeps_images_) return image;
  if (images_.size() == kMaxImages) {
    evicted = std::move(images_.front().image);
    images_.erase(images_.begin());
  }
  images_.push_back({type, std::move(key), image});
  has_images_ = true;
  before_next_write(*this,
                    [](StorageImpl* self) { static_cast<NpuStorage*>(self)->drop_images(); });
  return image;
}

void NpuStorage::drop_images() {
  if (!has_images_) return;
  std::vector<CachedImage> dropped;
  const std::scoped_lock lock(images_mutex);
  dropped.swap(images_);
  has_images_ = false;
  stop_watching_writes(*this);
}

void NpuStorage::stop_keeping_images() {
  {
    const std::scoped_lock lock(images_mutex);
    keeps_images_ = false;
  }
  drop_images();
}

void NpuStorage::release_resources() {
  drop_images();
  StorageImpl::release_resources();
}

c10::Storage make_storage(c10::DataPtr data, size_t bytes, StorageLayout layout) {
  c10::Allocator* allocator = device_allocator(data.device().index());
  auto storage = c10::make_intrusive<NpuStorage>(c10::StorageImpl::use_byte_size_t(),
                                                 static_cast<int64_t>(bytes), std::move(data),
                                                 allocator, /*resizable=*/true);
  storage->layout = std::move(layout);
  return {std::move(storage)};
}

void resize_storage(const c10::Storage& storage, size_t bytes) {
  c10::DataPtr data = device_allocator(storage.device().index())->allocate(bytes);
  memory::move(data.mutable_get(), storage.data(), std::min(bytes, storage.nbytes()));
  storage.set_data_ptr(std::move(data));
  storage.set_nbytes(bytes);
}

void register_storage() {
  c10::SetStorageImplCreate(
      kNpu,
      [](c10::StorageImpl::use_byte_size_t tag, c10::SymInt bytes, c10::DataPtr data,
         c10::Allocator* allocator, bool resizable) -> c10::intrusive_ptr<c10::StorageImpl> {
        if (data == nullptr) data = allocator->allocate(bytes.expect_int());
        allocator = device_allocator(resolve_device(data.device().index()));
        return c10::make_intrusive<NpuStorage>(tag, std::move(bytes), std::move(data), allocator,
                                               resizable);
      });
}

}  // namespace foothill::runtime
