#include "runtime/machine.h"

#include "runtime/errors.h"

namespace foothill::runtime {
namespace {

struct Machine {
  chips::Settings settings = chips::read_settings();
  Options options;

  Machine() { reset_options(); }

  void reset_options() {
    options.jit_compile = chips::kJitByDefault.on(settings.chip);
    options.allow_internal_format = chips::kInternalFormatsByDefault.on(settings.chip);
    options.mm_bmm_nd = true;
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

void switch_chip(std::string_view name, bool lenient) {
  machine().settings.chip = chips::find_chip(name);
  machine().settings.lenient = lenient;
  machine().reset_options();
}

}  // namespace foothill::runtime
