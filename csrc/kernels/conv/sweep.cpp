#include "kernels/conv/sweep.h"

#include <algorithm>
#include <limits>

#include "kernels/common/isa.h"
#include "kernels/gemm/amx/bf16x3.h"

namespace foothill::kernels::direct {
namespace {

constexpr int64_t kWorkPerThread = 1 << 17;
constexpr int64_t kLeastPlaces = 1024;  // That repay packing the weights.
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// `growth` is the grid's places for each of the output's. The costs are measured ones.
bool beats_windows(const ConvolutionShape& s, Pass pass, Precision precision, double growth) {
  constexpr double kUnalignedLoads = 1.08;
  // Making the matrix of windows, or spreading it, costs as much as this many more filters.
  const double making = can_pair(precision) ? 40 : pass == Pass::kOutput ? 12 : 20;
  const bool is_input_gradient = pass == Pass::kInputGradient;
  const int64_t results = is_input_gradient ? s.in_channels : s.out_channels;
  // The matrix unit cannot follow tables of rows, and with more results it repays the windows.
  if (uses_amx() && results > 16 * bf16_splits(precision)) return false;
  // A tile of one or two rows takes as long as one of three. Spreading has a row for each tap.
  const double idling = is_input_gradient ? std::max(3 / static_cast<double>(results), 1.0) : 1;
  return growth <= 2 &&
         kUnalignedLoads * growth * idling < 1 + making / static_cast<double>(s.out_channels);
}

void clear_patch(const Images<const void>& images, bool pairs, float* patch, int64_t pitch) {
  std::fill_n(patch, divide_up(images.channels, pairs ? 2 : 1) * pitch, 0.0F);
}

// Each row overruns with zeros, where the next one is written later.
float copy_places(const PaddedGrid& grid, const Images<const void>& images, bool pairs,
                  int64_t first, int64_t count, float* patch, int64_t pitch) {
  const int64_t width = microkernel_info().nr;
  float smallest = kInfinity;
  const auto read_row = [&](int64_t image, int64_t at, int64_t done, int64_t length) {
    smallest = std::min(smallest, pack_rows(images.planes.from(image, 0, at), images.channels,
                                            length, pairs, {patch + done, pitch, width}));
  };
  grid.for_each_row(images.extent, first, count, read_row);
  return smallest;
}

// Each tap along the first `outer` axes has a slab of its own.
struct Slabs {
  int outer;
  int64_t count = 1;
  int64_t halo = 0;
  int64_t longest = 0;  // The most places of a task.

  // The places that are copied for each one of the result.
  double copies() const {
    return static_cast<double>(count * (longest + halo)) / static_cast<double>(longest);
  }
};

// The cut that copies least, if any leaves room for a task and copies well below the windows.
std::optional<Slabs> choose_slabs(const Extent& kernel, Extent reach, const PaddedGrid& grid,
                                  int64_t rows, int64_t longest) {
  std::optional<Slabs> best;
  int64_t count = 1;
  for (int outer = 0; outer < 3; count *= kernel[outer], reach[outer++] = 0) {
    Slabs slabs{outer, count, grid.offset(reach)};
    const int64_t room = (kMaxPatch / rows - kMaxLanes) / count - slabs.halo - 3 * kMaxLanes;
    slabs.longest = std::min(longest, room) / kMaxNR * kMaxNR;
    if (slabs.longest < 2 * kMaxNR) continue;
    const double most = std::max(3.0, static_cast<double>(volume(kernel)) / 2);
    if (slabs.copies() < (best ? best->copies() : most)) best = slabs;
  }
  return best;
}

void place_taps(const ConvolutionShape& s, bool turned, int outer, int64_t lead, Sweep& sweep) {
  Extent apart = s.kernel;
  std::fill(apart.begin() + outer, apart.end(), 1);
  const auto offset_of = [&](const Extent& tap) {
    return sweep.grid.offset(
        {tap[0] * s.dilation[0], tap[1] * s.dilation[1], tap[2] * s.dilation[2]});
  };
  for_each_index(apart, [&](const Extent& tap) { sweep.slabs.push_back(offset_of(tap) - lead); });
  const int64_t in_slab = volume(s.kernel) / volume(apart);
  for_each_index(s.kernel, [&](Extent tap) {
    std::fill_n(tap.begin(), outer, 0);
    sweep.shifts.push_back(std::ssize(sweep.shifts) / in_slab * sweep.slab_pitch() +
                           offset_of(tap));
  });
  if (turned) std::ranges::reverse(sweep.shifts);
}

}  // namespace

// Pages that a thread's convolutions never reach are never touched.
float* scratch(int64_t index) {
  thread_local const AlignedFloats memory = allocate_floats(3 * kMaxPatch);
  return memory.get() + index * kMaxPatch;
}

std::vector<int32_t> multiples(int64_t count, int64_t step) {
  std::vector<int32_t> table(count);
  for (int64_t i = 0; i < count; ++i) table[i] = static_cast<int32_t>(i * step);
  return table;
}

Precision common_precision(Input a, Input b) {
  return a.precision == b.precision ? a.precision : Precision::kFloat32;
}

bool can_pair(Precision precision) {
  return precision == Precision::kBFloat16 && microkernel_info().has_dpbf16;
}

float pack_rows(const InputMatrix& from, int64_t rows, int64_t columns, bool pairs,
                const Panels<float>& to) {
  if (pairs) return pack_pairs(from, rows, columns, Paired::kRows, to);
  pack_floats(from, rows, columns, to);
  return kInfinity;
}

float read_patch(const PaddedGrid& grid, const Images<const void>& images, bool pairs,
                 int64_t first, int64_t count, float* patch, int64_t pitch) {
  clear_patch(images, pairs, patch, pitch);
  return copy_places(grid, images, pairs, first, count, patch, pitch);
}

float Sweep::read_slabs(const Images<const void>& images, bool pairs, int64_t first, int64_t count,
                        float* patch) const {
  clear_patch(images, pairs, patch, patch_pitch());
  float smallest = kInfinity;
  for (const int64_t start : slabs) {
    smallest = std::min(smallest, copy_places(grid, images, pairs, first + start, count + halo,
                                              patch, patch_pitch()));
    patch += slab_pitch();
  }
  return smallest;
}

std::optional<Sweep> plan_sweep(const ConvolutionShape& s, Pass pass, Precision precision,
                                int64_t rows, int64_t longest, const Threads& threads) {
  if (s.stride != Extent{1, 1, 1} || volume(s.kernel) == 1) return std::nullopt;
  // The input's gradient is a plain convolution of the output's, with the kernel turned round.
  const bool turned = pass == Pass::kInputGradient || pass == Pass::kTurnedWeightGradient;
  Sweep sweep{{s.batch, {}}, turned ? s.output : s.input, turned ? s.input : s.output};
  Extent reach;
  Extent padding;
  double growth = 1;
  for (int axis = 0; axis < 3; ++axis) {
    reach[axis] = (s.kernel[axis] - 1) * s.dilation[axis];
    padding[axis] = turned ? reach[axis] - s.padding[axis] : s.padding[axis];
    sweep.grid.pitch[axis] =
        std::max(sweep.source[axis] + std::max<int64_t>(padding[axis], 0),
                 sweep.result[axis] + std::max<int64_t>(reach[axis] - padding[axis], 0));
    growth *= static_cast<double>(sweep.grid.pitch[axis]) / static_cast<double>(s.output[axis]);
  }
  if (!beats_windows(s, pass, precision, growth) || sweep.places() < kLeastPlaces)
    return std::nullopt;

  const std::optional<Slabs> slabs = choose_slabs(s.kernel, reach, sweep.grid, rows, longest);
  if (!slabs) return std::nullopt;
  sweep.halo = slabs->halo;

  const int64_t weights = s.groups * s.in_channels * s.out_channels * volume(s.kernel);
  sweep.parts = threads.parts(weights * sweep.places(), kWorkPerThread);
  const bool shares_groups = pass == Pass::kOutput || pass == Pass::kInputGradient;
  const int64_t sharing = divide_up(sweep.parts, shares_groups ? s.groups : 1);
  const int64_t even_tasks = round_up(divide_up(sweep.places(), slabs->longest), sharing);
  sweep.length = round_up(divide_up(sweep.places(), even_tasks), kMaxNR);
  sweep.tasks = divide_up(sweep.places(), sweep.length);
  place_taps(s, turned, slabs->outer, sweep.grid.offset(padding), sweep);
  return sweep;
}

}  // namespace foothill::kernels::direct
