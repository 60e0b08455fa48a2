// The int8 micro-kernel on AMX: 32 x 32 sums in four tiles, by tdpbsud. A is packed as whole tiles.
// B keeps the VNNI format of ../microkernel-inl.h, from which tiles load with a stride.
#if defined(FOOTHILL_KERNELS_QGEMM_AMX_MICROKERNEL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QGEMM_AMX_MICROKERNEL_INL_H_
#undef FOOTHILL_KERNELS_QGEMM_AMX_MICROKERNEL_INL_H_
#else
#define FOOTHILL_KERNELS_QGEMM_AMX_MICROKERNEL_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <utility>

#include "kernels/common/amx/amx-inl.h"
#include "kernels/qgemm/microkernel-inl.h"

#if FOOTHILL_AMX
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

using amx::kBlockSide;
using amx::kSide;

// A micro-panel of A is 16 rows: their compensations, and then a tile for every 16 words of K. The
// last tile ends in zeros, so what B has there does not matter, as long as it can be read.
constexpr int64_t amx_panel_words(int64_t k_words) {
  return kSide + divide_up(k_words, kSide) * amx::kTileWords;
}

// Takes rows as pack_a_panel() does.
inline void pack_amx_panel(const int8_t* from, int64_t rows, int64_t channels, int64_t taps,
                           int32_t* HWY_RESTRICT panel) {
  const ByteTag d;
  const int64_t tap_bytes = round_up(channels, kKR);
  const int64_t length = channels * taps;
  if (rows < kSide || taps > 1) std::fill_n(panel, amx_panel_words(tap_bytes / kKR * taps), 0);
  for (int64_t row = 0; row < rows; ++row, from += length) {
    auto* const to = reinterpret_cast<uint8_t*>(panel + (1 + row) * kSide);
    Words sums = hn::Zero(WordTag());
    for (int64_t i = 0; i < length; i += kByteLanes) {
      const Bytes values = load_first(d, reinterpret_cast<const uint8_t*>(from + i),
                                      std::min(length - i, kByteLanes));
      add_dot_product(sums, hn::BitCast(WordTag(), splat_byte(128)),
                      hn::BitCast(WordTag(), values));
      if (taps == 1) hn::StoreU(values, d, to + i * kSide);
    }
    panel[row] = static_cast<int32_t>(0U - sum_of_lanes(WordTag(), sums));
    for (int64_t tap = 0; tap < taps && taps > 1; ++tap) {
      for (uint64_t c = 0, at = tap * tap_bytes; std::cmp_less(c, channels); ++c, ++at) {
        to[at / kByteLanes * kByteLanes * kSide + at % kByteLanes] = from[c * taps + tap];
      }
    }
  }
}

// Multiplies 32 rows of A, in two micro-panels, by up to NC columns of B.
class AmxKernel {
 public:
  static constexpr int64_t kRows = kBlockSide;
  static constexpr int64_t kBlockBytesOfA = 4 * kBlockBytesOfB;

  static int64_t packed_words(int64_t k_words) { return 2 * amx_panel_words(k_words); }
  static void pack(const int8_t* a, int64_t rows, int64_t k, int32_t* to) {
    for (int64_t row = 0; row < rows; row += kSide, to += amx_panel_words(divide_up(k, kKR))) {
      pack_amx_panel(a + row * k, std::min(kSide, rows - row), k, 1, to);
    }
  }

  void multiply(const int32_t* a, int64_t rows, const int32_t* b, int64_t columns,
                int64_t k_words) {
    const int64_t panel = amx_panel_words(k_words);
    const auto offset = [&](int64_t column) {
      return (column - column % kNR) * k_words + column % kNR;
    };
    for (int64_t row = 0; row < rows; ++row) {
      const Words compensation = splat_word(a[row / kSide * panel + row % kSide]);
      for (const int64_t half : {int64_t{0}, kSide})
        hn::Store(compensation, WordTag(), compensations_ + row * kBlockSide + half);
    }
    for (int64_t first = 0; first < columns; first += kBlockSide) {
      amx::with_block<int32_t>(rows, columns - first, [&](auto block) FOOTHILL_INLINE_LAMBDA {
        block.load(compensations_, kBlockSide);
        for (int64_t k = 0; k < k_words; k += kSide) {
          block.template add<amx::Streamed::kColumns>(
              {a + kSide + k * kSide, kSide, panel},
              {b + offset(first) + k * kNR, kNR, offset(first + kSide) - offset(first)});
        }
        block.store(sums_.get() + first, kPitch);
      });
    }
  }

  const int32_t* sums(int64_t row) const { return sums_.get() + row * kPitch; }

 private:
  static constexpr int64_t kPitch = kMaxNC + kLanes;

  AmxScope scope_;
  HWY_ALIGN int32_t compensations_[kBlockSide * kBlockSide] = {};
  hwy::AlignedFreeUniquePtr<int32_t[]> sums_ = scratch_words(kRows * kPitch);
};

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();
#endif

#endif
