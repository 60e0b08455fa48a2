#include "kernels/norm/group_norm.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cache.h"
#include "kernels/norm/affine.h"
#include "kernels/norm/block.h"
#include "kernels/norm/moments.h"

namespace foothill::kernels {
namespace {

// One sample, with every `merged` channels counted as one.
ChannelBlock block_of(const GroupNorm& norm, int64_t merged) {
  const int64_t channels = norm.channels / merged;
  if (norm.channels_last) return {norm.positions, channels, merged, norm.channels, merged};
  return {1, channels, merged * norm.positions, 0, merged * norm.positions};
}

int64_t group_width(const GroupNorm& norm) {
  return norm.channels / norm.groups;
}

int64_t offset_of(const GroupNorm& norm, int64_t sample, int64_t channel) {
  return sample * norm.channels * norm.positions +
         channel * (norm.channels_last ? 1 : norm.positions);
}

// A tile's "channels" are groups. A span is as many of their true channels as a pass can take.
struct Span {
  int64_t offset;
  ChannelBlock block;
  int64_t first_channel;
  int64_t first_group;  // Counted from the start of the tile.
  int64_t group_width;

  // Calls body(index in the span, channel, group in the tile).
  template <class Body>
  void for_each(const Body& body) const {
    int64_t group_end = group_width - first_channel % group_width;
    for (int64_t i = 0, group = first_group; i < block.channels; ++group) {
      for (; i < std::min(group_end, block.channels); ++i) body(i, first_channel + i, group);
      group_end += group_width;
    }
  }
};

template <class Body>
void for_each_span(const GroupNorm& norm, const Tile& tile, const Body& body) {
  const int64_t width = group_width(norm);
  const int64_t channels = tile.block.channels * width;
  for (int64_t done = 0; done < channels; done += kTileChannels) {
    const int64_t first = tile.first_channel * width + done;
    body(Span{offset_of(norm, tile.sample, first),
              block_of(norm, 1).with_channels(std::min(kTileChannels, channels - done)), first,
              done / width, width});
  }
}

// The statistics start at the tile's first group.
template <class Real>
Affine affine_of(const GroupNorm& norm, const Span& span, const Real* mean, const Real* rstd) {
  Affine affine;
  affine.swish_scale = norm.swish_scale;
  span.for_each([&](int64_t i, int64_t channel, int64_t group) {
    affine.set(i, mean[group], rstd[group] * value_or(norm.weight, channel, 1),
               value_or(norm.bias, channel, 0));
  });
  return affine;
}

// One worker's sums for the weight's and the bias's gradients, over its samples.
struct ParameterSums {
  std::vector<double> weight;
  std::vector<double> bias;
};

void write_total(const std::vector<ParameterSums>& workers,
                 std::vector<double> ParameterSums::* parameter, int64_t channels, float* to) {
  if (to == nullptr) return;
  std::vector<double> total(channels);
  for (const ParameterSums& worker : workers) {
    std::ranges::transform(worker.*parameter, total, total.begin(), std::plus());
  }
  std::ranges::transform(total, to, [](double sum) { return static_cast<float>(sum); });
}

}  // namespace

void group_norm(const GroupNorm& norm, double eps, Input x, Output y, float* mean, float* rstd,
                const Threads& threads) {
  const int64_t width = group_width(norm);
  const bool streams = outgrows_cache(2 * offset_of(norm, norm.batch, 0) * size_of(x.precision));
  for_each_tile(norm.batch, block_of(norm, width), threads, [&](const Tile& tile) {
    Moments moments;
    add_moments(x + offset_of(norm, tile.sample, tile.first_channel * width), tile.block, moments,
                tile.threads);
    const int64_t first = tile.sample * norm.groups + tile.first_channel;
    PerChannel<double> tile_rstd;
    for (int64_t i = 0; i < tile.block.channels; ++i) {
      tile_rstd[i] = 1 / std::sqrt(moments.m2[i] / static_cast<double>(moments.count) + eps);
      mean[first + i] = static_cast<float>(moments.mean[i]);
      rstd[first + i] = static_cast<float>(tile_rstd[i]);
    }
    for_each_span(norm, tile, [&](const Span& span) {
      Affine affine = affine_of(norm, span, moments.mean.data(), tile_rstd.data());
      affine.streams = streams;
      normalize(x + span.offset, span.block, affine, y + span.offset, tile.threads);
    });
  });
}

void group_norm_backward(const GroupNorm& norm, Input grad_y, Input x, const float* mean,
                         const float* rstd, const NormGradients& gradients,
                         const Threads& threads) {
  const ChannelBlock groups = block_of(norm, group_width(norm));
  const double share = 1 / static_cast<double>(groups.channel_size());
  std::vector<ParameterSums> workers(threads.count());
  for_each_tile(norm.batch, groups, threads, [&](const Tile& tile) {
    const float* tile_mean = mean + tile.sample * norm.groups + tile.first_channel;
    const float* tile_rstd = rstd + tile.sample * norm.groups + tile.first_channel;
    ParameterSums& parameters = workers[tile.worker];
    parameters.weight.resize(norm.channels);
    parameters.bias.resize(norm.channels);
    GradientSums by_group;
    by_group.clear(tile.block.channels);
    for_each_span(norm, tile, [&](const Span& span) {
      GradientSums sums;
      sum_gradients(grad_y + span.offset, x + span.offset, span.block,
                    affine_of(norm, span, tile_mean, tile_rstd), sums, tile.threads);
      span.for_each([&](int64_t i, int64_t channel, int64_t group) {
        parameters.weight[channel] += sums.products[i] * tile_rstd[group];
        parameters.bias[channel] += sums.plain[i];
        const double factor = value_or(norm.weight, channel, 1) * share;
        by_group.plain[group] += sums.plain[i] * factor;
        by_group.products[group] += sums.products[i] * factor;
      });
    });
    if (!gradients.input) return;
    for_each_span(norm, tile, [&](const Span& span) {
      Feedback feedback;
      span.for_each([&](int64_t i, int64_t /*channel*/, int64_t group) {
        feedback.set(i, tile_rstd[group], by_group.plain[group], by_group.products[group]);
      });
      input_gradient(grad_y + span.offset, x + span.offset, span.block,
                     affine_of(norm, span, tile_mean, tile_rstd), feedback,
                     gradients.input + span.offset, tile.threads);
    });
  });
  write_total(workers, &ParameterSums::weight, norm.channels, gradients.weight);
  write_total(workers, &ParameterSums::bias, norm.channels, gradients.bias);
}

}  // namespace foothill::kernels
