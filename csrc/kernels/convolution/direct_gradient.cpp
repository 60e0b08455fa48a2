// The weights' gradient. The rows of the product are channels and taps, its depth places, and its
// columns filters.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>
#include <vector>

#include "kernels/convolution/direct.h"
#include "kernels/convolution/sweep.h"

namespace foothill::kernels::direct {
namespace {

constexpr int64_t kMaxSums = 256 << 10;  // For each thread.

class WeightGradient {
 public:
  WeightGradient(const ConvolutionShape& shape, const Sweep& sweep, bool pairs)
      : s_(shape),
        sweep_(sweep),
        pairs_(pairs),
        width_(tile_geometry().panel_width),
        half_(round_up(sweep.patch_pitch() / 2, kMaxLanes)),
        place_rows_(multiples(sweep.length, width_)) {
    for (const int32_t row : multiples(s_.in_channels, pairs ? 2 * half_ : sweep.patch_pitch())) {
      for (const int64_t shift : sweep.shifts) {
        window_rows_.push_back(
            static_cast<int32_t>(row + (pairs ? shift % 2 * half_ + shift / 2 : shift)));
      }
    }
  }

  void add(int64_t group, int64_t task, Input input, Input grad_output, float* sums,
           int64_t stride) const {
    const int64_t first = task * sweep_.length;
    const int64_t count = sweep_.places_in(task);
    const int64_t depth = pairs_ ? divide_up(count, 2) : count;
    float* const patch = scratch(0);
    const Panels<float> gradients{scratch(1), width_, depth * width_};
    read_patch(sweep_.grid, {grad_output, s_.output, s_.groups, s_.out_channels, group}, false,
               first, count, patch, pitch_of(count));
    const float smallest_gradient =
        pack_rows({{patch}, 1, pitch_of(count)}, count, s_.out_channels, pairs_, gradients);

    const int64_t used = (pairs_ ? 2 * depth : depth) + sweep_.halo;
    read_patch(sweep_.grid, {input, s_.input, s_.groups, s_.in_channels, group}, false,
               first - sweep_.lead, used, patch, sweep_.patch_pitch());
    float* const windows = pairs_ ? scratch(2) : patch;
    const Arithmetic arithmetic =
        pairs_ ? pair_arithmetic(pair_places(patch, used, windows), smallest_gradient)
               : Arithmetic::kFloats;
    const Strip strip{.rows = std::ssize(window_rows_),
                      .depth = depth,
                      .columns = s_.out_channels,
                      .a = windows,
                      .a_stride = 0,
                      .sums = sums,
                      .sums_stride = stride,
                      .accumulate = true,
                      .a_rows = window_rows_.data(),
                      .b_rows = place_rows_.data()};
    multiply_panels(strip, {gradients.data, 0, gradients.panel_stride}, arithmetic);
  }

 private:
  // A tap may start at an even place or an odd one, so each channel is paired in both ways.
  float pair_places(const float* patch, int64_t count, float* to) const {
    const auto pair = [&](int64_t odd) {
      return pack_pairs({{patch + odd}, sweep_.patch_pitch()}, s_.in_channels, count - odd,
                        Paired::kColumns, {to + odd * half_, 2 * half_, width_});
    };
    return std::min(pair(0), pair(1));
  }

  const ConvolutionShape& s_;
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
  const int64_t rows = s.in_channels * volume(s.kernel);
  const int64_t stride = round_up(s.out_channels, kMaxLanes);
  const int64_t size = s.groups * rows * stride;
  if (size > kMaxSums || 2 * s.out_channels < stride) return false;
  const Precision precision = common_precision(input, grad_output);
  const bool pairs = can_pair(precision);
  const int64_t longest = std::min(kMaxSlice * (pairs ? 2 : 1),
                                   kMaxPatch / round_up(stride, kMaxPanelWidth) - 2 * kMaxLanes);
  const std::optional<Sweep> sweep =
      plan_sweep(s, Pass::kWeightGradient, precision, s.in_channels, longest, threads);
  if (!sweep) return false;

  const WeightGradient gradient(s, *sweep, pairs);
  const int64_t tasks = sweep->tasks;
  const int64_t shares = std::min(sweep->parts, tasks);
  const AlignedFloats sums = allocate_floats(shares * size);
  threads.run(shares, [&](int64_t share) {
    std::fill_n(&sums[share * size], size, 0.0F);
    for (int64_t group = 0; group < s.groups; ++group) {
      for (int64_t task = tasks * share / shares; task < tasks * (share + 1) / shares; ++task) {
        gradient.add(group, task, input, grad_output, &sums[share * size + group * rows * stride],
                     stride);
      }
    }
  });

  // A place in the padding has a gradient of zero, but may meet a real input that is not finite.
  // The NaN that this makes is wrong, so any NaN leaves the work to the caller.
  std::atomic<bool> has_nan = false;
  const Destination to{{grad_weight, 1, rows, s.out_channels * rows}};
  threads.split(s.groups * rows, (1 << 13) / stride, [&](int64_t begin, int64_t end) {
    float* const own = &sums[begin * stride];
    const int64_t count = (end - begin) * stride;
    for (int64_t share = 1; share < shares; ++share) {
      std::transform(own, own + count, own + share * size, own, std::plus());
    }
    if (std::count_if(own, own + count, [](float sum) { return std::isnan(sum); }) > 0)
      has_nan = true;
    for_each_line(
        begin, end - begin, rows, [&](int64_t group, int64_t row, int64_t done, int64_t length) {
          write_block(to, {group, row, 0, length, s.out_channels}, own + done * stride, stride);
        });
  });
  return !has_nan;
}

}  // namespace foothill::kernels::direct
