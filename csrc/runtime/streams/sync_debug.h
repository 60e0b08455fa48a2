// torch.npu.set_sync_debug_mode: a warning or an error whenever the host waits for a stream.
#pragma once

#include <atomic>
#include <string_view>

namespace foothill::runtime::streams {

enum class SyncDebugMode { kOff, kWarn, kError };

extern std::atomic<SyncDebugMode> sync_debug_mode;

void note_sync(std::string_view op);

}  // namespace foothill::runtime::streams
