// The virtual devices, with their streams and events.
#pragma once

#include <c10/core/Device.h>

#include <optional>

namespace foothill::runtime {

inline constexpr c10::DeviceType kNpu = c10::DeviceType::PrivateUse1;

// Follows ASCEND_RT_VISIBLE_DEVICES until a device is first used, and is fixed from then on.
c10::DeviceIndex device_count();
bool devices_in_use();

// Each thread has its own current device.
c10::DeviceIndex current_device();

// The index itself, or the current device's for -1. Fails if there is no such device.
c10::DeviceIndex resolve_device(c10::DeviceIndex index);

inline c10::Device resolve_device(const std::optional<c10::Device>& device) {
  return {kNpu, resolve_device(device ? device->index() : c10::DeviceIndex{-1})};
}

void register_device_guard();

}  // namespace foothill::runtime
