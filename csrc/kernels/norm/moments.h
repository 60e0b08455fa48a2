// Means and sums of squared deviations, accurate whatever the mean, in one pass over memory.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/common/buffer.h"
#include "kernels/common/threads.h"
#include "kernels/norm/block.h"

namespace foothill::kernels {

// Constant data has an m2 of exactly 0. An infinity makes m2 NaN and the mean infinite.
struct Moments {
  int64_t count = 0;  // Elements seen in each channel. At 0, the arrays hold nothing.
  alignas(64) PerChannel<double> mean;
  alignas(64) PerChannel<double> m2;  // The sum of (x - mean)^2.
};

// Adds the elements of a block, which is not empty, to what `total` has seen.
void add_moments(Input x, const ChannelBlock& block, Moments& total, const Threads& threads = {});

void merge_moments(const Moments& part, int64_t channels, Moments& total);

// Calls body(part, moments) for each part at once, and merges what they found in a fixed order.
template <class Body>
void add_moments_in_parts(int64_t parts, int64_t channels, Moments& total, const Threads& threads,
                          const Body& body) {
  if (parts == 1) return body(0, total);
  std::vector<Moments> found(parts);
  threads.run(parts, [&](int64_t part) { body(part, found[part]); });
  for (const Moments& part : found) merge_moments(part, channels, total);
}

// Writes m2 * factor, or its square root, to `spread`, and the mean unless that is absent.
void write_moments(const Moments& moments, int64_t channels, double factor, bool take_root,
                   Output spread, Output mean);

}  // namespace foothill::kernels
