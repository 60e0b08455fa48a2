// Finds the Python source line behind each finding, and counts it in the journal.
//
// No Python code runs here: torch.compile would try to compile it, a debugger would step into it,
// and a signal handler could raise in the middle of an operator.
#include "bindings/native/findings.h"

#include <c10/util/flat_hash_map.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "bindings/native/python_stack.h"
#include "runtime/races/detector.h"
#include "runtime/report/expectation.h"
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
  Folders own;        // Installed copies of the user's packages.
  Folders waiting;  // The framework's higher parts, such as optimizers, which choose when to wait.
};

KnownFolders& known_folders() {
  static auto* const folders = new KnownFolders;
  return *folders;
}

enum class Author { kUser, kLibrary, kPlumbing };

bool is_in(std::string_view file, const Folders& folders) {
  return std::ranges::any_of(folders, [&](const auto& each) { return file.starts_with(each); });
}

Author author_of(std::string_view file) {
  const auto has = [&](std::string_view part) { return file.find(part) != std::string_view::npos; };
  if (is_in(file, known_folders().framework) || has("/torchinductor_")) return Author::kPlumbing;
  if (is_in(file, known_folders().own)) return Author::kUser;
  if (has("/site-packages/") || has("/dist-packages/")) return Author::kLibrary;
  // Names such as <frozen runpy> and <eval_with_key>, but not `python -c` or `python -`.
  const bool generated = file.starts_with('<') && file != "<string>" && file != "<stdin>";
  return generated || is_in(file, known_folders().standard) ? Author::kPlumbing : Author::kUser;
}

template <class Object>
py::object steal(Object* object) {
  return py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(object));
}

std::string file_of(const PyCodeObject& code) {
  const py::object name = steal(PyUnicode_EncodeFSDefault(code.co_filename));
  return name ? PyBytes_AsString(name.ptr()) : "<unknown>";
}

// Sites point at code, so what has been seen is kept alive. Past a limit that only a program which
// compiles code at every step reaches, new code counts as plumbing.
[[gnu::noinline]] Author author_of(PyCodeObject* code) {
  constexpr size_t kMostCode = 1 << 16;
  using Authors = ska::flat_hash_map<const PyCodeObject*, Author>;
  thread_local Authors seen_here;
  if (const auto seen = seen_here.find(code); seen != seen_here.end()) return seen->second;

  const py::gil_scoped_acquire lock;
  const py::error_scope keeps_pending_exception;
  static auto* const kept = new Authors;
  if (kept->count(code) == 0) {
    if (kept->size() == kMostCode) return Author::kPlumbing;
    Py_INCREF(code);
    kept->emplace(code, author_of(file_of(*code)));
  }
  return seen_here[code] = kept->at(code);
}

// A thread that Python does not know has no frames, and the lock's holder may be waiting for it.
PyThreadState* python_thread() {
  return Py_IsInitialized() != 0 ? PyGILState_GetThisThreadState() : nullptr;
}

runtime::Site find_site() {
  runtime::Site site;
  const PyThreadState* thread = python_thread();
  if (thread == nullptr) return site;
  // Recent code, each with its author in the low bits. It is a few cache lines, unlike a hash map.
  constinit thread_local std::array<uintptr_t, 64> recent_here{};
  uintptr_t* const recent = recent_here.data();
  visit_python_stack(*thread, [&](PyCodeObject* code, int offset) {
    const auto address = reinterpret_cast<uintptr_t>(code);
    uintptr_t& entry = recent[address * 0x9E3779B97F4A7C15 >> 58];
    if ((entry & ~uintptr_t{3}) != address)
      entry = address | static_cast<uintptr_t>(author_of(code));
    const auto author = static_cast<Author>(entry & 3);
    if (author == Author::kUser) site.user = {code, offset};
    if (author == Author::kLibrary && site.library.code == nullptr) site.library = {code, offset};
    return author == Author::kUser;
  });
  // Without a line of the user's, the whole program is an installed package.
  return site.user.code != nullptr ? site : runtime::Site{site.library, {}};
}

SourceLine line_of(runtime::Site::Frame frame) {
  if (frame.code == nullptr) return {};
  auto* code = static_cast<PyCodeObject*>(const_cast<void*>(frame.code));
  return {file_of(*code), PyCode_Addr2Line(code, frame.offset)};
}

Origin walk_stack(runtime::FindingKind kind, SourceLine library = {}) {
  Origin origin{.user = {}, .library = std::move(library)};
  visit_python_stack(*PyThreadState_Get(), [&](PyCodeObject* code, int offset) {
    const std::string file = file_of(*code);
    const bool waits =
        kind == runtime::FindingKind::kHostSync && is_in(file, known_folders().waiting);
    const Author author = waits ? Author::kLibrary : author_of(file);
    if (author == Author::kUser) origin.user = line_of({code, offset});
    if (author == Author::kLibrary && origin.library.file.empty())
      origin.library = line_of({code, offset});
    return author == Author::kUser;
  });
  return origin;
}

// Without a line of the user's, the whole program is an installed package.
Origin with_user(const Origin& origin) {
  return origin.user.file.empty() ? Origin{origin.library, {}, origin.other} : origin;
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
  if (python_thread() != nullptr) {
    const py::gil_scoped_acquire lock;
    const py::error_scope keeps_pending_exception;
    if (finding.kind == runtime::FindingKind::kGap && dynamo_is_probing()) return;
    origin = finding.site != nullptr
                 ? Origin{line_of(finding.site->user), line_of(finding.site->library)}
                 : walk_stack(finding.kind);
    if (finding.other != nullptr) origin.other = line_of(finding.other->user);
  }
  if (thread_diversion != nullptr) return thread_diversion->sink(finding, origin);
  runtime::journal::count(finding, with_user(origin));
}

void keep_journal(const std::string& directory, Folders framework, Folders standard, Folders own,
                  Folders waiting, bool detects_races) {
  known_folders() = {std::move(framework), std::move(standard), std::move(own), std::move(waiting)};
  runtime::journal::keep_in(directory);
  runtime::finding_listener = directory.empty() ? nullptr : count_in_journal;
  runtime::site_finder = directory.empty() ? nullptr : find_site;
  runtime::races::set_detecting(!directory.empty() && detects_races);
}

// Pairs of exception classes, and a compiled pattern's `search`. Guarded by the interpreter lock.
py::list& expected_errors() {
  static auto* const errors = new py::list;
  return *errors;
}

bool is_expected(chips::Rule::Error error, const std::string& message) {
  if (python_thread() == nullptr) return false;
  const py::gil_scoped_acquire lock;
  const py::error_scope keeps_pending_exception;
  PyObject* type = PyExc_RuntimeError;
  if (error == chips::Rule::kType) type = PyExc_TypeError;
  if (error == chips::Rule::kValue) type = PyExc_ValueError;
  if (error == chips::Rule::kIndex) type = PyExc_IndexError;
  if (error == chips::Rule::kNotImplemented) type = PyExc_NotImplementedError;
  const py::list errors = expected_errors();
  return std::any_of(errors.begin(), errors.end(), [&](const py::handle pair) {
    const py::object classes = pair[py::int_(0)];
    return PyErr_GivenExceptionMatches(type, classes.ptr()) != 0 &&
           !pair[py::int_(1)](message).is_none();
  });
}

void expect_errors(const py::list& errors) {
  expected_errors() = errors;
  runtime::test_expects = errors.empty() ? nullptr : is_expected;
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
  runtime::journal::count(finding, inner.user.file.empty()
                                       ? with_user(walk_stack(finding.kind, inner.library))
                                       : inner);
}

void bind_findings(py::module_& m) {
  m.def("keep_journal", keep_journal);
  m.def("set_test", runtime::journal::set_test);
  m.def("expect_errors", expect_errors);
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
