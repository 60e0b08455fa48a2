// Where the host would wait for a stream.
#pragma once

#include <string_view>

#include "runtime/report/findings.h"

namespace foothill::runtime {

// How the launch that this thread is making holds up the host. Its rules say so, and it then acts.
enum class HostWait : uint8_t { kNone, kForStream, kForCopy };
inline constinit thread_local HostWait host_wait = HostWait::kNone;

struct HostSync {
  std::string_view detail;
  std::string_view fix;
  std::string_view source;

  void record(std::string_view op) const {
    record_finding({FindingKind::kHostSync, op, detail, fix, {chips::Evidence::kSource, source}});
  }
};

inline constexpr HostSync kReadsValue{
    "the host waits to read a value",
    "Keep the value in a tensor, and read it once after the loop.", "LocalScalarDenseNpu.cpp"};
inline constexpr HostSync kCopiesToHost{
    "the host waits for a copy from the device",
    "Gather results on the device and copy them once, or pass non_blocking=True.",
    "CopyKernelOpApi.cpp"};
inline constexpr HostSync kReadsShape{
    "the host waits for a shape that depends on the data",
    "Keep shapes fixed, with torch.where or by multiplying with the mask.",
    "NonzeroKernelNpuOpApi.cpp and others"};
inline constexpr HostSync kAsksToWait{
    "the host waits for the queued work",
    "Outside timing code, let streams wait for each other with wait_stream or wait_event.",
    "NPUStream.cpp"};

}  // namespace foothill::runtime
