// The rows of the int8 product as the matrix unit takes them. Columns are as in int8_core-inl.h.
#if defined(FOOTHILL_KERNELS_QUANT_INT8_AMX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QUANT_INT8_AMX_INL_H_
#undef FOOTHILL_KERNELS_QUANT_INT8_AMX_INL_H_
#else
#define FOOTHILL_KERNELS_QUANT_INT8_AMX_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <utility>

#include "kernels/common/amx/amx-inl.h"
#include "kernels/qgemm/int8_core-inl.h"

#if FOOTHILL_AMX
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

using amx::kBlockSide;
using amx::kSide;

// A band is kSide rows: their starting values, and then a square for each step of depth. The
// last square ends in zeros, so what the columns have there does not matter, if it can be read.
constexpr int64_t band_words(int64_t depth) {
  return kSide + divide_up(depth, kSide) * amx::kTileWords;
}

// Takes rows as pack_panel() does.
inline void pack_band(const int8_t* from, int64_t rows, int64_t channels, int64_t taps,
                      int32_t* HWY_RESTRICT band) {
  const ByteTag d;
  const int64_t tap_bytes = round_up(channels, kPerWord);
  const int64_t length = channels * taps;
  if (rows < kSide || taps > 1) std::fill_n(band, band_words(tap_bytes / kPerWord * taps), 0);
  for (int64_t row = 0; row < rows; ++row, from += length) {
    auto* const to = reinterpret_cast<uint8_t*>(band + (1 + row) * kSide);
    Words sums = hn::Zero(WordTag());
    for (int64_t i = 0; i < length; i += kByteLanes) {
      const Bytes values = load_first(d, reinterpret_cast<const uint8_t*>(from + i),
                                      std::min(length - i, kByteLanes));
      accumulate(sums, hn::BitCast(WordTag(), splat_byte(128)), hn::BitCast(WordTag(), values));
      if (taps == 1) hn::StoreU(values, d, to + i * kSide);
    }
    band[row] = static_cast<int32_t>(0U - sum_of_lanes(WordTag(), sums));
    for (int64_t tap = 0; tap < taps && taps > 1; ++tap) {
      for (uint64_t c = 0, at = tap * tap_bytes; std::cmp_less(c, channels); ++c, ++at) {
        to[at / kByteLanes * kByteLanes * kSide + at % kByteLanes] = from[c * taps + tap];
      }
    }
  }
}

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();
#endif

#endif
