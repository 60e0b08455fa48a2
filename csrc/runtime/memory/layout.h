// The storage format of npu tensors.
//
// A format is a tag on a storage that is padded to the card's size. The bytes stay in row-major
// order, so views, delegated kernels and compiled code need no format logic and cannot misread
// them.
#pragma once

#include <ATen/core/TensorBase.h>

#include <atomic>

#include "chips/formats.h"
#include "runtime/memory/storage.h"

namespace foothill::runtime {

using chips::Format;

// The layout of the tensor's storage, which all of its views share. A storage that never had one,
// or has been resized since, takes its shape from the tensor.
StorageLayout layout_of(const at::TensorBase& tensor);

Format format_of(const at::TensorBase& tensor);

// Set for good by the first private format. Until then no call needs to look at its tensors'.
extern std::atomic<bool> private_formats_exist;

// False for tensors that are not on the npu.
inline bool has_private_format(const at::TensorBase& tensor) {
  if (!private_formats_exist || !tensor.is_privateuseone() || !tensor.has_storage()) return false;
  const NpuStorage* storage = NpuStorage::of(tensor);
  return storage != nullptr && chips::is_private(storage->layout.format) &&
         storage->layout.bytes == storage->nbytes();
}

// Whether the tensor is all of its storage's values, in their order and shape.
bool is_whole_storage(const at::TensorBase& tensor);

// Fails unless the number is that of a format in which a tensor can be stored.
Format parse_format(std::string_view op, int64_t number);

// What an allocation that asks for `format` gets: the base format unless private ones are allowed
// or `keep` is set, and then the card's corrections for the rank.
Format granted_format(Format format, at::IntArrayRef sizes, bool keep);

// `base` in another format. Fails if that cannot hold its rank. A `c0` of 0 is the format's own.
StorageLayout reformatted(std::string_view op, StorageLayout base, Format format, int64_t c0 = 0);

// Tags the tensor's storage, and pads or trims it to fit. Values and views are unaffected.
void set_layout(const at::TensorBase& tensor, StorageLayout layout);

// Gives a fresh result the format, as far as granted_format() and its rank allow.
void request_format(const at::TensorBase& result, Format format, bool keep = false);

// Whether the aclnn matmul takes operands in these formats. If not, the card falls back to aclop.
bool aclnn_multiplies(const at::TensorBase& left, const at::TensorBase& right);

// An aclop kernel allocates its result in the format of an input.
inline void inherit_format(const at::TensorBase& result, const at::TensorBase& source) {
  if (has_private_format(source)) request_format(result, format_of(source));
}

}  // namespace foothill::runtime
