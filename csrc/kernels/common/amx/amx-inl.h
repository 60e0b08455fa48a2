// The register blocking of an AMX micro-kernel, for int8 and bfloat16. It needs a live AmxScope.
//
// Tiles 0 to 3 accumulate a 2x2 block of C, tiles 4 and 5 hold A, and 6 and 7 hold B. A tile is 16
// by 16 words, and a word holds two bfloat16 or four bytes that are adjacent in K (VNNI layout).
// Highway has no AMX, and the intrinsics do not declare what memory they read, so this is assembly.
#if defined(FOOTHILL_KERNELS_AMX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_AMX_INL_H_
#undef FOOTHILL_KERNELS_AMX_INL_H_
#else
#define FOOTHILL_KERNELS_AMX_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

#include "kernels/common/amx/scope.h"
#include "kernels/common/isa.h"

#undef FOOTHILL_AMX
#define FOOTHILL_AMX (HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3_DL)

#if FOOTHILL_AMX
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::amx {

inline constexpr int64_t kSide = kAmxRows;
inline constexpr int64_t kTileWords = kSide * kSide;
inline constexpr int64_t kBlockSide = 2 * kSide;

// Two tiles in memory. Both distances count 32-bit words.
template <class Word>
struct TilePair {
  Word* first;
  int64_t row_stride;
  int64_t to_second;
};

// Which of A (kRows) and B (kColumns) is loaded with tileloaddt1, which leaves L1 to the other.
enum class Streamed { kNeither, kRows, kColumns };

// kDown by kAcross tiles of C. If Word is int32_t, A is int8 and B uint8 (tdpbsud). If it is float,
// both are bfloat16 (tdpbf16ps).
template <class Word, int kDown, int kAcross>
struct Accumulators {
  static HWY_INLINE void clear() {
    for_each_tile([]<int kRow, int kColumn>() {
      asm volatile("tilezero %%tmm%c0" : : "i"(2 * kRow + kColumn));
    });
  }

  static HWY_INLINE void load(const Word* sums, int64_t stride) {
    for_each_tile([&]<int kRow, int kColumn>() {
      load_tile<2 * kRow + kColumn>(sums + (kRow * stride + kColumn) * kSide, stride);
    });
  }

  static HWY_INLINE void store(Word* sums, int64_t stride) {
    for_each_tile([&]<int kRow, int kColumn>() {
      store_tile<2 * kRow + kColumn>(sums + (kRow * stride + kColumn) * kSide, stride);
    });
  }

  // One step along K, of kSide words. B need not be loaded if it is the same as last time.
  template <Streamed kStreamed = Streamed::kNeither>
  static HWY_INLINE void add(const TilePair<const Word>& rows, const TilePair<const Word>& columns,
                             bool loads_columns = true) {
    for_each_tile([&]<int kRow, int kColumn>() {
      if (kColumn == 0) {
        load_tile<4 + kRow, kStreamed == Streamed::kRows>(rows.first + kRow * rows.to_second,
                                                          rows.row_stride);
      }
      if (kRow == 0 && loads_columns) {
        load_tile<6 + kColumn, kStreamed == Streamed::kColumns>(
            columns.first + kColumn * columns.to_second, columns.row_stride);
      }
      multiply<2 * kRow + kColumn, 4 + kRow, 6 + kColumn>();
    });
  }

 private:
  template <class Body>
  static HWY_INLINE void for_each_tile(const Body& body) {
    body.template operator()<0, 0>();
    if constexpr (kAcross == 2) body.template operator()<0, 1>();
    if constexpr (kDown == 2) body.template operator()<1, 0>();
    if constexpr (kDown == 2 && kAcross == 2) body.template operator()<1, 1>();
  }

  template <int kTo, bool kStreams = false>
  static HWY_INLINE void load_tile(const Word* from, int64_t stride) {
    if constexpr (kStreams) {
      asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kTo) : "memory");
    } else {
      asm volatile("tileloadd (%0,%1,4), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kTo) : "memory");
    }
  }

  template <int kFrom>
  static HWY_INLINE void store_tile(Word* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)" ::"r"(to), "r"(stride), "i"(kFrom) : "memory");
  }

  template <int kSums, int kRows, int kColumns>
  static HWY_INLINE void multiply() {
    if constexpr (std::is_same_v<Word, float>) {
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kRows),
                   "i"(kColumns));
    } else {
      asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kRows), "i"(kColumns));
    }
  }
};

// Calls body(block) with the smallest block that has this many rows and columns, or the largest.
template <class Word, class Body>
HWY_INLINE void with_block(int64_t rows, int64_t columns, const Body& body) {
  if (rows > kSide) {
    return columns > kSide ? body(Accumulators<Word, 2, 2>()) : body(Accumulators<Word, 2, 1>());
  }
  columns > kSide ? body(Accumulators<Word, 1, 2>()) : body(Accumulators<Word, 1, 1>());
}

}  // namespace foothill::kernels::HWY_NAMESPACE::amx
HWY_AFTER_NAMESPACE();
#endif

#endif
