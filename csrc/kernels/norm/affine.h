// The scale-and-shift pass of batch norm and group norm, with an optional fused swish, and the two
// passes of its gradient. Coefficients are per channel.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"
#include "kernels/norm/block.h"
#include "kernels/norm/moments.h"

namespace foothill::kernels {

// z = (x - centre) * scale + shift, and y is z or swish(z). Folding the centre into the shift
// would save a subtraction, and lose every digit that a large mean has in common with x.
struct Affine {
  std::optional<float> swish_scale;
  bool streams = false;  // The result may be written with non-temporal stores.
  alignas(64) PerChannel<float> centre;
  alignas(64) PerChannel<float> scale;
  alignas(64) PerChannel<float> shift;

  // The shift takes in what rounding the mean to float32 drops.
  void set(int64_t channel, double mean, double factor, double bias) {
    centre[channel] = static_cast<float>(mean);
    scale[channel] = static_cast<float>(factor);
    const double dropped = (mean - centre[channel]) * factor;
    shift[channel] = static_cast<float>(std::isfinite(dropped) ? bias - dropped : bias);
  }
};

// With g the gradient of z, the sums of g and of g * (x - centre) over each channel.
struct GradientSums {
  PerChannel<double> plain;
  PerChannel<double> products;

  void clear(int64_t channels) {
    std::fill_n(plain.begin(), channels, 0.0);
    std::fill_n(products.begin(), channels, 0.0);
  }
};

// What x adds to its own gradient through the statistics: (x - centre) * slope + offset.
struct Feedback {
  alignas(64) PerChannel<float> slope;
  alignas(64) PerChannel<float> offset;

  // `plain` and `products` are the means, over all that shares the statistics, of h and of
  // h * (x - centre), where h is g times the weight.
  void set(int64_t channel, double rstd, double plain, double products) {
    slope[channel] = static_cast<float>(-products * rstd * rstd * rstd);
    offset[channel] = static_cast<float>(-plain * rstd);
  }
};

// In all of these, the buffers have one precision and layout, and an output overlaps no input.

void normalize(Input x, const ChannelBlock& block, const Affine& affine, Output y,
               const Threads& threads);

// Adds a contiguous group to `moments`, by the same arithmetic as normalize_and_measure_next().
void measure_group(Input x, int64_t size, Moments& moments);

// For a contiguous group whose channels have 4 * kShortestRun elements or more. The same loop
// measures the group that follows x, so that reading it overlaps the arithmetic and the writing.
void normalize_and_measure_next(Input x, const ChannelBlock& block, const Affine& affine, Output y,
                                Moments& next);

void sum_gradients(Input grad_y, Input x, const ChannelBlock& block, const Affine& affine,
                   GradientSums& sums, const Threads& threads);

// grad_x = g * scale + feedback.
void input_gradient(Input grad_y, Input x, const ChannelBlock& block, const Affine& affine,
                    const Feedback& feedback, Output grad_x, const Threads& threads);

// An optional parameter's value for one channel.
inline double value_or(const float* values, int64_t channel, double absent) {
  return values != nullptr ? values[channel] : absent;
}

}  // namespace foothill::kernels
