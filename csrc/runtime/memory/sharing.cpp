#include "runtime/memory/sharing.h"

#include "runtime/errors.h"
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

}  // namespace foothill::runtime
