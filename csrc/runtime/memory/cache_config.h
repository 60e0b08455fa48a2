// The keys of PYTORCH_NPU_ALLOC_CONF that change what the card's allocator reserves.
// Source: Ascend/pytorch, NPUAllocatorConfig.cpp and the variable's manual page.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace foothill::runtime::memory {

inline constexpr size_t kMebibyte = size_t{1} << 20;

struct CacheConfig {
  static constexpr size_t kUsualLargeSegment = 20 * kMebibyte;

  size_t max_split = SIZE_MAX;  // Blocks of this size or more are oversize, and stay whole.
  size_t max_oversize_waste = kUsualLargeSegment;
  size_t large_segment = kUsualLargeSegment;
  size_t expandable_page = kUsualLargeSegment;
  size_t expandable_alignment = size_t{16} << 10;
  std::array<size_t, 16> divisions = {};  // For each doubling of the size, from 1 MiB.
  double collection_threshold = 0;
  double fraction = 1;
  bool expandable = false;
  bool gibibyte_pages = false;
  bool fails_early = false;

  // Both throw ValueError, with the key and what it takes.
  static CacheConfig from_environment();
  // For the few keys that a running program may set.
  CacheConfig changed_by(std::string_view text) const;
};

// torch.npu.memory._set_allocator_settings
void change_cache_config(std::string_view text);

}  // namespace foothill::runtime::memory
