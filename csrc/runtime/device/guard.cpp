#include "runtime/device/guard.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>
#include <atomic>

#include "chips/environment.h"
#include "chips/settings.h"
#include "runtime/device/device.h"
#include "runtime/device/start.h"
#include "runtime/errors.h"
#include "runtime/report/host_sync.h"
#include "runtime/streams/capture.h"
#include "runtime/streams/event.h"
#include "runtime/streams/stream.h"
#include "runtime/torch_versions.h"

namespace foothill::runtime {
namespace {

// As on the card, streams come round-robin from a pool, or with priority from a second one.
template <StreamKind kKind>
c10::Stream next_pool_stream(c10::Device device, bool has_priority) {
  constexpr int kPool = 32;
  static std::array<std::array<std::atomic<c10::StreamId>, 2>, chips::kMaxDevices> handed_out{};
  start_device("Stream");
  const c10::DeviceIndex index = resolve_device(device.index());
  const int in_use = chips::variable("STREAMS_PER_DEVICE") == "8" ? 8 : kPool;
  const c10::StreamId number = handed_out.at(index)[has_priority ? 1 : 0]++ % in_use;
  return make_stream(index, kKind, (has_priority ? kPool : 0) + 1 + number);
}

streams::Event& event_at(void* event) {
  return *static_cast<streams::Event*>(event);
}

class DeviceGuard final : public c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kNpu; }
  c10::DeviceIndex deviceCount() const noexcept override {
    try {
      return device_count();
    } catch (const std::exception&) {
      return 0;
    }
  }
  c10::DeviceCapability getDeviceCapability(c10::Device /*device*/) const override { return {}; }

  c10::Device getDevice() const override { return {kNpu, current_device()}; }
  void setDevice(c10::Device device) const override {
    start_device("set_device");
    set_current_device(resolve_device(device.index()));
  }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) set_current_device(device.index());
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    set_current_device(resolve_device(device.index()));
    return before;
  }
  void synchronizeDevice(c10::DeviceIndex index) const override {
    start_device("synchronize");
    streams::synchronize_device(resolve_device(index), "synchronize");
    kAsksToWait.record("synchronize");
  }

  c10::Stream getStream(c10::Device device) const override {
    return current_stream(resolve_device(device.index()));
  }
  c10::Stream getDefaultStream(c10::Device device) const override {
    return make_stream(resolve_device(device.index()), StreamKind::kProgram, 0);
  }
  c10::Stream getNewStream(c10::Device device, int priority) const override {
    return next_pool_stream<StreamKind::kProgram>(device, priority < 0);
  }
  // Futures ask from other threads, and must not change which streams the program gets.
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool high_priority) const override {
    return next_pool_stream<StreamKind::kCallback>(device, high_priority);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream before = getStream(stream.device());
    set_current_stream(stream);
    return before;
  }
  bool queryStream(const c10::Stream& stream) const override { return streams::query(stream); }
  void synchronizeStream(const c10::Stream& stream) const override {
    streams::synchronize(stream, "Stream.synchronize");
    kAsksToWait.record("Stream.synchronize");
  }
#if FOOTHILL_TORCH_HAS_GRAPHS
  bool isStreamCapturing(const c10::Stream& stream) const override {
    return streams::is_capturing(stream);
  }
#endif
  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override {
    streams::record_stream(data, stream);
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex first_recorded_on,
              c10::EventFlag /*flag*/) const override {
    if (first_recorded_on != -1 && first_recorded_on != stream.device_index()) {
      fail("Event.record", kPtaParam,
           c10::str("Event device ", int{first_recorded_on},
                    " does not match recording stream's device ", int{stream.device_index()}, "."));
    }
    if (*event == nullptr) *event = new streams::Event;
    event_at(*event).record(stream);
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<streams::Event*>(event);
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex /*index*/) const override {
    return event_at(start).milliseconds_until(event_at(end));
  }
  void block(void* event, const c10::Stream& stream) const override {
    event_at(event).wait(stream);
  }
  bool queryEvent(void* event) const override { return event_at(event).query(); }
  void synchronizeEvent(void* event) const override {
    event_at(event).synchronize();
    kAsksToWait.record("Event.synchronize");
  }
};

}  // namespace

void register_device_guard() {
  c10::impl::registerDeviceGuard(kNpu, new DeviceGuard);
}

}  // namespace foothill::runtime
