#include "ops/framework/tensors.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>

#include <cstring>

#include "dispatch/dry/values.h"
#include "runtime/kernel_scope.h"
#include "runtime/memory/allocators.h"
#include "runtime/memory/layout.h"

namespace foothill::ops {

using at::Tensor;

Tensor over_new_storage(size_t bytes, runtime::StorageLayout layout, at::ScalarType dtype,
                        c10::DeviceIndex device) {
  return at::detail::make_tensor<c10::TensorImpl>(
      runtime::make_storage(runtime::device_allocator(device)->allocate(bytes), bytes,
                            std::move(layout)),
      c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), c10::scalarTypeToTypeMeta(dtype));
}

Tensor empty_npu(at::IntArrayRef sizes, at::ScalarType dtype, c10::DeviceIndex device) {
  at::detail::check_size_nonnegative(sizes);
  auto layout = runtime::StorageLayout::plain(sizes, c10::elementSize(dtype));
  const size_t bytes = layout.bytes;
  Tensor tensor = over_new_storage(bytes, std::move(layout), dtype, device);
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  return tensor;
}

Tensor empty_with_layout(runtime::StorageLayout layout, at::ScalarType dtype,
                         c10::DeviceIndex device) {
  Tensor tensor = over_new_storage(layout.bytes, {}, dtype, device);
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(layout.sizes);
  if (const size_t used = layout.plain_bytes(); used < layout.bytes) {
    const runtime::KernelScope one_kernel;
    std::memset(static_cast<char*>(tensor.storage().mutable_data()) + used, 0, layout.bytes - used);
  }
  runtime::set_layout(tensor, std::move(layout));
  return tensor;
}

void reserve(const c10::Storage& storage, size_t bytes) {
  if (bytes <= storage.nbytes()) return;
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  runtime::resize_storage(storage, bytes);
}

void copy_bytes(void* to, const void* from, int64_t bytes) {
  if (dispatch::dry::is_dry() && std::cmp_greater(bytes, dispatch::dry::kSmallBytes)) return;
  constexpr int64_t kGrain = 1 << 17;
  at::parallel_for(0, bytes, kGrain, [&](int64_t begin, int64_t end) {
    std::memmove(static_cast<char*>(to) + begin, static_cast<const char*>(from) + begin,
                 end - begin);
  });
}

}  // namespace foothill::ops
