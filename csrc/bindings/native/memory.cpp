// Limits, pools, snapshots and pinned memory's statistics. Dictionaries have PyTorch's keys.
#include "bindings/native/memory.h"

#include <ATen/core/CachingHostAllocator.h>
#include <pybind11/stl.h>

#include <string>
#include <unordered_set>
#include <vector>

#include "bindings/native/python_stack.h"
#include "runtime/device/device.h"
#include "runtime/memory/cache_config.h"
#include "runtime/memory/snapshot.h"
#include "runtime/memory/user_pools.h"

namespace py = pybind11;

namespace foothill::bindings {
namespace {

namespace memory = runtime::memory;
using namespace py::literals;

struct StackFrame {
  const std::u32string* file;
  const std::u32string* function;
  int line;
};
using Stack = std::vector<StackFrame>;

// A history names the same few files and functions again and again. The allocator's lock guards it.
const std::u32string* interned(PyObject* text) {
  static auto* const texts = new std::unordered_set<std::u32string>;
  std::u32string copy(PyUnicode_GET_LENGTH(text), 0);
  for (size_t i = 0; i < copy.size(); ++i) {
    const char32_t code = PyUnicode_READ_CHAR(text, static_cast<Py_ssize_t>(i));
    copy[i] = code >= 0xD800 && code < 0xE000 ? U'?' : code;  // A file name's undecodable byte.
  }
  return &*texts->insert(std::move(copy)).first;
}

memory::Context current_stack() {
  const PyThreadState* thread = Py_IsInitialized() != 0 ? PyGILState_GetThisThreadState() : nullptr;
  if (thread == nullptr) return nullptr;
  auto stack = std::make_shared<Stack>();
  visit_python_stack(*thread, [&](PyCodeObject* code, int offset) {
    stack->push_back(
        {interned(code->co_filename), interned(code->co_name), PyCode_Addr2Line(code, offset)});
    return false;
  });
  return stack;
}

py::list frames_of(const memory::Context& context) {
  py::list frames;
  if (context == nullptr) return frames;
  for (const StackFrame& frame : *static_cast<const Stack*>(context.get())) {
    frames.append(
        py::dict("filename"_a = *frame.file, "name"_a = *frame.function, "line"_a = frame.line));
  }
  return frames;
}

py::dict describe(const memory::Snapshot::Segment& segment) {
  constexpr std::array kStates{"active_allocated", "active_pending_free", "inactive"};
  py::list blocks;
  for (const memory::Snapshot::Block& block : segment.blocks) {
    blocks.append(py::dict("address"_a = block.address, "size"_a = block.size,
                           "requested_size"_a = block.requested,
                           "state"_a = kStates.at(static_cast<size_t>(block.state)),
                           "frames"_a = frames_of(block.context)));
  }
  return py::dict("device"_a = int{segment.stream.device_index()}, "address"_a = segment.address,
                  "is_expandable"_a = segment.expandable, "stream"_a = segment.stream.id(),
                  "segment_type"_a = segment.small ? "small" : "large",
                  "segment_pool_id"_a = segment.pool, "blocks"_a = blocks);
}

py::dict describe(const memory::Event& event) {
  constexpr std::array kActions{"alloc",        "free_requested", "segment_alloc",
                                "segment_free", "segment_map",    "segment_unmap",
                                "oom"};
  return py::dict("action"_a = kActions.at(static_cast<size_t>(event.action)),
                  "device"_a = int{event.stream.device_index()}, "addr"_a = event.address,
                  "size"_a = event.bytes, "stream"_a = event.stream.id(),
                  "time_us"_a = event.microseconds, "frames"_a = frames_of(event.context));
}

py::tuple take_snapshot() {
  const memory::Snapshot snapshot = memory::snapshot();
  py::list segments;
  py::list events;
  for (const auto& segment : snapshot.segments) segments.append(describe(segment));
  for (const auto& event : snapshot.events) events.append(describe(event));
  return py::make_tuple(segments, events);
}

py::dict describe(const c10::CachingAllocator::Stat& stat) {
  return py::dict("current"_a = stat.current, "peak"_a = stat.peak, "allocated"_a = stat.allocated,
                  "freed"_a = stat.freed);
}

at::HostAllocator& pinned_memory() {
  return *at::getHostAllocator(runtime::kNpu);
}

}  // namespace

void bind_memory(py::module_& m) {
  m.def("memory_fraction", memory::fraction);
  m.def("set_memory_fraction", memory::set_fraction);
  m.def("set_allocator_settings", memory::change_cache_config);

  py::class_<memory::PoolUse>(m, "PoolUse")
      .def(py::init<c10::MempoolId_t>())
      .def("users", memory::users_of);
  m.def("allocate_in_thread_from", memory::allocate_in_thread_from);

  m.def("memory_snapshot", take_snapshot);
  m.def("record_memory_history", [](size_t max_events, int context_level) {
    memory::record_history({.max_events = max_events,
                            .find_context = context_level >= 1 ? current_stack : nullptr,
                            .allocations_have_context = context_level >= 2,
                            .releases_have_context = context_level >= 3});
  });

  m.def("pinned_stats", [] {
    const at::HostStats stats = pinned_memory().get_stats();
    return py::make_tuple(describe(stats.allocations), describe(stats.allocated_bytes));
  });
  m.def("reset_peak_pinned_stats", [] { pinned_memory().reset_peak_stats(); });
  m.def("reset_accumulated_pinned_stats", [] { pinned_memory().reset_accumulated_stats(); });
}

}  // namespace foothill::bindings
