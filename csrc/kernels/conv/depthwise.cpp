// A job is one spatial tile of one image, for one vector of channels: transpose it in, apply the
// taps with several output positions in registers, and transpose it out.
#include "kernels/conv/depthwise.h"

#include <algorithm>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "kernels/common/shared_work.h"
#include "kernels/conv/depthwise_tiling.h"
#include "kernels/gemm/matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/conv/blocked_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

using depthwise::Tap;
using depthwise::Tiling;

constexpr int kMostSums = 9;  // Accumulators: enough to hide FMA's latency. Each needs a pointer.
constexpr int64_t kVectorsPerThread = 1 << 14;

// Calls body.operator()<count>(first) on nearly equal pieces of [0, size).
template <class Body>
HWY_INLINE void in_pieces(int64_t size, const Body& body) {
  for (int64_t first = 0, count; first < size; first += count) {
    const int64_t left = size - first;
    count = left <= kMostSums ? left : std::min<int64_t>(left / 2, kMostSums - 1);
    with_constant<kMostSums>(count, [&]<int kCount>() FOOTHILL_INLINE_LAMBDA {
      body.template operator()<kCount>(first);
    });
  }
}

// One phase of a row. Both steps count floats.
HWY_NOINLINE void sum_taps(std::span<const Tap> taps, const float* weights, const float* bias,
                           const float* from, int64_t from_step, float* to, int64_t to_step,
                           int64_t count) {
  const FloatTag d;
  in_pieces(count, [&]<int kCount>(int64_t first) FOOTHILL_INLINE_LAMBDA {
    Floats sums[kCount];
    unrolled<kCount>([&](int64_t i) FOOTHILL_INLINE_LAMBDA { sums[i] = hn::Load(d, bias); });
    for (const Tap tap : taps) {
      const Floats weight = hn::Load(d, weights + tap.index * kLanes);
      const float* const values = from + first * from_step + tap.shift * kLanes;
      unrolled<kCount>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
        sums[i] = hn::MulAdd(weight, hn::Load(d, values + i * from_step), sums[i]);
      });
    }
    unrolled<kCount>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
      hn::Store(sums[i], d, to + (first + i) * to_step);
    });
  });
}

// What the jobs of one thread share.
class Worker {
 public:
  Worker(const ConvolutionShape& shape, const Tiling& tiling)
      : s_(shape),
        t_(tiling),
        kernel_{1, 1, volume(shape.kernel)},
        sources_(t_.source, t_.pitch, scratch()),
        results_(t_.result, t_.tile, sources_.at(t_.pitch[0], 0, 0)),
        weights_(kernel_, kernel_, results_.at(t_.tile[0], 0, 0)) {}

  void load_filters(int64_t block, Input weight, Input bias) {
    if (std::exchange(block_, block) == block) return;
    const Planes<const void> filters = planes(weight, kernel_, 0);
    weights_.read(filters, {{}, kernel_});
    if (!bias) return;
    with_element_type(bias.precision, [&]<class T>(T) HWY_ATTR {
      hn::Store(load(FloatTag(), bias.as<T>() + block * kLanes, filters.count), FloatTag(), bias_);
    });
  }

  // `job` counts the tiles of each image in turn.
  void correlate(int64_t job, Input source, Output result) {
    const Box tile = load_source(job, source);
    const auto [deep, down, across] = t_.period;
    for (int64_t z = 0; z < tile.size[0]; ++z) {
      const int64_t first_phase = z % deep * down;
      const int64_t source_z = z / deep * t_.step[0];
      for (int64_t y_phase = 0; y_phase < down; ++y_phase) {
        for (int64_t x = 0; x < std::min(across, tile.size[2]); ++x) {
          const auto& taps = t_.phases[(first_phase + y_phase) * across + x];
          const int64_t count = divide_up(tile.size[2] - x, across);
          for (int64_t y = y_phase, row = 0; y < tile.size[1]; y += down, row += t_.step[1]) {
            sum_taps(taps, weights_.at(0, 0, 0), bias_, sources_.at(source_z, row, 0),
                     t_.step[2] * kLanes, results_.at(z, y, x), across * kLanes, count);
          }
        }
      }
    }
    results_.write(planes(result, t_.result, job / volume(t_.tiles)), tile);
  }

  // `totals` has a vector for each tap.
  HWY_NOINLINE void add_gradient(int64_t block, int64_t job, Input input, Input grad_output,
                                 float* totals) {
    const FloatTag d;
    block_ = block;
    const Box tile = load_source(job, input);
    results_.read(planes(grad_output, t_.result, job / volume(t_.tiles)), tile);
    const std::vector<Tap>& taps = t_.phases[0];
    const int64_t step = t_.step[2] * kLanes;
    in_pieces(std::ssize(taps), [&]<int kCount>(int64_t first) FOOTHILL_INLINE_LAMBDA {
      Floats sums[kCount];
      int64_t shifts[kCount];
      unrolled<kCount>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
        sums[i] = hn::Zero(d);
        shifts[i] = taps[first + i].shift * kLanes;
      });
      for (int64_t z = 0; z < tile.size[0]; ++z) {
        for (int64_t y = 0; y < tile.size[1]; ++y) {
          const float* values = sources_.at(z * t_.step[0], y * t_.step[1], 0);
          const float* gradients = results_.at(z, y, 0);
          for (int64_t x = 0; x < tile.size[2]; ++x, values += step, gradients += kLanes) {
            const Floats gradient = hn::Load(d, gradients);
            unrolled<kCount>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
              sums[i] = hn::MulAdd(gradient, hn::Load(d, values + shifts[i]), sums[i]);
            });
          }
        }
      }
      unrolled<kCount>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
        float* const total = totals + (first + i) * kLanes;
        hn::Store(hn::Add(hn::Load(d, total), sums[i]), d, total);
      });
    });
  }

  void write_gradient(int64_t block, const float* totals, Output grad_weight) {
    block_ = block;
    std::copy_n(totals, volume(kernel_) * kLanes, weights_.at(0, 0, 0));
    weights_.write(planes(grad_weight, kernel_, 0), {{}, kernel_});
  }

 private:
  // Pages that a thread's convolutions never reach are never touched.
  static float* scratch() {
    thread_local const AlignedFloats memory =
        allocate_floats(3 * depthwise::kMaxPositions * kLanes);
    return memory.get();
  }

  template <class Void>
  Planes<Void> planes(Buffer<Void> all, const Extent& extent, int64_t image) const {
    const int64_t first = block_ * kLanes;
    return {all + (image * s_.groups + first) * volume(extent), extent,
            std::min(kLanes, s_.groups - first)};
  }

  Box load_source(int64_t job, Input source) {
    const Box tile = t_.tile_at(job % volume(t_.tiles));
    sources_.read(planes(source, t_.source, job / volume(t_.tiles)), t_.source_of(tile));
    return tile;
  }

  const ConvolutionShape& s_;
  const Tiling& t_;
  Extent kernel_;
  BlockedTile sources_;
  BlockedTile results_;
  BlockedTile weights_;
  int64_t block_ = -1;
  HWY_ALIGN float bias_[kLanes] = {};
};

int64_t parts_for(const ConvolutionShape& s, const Threads& threads) {
  const int64_t vectors = volume(s.output) * volume(s.kernel) + 4 * volume(s.input);
  return threads.parts(divide_up(s.groups, kLanes) * s.batch * vectors, kVectorsPerThread);
}

}  // namespace

void correlate_planes(const ConvolutionShape& s, const Tiling& tiling, Input source, Input weight,
                      Input bias, Output result, const Threads& threads) {
  const int64_t in_block = s.batch * volume(tiling.tiles);
  const int64_t jobs = divide_up(s.groups, kLanes) * in_block;
  share_among_workers(
      threads, jobs, parts_for(s, threads), [&] { return Worker(s, tiling); },
      [&](Worker& worker, int64_t job) {
        worker.load_filters(job / in_block, weight, bias);
        worker.correlate(job % in_block, source, result);
      });
}

// Where channels are too few for the threads, the positions are split too, as in split-K.
void sum_weight_gradient(const ConvolutionShape& s, Input input, Input grad_output,
                         Output grad_weight, const Threads& threads) {
  const Tiling tiling(s, false);
  const int64_t blocks = divide_up(s.groups, kLanes);
  const int64_t in_block = s.batch * volume(tiling.tiles);
  const int64_t wanted = parts_for(s, threads);
  const int64_t shares = wanted == 1 ? 1 : std::min(divide_up(8 * wanted, blocks), in_block);
  const int64_t size = volume(s.kernel) * kLanes;
  const AlignedFloats totals = allocate_floats(blocks * shares * size);
  share_among_workers(
      threads, blocks * shares, wanted, [&] { return Worker(s, tiling); },
      [&](Worker& worker, int64_t i) {
        std::fill_n(&totals[i * size], size, 0.0F);
        const int64_t share = i % shares;
        for (int64_t job = in_block * share / shares; job < in_block * (share + 1) / shares; ++job)
          worker.add_gradient(i / shares, job, input, grad_output, &totals[i * size]);
      });
  Worker worker(s, tiling);
  for (int64_t block = 0; block < blocks; ++block) {
    float* const first = &totals[block * shares * size];
    for (int64_t share = 1; share < shares; ++share)
      std::transform(first, first + size, first + share * size, first, std::plus());
    worker.write_gradient(block, first, grad_weight);
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(correlate_planes);
HWY_EXPORT(sum_weight_gradient);

void depthwise::convolve(const ConvolutionShape& s, Input input, Input weight, Input bias,
                         Output output, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(correlate_planes)(s, {s, false}, input, weight, bias, output, threads);
}

void depthwise::convolve_transposed(const ConvolutionShape& s, Input output, Input weight,
                                    Input bias, Output input, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(correlate_planes)(s, {s, true}, output, weight, bias, input, threads);
}

void depthwise::weight_gradient(const ConvolutionShape& s, Input input, Input grad_output,
                                Output grad_weight, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(sum_weight_gradient)(s, input, grad_output, grad_weight, threads);
}

}  // namespace foothill::kernels
#endif
