#include "kernels/quantize/clamped_swiglu.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantize/clamped_swiglu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/exponential-inl.h"
#include "kernels/elementwise/row-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

void gate_halves(const ClampedSwiglu form, const float* gate, const float* linear, float* y,
                 int64_t length) {
  for_each_vector(length, [=](int64_t i, auto... count) FOOTHILL_INLINE_LAMBDA {
    const FloatTag d;
    const Floats limit = hn::Set(d, form.limit);
    const Floats g = clamp_keeping_nan(load(d, gate + i, count...), hn::Set(d, -HUGE_VALF), limit);
    const Floats l = clamp_keeping_nan(load(d, linear + i, count...), hn::Neg(limit), limit);
    const Floats divisor = hn::Add(exponential(hn::Mul(g, hn::Set(d, -form.alpha))), hn::Set(d, 1));
    store(hn::Mul(hn::Div(g, divisor), hn::Add(l, hn::Set(d, form.bias))), d, y + i, count...);
  });
}

}  // namespace

void gate_row(const ClampedSwiglu& form, const float* x, float* y, int64_t length) {
  if (form.halves == ClampedSwiglu::kGateFirst) return gate_halves(form, x, x + length, y, length);
  if (form.halves == ClampedSwiglu::kGateLast) return gate_halves(form, x + length, x, y, length);
  constexpr int64_t kChunk = 512;
  HWY_ALIGN float gate[kChunk];
  HWY_ALIGN float linear[kChunk];
  for (int64_t first = 0; first < length; first += kChunk) {
    const int64_t size = std::min(kChunk, length - first);
    for (int64_t i = 0; i < size; ++i) {
      gate[i] = x[2 * (first + i)];
      linear[i] = x[2 * (first + i) + 1];
    }
    gate_halves(form, gate, linear, y + first, size);
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(gate_row);

void clamped_swiglu(const ClampedSwiglu& form, const float* x, float* y, int64_t length) {
  HWY_DYNAMIC_DISPATCH(gate_row)(form, x, y, length);
}

}  // namespace foothill::kernels
#endif
