#include "delegate/aliases.h"

#include <c10/core/CPUAllocator.h>

#include <cstring>
#include <utility>

#include "runtime/device/device.h"
#include "runtime/errors.h"
#include "runtime/memory/allocators.h"
#include "runtime/memory/one_kernel.h"
#include "runtime/memory/storage.h"

namespace foothill::delegate {
namespace {

void release_lender(void* storage) {
  c10::raw::intrusive_ptr::decref(static_cast<c10::StorageImpl*>(storage));
}

c10::Storage borrow(const c10::Storage& npu) {
  c10::DataPtr data(const_cast<void*>(npu.data()), c10::Storage(npu).unsafeReleaseStorageImpl(),
                    release_lender, c10::DeviceType::CPU);
  return {c10::Storage::use_byte_size_t(), npu.nbytes(), std::move(data), c10::GetCPUAllocator(),
          npu.resizable()};
}

// A tensor that reads `storage` as `model` reads its own.
at::Tensor shaped_like(const at::Tensor& model, c10::Storage storage, c10::DispatchKey backend) {
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(backend), model.dtype());
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  impl.set_sizes_and_strides(model.sizes(), model.strides(), model.storage_offset());
  if (model.is_conj()) impl._set_conj(true);
  if (model.is_neg()) impl._set_neg(true);
  if (model.unsafeGetTensorImpl()->is_wrapped_number()) impl.set_wrapped_number(true);
  return tensor;
}

void check_dense(const at::Tensor& tensor) {
  if (tensor.is_quantized()) runtime::not_implemented("quantized tensors on the npu");
  if (tensor.is_nested()) runtime::not_implemented("nested tensors on the npu");
  if (tensor.layout() != at::kStrided) {
    runtime::not_implemented(c10::str(tensor.layout(), " tensors on the npu"));
  }
}

}  // namespace

at::Tensor cpu_alias(const at::Tensor& tensor, Access access) {
  if (!tensor.is_privateuseone()) return tensor;
  if (access == Access::kWrite) tensor.storage().mutable_data();
  return shaped_like(tensor, borrow(tensor.storage()), c10::DispatchKey::CPU);
}

at::Tensor Aliases::to_cpu(const at::Tensor& tensor, Access access) {
  if (access == Access::kWrite) tensor.storage().mutable_data();
  auto* pair = tensors_.find(tensor);
  if (pair == nullptr) {
    const auto* storage = storages_.find(tensor.storage());
    if (storage == nullptr) storage = &storages_.add(tensor.storage(), borrow(tensor.storage()));
    pair = &tensors_.add(tensor, shaped_like(tensor, storage->cpu, c10::DispatchKey::CPU));
  }
  pair->written |= access == Access::kWrite;
  return pair->cpu;
}

// Nearly all results are scratch, and move. Others belong to a library or to someone's cache.
c10::DataPtr Aliases::take_memory(const c10::Storage& cpu, bool may_move) const {
  c10::DataPtr& data = cpu.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
  if (may_move && runtime::claim_for_device(data, device_)) return std::move(data);
  c10::DataPtr copy = runtime::device_allocator(device_)->allocate(cpu.nbytes());
  if (cpu.nbytes() != 0) std::memcpy(copy.mutable_get(), cpu.data(), cpu.nbytes());
  return copy;
}

c10::Storage Aliases::npu_storage_of(const at::Tensor& cpu, bool sole_owner) {
  const c10::Storage& storage = cpu.storage();
  if (const auto* known = storages_.find(storage)) return known->npu;
  const bool may_move = sole_owner && storage.unique();
  c10::Storage npu = runtime::make_storage(take_memory(storage, may_move), storage.nbytes(),
                                           runtime::StorageLayout::plain(cpu));
  if (!may_move) storages_.add(npu, storage);  // Another result may share it.
  return npu;
}

void Aliases::write_back() {
  // A storage that grew keeps its identity, so that views of it follow.
  for (const auto& [npu, cpu, written] : storages_) {
    if (cpu.data_ptr().get_deleter() == release_lender) continue;
    c10::DataPtr grown = take_memory(cpu, /*may_move=*/true);
    runtime::memory::ensure_room(grown.get());
    npu.set_data_ptr(std::move(grown));
    npu.set_nbytes(cpu.nbytes());
  }
  for (const auto& [npu, cpu, written] : tensors_) {
    if (!written) continue;
    c10::TensorImpl& impl = *npu.unsafeGetTensorImpl();
    c10::Storage storage = npu_storage_of(cpu, /*sole_owner=*/true);
    if (!storage.is_alias_of(npu.storage())) impl.set_storage_keep_dtype(std::move(storage));
    if (cpu.sizes() != npu.sizes() || cpu.strides() != npu.strides() ||
        cpu.storage_offset() != npu.storage_offset()) {
      impl.set_sizes_and_strides(cpu.sizes(), cpu.strides(), cpu.storage_offset());
    }
    if (cpu.is_conj() != npu.is_conj()) impl._set_conj(cpu.is_conj());
  }
}

at::Tensor Aliases::adopt(at::Tensor result) {
  if (!result.defined() || !result.is_cpu()) return result;
  if (const auto* known = tensors_.find(result)) return known->npu;
  check_dense(result);
  const bool sole_owner = result.use_count() == 1;
  c10::Storage storage = npu_storage_of(result, sole_owner);
  if (!sole_owner) return shaped_like(result, std::move(storage), c10::DispatchKey::PrivateUse1);
  c10::TensorImpl& impl = *result.unsafeGetTensorImpl();
  impl._change_backend_component_keys({runtime::kNpu, device_});
  impl.set_storage_keep_dtype(std::move(storage));
  return result;
}

}  // namespace foothill::delegate
