// Chooses each token's experts from its scores. Ties go to the lower index, and NaN is largest.
#pragma once

#include <string_view>

#include "ops/framework/call.h"

namespace foothill::ops::gating {

struct Count {
  std::string_view name;  // The argument's.
  int64_t value;
};

// The experts form equal groups, of which a token may use only the best.
struct ExpertGroups {
  Count count{"", 1};
  Count kept{"", 1};
  Count summed{"", 1};  // A group counts as the sum of this many of its largest scores.
};

void check_count(const Call& call, const Count& count, const c10::SymInt& most,
                 std::string_view of_what);
void check_groups(const Call& call, const ExpertGroups& groups, const c10::SymInt& experts);

// The scores are contiguous float32 [..., E], and the bias, if any, [E]. Fills `experts`, which is
// contiguous int32 [..., k], from the largest score + bias down.
void choose_experts(const Tensor& scores, const Tensor& bias, const ExpertGroups& groups,
                    const Tensor& experts);

// Zeroes the groups that are not kept.
void zero_other_groups(const Tensor& scores, const ExpertGroups& groups);

// The chosen experts' scores.
Tensor scores_of(const Call& call, const Tensor& scores, const Tensor& experts);

}  // namespace foothill::ops::gating
