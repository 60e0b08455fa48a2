#pragma once

namespace foothill {

// Gives PyTorch the `npu` device, as the FOOTHILL_* variables describe it. Later calls do nothing.
// Throws std::invalid_argument if a variable is malformed.
void initialize();

}  // namespace foothill
