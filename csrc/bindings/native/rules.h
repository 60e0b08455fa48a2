#pragma once

#include <pybind11/pybind11.h>

#include "runtime/machine.h"

namespace foothill::bindings {

// The switches and flags behind the chip rules.
inline void bind_rules(pybind11::module_& m) {
  m.def("saturates", runtime::saturates);
  m.def("overflow_flag", runtime::overflow_flag);
  m.def("take_overflow_flag", runtime::take_overflow_flag);
  m.def("uses_compatible_impl", runtime::uses_compatible_impl);
  m.def("use_compatible_impl", runtime::use_compatible_impl);
  m.def("set_keep_float32", [](bool keep) { runtime::options().keep_float32 = keep; });
}

}  // namespace foothill::bindings
