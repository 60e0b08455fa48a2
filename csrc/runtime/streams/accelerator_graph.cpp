// torch.accelerator.Graph.
#include "runtime/device/device.h"
#include "runtime/streams/graph.h"
#include "runtime/torch_versions.h"

#if FOOTHILL_TORCH_HAS_GRAPHS
#include <ATen/core/GraphImplInterface.h>
#endif

namespace foothill::runtime::streams {

#if FOOTHILL_TORCH_HAS_GRAPHS
namespace {

class AcceleratorGraph final : public at::GraphImplInterface {
  void capture_begin(c10::MempoolId_t pool, at::GraphCaptureMode mode) override {
    using enum at::GraphCaptureMode;
    graph_.capture_begin(pool, mode == Relaxed       ? CaptureMode::kRelaxed
                               : mode == ThreadLocal ? CaptureMode::kThreadLocal
                                                     : CaptureMode::kGlobal);
  }
  void capture_end() override { graph_.capture_end(); }
  void instantiate() override {}  // A captured graph is ready.
  void replay() override { graph_.replay(); }
  void reset() override { graph_.reset(); }
  c10::MempoolId_t pool() const override { return graph_.pool(); }
  void enable_debug_mode() override {}  // Any graph can be dumped.
  void debug_dump(const std::string& path) override { graph_.debug_dump(path); }

  Graph graph_;
};

}  // namespace
#endif

void register_accelerator_graph() {
#if FOOTHILL_TORCH_HAS_GRAPHS
  at::GraphImplRegistry()->Register(
      c10::DeviceTypeName(kNpu),
      [](const at::GraphImplArgs& /*options*/) { return std::make_unique<AcceleratorGraph>(); });
#endif
}

}  // namespace foothill::runtime::streams
