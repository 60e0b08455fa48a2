#pragma once

#include <pybind11/pybind11.h>
#include <torch/csrc/Exceptions.h>

#include <algorithm>

#include "runtime/machine.h"
#include "runtime/rules.h"

namespace foothill::bindings {

// The switches and flags behind the chip rules.
inline void bind_rules(pybind11::module_& m) {
  m.def("apply_rule", [](std::string_view name, std::string_view op, const std::string& got) {
    HANDLE_TH_ERRORS
    for (const auto& table : chips::rule_tables()) {
      const auto rule = std::ranges::find(table, name, &chips::Rule::name);
      if (rule != table.end()) return runtime::apply_rule(op, *rule, got);
    }
    throw pybind11::key_error(std::string(name));
    END_HANDLE_TH_ERRORS_PYBIND
  });
  m.def("saturates", runtime::saturates);
  m.def("overflow_flag", runtime::overflow_flag);
  m.def("take_overflow_flag", runtime::take_overflow_flag);
  m.def("uses_compatible_impl", runtime::uses_compatible_impl);
  m.def("use_compatible_impl", runtime::use_compatible_impl);
  m.def("set_keep_float32", [](bool keep) { runtime::options().keep_float32 = keep; });
}

}  // namespace foothill::bindings
