// CPU tensors over the memory of npu tensors, and the way back.
#pragma once

#include <ATen/core/Tensor.h>

#include "delegate/pair_table.h"

namespace foothill::delegate {

enum class Access { kRead, kWrite };

// A CPU tensor over the same memory, which it keeps alive. A CPU tensor is returned as it is.
at::Tensor cpu_alias(const at::Tensor& tensor, Access access);

// The aliases of one call. Tensors that are the same, or share a storage, stay so on the CPU:
// that is what makes PyTorch's overlap checks fire.
class Aliases {
 public:
  explicit Aliases(c10::DeviceIndex device) : device_(device) {}

  // Written tensors must come first, or have had mutable_data() called on their storage: that may
  // move copy-on-write memory.
  at::Tensor to_cpu(const at::Tensor& tensor, Access access);

  // Gives written tensors the sizes, strides and memory that the kernel left in their aliases.
  void write_back();

  // The npu tensor for a kernel's result: an argument again, a view of one, or new memory.
  at::Tensor adopt(at::Tensor result);

 private:
  c10::DataPtr take_memory(const c10::Storage& cpu, bool may_move) const;
  c10::Storage npu_storage_of(const at::Tensor& cpu, bool sole_owner);

  c10::DeviceIndex device_;
  PairTable<at::Tensor> tensors_;
  PairTable<c10::Storage> storages_;
};

}  // namespace foothill::delegate
