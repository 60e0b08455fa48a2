#pragma once

namespace foothill::runtime {

// Makes PyTorch's spare device type the `npu`. Call it once.
void register_backend();

}  // namespace foothill::runtime
