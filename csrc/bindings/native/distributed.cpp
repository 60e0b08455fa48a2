#include "bindings/native/distributed.h"

#include <pybind11/chrono.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include <atomic>
#include <optional>

#include "distributed/groups.h"
#include "distributed/process_group.h"
#include "distributed/sockets.h"
#include "distributed/waiting.h"

namespace py = pybind11;

namespace foothill::bindings {
namespace {

using distributed::ProcessGroupHccl;
using Options = ProcessGroupHccl::Options;
using Store = c10::intrusive_ptr<c10d::Store>;

c10::intrusive_ptr<c10d::Backend> connect(const Store& store, int rank, int size,
                                          std::chrono::milliseconds timeout) {
  const py::gil_scoped_acquire lock;
  return py::module_::import("foothill.distributed.transport")
      .attr("connect")(store, rank, size, timeout)
      .cast<c10::intrusive_ptr<c10d::Backend>>();
}

// A caller that holds the interpreter lock gives it up, since the work may need it to finish.
void wait_handling_signals(c10::function_ref<bool()> wait_briefly) {
  const bool in_python = Py_IsInitialized() != 0 && PyGILState_GetThisThreadState() != nullptr;
  std::optional<py::gil_scoped_release> unlocked;
  if (in_python && PyGILState_Check() != 0) unlocked.emplace();
  while (!wait_briefly()) {
    if (!in_python) continue;
    const py::gil_scoped_acquire lock;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  }
}

std::atomic<bool> futures_were_interrupted = false;

// An interrupted future fails like any other, but its waiter is owed the KeyboardInterrupt.
void prefer_pending_signal(std::exception_ptr error) {
  if (!futures_were_interrupted.exchange(false) || PyErr_CheckSignals() == 0) {
    std::rethrow_exception(std::move(error));
  }
}

// The classes derive from torch.distributed's, which must have been imported.
py::object define_process_group(const py::module_& scope) {
  py::class_<ProcessGroupHccl, c10d::Backend, c10::intrusive_ptr<ProcessGroupHccl>> group(
      scope, "ProcessGroupHCCL");

  const auto copy = [](const Options& options, const py::args& /*memo*/) {
    return c10::make_intrusive<Options>(options);
  };
  py::class_<Options, c10d::Backend::Options, c10::intrusive_ptr<Options>>(group, "Options")
      .def(py::init([](bool is_high_priority_stream) {
             auto options = c10::make_intrusive<Options>();
             options->is_high_priority_stream = is_high_priority_stream;
             return options;
           }),
           py::arg("is_high_priority_stream") = false)
      .def_readwrite("is_high_priority_stream", &Options::is_high_priority_stream)
      .def_readwrite("op_timeout", &Options::op_timeout)
      .def_readwrite("hccl_config", &Options::hccl_config)
      .def_readwrite("group_id", &Options::group_name)
      .def("__copy__", copy)
      .def("__deepcopy__", copy);

  group
      .def(py::init([](const Store& store, int rank, int size, const Options& options) {
             return ProcessGroupHccl::create(store, rank, size, options, connect);
           }),
           py::arg("store").none(false), py::arg("rank"), py::arg("size"), py::arg("options"))
      .def(py::init([](const Store& store, int rank, int size, std::chrono::milliseconds timeout) {
             Options options;
             options.timeout = timeout;
             return ProcessGroupHccl::create(store, rank, size, options, connect);
           }),
           py::arg("store").none(false), py::arg("rank"), py::arg("size"),
           py::arg("timeout") = kBackendDefaultTimeout)
      .def(
          "get_hccl_comm_name",
          [](const ProcessGroupHccl& self, int /*rank*/, bool /*init_comm*/) {
            return self.comm_name();
          },
          py::arg("rankid"), py::arg("init_comm") = true)
      .def_property_readonly("options", &ProcessGroupHccl::getBackendOptions)
      .def("_set_default_timeout", &ProcessGroupHccl::setTimeout, py::arg("timeout"))
      // new_group asks this of ranks that stay outside, which here have nothing to do.
      .def("perform_nocolor_split", [](const ProcessGroupHccl& /*self*/, const py::object&) {});
  return group;
}

}  // namespace

void bind_distributed(py::module_& m) {
  distributed::set_wait_loop(wait_handling_signals);
  py::register_exception_translator(prefer_pending_signal);
  const py::call_guard<py::gil_scoped_release> without_lock;
  m.def("define_process_group", define_process_group);
  m.def("synchronize_groups", distributed::synchronize, without_lock);
  m.def(
      "interrupt_futures",
      [] {
        futures_were_interrupted = true;
        distributed::interrupt_futures();
      },
      without_lock);
  m.def("listening_addresses", distributed::listening_addresses);
  m.def("keep_sockets_from_children", distributed::keep_from_children);
  m.def("finish_groups_at_exit", distributed::finish_at_exit, without_lock);
}

}  // namespace foothill::bindings
