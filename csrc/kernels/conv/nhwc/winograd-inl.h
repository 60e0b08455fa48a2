// Winograd's F(2x2, 3x3), after Lavin and Gray. A tile of 2x2 pixels is A^T [U * (B^T d B)] A,
// where d is its 4x4 window and U the transformed filter. These transforms only add and subtract,
// so the error is that of a plain sum. Larger tiles would lose a digit.
#if defined(FOOTHILL_KERNELS_CONV_NHWC_WINOGRAD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_CONV_NHWC_WINOGRAD_INL_H_
#undef FOOTHILL_KERNELS_CONV_NHWC_WINOGRAD_INL_H_
#else
#define FOOTHILL_KERNELS_CONV_NHWC_WINOGRAD_INL_H_
#endif

#include <array>

#include "kernels/conv/convolution.h"
#include "kernels/gemm/microkernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

// B^T d, for B^T = [1 0 -1 0; 0 1 1 0; 0 -1 1 0; 0 1 0 -1].
HWY_INLINE void transform_window_line(Floats& d0, Floats& d1, Floats& d2, Floats& d3) {
  d0 = hn::Sub(d0, d2);
  d3 = hn::Sub(d1, d3);
  const Floats sum = hn::Add(d1, d2);
  d2 = hn::Sub(d2, d1);
  d1 = sum;
}

// The window's 16 positions go `stride` apart, each padded to whole vectors.
HWY_INLINE void transform_window(const std::array<const float*, 16>& window, int64_t channels,
                                 float* to, int64_t stride) {
  const FloatTag d;
  const auto transform = [&](int64_t at, auto... lanes) FOOTHILL_INLINE_LAMBDA {
    Floats v[16];
    unrolled<4>([&](int64_t x) FOOTHILL_INLINE_LAMBDA {
      unrolled<4>([&](int64_t y) FOOTHILL_INLINE_LAMBDA {
        v[4 * y + x] = load(d, window[4 * y + x] + at, lanes...);
      });
      transform_window_line(v[x], v[4 + x], v[8 + x], v[12 + x]);
    });
    float* place = to + at;
    unrolled<4>([&](int64_t y) FOOTHILL_INLINE_LAMBDA {
      transform_window_line(v[4 * y], v[4 * y + 1], v[4 * y + 2], v[4 * y + 3]);
      unrolled<4>([&](int64_t x) FOOTHILL_INLINE_LAMBDA {
        hn::Store(v[4 * y + x], d, place);
        place += stride;
      });
    });
  };
  int64_t at = 0;
  for (; at + kLanes <= channels; at += kLanes) transform(at);
  if (at < channels) transform(at, channels - at);
}

// A^T m A, for A^T = [1 1 1 0; 0 1 -1 -1]. A tile's 16 rows of sums are `stride` apart. It gives
// two rows of NR to each of `upper` and `lower`. Returns zeros, or NaN where a sum is not finite.
HWY_INLINE Floats transform_sums(const float* sums, int64_t stride, int64_t width, float* upper,
                                 float* lower) {
  const FloatTag d;
  Floats zeros = hn::Zero(d);
  for (int64_t at = 0; at < width; at += kLanes) {
    Floats halves[2][4];
    unrolled<4>([&](int64_t x) FOOTHILL_INLINE_LAMBDA {
      const auto m = [&](int64_t y) FOOTHILL_INLINE_LAMBDA {
        return hn::Load(d, sums + (4 * y + x) * stride + at);
      };
      halves[0][x] = hn::Add(m(0), hn::Add(m(1), m(2)));
      halves[1][x] = hn::Sub(hn::Sub(m(1), m(2)), m(3));
    });
    unrolled<2>([&](int64_t y) FOOTHILL_INLINE_LAMBDA {
      const Floats* h = halves[y];
      const Floats left = hn::Add(h[0], hn::Add(h[1], h[2]));
      const Floats right = hn::Sub(hn::Sub(h[1], h[2]), h[3]);
      hn::Store(left, d, (y == 0 ? upper : lower) + at);
      hn::Store(right, d, (y == 0 ? upper : lower) + kNR + at);
      zeros = hn::MulAdd(hn::Add(left, right), hn::Zero(d), zeros);
    });
  }
  return zeros;
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
