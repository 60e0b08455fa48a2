#include "runtime/streams/stream.h"

#include "chips/rules/graphs.h"
#include "runtime/device/device.h"
#include "runtime/errors.h"
#include "runtime/memory/allocators.h"
#include "runtime/memory/memory.h"
#include "runtime/rules.h"
#include "runtime/streams/capture.h"
#include "runtime/streams/sync_debug.h"

namespace foothill::runtime::streams {

bool is_diverted(c10::Stream stream) {
  return any_diverted() && (is_held(stream) || recording_of(stream) != nullptr);
}

void submit(c10::Stream stream, const char* name, Task task) {
  const races::Actor actor{name, current_site()};
  if (const auto recording = recording_of(stream)) {
    recording->add_work(stream, {actor, std::move(task)});
    return;
  }
  if (is_held(stream) || !task({stream, actor})) append(stream, actor, std::move(task));
  advance();
}

std::atomic<SyncDebugMode> sync_debug_mode = SyncDebugMode::kOff;

void note_sync(std::string_view op) {
  constexpr const char* kText = "called a synchronizing NPU operation";
  const SyncDebugMode mode = sync_debug_mode;
  if (mode == SyncDebugMode::kError) fail(op, kPtaAcl, kText);
  if (mode == SyncDebugMode::kWarn) {
    TORCH_WARN(op, ": ", kText);
  }
}

void synchronize(c10::Stream stream, std::string_view op) {
  note_sync(op);
  if (is_capturing(stream)) apply_rule(op, chips::rules::kSyncInCapture);
  if (any_diverted()) advance_until(op, [&] { return !is_held(stream); });
  races::host_waits(stream);
}

void synchronize_device(c10::DeviceIndex device, std::string_view op) {
  if (any_capturing_on(device)) apply_rule(op, chips::rules::kSyncInCapture);
  if (any_diverted()) advance_until(op, [&] { return !any_held_on(device); });
  races::host_waits_for_device(device);
}

bool query(c10::Stream stream) {
  if (is_capturing(stream)) apply_rule("Stream.query", chips::rules::kSyncInCapture);
  if (is_held(stream)) return false;
  races::host_waits(stream);
  return true;
}

void record_stream(const c10::DataPtr& data, c10::Stream stream) {
  if (!is_allocation(data) || data.get() == nullptr) return;
  if (memory::graph_pools_exist) memory::hold_back(data.get());
  races::set_marked(data.get(), stream, true);
}

// As on the card, it does nothing unless the block's own stream is current.
void erase_stream(const c10::DataPtr& data, c10::Stream stream) {
  const auto origin = memory::origin(data.get());
  if (origin && origin->stream == current_stream(origin->stream.device_index())) {
    races::set_marked(data.get(), stream, false);
  }
}

}  // namespace foothill::runtime::streams
