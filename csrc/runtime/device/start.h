// Whether the device has been started, and by which process. A card cannot be started again in a
// child that was forked afterwards.
#pragma once

#include <string_view>

namespace foothill::runtime {

// Called wherever the real package starts the device on demand. In such a child it is a refusal.
void start_device(std::string_view caller);

// For tests: a forked child takes the device for its own.
void forget_fork();

}  // namespace foothill::runtime
