#include "runtime/device/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <pthread.h>

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "chips/settings.h"
#include "runtime/device/device.h"
#include "runtime/errors.h"

namespace foothill::runtime {
namespace {

class NpuGenerator final : public c10::GeneratorImpl {
 public:
  NpuGenerator(c10::DeviceIndex device, at::Generator cpu)
      : GeneratorImpl({kNpu, device}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)),
        cpu_(std::move(cpu)) {}

  const at::Generator& cpu() const { return cpu_; }

  void set_current_seed(uint64_t seed) override { Locked(cpu_)->set_current_seed(seed); }
  uint64_t current_seed() const override { return Locked(cpu_)->current_seed(); }
  uint64_t seed() override { return Locked(cpu_)->seed(); }
  void set_state(const c10::TensorImpl& state) override { Locked(cpu_)->set_state(state); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    return Locked(cpu_)->get_state();
  }

  // The Mersenne Twister cannot skip ahead. Pickling sets offset 0 and then the state.
  uint64_t get_offset() const override { return 0; }
  void set_offset(uint64_t offset) override {
    if (offset != 0) {
      not_implemented(
          c10::str("generator offsets (got ", offset, "): use get_state and set_state"));
    }
    set_current_seed(current_seed());
  }

 private:
  // Kernels lock the CPU generator, not this one.
  class Locked {
   public:
    explicit Locked(const at::Generator& cpu)
        : impl_(cpu.unsafeGetGeneratorImpl()), lock_(impl_->mutex_) {}
    c10::GeneratorImpl* operator->() const { return impl_; }

   private:
    c10::GeneratorImpl* impl_;
    std::scoped_lock<std::mutex> lock_;
  };

  NpuGenerator* clone_impl() const override {
    return new NpuGenerator(device().index(), at::Generator(Locked(cpu_)->clone()));
  }

  at::Generator cpu_;
};

at::Generator make_generator(c10::DeviceIndex device, uint64_t seed) {
  return at::make_generator<NpuGenerator>(device, at::detail::createCPUGenerator(seed));
}

}  // namespace

at::Generator new_generator(c10::DeviceIndex device) {
  return make_generator(resolve_device(device), c10::default_rng_seed_val);
}

// Seeding does not fix the device count, so all possible devices have one.
const at::Generator& default_generator(c10::DeviceIndex device) {
  static const auto* const generators = [] {
    static auto* const each = new std::vector<at::Generator>;
    for (c10::DeviceIndex index = 0; index < chips::kMaxDevices; ++index) {
      each->push_back(make_generator(index, c10::detail::getNonDeterministicRandom()));
    }
    // A kernel holds its generator's lock for as long as it runs, which is too long for fork() to
    // wait. The thread that ran it is not in the child.
    pthread_atfork(nullptr, nullptr, [] {
      for (const at::Generator& generator : *each) {
        std::construct_at(&generator.unsafeGetGeneratorImpl()->mutex_);
        std::construct_at(&cpu_generator_of(generator).unsafeGetGeneratorImpl()->mutex_);
      }
    });
    return each;
  }();
  return generators->at(device == -1 ? current_device() : device);
}

const at::Generator& cpu_generator_of(const at::Generator& generator) {
  return generator.get<NpuGenerator>()->cpu();
}

}  // namespace foothill::runtime
