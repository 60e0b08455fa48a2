// What changes a tensor's shape or storage, and touches no value.
#include <ATen/EmptyTensor.h>
#include <ATen/ops/_reshape_alias_cpu_dispatch.h>
#include <ATen/ops/as_strided_cpu_dispatch.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/resize_cpu_dispatch.h>
#include <ATen/ops/set_cpu_dispatch.h>
#include <ATen/ops/unfold_cpu_dispatch.h>
#include <ATen/ops/view_as_complex_cpu_dispatch.h>
#include <ATen/ops/view_as_real_cpu_dispatch.h>
#include <ATen/ops/view_cpu_dispatch.h>
#include <torch/library.h>

#include <algorithm>
#include <utility>

#include "chips/rules/formats.h"
#include "ops/framework/call.h"
#include "ops/framework/tensors.h"
#include "runtime/device/device.h"
#include "runtime/memory/layout.h"
#include "runtime/report/findings.h"
#include "runtime/rules.h"
#include "runtime/streams/capture.h"
#include "runtime/streams/stream.h"

namespace foothill::ops {
namespace {

using c10::DispatchKey;
using runtime::Format;
using runtime::has_private_format;
using runtime::layout_of;
using runtime::StorageLayout;
using std::optional;

// The storage goes back to a base format, and takes the new shape if the tensor fills it.
const Tensor& resize(const Tensor& self, at::IntArrayRef sizes,
                     optional<at::MemoryFormat> memory_format) {
  if (self.sizes() == sizes) return at::cpu::resize_(self, sizes, memory_format);
  const optional<StorageLayout> before =
      has_private_format(self) ? optional(layout_of(self)) : std::nullopt;
  at::detail::check_size_nonnegative(sizes);
  if (std::ranges::find(sizes, 0) == sizes.end()) {
    const size_t bytes =
        at::detail::computeStorageNbytesContiguous(sizes, self.itemsize(), self.storage_offset());
    const size_t held = self.storage().nbytes();
    if (held != 0 && bytes > held &&
        runtime::streams::is_capturing(runtime::current_stream(self.device().index()))) {
      runtime::not_implemented(
          "growing a tensor that has values during a capture: concatenate instead");
    }
    reserve(self.storage(), bytes);
  }
  at::cpu::resize_(self, sizes, memory_format);
  if (auto* storage = runtime::NpuStorage::of(self)) {
    if (before && before->bytes == storage->nbytes()) {
      const size_t reach = self.storage_offset() * self.itemsize() + self.nbytes();
      storage->set_nbytes(std::max(before->plain_bytes(), reach));
    }
    if (before || self.nbytes() == storage->nbytes()) storage->layout = {};
  }
  return self;  // NOLINT(bugprone-return-const-ref-from-parameter): PyTorch's signature.
}

// The card cannot make a view of this rank, given the format's idea of which axis is the channel.
bool outgrows_format(const Tensor& self, size_t rank) {
  if (!has_private_format(self)) return false;
  const Format base = chips::base_of(runtime::format_of(self));
  return (base == Format::kNchw && rank >= 5) || (base == Format::kNcdhw && rank != 5);
}

Tensor as_strided(const Tensor& self, at::IntArrayRef sizes, at::IntArrayRef strides,
                  optional<int64_t> offset) {
  if (runtime::recording_findings() && outgrows_format(self, sizes.size())) {
    runtime::apply_rule("as_strided", chips::rules::kViewOutgrowsFormat);
  }
  return at::cpu::as_strided(self, sizes, strides, offset);
}

const Tensor& as_strided_in_place(const Tensor& self, c10::SymIntArrayRef sizes,
                                  c10::SymIntArrayRef strides, optional<c10::SymInt> offset) {
  if (outgrows_format(self, sizes.size())) {
    runtime::apply_rule(
        "as_strided_", chips::rules::kViewInPlaceOutgrowsFormat,
        c10::str("rank ", sizes.size(), " for ", chips::name_of(runtime::format_of(self))));
  }
  return at::native::as_strided__symint(self, sizes, strides, std::move(offset));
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

void record_stream(Tensor& self, at::Stream stream) {
  if (stream.device_type() != runtime::kNpu) {
    runtime::fail("record_stream", runtime::kPtaParam,
                  c10::str("the stream must be an npu's, but got ", stream));
  }
  runtime::streams::record_stream(runtime::pointer_of(self.storage()), stream);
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

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("as_strided", TORCH_FN(as_strided));
  m.impl("as_strided_", TORCH_FN(as_strided_in_place));
  m.impl("resize_", TORCH_FN(resize));
  m.impl("set_", TORCH_FN(detach_storage));
  m.impl("record_stream", TORCH_FN(record_stream));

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

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("_has_compatible_shallow_copy_type", TORCH_FN(has_compatible_shallow_copy_type));
}

}  // namespace foothill::ops
