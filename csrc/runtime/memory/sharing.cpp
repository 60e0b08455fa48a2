#include "runtime/memory/sharing.h"

#include "runtime/errors.h"
#include "runtime/memory/memory.h"
#include "runtime/memory/storage.h"

namespace foothill::runtime {

void use_shared_memory(const at::TensorBase& tensor, const at::TensorBase& host) {
  struct Shared {
    c10::Storage host;
    c10::DataPtr counted;
  };
  NpuStorage* storage = NpuStorage::of(tensor);
  if (storage == nullptr) not_implemented("sharing memory that another library owns");
  if (!host.is_cpu() || host.storage().nbytes() < storage->nbytes()) {
    fail("share_memory_", kOpsParam,
         c10::str("the shared memory must be on the CPU, and hold ", storage->nbytes(), " bytes"));
  }
  storage->mark_escaped();
  auto* shared = new Shared{host.storage(), {}};
  shared->counted = storage->set_data_ptr(
      {host.storage().mutable_data(), shared,
       [](void* context) { delete static_cast<Shared*>(context); }, tensor.device()});
  storage->set_nbytes(host.storage().nbytes());
  storage->set_resizable(false);
}

void point_into(const at::TensorBase& tensor, const at::TensorBase& whole, size_t offset) {
  struct Part {
    c10::Storage whole;
    memory::Loan loan;  // The whole may be resized, or pointed elsewhere in its turn.
  };
  if (tensor.is_alias_of(whole)) return;
  NpuStorage* storage = NpuStorage::of(tensor);
  if (storage == nullptr) not_implemented("moving memory that another library owns");
  storage->mark_escaped();
  mark_escaped(whole);
  void* data = static_cast<std::byte*>(whole.storage().mutable_data()) + offset;
  auto* part = new Part{whole.storage(), {data, /*for_writing=*/false}};
  storage->set_data_ptr_noswap(
      {data, part, [](void* context) { delete static_cast<Part*>(context); }, tensor.device()});
}

}  // namespace foothill::runtime
