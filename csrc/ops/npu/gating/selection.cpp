#include "ops/npu/gating/selection.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

namespace foothill::ops::gating {
namespace {

struct Candidate {
  float score;
  int32_t index;
};

bool beats(float score, float other) {
  return !(score <= other) && !std::isnan(other);
}

// Insertion, because k is small and so most scores cost one comparison.
void find_best(std::span<const float> scores, std::span<Candidate> best) {
  const auto insert = [&](size_t place, size_t index) {
    const float score = scores[index];
    for (; place > 0 && beats(score, best[place - 1].score); --place) best[place] = best[place - 1];
    best[place] = {score, static_cast<int32_t>(index)};
  };
  for (size_t i = 0; i < best.size(); ++i) insert(i, i);
  for (size_t i = best.size(); i < scores.size(); ++i) {
    if (beats(scores[i], best.back().score)) insert(best.size() - 1, i);
  }
}

// One thread's means of overwriting the groups that a row does not keep.
class GroupFilter {
 public:
  explicit GroupFilter(const ExpertGroups& groups)
      : totals_(groups.count.value), members_(groups.summed.value), kept_(groups.kept.value) {}

  void fill_others(std::span<float> row, float value) {
    if (kept_.size() == totals_.size()) return;
    const size_t size = row.size() / totals_.size();
    for (size_t group = 0; group < totals_.size(); ++group) {
      find_best(row.subspan(group * size, size), members_);
      totals_[group] = 0;
      for (const Candidate& member : members_) totals_[group] += member.score;
    }
    find_best(totals_, kept_);
    std::ranges::sort(kept_, {}, &Candidate::index);
    size_t begin = 0;
    for (const Candidate& group : kept_) {
      std::ranges::fill(row.subspan(begin, group.index * size - begin), value);
      begin = (group.index + 1) * size;
    }
    std::ranges::fill(row.subspan(begin), value);
  }

 private:
  std::vector<float> totals_;
  std::vector<Candidate> members_;
  std::vector<Candidate> kept_;
};

template <class Body>
void split_tokens(const Tensor& scores, const Body& body) {
  constexpr int64_t kGrain = 1 << 13;
  if (scores.numel() == 0) return;
  const int64_t width = scores.size(-1);
  at::parallel_for(0, scores.numel() / width, kGrain / width + 1, body);
}

}  // namespace

void check_count(const Call& call, const Count& count, const c10::SymInt& most,
                 std::string_view of_what) {
  call.check(count.value >= 1 && count.value <= most, kOpsValue, count.name, " must be from 1 to ",
             most, ", the number of ", of_what, ", but got ", count.value);
}

void check_groups(const Call& call, const ExpertGroups& groups, const c10::SymInt& experts) {
  check_count(call, groups.count, experts, "experts");
  call.check(experts % groups.count.value == 0, kOpsValue, groups.count.name, " (",
             groups.count.value, ") must divide the number of experts (", experts, ")");
  check_count(call, groups.kept, groups.count.value, "groups");
  check_count(call, groups.summed, experts / groups.count.value, "experts in a group");
}

void choose_experts(const Tensor& scores, const Tensor& bias, const ExpertGroups& groups,
                    const Tensor& experts) {
  const int64_t width = scores.size(-1);
  const int64_t k = experts.size(-1);
  if (k == 0) return;
  const Tensor wide_bias = bias.defined() ? bias.to(at::kFloat).contiguous() : Tensor();
  const float* addend = bias.defined() ? wide_bias.const_data_ptr<float>() : nullptr;
  const float* from = scores.const_data_ptr<float>();
  auto* to = experts.mutable_data_ptr<int32_t>();
  split_tokens(scores, [&](int64_t begin, int64_t end) {
    GroupFilter filter(groups);
    std::vector<float> row(width);
    std::vector<Candidate> best(k);
    for (int64_t token = begin; token < end; ++token) {
      std::copy_n(from + token * width, width, row.begin());
      for (int64_t i = 0; addend != nullptr && i < width; ++i) row[i] += addend[i];
      filter.fill_others(row, -std::numeric_limits<float>::infinity());
      find_best(row, best);
      std::ranges::transform(best, to + token * k, &Candidate::index);
    }
  });
}

void zero_other_groups(const Tensor& scores, const ExpertGroups& groups) {
  const int64_t width = scores.size(-1);
  auto* rows = scores.mutable_data_ptr<float>();
  split_tokens(scores, [&](int64_t begin, int64_t end) {
    GroupFilter filter(groups);
    for (int64_t token = begin; token < end; ++token) {
      filter.fill_others(std::span(rows + token * width, width), 0);
    }
  });
}

Tensor scores_of(const Call& call, const Tensor& scores, const Tensor& experts) {
  Tensor chosen = call.empty(experts.sizes(), at::kFloat);
  const int64_t width = scores.size(-1);
  const int64_t k = experts.size(-1);
  const float* from = scores.const_data_ptr<float>();
  const auto* index = experts.const_data_ptr<int32_t>();
  auto* to = chosen.mutable_data_ptr<float>();
  for (int64_t left = chosen.numel(); left > 0; left -= k, from += width) {
    for (int64_t i = 0; i < k; ++i) *to++ = from[*index++];
  }
  return chosen;
}

}  // namespace foothill::ops::gating
