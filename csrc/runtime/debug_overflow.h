// Each device's second overflow flag. It is set with the one of machine.h, and cleared on its own.
#pragma once

namespace foothill::runtime {

bool debug_overflow_flag(int device);
void clear_debug_overflow_flag(int device);

}  // namespace foothill::runtime
