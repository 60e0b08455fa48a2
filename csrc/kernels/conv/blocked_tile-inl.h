// A tile in channel-blocked layout, [depth][height][width][kLanes channels] as float32, and its
// transposes from and to NCDHW.
#if defined(FOOTHILL_KERNELS_CONV_BLOCKED_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_CONV_BLOCKED_TILE_INL_H_
#undef FOOTHILL_KERNELS_CONV_BLOCKED_TILE_INL_H_
#else
#define FOOTHILL_KERNELS_CONV_BLOCKED_TILE_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/common/registers-inl.h"
#include "kernels/conv/depthwise_tiling.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

using depthwise::Box;

// Up to kLanes planes.
template <class Void>
struct Planes {
  Buffer<Void> data;
  Extent extent;
  int64_t count;
};

class BlockedTile {
 public:
  // For planes of this extent, and boxes no larger than `pitch`.
  BlockedTile(const Extent& extent, const Extent& pitch, float* memory)
      : pitch_(pitch),
        memory_(memory),
        places_(std::min(extent[1], pitch[1]) * std::min(extent[2], pitch[2])) {
    const int64_t width = std::min(extent[2], pitch[2]);
    for (int64_t row = 0, i = 0; i < std::ssize(places_); ++row) {
      for (int64_t x = 0; x < width; ++x)
        places_[i++] = static_cast<int32_t>((row * pitch[2] + x) * kLanes);
    }
  }

  float* at(int64_t z, int64_t y, int64_t x) const {
    return memory_ + ((z * pitch_[1] + y) * pitch_[2] + x) * kLanes;
  }

  // What lies outside the planes is zero. Spare lanes repeat the last plane.
  void read(const Planes<const void>& planes, const Box& box) {
    const Box filled = within(planes.extent, box);
    if (filled != filled_ && filled.size != box.size)
      std::fill_n(memory_, volume(pitch_) * kLanes, 0.0F);
    filled_ = filled;
    with_element_type(planes.data.precision, [&]<class T>(T) {
      for_each_run(planes.extent, box, [&](int64_t first, int64_t count, float* vectors) {
        read_run(planes.data.as<T>() + first, volume(planes.extent), planes.count, count, vectors);
      });
    });
  }

  void write(const Planes<void>& planes, const Box& box) const {
    with_element_type(planes.data.precision, [&]<class T>(T) {
      for_each_run(planes.extent, box, [&](int64_t first, int64_t count, const float* vectors) {
        write_run(planes.data.as<T>() + first, volume(planes.extent), planes.count, count, vectors);
      });
    });
  }

 private:
  // The part of a box that lies in the planes, from the box's corner.
  static Box within(const Extent& extent, const Box& box) {
    Box part{};
    for (int axis = 0; axis < 3; ++axis) {
      part.first[axis] = std::max<int64_t>(-box.first[axis], 0);
      const int64_t end = std::min(box.size[axis], extent[axis] - box.first[axis]);
      part.size[axis] = std::max<int64_t>(end - part.first[axis], 0);
    }
    return part;
  }

  // Calls body(position in a plane, count, its vector) on each unbroken stretch of the box.
  template <class Body>
  void for_each_run(const Extent& extent, const Box& box, const Body& body) const {
    const auto [first, size] = within(extent, box);
    const int64_t rows = size[2] == extent[2] ? size[1] : 1;
    for (int64_t z = first[0]; z < first[0] + size[0] && size[2] > 0; ++z) {
      for (int64_t y = first[1]; y < first[1] + size[1]; y += rows) {
        const int64_t row = (box.first[0] + z) * extent[1] + box.first[1] + y;
        body(row * extent[2] + box.first[2] + first[2], rows * size[2], at(z, y, first[2]));
      }
    }
  }

  // In both of these, the last square of a run overlaps the one before.
  template <class T>
  HWY_NOINLINE void read_run(const T* from, int64_t plane, int64_t planes, int64_t count,
                             float* to) const {
    const FloatTag d;
    const int32_t* const places = places_.data();
    Floats square[kLanes];
    const auto load_square = [&](const T* line, const auto& read) FOOTHILL_INLINE_LAMBDA {
      unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
        square[i] = read(line);
        line += i + 1 < planes ? plane : 0;
      });
      transpose(square);
    };
    if (count < kLanes) {
      load_square(from, [&](const T* line) FOOTHILL_INLINE_LAMBDA { return load(d, line, count); });
      return unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
        if (i < count) hn::Store(square[i], d, to + places[i]);
      });
    }
    for (int64_t next = 0; next < count; next += kLanes) {
      const int64_t first = std::min(next, count - kLanes);
      load_square(from + first,
                  [&](const T* line) FOOTHILL_INLINE_LAMBDA { return load(d, line); });
      unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
        hn::Store(square[i], d, to + places[first + i]);
      });
    }
  }

  template <class T>
  HWY_NOINLINE void write_run(T* to, int64_t plane, int64_t planes, int64_t count,
                              const float* from) const {
    const FloatTag d;
    const int32_t* const places = places_.data();
    Floats square[kLanes];
    if (count < kLanes) {
      for (int64_t i = 0; i < kLanes; ++i)
        square[i] = hn::Load(d, from + places[std::min(i, count - 1)]);
      transpose(square);
      for (int64_t i = 0; i < planes; ++i) store(square[i], d, to + i * plane, count);
      return;
    }
    for (int64_t next = 0; next < count; next += kLanes) {
      const int64_t first = std::min(next, count - kLanes);
      Floats whole[kLanes];
      unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
        whole[i] = hn::Load(d, from + places[first + i]);
      });
      transpose(whole);
      unrolled<kLanes>([&](int64_t i) FOOTHILL_INLINE_LAMBDA {
        if (i < planes) store(whole[i], d, to + i * plane + first);
      });
    }
  }

  Extent pitch_;
  float* memory_;
  std::vector<int32_t> places_;  // Of a run's positions, from its first.
  Box filled_{{-1}, {}};         // By the last read. If the rest was needed, it is still zero.
};

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
