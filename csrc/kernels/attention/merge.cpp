#include "kernels/attention/merge.h"

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/merge.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

template <class... Count>
HWY_INLINE Floats load_at(Input from, int64_t i, Count... count) {
  const FloatTag d;
  if (from.precision == Precision::kFloat32) return load(d, from.as<float>() + i, count...);
  if (from.precision == Precision::kFloat16) return load(d, from.as<Float16>() + i, count...);
  return load(d, from.as<BFloat16>() + i, count...);
}

template <class... Count>
HWY_INLINE void store_at(Floats values, Output to, int64_t i, Count... count) {
  const FloatTag d;
  if (to.precision == Precision::kFloat32) return store(values, d, to.as<float>() + i, count...);
  if (to.precision == Precision::kFloat16) return store(values, d, to.as<Float16>() + i, count...);
  store(values, d, to.as<BFloat16>() + i, count...);
}

// One row of the output. `weights` has one for each part.
void add_weighted(const Merge& merge, const float* weights, int64_t row, Output output) {
  const FloatTag d;
  const int64_t features = merge.features;
  const auto add_at = [&](int64_t i, auto... count) FOOTHILL_INLINE_LAMBDA {
    Floats sum = hn::Zero(d);
    for (const float* weight = weights; const PartialAttention& part : merge.parts) {
      if (*weight != 0)
        sum = hn::MulAdd(hn::Set(d, *weight), load_at(part.output, i, count...), sum);
      ++weight;
    }
    store_at(sum, output, i, count...);
  };
  int64_t i = 0;
  for (; i + kLanes <= features; i += kLanes) add_at(row * features + i);
  if (i < features) add_at(row * features + i, features - i);
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(add_weighted);

void merge_attentions(const Merge& merge, Output output, float* largest, float* sums,
                      const Threads& threads) {
  constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();
  constexpr int64_t kElementsPerThread = 1 << 14;
  const int64_t grain = kElementsPerThread / std::max<int64_t>(merge.features, 1);
  threads.split(merge.rows, grain, [&](int64_t begin, int64_t end) {
    std::vector<float> weights(merge.parts.size());
    for (int64_t row = begin; row < end; ++row) {
      const int64_t place = (merge.places == nullptr ? row : merge.places[row]) * merge.copies;
      float most = kMinusInfinity;
      for (const PartialAttention& part : merge.parts) most = std::max(most, part.largest[place]);
      float sum = 0;
      for (float* weight = weights.data(); const PartialAttention& part : merge.parts) {
        *weight = std::exp(part.largest[place] - (most == kMinusInfinity ? 0 : most));
        if (part.sums != nullptr) *weight *= part.sums[place];
        sum += *weight++;
      }
      for (float& weight : weights) weight = sum == 0 ? 0 : weight / sum;
      HWY_DYNAMIC_DISPATCH(add_weighted)(merge, weights.data(), row, output);
      if (sums != nullptr) std::fill_n(sums + place, merge.copies, sum);
      if (largest == nullptr) continue;
      std::fill_n(largest + place, merge.copies, sums == nullptr ? most + std::log(sum) : most);
    }
  });
}

}  // namespace foothill::kernels
#endif
