#include "runtime/streams/event.h"

#include <mutex>
#include <optional>

#include "chips/rules/graphs.h"
#include "runtime/errors.h"
#include "runtime/kernel_scope.h"
#include "runtime/rules.h"
#include "runtime/streams/stream.h"

namespace foothill::runtime::streams {

// A kernel's own steps are in order anyway, so its events, such as autograd's, do nothing.
void Event::record(c10::Stream stream) {
  if (KernelScope::runs_steps()) return;
  const std::shared_ptr<Capture> capture = capture_of(stream);
  capture_ = capture;
  mark_ = capture ? nullptr : std::make_shared<Mark>();
  if (capture) {
    captured_mark_ = capture->add_record(stream);
  } else if (is_held(stream)) {
    append(stream, {}, [mark = mark_](const Turn& turn) { return mark->reach(turn.stream); });
    advance();
  } else {
    mark_->reach(stream);
  }
}

void Event::wait(c10::Stream stream) const {
  if (KernelScope::runs_steps()) return;
  if (const auto capture = capture_.lock()) return capture->add_wait(stream, captured_mark_);
  // Work from before a capture is no part of its graph.
  if (!mark_ || is_capturing(stream)) return;
  if (!is_held(stream) && mark_->admits(stream)) return;
  append(stream, {}, [mark = mark_](const Turn& turn) { return mark->admits(turn.stream); });
  advance();
}

void Event::refuse_if_captured(std::string_view op) const {
  if (!capture_.expired()) apply_rule(op, chips::rules::kSyncInCapture);
}

bool Event::query() const {
  refuse_if_captured("Event.query");
  if (!mark_) return true;
  if (!mark_->reached) return false;
  races::host_waits(mark_->clock);
  return true;
}

void Event::synchronize() const {
  refuse_if_captured("Event.synchronize");
  advance_until("Event.synchronize", [&] { return query(); });
}

double Event::milliseconds_until(const Event& end) const {
  synchronize();
  end.synchronize();
  if (!mark_ || !end.mark_) {
    not_implemented("the time between events that a graph records: time the whole replay");
  }
  return std::chrono::duration<double, std::milli>(end.mark_->time - mark_->time).count();
}

void wait_stream(c10::Stream waiter, c10::Stream other) {
  Event event;
  event.record(other);
  event.wait(waiter);
}

struct ExternalEvent::Flag {
  std::mutex mutex;
  std::optional<races::Clock> clock;  // The recording stream's, while the flag is set.

  std::optional<races::Clock> exchange(std::optional<races::Clock> next) {
    const std::scoped_lock lock(mutex);
    return std::exchange(clock, std::move(next));
  }
};

ExternalEvent::ExternalEvent() : flag_(std::make_shared<Flag>()) {}

void ExternalEvent::record(c10::Stream stream) {
  is_waited_for_ = false;
  recorded_.record(stream);
  submit(stream, "ExternalEvent.record", [flag = flag_](const Turn& turn) {
    flag->exchange(races::clock_of(turn.stream));
    note_progress();
    return true;
  });
}

void ExternalEvent::wait(c10::Stream stream) {
  if (std::exchange(is_waited_for_, true)) {
    apply_rule("ExternalEvent.wait", chips::rules::kExternalEventWaitedTwice);
  }
  submit(stream, "ExternalEvent.wait", [flag = flag_](const Turn& turn) {
    const std::optional<races::Clock> clock = flag->exchange(std::nullopt);
    if (clock) races::stream_waits(turn.stream, *clock);
    return clock || turn.urgency == Turn::kOverdue;
  });
}

bool ExternalEvent::query() const {
  return recorded_.query();
}

void ExternalEvent::synchronize() const {
  recorded_.synchronize();
}

}  // namespace foothill::runtime::streams
