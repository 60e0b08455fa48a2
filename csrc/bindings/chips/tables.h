// The rule tables as plain Python data, from which the docs are generated.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "chips/capabilities.h"
#include "chips/operators.h"

namespace foothill::bindings {

inline void bind_tables(pybind11::module_& m) {
  namespace py = pybind11;
  using namespace chips;

  m.def("device_capabilities", [] {
    py::list rows;
    for (const Capability& row :
         {kBFloat16, kInfNan, kSaturationOnRequest, kAclopKernels, kJitByDefault,
          kInternalFormatsByDefault, kExactGelu, kTrueFloat32, kDocumentedDtypes}) {
      rows.append(py::make_tuple(row.what, family_names(row.families), row.basis.source));
    }
    return rows;
  });
  m.def("card_operators", [] {
    py::list rows;
    for (const auto& [kernels, operators] : card_kernels()) {
      for (const std::string_view name : words_of(operators)) {
        rows.append(py::make_tuple(name, kernels.aclop, kernels.aclnn,
                                   dtype_names(rules_for(name, "").documented)));
      }
    }
    return rows;
  });
}

}  // namespace foothill::bindings
