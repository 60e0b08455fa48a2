// When GEMM takes AMX, and its cache blocking there. Private to kernels/gemm.
#pragma once

#include <cstdint>

#include "kernels/gemm/plan.h"

namespace foothill::kernels {

// Processors with AMX all have 2 MB of L2. KC is in elements, and halves with each further split of
// B.
inline constexpr int64_t kMaxAmxKC = 2048;
inline constexpr int64_t kMaxAmxPackedB = 192 << 10;  // In words.

bool amx_can_run(const Problem& problem);

// False also where it cannot run.
bool amx_is_faster(const Problem& problem);

Plan make_amx_plan(const Problem& problem, const Threads& threads);

}  // namespace foothill::kernels
