#include "runtime/memory/allocators.h"

#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/device/device.h"
#include "runtime/device/start.h"
#include "runtime/machine.h"
#include "runtime/memory/memory.h"
#include "runtime/memory/prepack.h"
#include "runtime/streams/stream.h"

namespace foothill::runtime {
namespace {

constexpr c10::DeviceIndex kNoDevice = -1;
thread_local c10::DeviceIndex scratch_device = kNoDevice;

void release_block(void* data) {
  memory::release(data);
}

class NpuAllocator final : public c10::DeviceAllocator {
 public:
  c10::DeviceIndex device = kNoDevice;  // Then it serves the current one.

  c10::DataPtr allocate(size_t bytes) override {
    start_device("npu");
    const c10::DeviceIndex index = resolve_device(device);
    void* data = bytes == 0 ? nullptr : memory::allocate(index, bytes);
    return {data, data, release_block, {kNpu, index}};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release_block; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {
    for (c10::DeviceIndex index = 0; devices_in_use() && index < device_count(); ++index) {
      streams::synchronize_device(index, "empty_cache");
    }
    drop_all_prepacked();
    memory::empty_cache();
  }
  void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
    streams::record_stream(data, stream);
  }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    return memory::stats(resolve_device(index));
  }
  void resetAccumulatedStats(c10::DeviceIndex index) override {
    memory::reset_accumulated_stats(resolve_device(index));
  }
  void resetPeakStats(c10::DeviceIndex index) override {
    memory::reset_peak_stats(resolve_device(index));
  }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    const size_t free = memory::free_bytes(resolve_device(index));
    const size_t reserved = getDeviceStats(index).reserved_bytes[0].current;
    return {free, std::min<size_t>(free + reserved, settings().memory)};
  }
};

// Stands in front of PyTorch's CPU allocator, and is that allocator outside a ScratchScope.
class CpuAllocator final : public c10::Allocator {
 public:
  static inline c10::Allocator* stock = nullptr;

  c10::DataPtr allocate(size_t bytes) override {
    if (scratch_device == kNoDevice || bytes == 0) return stock->allocate(bytes);
    void* data = memory::allocate_scratch(scratch_device, bytes);
    return {data, data, release_block, c10::DeviceType::CPU};
  }
  // oneDNN frees by address alone, at any time, so the address must tell whose block it is.
  c10::DeleterFnPtr raw_deleter() const override {
    return [](void* data) {
      if (!memory::release(data)) stock->raw_deallocate(data);
    };
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

c10::Allocator* device_allocator(c10::DeviceIndex device) {
  static auto* const allocators = [] {
    auto* each = new std::array<NpuAllocator, chips::kMaxDevices>;
    for (size_t i = 0; i < each->size(); ++i) each->at(i).device = static_cast<c10::DeviceIndex>(i);
    return each;
  }();
  return &allocators->at(device);
}

ScratchScope::ScratchScope(c10::DeviceIndex device) : outer_(scratch_device) {
  start_device("npu");
  scratch_device = device;
}

ScratchScope::~ScratchScope() {
  scratch_device = outer_;
}

bool claim_for_device(c10::DataPtr& data, c10::DeviceIndex device) {
  if (data.get_deleter() != release_block || !memory::claim_scratch(device, data.get())) {
    return false;
  }
  data.unsafe_set_device({kNpu, device});
  return true;
}

bool is_allocation(const c10::DataPtr& data) {
  return data.get_deleter() == release_block;
}

void register_allocators() {
  c10::SetAllocator(kNpu, new NpuAllocator);
  CpuAllocator::stock = c10::GetCPUAllocator();
  c10::SetCPUAllocator(new CpuAllocator);
}

}  // namespace foothill::runtime
