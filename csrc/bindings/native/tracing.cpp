// The chip's rules for calls on fake tensors, and their silence while a compiler traces.
#include "bindings/native/tracing.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/jit/python/pybind_utils.h>

#include <string>

#include "dispatch/fake_tensors.h"
#include "dispatch/launch.h"
#include "dispatch/result_strides.h"
#include "runtime/kernel_scope.h"
#include "runtime/report/muting.h"

namespace py = pybind11;

namespace foothill::bindings {
namespace {

class MutingEverything final : public runtime::Muting {
  bool mutes(const runtime::Finding& /*finding*/) const override { return true; }
  bool mutes_warnings() const override { return true; }
};

c10::OperatorHandle find_operator(const std::string& name, const std::string& overload) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload.c_str());
}

// Substitutions change only dtypes, memory formats and strings.
py::dict substituted(const c10::FunctionSchema& schema, const c10::Stack& given,
                     const c10::Stack& used) {
  py::dict changes;
  for (size_t i = 0; i < used.size(); ++i) {
    const char* name = schema.arguments()[i].name().c_str();
    if (std::string_view(name) == "memory_format") {
      if (used[i] == given[i]) continue;
      changes[name] = used[i].isNone() ? py::none() : py::cast(used[i].toMemoryFormat());
      continue;
    }
    if (used[i].isString() && used[i] != given[i]) changes[name] = used[i].toStringRef();
    if (used[i].isInt() && used[i] != given[i]) changes[name] = used[i].toScalarType();
  }
  return changes;
}

// `kernel` takes the substituted arguments by name, and gives the results.
py::object rehearse_call(const dispatch::OperatorInfo& op, const py::tuple& args,
                         const py::dict& kwargs, const py::function& kernel) {
  const torch::jit::ToIValueAllowNumbersAsTensors numbers_as_tensors(true);
  const c10::Stack given =
      torch::jit::createStackForSchema(op.schema, py::reinterpret_borrow<py::args>(args),
                                       py::reinterpret_borrow<py::kwargs>(kwargs), std::nullopt);
  c10::Stack used = given;
  py::object result;
  c10::Stack tensors;
  const auto run = [&] {
    result = kernel(substituted(op.schema, given, used));
    const bool many = py::isinstance<py::tuple>(result) || py::isinstance<py::list>(result);
    for (const py::handle value : many ? py::tuple(result) : py::tuple(py::make_tuple(result))) {
      if (THPVariable_Check(value.ptr())) tensors.emplace_back(THPVariable_Unpack(value.ptr()));
    }
    return dispatch::Values(tensors);
  };
  if (runtime::Muting::current() == nullptr) {
    dispatch::rehearse(op, used, run);
    return result;
  }
  // A muted rule would only specialise the compiler's symbolic sizes.
  if (op.substitute) op.substitute(used);
  const runtime::KernelScope scope;
  run();
  return result;
}

// Lets only a refusal through. Any other error is of a step that needs values, or of bad input,
// which the operator's fake kernel will find too.
void until_values_are_needed(const py::function& steps) {
  const uint64_t refusals = runtime::refusals_thrown();
  try {
    steps();
  } catch (const py::error_already_set& error) {
    if (runtime::refusals_thrown() != refusals || !error.matches(PyExc_Exception)) throw;
  }
}

}  // namespace

void bind_tracing(py::module_& m) {
  using dispatch::Route;
  py::enum_<Route>(m, "Route")
      .value("REHEARSED", Route::kRehearsed)
      .value("STEPS", Route::kSteps)
      .value("COMPOSITE", Route::kComposite)
      .value("NO_RULES", Route::kNoRules);
  m.def("route_of", [](const std::string& name, const std::string& overload) {
    return dispatch::route_of(find_operator(name, overload));
  });
  m.def("rehearse", [](const std::string& name, const std::string& overload, const py::tuple& args,
                       const py::dict& kwargs, const py::function& kernel) {
    HANDLE_TH_ERRORS
    const c10::OperatorHandle op = find_operator(name, overload);
    return name.starts_with("aten::") && !name.starts_with("aten::empty")
               ? rehearse_call(dispatch::info_of(op), args, kwargs, kernel)
               : rehearse_call(dispatch::rules_of(op), args, kwargs, kernel);
    END_HANDLE_TH_ERRORS_PYBIND
  });
  m.def("result_is_contiguous",
        [](const std::string& name, const std::string& overload, size_t index) {
          return dispatch::result_is_contiguous(find_operator(name, overload).schema(), index);
        });
  m.def("is_inside_launch", runtime::KernelScope::active);
  m.def("as_inner_steps", [](const py::function& steps) {
    const runtime::KernelScope scope;
    return steps();
  });
  m.def("until_values_are_needed", until_values_are_needed);
  m.def("is_muting", [] { return runtime::Muting::current() != nullptr; });
  m.def("muted", [](const py::function& trace) {
    const MutingEverything muting;
    return trace();
  });
}

}  // namespace foothill::bindings
