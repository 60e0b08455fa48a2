// What the movers of all layouts share.
#if defined(FOOTHILL_KERNELS_BLOCKING_STRIP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_BLOCKING_STRIP_INL_H_
#undef FOOTHILL_KERNELS_BLOCKING_STRIP_INL_H_
#else
#define FOOTHILL_KERNELS_BLOCKING_STRIP_INL_H_
#endif

#include <algorithm>
#include <cstring>

#include "kernels/blocking.h"
#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::blocking {

inline constexpr int64_t kBlock = 16;
inline constexpr int64_t kLine = 64;
inline constexpr int64_t kGrainBytes = int64_t{1} << 16;

// Wider elements, like the edges of a tensor, move singly.
template <class T>
inline constexpr bool kInVectors = HWY_TARGET != HWY_SCALAR && sizeof(T) <= 4;

template <class T>
inline constexpr int64_t kWidth = HWY_MIN(HWY_MAX(HWY_MAX_BYTES, 16), kLine) / sizeof(T);

// The hardware foresees neither short rows nor a jump to another panel. Lines that are a large
// power of two apart would evict each other from the first level, so they wait in the second.
enum class Cache { kFirst = 3, kSecond = 1 };

template <Cache kCache = Cache::kFirst, class T>
HWY_INLINE void prefetch(const T* base, int64_t offset, int64_t count = 1) {
  // The address may lie beyond the data, which pointer arithmetic would not allow.
  const uintptr_t first = reinterpret_cast<uintptr_t>(base) + offset * sizeof(T);
  for (uintptr_t i = 0; i < count * sizeof(T); i += kLine) {
    // NOLINTNEXTLINE(*-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(first + i), 0, static_cast<int>(kCache));
  }
}

// Copies towards the blocked side when packing, and away from it when not.
template <bool kPack>
HWY_INLINE void transfer(void* plain, void* blocked, int64_t bytes) {
  std::memcpy(kPack ? blocked : plain, kPack ? plain : blocked, bytes);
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
};

template <bool kPack, class T>
HWY_NOINLINE void move_singly(const Strip<T> s) {
  for (int64_t first = 0; first < s.positions; first += kLine) {
    const int64_t last = std::min(first + kLine, s.positions);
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
