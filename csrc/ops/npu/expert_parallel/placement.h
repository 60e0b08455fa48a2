// Which rank holds which expert, and so where each of this rank's tokens goes.
#pragma once

#include <optional>

#include "ops/framework/collectives.h"
#include "ops/npu/expert_parallel/operators.h"

namespace foothill::ops::expert_parallel {

// A token for an expert. `choice` indexes the flattened expert_ids, or is kShared.
struct Copy {
  static constexpr int64_t kShared = -1;

  int64_t token;
  int64_t choice;
  int64_t slot;
};

struct Route {
  std::vector<Copy> sent;       // In the order of their slots.
  std::vector<Copy> kept;       // For the experts without weights. A slot is then an expert's id.
  std::vector<bool> is_active;  // For each token.
  Indices counts;               // [ranks, experts_per_rank], of those that are sent.
};

// The first ranks hold one shared expert each, and the others equal runs of the routed experts. A
// slot is an expert on a rank: rank * experts_per_rank + its number there.
class Placement {
 public:
  // Checks the arguments that dispatch and combine have in common.
  Placement(const Call& call, const args::Distribute& a);

  int64_t experts_per_rank() const { return experts_per_rank_; }
  int64_t local_experts() const { return holds_shared_expert() ? 1 : experts_per_rank_; }
  c10::SymInt global_batch() const;
  c10::SymInt most_rows() const;  // That this rank can receive.

  // With the shared experts first, as in the rows of `scales`.
  int64_t experts() const { return shared_experts_ + a_.moe_expert_num; }
  int64_t expert_in(int64_t slot) const;

  Ranks ranks() const;
  // The two ranks that split each expert's weights, if there are two.
  std::optional<Ranks> tensor_parallel_pair() const;

  // Reads and checks expert_ids and x_active_mask.
  Route route() const;

 private:
  bool holds_shared_expert() const { return a_.ep_rank_id < a_.shared_expert_rank_num; }
  int64_t ranks_per_shared_expert() const { return a_.shared_expert_rank_num / shared_experts_; }
  void check_experts() const;
  std::vector<bool> read_mask() const;

  const Call& call_;
  const args::Distribute& a_;
  int64_t shared_experts_ = 0;
  int64_t experts_per_rank_ = 0;
};

// A gap unless it says that every rank is still there.
void check_elastic_info(const Call& call, const Argument& elastic_info, int64_t world_size);

// Swaps rows with the other of two ranks, which gives `received` of them.
Tensor swap_rows(const Ranks& pair, const Tensor& rows, int64_t received);

// [2, experts]: this rank's counts, and then those of the other.
Indices counts_of_pair(const Ranks& pair, const Indices& own);

}  // namespace foothill::ops::expert_parallel
