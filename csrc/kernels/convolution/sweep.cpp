#include "kernels/convolution/sweep.h"

#include <algorithm>
#include <limits>

#include "kernels/matmul/terms.h"

namespace foothill::kernels::direct {
namespace {

constexpr int64_t kWorkPerThread = 1 << 17;
constexpr int64_t kLeastPlaces = 1024;  // That repay packing the weights.
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// `growth` is the grid's places for each real one. The costs were measured with AVX-512.
bool beats_windows(const ConvolutionShape& s, Pass pass, Precision precision, double growth) {
  constexpr double kUnalignedLoads = 1.08;
  // Making the matrix of windows costs as much as this many more filters.
  const double making = can_pair(precision) ? 40 : pass == Pass::kOutput ? 12 : 20;
  const int64_t filters = pass == Pass::kInputGradient ? s.in_channels : s.out_channels;
  // The matrix unit cannot follow tables of rows, and with more filters it repays the windows.
  if (uses_amx() && filters > 16 * terms_of(precision)) return false;
  return growth <= 2 && kUnalignedLoads * growth < 1 + making / static_cast<double>(filters);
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
  return precision == Precision::kBFloat16 && tile_geometry().has_pairs;
}

float pack_rows(const InputMatrix& from, int64_t rows, int64_t columns, bool pairs,
                const Panels<float>& to) {
  if (pairs) return pack_pairs(from, rows, columns, Paired::kRows, to);
  pack_floats(from, rows, columns, to);
  return kInfinity;
}

// Each row overruns with zeros, where the next one is written later.
float read_patch(const PaddedGrid& grid, const Images<const void>& images, bool pairs,
                 int64_t first, int64_t count, float* patch, int64_t pitch) {
  const int64_t width = tile_geometry().panel_width;
  std::fill_n(patch, divide_up(images.channels, pairs ? 2 : 1) * pitch, 0.0F);
  float smallest = kInfinity;
  const auto read_row = [&](int64_t image, int64_t at, int64_t done, int64_t length) {
    smallest = std::min(smallest, pack_rows(images.planes.from(image, 0, at), images.channels,
                                            length, pairs, {patch + done, pitch, width}));
  };
  grid.for_each_row(images.extent, first, count, read_row);
  return smallest;
}

std::optional<Sweep> plan_sweep(const ConvolutionShape& s, Pass pass, Precision precision,
                                int64_t rows, int64_t longest, const Threads& threads) {
  if (s.stride != Extent{1, 1, 1} || volume(s.kernel) == 1) return std::nullopt;
  // The input's gradient is a plain convolution of the output's, with the kernel turned round.
  const bool turned = pass == Pass::kInputGradient;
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
    growth *= static_cast<double>(sweep.grid.pitch[axis]) / static_cast<double>(sweep.result[axis]);
  }
  if (!beats_windows(s, pass, precision, growth) || sweep.places() < kLeastPlaces)
    return std::nullopt;

  sweep.lead = sweep.grid.offset(padding);
  sweep.halo = sweep.grid.offset(reach);
  const int64_t room = kMaxPatch / rows - sweep.halo - 4 * kMaxLanes;
  longest = std::min(longest, room) / kMaxPanelWidth * kMaxPanelWidth;
  if (longest < std::max(2 * kMaxPanelWidth, sweep.halo / 2)) return std::nullopt;

  const int64_t weights = s.groups * s.in_channels * s.out_channels * volume(s.kernel);
  sweep.parts = threads.parts(weights * sweep.places(), kWorkPerThread);
  const int64_t sharing =
      pass == Pass::kWeightGradient ? sweep.parts : divide_up(sweep.parts, s.groups);
  const int64_t even_tasks = round_up(divide_up(sweep.places(), longest), sharing);
  sweep.length = round_up(divide_up(sweep.places(), even_tasks), kMaxPanelWidth);
  sweep.tasks = divide_up(sweep.places(), sweep.length);
  for_each_index(s.kernel, [&](Extent tap) {
    for (int axis = 0; axis < 3; ++axis) tap[axis] *= s.dilation[axis];
    const int64_t shift = sweep.grid.offset(tap);
    sweep.shifts.push_back(turned ? sweep.halo - shift : shift);
  });
  return sweep;
}

}  // namespace foothill::kernels::direct
