// The machine that this process stands in for, and the switches that programs set on it.
#pragma once

#include <atomic>
#include <string_view>

#include "chips/capabilities.h"
#include "chips/settings.h"

namespace foothill::runtime {

const chips::Settings& settings();

inline bool supports(const chips::Capability& capability) {
  return capability.on(settings().chip);
}

struct Options {
  std::atomic<bool> jit_compile;
  std::atomic<bool> allow_internal_format;
  std::atomic<bool> mm_bmm_nd;
  std::atomic<bool> keep_float32;  // ACL_PRECISION_MODE is must_keep_origin_dtype.
};

Options& options();

// A chip without aclop kernels keeps these two off, and warns once when asked otherwise.
void set_jit_compile(bool enabled);
void set_allow_internal_format(bool allowed);

// Programs set the variables behind these after their imports, so each is read at its first use.
bool saturates();              // INF_NAN_MODE_ENABLE, INF_NAN_MODE_FORCE_DISABLE
bool cpu_fallback_disabled();  // TORCH_NPU_FALLBACK_CPU_DISABLE
bool uses_compatible_impl();   // TORCH_NPU_USE_COMPATIBLE_IMPL, TORCH_NPU_LEGACY_IMPL_LIST
void use_compatible_impl(bool enabled);

// Whether gelu honours `approximate`. The first answer stands, as on the card.
bool gelu_is_exact();

// Each device's sticky flag, which saturation sets. Taking it clears it.
void set_overflow_flag(int device);
bool overflow_flag(int device);
bool take_overflow_flag(int device);

// For tests: becomes another chip, with its default options. No operator may be running.
void switch_chip(std::string_view name, bool lenient);

}  // namespace foothill::runtime
