#include "kernels/attention/merge.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/gemm/matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/merge.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

// sums = weight * from, or += if it accumulates. `sums` has room for whole vectors.
template <class T>
HWY_INLINE void add_row(const T* from, float weight, bool accumulate, float* sums, int64_t count) {
  const FloatTag d;
  const auto add = [&](Floats values, int64_t i) FOOTHILL_INLINE_LAMBDA {
    const Floats before = accumulate ? hn::Load(d, sums + i) : hn::Zero(d);
    hn::Store(hn::MulAdd(hn::Set(d, weight), values, before), d, sums + i);
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) add(load(d, from + i), i);
  if (i < count) add(load(d, from + i, count - i), i);
}

template <class T>
HWY_INLINE void store_row(const float* sums, T* to, int64_t count) {
  const FloatTag d;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(hn::Load(d, sums + i), d, to + i);
  if (i < count) store(hn::Load(d, sums + i), d, to + i, count - i);
}

// `weights` is [places, parts].
void add_rows(const Merge& merge, const float* weights, int64_t begin, int64_t end, Output output) {
  const int64_t features = merge.features;
  const AlignedFloats memory = allocate_floats(round_up(features, kMaxLanes));
  float* sums = memory.get();
  for (int64_t row = begin; row < end; ++row) {
    const int64_t place = merge.places == nullptr ? row : merge.places[row];
    bool has_sums = false;
    for (const float* next = weights + place * merge.parts.size(); const auto& part : merge.parts) {
      const float weight = *next++;
      if (weight == 0) continue;
      with_element_type(part.output.precision, [&]<class T>(T) HWY_ATTR {
        add_row(part.output.template as<T>() + row * features, weight, has_sums, sums, features);
      });
      has_sums = true;
    }
    if (!has_sums) std::fill_n(sums, round_up(features, kMaxLanes), 0.0F);
    with_element_type(output.precision, [&]<class T>(T) HWY_ATTR {
      store_row(sums, output.as<T>() + row * features, features);
    });
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(add_rows);

// The statistics and the rows can be in different orders, so each has a pass of its own.
void merge_attentions(const Merge& merge, Output output, float* largest, float* sums,
                      const Threads& threads) {
  constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();
  constexpr int64_t kPlacesPerThread = 1 << 10;
  constexpr int64_t kElementsPerThread = 1 << 15;
  const int64_t parts = std::ssize(merge.parts);
  const AlignedFloats weights = allocate_floats(merge.rows * parts);
  threads.split(merge.rows, kPlacesPerThread, [&](int64_t begin, int64_t end) {
    for (int64_t place = begin; place < end; ++place) {
      const int64_t at = place * merge.copies;
      float* own = weights.get() + place * parts;
      float most = kMinusInfinity;
      for (const PartialAttention& part : merge.parts) most = std::max(most, part.largest[at]);
      float sum = 0;
      for (int64_t i = 0; i < parts; ++i) {
        const PartialAttention& part = merge.parts[i];
        const float below = part.largest[at] - (most == kMinusInfinity ? 0 : most);
        own[i] = (below == 0 ? 1 : std::exp(below)) * (part.sums == nullptr ? 1 : part.sums[at]);
        sum += own[i];
      }
      for (int64_t i = 0; i < parts && sum != 0; ++i) own[i] /= sum;
      if (sums != nullptr) std::fill_n(sums + at, merge.copies, sum);
      if (largest == nullptr) continue;
      std::fill_n(largest + at, merge.copies, sums == nullptr ? most + std::log(sum) : most);
    }
  });
  const int64_t grain = kElementsPerThread / std::max<int64_t>(merge.features, 1);
  threads.split(merge.rows, grain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(add_rows)(merge, weights.get(), begin, end, output);
  });
}

}  // namespace foothill::kernels
#endif
