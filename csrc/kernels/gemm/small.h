// The paths for matrices too small to block or pack, which must be in memory. Private to this
// folder.
#pragma once

#include "kernels/gemm/plan.h"

namespace foothill::kernels {

void gemm_dot(const Problem& problem, const Threads& threads);
void gemm_compact(const Problem& problem, const Threads& threads);
void gemm_small(const Problem& problem, const Threads& threads);

}  // namespace foothill::kernels
