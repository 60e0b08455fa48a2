// The virtual devices, and which device and streams each thread is using.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include <algorithm>
#include <optional>

namespace foothill::runtime {

inline constexpr c10::DeviceType kNpu = c10::DeviceType::PrivateUse1;

// Follows ASCEND_RT_VISIBLE_DEVICES until a device is first used, and is fixed from then on.
c10::DeviceIndex device_count();
bool devices_in_use();

// Each thread has its own current device.
c10::DeviceIndex current_device();
void set_current_device(c10::DeviceIndex index);

// What a stream is for. Each kind has a range of ids, and the default stream's is 0.
enum class StreamKind : uint8_t {
  kProgram,
  kCallback,    // A future's.
  kHccl,        // A communicator's.
  kCompletion,  // Where the future of a communicator's work takes its event.
  kBranch,      // Replays what a graph captured on a side stream, whose id is its number.
};
inline constexpr c10::StreamId kStreamsOfAKind = 1024;

inline c10::Stream make_stream(c10::DeviceIndex index, StreamKind kind, c10::StreamId number) {
  return c10::Stream(c10::Stream::UNSAFE, {kNpu, index},
                     static_cast<c10::StreamId>(kind) * kStreamsOfAKind + number);
}

inline StreamKind kind_of(c10::Stream stream) {
  return std::min(static_cast<StreamKind>(stream.id() / kStreamsOfAKind), StreamKind::kBranch);
}

// The device must exist.
c10::Stream current_stream(c10::DeviceIndex index);
void set_current_stream(c10::Stream stream);

// The index itself, or the current device's for -1. Fails if there is no such device.
c10::DeviceIndex resolve_device(c10::DeviceIndex index);

inline c10::Device resolve_device(const std::optional<c10::Device>& device) {
  return {kNpu, resolve_device(device ? device->index() : c10::DeviceIndex{-1})};
}

}  // namespace foothill::runtime
