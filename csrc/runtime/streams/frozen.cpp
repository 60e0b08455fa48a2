#include "runtime/streams/frozen.h"

#include <ATen/EmptyTensor.h>

#include <optional>

#include "runtime/errors.h"
#include "runtime/memory/allocators.h"
#include "runtime/memory/memory.h"
#include "runtime/memory/storage.h"
#include "runtime/races/race.h"
#include "runtime/streams/capture.h"

namespace foothill::runtime::streams {
namespace {

// Another storage over the same bytes, which lives off `keeper`. It has no version, since others
// may write those bytes.
template <class Keeper>
c10::Storage stand_in_for(const c10::Storage& storage, std::unique_ptr<Keeper> keeper) {
  c10::DataPtr data(
      pointer_of(storage).get(), keeper.release(),
      [](void* kept) { delete static_cast<Keeper*>(kept); }, storage.device());
  auto other = c10::make_intrusive<NpuStorage>(c10::StorageImpl::use_byte_size_t(),
                                               static_cast<int64_t>(storage.nbytes()),
                                               std::move(data), nullptr, /*resizable=*/false);
  if (const auto* own = dynamic_cast<const NpuStorage*>(storage.unsafeGetStorageImpl())) {
    other->layout = own->layout;
  }
  return {std::move(other)};
}

std::optional<c10::Storage> pooled_stand_in(const at::Tensor& tensor) {
  const auto pool = memory::pool_of(pointer_of(tensor.storage()).get());
  if (!pool) return std::nullopt;
  mark_escaped(tensor);
  return stand_in_for(tensor.storage(), std::make_unique<memory::PoolUse>(*pool));
}

}  // namespace

class FrozenStorage {
 public:
  explicit FrozenStorage(c10::Storage owned) : kept_(std::move(owned)) {}

  FrozenStorage(const c10::Storage& original, c10::Storage stand_in, bool may_be_freed)
      : original_(original.getWeakStorageImpl()),
        kept_(std::move(stand_in)),
        may_be_freed_(may_be_freed) {}

  // The program's own storage where possible, so that its packed copies are used and kept fresh.
  c10::Storage thaw(const Turn& turn) const {
    if (!original_) return kept_;
    c10::Storage original(original_->lock());
    if (original && pointer_of(original).get() == pointer_of(kept_).get() &&
        original.nbytes() >= kept_.nbytes()) {
      return original;
    }
    if (!may_be_freed_) races::report_stale(races::Race::kFreedSinceCapture, turn.actor);
    return kept_;
  }

 private:
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> original_;
  c10::Storage kept_;
  bool may_be_freed_ = false;
};

FrozenTensor::FrozenTensor(const at::Tensor& tensor)
    : FrozenTensor(tensor, std::make_shared<FrozenStorage>(tensor.storage())) {}

FrozenTensor::FrozenTensor(const at::Tensor& tensor, std::shared_ptr<FrozenStorage> storage)
    : storage_(std::move(storage)),
      sizes_(tensor.sizes()),
      strides_(tensor.strides()),
      offset_(tensor.storage_offset()),
      bytes_(at::detail::computeStorageNbytes(sizes_, strides_, tensor.itemsize(), offset_)),
      dtype_(tensor.dtype()),
      conj_(tensor.is_conj()),
      neg_(tensor.is_neg()) {}

at::Tensor FrozenTensor::thaw(const Turn& turn) const {
  c10::Storage storage = storage_->thaw(turn);
  if (storage.nbytes() < bytes_) {
    fail(turn.actor.op, kOpsParam,
         c10::str("a tensor of shape ", at::IntArrayRef(sizes_), " needs ", bytes_,
                  " bytes, but its storage was freed or shrunk before its stream came to it"));
  }
  const c10::DispatchKeySet keys(
      storage.device_type() == c10::kCPU ? c10::DispatchKey::CPU : c10::DispatchKey::PrivateUse1);
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, dtype_);
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  impl.set_sizes_and_strides(sizes_, strides_, offset_);
  if (conj_) impl._set_conj(true);
  if (neg_) impl._set_neg(true);
  return tensor;
}

FrozenTensor FrozenMemory::freeze(const at::Tensor& tensor, bool written) {
  const c10::Storage& storage = tensor.storage();
  const c10::DataPtr& data = pointer_of(storage);
  if (tensor.is_cpu() || data.get() == nullptr) return FrozenTensor(tensor);
  if (written) {
    auto first = reinterpret_cast<uintptr_t>(data.get());
    uintptr_t last = first + storage.nbytes();
    for (auto range = written_.lower_bound(first); range != written_.end() && range->second <= last;
         range = written_.erase(range)) {
      first = std::min(first, range->second);
      last = std::max(last, range->first);
    }
    written_.emplace(last, first);
  }
  std::shared_ptr<FrozenStorage>& frozen = storages_[{storage.unsafeGetStorageImpl(), data.get()}];
  if (frozen) return {tensor, frozen};
  if (auto stand_in = pooled_stand_in(tensor)) {
    frozen = std::make_shared<FrozenStorage>(storage, std::move(*stand_in), true);
  } else if (is_allocation(data)) {
    auto loan = std::make_unique<memory::Loan>(data.get(), /*for_writing=*/false);
    frozen =
        std::make_shared<FrozenStorage>(storage, stand_in_for(storage, std::move(loan)), false);
  } else {
    frozen = std::make_shared<FrozenStorage>(storage);
  }
  return {tensor, frozen};
}

bool FrozenMemory::writes(const void* data, size_t bytes) const {
  const auto first = reinterpret_cast<uintptr_t>(data);
  const auto range = written_.upper_bound(first);
  return range != written_.end() && range->second < first + bytes;
}

FrozenTensor freeze(c10::Stream stream, const at::Tensor& tensor, bool written) {
  const auto recording = recording_of(stream);
  return recording ? recording->freeze(tensor, written) : FrozenTensor(tensor);
}

// Outside a pool, an alias that owned nothing could outlive its memory.
at::Tensor weak_alias(const at::Tensor& tensor) {
  auto stand_in = tensor.has_storage() ? pooled_stand_in(tensor) : std::nullopt;
  const at::Tensor alias = tensor.variable_data();
  if (stand_in) {
    alias.unsafeGetTensorImpl()->set_allow_tensor_metadata_change(true);
    alias.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(*stand_in));
  }
  return alias;
}

}  // namespace foothill::runtime::streams
