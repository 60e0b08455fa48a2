// Intel's matrix unit, for use while a MatrixUnit lives. Highway has no operations for it.
//
// A register holds a square of 16 by 16 words, each two bfloat16 or four bytes that are neighbours
// in depth. Registers 0 to 3 hold a block of sums, 4 and 5 its rows, and 6 and 7 its columns. The
// compilers' intrinsics do not declare what memory they read, so this is assembly.
#if defined(FOOTHILL_KERNELS_AMX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_AMX_INL_H_
#undef FOOTHILL_KERNELS_AMX_INL_H_
#else
#define FOOTHILL_KERNELS_AMX_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

#include "kernels/common/isa.h"

#undef FOOTHILL_AMX
#define FOOTHILL_AMX (HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3_DL)

#if FOOTHILL_AMX
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::amx {

inline constexpr int64_t kSide = kAmxSide;
inline constexpr int64_t kSquare = kSide * kSide;
inline constexpr int64_t kBlockSide = 2 * kSide;

// Two squares of 32-bit words. Both distances count words.
template <class Word>
struct Squares {
  Word* first;
  int64_t row_stride;
  int64_t to_second;
};

// The operand that passes the first-level cache by, and so leaves it to the other.
enum class Streamed { kNeither, kRows, kColumns };

// A block of up to two squares of sums each way. Its rows are signed bytes and its columns unsigned
// ones if Word is int32_t, and both are bfloat16 if it is float.
template <class Word, int kDown, int kAcross>
struct SumBlock {
  static HWY_INLINE void clear() {
    for_each_square([]<int kRow, int kColumn>() {
      asm volatile("tilezero %%tmm%c0" : : "i"(2 * kRow + kColumn));
    });
  }

  static HWY_INLINE void load(const Word* sums, int64_t stride) {
    for_each_square([&]<int kRow, int kColumn>() {
      load_square<2 * kRow + kColumn>(sums + (kRow * stride + kColumn) * kSide, stride);
    });
  }

  static HWY_INLINE void store(Word* sums, int64_t stride) {
    for_each_square([&]<int kRow, int kColumn>() {
      store_square<2 * kRow + kColumn>(sums + (kRow * stride + kColumn) * kSide, stride);
    });
  }

  // Adds kSide words of depth. Columns need not be loaded if they are the same as last time.
  template <Streamed kStreamed = Streamed::kNeither>
  static HWY_INLINE void add(const Squares<const Word>& rows, const Squares<const Word>& columns,
                             bool loads_columns = true) {
    for_each_square([&]<int kRow, int kColumn>() {
      if (kColumn == 0) {
        load_square<4 + kRow, kStreamed == Streamed::kRows>(rows.first + kRow * rows.to_second,
                                                            rows.row_stride);
      }
      if (kRow == 0 && loads_columns) {
        load_square<6 + kColumn, kStreamed == Streamed::kColumns>(
            columns.first + kColumn * columns.to_second, columns.row_stride);
      }
      multiply<2 * kRow + kColumn, 4 + kRow, 6 + kColumn>();
    });
  }

 private:
  template <class Body>
  static HWY_INLINE void for_each_square(const Body& body) {
    body.template operator()<0, 0>();
    if constexpr (kAcross == 2) body.template operator()<0, 1>();
    if constexpr (kDown == 2) body.template operator()<1, 0>();
    if constexpr (kDown == 2 && kAcross == 2) body.template operator()<1, 1>();
  }

  template <int kTo, bool kStreams = false>
  static HWY_INLINE void load_square(const Word* from, int64_t stride) {
    if constexpr (kStreams) {
      asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kTo) : "memory");
    } else {
      asm volatile("tileloadd (%0,%1,4), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kTo) : "memory");
    }
  }

  template <int kFrom>
  static HWY_INLINE void store_square(Word* to, int64_t stride) {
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
    return columns > kSide ? body(SumBlock<Word, 2, 2>()) : body(SumBlock<Word, 2, 1>());
  }
  columns > kSide ? body(SumBlock<Word, 1, 2>()) : body(SumBlock<Word, 1, 1>());
}

}  // namespace foothill::kernels::HWY_NAMESPACE::amx
HWY_AFTER_NAMESPACE();
#endif

#endif
