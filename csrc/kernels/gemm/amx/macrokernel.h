// The loops round the AMX micro-kernel, in the same order as gemm/macrokernel.h. A block whose
// values AMX would flush or overflow goes to the FMA micro-kernel instead. Private to kernels/gemm.
#pragma once

#include <cstdint>

#include "kernels/gemm/amx/bf16x3.h"
#include "kernels/gemm/plan.h"

namespace foothill::kernels {

Magnitudes pack_amx_panels(const Source& source, const Block& block, Side side,
                           const AmxPanels<float>& to);

// As MacroKernel.
class AmxMacroKernel {
 public:
  AmxMacroKernel(const Problem& problem, const Plan& plan);

  void run(const Block& job);

 private:
  void load_b(const Block& block);
  void multiply(const Block& block, int64_t row_in_job, int64_t k, int64_t kc);

  AmxScope amx_;
  const Problem& p_;
  const Plan& plan_;
  Block packed_block_;
  AmxPanels<const float> b_{};
  Magnitudes in_b_;
  bool used_vectors_ = false;  // In this job.
  bool needs_vectors_ =
      false;  // An earlier block of K used them, and may have left subnormal sums.
};

}  // namespace foothill::kernels
