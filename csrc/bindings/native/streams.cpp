// Graphs, external events and the race detector.
#include "bindings/native/streams.h"

#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "runtime/memory/pinned.h"
#include "runtime/memory/storage.h"
#include "runtime/races/detector.h"
#include "runtime/races/host_watch.h"
#include "runtime/streams/event.h"
#include "runtime/streams/graph.h"
#include "runtime/streams/stream.h"
#include "runtime/streams/sync_debug.h"

namespace py = pybind11;

namespace foothill::bindings {
namespace {

namespace races = runtime::races;
namespace streams = runtime::streams;

// Any of these may run kernels, or wait for a thread that does.
using Unlocked = py::call_guard<py::gil_scoped_release>;

void bind_graphs(py::module_& m) {
  using streams::Graph;
  py::class_<Graph>(m, "Graph")
      .def(py::init<>())
      .def("capture_begin",
           [](Graph& self, std::optional<c10::MempoolId_t> pool, std::string_view mode) {
             self.capture_begin(pool.value_or(c10::MempoolId_t()),
                                streams::parse_capture_mode(mode));
           })
      .def("capture_end", &Graph::capture_end)
      .def("replay", &Graph::replay, Unlocked())
      .def("reset", &Graph::reset)
      .def("pool", &Graph::pool)
      .def("writes", &Graph::writes)
      .def("debug_dump", [](const Graph& self, const std::string& path) {
        HANDLE_TH_ERRORS
        self.debug_dump(path);
        END_HANDLE_TH_ERRORS_PYBIND
      });
  m.def("new_pool_handle", streams::new_pool_handle);
  m.def("is_capturing", streams::is_capturing);
  m.def("weak_alias", streams::weak_alias);
  m.def("make_unreadable", [](const c10::Storage& storage, std::string why) {
    storage.unsafeGetStorageImpl()->release_data_and_set_meta_custom_data_ptr_error_msg_(
        std::move(why));
  });

  const py::class_<streams::TaskGroup, std::shared_ptr<streams::TaskGroup>> handle(m, "TaskGroup");
  m.def("begin_task_group", streams::begin_task_group);
  m.def("end_task_group", streams::end_task_group);
  m.def("begin_task_update", streams::begin_task_update, py::arg("stream"),
        py::arg("handle").none(false));
  m.def("end_task_update", streams::end_task_update);
  m.def("abandon_task_update", [](c10::Stream stream) { streams::set_recording(stream, nullptr); });

  using streams::ExternalEvent;
  py::class_<ExternalEvent>(m, "ExternalEvent")
      .def(py::init<>())
      .def("record", &ExternalEvent::record, Unlocked())
      .def("wait", &ExternalEvent::wait, Unlocked())
      .def("query", &ExternalEvent::query)
      .def("synchronize", &ExternalEvent::synchronize, Unlocked());
}

// Strides count bytes, as NumPy's do.
void note_array_access(std::string_view op, uintptr_t address, const std::vector<int64_t>& sizes,
                       const std::vector<int64_t>& strides, int64_t item_bytes, bool writes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): NumPy gives the address as a number.
  const void* block = runtime::pinned_block_of(reinterpret_cast<const void*>(address));
  if (block == nullptr || std::ranges::count(sizes, 0) != 0) return;
  races::note_host_access(runtime::lasting_name(op),
                          {reinterpret_cast<uintptr_t>(block), nullptr,
                           races::Region::strided(address, sizes, strides, 1, item_bytes), !writes,
                           writes, /*pinned=*/true});
}

void bind_races(py::module_& m) {
  m.def("detect_races", races::set_detecting);
  m.def("remembered_accesses", races::remembered);
  m.def("erase_stream", [](const at::Tensor& tensor, c10::Stream stream) {
    streams::erase_stream(runtime::pointer_of(tensor.storage()), stream);
  });
  m.def("is_watching_host", races::is_watching_host);
  m.def("is_watched", [](const at::Tensor& tensor) {
    return races::detecting() && tensor.is_cpu() && races::use_of(tensor, true, false);
  });
  m.def("note_array_access", note_array_access);
  m.def("note_tensor_read", [](std::string_view op, const at::Tensor& tensor) {
    if (!tensor.is_cpu()) return;
    if (const auto use = races::use_of(tensor, /*reads=*/true, /*writes=*/false)) {
      races::note_host_access(runtime::lasting_name(op), *use);
    }
  });
}

}  // namespace

void bind_streams(py::module_& m) {
  bind_graphs(m);
  bind_races(m);
  m.def("sync_debug_mode", [] { return static_cast<int>(streams::sync_debug_mode.load()); });
  m.def("set_sync_debug_mode",
        [](int mode) { streams::sync_debug_mode = static_cast<streams::SyncDebugMode>(mode); });
}

}  // namespace foothill::bindings
