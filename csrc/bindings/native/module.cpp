// foothill._C: what Python needs beyond torch.ops and torch.accelerator.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/Generator.h>
#include <torch/csrc/utils/pybind.h>

#include "api/initialize.h"
#include "bindings/native/compiled_code.h"
#include "bindings/native/distributed.h"
#include "bindings/native/dry.h"
#include "bindings/native/findings.h"
#include "bindings/native/memory.h"
#include "bindings/native/memory_use.h"
#include "bindings/native/observer.h"
#include "bindings/native/plain_call.h"
#include "bindings/native/rules.h"
#include "bindings/native/streams.h"
#include "bindings/native/tracing.h"
#include "kernels/common/isa.h"
#include "kernels/common/paths.h"
#include "runtime/device/device.h"
#include "runtime/device/generator.h"
#include "runtime/errors.h"
#include "runtime/machine.h"
#include "runtime/memory/layout.h"
#include "runtime/memory/prepack.h"
#include "runtime/memory/sharing.h"

namespace py = pybind11;

namespace foothill::bindings {
namespace {

void bind_machine(py::module_& m) {
  m.def("chip_name", [] { return runtime::settings().chip.name; });
  m.def("soc_version", [] { return runtime::settings().chip.soc_version; });
  m.def("device_memory", [] { return runtime::settings().memory; });
  m.def("supports_bfloat16", [] { return runtime::supports(chips::kBFloat16); });
  m.def("switch_chip", runtime::switch_chip);

  m.def("jit_compile", [] { return runtime::options().jit_compile.load(); });
  m.def("set_jit_compile", runtime::set_jit_compile);
  m.def("set_allow_internal_format", runtime::set_allow_internal_format);
  m.def("mm_bmm_nd", [] { return runtime::options().mm_bmm_nd.load(); });
  m.def("set_mm_bmm_nd", [](bool enabled) { runtime::options().mm_bmm_nd = enabled; });

  m.def("available_isas", kernels::available_isas);
  m.def("current_isa", kernels::current_isa);
  m.def("cap_isa", kernels::cap_isa);
  m.def("disable_path",
        [](const std::string& name) { kernels::override_paths({.disabled = name}); });
  m.def("start_path_log", [](const std::string& disabled) {
    kernels::override_paths({.disabled = disabled, .logs = true});
  });
  m.def("stop_path_log", [] { return kernels::override_paths({}).taken; });
}

void bind_devices(py::module_& m) {
  m.def("device_count", [] { return int{runtime::device_count()}; });
  m.def("devices_in_use", runtime::devices_in_use);
  m.def("current_device", [] { return int{runtime::current_device()}; });
  m.def("default_generator", [](c10::DeviceIndex device) {
    return py::reinterpret_steal<py::object>(THPGenerator_Wrap(runtime::default_generator(device)));
  });
  m.def("prepack_stats", [] {
    const runtime::PrepackStats stats = runtime::prepack_stats();
    return std::tuple(stats.bytes, stats.packs, stats.checksums);
  });
}

// Each takes a tensor over the whole storage.
void bind_storages(py::module_& m) {
  m.def("unpadded_bytes",
        [](const at::Tensor& bytes) { return runtime::layout_of(bytes).plain_bytes(); });
  m.def("use_shared_memory", [](const at::Tensor& bytes, const at::Tensor& host) {
    runtime::use_shared_memory(bytes, host);
  });
}

}  // namespace
}  // namespace foothill::bindings

PYBIND11_MODULE(_C, m) {
  // It runs a backward, and PyTorch forbids that under the interpreter lock.
  m.def("initialize", foothill::initialize, py::call_guard<py::gil_scoped_release>());
  m.def("error_trailer", foothill::runtime::error_trailer);
  m.def("error_reason", foothill::runtime::error_reason);
  m.def("warn_once", foothill::runtime::warn_once);
  foothill::bindings::bind_machine(m);
  foothill::bindings::bind_devices(m);
  foothill::bindings::bind_memory(m);
  foothill::bindings::bind_memory_use(m);
  foothill::bindings::bind_storages(m);
  foothill::bindings::bind_findings(m);
  foothill::bindings::bind_rules(m);
  foothill::bindings::bind_observer(m);
  foothill::bindings::bind_streams(m);
  foothill::bindings::bind_tracing(m);
  foothill::bindings::bind_compiled_code(m);
  foothill::bindings::bind_plain_call(m);
  foothill::bindings::bind_distributed(m);
  foothill::bindings::bind_dry_run(m);
}
