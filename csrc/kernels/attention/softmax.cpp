#include "kernels/attention/softmax.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/softmax.cpp"
#include <hwy/foreach_target.h>

#include "kernels/sigmoid-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

void extend_row(RunningSoftmax& state, float* scores, int64_t count, float* weighted,
                int64_t features) {
  const FloatTag d;
  Floats most = hn::Set(d, state.largest);
  for (int64_t i = 0; i < count; i += kLanes) {
    Floats v = hn::LoadU(d, scores + i);
    if (count - i < kLanes) {
      v = hn::IfThenElse(hn::FirstN(d, count - i), v, hn::Set(d, kMinusInfinity));
      hn::StoreU(v, d, scores + i);
    }
    most = hn::Max(most, v);  // This may drop a NaN, but the sum keeps it.
  }
  const float largest = hn::GetLane(hn::MaxOfLanes(d, most));
  const Floats shift = hn::Set(d, largest == kMinusInfinity ? 0 : largest);

  Floats sum = hn::Zero(d);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats weight = exponential(hn::Sub(hn::LoadU(d, scores + i), shift));
    hn::StoreU(weight, d, scores + i);
    sum = hn::Add(sum, weight);
  }

  if (largest != state.largest && state.sum != 0) {
    const Floats factor = exponential(hn::Sub(hn::Set(d, state.largest), shift));
    state.sum *= hn::GetLane(factor);
    for (int64_t i = 0; i < features; i += kLanes) {
      hn::StoreU(hn::Mul(hn::LoadU(d, weighted + i), factor), d, weighted + i);
    }
  }
  state = {largest, state.sum + sum_of_lanes(d, sum)};
}

void differentiate_row(float log_sum_exp, float mean_gradient, float* scores, float* gradients,
                       int64_t count) {
  const FloatTag d;
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats p = exponential(hn::Sub(hn::LoadU(d, scores + i), hn::Set(d, log_sum_exp)));
    const Floats centred = hn::Sub(hn::LoadU(d, gradients + i), hn::Set(d, mean_gradient));
    hn::StoreU(p, d, scores + i);
    hn::StoreU(hn::Mul(p, centred), d, gradients + i);
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(extend_row);
HWY_EXPORT(differentiate_row);

void extend_softmax(RunningSoftmax& state, float* scores, int64_t count, float* weighted,
                    int64_t features) {
  HWY_DYNAMIC_DISPATCH(extend_row)(state, scores, count, weighted, features);
}

void differentiate_softmax(float log_sum_exp, float mean_gradient, float* scores, float* gradients,
                           int64_t count) {
  HWY_DYNAMIC_DISPATCH(differentiate_row)(log_sum_exp, mean_gradient, scores, gradients, count);
}

}  // namespace foothill::kernels
#endif
