// Marks the time that a thread spends inside a launch (dispatch/launch.h).
//
// The operators called meanwhile are Foothill's means and not the user's program, so no chip rule
// applies to them and they yield no finding. No pointer to device memory that is taken meanwhile
// may be written through afterwards, unless mark_escaped() has been called.
#pragma once

namespace foothill::runtime {

// Gives a new version to each storage that this thread's kernel wrote (memory/storage.h).
void finish_writes();

class KernelScope {
 public:
  struct Traits {
    // The card would have stopped before this kernel, so its own refusals would only repeat that.
    bool already_refused = false;
    // Its half-precision steps are to be computed in float32.
    bool widens_steps = false;
    // Its stream cannot run it now, so each of its steps is kept as a task.
    bool records_steps = false;
  };

  KernelScope() : KernelScope(Traits()) {}
  explicit KernelScope(Traits traits) : traits(traits), outer_(current_) { current_ = this; }
  ~KernelScope() {
    current_ = outer_;
    if (outer_ == nullptr) finish_writes();
  }
  KernelScope(const KernelScope&) = delete;
  KernelScope& operator=(const KernelScope&) = delete;

  static bool active() { return current_ != nullptr; }
  static bool runs_steps() { return active() && !current_->traits.records_steps; }
  static bool is_past_refusal() { return active() && current_->traits.already_refused; }
  static const KernelScope* current() { return current_; }

  const Traits traits;

 private:
  static constinit thread_local const KernelScope* current_;
  const KernelScope* outer_;
};

}  // namespace foothill::runtime
