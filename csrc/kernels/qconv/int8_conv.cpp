// Filters are the rows of the product and output positions its columns, so results come out in NCHW
// order. The columns of one strip at a time are gathered from the image.
#include <algorithm>
#include <cstdint>

#include "kernels/qconv/conv.h"
#include "kernels/qconv/depthwise.h"
#include "kernels/qconv/grid.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/qconv/int8_conv.cpp"
#include <hwy/foreach_target.h>

#include "kernels/qconv/int8_amx_conv-inl.h"
#include "kernels/qconv/int8_columns-inl.h"
#include "kernels/qconv/int8_depthwise-inl.h"
#include "kernels/qconv/int8_flip_product-inl.h"
#include "kernels/qconv/int8_winograd-inl.h"
#include "kernels/qconv/window-inl.h"
#include "kernels/qgemm/int8_panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

using namespace int8;

#if FOOTHILL_BYTE_COLUMNS && !FOOTHILL_VNNI
using Product = flips::FlipProduct;
#else
using Product = PanelProduct;
#endif

bool suits_winograd(const QuantConvShape& shape) {
  constexpr int64_t kMostChannels = INT32_MAX / (4 * 9 * 128 * 128);
  const auto fits = [](const ConvAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  return fits(shape.y) && fits(shape.x) && shape.channels >= 16 && shape.channels <= kMostChannels;
}

TileSpan filters_of(const QuantConvShape& shape, TileSpan panels) {
  return {panels.begin * kTileRows, std::min(panels.end * kTileRows, shape.filters)};
}

void convolve_share(const Int8Conv& conv, TileSpan panels, TileSpan vectors) {
  const int64_t depth = depth_of(conv.shape);
  const int64_t width = Product::most_columns(depth);
  const auto memory = scratch_words(round_up(width, kTileColumns) * depth);
  Product product(conv, filters_of(conv.shape, panels));
  for_each_strip(
      conv, vectors, {memory.get(), kTileColumns, kTileColumns * depth},
      [depth](int64_t left) { return std::min(left, Product::strip_columns(depth, left)); },
      [&](const Strip& strip) { product.multiply(strip); });
}

}  // namespace

int64_t int8_packing(const QuantConvShape& shape) {
  return 8 * hwy::FloorLog2(HWY_TARGET) + 4 * uses_amx() + 2 * is_depthwise(shape) +
         suits_winograd(shape);
}

int64_t int8_conv_bytes(const QuantConvShape& shape) {
  if (is_depthwise(shape)) return 4 * shape.weight_size();
#if FOOTHILL_AMX
  if (uses_amx()) return 4 * shape.groups * AmxConv::packed_words(shape);
#elif FOOTHILL_WINOGRAD
  if (suits_winograd(shape)) return 4 * shape.groups * WinogradConv::packed_words(shape);
#endif
  return 4 * shape.groups * Product::packed_words(shape);
}

void pack_int8_filters(const QuantConvShape& shape, const int8_t* weight, int32_t* packed,
                       const Threads& threads) {
  if (is_depthwise(shape)) {
    return decode({reinterpret_cast<const uint8_t*>(weight)}, {packed}, shape.weight_size());
  }
#if FOOTHILL_AMX
  if (uses_amx()) return AmxConv::pack(shape, weight, packed, threads);
#elif FOOTHILL_WINOGRAD
  if (suits_winograd(shape)) return WinogradConv::pack(shape, weight, packed, threads);
#endif
  const int64_t panels = divide_up(shape.filters, kTileRows);
  const int64_t grain = (1 << 13) / panel_words(depth_of(shape));
  threads.split(shape.groups * panels, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t group = i / panels;
      Product::pack(shape, weight + group * shape.filters * shape.channels * shape.taps(),
                    filters_of(shape, {i % panels, i % panels + 1}),
                    packed + group * Product::packed_words(shape));
    }
  });
}

void convolve_int8(const Int8Conv& conv, const Threads& threads) {
  const QuantConvShape& shape = conv.shape;
#if FOOTHILL_VNNI
  if (WordDepthwise::suits(shape)) return WordDepthwise::run(conv, threads);
#endif
  if (is_depthwise(shape)) {
    const auto finish = [&](const float* sums, int64_t count, int64_t filter, int64_t at)
                            HWY_ATTR { dequantize_sums(conv, sums, count, filter, at); };
    return depthwise_sums(shape, {reinterpret_cast<const uint8_t*>(conv.input)}, conv.padding_value,
                          static_cast<const float*>(conv.packed_weight), finish, threads);
  }
#if FOOTHILL_AMX
  if (uses_amx()) return AmxConv::run(conv, threads);
#elif FOOTHILL_WINOGRAD
  if (suits_winograd(shape)) return WinogradConv::run(conv, threads);
#endif
  const int64_t vectors = shape.groups * divide_up(shape.batch * shape.output_plane(), kLanes);
  // Threads that divide an image's columns pass a line of every filter's result between their
  // caches. That takes as long as about 256 steps of a VNNI tile. Slower products hide it.
  const double sharing = kVnni && shape.batch % threads.count() != 0 ? 256 : 0;
  const TileGrid grid = {
      .rows = divide_up(shape.filters, kTileRows),
      .columns = vectors,
      .row_cost = 0.3 + sharing / static_cast<double>(depth_of(shape) + 4),
      .column_cost = 1,
      .grain = 2048 / (depth_of(shape) + 4),
      .strip =
          Product::strip_columns(depth_of(shape), divide_up(vectors, threads.count()) * kLanes) /
          kLanes};
  split_grid(grid, threads,
             [&](TileSpan panels, TileSpan vectors) { convolve_share(conv, panels, vectors); });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(int8_packing);
HWY_EXPORT(int8_conv_bytes);
HWY_EXPORT(pack_int8_filters);
HWY_EXPORT(convolve_int8);

int64_t int8_conv_packing(const QuantConvShape& shape) {
  return HWY_DYNAMIC_DISPATCH(int8_packing)(shape);
}

int64_t packed_int8_conv_bytes(const QuantConvShape& shape) {
  return HWY_DYNAMIC_DISPATCH(int8_conv_bytes)(shape);
}

void pack_int8_conv(const QuantConvShape& shape, const int8_t* weight, void* packed,
                    const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(pack_int8_filters)(shape, weight, static_cast<int32_t*>(packed), threads);
}

void int8_conv(const Int8Conv& conv, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(convolve_int8)(conv, threads);
}

}  // namespace foothill::kernels
#endif
