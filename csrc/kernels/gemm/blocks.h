// The loops over blocks that carry out a plan. Private to this folder.
#pragma once

#include <cstdint>

#include "kernels/gemm/plan.h"

namespace foothill::kernels {

// `to.row_stride` is the panel width.
void pack_float_panels(const Source& b, const Block& block, const Panels<float>& to);

// Hands complete sums to the problem's destination or writer.
void finish(const Problem& problem, const Block& block, const float* sums, int64_t stride);

// Solves it on this thread and without the matrix unit. `place` is where its result lies.
void solve_with_vectors(const Problem& problem, const Block& place);

// Solves the problem, giving each thread its own blocks of the result. Only the depth may be 0.
void share_result(const Problem& problem, const Threads& threads);

}  // namespace foothill::kernels
