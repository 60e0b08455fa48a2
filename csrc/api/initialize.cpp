#include "api/initialize.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/ones.h>
#include <c10/core/AutogradState.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include "api/foothill.h"
#include "dispatch/registration.h"
#include "kernels/common/isa.h"
#include "ops/framework/table/registration.h"
#include "runtime/backend.h"
#include "runtime/errors.h"
#include "runtime/machine.h"
#include "runtime/report/journal.h"

namespace foothill {
namespace {

// The autograd engine counts devices once, at its first backward, and starts a thread for each.
// Such threads would bring a second OpenMP team, and would keep a forked child from ever running
// backward. So let it count before there are any. Backward then runs on the calling thread.
void start_autograd_without_device_threads() {
  const c10::InferenceMode no_inference(false);
  const c10::impl::ForceDispatchKeyGuard no_modes(c10::default_included_set,
                                                  c10::default_excluded_set);
  at::ones({}, at::kFloat).requires_grad_().backward();
}

}  // namespace

void initialize() {
  [[maybe_unused]] static const bool done = [] {
    kernels::cap_isa(runtime::settings().isa);
    start_autograd_without_device_threads();
    runtime::register_backend();
    ops::register_table();
    dispatch::register_launches();
    return true;
  }();
}

void enable() {
  initialize();
  runtime::journal::keep_without_origins();
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
}

std::vector<c10::IValue> call(const std::string& name, std::vector<c10::IValue> arguments,
                              const std::unordered_map<std::string, c10::IValue>& keywords) {
  const auto op = c10::Dispatcher::singleton().findSchema(torch::jit::parseName("npu::" + name));
  if (!op) runtime::not_implemented("torch_npu." + name);
  op->schema().checkAndNormalizeInputs(arguments, keywords);
  op->callBoxed(arguments);
  return arguments;
}

}  // namespace foothill
