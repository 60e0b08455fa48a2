// Events: points in one stream's work, for which others can wait.
#pragma once

#include <c10/core/Stream.h>

#include <memory>

#include "runtime/streams/capture.h"

namespace foothill::runtime::streams {

// A wait is for the latest record before it, and does nothing if there is none.
class Event {
 public:
  void record(c10::Stream stream);
  void wait(c10::Stream stream) const;
  bool query() const;
  void synchronize() const;
  double milliseconds_until(const Event& end) const;

 private:
  void refuse_if_captured(std::string_view op) const;

  std::shared_ptr<Mark> mark_;
  std::weak_ptr<Capture> capture_;  // In place of a mark, if it was recorded in one.
  size_t captured_mark_ = 0;
};

// Makes `waiter` wait for all that `other` has been given so far.
void wait_stream(c10::Stream waiter, c10::Stream other);

// A flag on the device. A record sets it. A wait holds its stream until then, and clears it. So the
// wait may come first, and in a graph it waits anew at each replay.
class ExternalEvent {
 public:
  ExternalEvent();

  void record(c10::Stream stream);
  void wait(c10::Stream stream);
  bool query() const;
  void synchronize() const;

 private:
  struct Flag;

  std::shared_ptr<Flag> flag_;
  Event recorded_;
  bool is_waited_for_ = false;
};

}  // namespace foothill::runtime::streams
