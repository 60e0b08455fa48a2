// Vectorised im2col. The lanes of a vector are consecutive output positions. They fall into a few
// *runs*, one for each image row that they touch, which are the same for every channel and tap. So
// a vector costs one strided load for each run, and a mask for the lanes that are in the padding.
#include "kernels/conv/im2col.h"

#include <algorithm>
#include <span>
#include <type_traits>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/im2col.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

using IntTag = hn::RebindToSigned<FloatTag>;
using Ints = hn::Vec<IntTag>;

HWY_INLINE Ints ints(int64_t value) {
  return hn::Set(IntTag(), static_cast<int32_t>(value));
}

// Walks over the columns of the matrix.
struct Cursor {
  int64_t image;
  Extent at;

  Cursor(const Extent& grid, int64_t column)
      : image(column / volume(grid)),
        at{column / (grid[2] * grid[1]) % grid[0], column / grid[2] % grid[1], column % grid[2]} {}

  // Of this window's origin, in its channel 0.
  int64_t offset(const Im2col& w) const {
    const int64_t z = image * w.groups * w.channels * w.extent[0] + at[0] * w.step[0];
    return (z * w.extent[1] + at[1] * w.step[1]) * w.extent[2] + at[2] * w.step[2];
  }

  // Whether the next `count` windows are in one row, and clear of the padding.
  bool is_clear(const Im2col& w, int64_t count) const {
    const Extent last = {at[0], at[1], at[2] + count - 1};
    bool clear = last[2] < w.grid[2];
    for (int axis = 0; axis < 3; ++axis) {
      clear &= at[axis] * w.step[axis] + w.taps.front()[axis] >= 0 &&
               last[axis] * w.step[axis] + w.taps.back()[axis] < w.extent[axis];
    }
    return clear;
  }

  void advance_in_row(const Extent& grid, int64_t count) {
    at[2] += count;
    for (int axis = 2; axis >= 0 && at[axis] == grid[axis]; --axis) {
      at[axis] = 0;
      ++(axis == 0 ? image : at[axis - 1]);
    }
  }
};

struct Lanes {
  Ints origin[3];           // Of each lane's window.
  Floats members[kLanes];   // Of each run, as a mask.
  int64_t offsets[kLanes];  // Of the element that lane 0 would have in each run.
  int64_t runs = 0;

  HWY_INLINE Lanes(const Im2col& w, Cursor& cursor, int64_t count) {
    const IntTag di;
    const Ints lane_index = hn::Iota(di, 0);
    for (Ints& axis : origin) axis = hn::Zero(di);
    for (int64_t lane = 0, length = 0; lane < count; lane += length) {
      length = std::min(count - lane, w.grid[2] - cursor.at[2]);
      const int64_t z = cursor.at[0] * w.step[0];
      const int64_t y = cursor.at[1] * w.step[1];
      const int64_t x = (cursor.at[2] - lane) * w.step[2];
      const auto in_row = hn::AndNot(hn::FirstN(di, lane), hn::FirstN(di, lane + length));
      origin[0] = hn::IfThenElse(in_row, ints(z), origin[0]);
      origin[1] = hn::IfThenElse(in_row, ints(y), origin[1]);
      origin[2] =
          hn::IfThenElse(in_row, hn::Add(ints(x), hn::Mul(lane_index, ints(w.step[2]))), origin[2]);

      const int64_t offset = cursor.offset(w) - lane * w.step[2];
      const Floats mask = hn::BitCast(FloatTag(), hn::VecFromMask(di, in_row));
      if (runs > 0 && offsets[runs - 1] == offset) {
        members[runs - 1] = hn::Or(members[runs - 1], mask);
      } else {
        offsets[runs] = offset;
        members[runs++] = mask;
      }
      cursor.advance_in_row(w.grid, length);
    }
  }

  HWY_INLINE Floats inside(const Extent& extent, const Extent& tap) const {
    const hn::RebindToUnsigned<FloatTag> du;
    const auto within = [&](int axis) HWY_ATTR {
      return hn::Lt(hn::BitCast(du, hn::Add(origin[axis], ints(tap[axis]))),
                    hn::BitCast(du, ints(extent[axis])));
    };
    const auto all = hn::And(within(0), hn::And(within(1), within(2)));
    return hn::BitCast(FloatTag(), hn::VecFromMask(du, all));
  }
};

// A vector of elements that lie `step` apart. It reads as far as step * kLanes. Here and below,
// kStep is the step if that is 1, 2 or 4, and otherwise 0.
template <int kStep, class T>
HWY_INLINE Floats load_stepping(const T* from, int64_t step) {
  const FloatTag d;
  if constexpr (kStep == 0) {
    T lanes[kLanes];
#pragma GCC unroll 16
    for (int64_t lane = 0; lane < kLanes; ++lane) lanes[lane] = from[lane * step];
    return load(d, lanes);
  }
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kStep == 2 && std::is_same_v<T, BFloat16>) {
    return BFloat16Pairs(from).even();
  } else if constexpr (kStep > 1) {
    constexpr int kHalf = kStep / 2;
    return hn::ConcatEven(d, load_stepping<kHalf>(from + kHalf * kLanes, kHalf),
                          load_stepping<kHalf>(from, kHalf));
  }
#endif
  return load(d, from);
}

// Copies one run at one tap, for successive channels.
template <class T>
struct ChannelCopier {
  const T* data;
  int64_t size;
  int64_t step;
  int64_t plane;
  int64_t to_stride;

  // Whole vectors are loaded and then masked, so the caller checks that they are within the data.
  template <int kStep, bool kMerge>
  HWY_INLINE void copy_vectors(int64_t offset, int64_t channels, Floats mask, float* to) const {
    const FloatTag d;
    for (const T* from = data + offset; channels > 0; --channels, from += plane, to += to_stride) {
      const Floats v = hn::And(load_stepping<kStep>(from, step), mask);
      hn::StoreU(kMerge ? hn::Or(v, hn::LoadU(d, to)) : v, d, to);
    }
  }

  // For the two ends of the data.
  HWY_INLINE void copy_lanes(int64_t offset, Floats mask, bool merge, float* to) const {
    const FloatTag d;
    T lanes[kLanes];
    for (int64_t lane = 0; lane < kLanes; ++lane, offset += step) {
      lanes[lane] = offset >= 0 && offset < size ? data[offset] : T{};
    }
    const Floats v = hn::And(load(d, lanes), mask);
    hn::StoreU(merge ? hn::Or(v, hn::LoadU(d, to)) : v, d, to);
  }

  template <int kStep>
  HWY_INLINE void copy(int64_t offset, int64_t channels, Floats mask, bool merge, float* to) const {
    for (; channels > 0 && offset < 0; --channels, offset += plane, to += to_stride) {
      copy_lanes(offset, mask, merge, to);
    }
    while (channels > 0 && offset + (channels - 1) * plane + step * kLanes > size) {
      --channels;
      copy_lanes(offset + channels * plane, mask, merge, to + channels * to_stride);
    }
    if (merge) return copy_vectors<kStep, true>(offset, channels, mask, to);
    copy_vectors<kStep, false>(offset, channels, mask, to);
  }
};

// kVectors of each row, from `tap` of the channel at `offset` on.
template <int kStep, int kVectors, class T>
void copy_rows(const ChannelCopier<T>& copier, int64_t offset, std::span<const int64_t> shifts,
               int64_t tap, int64_t rows, float* to, int64_t stride) {
  const T* const data = copier.data;
  const int64_t step = kStep == 0 ? copier.step : kStep;
  for (; rows > 0; tap = 0, offset += copier.plane) {
    const int64_t count = std::min(rows, std::ssize(shifts) - tap);
    for (const int64_t shift : shifts.subspan(tap, count)) {
      for (int64_t i = 0; i < kVectors * kLanes; i += kLanes) {
        hn::StoreU(load_stepping<kStep>(data + (offset + shift + i * step), step), FloatTag(),
                   to + i);
      }
      to += stride;
    }
    rows -= count;
  }
}

template <int kStep, class T>
void read_im2col_of(const Im2col& w, const Block block, float* to, int64_t stride) {
  const Extent extent = w.extent;
  const int64_t plane = volume(extent);
  const int64_t taps = std::ssize(w.taps);
  const int64_t step = kStep == 0 ? w.step[2] : kStep;
  const ChannelCopier<T> copier{w.images.as<T>(), w.batch * w.groups * w.channels * plane, step,
                                plane, taps * stride};
  const int64_t first_tap = block.row % taps;
  const int64_t first_plane = (block.batch * w.channels + block.row / taps) * plane;
  const int64_t whole_channels = block.rows / taps;
  const int64_t extra_rows = block.rows % taps;

  const int64_t* const shifts = w.shifts.data();
  // Calls body(tap, shift, channels, place) for each tap in the block.
  const auto for_each_tap = [&](float* place, const auto& body) HWY_ATTR {
    const Extent* const all = w.taps.data();
    int64_t tap = first_tap;
    int64_t start = first_plane;
    for (int64_t row = 0; row < std::min(taps, block.rows); ++row, place += stride) {
      body(all[tap], start + shifts[tap], whole_channels + (row < extra_rows), place);
      if (++tap == taps) tap = 0, start += plane;
    }
  };
  // The offsets at which a run's vectors are within the data at every tap and channel.
  const int64_t last_plane = first_plane + (first_tap + block.rows - 1) / taps * plane;
  const int64_t least_offset = -first_plane - shifts[0];
  const int64_t most_offset = copier.size - step * kLanes - last_plane - shifts[taps - 1];

  Cursor cursor(w.grid, block.column);
  // Most windows of a large image need no mask. Two vectors at once halve the walk over the taps.
  const auto clear_vectors = [&](int64_t columns) {
    int64_t vectors = taps == 1 ? 0 : std::min<int64_t>(columns / kLanes, 2);
    for (; vectors > 0; --vectors) {
      const int64_t last = cursor.offset(w) + (vectors - 1) * step * kLanes;
      if (last <= most_offset && cursor.is_clear(w, vectors * kLanes)) break;
    }
    return vectors;
  };
  for (int64_t column = 0; column < block.columns; column += kLanes) {
    if (const int64_t vectors = clear_vectors(block.columns - column); vectors > 0) {
      const auto copy = vectors == 2 ? copy_rows<kStep, 2, T> : copy_rows<kStep, 1, T>;
      copy(copier, first_plane + cursor.offset(w), w.shifts, first_tap, block.rows, to + column,
           stride);
      cursor.advance_in_row(w.grid, vectors * kLanes);
      column += (vectors - 1) * kLanes;
      continue;
    }
    const Lanes lanes(w, cursor, std::min(kLanes, block.columns - column));
    // With few channels, the loop over runs and its checks would cost more than the copying.
    const int64_t offset = lanes.offsets[0];
    if (lanes.runs == 1 && offset >= least_offset && offset <= most_offset) {
      for_each_tap(to + column, [&](const Extent& tap, int64_t shift, int64_t channels,
                                    float* place) HWY_ATTR {
        const Floats mask = hn::And(lanes.inside(extent, tap), lanes.members[0]);
        copier.template copy_vectors<kStep, false>(shift + offset, channels, mask, place);
      });
      continue;
    }
    for_each_tap(to + column, [&](const Extent& tap, int64_t shift, int64_t channels,
                                  float* place) HWY_ATTR {
      const Floats inside = lanes.inside(extent, tap);
      for (int64_t run = 0; run < lanes.runs; ++run) {
        copier.template copy<kStep>(shift + lanes.offsets[run], channels,
                                    hn::And(inside, lanes.members[run]), run > 0, place);
      }
    });
  }
}

void read_any_im2col(const Im2col& im2col, const Block& block, float* to, int64_t stride) {
  with_element_type(im2col.images.precision, [&]<class T>(T) {
    if (im2col.step[2] == 1) return read_im2col_of<1, T>(im2col, block, to, stride);
    if (im2col.step[2] == 2) return read_im2col_of<2, T>(im2col, block, to, stride);
    if (im2col.step[2] == 4) return read_im2col_of<4, T>(im2col, block, to, stride);
    read_im2col_of<0, T>(im2col, block, to, stride);
  });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(read_any_im2col);

namespace {

// Whether each row of the block is contiguous in its image, as in a 1x1 convolution.
bool is_plain_copy(const Im2col& w, const Block& block) {
  const int64_t plane = volume(w.extent);
  return plane > 0 && w.taps.size() == 1 && w.taps[0] == Extent{} && w.step == Extent{1, 1, 1} &&
         w.grid == w.extent && block.column % plane + block.columns <= plane;
}

}  // namespace

std::vector<int64_t> offsets_in(const Extent& extent, const std::vector<Extent>& places) {
  std::vector<int64_t> offsets;
  offsets.reserve(places.size());
  for (const Extent& at : places)
    offsets.push_back((at[0] * extent[1] + at[1]) * extent[2] + at[2]);
  return offsets;
}

Im2col im2col_of(const ConvolutionShape& s, Input input) {
  std::vector<Extent> taps;
  for_each_index(s.kernel, [&](Extent tap) {
    for (int axis = 0; axis < 3; ++axis) tap[axis] = tap[axis] * s.dilation[axis] - s.padding[axis];
    taps.push_back(tap);
  });
  return {input, s.batch, s.groups, s.in_channels, s.input, s.output, s.stride, std::move(taps)};
}

void read_im2col(const Im2col& im2col, const Block& block, float* to, int64_t stride) {
  if (!is_plain_copy(im2col, block)) {
    return HWY_DYNAMIC_DISPATCH(read_any_im2col)(im2col, block, to, stride);
  }
  const int64_t plane = volume(im2col.extent);
  const int64_t matrix = block.column / plane * im2col.groups + block.batch;
  read_block({im2col.images, plane, 1, im2col.channels * plane},
             {matrix, block.row, block.column % plane, block.rows, block.columns}, to, stride);
}

}  // namespace foothill::kernels
#endif
