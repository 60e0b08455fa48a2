// Tensors with a new storage, which cannot be delegated.
#include <ATen/EmptyTensor.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/ops/_lazy_clone_native.h>
#include <ATen/ops/clone_native.h>
#include <ATen/ops/empty_like_native.h>
#include <ATen/ops/index_put_native.h>
#include <torch/library.h>

#include "dispatch/launch.h"
#include "dispatch/rules/conversions.h"
#include "ops/framework/call.h"
#include "ops/framework/storage_copies.h"
#include "ops/framework/tensors.h"
#include "runtime/device/device.h"
#include "runtime/kernel_scope.h"
#include "runtime/memory/layout.h"
#include "runtime/memory/storage.h"

namespace foothill::ops {
namespace {

using c10::DispatchKey;
using runtime::has_private_format;
using runtime::layout_of;
using std::optional;

// The checks and the last step that both factories share.
template <class Make>
Tensor factory(optional<at::Device> device, optional<bool> pin_memory, const Make& make) {
  if (pin_memory.value_or(false)) {
    runtime::fail("empty", kOpsNotSupport, "Only dense CPU tensors can be pinned");
  }
  Tensor tensor = make(runtime::resolve_device(device).index());
  dispatch::check_new_dtype("empty", tensor.scalar_type());
  const at::Context& context = at::globalContext();
  if (context.deterministicAlgorithms() && context.deterministicFillUninitializedMemory()) {
    at::native::fill_empty_deterministic_(tensor);
  }
  return tensor;
}

Tensor empty(at::IntArrayRef sizes, optional<at::ScalarType> dtype, optional<at::Layout> /*layout*/,
             optional<at::Device> device, optional<bool> pin_memory,
             optional<at::MemoryFormat> memory_format) {
  dispatch::check_empty_format(memory_format);
  return factory(device, pin_memory, [&](c10::DeviceIndex index) {
    Tensor tensor = empty_npu(sizes, c10::dtype_or_default(dtype), index);
    if (memory_format && memory_format != at::MemoryFormat::Contiguous) {
      tensor.unsafeGetTensorImpl()->empty_tensor_restride(*memory_format);
    }
    return tensor;
  });
}

Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, optional<at::ScalarType> dtype,
                     optional<at::Layout> /*layout*/, optional<at::Device> device,
                     optional<bool> pin_memory) {
  return factory(device, pin_memory, [&](c10::DeviceIndex index) {
    at::detail::check_size_nonnegative(sizes);
    const at::ScalarType type = c10::dtype_or_default(dtype);
    Tensor tensor =
        over_new_storage(at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(type)),
                         runtime::StorageLayout::plain(sizes, c10::elementSize(type)), type, index);
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
    return tensor;
  });
}

// Forward-mode differentiation stands these in for zero gradients. They have no memory.
Tensor efficient_zero(at::IntArrayRef sizes, optional<at::ScalarType> dtype,
                      optional<at::Layout> /*layout*/, optional<at::Device> device,
                      optional<bool> /*pin_memory*/) {
  const at::ScalarType type = c10::dtype_or_default(dtype);
  at::detail::check_size_nonnegative(sizes);
  Tensor zero = at::detail::make_tensor<c10::TensorImpl>(
      runtime::make_storage(
          {nullptr, runtime::resolve_device(device)},
          at::detail::computeStorageNbytesContiguous(sizes, c10::elementSize(type))),
      c10::DispatchKeySet({DispatchKey::PrivateUse1, DispatchKey::ZeroTensor}),
      c10::scalarTypeToTypeMeta(type));
  zero.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  return zero;
}

Tensor clone(const Tensor& self, optional<at::MemoryFormat> memory_format) {
  if (!has_private_format(self)) return at::native::clone(self, memory_format);
  const auto order = memory_format.value_or(at::MemoryFormat::Preserve);
  if (runtime::is_whole_storage(self) &&
      (order == at::MemoryFormat::Preserve || order == at::MemoryFormat::Contiguous)) {
    return copy_in_layout(self, layout_of(self));
  }
  Tensor result = at::native::empty_like(self, {}, {}, {}, {}, order);
  return result.copy_(self);
}

Tensor empty_like(const Tensor& self, optional<at::ScalarType> dtype, optional<at::Layout> layout,
                  optional<at::Device> device, optional<bool> pin_memory,
                  optional<at::MemoryFormat> memory_format) {
  if (device.value_or(self.device()).is_privateuseone() &&
      (dispatch::ignores_memory_format("empty_like", memory_format) ||
       (has_private_format(self) && !runtime::KernelScope::active()))) {
    memory_format = at::MemoryFormat::Contiguous;
  }
  Tensor result = at::native::empty_like(self, dtype, layout, device, pin_memory, memory_format);
  if (result.is_privateuseone() && has_private_format(self)) {  // Padding is zeroed.
    dispatch::launch("empty_like", {}, {result}, [&] { runtime::inherit_format(result, self); });
  }
  return result;
}

// PyTorch's would keep the strides of self.
Tensor index_put_into_copy(const Tensor& self, const c10::List<optional<Tensor>>& indices,
                           const Tensor& values, bool accumulate) {
  return self.clone(at::MemoryFormat::Contiguous).index_put_(indices, values, accumulate);
}

// A CPU tensor may be indexed by npu tensors, which are copied to it first.
Tensor& index_put_in_place(Tensor& self, const c10::List<optional<Tensor>>& indices,
                           const Tensor& values, bool accumulate) {
  if (!self.is_cpu()) return at::native::index_put_(self, indices, values, accumulate);
  c10::List<optional<Tensor>> on_cpu;
  for (const optional<Tensor> index : indices) {
    on_cpu.push_back(index && index->defined() ? index->cpu() : index);
  }
  return at::native::index_put_(self, on_cpu, values.dim() == 0 ? values.cpu() : values,
                                accumulate);
}

// Copy-on-write needs the storage's one write callback, which watches for writes.
Tensor lazy_clone(const Tensor& self) {
  runtime::mark_escaped(self);
  return at::native::_lazy_clone(self);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", TORCH_FN(empty));
  m.impl("empty_strided", TORCH_FN(empty_strided));
  m.impl("empty_like", TORCH_FN(empty_like));
  m.impl("_efficientzerotensor", TORCH_FN(efficient_zero));
  m.impl("clone", TORCH_FN(clone));
  m.impl("index_put", TORCH_FN(index_put_into_copy));
  m.impl("index_put_", TORCH_FN(index_put_in_place));
  m.impl("_lazy_clone", TORCH_FN(lazy_clone));
}

}  // namespace foothill::ops
