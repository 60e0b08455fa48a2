// The epilogue of every channels-last path, on sums that are still in the L1 cache.
#if defined(FOOTHILL_KERNELS_CONV_NHWC_EPILOGUE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_CONV_NHWC_EPILOGUE_INL_H_
#undef FOOTHILL_KERNELS_CONV_NHWC_EPILOGUE_INL_H_
#else
#define FOOTHILL_KERNELS_CONV_NHWC_EPILOGUE_INL_H_
#endif

#include "kernels/common/cache.h"
#include "kernels/conv/nhwc/convolution.h"
#include "kernels/elementwise/activation-inl.h"
#include "kernels/gemm/microkernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

// One panel's channels of the output.
class PanelOutput {
 public:
  PanelOutput(const nhwc::Epilogue& epilogue, float* output, int64_t pixel_stride, int64_t channel,
              int64_t columns)
      : epilogue_(epilogue),
        output_(output),
        pixel_stride_(pixel_stride),
        channel_(channel),
        columns_(columns) {}

  HWY_INLINE void prefetch_pixels(int64_t first, int64_t count) const {
    for (int64_t pixel = first; pixel < first + count; ++pixel) {
      const int64_t at = pixel * pixel_stride_ + channel_;
      prefetch<kL1>(output_, at, columns_);
      if (epilogue_.residual != nullptr) prefetch<kL1>(epilogue_.residual, at, columns_);
    }
  }

  // `sums` has a row of NR for each pixel.
  HWY_NOINLINE void write(const float* sums, int64_t first, int64_t count) const {
    const FloatTag d;
    const Floats low = hn::Set(d, epilogue_.low);
    const Floats high = hn::Set(d, epilogue_.high);
    switch (epilogue_.activation) {
      case nhwc::Activation::kClamp:
        return write(sums, first, count, [&](Floats x) FOOTHILL_INLINE_LAMBDA {
          return clamp_keeping_nan(x, low, high);
        });
      case nhwc::Activation::kLeakyRelu:
        return write(sums, first, count, [&](Floats x) FOOTHILL_INLINE_LAMBDA {
          return hn::IfThenElse(hn::Gt(x, hn::Zero(d)), x, hn::Mul(x, low));
        });
      case nhwc::Activation::kSilu:
        return write_through(Logistic(1), sums, first, count);
      case nhwc::Activation::kTanhGelu:
        return write_through(TanhForm(), sums, first, count);
      case nhwc::Activation::kErfGelu:
        return write_through(Gaussian(), sums, first, count);
      case nhwc::Activation::kHardswish:
        return write(sums, first, count, [&](Floats x) FOOTHILL_INLINE_LAMBDA {
          const Floats ramp = hn::Mul(hn::Add(x, hn::Set(d, 3.0F)), hn::Set(d, 1.0F / 6));
          return hn::Mul(x, clamp_keeping_nan(ramp, hn::Zero(d), hn::Set(d, 1.0F)));
        });
    }
  }

 private:
  template <class Function>
  HWY_INLINE void write_through(const Function f, const float* sums, int64_t first,
                                int64_t count) const {
    write(sums, first, count,
          [=](Floats x) FOOTHILL_INLINE_LAMBDA { return f.value(x, f.prepare(x)); });
  }

  template <class Activate>
  HWY_INLINE void write(const float* sums, int64_t first, int64_t count,
                        const Activate& activate) const {
    const FloatTag d;
    const int64_t stride = pixel_stride_;
    const float* const residual = epilogue_.residual;
    const bool adds_first = residual != nullptr && !epilogue_.residual_last;
    const bool adds_last = residual != nullptr && epilogue_.residual_last;
    float* const output = output_;
    const auto write_column = [&](int64_t column, auto... lanes) FOOTHILL_INLINE_LAMBDA {
      const int64_t channel = channel_ + column;
      const auto load_or = [&](const float* values, float absent) FOOTHILL_INLINE_LAMBDA {
        return values != nullptr ? load(d, values + channel, lanes...) : hn::Set(d, absent);
      };
      const Floats scale = load_or(epilogue_.scale, 1);
      const Floats shift = load_or(epilogue_.shift, 0);
      for (int64_t i = 0, at = first * stride + channel; i < count; ++i, at += stride) {
        Floats y = hn::MulAdd(hn::Load(d, sums + i * kNR + column), scale, shift);
        if (adds_first) y = hn::Add(y, load(d, residual + at, lanes...));
        y = activate(y);
        if (adds_last) y = hn::Add(y, load(d, residual + at, lanes...));
        store(y, d, output + at, lanes...);
      }
    };
    int64_t column = 0;
    for (; column + kLanes <= columns_; column += kLanes) write_column(column);
    if (column < columns_) write_column(column, columns_ - column);
  }

  const nhwc::Epilogue& epilogue_;
  float* output_;
  int64_t pixel_stride_;
  int64_t channel_;
  int64_t columns_;
};

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
