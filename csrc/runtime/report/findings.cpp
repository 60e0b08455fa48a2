#include "runtime/report/findings.h"

namespace foothill::runtime {

std::atomic<FindingListener> finding_listener = nullptr;

}  // namespace foothill::runtime
