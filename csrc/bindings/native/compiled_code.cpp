// What compiled code needs while it runs: the findings of its rehearsal in place of its own, and a
// launch for each generated kernel. foothill/compile/checked_graph.py has the design.
#include "bindings/native/compiled_code.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "bindings/native/findings.h"
#include "dispatch/dry/kernels.h"
#include "dispatch/launch.h"
#include "runtime/device/device.h"
#include "runtime/kernel_scope.h"
#include "runtime/machine.h"
#include "runtime/memory/extents.h"
#include "runtime/memory/layout.h"
#include "runtime/report/muting.h"
#include "runtime/streams/stream.h"

namespace py = pybind11;

namespace foothill::bindings {
namespace {

using runtime::Finding;

// A compiler rewrites these operators, and leaves all others whole.
bool names_aten_operator(std::string_view name) {
  static const auto* const names = [] {
    auto* all = new std::set<std::string, std::less<>>;
    constexpr std::string_view kAten = "aten::";
    for (const c10::OperatorName& op : c10::Dispatcher::singleton().getAllOpNames()) {
      if (op.name.starts_with(kAten)) all->insert(op.name.substr(kAten.size()));
    }
    return all;
  }();
  return name.starts_with("aten::") || name.starts_with("prims::") || names->contains(name);
}

// False in the program's own code that a graph calls, such as the body of a custom operator.
bool graph_is_calling() {
  const py::gil_scoped_acquire lock;
  const py::error_scope keeps_pending_exception;
  for (auto frame =
           py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
       frame && !frame.is_none(); frame = frame.attr("f_back")) {
    const std::string module = py::str(frame.attr("f_globals").attr("get")("__name__", ""));
    // FX's generated code belongs to no module.
    if (module.empty() || module.starts_with("foothill.compile.") ||
        module.starts_with("torch._inductor.") || module == "torch._prims") {
      return true;
    }
    if (module.starts_with("torch._library.custom_ops")) return false;
    if (!module.starts_with("torch.") && module != "torch" && module != "contextlib") return false;
  }
  return true;
}

// The findings of a graph's forward or backward pass on fake tensors.
class Rehearsal {
 public:
  py::object record(const py::function& pass) {
    const Diversion diversion([this](const Finding& finding, const Origin& origin) {
      found_.push_back({finding.kind, std::string(finding.op), std::string(finding.detail),
                        std::string(finding.fix), finding.basis, origin});
    });
    return pass();
  }

  bool has_findings() const { return !found_.empty(); }

  void report() const {
    for (const Found& found : found_) count_called_from_here(found.finding(), found.origin);
  }

  // Reports them once more, and runs the pass's compiled code.
  py::object replay(const py::function& compiled, const py::tuple& args, bool complete) const {
    report();
    const MutingRepeats muting(*this, complete);
    return compiled(*args);
  }

 private:
  struct Found {
    runtime::FindingKind kind;
    std::string op, detail, fix;
    chips::Basis basis;
    Origin origin;

    Finding finding() const { return {kind, op, detail, fix, basis}; }
  };

  // A complete rehearsal has met all that ATen's rules have to say of the program. Other operators'
  // limits may depend on dynamic sizes, and a kernel's findings on values.
  class MutingRepeats final : public runtime::Muting {
   public:
    MutingRepeats(const Rehearsal& rehearsal, bool complete)
        : rehearsal_(rehearsal), complete_(complete) {}

    bool mutes(const Finding& finding) const override {
      const bool repeats = std::ranges::any_of(rehearsal_.found_, [&](const Found& found) {
        return found.kind == finding.kind && found.op == finding.op &&
               found.detail == finding.detail;
      });
      return (repeats || (covers_this_call() && names_aten_operator(finding.op))) &&
             graph_is_calling();
    }
    bool mutes_warnings() const override { return covers_this_call() && graph_is_calling(); }

   private:
    bool covers_this_call() const { return complete_ && !runtime::KernelScope::active(); }

    const Rehearsal& rehearsal_;
    bool complete_;
  };

  std::vector<Found> found_;
};

// The call again, with other tensors in the places of these. It holds none of them.
dispatch::Repeatable repeat_of(const py::handle& kernel, const py::args& args) {
  py::list others;
  for (const py::handle arg : args)
    others.append(THPVariable_Check(arg.ptr()) ? py::ellipsis() : arg);
  const auto destroy = [](py::tuple* call) {
    if (Py_IsInitialized() == 0) return;
    const py::gil_scoped_acquire lock;
    delete call;
  };
  const std::shared_ptr<py::tuple> call(new py::tuple(py::make_tuple(kernel, others)), destroy);
  return [call](at::TensorList tensors, at::TensorList /*writes*/) {
    const py::gil_scoped_acquire lock;
    py::list filled;
    const at::Tensor* next = tensors.begin();
    for (const py::handle arg : (*call)[1])
      filled.append(arg.is(py::ellipsis()) ? py::cast(*next++) : arg);
    (*call)[0](*filled);
  };
}

// `accesses` has a letter for each argument: w if the kernel may write it, and r if it only reads.
void launch_generated(const py::handle& kernel, std::string_view name, std::string_view accesses,
                      const py::args& args) {
  HANDLE_TH_ERRORS
  c10::SmallVector<at::Tensor, 8> reads;
  c10::SmallVector<at::Tensor, 8> writes;
  for (size_t i = 0; i < args.size(); ++i) {
    if (!THPVariable_Check(args[i].ptr())) continue;
    const at::Tensor& tensor = THPVariable_Unpack(args[i].ptr());
    reads.push_back(tensor);
    if (accesses.at(i) == 'w') writes.push_back(tensor);
  }
  const auto on_npu =
      std::ranges::find_if(reads, [](const auto& each) { return each.is_privateuseone(); });
  const c10::Stream stream = runtime::current_stream(
      on_npu != reads.end() ? on_npu->device().index() : runtime::current_device());
  if (!runtime::KernelScope::runs_steps() && runtime::streams::is_diverted(stream)) {
    dispatch::launch_later(
        stream, name, reads, writes,
        [repeat = repeat_of(kernel, args)](at::TensorList from, at::TensorList to) {
          dispatch::dry::run_generated(from, to, [&] { repeat(from, to); });
        });
  } else {
    dispatch::launch_on(stream, name, reads, writes, [&] {
      dispatch::dry::run_generated(reads, writes, [&] { kernel(*args); });
    });
  }
  END_HANDLE_TH_ERRORS_PYBIND
}

// Its start and size, which are 0 if the device cannot reach that address.
std::pair<uintptr_t, size_t> allocation_at(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is only compared.
  const auto* data = reinterpret_cast<const void*>(address);
  auto extent = runtime::device_extent_of(data);
  if (extent.empty()) extent = runtime::pinned_extent_of(data);
  return {reinterpret_cast<uintptr_t>(extent.data()), extent.size()};
}

bool meets_formats(const py::tuple& args) {
  if (runtime::options().jit_compile) return true;
  return runtime::private_formats_exist && std::any_of(args.begin(), args.end(), [](auto value) {
           return THPVariable_Check(value.ptr()) &&
                  runtime::has_private_format(THPVariable_Unpack(value.ptr()));
         });
}

// Fused operators give no private format and saturate none of their steps, and a dry run should
// count the memory of every step.
bool may_fuse(const py::tuple& args) {
  return !runtime::options().allow_internal_format && !meets_formats(args) &&
         !runtime::saturates() && !dispatch::dry::is_dry();
}

// For compile/ascend/replayer.py, which would spend longer on a model's weights than its graph
// does. Gives a key that is equal for the calls that one capture serves, and the places of the
// tensors that must be copied into it. None if a tensor is on the CPU or of a subclass.
py::object sort_replay_inputs(const py::tuple& args, const std::set<size_t>& written) {
  const auto storage_of = [](py::handle tensor) {
    return reinterpret_cast<int64_t>(
        THPVariable_Unpack(tensor.ptr()).storage().unsafeGetStorageImpl());
  };
  std::vector<int64_t> written_storages;
  written_storages.reserve(written.size());
  for (const size_t place : written) written_storages.push_back(storage_of(args[place]));
  std::ranges::sort(written_storages);
  std::vector<int64_t> layouts;
  py::list key;
  py::list copied;
  for (size_t place = 0; const py::handle value : args) {
    ++place;
    if (!THPVariable_Check(value.ptr())) {
      key.append(value);
      continue;
    }
    const at::Tensor& tensor = THPVariable_Unpack(value.ptr());
    if (!THPVariable_CheckExact(value.ptr()) || tensor.is_cpu() || !tensor.has_storage()) {
      return py::none();
    }
    const bool stays = py::type::handle_of(value).ptr() == ParameterClass ||
                       std::ranges::binary_search(written_storages, storage_of(value)) ||
                       runtime::has_private_format(tensor) ||
                       py::hasattr(value, "_dynamo_static_input_type");
    layouts.insert(layouts.end(), {tensor.dim(), stays ? storage_of(value) : 0,
                                   stays ? tensor.storage_offset() : 0});
    layouts.insert(layouts.end(), tensor.sizes().begin(), tensor.sizes().end());
    layouts.insert(layouts.end(), tensor.strides().begin(), tensor.strides().end());
    if (!stays) copied.append(place - 1);
  }
  key.append(py::bytes(reinterpret_cast<const char*>(layouts.data()), 8 * layouts.size()));
  return py::make_tuple(py::tuple(key), copied);
}

}  // namespace

void bind_compiled_code(py::module_& m) {
  py::class_<Rehearsal>(m, "Rehearsal")
      .def(py::init<>())
      .def("record", &Rehearsal::record)
      .def("has_findings", &Rehearsal::has_findings)
      .def("report", &Rehearsal::report)
      .def("replay", &Rehearsal::replay);
  m.def("launch_generated", launch_generated);
  m.def("allocation_at", allocation_at);
  m.def("meets_formats", meets_formats);
  m.def("may_fuse", may_fuse);
  m.def("sort_replay_inputs", sort_replay_inputs);
  m.def("gelu_is_exact", runtime::gelu_is_exact);
  m.def("rule_settings", [] {
    return py::make_tuple(runtime::settings().lenient, runtime::options().jit_compile.load(),
                          runtime::options().keep_float32.load(), runtime::gelu_is_exact(),
                          runtime::recording_findings());
  });
}

}  // namespace foothill::bindings
