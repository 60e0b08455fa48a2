#include "runtime/device/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <pthread.h>

#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "chips/rules/graphs.h"
#include "chips/settings.h"
#include "runtime/device/device.h"
#include "runtime/errors.h"
#include "runtime/kernel_scope.h"
#include "runtime/rules.h"
#include "runtime/streams/capture.h"
#include "runtime/streams/stream.h"

namespace foothill::runtime {
namespace {

bool generator_is_captured(c10::DeviceIndex device) {
  return !KernelScope::active() && streams::is_capturing(current_stream(device));
}

void refuse_in_capture(c10::DeviceIndex device, std::string_view attempt) {
  if (generator_is_captured(device)) apply_rule(attempt, chips::rules::kGeneratorInCapture);
}

class NpuGenerator final : public c10::GeneratorImpl {
 public:
  NpuGenerator(c10::DeviceIndex device, at::Generator cpu)
      : GeneratorImpl({kNpu, device}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)),
        cpu_(std::move(cpu)) {}

  const at::Generator& cpu() const { return cpu_; }

  void set_current_seed(uint64_t seed) override {
    if (!is_captured()) return Locked(cpu_)->set_current_seed(seed);
    if (seed == current_seed()) return;
    apply_rule("manual_seed", chips::rules::kNewSeedInCapture);
    keep_task([cpu = cpu_, seed] { Locked(cpu)->set_current_seed(seed); });
  }
  uint64_t current_seed() const override { return Locked(cpu_)->current_seed(); }
  uint64_t seed() override {
    refuse_in_capture(device().index(), "Generator.seed");
    return Locked(cpu_)->seed();
  }

  // Activation checkpointing takes a state and later returns to it. In a graph both must happen at
  // each replay, so a state that was taken during a capture ends in the number of a slot.
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    State state = Locked(cpu_)->get_state();
    if (!is_captured()) return state;
    const auto slot = std::make_shared<State>(state);
    keep_task([cpu = cpu_, slot] { *slot = Locked(cpu)->get_state(); });
    std::erase_if(slots_, [](const auto& each) { return each.second.expired(); });
    slots_[++last_slot_] = slot;
    const at::Tensor marked = at::empty({state->numel() + kSlotBytes}, at::kByte);
    std::memcpy(marked.mutable_data_ptr(), state->data(), state->numel());
    std::memcpy(marked.mutable_data_ptr<uint8_t>() + state->numel(), &last_slot_, kSlotBytes);
    return marked.getIntrusivePtr();
  }
  void set_state(const c10::TensorImpl& given) override {
    static const int64_t plain_bytes = Locked(cpu_)->get_state()->numel();
    const bool marked = given.numel() == plain_bytes + kSlotBytes;
    if (!marked && !is_captured()) return Locked(cpu_)->set_state(given);
    at::detail::check_rng_state(given);
    const at::Tensor plain = at::empty({marked ? plain_bytes : given.numel()}, at::kByte);
    std::memcpy(plain.mutable_data_ptr(), given.data(), plain.numel());
    if (!is_captured()) return Locked(cpu_)->set_state(*plain.unsafeGetTensorImpl());
    int64_t number = 0;
    if (marked)
      std::memcpy(&number, static_cast<const char*>(given.data()) + plain_bytes, kSlotBytes);
    std::shared_ptr<State> slot = slots_[number].lock();
    if (!slot) slot = std::make_shared<State>(plain.getIntrusivePtr());
    keep_task([cpu = cpu_, slot] { Locked(cpu)->set_state(**slot); });
  }

  // The Mersenne Twister cannot skip ahead. Pickling sets offset 0 and then the state.
  uint64_t get_offset() const override {
    refuse_in_capture(device().index(), "Generator.get_offset");
    return 0;
  }
  void set_offset(uint64_t offset) override {
    refuse_in_capture(device().index(), "Generator.set_offset");
    if (offset != 0) {
      not_implemented(
          c10::str("generator offsets (got ", offset, "): use get_state and set_state"));
    }
    set_current_seed(current_seed());
  }

 private:
  using State = c10::intrusive_ptr<c10::TensorImpl>;
  static constexpr int64_t kSlotBytes = sizeof(int64_t);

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

  bool is_captured() const { return generator_is_captured(device().index()); }

  template <class Body>
  void keep_task(const Body& body) const {
    streams::submit(current_stream(device().index()), "rng_state", [body](const streams::Turn&) {
      body();
      return true;
    });
  }

  NpuGenerator* clone_impl() const override {
    refuse_in_capture(device().index(), "Generator.clone_state");
    return new NpuGenerator(device().index(), at::Generator(Locked(cpu_)->clone()));
  }

  at::Generator cpu_;
  mutable std::map<int64_t, std::weak_ptr<State>> slots_;
  mutable int64_t last_slot_ = 0;
};

at::Generator make_generator(c10::DeviceIndex device, uint64_t seed) {
  return at::make_generator<NpuGenerator>(device, at::detail::createCPUGenerator(seed));
}

}  // namespace

at::Generator new_generator(c10::DeviceIndex device) {
  refuse_in_capture(resolve_device(device), "Generator");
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
