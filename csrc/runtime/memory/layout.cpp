#include "runtime/memory/layout.h"

#include <ATen/EmptyTensor.h>

#include <cstring>
#include <utility>

#include "runtime/errors.h"
#include "runtime/kernel_scope.h"
#include "runtime/machine.h"

namespace foothill::runtime {

std::atomic<bool> private_formats_exist = false;

StorageLayout layout_of(const at::TensorBase& tensor) {
  const size_t bytes = tensor.storage().nbytes();
  const NpuStorage* storage = NpuStorage::of(tensor);
  if (storage != nullptr && storage->layout.element_size != 0 && storage->layout.bytes == bytes) {
    return storage->layout;
  }
  if (tensor.nbytes() == bytes && tensor.is_non_overlapping_and_dense()) {
    return StorageLayout::plain(tensor);
  }
  return {.sizes = {static_cast<int64_t>(bytes / tensor.itemsize())},
          .element_size = tensor.element_size(),
          .bytes = bytes};
}

Format format_of(const at::TensorBase& tensor) {
  // A fake tensor has a meta tensor's storage, whose size may be symbolic.
  const bool stored = tensor.is_privateuseone() && tensor.storage().device_type() != c10::kMeta;
  return stored ? layout_of(tensor).format : chips::default_format(tensor.dim());
}

bool is_whole_storage(const at::TensorBase& tensor) {
  const StorageLayout layout = layout_of(tensor);
  return tensor.sizes() == at::IntArrayRef(layout.sizes) && tensor.is_contiguous() &&
         tensor.storage_offset() == 0 && tensor.element_size() == layout.element_size;
}

Format parse_format(std::string_view op, int64_t number) {
  if (const auto format = chips::find_format(number)) return *format;
  fail(
      op, kNoCode,
      c10::str("unknown format ", number, "; a tensor can be stored in ", chips::format_choices()));
}

Format granted_format(Format format, at::IntArrayRef sizes, bool keep) {
  if (chips::is_private(format) && !keep && !options().allow_internal_format) {
    warn_once(
        "Cannot create tensor with internal format while allow_internal_format=False, tensor will "
        "be created with base format.");
    format = chips::base_of(format);
  }
  if (format == Format::kFractalNz && sizes.size() < 2) {
    warn_once("FRACTAL_NZ needs a tensor of rank 2 or more, so this one is stored as ND.");
  }
  return chips::corrected(format, sizes);
}

StorageLayout reformatted(std::string_view op, StorageLayout base, Format format, int64_t c0) {
  if (const auto rule = chips::violated_rank_rule(format, base.sizes.size()); !rule.empty()) {
    fail(op, kOpsParam,
         c10::str(chips::name_of(format), " needs ", rule, ", but the shape is ",
                  at::IntArrayRef(base.sizes)));
  }
  base.format = format;
  base.c0 = c0 != 0 ? c0 : chips::block_length(format, base.element_size);
  base.bytes = at::detail::computeStorageNbytesContiguous(base.physical_sizes(), base.element_size);
  return base;
}

void set_layout(const at::TensorBase& tensor, StorageLayout layout) {
  NpuStorage* storage = NpuStorage::of(tensor);
  if (storage == nullptr) not_implemented("storage formats for memory that another library owns");
  if (const size_t kept = storage->nbytes(); layout.bytes > kept) {
    const KernelScope one_kernel;
    resize_storage(tensor.storage(), layout.bytes);
    std::memset(static_cast<char*>(storage->mutable_data()) + kept, 0, layout.bytes - kept);
  }
  storage->set_nbytes(layout.bytes);
  if (chips::is_private(layout.format)) private_formats_exist = true;
  storage->layout = std::move(layout);
}

bool aclnn_multiplies(const at::TensorBase& left, const at::TensorBase& right) {
  if (has_private_format(left)) return false;
  if (!has_private_format(right)) return true;
  const bool float32 = left.scalar_type() == at::kFloat || right.scalar_type() == at::kFloat;
  return chips::is_nz(format_of(right)) && chips::multiplies_nz_weights(settings().chip, float32);
}

void request_format(const at::TensorBase& result, Format format, bool keep) {
  if (!result.defined() || !result.is_privateuseone() || result.scalar_type() == at::kDouble ||
      !result.is_non_overlapping_and_dense() || result.storage_offset() != 0 ||
      result.nbytes() != layout_of(result).plain_bytes() ||
      (format == Format::kFractalNz && result.dim() < 2) ||
      !chips::violated_rank_rule(format, result.dim()).empty()) {
    return;
  }
  const Format granted = granted_format(format, result.sizes(), keep);
  set_layout(result, reformatted("", StorageLayout::plain(result), granted));
}

}  // namespace foothill::runtime
