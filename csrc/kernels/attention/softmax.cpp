#include "kernels/attention/softmax.h"

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/softmax.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/exponential-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

// exp(scale * score - shift). The product is rounded as the largest score's was, which a fused
// multiply-add would not do. Adding zero is all that the compiler can fuse it with.
HWY_INLINE Floats weigh(Floats score, float scale, Floats shift) {
  const FloatTag d;
  return exponential(hn::Sub(hn::MulAdd(score, hn::Set(d, scale), hn::Zero(d)), shift));
}

void extend_row(RowSoftmax& state, float scale, float* scores, int64_t count, float* weighted,
                int64_t features) {
  const FloatTag d;
  Floats most = hn::Set(d, kMinusInfinity);
  for (int64_t i = 0; i < count; i += kLanes) {
    Floats v = hn::LoadU(d, scores + i);
    if (count - i < kLanes) {
      v = hn::IfThenElse(hn::FirstN(d, count - i), v, hn::Set(d, kMinusInfinity));
      hn::StoreU(v, d, scores + i);
    }
    most = hn::Max(most, v);  // This may drop a NaN, but the sum keeps it.
  }
  const float largest = std::max(state.largest, scale * hn::GetLane(hn::MaxOfLanes(d, most)));
  const Floats shift = hn::Set(d, largest == kMinusInfinity ? 0 : largest);

  Floats sum = hn::Zero(d);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats weight = weigh(hn::LoadU(d, scores + i), scale, shift);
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

void divide_by_sums(const RowSoftmax* states, int64_t rows, float* weighted, int64_t stride,
                    int64_t features) {
  const FloatTag d;
  for (int64_t row = 0; row < rows; ++row, weighted += stride) {
    const Floats share = hn::Set(d, states[row].sum == 0 ? 0 : 1 / states[row].sum);
    for (int64_t i = 0; i < features; i += kLanes) {
      hn::StoreU(hn::Mul(hn::LoadU(d, weighted + i), share), d, weighted + i);
    }
  }
}

void differentiate_row(RowSoftmax softmax, float scale, float mean_gradient, float* scores,
                       float* gradients, int64_t count) {
  const FloatTag d;
  const Floats largest = hn::Set(d, softmax.largest);
  const Floats share = hn::Set(d, 1 / softmax.sum);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats p = hn::Mul(weigh(hn::LoadU(d, scores + i), scale, largest), share);
    const Floats centred = hn::Sub(hn::LoadU(d, gradients + i), hn::Set(d, mean_gradient));
    hn::StoreU(p, d, scores + i);
    hn::StoreU(hn::Mul(p, centred), d, gradients + i);
  }
}

void exclude_in_row(const uint8_t* flags, float* scores, int64_t count) {
  const FloatTag d;
  const hn::RebindToSigned<FloatTag> di;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto wide = hn::PromoteTo(di, hn::LoadU(hn::Rebind<uint8_t, FloatTag>(), flags + i));
    const auto kept = hn::RebindMask(d, hn::Eq(wide, hn::Zero(di)));
    hn::StoreU(hn::IfThenElse(kept, hn::LoadU(d, scores + i), hn::Set(d, kMinusInfinity)), d,
               scores + i);
  }
  for (; i < count; ++i) {
    if (flags[i] != 0) scores[i] = kMinusInfinity;
  }
}

// MurmurHash3's finaliser over a Weyl sequence. Half of the stream enters midway, so that one
// row's pattern is not another's, shifted.
void drop_in_row(uint64_t stream, int64_t first, float keep, float* values, int64_t count) {
  const FloatTag d;
  const hn::RebindToUnsigned<FloatTag> du;
  const hn::RebindToSigned<FloatTag> di;
  constexpr uint32_t kStep = 0x9E3779B9;
  const auto upper = hn::Set(du, static_cast<uint32_t>(stream >> 32));
  const auto threshold = hn::Set(di, static_cast<int32_t>(keep * 0x1p31F));
  const Floats factor = hn::Set(d, 1 / keep);
  auto counter = hn::Add(hn::Mul(hn::Iota(du, static_cast<uint32_t>(first)), hn::Set(du, kStep)),
                         hn::Set(du, static_cast<uint32_t>(stream)));
  for (int64_t i = 0; i < count; i += kLanes) {
    auto x = hn::Mul(hn::Xor(counter, hn::ShiftRight<16>(counter)), hn::Set(du, 0x85EBCA6B));
    x = hn::Mul(hn::Xor(hn::Xor(x, hn::ShiftRight<13>(x)), upper), hn::Set(du, 0xC2B2AE35));
    x = hn::Xor(x, hn::ShiftRight<16>(x));
    const auto kept = hn::RebindMask(d, hn::Lt(hn::BitCast(di, hn::ShiftRight<1>(x)), threshold));
    hn::StoreU(hn::Mul(hn::LoadU(d, values + i), hn::IfThenElseZero(kept, factor)), d, values + i);
    counter = hn::Add(counter, hn::Set(du, static_cast<uint32_t>(kStep * kLanes)));
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(extend_row);
HWY_EXPORT(divide_by_sums);
HWY_EXPORT(differentiate_row);
HWY_EXPORT(exclude_in_row);
HWY_EXPORT(drop_in_row);

void extend_softmax(RowSoftmax& state, float scale, float* scores, int64_t count, float* weighted,
                    int64_t features) {
  HWY_DYNAMIC_DISPATCH(extend_row)(state, scale, scores, count, weighted, features);
}

void normalise_rows(const RowSoftmax* states, int64_t rows, float* weighted, int64_t stride,
                    int64_t features) {
  HWY_DYNAMIC_DISPATCH(divide_by_sums)(states, rows, weighted, stride, features);
}

void differentiate_softmax(RowSoftmax softmax, float scale, float mean_gradient, float* scores,
                           float* gradients, int64_t count) {
  HWY_DYNAMIC_DISPATCH(differentiate_row)(softmax, scale, mean_gradient, scores, gradients, count);
}

void exclude_scores(const uint8_t* flags, float* scores, int64_t count) {
  HWY_DYNAMIC_DISPATCH(exclude_in_row)(flags, scores, count);
}

void drop_at_random(uint64_t stream, int64_t first, float keep, float* values, int64_t count) {
  HWY_DYNAMIC_DISPATCH(drop_in_row)(stream, first, keep, values, count);
}

}  // namespace foothill::kernels
#endif
