// W^T dY has an element for each (input channel, tap) and output position. col2im is fused into
// that GEMM's epilogue, which adds each element to the input position that its tap meets. A task
// owns a box of dX, so threads share no sums, and the box's float32 sums are the only scratch
// memory.
#include "kernels/conv/col2im.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/common/shared_work.h"
#include "kernels/conv/im2col.h"
#include "kernels/gemm/matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/col2im.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd-inl.h"

#ifndef FOOTHILL_KERNELS_CONV_COL2IM_ONCE_
#define FOOTHILL_KERNELS_CONV_COL2IM_ONCE_
namespace foothill::kernels {
namespace {

struct Range {
  int64_t first;
  int64_t count;

  bool holds(int64_t index) const { return index >= first && index < first + count; }
};

// A line of `count` products, which go `step` apart.
struct Line {
  int64_t from;
  int64_t to;
  int64_t count;
};

}  // namespace
}  // namespace foothill::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

// Adds zeros to as much as a vector beyond the line.
template <int64_t kStep>
HWY_INLINE void add_vectors(const float* from, float* to, int64_t count) {
  const FloatTag d;
  const hn::Rebind<uint32_t, hn::ScalableTag<uint64_t>> half;
  const auto spaced = [&](int64_t i) HWY_ATTR {
    if constexpr (kStep == 1) {
      return hn::LoadU(d, from + i);
    } else {
      const auto words = hn::LoadU(half, reinterpret_cast<const uint32_t*>(from) + i / 2);
      return hn::BitCast(d, hn::PromoteTo(hn::ScalableTag<uint64_t>(), words));
    }
  };
  int64_t i = 0;
  for (; i + kLanes <= count * kStep; i += kLanes) {
    hn::StoreU(hn::Add(hn::LoadU(d, to + i), spaced(i)), d, to + i);
  }
  if (i == count * kStep) return;
  const Floats last = hn::IfThenElseZero(hn::FirstN(d, count * kStep - i), spaced(i));
  hn::StoreU(hn::Add(hn::LoadU(d, to + i), last), d, to + i);
}

}  // namespace

void add_lines(const std::vector<Line>& lines, int64_t step, const float* from, float* to) {
  for (const Line line : lines) {
    if (step == 1) {
      add_vectors<1>(from + line.from, to + line.to, line.count);
      continue;
    }
#if HWY_TARGET != HWY_SCALAR
    if (step == 2) {
      add_vectors<2>(from + line.from, to + line.to, line.count);
      continue;
    }
#endif
    for (int64_t i = 0; i < line.count; ++i) to[line.to + i * step] += from[line.from + i];
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(add_lines);

namespace {

constexpr int64_t kMaxSums = 256 << 10;
constexpr int64_t kWorkPerThread = 1 << 17;

// The axes of the input, with depth, height and width first so that an Extent's indices serve.
enum Axis { kWidth = 2, kImages = 3, kChannels = 4 };
using Sizes = std::array<int64_t, 5>;
using Box = std::array<Range, 5>;

// The spare vector keeps one line's additions from overlapping the next one's.
int64_t pitch_of(int64_t width) {
  return round_up(width, kMaxLanes) + kMaxLanes;
}

int64_t sums_in(const Sizes& box) {
  return box[0] * box[1] * pitch_of(box[kWidth]) * box[kImages] * box[kChannels];
}

// Rounds towards plus infinity, for a value of either sign.
int64_t ceiling(int64_t value, int64_t divisor) {
  return value > 0 ? divide_up(value, divisor) : value / divisor;
}

// The outputs o in `within` for which o * stride + shift is in `target`.
Range outputs_reaching(Range target, int64_t stride, int64_t shift, Range within) {
  const int64_t first = std::max(ceiling(target.first - shift, stride), within.first);
  const int64_t end =
      std::min(ceiling(target.first + target.count - shift, stride), within.first + within.count);
  return {first, std::max<int64_t>(end - first, 0)};
}

// How many boxes to cut each axis into. A cut between channels packs the output again, and one
// between positions the weights. A cut within an image also repeats the products at its edge.
Sizes choose_cuts(const ConvolutionShape& s, const Sizes& whole, int64_t threads) {
  Sizes cuts{1, 1, 1, 1, 1};
  for (;;) {
    Sizes box;
    int64_t tasks = s.groups;
    for (size_t axis = 0; axis < box.size(); ++axis) {
      box[axis] = divide_up(whole[axis], cuts[axis]);
      tasks *= cuts[axis];
    }
    const bool fits = sums_in(box) <= kMaxSums;
    if (fits && 8 * round_up(tasks, threads) <= 9 * tasks) return cuts;
    const int64_t rows = box[kChannels] * volume(s.kernel);
    const int64_t columns = box[kImages] * box[0] * box[1] * box[2] / volume(s.stride);
    constexpr int64_t kEnoughRows = 256;
    int64_t axis = std::max_element(box.begin(), box.begin() + kWidth) - box.begin();
    if (box[kWidth] > 8 * box[axis] || box[axis] == 1) axis = kWidth;
    if (box[kChannels] > 1 && rows > kEnoughRows) axis = kChannels;
    if (box[kImages] > 1 && (columns > rows || box[kChannels] == 1)) axis = kImages;
    if (box[axis] == 1) axis = std::ranges::max_element(box) - box.begin();
    if (box[axis] == 1) return cuts;
    cuts[axis] = std::min(2 * cuts[axis], whole[axis]);
  }
}

class BoxTask {
 public:
  BoxTask(const ConvolutionShape& shape, int64_t group, const Box& box, float* sums)
      : s_(shape),
        group_(group),
        box_(box),
        sums_(sums),
        pitch_(pitch_of(box[kWidth].count)),
        image_size_(box[0].count * box[1].count * pitch_),
        channel_size_(box[kImages].count * image_size_) {
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t reach = (s_.kernel[axis] - 1) * s_.dilation[axis];
      const Range outputs =
          outputs_reaching({box[axis].first - reach, box[axis].count + reach}, s_.stride[axis],
                           -s_.padding[axis], {0, s_.output[axis]});
      origin_[axis] = outputs.first;
      grid_[axis] = outputs.count;
    }
  }

  void accumulate(Input output, Input weight) {
    std::fill_n(sums_, box_[kChannels].count * channel_size_, 0.0F);
    const int64_t taps = volume(s_.kernel);
    const int64_t first_plane = box_[kImages].first * s_.groups * s_.out_channels;
    const Im2col im2col{output + first_plane * volume(s_.output),
                        box_[kImages].count,
                        s_.groups,
                        s_.out_channels,
                        s_.output,
                        grid_,
                        {1, 1, 1},
                        {origin_}};
    const BlockReader read = [&](Block block, float* panel, int64_t stride) {
      block.batch = group_;
      read_im2col(im2col, block, panel, stride);
    };
    const Input weights =
        weight + (group_ * s_.out_channels * s_.in_channels + box_[kChannels].first) * taps;
    matmul({1, box_[kChannels].count * taps, s_.out_channels, im2col.columns()},
           InputMatrix{weights, 1, s_.in_channels * taps}, operand_of(output, read),
           [this](const Block& block, const float* products, int64_t stride) {
             add(block, products, stride);
           });
  }

  void finish(Input bias, Output input) const {
    const int64_t first_channel = group_ * s_.in_channels + box_[kChannels].first;
    for (int64_t image = 0; image < box_[kImages].count; ++image) {
      const int64_t first_plane =
          (box_[kImages].first + image) * s_.groups * s_.in_channels + first_channel;
      for (int64_t channel = 0; channel < box_[kChannels].count; ++channel) {
        const Epilogue to{{input + (first_plane + channel) * volume(s_.input), s_.input[2], 1,
                           s_.input[1] * s_.input[2]},
                          1,
                          1,
                          {bias ? bias + (first_channel + channel) : bias, 0, 0}};
        for (int64_t z = 0; z < box_[0].count; ++z) {
          write_block(
              to, {box_[0].first + z, box_[1].first, box_[2].first, box_[1].count, box_[2].count},
              sums_ + channel * channel_size_ + image * image_size_ + z * box_[1].count * pitch_,
              pitch_);
        }
      }
    }
  }

 private:
  void add(const Block& block, const float* products, int64_t stride) {
    const int64_t taps = volume(s_.kernel);
    if (block.column != columns_.first || block.columns != columns_.count)
      find_lines({block.column, block.columns});
    for (int64_t row = block.row; row < block.row + block.rows; ++row, products += stride) {
      HWY_DYNAMIC_DISPATCH(add_lines)(lines_[row % taps], s_.stride[2], products,
                                      sums_ + row / taps * channel_size_);
    }
  }

  // Where each tap sends these columns, which is the same for every channel.
  void find_lines(Range columns) {
    columns_ = columns;
    lines_.resize(volume(s_.kernel));
    auto lines = lines_.begin();
    for_each_index(s_.kernel, [&](Extent shift) {
      std::array<Range, 3> inside;
      for (int axis = 0; axis < 3; ++axis) {
        shift[axis] = origin_[axis] * s_.stride[axis] + shift[axis] * s_.dilation[axis] -
                      s_.padding[axis] - box_[axis].first;
        inside[axis] =
            outputs_reaching({0, box_[axis].count}, s_.stride[axis], shift[axis], {0, grid_[axis]});
      }
      lines->clear();
      for_each_line(columns.first, columns.count, grid_[2],
                    [&](int64_t line, int64_t at, int64_t done, int64_t count) {
                      const int64_t z = line / grid_[1] % grid_[0];
                      const int64_t y = line % grid_[1];
                      const int64_t x = std::max(at, inside[2].first);
                      const int64_t end = std::min(at + count, inside[2].first + inside[2].count);
                      if (!inside[0].holds(z) || !inside[1].holds(y) || x >= end) return;
                      const int64_t row = (z * s_.stride[0] + shift[0]) * box_[1].count +
                                          y * s_.stride[1] + shift[1];
                      lines->push_back({done + x - at,
                                        line / (grid_[0] * grid_[1]) * image_size_ + row * pitch_ +
                                            x * s_.stride[2] + shift[2],
                                        end - x});
                    });
      ++lines;
    });
  }

  const ConvolutionShape& s_;
  int64_t group_;
  Box box_;
  float* sums_;  // [channel, image, depth, height, pitch]
  int64_t pitch_;
  int64_t image_size_;
  int64_t channel_size_;
  Extent origin_;  // Of the outputs that reach the box,
  Extent grid_;    // and their extent.
  Range columns_{0, 0};
  std::vector<std::vector<Line>> lines_;  // By tap, for those columns.
};

}  // namespace

void convolve_col2im(const ConvolutionShape& s, Input output, Input weight, Input bias,
                     Output input, const Threads& threads) {
  const Sizes whole{s.input[0], s.input[1], s.input[2], s.batch, s.in_channels};
  const int64_t work =
      s.batch * s.groups * s.in_channels * s.out_channels * volume(s.kernel) * volume(s.output);
  const int64_t parts = threads.parts(work, kWorkPerThread);
  const Sizes cuts = choose_cuts(s, whole, parts);
  const int64_t tasks = std::accumulate(cuts.begin(), cuts.end(), s.groups, std::multiplies());
  share_work(threads, tasks, divide_up(kWorkPerThread, std::max<int64_t>(work / tasks, 1)),
             [&](int64_t task, int64_t end) {
               thread_local const AlignedFloats sums = allocate_floats(kMaxSums);
               for (; task < end; ++task) {
                 Box box;
                 int64_t rest = task;
                 for (const int axis : {+kChannels, +kWidth, 1, 0, +kImages}) {
                   const int64_t index = rest % cuts[axis];
                   rest /= cuts[axis];
                   const int64_t first = whole[axis] * index / cuts[axis];
                   box[axis] = {first, whole[axis] * (index + 1) / cuts[axis] - first};
                 }
                 BoxTask box_task(s, rest, box, sums.get());
                 box_task.accumulate(output, weight);
                 box_task.finish(bias, input);
               }
             });
}

}  // namespace foothill::kernels
#endif
