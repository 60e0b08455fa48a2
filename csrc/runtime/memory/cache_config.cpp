#include "runtime/memory/cache_config.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <initializer_list>
#include <string>
#include <vector>

#include "chips/environment.h"
#include "runtime/errors.h"

namespace foothill::runtime::memory {
namespace {

bool is_among(std::string_view key, std::initializer_list<std::string_view> keys) {
  return std::ranges::find(keys, key) != keys.end();
}

// One "key:value", of a variable or a call that is named `source`.
struct Setting {
  std::string_view source;
  std::string key;
  std::string value;

  void check(bool holds, std::string_view rule) const {
    TORCH_CHECK_VALUE(holds, source, ": ", key, " must be ", rule, ", but got '", value, "'",
                      error_trailer(kOpsValue));
  }

  bool flag() const {
    check(value == "True" || value == "False", "True or False");
    return value == "True";
  }

  size_t whole(size_t least, size_t most = SIZE_MAX) const {
    size_t number = 0;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
    check(
        error == std::errc() && *end == 0 && number >= least && number <= most,
        c10::str("a whole number from ", least, most < SIZE_MAX ? c10::str(" to ", most) : " up"));
    return number;
  }

  size_t mebibytes(size_t least, size_t most = SIZE_MAX) const {
    return std::min(whole(least, most), size_t{1} << 40) * kMebibyte;
  }

  size_t power_of_two() const {
    const size_t number = whole(0);
    check(number == 0 || std::has_single_bit(number), "a power of two");
    return number;
  }

  double share() const {
    char* end = nullptr;
    const double number = std::strtod(value.c_str(), &end);
    check(!value.empty() && *end == 0 && number >= 0 && number <= 1, "a number from 0 to 1");
    return number;
  }
};

// Spaces do not count, nor do commas inside brackets.
std::vector<Setting> split_settings(std::string_view source, std::string_view text) {
  std::vector<std::string> items(1);
  bool in_list = false;
  for (const char each : text) {
    if (each == '[' || each == ']') in_list = each == '[';
    if (each == ',' && !in_list) {
      items.emplace_back();
    } else if (std::isspace(static_cast<unsigned char>(each)) == 0) {
      items.back().push_back(each);
    }
  }
  std::vector<Setting> settings;
  for (const std::string& item : items) {
    if (item.empty()) continue;
    const size_t colon = item.find(':');
    TORCH_CHECK_VALUE(colon != std::string::npos, source, ": expected key:value, but got '", item,
                      "'", error_trailer(kOpsValue));
    settings.push_back({source, item.substr(0, colon), item.substr(colon + 1)});
  }
  return settings;
}

// "4", or "[256:1,512:2,>:8]" with sizes in MiB. The first entry holds for all smaller sizes too.
void read_divisions(const Setting& setting, CacheConfig& config) {
  auto& divisions = config.divisions;
  const std::string_view value = setting.value;
  if (!value.starts_with('[') || !value.ends_with(']')) {
    return divisions.fill(setting.power_of_two());
  }
  size_t next = 0;
  for (const Setting& entry : split_settings(setting.source, value.substr(1, value.size() - 2))) {
    const size_t count = Setting{setting.source, setting.key, entry.value}.power_of_two();
    if (entry.key == ">") {
      std::fill(divisions.begin() + next, divisions.end(), count);
      continue;
    }
    const size_t size =
        Setting{setting.source, "each size of " + setting.key, entry.key}.power_of_two();
    const size_t index = std::clamp<size_t>(std::bit_width(size), 1, divisions.size()) - 1;
    if (next == 0) std::fill_n(divisions.begin(), index, count);
    divisions.at(index) = count;
    next = index + 1;
  }
}

void apply_setting(const Setting& setting, CacheConfig& config) {
  const std::string& key = setting.key;
  if (key == "max_split_size_mb") {
    config.max_split = setting.mebibytes(config.large_segment / kMebibyte);
  } else if (key == "max_non_split_rounding_mb") {
    config.max_oversize_waste = setting.mebibytes(config.large_segment / kMebibyte);
  } else if (key == "large_segment_size_mb") {
    config.large_segment = config.max_oversize_waste = setting.mebibytes(11);
  } else if (key == "segment_size_mb") {
    config.expandable_page = setting.mebibytes(20, 512);
  } else if (key == "base_addr_aligned_kb") {
    config.expandable_alignment = setting.whole(0, 16) << 10;
  } else if (key == "roundup_power2_divisions") {
    read_divisions(setting, config);
  } else if (key == "garbage_collection_threshold") {
    config.collection_threshold = setting.share();
    setting.check(setting.share() > 0 && setting.share() < 1, "more than 0 and less than 1");
  } else if (key == "per_process_memory_fraction") {
    config.fraction = setting.share();
  } else if (key == "expandable_segments") {
    config.expandable = setting.flag();
  } else if (key == "page_size") {
    setting.check(setting.value == "1g", "1g");
    config.gibibyte_pages = true;
  } else if (key == "throw_on_npumalloc_oom") {
    config.fails_early = setting.flag();
  } else if (is_among(key, {"multi_stream_lazy_reclaim", "release_lock_on_npumalloc",
                            "pin_memory_expandable_segments", "pinned_mem_register",
                            "pinned_use_background_threads"})) {
    setting.flag();  // These and the next tune only speed, or the host's memory.
  } else if (is_among(key, {"pinned_reserve_segment_size_mb", "pinned_max_round_threshold_mb",
                            "pinned_max_cached_size_mb"})) {
    setting.whole(0);
  } else {
    TORCH_CHECK_VALUE(false, setting.source, ": Unrecognized key '", key,
                      "' in NPU allocator config", error_trailer(kOpsValue));
  }
}

CacheConfig with_settings(CacheConfig config, std::vector<Setting> settings) {
  // Other keys are measured against this one.
  std::ranges::stable_partition(
      settings, [](const Setting& each) { return each.key == "large_segment_size_mb"; });
  for (const Setting& setting : settings) apply_setting(setting, config);
  if (config.large_segment != CacheConfig::kUsualLargeSegment) {
    config.expandable_page = config.large_segment;
  }
  if (config.expandable && (config.max_split != SIZE_MAX || config.collection_threshold > 0)) {
    fail(settings.front().source, kOpsParam,
         "max_split_size_mb and garbage_collection_threshold need expandable_segments:False");
  }
  return config;
}

}  // namespace

CacheConfig CacheConfig::from_environment() {
  constexpr const char* kOwn = "PYTORCH_NPU_ALLOC_CONF";
  constexpr const char* kCommon = "PYTORCH_ALLOC_CONF";
  const char* name = chips::variable(kOwn).empty() ? kCommon : kOwn;
  if (!chips::variable(kOwn).empty() && !chips::variable(kCommon).empty()) {
    fail(kOwn, kOpsValue, c10::str(kCommon, " is set too, and the card takes only one of them"));
  }
  return with_settings({}, split_settings(name, chips::variable(name)));
}

CacheConfig CacheConfig::changed_by(std::string_view text) const {
  const std::vector<Setting> settings = split_settings("_set_allocator_settings", text);
  CacheConfig changed = with_settings(*this, settings);
  for (const Setting& each : settings) {
    TORCH_CHECK_VALUE(
        is_among(each.key, {"expandable_segments", "max_split_size_mb", "max_non_split_rounding_mb",
                            "release_lock_on_npumalloc", "throw_on_npumalloc_oom",
                            "per_process_memory_fraction", "pinned_max_round_threshold_mb",
                            "pinned_max_cached_size_mb"}),
        each.source, ": unsupported setting: ", each.key, ". Put it in PYTORCH_NPU_ALLOC_CONF.",
        error_trailer(kOpsValue));
  }
  return changed;
}

}  // namespace foothill::runtime::memory
