// What views, clones, resizing and files do with a storage's format.
#include <ATen/EmptyTensor.h>
#include <ATen/ops/as_strided_cpu_dispatch.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/clone_native.h>
#include <ATen/ops/empty_like_native.h>
#include <ATen/ops/resize_cpu_dispatch.h>
#include <c10/util/strides.h>
#include <torch/csrc/jit/serialization/pickler_helper.h>
#include <torch/library.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "ops/framework/call.h"
#include "ops/framework/storage_copies.h"
#include "ops/framework/tensors.h"
#include "runtime/device/device.h"
#include "runtime/machine.h"
#include "runtime/memory/layout.h"
#include "runtime/plain_tensor.h"
#include "runtime/report/findings.h"

namespace foothill::ops {
namespace {

using runtime::Format;
using runtime::has_private_format;
using runtime::layout_of;
using runtime::StorageLayout;
using std::optional;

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
  Tensor result = at::native::empty_like(self, dtype, layout, device, pin_memory, memory_format);
  runtime::inherit_format(result, self);
  return result;
}

// The storage goes back to a base format, and takes the new shape if the tensor fills it.
const Tensor& resize(const Tensor& self, at::IntArrayRef sizes,
                     optional<at::MemoryFormat> memory_format) {
  if (self.sizes() == sizes) return at::cpu::resize_(self, sizes, memory_format);
  const optional<StorageLayout> before =
      has_private_format(self) ? optional(layout_of(self)) : std::nullopt;
  at::detail::check_size_nonnegative(sizes);
  if (std::ranges::find(sizes, 0) == sizes.end()) {
    reserve(self.storage(), at::detail::computeStorageNbytesContiguous(sizes, self.itemsize(),
                                                                       self.storage_offset()));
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
    runtime::record_finding(
        runtime::FindingKind::kUpstreamDefect, "as_strided",
        "this view is a copy on the card, so writes to it do not reach the original",
        "Cast the tensor to its base format before changing its rank.");
  }
  return at::cpu::as_strided(self, sizes, strides, offset);
}

const Tensor& as_strided_in_place(const Tensor& self, c10::SymIntArrayRef sizes,
                                  c10::SymIntArrayRef strides, optional<c10::SymInt> offset) {
  if (outgrows_format(self, sizes.size())) {
    runtime::refuse("as_strided_", kPtaNotSupport,
                    c10::str("a tensor in ", chips::name_of(runtime::format_of(self)),
                             " cannot change to rank ", sizes.size(), " in place"));
  }
  return at::native::as_strided__symint(self, sizes, strides, std::move(offset));
}

// A checkpoint's metadata is a set of keys such as "base_sizes_/2/3/" and "npu_format_/ND".
using Metadata = std::unordered_map<std::string, bool>;
constexpr std::string_view kSizesKey = "base_sizes_/";
constexpr std::string_view kFormatKey = "npu_format_/";

void describe_storage(const Tensor& tensor, Metadata& metadata) {
  if (!runtime::is_plain(tensor)) return;  // The compiler asks about fake tensors too.
  const StorageLayout layout = layout_of(tensor);
  const auto add = [&](std::string_view key, at::IntArrayRef values) {
    std::string text(key);
    for (const int64_t value : values) text += std::to_string(value) + '/';
    metadata[text] = true;
  };
  add(kSizesKey, layout.sizes);
  add("base_strides_/", c10::contiguous_strides(layout.sizes));
  add("storage_sizes_/", layout.sizes);
  metadata[c10::str("origin_format_/", chips::name_of(chips::base_of(layout.format)))] = true;
  metadata[c10::str(kFormatKey, chips::name_of(layout.format))] = true;
}

// Metadata that does not fit the storage is passed over: the values matter, the format less so.
void restore_storage(const Tensor& tensor, Metadata& metadata) {
  if (!runtime::is_plain(tensor)) return;
  optional<Format> format;
  optional<c10::DimVector> sizes;
  for (const auto& [key, present] : metadata) {
    if (key.starts_with(kFormatKey)) format = chips::find_format(key.substr(kFormatKey.size()));
    if (!key.starts_with(kSizesKey)) continue;
    sizes.emplace();
    std::istringstream numbers(key.substr(kSizesKey.size()));
    for (int64_t size = 0; numbers >> size; numbers.ignore()) sizes->push_back(size);
  }
  uint64_t count = 0;
  if (!format || !sizes || has_private_format(tensor) ||
      std::ranges::any_of(*sizes, [](int64_t size) { return size < 0; }) ||
      c10::safe_multiplies_u64(*sizes, &count) ||
      count != tensor.storage().nbytes() / tensor.itemsize() ||
      tensor.storage().nbytes() % tensor.itemsize() != 0) {
    return;
  }
  StorageLayout layout{.format = *format,
                       .sizes = *sizes,
                       .element_size = tensor.element_size(),
                       .bytes = tensor.storage().nbytes()};
  if (chips::is_private(*format)) {
    if (!chips::violated_rank_rule(*format, sizes->size()).empty()) return;
    layout = runtime::reformatted("load", layout, runtime::granted_format(*format, *sizes, false));
  }
  runtime::set_layout(tensor, std::move(layout));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("as_strided", TORCH_FN(as_strided));
  m.impl("as_strided_", TORCH_FN(as_strided_in_place));
  m.impl("clone", TORCH_FN(clone));
  m.impl("empty_like", TORCH_FN(empty_like));
  m.impl("resize_", TORCH_FN(resize));
  torch::jit::TensorBackendMetaRegistry(runtime::kNpu, describe_storage, restore_storage);
}

}  // namespace foothill::ops
