// What a run would have met on a card, for `foothill run` and the pytest plugin to report.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "chips/evidence.h"
#include "runtime/report/site.h"

namespace foothill::runtime {

// Gravest first, in the order of foothill.report.model.Kind.
enum class FindingKind : uint8_t {
  kRefusal,
  kRace,
  kGap,
  kLost,  // Only the reader of the journals finds these.
  kCpuFallback,
  kDoubt,
  kUndocumentedDtype,
  kPrecisionChange,
  kUpstreamDefect,
  kFormatConversion,
  kHostSync,
};

// Equal findings from one source line are counted together, so keep sizes and values out of the
// text where possible.
struct Finding {
  FindingKind kind;
  std::string_view op;
  std::string_view detail;  // What the card does, as a clause: "float64 becomes float32".
  std::string_view fix;     // What to do about it, as a sentence. May be empty.
  chips::Basis basis = {};
  const Site* site = nullptr;   // Null means where this thread is.
  const Site* other = nullptr;  // The report ends `detail` with " at <its line>".
};

// Runs on the thread that met the finding.
using FindingListener = void (*)(const Finding&);
extern std::atomic<FindingListener> finding_listener;

// Ask before putting a finding's text together.
inline bool recording_findings() {
  return finding_listener.load(std::memory_order_relaxed) != nullptr;
}

// The listener takes Python's interpreter lock, so the caller must hold no lock of its own.
inline void record_finding(const Finding& finding) {
  if (const FindingListener listener = finding_listener.load(std::memory_order_acquire)) {
    listener(finding);
  }
}

// Something that Foothill lacks, as "<subject>" or "<subject>: <advice>".
void record_gap(std::string_view what);

}  // namespace foothill::runtime
