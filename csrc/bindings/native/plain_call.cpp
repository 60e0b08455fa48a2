// A quick way from Python into an operator, for arguments that plainly have their types.
//
// PyTorch's binding makes and hashes a string for every argument that a call leaves out, which for
// attention takes longer than a short decoding step. It still gets every call that is not plain, so
// conversions, overrides and error messages all remain its own.
#include "bindings/native/plain_call.h"

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/autograd/python_variable.h>

#include <algorithm>
#include <bitset>
#include <optional>
#include <string>
#include <utility>

namespace py = pybind11;

namespace foothill::bindings {
namespace {

using c10::IValue;
using c10::TypeKind;

bool is_integer(const c10::Type& type) {
  return type.kind() == TypeKind::IntType || type.kind() == TypeKind::SymIntType;
}

// Formats and Ascend's dtypes are enumerations, which derive from int.
std::optional<int64_t> read_integer(PyObject* object) {
  if (!PyLong_Check(object) || PyBool_Check(object)) return std::nullopt;
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow == 0 ? std::optional(value) : std::nullopt;
}

bool read_integers(PyObject* object, IValue& to) {
  if (!PyList_CheckExact(object) && !PyTuple_CheckExact(object)) return false;
  c10::List<int64_t> values;
  for (const py::handle item : py::handle(object)) {
    const auto value = read_integer(item.ptr());
    if (!value) return false;
    values.push_back(*value);
  }
  to = values;
  return true;
}

// Returns whether the object is plain for its type.
bool read(PyObject* object, const c10::Type& type, IValue& to) {
  const TypeKind kind = type.kind();
  if (kind == TypeKind::OptionalType) {
    to = IValue();
    return object == Py_None || read(object, *type.containedType(0), to);
  }
  if (kind == TypeKind::ListType)
    return is_integer(*type.containedType(0)) && read_integers(object, to);
  if (kind == TypeKind::TensorType && THPVariable_CheckExact(object)) {
    to = THPVariable_Unpack(object);
  } else if (kind == TypeKind::FloatType && PyFloat_CheckExact(object)) {
    to = PyFloat_AsDouble(object);
  } else if (kind == TypeKind::BoolType && PyBool_Check(object)) {
    to = object == Py_True;
  } else if (kind == TypeKind::StringType && PyUnicode_CheckExact(object) &&
             PyUnicode_IS_ASCII(object)) {
    to = py::cast<std::string>(object);
  } else if ((kind == TypeKind::IntType || kind == TypeKind::ScalarTypeType) &&
             THPDtype_Check(object)) {
    to = reinterpret_cast<THPDtype*>(object)->scalar_type;
  } else if (const auto integer = is_integer(type) ? read_integer(object) : std::nullopt) {
    to = *integer;
  } else {
    return false;
  }
  return true;
}

class PlainCall {
 public:
  PlainCall(const c10::OperatorHandle& op, py::function general)
      : op_(op), general_(std::move(general)) {
    for (const c10::Argument& argument : op_.schema().arguments()) {
      if (!argument.kwarg_only()) ++most_positional_;
      if (!argument.default_value()) required_.set(defaults_.size());
      places_[py::str(argument.name())] = defaults_.size();
      defaults_.push_back(argument.default_value().value_or(IValue()));
    }
  }

  static bool suits(const c10::FunctionSchema& schema) {
    return schema.arguments().size() <= Flags().size() && !schema.returns().empty() &&
           std::ranges::all_of(schema.returns(), [](const c10::Argument& result) {
             return result.type()->kind() == TypeKind::TensorType;
           });
  }

  py::object operator()(const py::args& args, const py::kwargs& kwargs) const {
    c10::Stack stack = defaults_;
    if (at::impl::torch_function_mode_enabled() || !read_all(args, kwargs, stack)) {
      return general_(*args, **kwargs);
    }
    {
      const py::gil_scoped_release unlocked;
      op_.callBoxed(stack);
    }
    if (stack.size() == 1) return py::cast(stack[0].toTensor());
    py::tuple results(stack.size());
    for (size_t i = 0; i < stack.size(); ++i) results[i] = stack[i].toTensor();
    return results;
  }

 private:
  using Flags = std::bitset<64>;

  bool read_all(const py::args& args, const py::kwargs& kwargs, c10::Stack& stack) const {
    if (args.size() > most_positional_) return false;
    Flags given;
    const auto put = [&](size_t place, py::handle value) {
      if (given[place]) return false;
      given.set(place);
      return read(value.ptr(), *op_.schema().arguments()[place].real_type(), stack[place]);
    };
    for (size_t place = 0; place < args.size(); ++place) {
      if (!put(place, args[place])) return false;
    }
    for (const auto [name, value] : kwargs) {
      PyObject* place = PyDict_GetItem(places_.ptr(), name.ptr());
      if (place == nullptr || !put(PyLong_AsSize_t(place), value)) return false;
    }
    return (required_ & ~given).none();
  }

  c10::OperatorHandle op_;
  py::function general_;
  py::dict places_;
  c10::Stack defaults_;
  Flags required_;
  size_t most_positional_ = 0;
};

}  // namespace

void bind_plain_call(py::module_& m) {
  m.def("plain_call", [](const std::string& name, const py::function& general) -> py::function {
    const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), "");
    if (!PlainCall::suits(op.schema())) return general;
    return py::cpp_function(PlainCall(op, general),
                            py::name(name.substr(name.rfind(':') + 1).c_str()));
  });
}

}  // namespace foothill::bindings
