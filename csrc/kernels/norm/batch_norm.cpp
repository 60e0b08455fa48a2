// Two passes over each cache-sized tile of channels. Forward: moments, then scale and shift.
// Backward: the sums of dy and dy (x - mean), then dx.
#include "kernels/norm/batch_norm.h"

#include <cmath>

#include "kernels/common/cache.h"
#include "kernels/norm/affine.h"
#include "kernels/norm/block.h"
#include "kernels/norm/moments.h"

namespace foothill::kernels {
namespace {

ChannelBlock block_of(const BatchNorm& norm) {
  return {norm.batch, norm.channels, norm.positions, norm.channels * norm.positions,
          norm.positions};
}

double rstd_of(const BatchNorm& norm, double variance) {
  return 1 / std::sqrt(variance + norm.eps);
}

bool should_stream(const BatchNorm& norm, Input x, int64_t tensors) {
  return outgrows_cache(tensors * block_of(norm).size() * size_of(x.precision));
}

}  // namespace

void batch_norm_train(const BatchNorm& norm, Input x, Output y, float* mean, float* variance,
                      const Threads& threads) {
  for_each_tile(1, block_of(norm), threads, [&](const Tile& tile) {
    const int64_t offset = tile.first_channel * norm.positions;
    Moments moments;
    add_moments(x + offset, tile.block, moments, tile.threads);
    Affine affine;
    affine.streams = should_stream(norm, x, 2);
    for (int64_t i = 0; i < tile.block.channels; ++i) {
      const int64_t channel = tile.first_channel + i;
      const double biased = moments.m2[i] / static_cast<double>(moments.count);
      mean[channel] = static_cast<float>(moments.mean[i]);
      variance[channel] = static_cast<float>(biased);
      affine.set(i, moments.mean[i], rstd_of(norm, biased) * value_or(norm.weight, channel, 1),
                 value_or(norm.bias, channel, 0));
    }
    normalize(x + offset, tile.block, affine, y + offset, tile.threads);
  });
}

void batch_norm_evaluate(const BatchNorm& norm, Input x, const float* mean, const float* variance,
                         Output y, const Threads& threads) {
  for_each_tile(1, block_of(norm), threads, [&](const Tile& tile) {
    const int64_t offset = tile.first_channel * norm.positions;
    Affine affine;
    affine.streams = should_stream(norm, x, 2);
    for (int64_t i = 0; i < tile.block.channels; ++i) {
      const int64_t channel = tile.first_channel + i;
      const double rstd = rstd_of(norm, value_or(variance, channel, 1));
      affine.set(i, value_or(mean, channel, 0), rstd * value_or(norm.weight, channel, 1),
                 value_or(norm.bias, channel, 0));
    }
    normalize(x + offset, tile.block, affine, y + offset, tile.threads);
  });
}

void batch_norm_backward(const BatchNorm& norm, Input grad_y, Input x, const float* mean,
                         const float* variance, bool trained, const NormGradients& gradients,
                         const Threads& threads) {
  const bool needs_sums = trained || gradients.weight != nullptr || gradients.bias != nullptr;
  const double share = 1 / static_cast<double>(norm.batch * norm.positions);
  for_each_tile(1, block_of(norm), threads, [&](const Tile& tile) {
    const int64_t offset = tile.first_channel * norm.positions;
    PerChannel<double> rstd;
    Affine affine;
    affine.streams = should_stream(norm, x, 3);
    for (int64_t i = 0; i < tile.block.channels; ++i) {
      const int64_t channel = tile.first_channel + i;
      rstd[i] = rstd_of(norm, value_or(variance, channel, 1));
      affine.set(i, value_or(mean, channel, 0), rstd[i] * value_or(norm.weight, channel, 1), 0);
    }
    Feedback feedback;
    if (needs_sums) {
      GradientSums sums;
      sum_gradients(grad_y + offset, x + offset, tile.block, affine, sums, tile.threads);
      for (int64_t i = 0; i < tile.block.channels; ++i) {
        const int64_t channel = tile.first_channel + i;
        if (gradients.weight != nullptr) {
          gradients.weight[channel] = static_cast<float>(sums.products[i] * rstd[i]);
        }
        if (gradients.bias != nullptr) gradients.bias[channel] = static_cast<float>(sums.plain[i]);
        const double factor = value_or(norm.weight, channel, 1) * share;
        feedback.set(i, rstd[i], sums.plain[i] * factor, sums.products[i] * factor);
      }
    }
    if (!gradients.input) return;
    if (trained) {
      input_gradient(grad_y + offset, x + offset, tile.block, affine, feedback,
                     gradients.input + offset, tile.threads);
    } else {
      std::fill_n(affine.centre.begin(), tile.block.channels, 0.0F);
      normalize(grad_y + offset, tile.block, affine, gradients.input + offset, tile.threads);
    }
  });
}

}  // namespace foothill::kernels
