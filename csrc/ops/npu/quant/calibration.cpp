// npu_ifmr: a search for the int8 scale and offset that lose the least of a tensor.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <vector>

#include "kernels/elementwise/convert.h"
#include "ops/framework/buffers.h"
#include "ops/framework/indices.h"
#include "ops/framework/scales.h"
#include "ops/npu/quant/operators.h"

namespace foothill::ops::quant {
namespace {

struct Candidate {
  float scale;
  float offset;
};

// The lower edge of the first bin at which the histogram reaches this share of the values.
float percentile(const args::Ifmr& a, const Indices& cumulative, double share) {
  const auto total = static_cast<float>(a.data.numel());
  const auto below = std::ranges::count_if(cumulative, [&](int64_t count) {
    return static_cast<float>(count) / total < static_cast<float>(share);
  });
  const auto least = a.data_min.item<float>();
  const float place = static_cast<float>(below) / static_cast<float>(cumulative.size());
  return place * (a.data_max.item<float>() - least) + least;
}

Candidate candidate_for(float low, float high, float factor, bool with_offset) {
  if (!with_offset) return {std::max(std::abs(low), std::abs(high)) * factor / 127, 0};
  low = std::min(low, 0.0F);
  float scale = (std::max(high, 0.0F) * factor - low) / 255;
  if (scale < FLT_EPSILON) scale = 1;
  return {scale, -128 - std::nearbyint(low / scale)};
}

double squared_error(const std::vector<float>& values, Candidate candidate) {
  const auto [scale, offset] = candidate;
  double sum = 0;
  for (const float value : values) {
    const float code = std::clamp(std::nearbyint(value / scale) + offset, -128.0F, 127.0F);
    const double error = (code - offset) * scale - value;
    sum += error * error;
  }
  return sum;
}

}  // namespace

TwoTensors ifmr(const Call& call, const args::Ifmr& a) {
  constexpr int64_t kMostCandidates = 1 << 16;
  for (const Argument* bound : {&a.data_min, &a.data_max}) {
    call.check(bound->sym_numel() == 1, kOpsParam, bound->name,
               " must be one value, but has shape ", bound->sym_sizes());
  }
  call.check(a.data.sym_numel() > 0 && a.cumsum.dim() == 1 && a.cumsum.sym_numel() > 0, kOpsParam,
             "data must not be empty, and cumsum must be a row of bins, but their shapes are ",
             a.data.sym_sizes(), " and ", a.cumsum.sym_sizes());
  for (const double share : {a.min_percentile, a.max_percentile}) {
    call.check(share >= 0 && share <= 1, kOpsValue, "a percentile must be from 0 to 1, but got ",
               share);
  }
  const double candidates = std::ceil((a.search_end - a.search_start) / a.search_step);
  call.check(a.search_step > 0 && candidates >= 1 && candidates <= kMostCandidates, kOpsValue,
             "the search must have from 1 to ", kMostCandidates, " rising steps, but goes from ",
             a.search_start, " to ", a.search_end, " by ", a.search_step);
  const Tensor scale = call.empty_like(a.data_min);
  const Tensor offset = call.empty_like(a.data_min);
  if (call.is_meta()) return {scale, offset};

  const Indices cumulative = read_indices(a.cumsum);
  const float low = percentile(a, cumulative, 1 - a.min_percentile);
  const float high = percentile(a, cumulative, a.max_percentile);
  const std::vector<float> values = floats_of(a.data, 1);
  Candidate best{};
  double least_error = 0;
  for (int step = 0; step < static_cast<int>(candidates); ++step) {
    const auto factor = static_cast<float>(a.search_start + step * a.search_step);
    const Candidate candidate = candidate_for(low, high, factor, a.with_offset);
    const double error = squared_error(values, candidate);
    if (step == 0 || error < least_error) {
      best = candidate;
      least_error = error;
    }
  }
  kernels::convert({&best.scale}, write(scale), 1);
  kernels::convert({&best.offset}, write(offset), 1);
  return {scale, offset};
}

}  // namespace foothill::ops::quant
