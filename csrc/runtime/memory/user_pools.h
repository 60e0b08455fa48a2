// torch.npu.MemPool: a private pool like a graph's, which a thread chooses and not a capture.
#pragma once

#include "runtime/memory/memory.h"

namespace foothill::runtime::memory {

// From now on this thread's allocations on the device come from the pool, which must stay alive, or
// for null from the device's cache. A capture's pool comes first.
void allocate_in_thread_from(c10::DeviceIndex device, const PoolUse* pool);

int users_of(const PoolUse& pool);

}  // namespace foothill::runtime::memory
