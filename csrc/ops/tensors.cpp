// Making, viewing, resizing and copying npu tensors: what cannot be delegated, since it is about
// the storage itself.
#include "ops/tensors.h"

#include <ATen/CPUFunctions.h>
#include <ATen/EmptyTensor.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/ops/_lazy_clone_native.h>
#include <ATen/ops/_to_copy_native.h>
#include <ATen/ops/contiguous_native.h>
#include <ATen/ops/copy_native.h>
#include <torch/library.h>

#include <cstring>

#include "delegate/aliases.h"
#include "delegate/saturation.h"
#include "kernels/convert.h"
#include "ops/buffers.h"
#include "ops/call.h"
#include "ops/formats/storage.h"
#include "runtime/allocators.h"
#include "runtime/device.h"
#include "runtime/host_sync.h"
#include "runtime/kernel_scope.h"
#include "runtime/layout.h"
#include "runtime/machine.h"
#include "runtime/plain_tensor.h"
#include "runtime/rules.h"
#include "runtime/storage.h"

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
  runtime::check_new_dtype("empty", tensor.scalar_type());
  const at::Context& context = at::globalContext();
  if (context.deterministicAlgorithms() && context.deterministicFillUninitializedMemory()) {
    at::native::fill_empty_deterministic_(tensor);
  }
  return tensor;
}

Tensor empty(at::IntArrayRef sizes, optional<at::ScalarType> dtype, optional<at::Layout> /*layout*/,
             optional<at::Device> device, optional<bool> pin_memory,
             optional<at::MemoryFormat> memory_format) {
  runtime::refuse_memory_format(
      "empty", memory_format,
      "Only c10::MemoryFormat::Contiguous is supported for creating a npu tensor");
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

// Copy-on-write needs the storage's one write callback, which cached images hold.
Tensor lazy_clone(const Tensor& self) {
  if (auto* storage = runtime::NpuStorage::of(self)) storage->drop_images();
  return at::native::_lazy_clone(self);
}

// Whether element i of one tensor's memory goes to element i of the other's.
bool is_flat_copy(const Tensor& to, const Tensor& from) {
  const auto is_simple = [](const Tensor& tensor) {
    return (tensor.is_cpu() || tensor.is_privateuseone()) && !tensor.is_conj() &&
           !tensor.is_neg() && !tensor._is_zerotensor() && !tensor.is_quantized();
  };
  return is_simple(to) && is_simple(from) && to.sizes() == from.sizes() && to.numel() != 0 &&
         !to.is_alias_of(from) &&
         (to.is_contiguous() ? from.is_contiguous()
                             : to.strides() == from.strides() && to.is_non_overlapping_and_dense());
}

Tensor& copy_values(Tensor& self, const Tensor& source) {
  if (is_flat_copy(self, source)) {
    if (self.scalar_type() == source.scalar_type()) {
      void* to = self.mutable_data_ptr();
      copy_bytes(to, source.const_data_ptr(), self.numel() * self.element_size());
      return self;
    }
    if (is_kernel_float(self.scalar_type()) && is_kernel_float(source.scalar_type())) {
      const kernels::Output to = write(self);
      kernels::convert(read(source), to, self.numel(), torch_threads());
      return self;
    }
  }
  delegate::Aliases aliases((self.is_privateuseone() ? self : source).device().index());
  Tensor to = self.is_privateuseone() ? aliases.to_cpu(self, delegate::Access::kWrite) : self;
  const Tensor from =
      source.is_privateuseone() ? aliases.to_cpu(source, delegate::Access::kRead) : source;
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  at::native::copy_(to, from);
  return self;
}

at::Scalar read_value(const Tensor& self) {
  if (!runtime::KernelScope::active()) runtime::kReadsValue.record("item");
  return at::cpu::_local_scalar_dense(self);
}

// A copy between dtypes on the device is a cast, which is arithmetic.
Tensor& copy(Tensor& self, const Tensor& source, bool non_blocking) {
  if (runtime::KernelScope::active()) return copy_values(self, source);
  check_formats_for_copy(self, source);
  if (self.is_cpu() && !non_blocking && self.numel() != 0) runtime::kCopiesToHost.record("copy_");
  const bool casts = self.scalar_type() != source.scalar_type() && self.is_privateuseone();
  if (casts && source.is_privateuseone() && !runtime::supports(chips::kBFloat16) &&
      (self.scalar_type() == at::kBFloat16 || source.scalar_type() == at::kBFloat16)) {
    runtime::refuse_bfloat16("to", "aclnnCast");
  }
  copy_values(self, source);
  if (casts && runtime::saturates()) delegate::saturate(self, c10::IValue(source));
  return self;
}

// Lenient mode goes on from a refused format, and the steps beneath must not refuse it again.
template <class Convert>
Tensor in_format(std::string_view op, optional<at::MemoryFormat> format, const char* refusal,
                 const Convert& convert) {
  if (!runtime::refuse_memory_format(op, format, refusal)) return convert();
  const runtime::KernelScope scope;
  return convert();
}

Tensor to_copy(const Tensor& self, optional<at::ScalarType> dtype, optional<at::Layout> layout,
               optional<at::Device> device, optional<bool> pin_memory, bool non_blocking,
               optional<at::MemoryFormat> format) {
  if (dtype == at::kDouble && !device && !layout && self.scalar_type() != at::kDouble) {
    dtype = runtime::instead_of_float64();
  }
  return in_format("to", format, "Only contiguous_format or preserve_format is supported.", [&] {
    Tensor result =
        at::native::_to_copy(self, dtype, layout, device, pin_memory, non_blocking, format);
    runtime::inherit_format(result, self);
    return result;
  });
}

Tensor contiguous(const Tensor& self, at::MemoryFormat format) {
  const auto convert = [&] { return at::native::contiguous(self, format); };
  if (!runtime::is_plain(self) || self.is_contiguous(format)) return convert();
  return in_format("contiguous", format,
                   "NPU contiguous operator only supported contiguous memory format.", convert);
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
  constexpr int64_t kGrain = 1 << 17;
  at::parallel_for(0, bytes, kGrain, [&](int64_t begin, int64_t end) {
    std::memmove(static_cast<char*>(to) + begin, static_cast<const char*>(from) + begin,
                 end - begin);
  });
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", TORCH_FN(empty));
  m.impl("empty_strided", TORCH_FN(empty_strided));
  m.impl("_efficientzerotensor", TORCH_FN(efficient_zero));
  m.impl("copy_", TORCH_FN(copy));
  m.impl("_to_copy", TORCH_FN(to_copy));
  m.impl("contiguous", TORCH_FN(contiguous));
  m.impl("_lazy_clone", TORCH_FN(lazy_clone));
  m.impl("set_", TORCH_FN(detach_storage));
  m.impl("record_stream", [](Tensor& /*self*/, at::Stream /*stream*/) {});

  // These CPU kernels touch only metadata, or go through the storage's own allocator.
  m.impl("view", TORCH_FN(at::cpu::view));
  m.impl("_reshape_alias", TORCH_FN(at::cpu::_reshape_alias));
  m.impl("unfold", TORCH_FN(at::cpu::unfold));
  m.impl("view_as_real", TORCH_FN(at::cpu::view_as_real));
  m.impl("view_as_complex", TORCH_FN(at::cpu::view_as_complex));
  m.impl("_local_scalar_dense", TORCH_FN(read_value));
  m.impl("set_.source_Storage", [](Tensor& self, at::Storage source) -> Tensor& {
    return at::cpu::set_(self, std::move(source));
  });
  m.impl("set_.source_Storage_storage_offset", TORCH_FN(set_storage));
  m.impl("set_.source_Tensor",
         [](Tensor& self, const Tensor& source) -> Tensor& { return at::cpu::set_(self, source); });

  m.impl("_has_compatible_shallow_copy_type", TORCH_FN(has_compatible_shallow_copy_type));
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("contiguous", TORCH_FN(contiguous));
  m.impl("_has_compatible_shallow_copy_type", TORCH_FN(has_compatible_shallow_copy_type));
}

}  // namespace foothill::ops
