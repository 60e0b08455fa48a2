#include "runtime/device/observer.h"

namespace foothill::runtime {

std::atomic<Observer*> observer = nullptr;

}  // namespace foothill::runtime
