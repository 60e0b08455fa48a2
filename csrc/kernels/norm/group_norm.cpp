// Two passes over each cache-sized tile of groups: one for the moments, one to normalise. For large
// contiguous groups they are software-pipelined: one loop normalises a group and sums the next.
#include "kernels/norm/group_norm.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "kernels/common/cache.h"
#include "kernels/common/paths.h"
#include "kernels/common/shared_work.h"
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

class Forward {
 public:
  Forward(const GroupNorm& norm, double eps, Input x, Output y, float* mean, float* rstd)
      : norm_(norm),
        eps_(eps),
        x_(x),
        y_(y),
        mean_(mean),
        rstd_(rstd),
        streams_(outgrows_cache(2 * offset_of(norm, norm.batch, 0) * size_of(x.precision))) {}

  // Two passes over a tile, of which the second finds it in cache.
  void run(const Tile& tile) const {
    Moments moments;
    add_moments(x_ + offset_of(norm_, tile.sample, tile.first_channel * group_width(norm_)),
                tile.block, moments, tile.threads);
    for_each_affine(tile, moments, [&](const Span& span, const Affine& affine) {
      normalize(x_ + span.offset, span.block, affine, y_ + span.offset, tile.threads);
    });
  }

  // A group's second pass is also the first of the next, if this thread gets that. Either way the
  // arithmetic is the same. Groups are counted through all samples.
  void run_pipelined(SharedWork& work, int64_t part) const {
    const int64_t size = group_width(norm_) * norm_.positions;
    Moments moments;
    std::optional<int64_t> measured;
    work.take(part, [&](int64_t group, int64_t end) {
      for (; group < end; measured = group++) {
        const bool follows = measured == group - 1;
        if (measured) finish(*measured, moments, follows);
        if (!follows) measure_group(x_ + group * size, size, moments);
      }
    });
    if (measured) finish(*measured, moments, false);
  }

 private:
  // Normalises a group. Its moments give way to the next one's, or to none.
  void finish(int64_t group, Moments& moments, bool measures_next) const {
    const ChannelBlock block = block_of(norm_, group_width(norm_)).with_channels(1);
    const Tile tile{group / norm_.groups, group % norm_.groups, block, 0, {}};
    for_each_affine(tile, moments, [&](const Span& span, const Affine& affine) {
      const int64_t at = span.offset;
      moments.count = 0;
      if (!measures_next) return normalize(x_ + at, span.block, affine, y_ + at, {});
      normalize_and_measure_next(x_ + at, span.block, affine, y_ + at, moments);
    });
  }

  // Saves the tile's statistics, and calls body(span, its coefficients).
  template <class Body>
  void for_each_affine(const Tile& tile, const Moments& moments, const Body& body) const {
    const int64_t first = tile.sample * norm_.groups + tile.first_channel;
    PerChannel<double> rstd;
    for (int64_t i = 0; i < tile.block.channels; ++i) {
      rstd[i] = 1 / std::sqrt(moments.m2[i] / static_cast<double>(moments.count) + eps_);
      mean_[first + i] = static_cast<float>(moments.mean[i]);
      rstd_[first + i] = static_cast<float>(rstd[i]);
    }
    for_each_span(norm_, tile, [&](const Span& span) {
      Affine affine = affine_of(norm_, span, moments.mean.data(), rstd.data());
      affine.streams = streams_;
      body(span, affine);
    });
  }

  const GroupNorm& norm_;
  double eps_;
  Input x_;
  Output y_;
  float* mean_;
  float* rstd_;
  bool streams_;
};

enum class Path { kPipelined, kTwoPass };

// To pipeline, a group must be one span. It pays if groups are large and each thread has several.
Path select(const GroupNorm& norm, int64_t parts) {
  const int64_t width = group_width(norm);
  return choose_path<Path>({
      {Path::kPipelined, "group_norm.pipelined",
       !norm.channels_last && norm.positions >= 4 * kShortestRun && width <= kTileChannels,
       width * norm.positions >= 2048 && norm.batch * norm.groups >= 4 * parts},
      {Path::kTwoPass, "group_norm.two_pass"},
  });
}

}  // namespace

void group_norm(const GroupNorm& norm, double eps, Input x, Output y, float* mean, float* rstd,
                const Threads& threads) {
  const Forward forward(norm, eps, x, y, mean, rstd);
  const int64_t parts = threads.parts(offset_of(norm, norm.batch, 0), kElementsPerThread);
  if (select(norm, parts) == Path::kTwoPass) {
    return for_each_tile(norm.batch, block_of(norm, group_width(norm)), threads,
                         [&](const Tile& tile) { forward.run(tile); });
  }
  SharedWork work(norm.batch * norm.groups, parts);
  threads.run(parts, [&](int64_t part) { forward.run_pipelined(work, part); });
}

void group_norm_backward(const GroupNorm& norm, Input grad_y, Input x, const float* mean,
                         const float* rstd, const NormGradients& gradients,
                         const Threads& threads) {
  const ChannelBlock groups = block_of(norm, group_width(norm));
  const double share = 1 / static_cast<double>(groups.channel_size());
  const bool streams = outgrows_cache(3 * offset_of(norm, norm.batch, 0) * size_of(x.precision));
  std::vector<ParameterSums> workers(threads.count());
  const auto differentiate = [&](const Tile& tile) {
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
      Affine affine = affine_of(norm, span, tile_mean, tile_rstd);
      affine.streams = streams;
      input_gradient(grad_y + span.offset, x + span.offset, span.block, affine, feedback,
                     gradients.input + span.offset, tile.threads);
    });
  };
  for_each_tile(norm.batch, groups, threads, differentiate, Workers::kFixed);
  write_total(workers, &ParameterSums::weight, norm.channels, gradients.weight);
  write_total(workers, &ParameterSums::bias, norm.channels, gradients.bias);
}

}  // namespace foothill::kernels
