#include "runtime/backend.h"

#include <ATen/detail/PrivateUse1HooksInterface.h>

#include "chips/rules/formats.h"
#include "runtime/device/device.h"
#include "runtime/device/generator.h"
#include "runtime/device/guard.h"
#include "runtime/errors.h"
#include "runtime/fork.h"
#include "runtime/memory/allocators.h"
#include "runtime/memory/memory.h"
#include "runtime/memory/pinned.h"
#include "runtime/memory/storage.h"
#include "runtime/rules.h"
#include "runtime/streams/graph.h"

namespace foothill::runtime {
namespace {

class Hooks final : public at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return device_count() > 0; }
  bool hasPrimaryContext(c10::DeviceIndex /*device*/) const override { return devices_in_use(); }
  c10::DeviceIndex deviceCount() const override { return device_count(); }
  c10::DeviceIndex getCurrentDevice() const override { return current_device(); }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex device) const override {
    return default_generator(device);
  }
  at::Generator getNewGenerator(c10::DeviceIndex device) const override {
    return new_generator(device);
  }

  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }
  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }

  c10::Device getDeviceFromPtr(void* data) const override {
    return {kNpu, memory::owner(data).value_or(current_device())};
  }

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
    const auto* own = dynamic_cast<const NpuStorage*>(storage.unsafeGetStorageImpl());
    if (own != nullptr && chips::is_private(own->layout.format) &&
        own->layout.bytes == own->nbytes()) {
      apply_rule("resize_", chips::rules::kResizeOfPrivateStorage,
                 std::string(chips::name_of(own->layout.format)));
    }
    resize_storage(storage, bytes);
  }
};

}  // namespace

void register_backend() {
  c10::register_privateuse1_backend("npu");
  register_device_guard();
  register_allocators();
  register_pinned_allocator();
  register_storage();
  streams::register_accelerator_graph();
  end_openmp_threads_at_fork();
  at::RegisterPrivateUse1HooksInterface(new Hooks);
}

}  // namespace foothill::runtime
