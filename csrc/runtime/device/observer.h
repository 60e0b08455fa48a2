// Whoever needs to know of all work on device memory, in the order in which it is launched.
#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/core/Stream.h>

#include <atomic>
#include <string_view>
#include <vector>

namespace foothill::runtime {

struct Launch {
  std::string_view name;
  c10::Stream stream;
  std::vector<at::TensorBase> reads;
  std::vector<at::TensorBase> writes;  // Of the arguments: the results do not exist yet.
};

// Called on the launching thread. Operators that it calls are not launches.
class Observer {
 public:
  virtual ~Observer() = default;

  // The rules have accepted the call, and nothing has run.
  virtual void before(const Launch& launch) = 0;

  // The kernel has returned or thrown.
  virtual void after(const Launch& launch) noexcept = 0;
};

// Null if there is none. An observer must outlive every launch that may have seen it.
extern std::atomic<Observer*> observer;

}  // namespace foothill::runtime
