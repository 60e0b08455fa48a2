// A launch's place in the order of its stream, and what the race detector must know of it.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "dispatch/operator_info.h"
#include "runtime/races/detector.h"
#include "runtime/report/host_sync.h"

namespace foothill::dispatch {

// The current stream of the first npu tensor's device, or of a copy's source. None if the call is
// all on the CPU.
std::optional<c10::Stream> stream_of(const OperatorInfo& op, ConstValues arguments);

// After the call's rules have run.
runtime::HostWait host_wait_of(const OperatorInfo& op, ConstValues arguments);

// Whether the stream itself touches this CPU tensor. Others are read by the host, during the call.
bool is_streamed(const OperatorInfo& op, const at::Tensor& host, bool written);

// A copy between two devices is ordered both ways with the target's stream.
std::optional<c10::Stream> other_stream_of(const OperatorInfo& op, ConstValues arguments);

// Tells the detector of one launch.
class Accesses {
 public:
  // Before the kernel, which may use up the arguments.
  Accesses(const OperatorInfo& op, ConstValues arguments, c10::Stream stream,
           const runtime::races::Actor& actor, runtime::HostWait wait);

  void finish(ConstValues results);

 private:
  const OperatorInfo& op_;
  c10::Stream stream_;
  runtime::races::Actor actor_;
  bool host_waits_;
  c10::SmallVector<std::pair<uintptr_t, const void*>, 8> arguments_;  // Starts and allocations.
  std::vector<runtime::races::Use> on_host_;
};

}  // namespace foothill::dispatch
