// The weights' gradient. The rows of the product are channels and taps, its depth places, and its
// columns filters. Filters too few to fill a vector change places with the channels.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>
#include <vector>

#include "kernels/conv/direct.h"
#include "kernels/conv/sweep.h"

namespace foothill::kernels::direct {
namespace {

constexpr int64_t kMaxSums = 256 << 10;  // For each thread.

// The input or the output's gradient, and its channels in a group.
struct Factor {
  Input images;
  int64_t channels;
};

class WeightGradient {
 public:
  WeightGradient(int64_t groups, Factor windowed, Factor plain, const Sweep& sweep, bool pairs)
      : groups_(groups),
        windowed_(windowed),
        plain_(plain),
        sweep_(sweep),
        pairs_(pairs),
        width_(microkernel_info().nr),
        half_(round_up(sweep.patch_pitch() / 2, kMaxLanes)),
        place_rows_(multiples(sweep.length, width_)) {
    for (const int32_t row :
         multiples(windowed.channels, pairs ? 2 * half_ : sweep.patch_pitch())) {
      for (const int64_t shift : sweep.shifts) {
        window_rows_.push_back(
            static_cast<int32_t>(row + (pairs ? shift % 2 * half_ + shift / 2 : shift)));
      }
    }
  }

  void add(int64_t group, int64_t task, float* sums, int64_t stride) const {
    const int64_t first = task * sweep_.length;
    const int64_t count = sweep_.places_in(task);
    const int64_t depth = pairs_ ? divide_up(count, 2) : count;
    float* const patch = scratch(0);
    const Panels<float> columns{scratch(1), width_, depth * width_};
    read_patch(sweep_.grid, {plain_.images, sweep_.result, groups_, plain_.channels, group}, false,
               first, count, patch, pitch_of(count));
    const float smallest_in_columns =
        pack_rows({{patch}, 1, pitch_of(count)}, count, plain_.channels, pairs_, columns);

    const int64_t places = pairs_ ? 2 * depth : depth;
    sweep_.read_slabs({windowed_.images, sweep_.source, groups_, windowed_.channels, group}, false,
                      first, places, patch);
    const int64_t used = places + std::ranges::max(sweep_.shifts);
    float* const windows = pairs_ ? scratch(2) : patch;
    const Arithmetic arithmetic =
        pairs_ ? pair_arithmetic(pair_places(patch, used, windows), smallest_in_columns)
               : Arithmetic::kFma;
    const KernelArgs args{.m = std::ssize(window_rows_),
                          .k = depth,
                          .n = plain_.channels,
                          .a = windows,
                          .lda = 0,
                          .c = sums,
                          .ldc = stride,
                          .accumulate = true,
                          .a_rows = window_rows_.data(),
                          .b_rows = place_rows_.data()};
    run_microkernel(args, {columns.data, 0, columns.panel_stride}, arithmetic);
  }

 private:
  // A tap may start at an even place or an odd one, so each channel is paired in both ways.
  float pair_places(const float* patch, int64_t count, float* to) const {
    const auto pair = [&](int64_t odd) {
      return pack_pairs({{patch + odd}, sweep_.patch_pitch()}, windowed_.channels, count - odd,
                        Paired::kColumns, {to + odd * half_, 2 * half_, width_});
    };
    return std::min(pair(0), pair(1));
  }

  int64_t groups_;
  Factor windowed_;
  Factor plain_;
  const Sweep& sweep_;
  bool pairs_;
  int64_t width_;
  int64_t half_;  // The pitch of a row of pairs.
  std::vector<int32_t> place_rows_;
  std::vector<int32_t> window_rows_;
};

}  // namespace

bool weight_gradient(const ConvolutionShape& s, Input input, Input grad_output, Output grad_weight,
                     const Threads& threads) {
  const bool turned = s.out_channels < kMaxLanes && s.out_channels < s.in_channels;
  Factor windowed{input, s.in_channels};
  Factor plain{grad_output, s.out_channels};
  if (turned) std::swap(windowed, plain);
  const int64_t taps = volume(s.kernel);
  const int64_t rows = windowed.channels * taps;
  const int64_t stride = round_up(plain.channels, kMaxLanes);
  const int64_t size = s.groups * rows * stride;
  if (size > kMaxSums || 2 * plain.channels < stride) return false;
  const Precision precision = common_precision(input, grad_output);
  const bool pairs = can_pair(precision);
  const int64_t longest = std::min(kMaxDirectKC * (pairs ? 2 : 1),
                                   kMaxPatch / round_up(stride, kMaxNR) - 2 * kMaxLanes);
  const std::optional<Sweep> sweep =
      plan_sweep(s, turned ? Pass::kTurnedWeightGradient : Pass::kWeightGradient, precision,
                 windowed.channels, longest, threads);
  if (!sweep) return false;

  const WeightGradient gradient(s.groups, windowed, plain, *sweep, pairs);
  const int64_t tasks = sweep->tasks;
  const int64_t shares = std::min(sweep->parts, tasks);
  const AlignedFloats sums = allocate_floats(shares * size);
  threads.run(shares, [&](int64_t share) {
    std::fill_n(&sums[share * size], size, 0.0F);
    for (int64_t group = 0; group < s.groups; ++group) {
      for (int64_t task = tasks * share / shares; task < tasks * (share + 1) / shares; ++task) {
        gradient.add(group, task, &sums[share * size + group * rows * stride], stride);
      }
    }
  });

  // One factor is zero in the padding, but may meet a value of the other that is not finite.
  // The NaN that this makes is wrong, so any NaN leaves the work to the caller.
  std::atomic<bool> has_nan = false;
  // A matrix of the result is one group's, or if turned one filter's.
  const int64_t height = turned ? taps : rows;
  const Epilogue to{{grad_weight, 1, height, plain.channels * height}};
  threads.split(s.groups * rows, (1 << 13) / stride, [&](int64_t begin, int64_t end) {
    float* const own = &sums[begin * stride];
    const int64_t count = (end - begin) * stride;
    for (int64_t share = 1; share < shares; ++share) {
      std::transform(own, own + count, own + share * size, own, std::plus());
    }
    if (std::count_if(own, own + count, [](float sum) { return std::isnan(sum); }) > 0)
      has_nan = true;
    for_each_line(
        begin, end - begin, height, [&](int64_t matrix, int64_t row, int64_t done, int64_t length) {
          write_block(to, {matrix, row, 0, length, plain.channels}, own + done * stride, stride);
        });
  });
  return !has_nan;
}

}  // namespace foothill::kernels::direct
