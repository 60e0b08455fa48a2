#pragma once

#include <pybind11/pybind11.h>

#include <functional>

#include "runtime/report/journal.h"

namespace foothill::bindings {

using runtime::journal::Origin;

// While one lives, its thread's findings go to `sink` and not to the journal.
class Diversion {
 public:
  explicit Diversion(std::function<void(const runtime::Finding&, const Origin&)> sink);
  ~Diversion();
  Diversion(const Diversion&) = delete;
  Diversion& operator=(const Diversion&) = delete;

  const std::function<void(const runtime::Finding&, const Origin&)> sink;
};

// Counts a diverted finding, as if the current Python frame had called the code that met it.
void count_called_from_here(const runtime::Finding& finding, const Origin& inner);

void bind_findings(pybind11::module_& m);

}  // namespace foothill::bindings
