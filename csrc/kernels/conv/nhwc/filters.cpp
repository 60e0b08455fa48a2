// The choice of a path, and the packing of filters for it.
#include <algorithm>
#include <array>

#include "kernels/common/paths.h"
#include "kernels/conv/nhwc/convolution.h"
#include "kernels/gemm/microkernel.h"

namespace foothill::kernels::nhwc {
namespace {

// G g, for G = [1 0 0; 1/2 1/2 1/2; 1/2 -1/2 1/2; 0 0 1].
std::array<double, 4> transform_line(double g0, double g1, double g2) {
  return {g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, g2};
}

// G g G^T, rounded once.
void transform_filter(const float* g, float* to, int64_t stride) {
  const std::array rows = {transform_line(g[0], g[1], g[2]), transform_line(g[3], g[4], g[5]),
                           transform_line(g[6], g[7], g[8])};
  for (int64_t x = 0; x < 4; ++x) {
    const auto column = transform_line(rows[0][x], rows[1][x], rows[2][x]);
    for (int64_t y = 0; y < 4; ++y) to[(4 * y + x) * stride] = static_cast<float>(column[y]);
  }
}

// Tiles overhang an odd image, thin layers spend their time in the transforms, and a few tiles wait
// for filters that have grown by 16/9.
bool winograd_pays(const ConvolutionShape& s) {
  const int64_t tiles = divide_up(s.output[1], 2) * divide_up(s.output[2], 2);
  return 3 * tiles <= volume(s.output) && s.batch * tiles >= 16 && s.in_channels >= 16;
}

}  // namespace

Path select(const ConvolutionShape& s, bool finite) {
  constexpr Extent kOnes = {1, 1, 1};
  const bool dense = s.stride == kOnes && s.dilation == kOnes;
  return choose_path<Path>({
      {Path::kDepthwise, "nhwc.depthwise", s.in_channels == 1 && s.out_channels == 1},
      {Path::kWinograd, "nhwc.winograd", finite && dense && s.kernel == Extent{1, 3, 3},
       winograd_pays(s)},
      {Path::kPointwise, "nhwc.pointwise", dense && s.kernel == kOnes && s.input == s.output},
      {Path::kIm2col, "nhwc.im2col"},
  });
}

PanelLayout::PanelLayout(const ConvolutionShape& s, Path path)
    : groups(path == Path::kDepthwise ? 1 : s.groups),
      filters(path == Path::kDepthwise ? s.groups : s.out_channels),
      rows((path == Path::kWinograd ? 16 : volume(s.kernel)) * s.in_channels),
      lanes(microkernel_info().lanes),
      nr(microkernel_info().nr) {}

void pack_filters(const ConvolutionShape& s, Path path, const float* weight, float* packed,
                  const Threads& threads) {
  const PanelLayout layout(s, path);
  const int64_t taps = volume(s.kernel);
  const auto pack_panel = [&](int64_t group, int64_t panel) {
    const int64_t width = layout.width(panel);
    const int64_t tap_stride = s.in_channels * width;
    float* const rows = packed + layout.offset(group, panel);
    if (taps == 1) {
      const float* first = weight + (group * layout.filters + panel * layout.nr) * s.in_channels;
      return pack_floats({{first}, 1, s.in_channels}, s.in_channels, layout.columns(panel),
                         {rows, width, 0});
    }
    if (layout.columns(panel) < width) std::fill_n(rows, layout.rows * width, 0.0F);
    for (int64_t channel = 0; channel < s.in_channels; ++channel) {
      for (int64_t column = 0; column < layout.columns(panel); ++column) {
        const int64_t filter = group * layout.filters + panel * layout.nr + column;
        const float* from = weight + (filter * s.in_channels + channel) * taps;
        float* to = rows + channel * width + column;
        if (path == Path::kWinograd) {
          transform_filter(from, to, tap_stride);
        } else {
          for (int64_t tap = 0; tap < taps; ++tap) to[tap * tap_stride] = from[tap];
        }
      }
    }
  };
  threads.split(layout.groups * layout.panels(), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) pack_panel(i / layout.panels(), i % layout.panels());
  });
}

}  // namespace foothill::kernels::nhwc
