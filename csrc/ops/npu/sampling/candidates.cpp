#include "ops/npu/sampling/candidates.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

namespace foothill::ops::sampling {
namespace {

uint32_t rank_of(float logit) {
  constexpr uint32_t kSign = 1U << 31;
  if (std::isnan(logit)) return UINT32_MAX;
  const auto bits = std::bit_cast<uint32_t>(logit == 0 ? 0.0F : logit);
  return (bits & kSign) != 0 ? ~bits : bits | kSign;
}

// Drops all that rank below the kth, and returns that one's token.
int32_t drop_below_kth(Candidates& candidates, int64_t k) {
  Candidates ranked = candidates;
  std::ranges::nth_element(ranked, ranked.begin() + k - 1, std::greater(), &Candidate::rank);
  const Candidate kth = ranked[k - 1];
  std::erase_if(candidates, [&](const Candidate& each) { return each.rank < kth.rank; });
  return kth.token;
}

}  // namespace

void check_logits(const Call& call, const Argument& logits) {
  call.check(logits.dim() == 2, kOpsParam, "logits must have shape [batch, vocabulary], but got ",
             logits.sym_sizes());
  call.check(call.is_meta() || logits.size(1) <= INT32_MAX, kOpsParam,
             "the vocabulary must have at most ", INT32_MAX, " tokens, but has ",
             logits.sym_size(1));
}

// Most of a long row falls short of the kth largest logit so far, and costs one comparison.
Candidates top_k_with_ties(std::span<const float> logits, int64_t k) {
  constexpr int64_t kLeastRoom = 256;
  Candidates candidates;
  int64_t room = std::max(2 * k, kLeastRoom);
  candidates.reserve(std::min(room, std::ssize(logits)));
  float least = -INFINITY;
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < least) continue;
    candidates.push_back({rank_of(logits[token]), token, 0});
    if (std::ssize(candidates) < room) continue;
    least = logits[drop_below_kth(candidates, k)];
    room = std::max(room, 2 * std::ssize(candidates));
  }
  if (std::ssize(candidates) > k) drop_below_kth(candidates, k);
  return candidates;
}

double weigh(Candidates& candidates, std::span<const float> logits) {
  const float largest = logits[std::ranges::max(candidates, {}, &Candidate::rank).token];
  double sum = 0;
  for (Candidate& each : candidates) {
    each.weight = std::exp(logits[each.token] - largest);
    sum += each.weight;
  }
  return sum;
}

template <class Order>
int64_t select_by_weight(Candidates& candidates, double bound) {
  auto first = candidates.begin();
  auto last = candidates.end();
  while (first != last) {
    const auto middle = first + (last - first) / 2;
    std::nth_element(first, middle, last, Order());
    double sum = 0;
    for (auto each = first; each <= middle; ++each) sum += each->weight;
    if (sum <= bound) {
      bound -= sum;
      first = middle + 1;
    } else {
      last = middle;
    }
  }
  return first - candidates.begin();
}

template int64_t select_by_weight<Rising>(Candidates&, double);
template int64_t select_by_weight<Falling>(Candidates&, double);

}  // namespace foothill::ops::sampling
