#include "kernels/elementwise/rotary.h"

#include "kernels/common/cache.h"
#include "kernels/elementwise/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/rotary.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/row-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

constexpr FloatTag d;

// Pairs element i with element i + span.
template <bool kTransposed, class T>
HWY_INLINE void rotate_halves(const T* x, const T* cos, const T* sin, T* y, int64_t span) {
  const auto formula = [](Floats a, Floats b, Floats cos_a, Floats cos_b, Floats sin_a,
                          Floats sin_b) FOOTHILL_INLINE_LAMBDA {
    if constexpr (kTransposed) {
      return TwoResults{hn::MulAdd(a, cos_a, hn::Mul(b, sin_b)),
                        hn::MulSub(b, cos_b, hn::Mul(a, sin_a))};
    } else {
      return TwoResults{hn::MulSub(a, cos_a, hn::Mul(b, sin_a)),
                        hn::MulAdd(b, cos_b, hn::Mul(a, sin_b))};
    }
  };
  map_row(span, y, y + span, formula, x, x + span, cos, cos + span, sin, sin + span);
}

template <bool kTransposed, class T>
HWY_INLINE void rotate_row(const T* x, const T* cos, const T* sin, T* y, int64_t length,
                           int64_t span) {
#if HWY_TARGET != HWY_SCALAR
  if (span == 1) {
    const Floats signs = hn::OddEven(hn::Zero(d), hn::SignBit(d));
    for_each_vector(length, [=](int64_t i, auto... count) FOOTHILL_INLINE_LAMBDA {
      const Floats values = load(d, x + i, count...);
      const Floats sines = load(d, sin + i, count...);
      const Floats turned = kTransposed ? hn::Reverse2(d, hn::Xor(hn::Mul(values, sines), signs))
                                        : hn::Mul(hn::Xor(hn::Reverse2(d, values), signs), sines);
      store(hn::MulAdd(values, load(d, cos + i, count...), turned), d, y + i, count...);
    });
    return;
  }
#endif
  for (int64_t i = 0; i < length; i += 2 * span) {
    rotate_halves<kTransposed>(x + i, cos + i, sin + i, y + i, span);
  }
}

template <class T>
HWY_INLINE void deinterleave(const T* HWY_RESTRICT x, T* HWY_RESTRICT y, int64_t pairs) {
  using Bits = hwy::UnsignedFromSize<sizeof(T)>;
  const hn::Rebind<Bits, FloatTag> bits;
  int64_t i = 0;
  for (; i + kLanes <= pairs; i += kLanes) {
    hn::Vec<decltype(bits)> even;
    hn::Vec<decltype(bits)> odd;
    hn::LoadInterleaved2(bits, reinterpret_cast<const Bits*>(x + 2 * i), even, odd);
    hn::StoreU(even, bits, reinterpret_cast<Bits*>(y + i));
    hn::StoreU(odd, bits, reinterpret_cast<Bits*>(y + pairs + i));
  }
  for (; i < pairs; ++i) {
    y[i] = x[2 * i];
    y[pairs + i] = x[2 * i + 1];
  }
}

// Rotates `rows` rows along the last axis, from the one at `index`.
template <bool kTransposed, class T>
HWY_NOINLINE void rotate_rows(const Rotation& rotation, const std::array<int64_t, 3>& index,
                              int64_t rows) {
  const Rotation r = rotation;  // Stores cannot alias a copy, which then stays in registers.
  const auto start = [&](const auto& grid) {
    return grid.data.template as<T>() + index[0] * grid.strides[0] + index[1] * grid.strides[1] +
           index[2] * grid.strides[2];
  };
  const T* x = start(r.x);
  const T* cos = start(r.cos);
  const T* sin = start(r.sin);
  T* y = start(r.y);
  // All rows move before any turns, so that no load has to wait for a store just made.
  for (int64_t row = 0; r.deinterleaves && row < rows; ++row) {
    deinterleave(x + row * r.x.strides[2], y + row * r.y.strides[2], r.length / 2);
  }
  // The next run starts too far away for the hardware prefetcher.
  const int64_t ahead = index[1] + 1 < r.sizes[1] ? 1 : 0;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < r.length; i += kCacheLine / int64_t{sizeof(T)}) {
      prefetch<kL1>(x, row * r.x.strides[2] + ahead * r.x.strides[1] + i);
      prefetch<kL1>(y, row * r.y.strides[2] + ahead * r.y.strides[1] + i);
    }
    T* to = y + row * r.y.strides[2];
    rotate_row<kTransposed>(r.deinterleaves ? to : x + row * r.x.strides[2],
                            cos + row * r.cos.strides[2], sin + row * r.sin.strides[2], to,
                            r.length, r.span);
  }
}

}  // namespace

void rotate_run(const Rotation& rotation, const std::array<int64_t, 3>& index, int64_t rows) {
  with_element_type(rotation.x.data.precision, [&]<class T>(T) {
    (rotation.transposed ? rotate_rows<true, T> : rotate_rows<false, T>)(rotation, index, rows);
  });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(rotate_run);

// The last axis is cut into tiles, and each tile visits the whole middle axis before the next.
// With [batch, heads, positions] that keeps a tile's sines and cosines in cache for all heads.
void rotate(const Rotation& rotation, const Threads& threads) {
  constexpr int64_t kTileElements = 2048;
  const auto& sizes = rotation.sizes;
  if (sizes[2] == 0 || rotation.length == 0) return;
  const int64_t tile = std::clamp<int64_t>(kTileElements / rotation.length, 1, sizes[2]);
  const int64_t tiles = divide_up(sizes[2], tile);
  const int64_t grain = kFusedGrain / (tile * rotation.length);
  threads.split(sizes[0] * tiles * sizes[1], grain, [&](int64_t begin, int64_t end) {
    for (int64_t run = begin; run < end; ++run) {
      const int64_t outer = run / sizes[1];
      const int64_t first = outer % tiles * tile;
      HWY_DYNAMIC_DISPATCH(rotate_run)(rotation, {outer / tiles, run % sizes[1], first},
                                       std::min(tile, sizes[2] - first));
    }
  });
}

}  // namespace foothill::kernels
#endif
