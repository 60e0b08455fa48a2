#include "ops/initialize.h"

#include <ATen/ops/ones.h>

#include "delegate/delegate.h"
#include "kernels/isa.h"
#include "runtime/backend.h"
#include "runtime/machine.h"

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
    delegate::register_delegation();
    return true;
  }();
}

}  // namespace foothill
