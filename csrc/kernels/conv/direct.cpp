// The rows of the product are filters, its depth channels and taps, and its columns places.
#include "kernels/conv/direct.h"

#include <algorithm>
#include <vector>

#include "kernels/common/shared_work.h"
#include "kernels/conv/sweep.h"

namespace foothill::kernels::direct {
namespace {

constexpr int64_t kMaxWeights = 512 << 10;  // In words.
constexpr int64_t kMaxLength = 1024;
constexpr int64_t kFiltersAtOnce = 8 * kMR;

// A pass seen as a plain convolution. For the input's gradient, channels and filters swap.
struct Filters {
  int64_t groups;
  int64_t count;  // In a group.
  int64_t channels;
  int64_t taps;
  bool swapped;
  bool pairs;

  int64_t channel_words() const { return divide_up(channels, pairs ? 2 : 1); }
  int64_t depth() const { return channel_words() * taps; }
};

// Writes [group, filter][word of channels][tap], and returns as pack_rows() does.
float pack_weights(const Filters& f, Input weight, float* to, const Threads& threads) {
  const int64_t next_filter = (f.swapped ? 1 : f.channels) * f.taps;
  const int64_t next_channel = (f.swapped ? f.count : 1) * f.taps;
  const int64_t padded = round_up(f.taps, kMaxLanes);
  std::vector<float> smallest(f.groups * f.count);
  threads.split(f.groups * f.count, (1 << 13) / f.depth(), [&](int64_t i, int64_t end) {
    const AlignedFloats staged = allocate_floats(f.channel_words() * padded);
    for (; i < end; ++i) {
      const int64_t first = i / f.count * f.count * f.channels * f.taps + i % f.count * next_filter;
      smallest[i] = pack_rows({weight + first, next_channel}, f.channels, f.taps, f.pairs,
                              {staged.get(), padded, microkernel_info().nr});
      for (int64_t word = 0; word < f.channel_words(); ++word) {
        std::copy_n(&staged[word * padded], f.taps, to + i * f.depth() + word * f.taps);
      }
    }
  });
  return std::ranges::min(smallest);
}

class Correlation {
 public:
  Correlation(const Filters& filters, const Sweep& sweep, Input weight, const Threads& threads)
      : f_(filters),
        sweep_(sweep),
        weights_(allocate_floats(f_.groups * f_.count * f_.depth())),
        smallest_weight_(pack_weights(f_, weight, weights_.get(), threads)),
        filter_rows_(multiples(kFiltersAtOnce, f_.depth())) {
    for (const int32_t row : multiples(f_.channel_words(), sweep_.patch_pitch())) {
      for (const int64_t shift : sweep_.shifts)
        window_rows_.push_back(static_cast<int32_t>(row + shift));
    }
  }

  void run(int64_t group, int64_t task, Input source, Input bias, Output result) const {
    float* const patch = scratch(0);
    float* const sums = scratch(1);
    const int64_t first = task * sweep_.length;
    const int64_t count = sweep_.places_in(task);
    const float smallest = sweep_.read_slabs({source, sweep_.source, f_.groups, f_.channels, group},
                                             f_.pairs, first, count, patch);
    const Arithmetic arithmetic =
        f_.pairs ? pair_arithmetic(smallest_weight_, smallest) : Arithmetic::kFma;
    const Epilogue to{Images(result, sweep_.result, f_.groups, f_.count, group).planes,
                      1,
                      1,
                      {bias ? bias + group * f_.count : bias, 1, 0}};
    const int64_t depth = f_.depth();
    // Each row of the patch is a stream, and narrow panels leave less time to fetch them all.
    const int64_t deepest = kMaxDirectKC * microkernel_info().nr / kMaxNR;
    const int64_t slice = divide_up(depth, divide_up(depth, deepest));
    for (int64_t top = 0; top < f_.count; top += kFiltersAtOnce) {
      const int64_t rows = std::min(kFiltersAtOnce, f_.count - top);
      for (int64_t k = 0; k < depth; k += slice) {
        const KernelArgs args{.m = rows,
                              .k = std::min(slice, depth - k),
                              .n = count,
                              .a = &weights_[(group * f_.count + top) * depth + k],
                              .lda = 0,
                              .c = sums,
                              .ldc = pitch_of(count),
                              .accumulate = k > 0,
                              .a_rows = filter_rows_.data(),
                              .b_rows = &window_rows_[k]};
        run_microkernel(args, {patch, 0, microkernel_info().nr}, arithmetic);
      }
      const auto write_row = [&](int64_t image, int64_t at, int64_t done, int64_t length) {
        write_block(to, {image, top, at, rows, length}, sums + done, pitch_of(count));
      };
      sweep_.grid.for_each_row(sweep_.result, first, count, write_row);
    }
  }

 private:
  const Filters& f_;
  const Sweep& sweep_;
  AlignedFloats weights_;
  float smallest_weight_;
  std::vector<int32_t> filter_rows_;
  std::vector<int32_t> window_rows_;
};

bool correlate(const ConvolutionShape& s, Pass pass, Input source, Input weight, Input bias,
               Output result, const Threads& threads) {
  const bool swapped = pass == Pass::kInputGradient;
  const Precision precision = common_precision(source, weight);
  const Filters filters{.groups = s.groups,
                        .count = swapped ? s.in_channels : s.out_channels,
                        .channels = swapped ? s.out_channels : s.in_channels,
                        .taps = volume(s.kernel),
                        .swapped = swapped,
                        .pairs = can_pair(precision)};
  if (s.groups * filters.count * filters.depth() > kMaxWeights) return false;
  const std::optional<Sweep> sweep =
      plan_sweep(s, pass, precision, filters.channel_words(), kMaxLength, threads);
  if (!sweep) return false;
  const Correlation correlation(filters, *sweep, weight, threads);
  const int64_t tasks = sweep->tasks;
  SharedWork work(s.groups * tasks, sweep->parts);
  threads.run(sweep->parts, [&](int64_t part) {
    work.take(part, [&](int64_t i, int64_t end) {
      for (; i < end; ++i) correlation.run(i / tasks, i % tasks, source, bias, result);
    });
  });
  return true;
}

}  // namespace

bool convolve(const ConvolutionShape& s, Input input, Input weight, Input bias, Output output,
              const Threads& threads) {
  return correlate(s, Pass::kOutput, input, weight, bias, output, threads);
}

bool convolve_transposed(const ConvolutionShape& s, Input output, Input weight, Input bias,
                         Output input, const Threads& threads) {
  return correlate(s, Pass::kInputGradient, output, weight, bias, input, threads);
}

}  // namespace foothill::kernels::direct
