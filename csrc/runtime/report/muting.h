// A compiler calls operators that the program never wrote: while it traces, and in the code that it
// generates. What the chip's rules say of those calls is not about the program.
#pragma once

#include "runtime/report/findings.h"

namespace foothill::runtime {

// While one lives, it is asked before its thread refuses, reports or warns of anything.
class Muting {
 public:
  Muting();
  virtual ~Muting();
  Muting(const Muting&) = delete;
  Muting& operator=(const Muting&) = delete;

  // The innermost, or null.
  static const Muting* current();

  // A muted refusal lets the call go on, as in lenient mode.
  virtual bool mutes(const Finding& finding) const = 0;
  virtual bool mutes_warnings() const = 0;

 private:
  const Muting* outer_;
};

// Never true of a gap, which is Foothill's own whoever meets it.
bool is_muted(const Finding& finding);

// By this thread so far. It tells a refusal from other errors, which have the same type.
uint64_t refusals_thrown();

}  // namespace foothill::runtime
