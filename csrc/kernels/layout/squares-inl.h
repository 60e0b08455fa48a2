// Transposition of squares that are 16 bytes wide, one in each 128-bit block of a vector.
//
// Shuffles within a block are the cheapest on every instruction set, and loads and stores move
// blocks for nothing. So one side is accessed in whole vectors and the other block by block.
#if defined(FOOTHILL_KERNELS_BLOCKING_SQUARES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_BLOCKING_SQUARES_INL_H_
#undef FOOTHILL_KERNELS_BLOCKING_SQUARES_INL_H_
#else
#define FOOTHILL_KERNELS_BLOCKING_SQUARES_INL_H_
#endif

#include "kernels/common/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::blocking {

// The side of a square, in elements.
template <class T>
inline constexpr int64_t kSide = 16 / sizeof(T);

// Walks down rows. Compilers would rather compute every address ahead, and then spill them all.
template <class T>
struct Rows {
  T* at;
  int64_t stride;

  HWY_INLINE T* operator()(int64_t /*row*/) {
    T* const row = at;
    at += stride;
    asm volatile("" : "+r"(at));
    return row;
  }
};

// How far a vector's second and third block lie from its first. The fourth is at their sum.
struct BlockOffsets {
  int64_t second;
  int64_t third;
};

#if HWY_TARGET != HWY_SCALAR
template <class D>
inline constexpr int64_t kBlocks = hn::MaxLanes(D()) / kSide<hn::TFromD<D>>;

template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const hn::TFromD<D>* from, BlockOffsets offsets) {
  if constexpr (kBlocks<D> == 1) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    const int64_t upper = kBlocks<D> == 2 ? offsets.second : offsets.third;
    return hn::Combine(d, load_blocks(half, from + upper, offsets),
                       load_blocks(half, from, offsets));
  }
}

template <class D>
HWY_INLINE void store_blocks(hn::Vec<D> v, D d, hn::TFromD<D>* to, BlockOffsets offsets) {
  if constexpr (kBlocks<D> == 1) {
    hn::StoreU(v, d, to);
  } else {
    const hn::Half<D> half;
    const int64_t upper = kBlocks<D> == 2 ? offsets.second : offsets.third;
    store_blocks(hn::LowerHalf(half, v), half, to, offsets);
    store_blocks(hn::UpperHalf(half, v), half, to + upper, offsets);
  }
}

// One square after the other, so that a row that is overrun by the one before is written later.
template <class D, int64_t kRows>
HWY_INLINE void store_squares(const hn::Vec<D> (&v)[kRows], D d, Rows<hn::TFromD<D>> rows,
                              BlockOffsets offsets) {
  if constexpr (kBlocks<D> == 1) {
#pragma GCC unroll 16
    for (int64_t i = 0; i < kRows; ++i) hn::StoreU(v[i], d, rows(i));
  } else {
    const hn::Half<D> half;
    hn::Vec<hn::Half<D>> halves[kRows];
#pragma GCC unroll 16
    for (int64_t i = 0; i < kRows; ++i) halves[i] = hn::LowerHalf(half, v[i]);
    store_squares(halves, half, rows, offsets);
#pragma GCC unroll 16
    for (int64_t i = 0; i < kRows; ++i) halves[i] = hn::UpperHalf(half, v[i]);
    rows.at += kBlocks<D> == 2 ? offsets.second : offsets.third;
    store_squares(halves, half, rows, offsets);
  }
}

// Each perfect shuffle rotates an element's index by one bit.
template <class D, int64_t kRows>
HWY_INLINE void transpose_squares(D d, hn::Vec<D> (&v)[kRows]) {
#pragma GCC unroll 4
  for (int64_t done = 1; done < kRows; done *= 2) {
    hn::Vec<D> next[kRows];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kRows / 2; ++i) {
      next[2 * i] = hn::InterleaveLower(d, v[i], v[i + kRows / 2]);
      next[2 * i + 1] = hn::InterleaveUpper(d, v[i], v[i + kRows / 2]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kRows; ++i) v[i] = next[i];
  }
}

#endif

// Stores the first `count` columns of the squares at whole(0), whole(1) and so on. `row` walks down
// the first square.
template <class D, class Whole>
HWY_INLINE void gather_transposed(D d, Whole whole, Rows<hn::TFromD<D>> row, BlockOffsets offsets,
                                  int64_t count) {
  constexpr int64_t kRows = kSide<hn::TFromD<D>>;
  hn::Vec<D> v[kRows];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kRows; ++i) v[i] = load_blocks(d, row(i), offsets);
  transpose_squares(d, v);
#pragma GCC unroll 16
  for (int64_t i = 0; i < kRows; ++i) {
    if (i == count) break;
    hn::StoreU(v[i], d, whole(i));
  }
}

// The inverse. Columns beyond `count` are written as zeros.
template <class D, class Whole>
HWY_INLINE void scatter_transposed(D d, Whole whole, Rows<hn::TFromD<D>> row, BlockOffsets offsets,
                                   int64_t count) {
  constexpr int64_t kRows = kSide<hn::TFromD<D>>;
  hn::Vec<D> v[kRows];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kRows; ++i) v[i] = hn::Zero(d);
#pragma GCC unroll 16
  for (int64_t i = 0; i < kRows; ++i) {
    if (i == count) break;
    v[i] = hn::LoadU(d, whole(i));
  }
  transpose_squares(d, v);
  store_squares(v, d, row, offsets);
}

}  // namespace foothill::kernels::HWY_NAMESPACE::blocking
HWY_AFTER_NAMESPACE();

#endif
