// Implicit GEMM, with im2col fused into the packing of an operand. For each group:
//   forward           Y [filters, positions] = W im2col(X)
//   input gradient    dX = col2im(W^T dY)
//   weight gradient   dW = dY im2col(X)^T
// The positions of the whole batch form one axis, so small images waste no lanes.
#include "kernels/conv/convolution.h"

#include <algorithm>

#include "kernels/common/paths.h"
#include "kernels/conv/col2im.h"
#include "kernels/conv/depthwise.h"
#include "kernels/conv/im2col.h"
#include "kernels/gemm/matmul.h"

namespace foothill::kernels {
namespace {

constexpr Extent kOnes = {1, 1, 1};
constexpr Extent kZeros = {0, 0, 0};

bool is_pointwise(const ConvolutionShape& s) {
  return s.kernel == kOnes && s.stride == kOnes && s.padding == kZeros && s.input == s.output;
}

enum class Pass { kForward, kInputGradient, kWeightGradient };

enum class Path {
  kDepthwise,
  kPointwise,  // A 1x1 convolution is a GEMM on each image as it lies in memory.
  kIm2col,
  kCol2im,
};

Path select(const ConvolutionShape& s, Pass pass) {
  const bool pointwise = is_pointwise(s);
  const bool for_input = pass == Pass::kInputGradient;
  // A pointwise GEMM for each image needs images that fill several panels.
  return choose_path<Path>({
      {Path::kDepthwise, "conv.depthwise", depthwise::suits(s)},
      {Path::kPointwise, "conv.pointwise",
       pointwise && s.groups == 1 && pass != Pass::kWeightGradient, volume(s.input) >= 8 * kMaxNR},
      {Path::kIm2col, "conv.im2col", !for_input || pointwise},
      {Path::kCol2im, "conv.col2im", for_input},
  });
}

// Images as one [channels, positions] matrix each.
template <class Void>
Matrix<Void> planes(Buffer<Void> images, int64_t channels, int64_t positions) {
  return {images, positions, 1, channels * positions};
}

Epilogue biased(const OutputMatrix& c, Input bias) {
  return {c, 1, 1, {bias, 1, 0}};
}

// The result has `channels` planes in each group, of an element for each column of `im2col`.
void multiply_im2col(const InputMatrix& weights, const Im2col& im2col, int64_t channels, Input bias,
                     Output result, const Threads& threads) {
  const int64_t positions = volume(im2col.grid);
  const Epilogue to = biased(planes(result, im2col.groups * channels, positions), bias);
  const BlockReader read = [&](const Block& block, float* panel, int64_t stride) {
    read_im2col(im2col, block, panel, stride);
  };
  const BlockWriter write = [&](const Block& block, const float* sums, int64_t stride) {
    const int64_t channel = block.batch * channels + block.row;
    for_each_line(block.column, block.columns, positions,
                  [&](int64_t image, int64_t at, int64_t done, int64_t count) {
                    write_block(to, {image, channel, at, block.rows, count}, sums + done, stride);
                  });
  };
  matmul({im2col.groups, channels, im2col.rows(), im2col.columns()}, weights,
         operand_of(im2col.images, read), write, threads);
}

}  // namespace

void convolve(const ConvolutionShape& s, Input input, Input weight, Input bias, Output output,
              const Threads& threads) {
  const Path path = select(s, Pass::kForward);
  if (path == Path::kDepthwise) return depthwise::convolve(s, input, weight, bias, output, threads);
  if (path == Path::kPointwise) {
    const int64_t positions = volume(s.input);
    return matmul({s.batch, s.out_channels, s.in_channels, positions},
                  InputMatrix{weight, s.in_channels}, planes(input, s.in_channels, positions),
                  biased(planes(output, s.out_channels, positions), bias), threads);
  }
  const Im2col im2col = im2col_of(s, input);
  multiply_im2col(planes(weight, s.out_channels, im2col.rows()), im2col, s.out_channels, bias,
                  output, threads);
}

void convolve_transposed(const ConvolutionShape& s, Input output, Input weight, Input bias,
                         Output input, const Threads& threads) {
  const Path path = select(s, Pass::kInputGradient);
  if (path == Path::kDepthwise)
    return depthwise::convolve_transposed(s, output, weight, bias, input, threads);
  const InputMatrix transposed_weight{weight, 1, s.in_channels,
                                      s.groups == 1 ? 0 : s.out_channels * s.in_channels};
  if (path == Path::kPointwise) {
    const int64_t positions = volume(s.input);
    return matmul({s.batch, s.in_channels, s.out_channels, positions}, transposed_weight,
                  planes(output, s.out_channels, positions),
                  biased(planes(input, s.in_channels, positions), bias), threads);
  }

  if (path == Path::kCol2im) return convolve_col2im(s, output, weight, bias, input, threads);
  const Im2col im2col{output,   s.batch,  s.groups, s.out_channels,
                      s.output, s.output, kOnes,    {kZeros}};
  multiply_im2col(transposed_weight, im2col, s.in_channels, bias, input, threads);
}

void convolution_weight_gradient(const ConvolutionShape& s, Input input, Input grad_output,
                                 Output grad_weight, const Threads& threads) {
  if (select(s, Pass::kWeightGradient) == Path::kDepthwise)
    return depthwise::weight_gradient(s, input, grad_output, grad_weight, threads);
  const Im2col im2col = im2col_of(s, input);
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
  const BlockReader read = [&](const Block& block, float* rows, int64_t stride) {
    read_im2col(im2col, block, rows, stride);
  };
  const OutputMatrix result = planes(grad_weight, s.out_channels, im2col.rows());
  matmul({s.groups, s.out_channels, im2col.columns(), im2col.rows()},
         operand_of(grad_output, read_gradients),
         is_pointwise(s) ? operand_of(input, read_inputs) : transposed_operand_of(input, read),
         Epilogue{result}, threads);
}

void convolution_bias_gradient(int64_t batch, int64_t channels, int64_t positions,
                               Input grad_output, Output grad_bias, const Threads& threads) {
  const float one = 1;
  const InputMatrix ones{{&one}, 0, 0};
  const AlignedFloats of_planes = allocate_floats(batch * channels);
  matmul({1, 1, positions, batch * channels}, ones, InputMatrix{grad_output, 1, positions},
         Epilogue{{{of_planes.get()}}}, threads);
  matmul({1, 1, batch, channels}, ones, InputMatrix{{of_planes.get()}, channels},
         Epilogue{{grad_bias}}, threads);
}

}  // namespace foothill::kernels
