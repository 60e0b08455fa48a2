// The loops over blocks for the matrix unit. Private to this folder.
#pragma once

#include <cstdint>

#include "kernels/gemm/plan.h"
#include "kernels/gemm/terms.h"

namespace foothill::kernels {

Magnitudes pack_block_terms(const Source& source, const Block& block, Side side,
                            const Bands<float>& to);

// As the Worker of blocks.cpp. It holds the calling thread's matrix unit.
class TermWorker {
 public:
  TermWorker(const Problem& problem, const Plan& plan);

  void run(const Block& job);

 private:
  void load_b(const Block& block);
  void multiply(const Block& strip, int64_t row_in_job, int64_t k, int64_t depth);

  MatrixUnit unit_;
  const Problem& p_;
  const Plan& plan_;
  Block packed_block_;
  Bands<const float> b_{};
  Magnitudes in_b_;
  bool used_vectors_ = false;   // In this job.
  bool needs_vectors_ = false;  // An earlier slice used them, and may have left subnormal sums.
};

}  // namespace foothill::kernels
