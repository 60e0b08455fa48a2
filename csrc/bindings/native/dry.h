#pragma once

#include <torch/csrc/utils/pybind.h>

#include "dispatch/dry/placeholders.h"
#include "dispatch/dry/values.h"
#include "runtime/kernel_scope.h"

namespace foothill::bindings {

inline void bind_dry_run(pybind11::module_& m) {
  namespace dry = dispatch::dry;
  m.attr("DRY_SMALL_BYTES") = dry::kSmallBytes;
  m.def("is_known", dry::is_known);
  m.def("note_placeholder", dry::note_placeholder);
  m.def(
      "make_unknown",
      [](const at::Tensor& tensor) {
        const runtime::KernelScope not_the_programs;
        dry::fill_with_placeholders(tensor);
        dry::Write(tensor).finish(/*known=*/false);
      },
      pybind11::call_guard<pybind11::gil_scoped_release>());
}

}  // namespace foothill::bindings
