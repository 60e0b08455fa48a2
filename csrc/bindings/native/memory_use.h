#pragma once

#include <pybind11/pybind11.h>

namespace foothill::bindings {

void bind_memory_use(pybind11::module_& m);

}  // namespace foothill::bindings
