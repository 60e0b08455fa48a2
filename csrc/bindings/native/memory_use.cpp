// Tells the journal what device memory is for. The Python stack says it when a block is allocated,
// and the hooks of foothill/report/labels.py may know better later.
#include "bindings/native/memory_use.h"

#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include <array>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "bindings/native/python_stack.h"
#include "runtime/memory/storage.h"
#include "runtime/report/journal.h"
#include "runtime/report/memory_use.h"

namespace py = pybind11;

namespace foothill::bindings {
namespace {

using runtime::Use;

// A function whose allocations have a known use. The innermost on the stack decides.
struct Purpose {
  const char* function;
  std::string_view end_of_file_name;
  Use use;
  const PyObject* interned = nullptr;
};

auto purposes = std::to_array<Purpose>({
    {"forward", "", Use::kActivations},
    {"recompute_fn", "/utils/checkpoint.py", Use::kActivations},
    {"_engine_run_backward", "", Use::kGradients},
    {"_init_group", "", Use::kOptimizerState},
    {"load_state_dict", "/optim/optimizer.py", Use::kOptimizerState},
    {"_apply", "/nn/modules/module.py", Use::kParameters},
    {"__deepcopy__", "/nn/parameter.py", Use::kParameters},
    {"set_module_tensor_to_device", "", Use::kParameters},  // Accelerate's.
    {"unshard", "/_flat_param.py", Use::kParameters},
    {"unshard", "/_fsdp_param_group.py", Use::kParameters},
    {"wait_for_unshard", "/_fsdp_param_group.py", Use::kParameters},
});

// These two need no interpreter lock.
bool text_ends_with(PyObject* text, std::string_view end) {
  Py_ssize_t at = PyUnicode_GET_LENGTH(text) - std::ssize(end);
  if (at < 0) return false;
  for (const char each : end) {
    if (PyUnicode_READ_CHAR(text, at) != static_cast<Py_UCS4>(each)) return false;
    ++at;
  }
  return true;
}

std::string in_python_escapes(PyObject* text) {
  std::string result;
  for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text); ++i) {
    const Py_UCS4 code = PyUnicode_READ_CHAR(text, i);
    std::array<char, 11> spelled{static_cast<char>(code)};
    if (code > '~' || code == '\\') std::snprintf(spelled.data(), spelled.size(), "\\U%08x", code);
    result += spelled.data();
  }
  return result;
}

Use find_use() {
  Use use = Use::kOther;
  const PyThreadState* thread = Py_IsInitialized() != 0 ? PyGILState_GetThisThreadState() : nullptr;
  if (thread == nullptr) return use;
  visit_python_stack(*thread, [&](PyCodeObject* code, int /*offset*/) {
    for (const Purpose& each : purposes) {
      if (code->co_name == each.interned &&
          text_ends_with(code->co_filename, each.end_of_file_name)) {
        use = each.use;
        return true;
      }
    }
    return false;
  });
  return use;
}

runtime::journal::SourceLine escaped_line_of(runtime::Site::Frame frame) {
  if (frame.code == nullptr) return {};
  auto* code = static_cast<PyCodeObject*>(const_cast<void*>(frame.code));
  return {in_python_escapes(code->co_filename), PyCode_Addr2Line(code, frame.offset)};
}

void label_memory(const std::vector<at::Tensor>& tensors, uint8_t use) {
  if (use >= runtime::kUses) throw py::value_error("unknown use of memory");
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.is_privateuseone() || !tensor.has_storage()) continue;
    const c10::DataPtr& data = runtime::pointer_of(tensor.storage());
    if (data.get() == nullptr) continue;
    runtime::journal::note_memory(data.device().index(), false, [&](runtime::MemoryUse& memory) {
      memory.relabel(data.get(), static_cast<Use>(use));
    });
  }
}

}  // namespace

void bind_memory_use(py::module_& m) {
  for (Purpose& each : purposes) each.interned = PyUnicode_InternFromString(each.function);
  runtime::journal::line_of_frame = escaped_line_of;
  m.def("find_uses_of_memory", [](bool on) { runtime::use_finder = on ? find_use : nullptr; });
  m.def("label_memory", label_memory);
}

}  // namespace foothill::bindings
