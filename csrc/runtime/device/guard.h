// The devices, streams and events in the shape that PyTorch asks for.
#pragma once

namespace foothill::runtime {

void register_device_guard();

}  // namespace foothill::runtime
