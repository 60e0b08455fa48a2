// Depthwise convolution and max pooling, which fold each channel's window by itself.
#include "kernels/conv/nhwc/windows.h"

#include <array>
#include <limits>
#include <span>

#include "kernels/common/shared_work.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/nhwc/windows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/conv/nhwc/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kPixels = 16;

// Calls body(first pixel, windows) on runs of up to kPixels.
template <class Body>
void share_windows(const ConvolutionShape& s, const Threads& threads, const Body& body) {
  const int64_t grain = divide_up(1 << 16, s.groups * volume(s.kernel));
  share_work(threads, s.batch * volume(s.output), grain, [&](int64_t first, int64_t end) {
    for (; first < end; first += kPixels) {
      std::array<nhwc::Window, kPixels> windows;
      size_t count = 0;
      nhwc::for_each_window(s, first, std::min(kPixels, end - first),
                            [&](const nhwc::Window& window) { windows[count++] = window; });
      body(first, std::span(windows.data(), count));
    }
  });
}

// Over each window, value = fold(value, pixel, tap, column), for `columns` channels from `images`
// on. The results go `stride` apart.
template <class Fold>
HWY_INLINE void fold_windows(const ConvolutionShape& s, std::span<const nhwc::Window> windows,
                             const float* images, int64_t columns, float initial, const Fold& fold,
                             float* to, int64_t stride) {
  const FloatTag d;
  const int64_t channels = s.groups;
  const int64_t step = s.dilation[2] * channels;
  const auto fold_columns = [&]<int kVectors>(int64_t column,
                                              auto... lanes) FOOTHILL_INLINE_LAMBDA {
    float* place = to + column;
    for (const nhwc::Window& w : windows) {
      Floats values[kVectors];
      unrolled<kVectors>([&](int64_t v)
                             FOOTHILL_INLINE_LAMBDA { values[v] = hn::Set(d, initial); });
      for (int64_t y = w.y_begin; y < w.y_end; ++y) {
        int64_t at = w.pixel(s, y, w.x_begin) * channels + column;
        for (int64_t x = w.x_begin; x < w.x_end; ++x, at += step) {
          unrolled<kVectors>([&](int64_t v) FOOTHILL_INLINE_LAMBDA {
            values[v] = fold(values[v], load(d, images + at + v * kLanes, lanes...),
                             y * s.kernel[2] + x, column + v * kLanes);
          });
        }
      }
      unrolled<kVectors>([&](int64_t v) FOOTHILL_INLINE_LAMBDA {
        store(values[v], d, place + v * kLanes, lanes...);
      });
      place += stride;
    }
  };
  const int64_t whole = columns / kLanes;
  if (whole > 0) {
    with_constant<kNRVectors>(
        whole, [&]<int kVectors>() HWY_ATTR { fold_columns.template operator()<kVectors>(0); });
  }
  if (columns % kLanes != 0) fold_columns.template operator()<1>(whole * kLanes, columns % kLanes);
}

}  // namespace

void depthwise_nhwc(const nhwc::Job& job, const Threads& threads) {
  const ConvolutionShape& s = job.shape;
  const nhwc::PanelLayout layout(s, job.path);
  share_windows(s, threads, [&](int64_t first, std::span<const nhwc::Window> windows) HWY_ATTR {
    HWY_ALIGN float sums[kPixels * kNR] = {};
    for (int64_t panel = 0; panel < layout.panels(); ++panel) {
      const float* filters = job.packed + layout.offset(0, panel);
      const int64_t width = layout.width(panel);
      const int64_t columns = layout.columns(panel);
      const auto add = [&](Floats sum, Floats x, int64_t tap,
                           int64_t column) FOOTHILL_INLINE_LAMBDA {
        return hn::MulAdd(x, hn::Load(FloatTag(), filters + tap * width + column), sum);
      };
      fold_windows(s, windows, job.input + panel * kNR, columns, 0, add, sums, kNR);
      PanelOutput(job.epilogue, job.output, s.groups, panel * kNR, columns)
          .write(sums, first, std::ssize(windows));
    }
  });
}

void max_pool_nhwc(const ConvolutionShape& s, const float* input, float* output,
                   const Threads& threads) {
  share_windows(s, threads, [&](int64_t first, std::span<const nhwc::Window> windows) HWY_ATTR {
    const auto larger = [](Floats most, Floats x, int64_t /*tap*/, int64_t /*column*/)
                            FOOTHILL_INLINE_LAMBDA {
                              return hn::IfThenElse(hn::Or(hn::Gt(x, most), hn::IsNaN(x)), x, most);
                            };
    for (int64_t channel = 0; channel < s.groups; channel += kNR) {
      fold_windows(s, windows, input + channel, std::min(kNR, s.groups - channel),
                   -std::numeric_limits<float>::infinity(), larger,
                   output + first * s.groups + channel, s.groups);
    }
  });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(depthwise_nhwc);
HWY_EXPORT(max_pool_nhwc);

void nhwc::convolve_depthwise(const Job& job, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(depthwise_nhwc)(job, threads);
}

void nhwc::max_pool(const ConvolutionShape& shape, const float* input, float* output,
                    const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(max_pool_nhwc)(shape, input, output, threads);
}

}  // namespace foothill::kernels
#endif
