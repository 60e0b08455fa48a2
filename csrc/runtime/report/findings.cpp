#include "runtime/report/findings.h"

#include <cctype>
#include <string>

namespace foothill::runtime {

std::atomic<FindingListener> finding_listener = nullptr;

void record_gap(std::string_view what) {
  if (!recording_findings()) return;
  const size_t colon = what.find(": ");
  std::string fix;
  if (colon != std::string_view::npos) {
    fix = std::string(what.substr(colon + 2)) + ".";
    fix.front() = static_cast<char>(std::toupper(static_cast<unsigned char>(fix.front())));
  }
  record_finding({FindingKind::kGap, what.substr(0, colon),
                  "Foothill does not implement this, so it went unchecked", fix});
}

}  // namespace foothill::runtime
