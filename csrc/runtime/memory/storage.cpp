#include "runtime/memory/storage.h"

#include <ATen/EmptyTensor.h>
#include <c10/util/DeadlockDetection.h>

#include <algorithm>
#include <utility>

#include "runtime/device/device.h"
#include "runtime/kernel_scope.h"
#include "runtime/memory/allocators.h"
#include "runtime/memory/memory.h"
#include "runtime/memory/prepack.h"
#include "runtime/torch_versions.h"

namespace foothill::runtime {
namespace {

constinit thread_local NpuStorage* first_written = nullptr;

}  // namespace

StorageLayout StorageLayout::plain(at::IntArrayRef sizes, size_t element_size) {
  return {.format = chips::default_format(sizes.size()),
          .sizes = c10::DimVector(sizes),
          .element_size = static_cast<int64_t>(element_size),
          .bytes = at::detail::computeStorageNbytesContiguous(sizes, element_size)};
}

NpuStorage::~NpuStorage() {
  drop_prepacked(*this);
}

void NpuStorage::release_resources() {
  drop_prepacked(*this);
  StorageImpl::release_resources();
}

void NpuStorage::watch_writes() {
  custody_ = Custody::kWatched;
  before_next_write(*this, on_mutable_access);
}

void NpuStorage::mark_escaped() {
  if (custody_.exchange(Custody::kEscaped) == Custody::kWatched) stop_watching_writes(*this);
}

// Threads that race for a pointer can leave a watched storage without its materializer.
std::optional<uint64_t> NpuStorage::version() const {
  if (custody_ != Custody::kWatched || !is_watching_writes(*this)) return std::nullopt;
  return version_;
}

void NpuStorage::on_mutable_access(c10::StorageImpl* storage) {
  auto* self = static_cast<NpuStorage*>(storage);
  drop_prepacked(*self);
  // Kernels run without the interpreter's lock. With it, this is a hook that a kernel has called.
  if (!KernelScope::active() || c10::impl::check_python_gil()) {
    self->custody_ = Custody::kEscaped;
    return;
  }
  Custody expected = Custody::kWatched;
  if (!self->custody_.compare_exchange_strong(expected, Custody::kBeingWritten)) return;
  // A weak reference, so that a temporary still gives its memory back at once.
  c10::raw::weak_intrusive_ptr::incref(self);
  self->next_written_ = std::exchange(first_written, self);
}

// PyTorch clears the materializer after calling it, so it cannot be set again any sooner.
void finish_writes() {
  using Custody = NpuStorage::Custody;
  while (NpuStorage* storage = first_written) {
    first_written = storage->next_written_;
    ++storage->version_;
    Custody expected = Custody::kBeingWritten;
    if (storage->custody_.compare_exchange_strong(expected, Custody::kWatched)) {
      before_next_write(*storage, NpuStorage::on_mutable_access);
    }
    c10::raw::weak_intrusive_ptr::decref(storage);
  }
}

void mark_escaped(const at::TensorBase& tensor) {
  if (!tensor.defined() || !tensor.has_storage()) return;
  if (NpuStorage* storage = NpuStorage::of(tensor)) storage->mark_escaped();
}

c10::Storage make_storage(c10::DataPtr data, size_t bytes, StorageLayout layout) {
  c10::Allocator* allocator = device_allocator(data.device().index());
  auto storage = c10::make_intrusive<NpuStorage>(c10::StorageImpl::use_byte_size_t(),
                                                 static_cast<int64_t>(bytes), std::move(data),
                                                 allocator, /*resizable=*/true);
  storage->layout = std::move(layout);
  storage->watch_writes();
  return {std::move(storage)};
}

void resize_storage(const c10::Storage& storage, size_t bytes) {
  c10::DataPtr data = device_allocator(storage.device().index())->allocate(bytes);
  memory::move(data.mutable_get(), storage.data(), std::min(bytes, storage.nbytes()));
  const KernelScope one_kernel;
  storage.set_data_ptr(std::move(data));
  storage.set_nbytes(bytes);
  if (auto* own = dynamic_cast<NpuStorage*>(storage.unsafeGetStorageImpl())) drop_prepacked(*own);
}

void register_storage() {
  c10::SetStorageImplCreate(
      kNpu,
      [](c10::StorageImpl::use_byte_size_t tag, c10::SymInt bytes, c10::DataPtr data,
         c10::Allocator* allocator, bool resizable) -> c10::intrusive_ptr<c10::StorageImpl> {
        // Memory that comes with the request is shared, as with a slice of another storage.
        const bool is_new = data == nullptr;
        if (is_new) data = allocator->allocate(bytes.expect_int());
        allocator = device_allocator(resolve_device(data.device().index()));
        auto storage = c10::make_intrusive<NpuStorage>(tag, std::move(bytes), std::move(data),
                                                       allocator, resizable);
        if (is_new) storage->watch_writes();
        return storage;
      });
}

}  // namespace foothill::runtime
