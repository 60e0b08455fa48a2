#include "runtime/report/muting.h"

#include <utility>

namespace foothill::runtime {
namespace {

constinit thread_local const Muting* innermost_muting = nullptr;

}  // namespace

Muting::Muting() : outer_(std::exchange(innermost_muting, this)) {}

Muting::~Muting() {
  innermost_muting = outer_;
}

const Muting* Muting::current() {
  return innermost_muting;
}

bool is_muted(const Finding& finding) {
  return innermost_muting != nullptr && finding.kind != FindingKind::kGap &&
         innermost_muting->mutes(finding);
}

}  // namespace foothill::runtime
