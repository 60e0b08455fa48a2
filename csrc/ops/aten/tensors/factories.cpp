// Making and viewing npu tensors: what cannot be delegated, since it is about the storage itself.
#include <ATen/CPUFunctions.h>
#include <ATen/EmptyTensor.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/ops/_lazy_clone_native.h>
#include <torch/library.h>

#include <cstring>

#include "dispatch/rules/conversions.h"
#include "ops/framework/call.h"
#include "ops/framework/tensors.h"
#include "runtime/device/device.h"
#include "runtime/kernel_scope.h"
#include "runtime/memory/allocators.h"
#include "runtime/memory/layout.h"
#include "runtime/memory/storage.h"

namespace foothill::ops {
namespace {

using c10::DispatchKey;
using std::optional;

Tensor over_new_storage(size_t bytes, runtime::StorageLayout layout, at::ScalarType dtype,
                        c10::DeviceIndex device) {
  return at::detail::make_tensor<c10::TensorImpl>(
      runtime::make_storage(runtime::device_allocator(device)->allocate(bytes), bytes,
                            std::move(layout)),
      c10::DispatchKeySet(DispatchKey::PrivateUse1), c10::scalarTypeToTypeMeta(dtype));
}

// The checks and the last step that both factories share.
template <class Make>
Tensor factory(optional<at::Device> device, optional<bool> pin_memory, const Make& make) {
  if (pin_memory.value_or(false)) {
    runtime::fail("empty", kOpsParam, "Only dense CPU tensors can be pinned");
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

Tensor& set_storage(Tensor& self, at::Storage source, int64_t offset, at::IntArrayRef sizes,
                    at::IntArrayRef strides) {
  const auto is_negative = [](int64_t value) { return value < 0; };
  if (source.device() == self.device() && source.resizable() && offset >= 0 &&
      sizes.size() == strides.size() && std::ranges::none_of(sizes, is_negative) &&
      std::ranges::none_of(strides, is_negative)) {
    reserve(source, at::detail::computeStorageNbytes(sizes, strides, self.itemsize(), offset));
  }
  return at::cpu::set_(self, std::move(source), offset, sizes, strides);
}

Tensor& detach_storage(Tensor& self) {
  return at::cpu::set_(self, empty_npu({0}, self.scalar_type(), self.device().index()).storage());
}

// Copy-on-write needs the storage's one write callback, which watches for writes.
Tensor lazy_clone(const Tensor& self) {
  runtime::mark_escaped(self);
  return at::native::_lazy_clone(self);
}

// Without this, Module.to() replaces its Parameter objects, and silently unties tied weights.
bool has_compatible_shallow_copy_type(const Tensor& self, const Tensor& from) {
  const auto is_dense = [](const Tensor& tensor) {
    const c10::DispatchKeySet keys = tensor.key_set();
    return keys.has(DispatchKey::CPU) || keys.has(DispatchKey::PrivateUse1);
  };
  return (is_dense(self) && is_dense(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

// PyTorch's own error would name a backend such as "Sparsenpu", and list all of the others.
void refuse_sparse_or_quantized(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                c10::Stack* /*stack*/) {
  runtime::not_implemented(c10::str(keys.has(DispatchKey::Quantized) ? "quantized" : "sparse",
                                    " tensors on the npu (", op.operator_name(),
                                    "): keep them on the CPU"));
}

void refuse_nested(const c10::OperatorHandle& op, c10::Stack* /*stack*/) {
  runtime::not_implemented(c10::str("strided nested tensors on the npu (", op.operator_name(),
                                    "): use layout=torch.jagged"));
}

}  // namespace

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

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", TORCH_FN(empty));
  m.impl("empty_strided", TORCH_FN(empty_strided));
  m.impl("_efficientzerotensor", TORCH_FN(efficient_zero));
  m.impl("_lazy_clone", TORCH_FN(lazy_clone));
  m.impl("set_", TORCH_FN(detach_storage));
  m.impl("_nested_view_from_buffer", torch::CppFunction::makeFromBoxedFunction<refuse_nested>());
  m.impl("record_stream", [](Tensor& /*self*/, at::Stream /*stream*/) {});

  // These CPU kernels touch only metadata, or go through the storage's own allocator.
  m.impl("view", TORCH_FN(at::cpu::view));
  m.impl("_reshape_alias", TORCH_FN(at::cpu::_reshape_alias));
  m.impl("unfold", TORCH_FN(at::cpu::unfold));
  m.impl("view_as_real", TORCH_FN(at::cpu::view_as_real));
  m.impl("view_as_complex", TORCH_FN(at::cpu::view_as_complex));
  m.impl("set_.source_Storage", [](Tensor& self, at::Storage source) -> Tensor& {
    return at::cpu::set_(self, std::move(source));
  });
  m.impl("set_.source_Storage_storage_offset", TORCH_FN(set_storage));
  m.impl("set_.source_Tensor",
         [](Tensor& self, const Tensor& source) -> Tensor& { return at::cpu::set_(self, source); });

  m.impl("_has_compatible_shallow_copy_type", TORCH_FN(has_compatible_shallow_copy_type));
}

TORCH_LIBRARY_IMPL(_, SparsePrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<refuse_sparse_or_quantized>());
}

TORCH_LIBRARY_IMPL(_, SparseCsrPrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<refuse_sparse_or_quantized>());
}

TORCH_LIBRARY_IMPL(_, QuantizedPrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<refuse_sparse_or_quantized>());
}

TORCH_LIBRARY_IMPL(_, NestedTensorPrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<refuse_nested>());
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("_has_compatible_shallow_copy_type", TORCH_FN(has_compatible_shallow_copy_type));
}

}  // namespace foothill::ops
