// Differences between the C++ interfaces of PyTorch releases stay in this header.
#pragma once

#include <ATen/core/enum_tag.h>
#include <ATen/cpu/Utils.h>
#include <c10/core/ScalarType.h>
#include <c10/core/StorageImpl.h>
#include <torch/headeronly/version.h>

#include <vector>

// torch.accelerator.Graph.
#if __has_include(<ATen/core/GraphImplInterface.h>)
#define FOOTHILL_TORCH_HAS_GRAPHS 1
#else
#define FOOTHILL_TORCH_HAS_GRAPHS 0
#endif

namespace foothill::runtime {

// Later releases can call a storage's "materializer" once, before its next mutable access. 2.10
// keeps that moment for copy-on-write, so there no storage has a version.
template <class Storage>
concept WatchesWrites = requires(Storage& storage) { storage.has_materializer(); };

template <class Storage>
bool is_watching_writes(const Storage& storage) {
  if constexpr (WatchesWrites<Storage>) return storage.has_materializer();
  return false;
}

template <class Storage>
void before_next_write(Storage& storage, void (*callback)(c10::StorageImpl*)) {
  if constexpr (WatchesWrites<Storage>) {
    if (!storage.has_materializer()) storage.set_materializer(callback);
  }
}

template <class Storage>
void stop_watching_writes(Storage& storage) {
  if constexpr (WatchesWrites<Storage>) storage.clear_materializer();
}

// From 2.14 on, compilers expect native_group_norm's result to be contiguous whatever the input.
inline constexpr bool kGroupNormKeepsLayout = TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 14;

// Later releases' compilers know an operator's out form by a tag.
template <class Tag = at::Tag>
std::vector<Tag> tags_of_out_form() {
  if constexpr (requires { Tag::out; }) return {Tag::out};
  return {};
}

// Whether the processor has Intel's matrix unit for `dtype`, which is bfloat16 or float16.
inline bool has_amx(c10::ScalarType dtype) {
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR == 10
  return dtype == c10::kHalf ? at::cpu::is_amx_fp16_supported() : at::cpu::is_amx_tile_supported();
#else
  const auto features = at::cpu::get_cpu_capabilities();
  const auto found = features.find(dtype == c10::kHalf ? "amx_fp16" : "amx_bf16");
  return found != features.end() && found->second.toBool();
#endif
}

}  // namespace foothill::runtime
