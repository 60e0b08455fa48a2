// Top-k and nucleus filtering, alone and with the choice of a token.
#include <ATen/Parallel.h>
#include <ATen/ops/multinomial.h>

#include <algorithm>
#include <cmath>

#include "kernels/common/buffer.h"
#include "ops/framework/indices.h"
#include "ops/framework/scales.h"
#include "ops/npu/sampling/candidates.h"
#include "ops/npu/sampling/operators.h"

namespace foothill::ops::sampling {
namespace {

void check_per_row(const Call& call, const Argument& values, const Tensor& logits) {
  if (!values.defined()) return;
  call.check(values.dim() > 0 && values.sym_size(0) == logits.sym_size(0) &&
                 values.sym_numel() == logits.sym_size(0),
             kOpsParam, values.name, " must have a value for each of the ", logits.sym_size(0),
             " rows of logits, but got shape ", values.sym_sizes());
}

// Calls visit(row, its logits in float32).
template <class Visit>
void for_each_row(const Tensor& logits, const Visit& visit) {
  constexpr int64_t kGrain = 1 << 13;
  const Tensor wide = logits.to(at::kFloat).contiguous();
  const auto* values = wide.const_data_ptr<float>();
  const int64_t width = wide.size(1);
  at::parallel_for(0, wide.size(0), kGrain / width + 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) visit(row, std::span(values + row * width, width));
  });
}

// The filters of one row of npu_top_k_top_p_sample.
struct Filters {
  int64_t k;  // 0 skips it.
  float p;
  float min_p;
  bool takes_logits;

  // The survivors with their probabilities, in the order in which they meet the noise: falling,
  // unless no filter has had to sort them.
  Candidates apply(std::span<const float> logits) const {
    Candidates kept = top_k_with_ties(logits, k == 0 ? std::ssize(logits) : k);
    if (k != 0) {
      std::ranges::sort(kept, Falling());
      kept.resize(k);
    }
    const double sum = takes_logits ? weigh(kept, logits) : 1;
    for (Candidate& each : kept) {
      each.weight = takes_logits ? static_cast<float>(each.weight / sum) : logits[each.token];
    }
    if (p <= 0 || min_p >= 1) return {std::ranges::min(kept, Falling())};
    if (p < 1) {
      // A token stays while those before it fall short of p.
      const int64_t short_of_p = select_by_weight<Falling>(kept, std::nextafter(double{p}, 0.0));
      kept.resize(std::min(short_of_p + 1, std::ssize(kept)));
    }
    if (min_p > 0) {
      const float least = min_p * std::ranges::min(kept, Falling()).weight;
      if (least > 0) std::erase_if(kept, [&](const Candidate& it) { return it.weight < least; });
    }
    if (p < 1) std::ranges::sort(kept, Falling());
    return kept;
  }
};

// The token with the most probability for its noise, which may be null.
int64_t race(const Candidates& candidates, const float* noise, float epsilon) {
  const auto score = [&](int64_t place) {
    const float weight = candidates[place].weight;
    return noise == nullptr ? weight : weight / (std::abs(noise[place]) + epsilon);
  };
  int64_t best = 0;
  float best_score = score(0);
  for (int64_t place = 1; place < std::ssize(candidates); ++place) {
    if (const float own = score(place); own > best_score) {
      best = place;
      best_score = own;
    }
  }
  return candidates[best].token;
}

// The largest k that is applied. The card rounds ks_max up to a multiple of 8.
int64_t largest_k(const Call& call, const args::TopKTopPSample& a) {
  constexpr int64_t kMostK = 1024;
  const int64_t most = a.ks_max.value_or(kMostK);
  call.check(most > 0, kOpsValue, "ks_max must be positive, but got ", most);
  return kernels::round_up(std::min(most, kMostK), 8);
}

}  // namespace

Tensor top_k_top_p(const Call& call, const args::TopKTopP& a) {
  check_logits(call, a.logits);
  check_per_row(call, a.p, a.logits);
  check_per_row(call, a.k, a.logits);
  if (call.is_meta() || a.logits.numel() == 0) return call.empty_like(a.logits);

  const Tensor filtered = call.empty(a.logits.sizes(), at::kFloat);
  auto* results = filtered.mutable_data_ptr<float>();
  const Indices ks = a.k.defined() ? read_indices(call, a.k, 1, INT32_MAX) : Indices();
  const std::vector<float> ps = floats_of(a.p, a.logits.size(0));
  for_each_row(a.logits, [&](int64_t row, std::span<const float> logits) {
    const int64_t width = std::ssize(logits);
    const int64_t k = ks.empty() ? width : std::min(ks[row], width);
    Candidates kept = top_k_with_ties(logits, k);
    int64_t dropped = 0;
    if (!ps.empty()) {
      const double tail = (1.0 - ps[row]) * weigh(kept, logits);
      dropped = std::min(select_by_weight<Rising>(kept, tail), std::ssize(kept) - 1);
    }
    float* result = results + row * width;
    std::fill_n(result, width, -INFINITY);
    for (const Candidate& each : std::span(kept).subspan(dropped)) {
      result[each.token] = logits[each.token];
    }
  });
  return filtered.to(a.logits.scalar_type());
}

TwoTensors top_k_top_p_sample(const Call& call, const args::TopKTopPSample& a) {
  check_logits(call, a.logits);
  call.check(a.logits.sym_size(1) > 0, kOpsParam, "the vocabulary must not be empty");
  for (const Argument* each : {&a.top_k, &a.top_p, &a.min_ps}) check_per_row(call, *each, a.logits);
  const bool draws = a.post_sample == "multiNomial";
  const bool races = a.q.defined() && a.post_sample.value_or("qSample") == "qSample";
  if (races) call.check_like(a.q, a.logits.sym_sizes(), at::kFloat);
  const int64_t most_k = largest_k(call, a);
  const Tensor tokens = call.empty(a.logits.sym_sizes().slice(0, 1), at::kLong);
  const Tensor filtered = call.empty(a.logits.sym_sizes(), at::kFloat);
  if (call.is_meta() || tokens.numel() == 0) return {tokens, filtered};

  const int64_t batch = a.logits.size(0);
  const int64_t width = a.logits.size(1);
  const bool takes_logits = a.input_is_logits.value_or(true);
  const Indices ks = read_indices(a.top_k);
  const std::vector<float> ps = floats_of(a.top_p, batch);
  const std::vector<float> min_ps = floats_of(a.min_ps, batch);
  const Tensor noise = races ? a.q.contiguous() : Tensor();
  const Tensor weights = draws ? call.empty_like(filtered).zero_() : Tensor();
  std::vector<Candidates> survivors(draws ? batch : 0);
  const auto* noises = data_or_null<float>(noise);
  auto* chances = draws ? weights.mutable_data_ptr<float>() : nullptr;
  auto* results = filtered.mutable_data_ptr<float>();
  auto* chosen = tokens.mutable_data_ptr<int64_t>();
  for_each_row(a.logits, [&](int64_t row, std::span<const float> logits) {
    const int64_t k = ks[row] >= 1 && ks[row] <= std::min(most_k, width) ? ks[row] : 0;
    Candidates kept =
        Filters{k, ps[row], min_ps.empty() ? 0 : min_ps[row], takes_logits}.apply(logits);
    float* result = results + row * width;
    std::fill_n(result, width, takes_logits ? -INFINITY : 0);
    if (a.is_need_logits.value_or(false)) {
      for (const Candidate& each : kept) result[each.token] = logits[each.token];
    }
    if (draws) {
      std::ranges::transform(kept, chances + row * width, &Candidate::weight);
      survivors[row] = std::move(kept);
    } else {
      chosen[row] = race(kept, races ? noises + row * width : nullptr,
                         static_cast<float>(a.eps.value_or(1e-8)));
    }
  });
  if (!draws) return {tokens, filtered};
  const Indices places = read_indices(at::multinomial(weights, 1, true, a.generator));
  for (int64_t row = 0; row < batch; ++row) {
    chosen[row] = survivors[row][std::min(places[row], std::ssize(survivors[row]) - 1)].token;
  }
  return {tokens, filtered};
}

}  // namespace foothill::ops::sampling
