// A band of a plane is widened once, between margins of minus infinity. Each tap of the window is
// then one strided load for a vector of results.
#include "kernels/image/max_pool.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "kernels/common/shared_work.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/image/max_pool.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/row-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

constexpr FloatTag d;
constexpr hn::RebindToSigned<FloatTag> di;
constexpr float kLeast = -std::numeric_limits<float>::infinity();
constexpr int64_t kBandElements = 4096;

// A kStride of 0 stands for any other.
template <int kStride>
HWY_INLINE Floats load_strided(const float* from, [[maybe_unused]] hn::Vec<decltype(di)> offsets) {
  if constexpr (kStride == 1) return hn::LoadU(d, from);
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kStride == 2) {
    return hn::ConcatEven(d, hn::LoadU(d, from + kLanes), hn::LoadU(d, from));
  }
#endif
  return hn::GatherIndex(d, from, offsets);
}

// One row of results, from the input's rows `top` to `bottom`, of which `lines` is the first.
template <int kStride, bool kPlaces, class T>
HWY_INLINE void pool_row(const PoolingAxis across, const float* lines, int64_t pitch, int64_t top,
                         int64_t bottom, T* y, int64_t* places) {
  const auto set = [](int64_t value)
                       FOOTHILL_INLINE_LAMBDA { return hn::Set(di, static_cast<int32_t>(value)); };
  const auto offsets = hn::Mul(hn::Iota(di, 0), set(across.stride));
  for_each_vector(across.output, [&](int64_t i, auto... count) FOOTHILL_INLINE_LAMBDA {
    const auto left = hn::Add(offsets, set(i * across.stride - across.padding));
    Floats most = hn::Set(d, kLeast);
    auto place = hn::Add(hn::Max(left, set(0)), set(top * across.input));
    const float* line = lines + i * across.stride;
    for (int64_t row = top; row < bottom; ++row, line += pitch) {
      Floats most_in_row = kPlaces ? most : hn::Set(d, kLeast);  // A chain of its own is quicker.
      for (int64_t tap = 0; tap < across.window; ++tap) {
        const Floats v = load_strided<kStride>(line + tap, offsets);
        const auto wins = hn::Or(hn::Gt(v, most_in_row), hn::IsNaN(v));
        most_in_row = hn::IfThenElse(wins, v, most_in_row);
        if constexpr (kPlaces) {
          place = hn::IfThenElse(hn::RebindMask(di, wins),
                                 hn::Add(left, set(row * across.input + tap)), place);
        }
      }
      most = hn::IfThenElse(hn::Or(hn::Gt(most_in_row, most), hn::IsNaN(most_in_row)), most_in_row,
                            most);
    }
    store(most, d, y + i, count...);
    if constexpr (kPlaces) {
      HWY_ALIGN int32_t narrow[kLanes];
      hn::Store(place, di, narrow);
      std::copy_n(narrow, std::min(kLanes, across.output - i), places + i);
    }
  });
}

// Rows of results are numbered through all planes.
template <int kStride, bool kPlaces, class T>
void pool_rows(const PoolingShape& shape, const T* x, T* y, int64_t* places, int64_t begin,
               int64_t end) {
  const PoolingAxis down = shape.down;
  const PoolingAxis across = shape.across;
  const int64_t pitch = round_up(across.span(round_up(across.output, kLanes) + 1), kLanes);
  const int64_t width = std::min(across.input, across.span(across.output) - across.padding);
  const int64_t band_rows =
      std::clamp<int64_t>((kBandElements / pitch - down.window) / down.stride + 1, 1, down.output);
  std::vector<float> band(down.span(band_rows) * pitch + kLanes, kLeast);
  const auto top_of = [&](int64_t row) {
    return std::max<int64_t>(row * down.stride - down.padding, 0);
  };
  const auto bottom_of = [&](int64_t row) {
    return std::min(row * down.stride - down.padding + down.window, down.input);
  };
  while (begin < end) {
    const int64_t first = begin % down.output;
    const int64_t last = std::min({first + band_rows, first + end - begin, down.output}) - 1;
    const T* from = x + (begin / down.output * down.input + top_of(first)) * across.input;
    float* to = band.data() + across.padding;
    for (int64_t row = top_of(first); row < bottom_of(last); ++row) {
      for_each_vector(width, [&](int64_t i, auto... count) FOOTHILL_INLINE_LAMBDA {
        store(load(d, from + i, count...), d, to + i, count...);
      });
      from += across.input;
      to += pitch;
    }
    for (int64_t row = first; row <= last; ++row, ++begin) {
      pool_row<kStride, kPlaces>(across, band.data() + (top_of(row) - top_of(first)) * pitch, pitch,
                                 top_of(row), bottom_of(row), y + begin * across.output,
                                 kPlaces ? places + begin * across.output : nullptr);
    }
  }
}

template <bool kPlaces, class T>
auto kernel_for(int64_t stride) {
  if (stride == 1) return pool_rows<1, kPlaces, T>;
  return stride == 2 ? pool_rows<2, kPlaces, T> : pool_rows<0, kPlaces, T>;
}

}  // namespace

void max_pool_rows(const PoolingShape& shape, Input x, Output y, int64_t* places, int64_t begin,
                   int64_t end) {
  with_element_type(x.precision, [&]<class T>(T) {
    const int64_t stride = shape.across.stride;
    const auto kernel =
        places != nullptr ? kernel_for<true, T>(stride) : kernel_for<false, T>(stride);
    kernel(shape, x.as<T>(), y.as<T>(), places, begin, end);
  });
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(max_pool_rows);

void max_pool(const PoolingShape& shape, Input x, Output y, int64_t* places,
              const Threads& threads) {
  constexpr int64_t kGrain = 1 << 15;
  const int64_t taps = (shape.across.output + 16) * shape.across.window * shape.down.window;
  share_work(threads, shape.planes * shape.down.output, divide_up(kGrain, taps),
             [&](int64_t begin, int64_t end) {
               HWY_DYNAMIC_DISPATCH(max_pool_rows)(shape, x, y, places, begin, end);
             });
}

}  // namespace foothill::kernels
#endif
