// A tensor as a pending collective holds it. Meanwhile the program may drop it, point it elsewhere,
// or free or resize its storage.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "delegate/aliases.h"
#include "runtime/memory/memory.h"

namespace foothill::distributed {

class LentTensor {
 public:
  LentTensor(const at::Tensor& tensor, delegate::Access access)
      : cpu_(delegate::cpu_alias(tensor, access)),
        loan_(std::make_shared<runtime::memory::Loan>(cpu_.storage().data(),
                                                      access == delegate::Access::kWrite)) {}

  // Over the memory that the tensor had when it was lent.
  const at::Tensor& cpu() const { return cpu_; }

  // If the storage has moved, what was written follows it. Other elements are not ours to copy.
  void forward_writes() const {
    if (cpu_.numel() != 0 && loan_->has_moved()) forward(0, cpu_.storage_offset());
  }

  // Unlike the destructor, this never needs Python's interpreter lock.
  void give_back() { loan_.reset(); }

 private:
  void forward(int64_t dim, int64_t offset) const {
    if (dim == cpu_.dim() || cpu_.is_contiguous()) {
      const int64_t count = dim == cpu_.dim() ? 1 : cpu_.numel();
      return loan_->forward(offset * cpu_.itemsize(), count * cpu_.itemsize());
    }
    for (int64_t i = 0; i < cpu_.size(dim); ++i) forward(dim + 1, offset + i * cpu_.stride(dim));
  }

  at::Tensor cpu_;
  std::shared_ptr<runtime::memory::Loan> loan_;
};

}  // namespace foothill::distributed
