// The microkernel: a tile of sums that stays in registers over the whole depth of a block.
#include "kernels/common/cache.h"
#include "kernels/gemm/panels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/tiles.cpp"
#include <hwy/foreach_target.h>

#include "kernels/gemm/pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {

constexpr int64_t kColumnsAhead = 64;

template <Arithmetic kArithmetic>
HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
  if constexpr (kArithmetic == Arithmetic::kFloats) {
    return hn::MulAdd(a, b, sum);
  } else if constexpr (kArithmetic == Arithmetic::kPairs) {
#if FOOTHILL_PAIRS
    sum = add_dot_products(a, b, sum);
#endif
    return sum;
  } else {
    const FloatTag d;
    const hn::RebindToUnsigned<FloatTag> du;
    const Floats high = hn::BitCast(d, hn::Set(du, 0xFFFF0000U));
    sum = hn::MulAdd(hn::And(a, high), hn::And(b, high), sum);
    return hn::MulAdd(hn::BitCast(d, hn::ShiftLeft<16>(hn::BitCast(du, a))),
                      hn::BitCast(d, hn::ShiftLeft<16>(hn::BitCast(du, b))), sum);
  }
}

// Sums of pairs are never subnormal, so the hardware can round them. Only the last vector may have
// columns beyond the strip's.
template <int kRows, int kVectors>
HWY_INLINE void round_tile([[maybe_unused]] const Floats* sums, [[maybe_unused]] const Strip& strip,
                           [[maybe_unused]] int64_t row, [[maybe_unused]] int64_t column) {
#if FOOTHILL_PAIRS
  constexpr int64_t kLast = (kVectors - 1) / 2 * 2;
  const HalvesTag d;
  const int64_t stride = strip.rounded_stride;
  const int64_t left = std::min(strip.columns - column, kVectors * kLanes) - kLast * kLanes;
  const auto in_strip = hn::FirstN(d, left);
  auto* to = reinterpret_cast<uint16_t*>(strip.rounded + row * stride + column);
  unrolled<kRows>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
    const auto round = [&](int64_t v) FOOTHILL_INLINE_LAMBDA {
      const Floats* pair = sums + r * kVectors + v;
      return Halves{round_two_vectors(pair[0].raw, pair[v + 1 < kVectors].raw)};
    };
    if constexpr (kLast > 0) hn::StoreU(round(0), d, to);
    hn::BlendedStore(round(kLast), in_strip, d, to + kLast * kLanes);
    to += stride;
  });
#endif
}

template <Arithmetic kArithmetic, bool kTables, int kRows, int kVectors>
HWY_INLINE void multiply_tile(const Strip& strip, int64_t row, int64_t column, const float* b,
                              int64_t b_stride) {
  const FloatTag d;
  const bool rounds = !kTables && kArithmetic == Arithmetic::kPairs && strip.rounded != nullptr;
  const float* a = strip.a + row * strip.a_stride;
  float* sums = strip.sums + row * strip.sums_stride + column;
  const int64_t a_stride = strip.a_stride;
  const int64_t sums_stride = strip.sums_stride;
  Floats tile[kRows * kVectors];
  unrolled<kRows * kVectors>([&](int64_t i) FOOTHILL_INLINE_LAMBDA { tile[i] = hn::Zero(d); });
  for (int64_t r = 0; r < kRows && kVectors == kTileVectors; ++r) {
    rounds ? prefetch<kL1>(strip.rounded, (row + r) * strip.rounded_stride + column, kPanelWidth)
           : prefetch<kL1>(sums, r * sums_stride, kPanelWidth);
  }

  const auto add_products = [&](const float* b_row, const auto& left_of) FOOTHILL_INLINE_LAMBDA {
    Floats right[kVectors];
    unrolled<kVectors>([&](int64_t v)
                           FOOTHILL_INLINE_LAMBDA { right[v] = hn::LoadU(d, b_row + v * kLanes); });
    unrolled<kRows>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
      const Floats left = hn::Set(d, left_of(r));
      unrolled<kVectors>([&](int64_t v) FOOTHILL_INLINE_LAMBDA {
        tile[r * kVectors + v] = multiply_add<kArithmetic>(left, right[v], tile[r * kVectors + v]);
      });
    });
  };
  // Unrolling these would spill sums on AVX2.
  if constexpr (kTables) {
    const float* rows[kRows];
    for (int64_t r = 0; r < kRows; ++r) rows[r] = strip.a + strip.a_rows[row + r];
    for (int64_t k = 0; k < strip.depth; ++k) {
      add_products(b + strip.b_rows[k],
                   [&](int64_t r) FOOTHILL_INLINE_LAMBDA { return rows[r][k]; });
    }
  } else {
    const float* const end = a + strip.depth;
    if (kArithmetic == Arithmetic::kFloats && strip.fetches_b && row == 0) {
      for (; a != end; ++a, b += b_stride) {
        prefetch<kL2>(b, kColumnsAhead, kPanelWidth);
        add_products(b, [&](int64_t r) FOOTHILL_INLINE_LAMBDA { return a[r * a_stride]; });
      }
    }
    for (; a != end; ++a, b += b_stride) {
      add_products(b, [&](int64_t r) FOOTHILL_INLINE_LAMBDA { return a[r * a_stride]; });
    }
  }

  if (rounds) return round_tile<kRows, kVectors>(tile, strip, row, column);

  // Hiding the pointer stops the compiler from working out, and spilling, every address up front.
  asm("" : "+r"(sums));
  const bool accumulate = strip.accumulate;
  unrolled<kRows>([&](int64_t r) FOOTHILL_INLINE_LAMBDA {
    unrolled<kVectors>([&](int64_t v) FOOTHILL_INLINE_LAMBDA {
      float* place = sums + v * kLanes;
      const Floats sum = tile[r * kVectors + v];
      hn::StoreU(accumulate ? hn::Add(sum, hn::LoadU(d, place)) : sum, d, place);
    });
    sums += sums_stride;
  });
}

// Tiles of one size, side by side.
template <Arithmetic kArithmetic, bool kTables, int kRows, int kVectors>
HWY_NOINLINE void multiply_tiles(const Strip& strip, const Panels<const float>& b, int64_t row,
                                 int64_t begin, int64_t end) {
  for (int64_t panel = begin; panel < end; ++panel) {
    multiply_tile<kArithmetic, kTables, kRows, kVectors>(
        strip, row, panel * kPanelWidth, b.data + panel * b.panel_stride, b.row_stride);
  }
}

template <Arithmetic kArithmetic, bool kTables>
HWY_INLINE void multiply_rows(const Strip& strip, const Panels<const float>& b) {
  const int64_t vectors = divide_up(strip.columns, kLanes);
  const int64_t whole = vectors / kTileVectors;
  const int64_t rest = vectors % kTileVectors;
  for (int64_t row = 0, rows = 0; row < strip.rows; row += rows) {
    // A last tile of one or two rows has too few sums to hide their latency: share with it.
    const int64_t left = strip.rows - row;
    rows = left <= kTileRows ? left : left <= kTileRows + 2 ? 4 : kTileRows;
    with_constant<kTileRows>(rows, [&]<int kRows>() {
      if (whole > 0)
        multiply_tiles<kArithmetic, kTables, kRows, kTileVectors>(strip, b, row, 0, whole);
      if (rest == 0) return;
      with_constant<kTileVectors - 1>(rest, [&]<int kVectors>() {
        multiply_tiles<kArithmetic, kTables, kRows, kVectors>(strip, b, row, whole, whole + 1);
      });
    });
  }
}

template <Arithmetic kArithmetic>
HWY_INLINE void multiply_strip(const Strip& strip, const Panels<const float>& b) {
  if (strip.a_rows != nullptr) return multiply_rows<kArithmetic, true>(strip, b);
  multiply_rows<kArithmetic, false>(strip, b);
}

void multiply_any_strip(const Strip& strip, const Panels<const float>& b,
                        [[maybe_unused]] Arithmetic arithmetic) {
#if FOOTHILL_PAIRS
  if (arithmetic == Arithmetic::kPairs) return multiply_strip<Arithmetic::kPairs>(strip, b);
  if (arithmetic == Arithmetic::kWidenedPairs) {
    return multiply_strip<Arithmetic::kWidenedPairs>(strip, b);
  }
#endif
  multiply_strip<Arithmetic::kFloats>(strip, b);
}

TileGeometry geometry() {
#if FOOTHILL_PAIRS
  // Intel's cores issue the dot product at no more than half the rate of a multiply-add.
  const bool has_pairs = __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
#else
  const bool has_pairs = false;
#endif
  return {kLanes, kPanelWidth, has_pairs};
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(geometry);
HWY_EXPORT(multiply_any_strip);

TileGeometry tile_geometry() {
  return HWY_DYNAMIC_DISPATCH(geometry)();
}

void multiply_panels(const Strip& strip, const Panels<const float>& b, Arithmetic arithmetic) {
  HWY_DYNAMIC_DISPATCH(multiply_any_strip)(strip, b, arithmetic);
}

}  // namespace foothill::kernels
#endif
