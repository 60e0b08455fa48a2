// Each pass is weights times windows, or gradients times transposed windows. The windows of the
// whole batch form one matrix, so small images waste no lanes.
#include "kernels/convolution/convolution.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "kernels/convolution/windows.h"
#include "kernels/matmul/matmul.h"

namespace foothill::kernels {
namespace {

constexpr Extent kOnes = {1, 1, 1};
constexpr Extent kZeros = {0, 0, 0};
constexpr int64_t kCopyGrain = 1 << 15;

template <class Body>
void for_each_index(const Extent& extent, const Body& body) {
  for (int64_t z = 0; z < extent[0]; ++z) {
    for (int64_t y = 0; y < extent[1]; ++y) {
      for (int64_t x = 0; x < extent[2]; ++x) body(Extent{z, y, x});
    }
  }
}

// Calls body(line, index in line, items before, count) on [first, first + count), cut into lines.
template <class Body>
void for_each_line(int64_t first, int64_t count, int64_t line_length, const Body& body) {
  int64_t line = first / line_length;
  int64_t at = first % line_length;
  for (int64_t done = 0; done < count; ++line, at = 0) {
    const int64_t length = std::min(count - done, line_length - at);
    body(line, at, done, length);
    done += length;
  }
}

bool is_pointwise(const ConvolutionShape& s) {
  return s.kernel == kOnes && s.stride == kOnes && s.padding == kZeros && s.input == s.output;
}

// Each image is then a matrix as it stands, and wide enough to fill its panels.
bool is_plain_product(const ConvolutionShape& s) {
  return is_pointwise(s) && s.groups == 1 && volume(s.input) >= 8 * kMaxPanelWidth;
}

// Images as one [channels, positions] matrix each.
template <class Void>
Matrix<Void> planes(Buffer<Void> images, int64_t channels, int64_t positions) {
  return {images, positions, 1, channels * positions};
}

Destination biased(const OutputMatrix& c, Input bias) {
  return {c, 1, 1, {bias, 1, 0}};
}

Operand operand_of(Input data, const BlockReader& read) {
  return data.precision == Precision::kBFloat16 ? Operand(BFloat16Reader{read}) : Operand(read);
}

Windows forward_windows(const ConvolutionShape& s, Input input) {
  Windows windows{input, s.batch, s.groups, s.in_channels, s.input, s.output, s.stride, {}};
  for_each_index(s.kernel, [&](Extent tap) {
    for (int axis = 0; axis < 3; ++axis) tap[axis] = tap[axis] * s.dilation[axis] - s.padding[axis];
    windows.taps.push_back(tap);
  });
  return windows;
}

// The window at q gives the result at first + q * step.
struct Placement {
  Output images;
  Input bias;
  int64_t channels;  // In each group.
  Extent extent;
  Extent first = kZeros;
  Extent step = kOnes;
};

void multiply_windows(const InputMatrix& weights, const Windows& windows, const Placement& to,
                      const Threads& threads) {
  const Extent& grid = windows.grid;
  const OutputMatrix all = planes(to.images, windows.groups * to.channels, volume(to.extent));
  // Evenly spaced results form a line: a whole image if they are dense, and otherwise a row.
  const bool dense = to.step == kOnes;
  const int64_t lines_in_image = dense ? 1 : grid[0] * grid[1];

  const BlockReader read = [&](const Block& block, float* panel, int64_t stride) {
    read_windows(windows, block, panel, stride);
  };
  const BlockWriter write = [&](const Block& block, const float* sums, int64_t stride) {
    const int64_t channel = block.batch * to.channels + block.row;
    for_each_line(block.column, block.columns, volume(grid) / lines_in_image,
                  [&](int64_t line, int64_t at, int64_t done, int64_t count) {
                    const int64_t row = line % lines_in_image;
                    const int64_t z = to.first[0] + row / grid[1] * to.step[0];
                    const int64_t y = to.first[1] + row % grid[1] * to.step[1];
                    OutputMatrix c = all.from(line / lines_in_image, 0,
                                              (z * to.extent[1] + y) * to.extent[2] + to.first[2]);
                    c.column_stride = to.step[2];
                    write_block(biased(c, to.bias), {0, channel, at, block.rows, count},
                                sums + done, stride);
                  });
  };
  matmul({windows.groups, to.channels, windows.rows(), windows.columns()}, weights,
         operand_of(windows.images, read), write, threads);
}

// Input positions that are equal modulo the stride are reached by the same taps. So each such
// *phase* is a convolution of the output with a stride of 1, and no product is wasted on zeros.
struct Phase {
  Extent first;
  Extent grid;
  std::vector<Extent> taps;
  std::vector<int64_t> kernel_indices;
};

Phase phase_at(const ConvolutionShape& s, const Extent& first) {
  Phase phase{first, {}, {}, {}};
  for (int axis = 0; axis < 3; ++axis) {
    phase.grid[axis] = divide_up(s.input[axis] - first[axis], s.stride[axis]);
  }
  int64_t index = 0;
  for_each_index(s.kernel, [&](Extent tap) {
    bool reaches = true;
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t distance = first[axis] + s.padding[axis] - tap[axis] * s.dilation[axis];
      reaches &= distance % s.stride[axis] == 0;
      tap[axis] = distance / s.stride[axis];
    }
    if (reaches) {
      phase.taps.push_back(tap);
      phase.kernel_indices.push_back(index);
    }
    ++index;
  });
  return phase;
}

// From [group, out, in, kernel] to [group, in, out, the phase's taps].
template <class T>
void exchange_channels(const ConvolutionShape& s, const Phase& phase, const T* weight, T* to,
                       const Threads& threads) {
  constexpr int64_t kTogether = 16;  // Output channels whose cache lines stay in L1 meanwhile.
  const int64_t kernel = volume(s.kernel);
  const int64_t taps = std::ssize(phase.taps);
  const auto copy_rows = [&](int64_t group, int64_t first_in, int64_t /*done*/, int64_t ins) {
    for (int64_t out = 0; out < s.out_channels; out += kTogether) {
      const int64_t outs = std::min(kTogether, s.out_channels - out);
      for (int64_t in = first_in; in < first_in + ins; ++in) {
        const T* from = weight + ((group * s.out_channels + out) * s.in_channels + in) * kernel;
        T* place = to + ((group * s.in_channels + in) * s.out_channels + out) * taps;
        for (int64_t i = 0; i < outs; ++i, from += s.in_channels * kernel) {
          if (taps == kernel) {
            place = std::copy_n(from, taps, place);
          } else {
            for (const int64_t index : phase.kernel_indices) *place++ = from[index];
          }
        }
      }
    }
  };
  threads.split(s.groups * s.in_channels, kCopyGrain / (s.out_channels * taps),
                [&](int64_t begin, int64_t end) {
                  for_each_line(begin, end - begin, s.in_channels, copy_rows);
                });
}

void fill_with_zeros(Output to, int64_t count, const Threads& threads) {
  threads.split(count, kCopyGrain, [&](int64_t begin, int64_t end) {
    std::memset((to + begin).data, 0, (end - begin) * size_of(to.precision));
  });
}

}  // namespace

void convolve(const ConvolutionShape& s, Input input, Input weight, Input bias, Output output,
              const Threads& threads) {
  if (is_plain_product(s)) {
    const int64_t positions = volume(s.input);
    return matmul({s.batch, s.out_channels, s.in_channels, positions},
                  InputMatrix{weight, s.in_channels}, planes(input, s.in_channels, positions),
                  biased(planes(output, s.out_channels, positions), bias), threads);
  }
  const Windows windows = forward_windows(s, input);
  multiply_windows(planes(weight, s.out_channels, windows.rows()), windows,
                   {output, bias, s.out_channels, s.output}, threads);
}

void convolve_transposed(const ConvolutionShape& s, Input output, Input weight, Input bias,
                         Output input, const Threads& threads) {
  const InputMatrix lone_tap{weight, 1, s.in_channels,
                             s.groups == 1 ? 0 : s.out_channels * s.in_channels};
  if (is_plain_product(s)) {
    const int64_t positions = volume(s.input);
    return matmul({s.batch, s.in_channels, s.out_channels, positions}, lone_tap,
                  planes(output, s.out_channels, positions),
                  biased(planes(input, s.in_channels, positions), bias), threads);
  }

  std::vector<Phase> phases;
  Extent phase_counts;
  for (int axis = 0; axis < 3; ++axis) phase_counts[axis] = std::min(s.stride[axis], s.input[axis]);
  for_each_index(phase_counts, [&](const Extent& first) { phases.push_back(phase_at(s, first)); });
  if (!bias && std::erase_if(phases, [](const Phase& p) { return p.taps.empty(); }) > 0) {
    fill_with_zeros(input, s.batch * s.groups * s.in_channels * volume(s.input), threads);
  }

  for (const Phase& phase : phases) {
    const Windows windows{output,   s.batch,    s.groups, s.out_channels,
                          s.output, phase.grid, kOnes,    phase.taps};
    InputMatrix weights = lone_tap;
    std::unique_ptr<char[]> exchanged;
    if (s.kernel != kOnes && !phase.taps.empty()) {
      exchanged = std::make_unique_for_overwrite<char[]>(s.groups * s.in_channels * windows.rows() *
                                                         size_of(weight.precision));
      const Output copy{exchanged.get(), weight.precision};
      with_element_type(weight.precision, [&]<class T>(T) {
        exchange_channels(s, phase, weight.as<T>(), copy.as<T>(), threads);
      });
      weights = planes(Input(copy), s.in_channels, windows.rows());
    }
    multiply_windows(weights, windows, {input, bias, s.in_channels, s.input, phase.first, s.stride},
                     threads);
  }
}

void convolution_weight_gradient(const ConvolutionShape& s, Input input, Input grad_output,
                                 Output grad_weight, const Threads& threads) {
  const Windows windows = forward_windows(s, input);
  const int64_t positions = volume(s.output);
  const InputMatrix gradients = planes(grad_output, s.groups * s.out_channels, positions);
  const InputMatrix inputs = planes(input, s.groups * s.in_channels, positions);

  const BlockReader read_gradients = [&](const Block& block, float* rows, int64_t stride) {
    const int64_t channel = block.batch * s.out_channels + block.row;
    for_each_line(block.column, block.columns, positions,
                  [&](int64_t image, int64_t at, int64_t done, int64_t length) {
                    read_block(gradients, {image, channel, at, block.rows, length}, rows + done,
                               stride);
                  });
  };
  const BlockReader read_inputs = [&](const Block& block, float* panel, int64_t stride) {
    const int64_t channel = block.batch * s.in_channels + block.column;
    for_each_line(block.row, block.rows, positions,
                  [&](int64_t image, int64_t at, int64_t done, int64_t length) {
                    read_block(inputs.transposed(), {image, at, channel, length, block.columns},
                               panel + done * stride, stride);
                  });
  };
  const BlockReader read_transposed = [&](const Block& block, float* panel, int64_t stride) {
    constexpr int64_t kChunk = 48;
    alignas(64) float chunk[kMaxPanelWidth * kChunk];
    for (int64_t done = 0; done < block.rows; done += kChunk) {
      const int64_t length = std::min(kChunk, block.rows - done);
      read_windows(windows, {block.batch, block.column, block.row + done, block.columns, length},
                   chunk, kChunk);
      read_block({{chunk, Precision::kFloat32}, 1, kChunk}, {0, 0, 0, length, block.columns},
                 panel + done * stride, stride);
    }
  };
  matmul({s.groups, s.out_channels, windows.columns(), windows.rows()},
         operand_of(grad_output, read_gradients),
         operand_of(input, is_pointwise(s) ? read_inputs : read_transposed),
         Destination{planes(grad_weight, s.out_channels, windows.rows())}, threads);
}

void convolution_bias_gradient(int64_t batch, int64_t channels, int64_t positions,
                               Input grad_output, Output grad_bias, const Threads& threads) {
  const float one = 1;
  const InputMatrix ones{{&one}, 0, 0};
  const AlignedFloats of_planes = allocate_floats(batch * channels);
  matmul({1, 1, positions, batch * channels}, ones, InputMatrix{grad_output, 1, positions},
         Destination{{{of_planes.get()}}}, threads);
  matmul({1, 1, batch, channels}, ones, InputMatrix{{of_planes.get()}, channels},
         Destination{{grad_bias}}, threads);
}

}  // namespace foothill::kernels
