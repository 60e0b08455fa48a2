// What the passes of the direct convolution share. Private to this folder.
//
// A task copies its stretch of the padded grid, the *patch*, once for each channel. The rows of the
// matrix of windows are then shifted views of the patch, which the microkernel finds by a table.
// Taps that lie far apart get a *slab* each, so that the patch need not hold all between them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/conv/padded_grid.h"
#include "kernels/gemm/microkernel.h"

namespace foothill::kernels::direct {

// These count 32-bit words.
inline constexpr int64_t kMaxPatch = 128 << 10;
inline constexpr int64_t kMaxDirectKC = 576;

// One of the calling thread's three areas of kMaxPatch words.
float* scratch(int64_t index);

// Room for a last whole vector, and an odd number of cache lines.
inline int64_t pitch_of(int64_t length) {
  return round_up(length + kMaxLanes, kMaxLanes) | kMaxLanes;
}

std::vector<int32_t> multiples(int64_t count, int64_t step);

Precision common_precision(Input a, Input b);
bool can_pair(Precision precision);

// As floats, or as pairs of rows. Only for pairs does it find the smallest magnitude.
float pack_rows(const InputMatrix& from, int64_t rows, int64_t columns, bool pairs,
                const Panels<float>& to);

// One group's channels of a batch, as a [channels, positions] matrix for each image.
template <class Void>
struct Images {
  Matrix<Void> planes;
  int64_t channels;
  Extent extent;

  Images(Buffer<Void> all, const Extent& extent, int64_t groups, int64_t channels, int64_t group)
      : planes{all + group * channels * volume(extent), volume(extent), 1,
               groups * channels * volume(extent)},
        channels(channels),
        extent(extent) {}
};

// Writes `count` places from `first` on as rows `pitch` apart, and returns as pack_rows() does.
float read_patch(const PaddedGrid& grid, const Images<const void>& images, bool pairs,
                 int64_t first, int64_t count, float* patch, int64_t pitch);

// The last takes windows of the output's gradient, as the second does, and not of the input.
enum class Pass { kOutput, kInputGradient, kWeightGradient, kTurnedWeightGradient };

// How the windows of a source give a result, and how the result's places are cut into tasks.
struct Sweep {
  PaddedGrid grid;
  Extent source;
  Extent result;
  std::vector<int64_t> slabs = {};   // Where each starts in the grid, from a result's own place.
  std::vector<int64_t> shifts = {};  // Of each tap, in a row of the patch.
  int64_t halo = 0;                  // The largest shift within a slab.
  int64_t parts = 1;                 // The threads worth waking.
  int64_t length = 0;                // Of a task.
  int64_t tasks = 0;                 // In a group.

  int64_t places() const { return grid.span(result); }
  int64_t places_in(int64_t task) const { return std::min(length, places() - task * length); }
  int64_t slab_pitch() const { return pitch_of(length + halo); }
  int64_t patch_pitch() const { return std::ssize(slabs) * slab_pitch() | kMaxLanes; }

  // The patch for `count` places from `first` on. It returns as pack_rows() does.
  float read_slabs(const Images<const void>& images, bool pairs, int64_t first, int64_t count,
                   float* patch) const;
};

// For patches of `rows` rows, and tasks of at most `longest` places. Empty where the matrix of
// windows is quicker.
std::optional<Sweep> plan_sweep(const ConvolutionShape& shape, Pass pass, Precision precision,
                                int64_t rows, int64_t longest, const Threads& threads);

}  // namespace foothill::kernels::direct
