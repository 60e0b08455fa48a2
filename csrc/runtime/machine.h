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
};

Options& options();

// A chip without aclop kernels keeps these two off, and warns once when asked otherwise.
void set_jit_compile(bool enabled);
void set_allow_internal_format(bool allowed);

// For tests: becomes another chip, with its default options. No operator may be running.
void switch_chip(std::string_view name, bool lenient);

}  // namespace foothill::runtime
