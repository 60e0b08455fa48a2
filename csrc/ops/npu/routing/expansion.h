// The rows that npu_moe_init_routing_v2 gives the experts, in each of its quant_modes.
#pragma once

#include "ops/framework/indices.h"
#include "ops/npu/routing/operators.h"

namespace foothill::ops::routing {

enum QuantMode : int64_t {
  kUnquantised = -1,
  kStatic = 0,
  kDynamic = 1,
  kHiFloat8Cast = 6,
  kHiFloat8Static = 7,
  kMxFloat4 = 9,
  kInt4 = 13,
};

// For each row, its token and its expert, counted from the first active one, or kNoRow.
struct RowSources {
  Indices tokens;
  Indices experts;
};

// The arguments that say how rows are quantised.
void check_expansion(const Call& call, const args::InitRouting& a, int64_t active_experts);

// The rows and their scales.
TwoTensors expand_rows(const Call& call, const args::InitRouting& a, const RowSources& sources,
                       const c10::SymInt& rows);

}  // namespace foothill::ops::routing
