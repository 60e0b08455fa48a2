// What the movers of all layouts share.
#if defined(FOOTHILL_KERNELS_BLOCKING_STRIP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_BLOCKING_STRIP_INL_H_
#undef FOOTHILL_KERNELS_BLOCKING_STRIP_INL_H_
#else
#define FOOTHILL_KERNELS_BLOCKING_STRIP_INL_H_
#endif

#include <algorithm>
#include <cstring>

#include "kernels/common/cache.h"
#include "kernels/common/simd-inl.h"
#include "kernels/layout/blocking.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::blocking {

inline constexpr int64_t kBlock = 16;
inline constexpr int64_t kGrainBytes = int64_t{1} << 16;

// The bytes that should be written in a row. Shorter runs that lie a power of two apart crowd into
// so few sets of the cache that they take up to three times as long.
inline constexpr int64_t kRun = 512;

// Wider elements, like the edges of a tensor, move singly.
template <class T>
inline constexpr bool kInVectors = HWY_TARGET != HWY_SCALAR && sizeof(T) <= 4;

template <class T>
inline constexpr int64_t kWidth = HWY_MIN(HWY_MAX(HWY_MAX_BYTES, 16), kCacheLine) / sizeof(T);

// Whether the tensor is likely to be in memory. In the caches, most prefetching costs more than it
// saves.
inline bool is_far(const Blocking& b) {
  return outgrows_cache(2 * b.batch * b.channels * b.positions * b.element_size);
}

// Copies towards the blocked side when packing, and away from it when not.
template <bool kPack>
HWY_INLINE void transfer(void* plain, void* blocked, int64_t bytes) {
  std::memcpy(kPack ? blocked : plain, kPack ? plain : blocked, bytes);
}

// Compilers would make a string instruction of this, which is slow to start.
template <bool kPack>
HWY_INLINE void transfer_run(void* plain, void* blocked) {
  const hn::CappedTag<uint8_t, kWidth<uint8_t>> d;
#pragma GCC unroll 32
  for (int64_t i = 0; i < kRun; i += kWidth<uint8_t>) {
    hn::StoreU(hn::LoadU(d, static_cast<const uint8_t*>(kPack ? plain : blocked) + i), d,
               static_cast<uint8_t*>(kPack ? blocked : plain) + i);
  }
}

// Channels of one sample over a run of positions: rows on the plain side, and on the blocked side
// a piece of `padded` adjacent elements for each position. Only a piece of 16 has padding.
template <class T>
struct Strip {
  T* plain;
  T* pieces;
  int64_t channels;
  int64_t padded;
  int64_t positions;
  int64_t row_stride;
  int64_t piece_stride;
  bool far = false;
};

template <bool kPack, class T>
HWY_NOINLINE void move_singly(const Strip<T> s) {
  for (int64_t first = 0; first < s.positions; first += kCacheLine) {
    const int64_t last = std::min(first + kCacheLine, s.positions);
    for (int64_t p = first; p < last && kPack && s.channels < s.padded; ++p) {
      std::memset(s.pieces + p * s.piece_stride, 0, kBlock * sizeof(T));
    }
    for (int64_t c = 0; c < s.channels; ++c) {
      for (int64_t p = first; p < last; ++p) {
        transfer<kPack>(s.plain + c * s.row_stride + p, s.pieces + p * s.piece_stride + c,
                        sizeof(T));
      }
    }
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE::blocking
HWY_AFTER_NAMESPACE();

#endif
