// Static, dynamic (per-row) and microscaling (MX) quantisation, as passes over chunks of float32.
#include "kernels/quantize/quantize.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/elementwise/convert.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantize/quantize.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

// Each step is a pass of its own over a chunk in the L1 cache. The passes are plain loops
// that the compiler vectorises, and being apart they cannot be fused into one rounding.
constexpr int64_t kChunk = 1024;

enum class Step { kAdd, kMultiply, kDivide };

template <Step kStep>
HWY_INLINE float apply(float a, float b) {
  return kStep == Step::kAdd ? a + b : kStep == Step::kMultiply ? a * b : a / b;
}

// `values` are the elements from `first` on, and `operands` has one number for each channel.
template <Step kStep>
HWY_NOINLINE void apply_by_channel(float* HWY_RESTRICT values, int64_t first, int64_t count,
                                   const float* operands, int64_t channels, int64_t inner) {
  if (operands == nullptr) return;
  if (channels == 1) inner = first + count;
  int64_t channel = first / inner % channels;
  if (inner == 1) {
    for (int64_t run = 0; count > 0; values += run, count -= run, channel = 0) {
      run = std::min(count, channels - channel);
      for (int64_t i = 0; i < run; ++i) values[i] = apply<kStep>(values[i], operands[channel + i]);
    }
    return;
  }
  for (int64_t left = inner - first % inner; count > 0; left = inner) {
    const int64_t run = std::min(count, left);
    const float operand = operands[channel];
    for (int64_t i = 0; i < run; ++i) values[i] = apply<kStep>(values[i], operand);
    values += run;
    count -= run;
    if (++channel == channels) channel = 0;
  }
}

// Neighbouring values of a format lie max(2^floor(log2 |v|) * relative, least) apart.
struct Spacing {
  float relative;
  float least;
};

constexpr Spacing spacing_of(Code code) {
  if (code == Code::kE4M3) return {0x1p-3F, 0x1p-9F};
  if (code == Code::kE5M2) return {0x1p-2F, 0x1p-16F};
  if (code == Code::kE2M1) return {0x1p-1F, 0x1p-1F};
  if (code == Code::kE1M2) return {0x1p-2F, 0x1p-2F};
  return {0, 1};
}

// Leaves values that the format holds exactly, so that the codec has nothing to round.
void round_to_format(float* values, int64_t count, Code code, Rounding rounding) {
  const Spacing spacing = spacing_of(code);
  const float bottom = lowest(code);
  const float top = largest(code);
  const auto round_with = [&](auto whole) {
    for (int64_t i = 0; i < count; ++i) {
      const float value = std::min(std::max(values[i], bottom), top);
      const auto power = std::bit_cast<float>(std::bit_cast<int32_t>(value) & 0x7F800000);
      const float step = std::max(power * spacing.relative, spacing.least);
      values[i] = whole(value / step) * step;
    }
  };
  if (rounding == Rounding::kTiesAway) round_with([](float v) { return std::round(v); });
  if (rounding == Rounding::kDown) round_with([](float v) { return std::floor(v); });
  if (rounding == Rounding::kUp) round_with([](float v) { return std::ceil(v); });
  if (rounding == Rounding::kTowardZero) round_with([](float v) { return std::trunc(v); });
}

// Only HiFloat8 does not saturate by itself.
void encode_saturating(float* values, CodeOutput to, int64_t count, Rounding rounding) {
  if (rounding != Rounding::kNearest) round_to_format(values, count, to.code, rounding);
  if (to.code == Code::kHiFloat8) {
    constexpr float kLargest = largest(Code::kHiFloat8);
    for (int64_t i = 0; i < count; ++i) {
      values[i] = std::abs(values[i]) > kLargest ? std::copysign(kLargest, values[i]) : values[i];
    }
  }
  encode({values, Precision::kFloat32}, to, count);
}

struct ValueRange {
  float low = HUGE_VALF;
  float high = -HUGE_VALF;
  bool has_nan = false;
};

// Pads `values` to whole vectors.
void extend(ValueRange& range, float* values, int64_t count) {
  const FloatTag d;
  std::fill(values + count, values + round_up(count, kLanes), values[0]);
  Floats low = hn::Set(d, range.low);
  Floats high = hn::Set(d, range.high);
  auto nan = hn::FirstN(d, 0);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats v = hn::Load(d, values + i);
    low = hn::Min(low, v);
    high = hn::Max(high, v);
    nan = hn::Or(nan, hn::IsNaN(v));
  }
  range = {hn::GetLane(hn::MinOfLanes(d, low)), hn::GetLane(hn::MaxOfLanes(d, high)),
           range.has_nan || !hn::AllFalse(d, nan)};
}

void choose_scale(ValueRange range, const DynamicQuantization& job, int64_t row) {
  if (range.has_nan) range.low = range.high = std::nanf("");
  if (job.offset == nullptr) {
    job.scale[row] = std::max(std::abs(range.low), std::abs(range.high)) / job.top;
    return;
  }
  if (range.low == range.high) range = {std::min(range.low, 0.0F), std::max(range.high, 0.0F)};
  job.scale[row] = (range.high - range.low) / (job.top - job.bottom);
  job.offset[row] = job.scale[row] == 0 ? 0 : job.top - range.high / job.scale[row];
}

}  // namespace

void quantize_run(Input x, const ChannelScales& by, Scaling scaling, CodeOutput y, int64_t begin,
                  int64_t end, Rounding rounding) {
  const auto scale = scaling == Scaling::kDivide ? apply_by_channel<Step::kDivide>
                                                 : apply_by_channel<Step::kMultiply>;
  HWY_ALIGN float values[kChunk];
  for (int64_t i = begin; i < end; i += kChunk) {
    const int64_t size = std::min(kChunk, end - i);
    convert(x + i, {values, Precision::kFloat32}, size);
    scale(values, i, size, by.scale, by.channels, by.inner);
    apply_by_channel<Step::kAdd>(values, i, size, by.offset, by.channels, by.inner);
    encode_saturating(values, y + i, size, rounding);
  }
}

void scale_and_shift_run(float* values, const ChannelScales& by, int64_t count) {
  apply_by_channel<Step::kMultiply>(values, 0, count, by.scale, by.channels, by.inner);
  apply_by_channel<Step::kAdd>(values, 0, count, by.offset, by.channels, by.inner);
}

void dequantize_run(CodeInput x, const ChannelScales& by, Output y, int64_t begin, int64_t end) {
  HWY_ALIGN float values[kChunk];
  for (int64_t i = begin; i < end; i += kChunk) {
    const int64_t size = std::min(kChunk, end - i);
    decode(x + i, {values, Precision::kFloat32}, size);
    apply_by_channel<Step::kAdd>(values, i, size, by.offset, by.channels, by.inner);
    apply_by_channel<Step::kMultiply>(values, i, size, by.scale, by.channels, by.inner);
    convert({values, Precision::kFloat32}, y + i, size);
  }
}

void quantize_row(Input x, const DynamicQuantization& job, CodeOutput y, int64_t row) {
  HWY_ALIGN float values[kChunk];
  const int64_t first = row * job.columns;
  const auto read = [&](int64_t column) {
    const int64_t size = std::min(kChunk, job.columns - column);
    convert(x + (first + column), {values, Precision::kFloat32}, size);
    apply_by_channel<Step::kMultiply>(values, column, size, job.smooth, job.columns, 1);
    return size;
  };
  ValueRange range;
  for (int64_t column = 0; column < job.columns; column += kChunk) {
    extend(range, values, read(column));
  }
  choose_scale(range, job, row);

  const float divisor = job.scale[row] == 0 ? HUGE_VALF : job.scale[row];
  const float* offset = job.offset == nullptr ? nullptr : job.offset + row;
  for (int64_t column = 0; column < job.columns; column += kChunk) {
    const int64_t size = job.columns <= kChunk ? job.columns : read(column);
    apply_by_channel<Step::kDivide>(values, 0, size, &divisor, 1, 1);
    apply_by_channel<Step::kAdd>(values, 0, size, offset, 1, 1);
    encode_saturating(values, y + (first + column), size, job.rounding);
  }
}

void scale_row_blocks(const BlockScaling& job, int64_t row) {
  const int64_t blocks = round_up(divide_up(job.columns, job.block), 2);
  const float top = largest(job.code);
  const int top_exponent = std::ilogb(top);
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t begin = std::min(block * job.block, job.columns);
    const int64_t count = std::min(job.block, job.columns - begin);
    float* values = job.values + row * job.columns + begin;
    // As integers, magnitudes keep their order and NaN is the largest.
    int32_t most = 0;
    for (int64_t i = 0; i < count; ++i) {
      most = std::max(most, std::bit_cast<int32_t>(values[i]) & 0x7FFFFFFF);
    }
    const auto magnitude = std::bit_cast<float>(most);
    const auto reciprocal = [](int stored) {
      return stored == 254 ? 0x1p-127F : std::bit_cast<float>((254 - stored) << 23);
    };
    int stored = std::max((most >> 23) - top_exponent, 0);
    if (job.never_saturate && stored < 254 && magnitude * reciprocal(stored) > top) ++stored;
    const bool finite = std::isfinite(magnitude);
    const float factor = finite ? reciprocal(stored) : std::nanf("");
    for (int64_t i = 0; i < count; ++i) values[i] *= factor;
    job.exponents[row * blocks + block] = finite ? stored : 255;
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(quantize_run);
HWY_EXPORT(scale_and_shift_run);
HWY_EXPORT(dequantize_run);
HWY_EXPORT(quantize_row);
HWY_EXPORT(scale_row_blocks);

void quantize(Input x, const ChannelScales& scales, Scaling scaling, CodeOutput y, int64_t count,
              const Threads& threads, Rounding rounding) {
  split_codes(count, threads, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(quantize_run)(x, scales, scaling, y, begin, end, rounding);
  });
}

void scale_and_shift(float* values, const ChannelScales& scales, int64_t count) {
  if (count > 0) HWY_DYNAMIC_DISPATCH(scale_and_shift_run)(values, scales, count);
}

void dequantize(CodeInput x, const ChannelScales& scales, Output y, int64_t count,
                const Threads& threads) {
  split_codes(count, threads, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(dequantize_run)(x, scales, y, begin, end);
  });
}

void quantize_rows(Input x, const DynamicQuantization& job, CodeOutput y, const Threads& threads) {
  constexpr int64_t kGrain = 1 << 14;
  threads.split(job.rows, kGrain / (job.columns + 64), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) HWY_DYNAMIC_DISPATCH(quantize_row)(x, job, y, row);
  });
}

void scale_blocks(const BlockScaling& job, const Threads& threads) {
  threads.split(job.rows, (1 << 15) / (job.columns + 1), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) HWY_DYNAMIC_DISPATCH(scale_row_blocks)(job, row);
  });
}

}  // namespace foothill::kernels
#endif
