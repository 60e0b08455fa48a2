// Device memory (memory.h) in the shapes that PyTorch asks for.
#pragma once

#include <c10/core/Allocator.h>

namespace foothill::runtime {

// Bound to one device, so that a storage grows where it lives.
c10::Allocator* device_allocator(c10::DeviceIndex device);

// While one lives, this thread's CPU tensors are scratch from the device's cache. A CPU kernel's
// result then joins the device without a copy, and large ones cost no page faults.
class ScratchScope {
 public:
  explicit ScratchScope(c10::DeviceIndex device);
  ~ScratchScope();
  ScratchScope(const ScratchScope&) = delete;
  ScratchScope& operator=(const ScratchScope&) = delete;

 private:
  c10::DeviceIndex outer_;
};

// Turns scratch into device memory. False, with `data` unchanged, if it is any other memory.
bool claim_for_device(c10::DataPtr& data, c10::DeviceIndex device);

// Whether `data` owns a whole block of device memory.
bool is_allocation(const c10::DataPtr& data);

void register_allocators();

}  // namespace foothill::runtime
