// Pooling of regions of interest. Both kinds are separable: a pixel's weight in a bin is one factor
// for its row times one for its column.
#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "ops/framework/float32_array.h"
#include "ops/npu/resampling/operators.h"
#include "runtime/memory/layout.h"

namespace foothill::ops::resampling {
namespace {

constexpr int64_t kMostSamples = 1 << 16;

// The factors of consecutive pixels along one axis.
struct Bin {
  int64_t first = 0;
  std::vector<float> weights;

  // No pixel comes before the first.
  void add(int64_t pixel, double weight) {
    if (weights.empty()) first = pixel;
    weights.resize(std::max<size_t>(weights.size(), pixel - first + 1));
    weights[pixel - first] += static_cast<float>(weight);
  }
};

struct Region {
  int64_t image = 0;
  std::vector<Bin> rows, columns;
};

// The mean of evenly spaced linear interpolations. Those within a pixel of the edge take its value.
Bin sampled_bin(double start, double length, int64_t samples, int64_t pixels) {
  const double count = samples > 0 ? static_cast<double>(samples) : std::ceil(length);
  const auto end = static_cast<double>(pixels);
  Bin bin;
  if (count < 1 || pixels == 0) return bin;
  const double step = std::abs(length) / count;
  const double origin = std::min(start, start + length) + step / 2;
  // A region may be far larger than the image. An adaptive step then exceeds half a pixel.
  const double skipped = samples > 0 ? 0 : std::max(std::floor((-1 - origin) / step), 0.0);
  const double tried = samples > 0 ? count : std::min(count - skipped, 2 * end + 4);
  for (int64_t i = 0; static_cast<double>(i) < tried; ++i) {
    const double place = origin + (skipped + static_cast<double>(i)) * step;
    if (place < -1 || place > end) continue;
    const double inside = std::clamp(place, 0.0, end - 1);
    const double beyond = inside - std::floor(inside);
    bin.add(static_cast<int64_t>(inside), (1 - beyond) / count);
    if (beyond > 0) bin.add(static_cast<int64_t>(inside) + 1, beyond / count);
  }
  return bin;
}

std::vector<Bin> aligned_bins(float low, float high, float scale, int64_t mode, int64_t count,
                              int64_t samples, int64_t pixels) {
  const float shift = mode >= 2 ? 0.5F : 0;
  const float start = low * scale - shift;
  float length = (mode == 1 ? high + 1 : high) * scale - shift - start;
  if (mode < 2) length = std::max(length, 1.0F);
  const double each = length / static_cast<float>(count);
  std::vector<Bin> bins(count);
  for (int64_t i = 0; i < count; ++i) {
    bins[i] = sampled_bin(start + static_cast<double>(i) * each, each, samples, pixels);
  }
  return bins;
}

// The mean of every pixel that a bin touches.
std::vector<Bin> whole_pixel_bins(float low, float high, float scale, int64_t count,
                                  int64_t pixels) {
  const float start = std::round(low) * scale;
  const float each =
      std::max((std::round(high) + 1) * scale - start, 0.1F) / static_cast<float>(count);
  const auto inside = [&](double edge) {
    return static_cast<int64_t>(std::clamp(edge, 0.0, static_cast<double>(pixels)));
  };
  std::vector<Bin> bins(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = inside(std::floor(start + static_cast<float>(i) * each));
    const int64_t size = inside(std::ceil(start + static_cast<float>(i + 1) * each)) - first;
    if (size > 0) bins[i] = {first, std::vector<float>(size, 1 / static_cast<float>(size))};
  }
  return bins;
}

// `rois` is [K, 5]. make_bins(low, high, axis) serves the rows, axis 2, and the columns, axis 3.
template <class MakeBins>
std::vector<Region> read_regions(const Call& call, const Tensor& rois, double scale, int64_t images,
                                 const MakeBins& make_bins) {
  const Float32Array values(rois);
  const auto is_used = [](const Bin& bin) { return !bin.weights.empty(); };
  std::vector<Region> regions(rois.size(0));
  for (int64_t i = 0; i < rois.size(0); ++i) {
    const float* roi = values.data() + i * 5;
    for (int k = 1; k < 5; ++k) {
      call.check(
          (std::abs(roi[k]) + 1) * std::abs(scale) < 1e15, kOpsValue,
          "the corners of rois times spatial_scale must be finite and below 1e15, but region ", i,
          " has ", roi[k], " times ", scale);
    }
    Region& region = regions[i];
    region.rows = make_bins(roi[2], roi[4], 2);
    region.columns = make_bins(roi[1], roi[3], 3);
    // A region that covers no pixel is padding, and may name any image.
    if (std::ranges::none_of(region.rows, is_used) ||
        std::ranges::none_of(region.columns, is_used)) {
      continue;
    }
    call.check(roi[0] >= 0 && roi[0] < static_cast<double>(images), kOpsValue,
               "rois must name images from 0 to ", images - 1, ", but region ", i, " names ",
               roi[0]);
    region.image = static_cast<int64_t>(roi[0]);
  }
  return regions;
}

// Calls visit(place in the pooled tensor, place in the images, weight). Threads share no place.
template <class Visit>
void for_each_weight(const std::vector<Region>& regions, at::IntArrayRef images,
                     at::IntArrayRef pooled, bool channel_for_each_bin, const Visit& visit) {
  const int64_t bins = pooled[2] * pooled[3];
  at::parallel_for(0, pooled[1], 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = 0; const Region& region : regions) {
      const int64_t first_place = index++ * pooled[1] * bins;
      for (int64_t place = begin * bins; place < end * bins; ++place) {
        const Bin& rows = region.rows[place % bins / pooled[3]];
        const Bin& columns = region.columns[place % pooled[3]];
        const int64_t plane =
            region.image * images[1] + (channel_for_each_bin ? place : place / bins);
        int64_t line = (plane * images[2] + rows.first) * images[3] + columns.first;
        for (const float row : rows.weights) {
          for (int64_t pixel = line; const float column : columns.weights) {
            visit(first_place + place, pixel++, row * column);
          }
          line += images[3];
        }
      }
    }
  });
}

void pool(const std::vector<Region>& regions, const Tensor& images, const Tensor& pooled,
          bool channel_for_each_bin) {
  const Float32Array values(images);
  const float* in = values.data();
  float* out = pooled.mutable_data_ptr<float>();
  for_each_weight(
      regions, images.sizes(), pooled.sizes(), channel_for_each_bin,
      [&](int64_t bin, int64_t pixel, float weight) { out[bin] += weight * in[pixel]; });
}

void spread(const std::vector<Region>& regions, const Tensor& pooled, const Tensor& images,
            bool channel_for_each_bin) {
  const Float32Array values(pooled);
  const float* in = values.data();
  float* out = images.mutable_data_ptr<float>();
  for_each_weight(
      regions, images.sizes(), pooled.sizes(), channel_for_each_bin,
      [&](int64_t bin, int64_t pixel, float weight) { out[pixel] += weight * in[bin]; });
}

void check_images(const Call& call, std::string_view name, c10::SymIntArrayRef shape) {
  call.check(shape.size() == 4, kOpsParam, name, " must be [N, C, H, W], but got ", shape);
}

// RoIAlign, in either direction.
struct Alignment {
  const Argument& rois;
  double scale;
  int64_t height, width, samples, mode;

  // Returns the pooled shape.
  std::vector<c10::SymInt> check(const Call& call, const c10::SymInt& channels) const {
    call.check(rois.dim() == 2 && rois.sym_size(1) == 5, kOpsParam,
               "rois must be [K, 5], but got shape ", rois.sym_sizes());
    call.check(height > 0 && width > 0, kOpsValue,
               "pooled_height and pooled_width must be positive, but got ", height, " and ", width);
    call.check(samples <= kMostSamples, kOpsValue, "sample_num must be at most ", kMostSamples,
               ", but got ", samples);
    return {rois.sym_size(0), channels, height, width};
  }

  std::vector<Region> regions(const Call& call, at::IntArrayRef images) const {
    return read_regions(call, rois, scale, images[0], [&](float low, float high, int axis) {
      return aligned_bins(low, high, static_cast<float>(scale), mode, axis == 2 ? height : width,
                          samples, images[axis]);
    });
  }
};

Tensor aligned_result(const Call& call, const Tensor& values, const Tensor& model) {
  Tensor result = rounded_like(values, model);
  if (!call.is_meta() && call.generation() == Generation::kAclop) {
    runtime::request_format(result, runtime::Format::kNc1hwc0);
  }
  return result;
}

// Returns the pooled shape.
std::vector<c10::SymInt> check_groups(const Call& call, const args::PsRoiPooling& a) {
  call.check(a.rois.dim() == 3 && a.rois.sym_size(1) == 5, kOpsParam,
             "rois must be [B, 5, K], but got shape ", a.rois.sym_sizes());
  call.check(
      a.group_size > 0 && a.group_size < 1 << 15 && a.output_dim > 0 && a.output_dim <= INT32_MAX,
      kOpsValue, "group_size must be from 1 to 32767, and output_dim a positive int32, but got ",
      a.group_size, " and ", a.output_dim);
  return {a.rois.sym_size(0) * a.rois.sym_size(2), a.output_dim, a.group_size, a.group_size};
}

void check_score_maps(const Call& call, const args::PsRoiPooling& a, c10::SymIntArrayRef shape) {
  check_images(call, "the input", shape);
  const int64_t channels = a.output_dim * a.group_size * a.group_size;
  call.check(shape[1] == channels, kOpsParam,
             "the input must have output_dim * group_size^2 = ", channels,
             " channels, but got shape ", shape);
}

std::vector<Region> group_regions(const Call& call, const args::PsRoiPooling& a,
                                  at::IntArrayRef images) {
  return read_regions(call, a.rois.transpose(1, 2).flatten(0, 1), a.spatial_scale, images[0],
                      [&](float low, float high, int axis) {
                        return whole_pixel_bins(low, high, static_cast<float>(a.spatial_scale),
                                                a.group_size, images[axis]);
                      });
}

Tensor score_map_gradient(const Call& call, const args::PsRoiPooling& a,
                          c10::SymIntArrayRef shape) {
  call.check_shape(a.output_grad, check_groups(call, a));
  check_score_maps(call, a, shape);
  const Tensor images = call.empty(shape, at::kFloat).zero_();
  if (!call.is_meta() && images.numel() != 0) {
    spread(group_regions(call, a, images.sizes()), a.output_grad, images, true);
  }
  return rounded_like(images, a.output_grad);
}

}  // namespace

Tensor roi_align(const Call& call, const args::RoiAlign& a) {
  check_images(call, "self", a.self.sym_sizes());
  const Alignment alignment{a.rois,         a.spatial_scale, a.pooled_height,
                            a.pooled_width, a.sample_num,    a.roi_end_mode};
  const Tensor pooled = call.empty(alignment.check(call, a.self.sym_size(1)), at::kFloat).zero_();
  if (!call.is_meta() && pooled.numel() != 0) {
    pool(alignment.regions(call, a.self.sizes()), a.self, pooled, false);
  }
  const bool follows_rois =
      call.generation() == Generation::kAclop && a.rois.scalar_type() == at::kHalf;
  return aligned_result(call, pooled, follows_rois ? a.rois : a.self);
}

Tensor roi_alignbk(const Call& call, const args::RoiAlignbk& a) {
  call.check(a.xdiff_shape.size() == 4, kOpsParam, "xdiff_shape must be [N, C, H, W], but got ",
             at::IntArrayRef(a.xdiff_shape));
  const Tensor images = call.empty(a.xdiff_shape, at::kFloat).zero_();
  const Alignment alignment{a.rois,         a.spatial_scale, a.pooled_height,
                            a.pooled_width, a.sample_num,    a.roi_end_mode.value_or(1)};
  call.check_shape(a.self, alignment.check(call, images.sym_size(1)));
  if (!call.is_meta() && images.numel() != 0) {
    spread(alignment.regions(call, images.sizes()), a.self, images, false);
  }
  return aligned_result(call, images, a.self);
}

Tensor ps_roi_pooling(const Call& call, const args::PsRoiPooling& a) {
  const std::vector<c10::SymInt> shape = check_groups(call, a);
  check_score_maps(call, a, a.self.sym_sizes());
  const Tensor pooled = call.empty(shape, at::kFloat).zero_();
  if (!call.is_meta()) pool(group_regions(call, a, a.self.sizes()), a.self, pooled, true);
  return rounded_like(pooled, a.self);
}

Tensor ps_roi_pooling_backward(const Call& call, const args::PsRoiPooling& a) {
  check_groups(call, a);
  call.check(a.input_size.size() == 2, kOpsParam,
             "input_size must be a height and a width, but got ",
             c10::SymIntArrayRef(a.input_size));
  return score_map_gradient(call, a,
                            {a.rois.sym_size(0), a.output_dim * a.group_size * a.group_size,
                             a.input_size[0], a.input_size[1]});
}

Tensor ps_roi_pooling_gradient(const Call& call, const args::PsRoiPooling& a) {
  return score_map_gradient(call, a, a.input_size);
}

}  // namespace foothill::ops::resampling
