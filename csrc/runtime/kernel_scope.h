// Marks the time that a thread spends inside what is a single kernel on the card.
//
// The operators called meanwhile are Foothill's means and not the user's program, so no chip rule
// applies to them and they yield no finding.
#pragma once

namespace foothill::runtime {

class KernelScope {
 public:
  KernelScope() : outer_(current_) { current_ = this; }
  ~KernelScope() { current_ = outer_; }
  KernelScope(const KernelScope&) = delete;
  KernelScope& operator=(const KernelScope&) = delete;

  static bool active() { return current_ != nullptr; }
  static const KernelScope* current() { return current_; }

  // The card would have stopped before this kernel, so its own refusals would only repeat that.
  bool already_refused = false;
  // Its half-precision steps are to be computed in float32.
  bool widens_steps = false;

 private:
  static constinit thread_local const KernelScope* current_;
  const KernelScope* outer_;
};

}  // namespace foothill::runtime
