#include "runtime/device/device.h"

#include <array>
#include <atomic>

#include "chips/settings.h"
#include "runtime/errors.h"

namespace foothill::runtime {
namespace {

constexpr int kUndecided = -1;
std::atomic<int> fixed_device_count = kUndecided;

thread_local c10::DeviceIndex this_thread_device = 0;
thread_local std::array<c10::StreamId, chips::kMaxDevices> this_thread_streams{};

}  // namespace

c10::DeviceIndex device_count() {
  const int fixed = fixed_device_count;
  return static_cast<c10::DeviceIndex>(fixed == kUndecided ? chips::visible_devices() : fixed);
}

bool devices_in_use() {
  return fixed_device_count != kUndecided;
}

c10::DeviceIndex current_device() {
  return this_thread_device;
}

void set_current_device(c10::DeviceIndex index) {
  this_thread_device = index;
}

c10::Stream current_stream(c10::DeviceIndex index) {
  return c10::Stream(c10::Stream::UNSAFE, {kNpu, index}, this_thread_streams.at(index));
}

void set_current_stream(c10::Stream stream) {
  this_thread_streams.at(stream.device_index()) = stream.id();
}

c10::DeviceIndex resolve_device(c10::DeviceIndex index) {
  if (!devices_in_use()) fixed_device_count = chips::visible_devices();
  if (index == -1) index = this_thread_device;
  if (index < 0 || index >= fixed_device_count) {
    fail("npu", kPtaValue,
         c10::str("Invalid device id ", int{index}, ": the number of visible devices is ",
                  fixed_device_count.load(), " (FOOTHILL_DEVICES sets it)"));
  }
  return index;
}

}  // namespace foothill::runtime
