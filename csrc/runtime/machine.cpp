#include "runtime/machine.h"

#include <cstdint>
#include <sstream>

#include "chips/capabilities.h"
#include "chips/environment.h"
#include "runtime/debug_overflow.h"
#include "runtime/device/start.h"
#include "runtime/errors.h"

namespace foothill::runtime {
namespace {

using chips::variable;

// A switch that is decided when it is first asked for.
class Latch {
 public:
  template <class Decide>
  bool get(const Decide& decide) {
    if (state_.load(std::memory_order_relaxed) == kUndecided) set(decide());
    return state_.load(std::memory_order_relaxed) == 1;
  }
  void set(bool on) { state_ = on ? 1 : 0; }
  void reset() { state_ = kUndecided; }

 private:
  static constexpr int kUndecided = -1;
  std::atomic<int> state_ = kUndecided;
};

struct Machine {
  chips::Settings settings = chips::read_settings();
  Options options;
  Latch saturates;
  Latch fallback_disabled;
  Latch compatible_impl;
  Latch exact_gelu;
  std::atomic<uint64_t> overflowed;  // A bit for each device.
  std::atomic<uint64_t> debug_overflowed;
  static_assert(chips::kMaxDevices <= 64);

  Machine() { reset_options(); }

  void reset_options() {
    options.jit_compile = chips::kJitByDefault.on(settings.chip);
    options.allow_internal_format = chips::kInternalFormatsByDefault.on(settings.chip);
    options.mm_bmm_nd = true;
    options.keep_float32 = false;
    for (Latch* latch : {&saturates, &fallback_disabled, &compatible_impl, &exact_gelu}) {
      latch->reset();
    }
    overflowed = debug_overflowed = 0;
  }
};

// Leaked, like every singleton here: tensors outlive static destructors.
Machine& machine() {
  static auto* const instance = new Machine;
  return *instance;
}

bool unless_fixed_off(const char* option, bool requested) {
  if (!requested || supports(chips::kAclopKernels)) return requested;
  warn_once(
      c10::str("Current device only support ", option,
               "=False, the requested value True is invalid and has been reverted to False."));
  return false;
}

bool decide_saturation() {
  if (!supports(chips::kSaturationOnRequest)) return !supports(chips::kInfNan);
  if (variable("INF_NAN_MODE_FORCE_DISABLE") == "1") return true;
  if (variable("INF_NAN_MODE_ENABLE") == "0") {
    fail("npu", kPtaNotSupport,
         "INF_NAN_MODE_ENABLE shouldn't be set to 0 on the current device. If you want to disable "
         "inf-nan mode, please export INF_NAN_MODE_FORCE_DISABLE=1");
  }
  return false;
}

bool decide_compatible_impl() {
  std::istringstream list{std::string(variable("TORCH_NPU_LEGACY_IMPL_LIST"))};
  for (std::string item; std::getline(list >> std::ws, item, ',');) {
    item.erase(item.find_last_not_of(' ') + 1);
    if (item.empty() || item == "randomness") continue;
    fail("TORCH_NPU_LEGACY_IMPL_LIST", kPtaValue,
         "the only feature is 'randomness', but got '" + item + "'");
  }
  return variable("TORCH_NPU_USE_COMPATIBLE_IMPL") == "1";
}

}  // namespace

const chips::Settings& settings() {
  return machine().settings;
}

Options& options() {
  return machine().options;
}

void set_jit_compile(bool enabled) {
  options().jit_compile = unless_fixed_off("jit_compile", enabled);
}

void set_allow_internal_format(bool allowed) {
  options().allow_internal_format = unless_fixed_off("allow_internal_format", allowed);
}

bool saturates() {
  return machine().saturates.get(decide_saturation);
}

bool cpu_fallback_disabled() {
  return machine().fallback_disabled.get(
      [] { return variable("TORCH_NPU_FALLBACK_CPU_DISABLE") == "1"; });
}

bool uses_compatible_impl() {
  return machine().compatible_impl.get(decide_compatible_impl);
}

void use_compatible_impl(bool enabled) {
  machine().compatible_impl.set(enabled);
}

bool gelu_is_exact() {
  return machine().exact_gelu.get(
      [] { return uses_compatible_impl() || supports(chips::kExactGelu); });
}

void set_overflow_flag(int device) {
  machine().overflowed |= uint64_t{1} << device;
  machine().debug_overflowed |= uint64_t{1} << device;
}

bool debug_overflow_flag(int device) {
  return (machine().debug_overflowed >> device & 1) != 0;
}

void clear_debug_overflow_flag(int device) {
  machine().debug_overflowed &= ~(uint64_t{1} << device);
}

bool overflow_flag(int device) {
  return (machine().overflowed >> device & 1) != 0;
}

bool take_overflow_flag(int device) {
  return (machine().overflowed.fetch_and(~(uint64_t{1} << device)) >> device & 1) != 0;
}

void switch_chip(std::string_view name, bool lenient) {
  machine().settings.chip = chips::find_chip(name);
  machine().settings.lenient = lenient;
  machine().reset_options();
  forget_fork();
}

}  // namespace foothill::runtime
