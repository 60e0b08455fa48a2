// The loops round the vector micro-kernel, in BLIS's order. For each KC of a job, they pack a
// KC x NC block of B, which stays in L2, and sweep rows of A, which stay in L1, across it. Partial
// sums are float32, in C itself or in scratch memory. Private to this folder.
#pragma once

#include <cstdint>

#include "kernels/gemm/plan.h"

namespace foothill::kernels {

// `to.row_stride` is NR.
void pack_float_panels(const Source& b, const Block& block, const Panels<float>& to);

// Hands complete sums to the problem's epilogue or writer.
void finish(const Problem& problem, const Block& block, const float* sums, int64_t stride);

// Runs jobs on the thread that made it. A thread may have only one at a time.
class MacroKernel {
 public:
  MacroKernel(const Problem& problem, const Plan& plan);

  void run(const Block& job);

 private:
  struct Scratch;
  static const Scratch& thread_scratch();

  int64_t words(int64_t k) const { return plan_.path == GemmPath::kDpbf16 ? (k + 1) / 2 : k; }
  void load_a(const Block& block);
  void load_b(const Block& block);
  void multiply(const Block& block, int64_t row_in_job, int64_t k, int64_t kc) const;
  void multiply_ragged(Block block, KernelArgs args) const;

  const Problem& p_;
  const Plan& plan_;
  const Scratch& scratch_;
  const float* a_ = nullptr;
  int64_t lda_ = 0;
  Panels<const float> b_{};
  InputMatrix unpacked_b_;
  Block packed_block_;
  float smallest_b_ = 0;
  Arithmetic arithmetic_ = Arithmetic::kFma;
};

}  // namespace foothill::kernels
