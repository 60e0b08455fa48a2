// Finds the Python source line behind each finding, and counts it in the journal.
//
// No Python code runs here: torch.compile would try to compile it, a debugger would step into it,
// and a signal handler could raise in the middle of an operator.
#include "bindings/native/findings.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <string>
#include <vector>

#include "runtime/report/findings.h"
#include "runtime/report/journal.h"
#include "runtime/report/muting.h"

namespace py = pybind11;

namespace foothill::bindings {
namespace {

using runtime::journal::SourceLine;
using Folders = std::vector<std::string>;

// Guarded by the interpreter lock.
struct KnownFolders {
  Folders framework;  // PyTorch and Foothill.
  Folders standard;   // Python's own, which may hold site-packages.
};

KnownFolders& known_folders() {
  static auto* const folders = new KnownFolders;
  return *folders;
}

enum class Author { kUser, kLibrary, kPlumbing };

Author author_of(std::string_view file) {
  const auto is_in = [&](const Folders& folders) {
    return std::ranges::any_of(folders, [&](const auto& each) { return file.starts_with(each); });
  };
  const auto has = [&](std::string_view part) { return file.find(part) != std::string_view::npos; };
  if (is_in(known_folders().framework) || has("/torchinductor_")) return Author::kPlumbing;
  if (has("/site-packages/") || has("/dist-packages/")) return Author::kLibrary;
  // Names such as <frozen runpy> and <eval_with_key>, but not `python -c` or `python -`.
  const bool generated = file.starts_with('<') && file != "<string>" && file != "<stdin>";
  return generated || is_in(known_folders().standard) ? Author::kPlumbing : Author::kUser;
}

template <class Object>
py::object steal(Object* object) {
  return py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(object));
}

Origin walk_stack(SourceLine library = {}) {
  py::object held = steal(PyThreadState_GetFrame(PyThreadState_Get()));
  while (held) {
    auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    const py::object code = steal(PyFrame_GetCode(frame));
    const py::object name =
        steal(PyUnicode_EncodeFSDefault(reinterpret_cast<PyCodeObject*>(code.ptr())->co_filename));
    const std::string_view file = name ? PyBytes_AsString(name.ptr()) : "<unknown>";
    const Author author = author_of(file);
    if (author == Author::kUser) {
      return {.user = {std::string(file), PyFrame_GetLineNumber(frame)}, .library = library};
    }
    if (author == Author::kLibrary && library.file.empty()) {
      library = {std::string(file), PyFrame_GetLineNumber(frame)};
    }
    held = steal(PyFrame_GetBack(frame));
  }
  return {.user = {}, .library = library};
}

// Without a line of the user's, the whole program is an installed package.
Origin with_user(const Origin& origin) {
  return origin.user.file.empty() ? Origin{.user = origin.library, .library = {}} : origin;
}

constinit thread_local const Diversion* thread_diversion = nullptr;

// Dynamo tries each call on fake tensors, and leaves one that is not implemented to eager mode. If
// the gap is in more than tracing, the program meets it there.
bool dynamo_is_probing() {
  py::object held = steal(PyThreadState_GetFrame(PyThreadState_Get()));
  while (held) {
    auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    const py::object code = steal(PyFrame_GetCode(frame));
    if (py::str("run_node").equal(py::object(code.attr("co_name"))) &&
        code.attr("co_filename").attr("endswith")("/torch/_dynamo/utils.py").cast<bool>()) {
      return true;
    }
    held = steal(PyFrame_GetBack(frame));
  }
  return false;
}

void count_in_journal(const runtime::Finding& finding) {
  if (runtime::is_muted(finding)) return;
  Origin origin;
  // A thread that Python does not know has no frames, and the lock's holder may be waiting for it.
  if (Py_IsInitialized() != 0 && PyGILState_GetThisThreadState() != nullptr) {
    const py::gil_scoped_acquire lock;
    const py::error_scope keeps_pending_exception;
    if (finding.kind == runtime::FindingKind::kGap && dynamo_is_probing()) return;
    origin = walk_stack();
  }
  if (thread_diversion != nullptr) return thread_diversion->sink(finding, origin);
  runtime::journal::count(finding, with_user(origin));
}

void keep_journal(const std::string& directory, Folders framework, Folders standard) {
  known_folders() = {std::move(framework), std::move(standard)};
  runtime::journal::keep_in(directory);
  runtime::finding_listener = directory.empty() ? nullptr : count_in_journal;
}

}  // namespace

Diversion::Diversion(std::function<void(const runtime::Finding&, const Origin&)> sink)
    : sink(std::move(sink)) {
  thread_diversion = this;
}

Diversion::~Diversion() {
  thread_diversion = nullptr;
}

void count_called_from_here(const runtime::Finding& finding, const Origin& inner) {
  runtime::journal::count(finding,
                          inner.user.file.empty() ? with_user(walk_stack(inner.library)) : inner);
}

void bind_findings(py::module_& m) {
  m.def("keep_journal", keep_journal);
  m.def("record_gap", runtime::record_gap);
  m.def("record_finding",
        [](uint8_t kind, std::string_view op, std::string_view detail, std::string_view fix) {
          if (kind > static_cast<uint8_t>(runtime::FindingKind::kHostSync)) {
            throw py::value_error("unknown kind of finding");
          }
          runtime::record_finding({static_cast<runtime::FindingKind>(kind), op, detail, fix});
        });
}

}  // namespace foothill::bindings
