// foothill._chips: settings and chip tables. It needs no PyTorch, so the command line starts fast.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <vector>

#include "bindings/chips/tables.h"
#include "chips/settings.h"
#include "kernels/common/isa.h"

namespace py = pybind11;

PYBIND11_MODULE(_chips, m) {
  using foothill::chips::Chip;
  using foothill::chips::Settings;
  namespace chips = foothill::chips;

  py::class_<Chip>(m, "Chip")
      .def_readonly("name", &Chip::name)
      .def_readonly("soc_version", &Chip::soc_version)
      .def_readonly("memory", &Chip::memory)
      .def_property_readonly("family",
                             [](const Chip& chip) { return chips::family_names(chip.family); });

  py::class_<Settings>(m, "Settings")
      .def_readonly("chip", &Settings::chip)
      .def_readonly("memory", &Settings::memory)
      .def_readonly("lenient", &Settings::lenient)
      .def_readonly("isa", &Settings::isa);

  m.def("known_chips",
        [] { return std::vector<Chip>(chips::known_chips().begin(), chips::known_chips().end()); });
  m.def("find_chip", chips::find_chip);
  m.def("names_a_family", chips::names_a_family);
  m.def("visible_devices", chips::visible_devices);
  m.def("read_settings", [] {
    Settings settings = chips::read_settings();
    foothill::kernels::check_isa(settings.isa);
    return settings;
  });

  foothill::bindings::bind_tables(m);

  m.attr("built_for_torch") = FOOTHILL_TORCH_VERSION;
  m.attr("built_for_xpu") = FOOTHILL_TORCH_HAS_XPU != 0;
  m.attr("highway_version") = FOOTHILL_HIGHWAY_VERSION;
}
