#include "ops/framework/storage_copies.h"

#include <ATen/EmptyTensor.h>

#include <utility>

#include "ops/framework/tensors.h"
#include "runtime/errors.h"

namespace foothill::ops {

at::Tensor copy_storage(const at::Tensor& tensor, runtime::StorageLayout layout) {
  const auto bytes = static_cast<int64_t>(layout.plain_bytes());
  const size_t reach = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(),
                                                        tensor.itemsize(), tensor.storage_offset());
  if (reach > layout.bytes && tensor.numel() != 0) {
    runtime::fail("npu_format_cast", runtime::kPtaParam,
                  "the view reaches into its storage's padding");
  }
  at::Tensor result =
      empty_with_layout(std::move(layout), tensor.scalar_type(), tensor.device().index());
  copy_bytes(result.storage().mutable_data(), tensor.storage().data(), bytes);
  result.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                      tensor.storage_offset());
  result._set_conj(tensor.is_conj());
  result._set_neg(tensor.is_neg());
  return result;
}

at::Tensor copy_in_layout(const at::Tensor& tensor, runtime::StorageLayout layout) {
  return empty_with_layout(std::move(layout), tensor.scalar_type(), tensor.device().index())
      .copy_(tensor);
}

}  // namespace foothill::ops
