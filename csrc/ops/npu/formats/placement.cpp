// Where a tensor's bytes lie: in the host's memory, inside another tensor, or in the card's cache.
#include <ATen/ops/empty.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>
#include <utility>

#include "dispatch/launch.h"
#include "ops/npu/formats/operators.h"
#include "ops/npu/formats/real.h"
#include "runtime/device/device.h"
#include "runtime/memory/host_memory.h"
#include "runtime/memory/layout.h"
#include "runtime/memory/sharing.h"

namespace foothill::ops::formats {
namespace {

void check_on_npu(const Call& call, const Argument& tensor) {
  call.check_given(tensor);
  call.check(tensor.is_privateuseone() || tensor.is_meta(), kPtaParam, tensor.name,
             " must be on an npu, but is on ", tensor.device());
}

}  // namespace

Tensor empty_with_swapped_memory(const Call& call, const args::EmptyWithSwappedMemory& a) {
  const at::Device device = a.device.value_or(at::Device(runtime::kNpu));
  call.check(device.type() == runtime::kNpu || device.is_meta(), kOpsParam,
             "device must be an npu, but got ", device);
  call.check(std::ranges::all_of(a.size, [](int64_t size) { return size >= 0; }), kOpsParam,
             "size must not be negative, but got ", at::IntArrayRef(a.size));
  const at::TensorOptions options = at::dtype(c10::dtype_or_default(a.dtype)).device(device);
  Tensor result = at::empty({0}, options);
  if (!is_real(result)) return at::empty(a.size, options);

  runtime::StorageLayout layout = runtime::StorageLayout::plain(a.size, result.itemsize());
  const size_t bytes = layout.bytes;
  TORCH_CHECK_WITH(OutOfMemoryError, bytes <= runtime::host_memory(), call.op(),
                   ": the host has no room for ", bytes, " bytes");
  void* data = c10::alloc_cpu(bytes);
  c10::TensorImpl& impl = *result.unsafeGetTensorImpl();
  impl.set_storage_keep_dtype(runtime::make_storage({data, data, c10::free_cpu, result.device()},
                                                    bytes, std::move(layout)));
  impl.set_sizes_contiguous(a.size);
  return result;
}

int64_t change_data_ptr(const Call& call, const args::ChangeDataPtr& a) {
  check_on_npu(call, a.dst);
  check_on_npu(call, a.src);
  call.check(a.dst.device() == a.src.device(), kPtaParam,
             "dst and src must be on one device, but are on ", a.dst.device(), " and ",
             a.src.device());
  call.check_dtype(a.src, {at::kFloat, at::kHalf, at::kBFloat16}, kPtaType);
  call.check_dtype(a.dst, {a.src.scalar_type()}, kPtaType);
  call.check(a.index >= 0, kPtaValue, "index must not be negative, but got ", a.index);
  if (a.dst.is_meta()) return 0;
  if (!is_real(a.dst) || !is_real(a.src)) {
    runtime::not_implemented(c10::str(call.op(), " on tensors that are traced or wrapped"));
  }

  const auto length = [](const Tensor& tensor) {
    return static_cast<int64_t>(tensor.storage().nbytes() / tensor.itemsize());
  };
  call.check(a.index <= length(a.src) - length(a.dst), kPtaParam, "the storage of dst (",
             length(a.dst), " elements) must fit in that of src (", length(a.src), ") from index ",
             a.index);
  // The launch checks that neither storage has been freed.
  dispatch::launch(call.op(), {a.dst, a.src}, {}, [] {});
  runtime::point_into(a.dst, a.src, a.index * a.src.itemsize());
  return 0;
}

void prefetch(const Call& call, const args::Prefetch& a) {
  check_on_npu(call, a.self);
  call.check(a.max_size > 0, kOpsParam, "max_size must be positive, but got ", a.max_size);
  const c10::SymInt bytes = runtime::has_private_format(a.self)
                                ? a.self.storage().sym_nbytes()
                                : a.self.sym_numel() * a.self.element_size();
  call.check(a.offset >= 0 && a.offset < bytes, kOpsParam, "offset must lie within the ", bytes,
             " bytes of self, but got ", a.offset);
}

}  // namespace foothill::ops::formats
