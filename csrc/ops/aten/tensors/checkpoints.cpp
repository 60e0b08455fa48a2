// A storage's format in the files of torch.save. docs/guide/formats.md defines the metadata.
#include <c10/util/strides.h>
#include <torch/csrc/jit/serialization/pickler_helper.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "dispatch/launch.h"
#include "ops/framework/argument.h"
#include "runtime/device/device.h"
#include "runtime/memory/layout.h"
#include "runtime/plain_tensor.h"

namespace foothill::ops {
namespace {

using runtime::Format;
using runtime::has_private_format;
using runtime::layout_of;
using runtime::StorageLayout;
using std::optional;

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
  // Padding is zeroed, and may move the values.
  dispatch::launch("load", {tensor}, {tensor}, [&] { runtime::set_layout(tensor, layout); });
}

[[maybe_unused]] const bool kDescribesStorages =
    (torch::jit::TensorBackendMetaRegistry(runtime::kNpu, describe_storage, restore_storage), true);

}  // namespace
}  // namespace foothill::ops
