// The paths that are GEMMs. An item of work is a block of rows times a panel of filters, where a
// row is a pixel or a Winograd tile. A thread prepares a block once, and keeps it for all the
// panels.
#include "kernels/conv/nhwc/convolution.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "kernels/common/shared_work.h"
#include "kernels/conv/im2col.h"
#include "kernels/conv/nhwc/windows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/nhwc/convolution.cpp"
#include <hwy/foreach_target.h>

#include "kernels/conv/nhwc/epilogue-inl.h"
#include "kernels/conv/nhwc/product-inl.h"
#include "kernels/conv/nhwc/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

using nhwc::Job;
using nhwc::Path;

// How the rows are cut into blocks.
struct Blocking {
  Blocking(const Job& job, const nhwc::PanelLayout& layout, int64_t all_rows, int64_t threads)
      : rows(all_rows) {
    // Each block reads all the filters, so more rows are better, as long as what a thread writes
    // for them stays in L2. The pointwise path writes only sums, and Winograd's 16 sums for a tile.
    const bool copies = job.path != Path::kPointwise;
    const int64_t most_rows = job.path == Path::kWinograd ? 9 * kMR : copies ? 17 * kMR : 35 * kMR;
    const int64_t most = std::clamp((copies ? 1 << 18 : 1 << 20) / layout.rows, kMR, most_rows);
    const int64_t to_share = divide_up(threads, layout.groups * layout.panels());
    blocks = std::min(std::max(divide_up(rows, most), to_share), divide_up(rows, kMR));
  }

  int64_t first_row(int64_t block) const {
    return std::min(rows, divide_up(rows, kMR) * block / blocks * kMR);
  }
  int64_t most_rows() const { return divide_up(divide_up(rows, kMR), blocks) * kMR; }

  int64_t rows;
  int64_t blocks;
};

// Memory that a thread keeps from call to call.
float* thread_scratch(int64_t floats) {
  thread_local AlignedFloats memory;
  thread_local int64_t size = 0;
  if (floats > size) {
    memory = allocate_floats(floats);
    size = floats;
  }
  return memory.get();
}

// Both may write up to a vector too much.
HWY_INLINE void copy_floats(const float* from, int64_t count, float* to) {
  const FloatTag d;
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) hn::StoreU(hn::LoadU(d, from + at), d, to + at);
  if (at < count) hn::StoreU(load(d, from + at, count - at), d, to + at);
}

HWY_INLINE void clear_floats(int64_t count, float* to) {
  for (int64_t at = 0; at < count; at += kLanes)
    hn::StoreU(hn::Zero(FloatTag()), FloatTag(), to + at);
}

class DirectWorker {
 public:
  static int64_t rows(const ConvolutionShape& s) { return s.batch * volume(s.output); }

  DirectWorker(const Job& job, int64_t most_rows)
      : job_(job),
        depth_(volume(job.shape.kernel) * job.shape.in_channels),
        patch_stride_(job.path == Path::kPointwise ? 0 : round_up(depth_ + kLanes, kMaxLanes)),
        sums_(thread_scratch(most_rows * (kNR + patch_stride_))),
        patches_(sums_ + most_rows * kNR) {}

  void prepare(int64_t first, int64_t count, int64_t group, int64_t panels) {
    const ConvolutionShape& s = job_.shape;
    const float* images = job_.input + group * s.in_channels;
    const int64_t stride = s.groups * s.in_channels;
    const int64_t steps = panels * depth_ * divide_up(count, kMR);
    first_ = first;
    if (job_.path == Path::kPointwise) {
      const float* a = images + first * stride;
      product_ = {a,
                  stride,
                  count,
                  depth_,
                  nullptr,
                  0,
                  lookahead(a + count * stride, count * stride, steps)};
      return;
    }
    const float* last = images;
    float* to = patches_;
    nhwc::for_each_window(s, first, count, [&](const nhwc::Window& window) HWY_ATTR {
      gather(images, window, to);
      to += patch_stride_;
      last = images + window.pixel(s, window.y_end - 1, window.x_end - 1) * stride;
    });
    product_ = {patches_,
                patch_stride_,
                count,
                depth_,
                nullptr,
                0,
                lookahead(last, count * stride * volume(s.stride), steps)};
  }

  bool multiply(const float* panel, int64_t width, const PanelOutput& output) {
    product_.b = panel;
    product_.width = width;
    multiply_panel(
        product_, sums_,
        [&](int64_t row, int64_t rows) HWY_ATTR { output.prefetch_pixels(first_ + row, rows); },
        [&](int64_t row, int64_t rows)
            HWY_ATTR { output.write(sums_ + row * kNR, first_ + row, rows); });
    return true;
  }

 private:
  // One row of im2col. Taps that lie side by side are copied together.
  HWY_INLINE void gather(const float* images, const nhwc::Window& w, float* to) const {
    const ConvolutionShape& s = job_.shape;
    const int64_t channels = s.in_channels;
    const int64_t stride = s.groups * channels;
    const int64_t width = s.kernel[2];
    const int64_t together = s.groups == 1 && s.dilation[2] == 1 ? w.x_end - w.x_begin : 1;
    int64_t done = 0;
    for (int64_t y = w.y_begin; y < w.y_end; ++y) {
      for (int64_t x = w.x_begin; x < w.x_end; x += together) {
        const int64_t at = (y * width + x) * channels;
        clear_floats(at - done, to + done);
        copy_floats(images + w.pixel(s, y, x) * stride, together * channels, to + at);
        done = at + together * channels;
      }
    }
    clear_floats(depth_ - done, to + done);
  }

  const Job& job_;
  int64_t depth_;
  int64_t patch_stride_;
  float* sums_;
  float* patches_;
  int64_t first_ = 0;
  PanelProduct product_{};
};

class WinogradWorker {
 public:
  static int64_t rows(const ConvolutionShape& s) {
    return s.batch * divide_up(s.output[1], 2) * divide_up(s.output[2], 2);
  }

  // The extra line keeps the 16 positions in different sets of the cache.
  WinogradWorker(const Job& job, int64_t most_rows)
      : job_(job),
        tiles_down_(divide_up(job.shape.output[1], 2)),
        tiles_across_(divide_up(job.shape.output[2], 2)),
        depth_(round_up(job.shape.in_channels, kMaxLanes)),
        window_stride_(most_rows * depth_ + kMaxLanes),
        sum_stride_(most_rows * kNR + kMaxLanes),
        zeros_(thread_scratch(depth_ + 16 * (window_stride_ + sum_stride_))),
        windows_(zeros_ + depth_),
        sums_(windows_ + 16 * window_stride_) {
    std::fill_n(zeros_, depth_, 0.0F);
  }

  void prepare(int64_t first, int64_t count, int64_t group, int64_t /*panels*/) {
    const ConvolutionShape& s = job_.shape;
    const int64_t stride = s.groups * s.in_channels;
    first_ = first;
    count_ = count;
    for_each_line(first, count, tiles_across_,
                  [&](int64_t line, int64_t across, int64_t done, int64_t tiles) HWY_ATTR {
                    const float* image = job_.input +
                                         line / tiles_down_ * volume(s.input) * stride +
                                         group * s.in_channels;
                    const int64_t top = line % tiles_down_ * 2 - s.padding[1];
                    for (int64_t tile = 0; tile < tiles; ++tile) {
                      const int64_t left = (across + tile) * 2 - s.padding[2];
                      std::array<const float*, 16> window;
                      for (int64_t i = 0; i < 16; ++i) {
                        const int64_t y = top + i / 4;
                        const int64_t x = left + i % 4;
                        const bool inside = y >= 0 && y < s.input[1] && x >= 0 && x < s.input[2];
                        window[i] = inside ? image + (y * s.input[2] + x) * stride : zeros_;
                      }
                      transform_window(window, s.in_channels, windows_ + (done + tile) * depth_,
                                       window_stride_);
                    }
                  });
  }

  bool multiply(const float* panel, int64_t width, const PanelOutput& output) {
    const int64_t channels = job_.shape.in_channels;
    const auto nothing = [](int64_t /*row*/, int64_t /*rows*/) {};
    for (int64_t i = 0; i < 16; ++i) {
      const float* next = windows_ + (i + 1) % 16 * window_stride_;
      PanelProduct product{windows_ + i * window_stride_,
                           depth_,
                           count_,
                           channels,
                           panel + i * channels * width,
                           width,
                           lookahead(next, count_ * depth_, channels * divide_up(count_, kMR))};
      multiply_panel(product, sums_ + i * sum_stride_, nothing, nothing);
    }
    return write(width, output);
  }

 private:
  bool write(int64_t width, const PanelOutput& output) const {
    constexpr int64_t kTiles = 4;
    const FloatTag d;
    const Extent& size = job_.shape.output;
    Floats zeros = hn::Zero(d);
    for_each_line(
        first_, count_, tiles_across_,
        [&](int64_t line, int64_t across, int64_t done, int64_t tiles) HWY_ATTR {
          const int64_t y = line % tiles_down_ * 2;
          for (int64_t tile = 0; tile < tiles; tile += kTiles) {
            HWY_ALIGN float pixels[2][2 * kTiles * kNR];
            const int64_t count = std::min(kTiles, tiles - tile);
            for (int64_t i = 0; i < count; ++i) {
              zeros =
                  hn::Add(zeros, transform_sums(sums_ + (done + tile + i) * kNR, sum_stride_, width,
                                                pixels[0] + 2 * i * kNR, pixels[1] + 2 * i * kNR));
            }
            const int64_t x = (across + tile) * 2;
            const int64_t first = (line / tiles_down_ * size[1] + y) * size[2] + x;
            for (int64_t i = 0; i < std::min<int64_t>(2, size[1] - y); ++i) {
              output.write(pixels[i], first + i * size[2], std::min(2 * count, size[2] - x));
            }
          }
        });
    return hn::AllFalse(d, hn::IsNaN(zeros));
  }

  const Job& job_;
  int64_t tiles_down_;
  int64_t tiles_across_;
  int64_t depth_;
  int64_t window_stride_;
  int64_t sum_stride_;
  float* zeros_;
  float* windows_;
  float* sums_;
  int64_t first_ = 0;
  int64_t count_ = 0;
};

template <class Worker>
bool convolve_blocks(const Job& job, const Threads& threads) {
  constexpr int64_t kProductsForThread = 1 << 18;
  const nhwc::PanelLayout layout(job.shape, job.path);
  const int64_t rows = Worker::rows(job.shape);
  const int64_t parts = threads.parts(rows, divide_up(kProductsForThread, layout.size()));
  const Blocking blocking(job, layout, rows, parts);
  const int64_t panels = layout.panels();
  SharedWork work(blocking.blocks * layout.groups * panels, parts);
  std::atomic<bool> finite = true;
  threads.run(parts, [&](int64_t part) {
    Worker worker(job, blocking.most_rows());
    int64_t prepared = -1;
    work.take(part, [&](int64_t item, int64_t end) {
      for (; item < end; ++item) {
        const int64_t panel = item % panels;
        const int64_t group = item / panels % layout.groups;
        if (std::exchange(prepared, item / panels) != item / panels) {
          const int64_t block = item / panels / layout.groups;
          const int64_t first = blocking.first_row(block);
          worker.prepare(first, blocking.first_row(block + 1) - first, group, panels);
        }
        const PanelOutput output(job.epilogue, job.output, layout.groups * layout.filters,
                                 group * layout.filters + panel * kNR, layout.columns(panel));
        if (!worker.multiply(job.packed + layout.offset(group, panel), layout.width(panel), output))
          finite = false;
      }
    });
  });
  return finite;
}

}  // namespace

bool convolve_nhwc(const Job& job, const Threads& threads) {
  return job.path == Path::kWinograd ? convolve_blocks<WinogradWorker>(job, threads)
                                     : convolve_blocks<DirectWorker>(job, threads);
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(convolve_nhwc);

bool nhwc::convolve(const ConvolutionShape& shape, Path path, const float* input,
                    const float* packed, const Epilogue& epilogue, float* output,
                    const Threads& threads) {
  const Job job{shape, path, input, packed, epilogue, output};
  if (path != Path::kDepthwise) return HWY_DYNAMIC_DISPATCH(convolve_nhwc)(job, threads);
  convolve_depthwise(job, threads);
  return true;
}

}  // namespace foothill::kernels
#endif
