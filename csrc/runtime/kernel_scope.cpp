#include "runtime/kernel_scope.h"

namespace foothill::runtime {

constinit thread_local const KernelScope* KernelScope::current_ = nullptr;

}  // namespace foothill::runtime
