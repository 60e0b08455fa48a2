// Spatial tiling for the depthwise convolution: the tiles of a result, and the source with its halo
// that each reads. Private to this folder.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/conv/convolution.h"

namespace foothill::kernels::depthwise {

// The most positions of a tile or of its source, which bounds the scratch memory.
inline constexpr int64_t kMaxPositions = 16 << 10;

struct Box {
  Extent first;
  Extent size;

  bool operator==(const Box&) const = default;
};

struct Tap {
  int64_t index;  // In the kernel.
  int64_t shift;  // In a tile's source.
};

// On each axis, result q * period + phase reads the source at q * step, plus each of its phase's
// shifts. A forward convolution has one phase. A transposed one is decomposed by its stride into
// `period` dense convolutions, so that no tap multiplies a zero.
struct Tiling {
  Extent source;
  Extent result;
  Extent period;
  Extent step;
  Extent lead;                           // From the source's origin to the first tile's source.
  Extent tile;                           // Multiples of the period, unless there is one tile.
  Extent pitch;                          // The size of a tile's source, padding included.
  Extent tiles;                          // Along each axis.
  std::vector<std::vector<Tap>> phases;  // In the order of for_each_index(period).

  Tiling(const ConvolutionShape& shape, bool transposed);

  Box tile_at(int64_t index) const;
  Box source_of(const Box& results) const;
};

}  // namespace foothill::kernels::depthwise
