#include "runtime/device/device.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>
#include <atomic>
#include <chrono>
#include <utility>

#include "chips/environment.h"
#include "chips/settings.h"
#include "runtime/device/start.h"
#include "runtime/errors.h"
#include "runtime/report/host_sync.h"

namespace foothill::runtime {
namespace {

constexpr int kUndecided = -1;
std::atomic<int> fixed_device_count = kUndecided;

thread_local c10::DeviceIndex this_thread_device = 0;
thread_local std::array<c10::StreamId, chips::kMaxDevices> this_thread_streams{};

c10::Stream make_stream(c10::DeviceIndex index, c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, {kNpu, index}, id);
}

// As on the card, streams come round-robin from a pool. Id 0 is the default stream.
c10::StreamId next_pool_stream(c10::DeviceIndex index) {
  static std::array<std::atomic<c10::StreamId>, chips::kMaxDevices> handed_out{};
  return 1 + handed_out.at(index)++ % (chips::variable("STREAMS_PER_DEVICE") == "8" ? 8 : 32);
}

// Operators finish before they return. So a stream is only a name, nothing ever waits, and an event
// is the time at which it was recorded.
class DeviceGuard final : public c10::impl::DeviceGuardImplInterface {
  using Clock = std::chrono::steady_clock;

  c10::DeviceType type() const override { return kNpu; }
  c10::DeviceIndex deviceCount() const noexcept override {
    try {
      return device_count();
    } catch (const std::exception&) {
      return 0;
    }
  }
  c10::DeviceCapability getDeviceCapability(c10::Device /*device*/) const override { return {}; }

  c10::Device getDevice() const override { return {kNpu, this_thread_device}; }
  void setDevice(c10::Device device) const override {
    start_device("set_device");
    this_thread_device = resolve_device(device.index());
  }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) this_thread_device = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    return {kNpu, std::exchange(this_thread_device, resolve_device(device.index()))};
  }
  void synchronizeDevice(c10::DeviceIndex index) const override {
    start_device("synchronize");
    resolve_device(index);
    kAsksToWait.record("synchronize");
  }

  c10::Stream getStream(c10::Device device) const override {
    const c10::DeviceIndex index = resolve_device(device.index());
    return make_stream(index, this_thread_streams.at(index));
  }
  c10::Stream getDefaultStream(c10::Device device) const override {
    return make_stream(resolve_device(device.index()), 0);
  }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    start_device("Stream");
    const c10::DeviceIndex index = resolve_device(device.index());
    return make_stream(index, next_pool_stream(index));
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*high_priority*/) const override {
    return getNewStream(device, 0);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::DeviceIndex index = resolve_device(stream.device_index());
    return make_stream(index, std::exchange(this_thread_streams.at(index), stream.id()));
  }
  bool queryStream(const c10::Stream& /*stream*/) const override { return true; }
  void synchronizeStream(const c10::Stream& /*stream*/) const override {
    kAsksToWait.record("Stream.synchronize");
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex first_recorded_on,
              c10::EventFlag /*flag*/) const override {
    if (first_recorded_on != -1 && first_recorded_on != stream.device_index()) {
      fail("Event.record", kPtaParam,
           c10::str("the event belongs to npu:", int{first_recorded_on}, " but the stream to ",
                    stream.device()));
    }
    if (*event == nullptr) *event = new Clock::time_point;
    *static_cast<Clock::time_point*>(*event) = Clock::now();
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<Clock::time_point*>(event);
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex /*index*/) const override {
    const auto elapsed =
        *static_cast<Clock::time_point*>(end) - *static_cast<Clock::time_point*>(start);
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* /*event*/) const override { return true; }
  void synchronizeEvent(void* /*event*/) const override { kAsksToWait.record("Event.synchronize"); }
};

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

void register_device_guard() {
  c10::impl::registerDeviceGuard(kNpu, new DeviceGuard);
}

}  // namespace foothill::runtime
