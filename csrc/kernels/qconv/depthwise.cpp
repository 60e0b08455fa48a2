// A band of rows is decoded once, with its padding, and split into one plane for each phase of the
// strides. A tap is then a fixed distance in the band, and the sums need no masks.
#include "kernels/qconv/depthwise.h"

#include <algorithm>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/qconv/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/qconv/window-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kBandOutputs = 2048;
constexpr int kRowsAtOnce = 4;  // To hide the latency of each sum.

struct alignas(64) Line {
  float values[16];
};

struct Band {
  int64_t rows;        // Of output.
  int64_t extra_rows;  // That the kernel reaches, in each phase.
  int64_t pitch;
  int64_t phase_size;

  explicit Band(const QuantConvShape& shape)
      : extra_rows((shape.y.kernel - 1) * shape.y.dilation / shape.y.stride),
        pitch(round_up(shape.x.outputs() + (shape.x.kernel - 1) * shape.x.dilation / shape.x.stride,
                       kLanes)) {
    const int64_t bands =
        divide_up(shape.y.outputs(), std::max(kBandOutputs / pitch, extra_rows + 1));
    rows = divide_up(shape.y.outputs(), bands);
    phase_size = (rows + extra_rows + kRowsAtOnce + 1) * pitch;
  }
};

template <class Codec, class Reader>
HWY_NOINLINE void fill_band(const QuantConvShape shape, const Band band, const Reader read,
                            int64_t plane, int64_t top, int64_t rows, float padding, float* to) {
  const FloatTag d;
  const Floats outside = hn::Set(d, padding);
  const auto stride = static_cast<int32_t>(shape.x.stride);
  const Words steps = hn::Mul(hn::Iota(WordTag(), 0), splat_word(stride));
  const Words last = splat_word(static_cast<int32_t>(shape.x.size - 1));
  for (int64_t y_phase = 0; y_phase < shape.y.stride; ++y_phase) {
    for (int64_t x_phase = 0; x_phase < stride; ++x_phase, to += band.phase_size) {
      for (int64_t i = 0; i < band.pitch; i += kLanes) {
        const int64_t left = i * stride + x_phase - shape.x.padding;
        const Words x = hn::Add(steps, splat_word(static_cast<int32_t>(left)));
        const auto inside = hn::RebindMask(d, hn::Gt(hn::Or(x, hn::Sub(last, x)), splat_word(-1)));
        int64_t y = top * shape.y.stride + y_phase - shape.y.padding;
        for (int64_t row = 0; row < rows + band.extra_rows; ++row, y += shape.y.stride) {
          Floats values = outside;
          if (y >= 0 && y < shape.y.size) {
            values = hn::IfThenElse(inside, Codec::decode(read(plane + y * shape.x.size + left)),
                                    outside);
          }
          hn::Store(values, d, to + row * band.pitch + i);
        }
      }
    }
  }
}

// The last vector of a row of sums spills into the next row, so the first is written last.
void sum_taps(const float* band, int64_t pitch, const std::vector<int64_t>& distances,
              const float* weights, int64_t rows, int64_t width, float* HWY_RESTRICT sums) {
  const FloatTag d;
  for (int64_t i = (width - 1) / kLanes * kLanes; i >= 0; i -= kLanes) {
    for (int64_t top = 0; top < rows; top += kRowsAtOnce) {
      Floats total[kRowsAtOnce];
      for (Floats& sum : total) sum = hn::Zero(d);
      for (size_t tap = 0; tap < distances.size(); ++tap) {
        const Floats weight = hn::Set(d, weights[tap]);
        const float* from = band + distances[tap] + top * pitch + i;
        for (int r = 0; r < kRowsAtOnce; ++r) {
          total[r] = hn::MulAdd(hn::LoadU(d, from + r * pitch), weight, total[r]);
        }
      }
      for (int r = 0; r < kRowsAtOnce; ++r) hn::StoreU(total[r], d, sums + (top + r) * width + i);
    }
  }
}

}  // namespace

void sum_bands(const QuantConvShape& shape, CodeInput input, float padding, const float* weights,
               const SumWriter& write, const Threads& threads) {
  const Band band(shape);
  const int64_t height = shape.y.outputs();
  const int64_t width = shape.x.outputs();
  const int64_t bands = divide_up(height, band.rows);
  std::vector<int64_t> distances;
  for (int64_t tap = 0; tap < shape.taps(); ++tap) {
    const int64_t y = tap / shape.x.kernel * shape.y.dilation;
    const int64_t x = tap % shape.x.kernel * shape.x.dilation;
    const int64_t phase = y % shape.y.stride * shape.x.stride + x % shape.x.stride;
    distances.push_back(phase * band.phase_size + y / shape.y.stride * band.pitch +
                        x / shape.x.stride);
  }
  const int64_t grain = (1 << 17) / (band.phase_size * (shape.taps() + 8));
  threads.split(
      shape.batch * shape.groups * bands, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
        std::vector<Line> memory(
            divide_up((shape.y.stride * shape.x.stride + 1) * band.phase_size, 16));
        auto* sums = reinterpret_cast<float*>(memory.data());
        float* values = sums + band.phase_size;
        for (int64_t job = begin; job < end; ++job) {
          const int64_t plane = job / bands;
          const int64_t top = job % bands * band.rows;
          const int64_t rows = std::min(band.rows, height - top);
          with_byte_reader(input.data, shape, [&](const auto& read) {
            const auto fill = [&]<class Codec>(Codec) {
              fill_band<Codec>(shape, band, read, plane * shape.input_plane(), top, rows, padding,
                               values);
            };
            if (input.code == Code::kInt8) return fill(IntegerCodec<Code::kInt8>{});
            input.code == Code::kHiFloat8 ? fill(HiFloat8Codec{}) : fill(E4M3Codec{});
          });
          for (int64_t f = 0; f < shape.filters; ++f) {
            const int64_t filter = plane % shape.groups * shape.filters + f;
            sum_taps(values, band.pitch, distances, weights + filter * shape.taps(), rows, width,
                     sums);
            write(sums, rows * width, filter, ((plane * shape.filters + f) * height + top) * width);
          }
        }
      });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(sum_bands);

void depthwise_sums(const QuantConvShape& shape, CodeInput input, float padding,
                    const float* weights, const SumWriter& write, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(sum_bands)(shape, input, padding, weights, write, threads);
}

}  // namespace foothill::kernels
#endif
