// Lets tests observe launches from Python.
#include "bindings/native/observer.h"

#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include <vector>

#include "runtime/device/observer.h"

namespace py = pybind11;

namespace foothill::bindings {
namespace {

// Its target has before(name, stream, reads, writes) and after().
class PythonObserver final : public runtime::Observer {
 public:
  py::object target;  // Guarded by the interpreter lock.

  void before(const runtime::Launch& launch) override {
    const py::gil_scoped_acquire lock;
    if (target.is_none()) return;
    target.attr("before")(launch.name, launch.stream.id(),
                          std::vector<at::Tensor>(launch.reads.begin(), launch.reads.end()),
                          std::vector<at::Tensor>(launch.writes.begin(), launch.writes.end()));
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): only if the lock cannot be taken at all.
  void after(const runtime::Launch& /*launch*/) noexcept override {
    const py::gil_scoped_acquire lock;
    if (target.is_none()) return;
    const py::error_scope keeps_pending_exception;
    PyObject* result = PyObject_CallMethod(target.ptr(), "after", nullptr);
    if (result == nullptr) PyErr_WriteUnraisable(target.ptr());
    Py_XDECREF(result);
  }
};

}  // namespace

void bind_observer(py::module_& m) {
  m.def("observe_launches", [](const py::object& target) {
    static auto* const observer = new PythonObserver;
    observer->target = target;
    runtime::observer = target.is_none() ? nullptr : observer;
  });
}

}  // namespace foothill::bindings
