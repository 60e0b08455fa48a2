// The epilogue of the int8 convolution on AMX. It can stop after any row, so that the GEMM can
// interleave it with the next block's tile instructions. Masked stores drop the columns that
// shifted_taps.h adds.
#if defined(FOOTHILL_KERNELS_QCONV_AMX_EPILOGUE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FOOTHILL_KERNELS_QCONV_AMX_EPILOGUE_INL_H_
#undef FOOTHILL_KERNELS_QCONV_AMX_EPILOGUE_INL_H_
#else
#define FOOTHILL_KERNELS_QCONV_AMX_EPILOGUE_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/common/cache.h"
#include "kernels/qconv/amx/shifted_taps.h"
#include "kernels/qconv/epilogue-inl.h"
#include "kernels/qgemm/amx/microkernel-inl.h"

#if FOOTHILL_AMX
HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE::int8 {

// Those of 32 columns that are contiguous in the output, and where column 0 would go in filter 0.
struct OutputRun {
  int64_t offset;
  uint32_t lanes;
};

// The runs of every 32 columns in a block of NC.
class OutputRuns {
 public:
  void find(const ShiftedTaps& taps, int64_t image_size, int64_t first, int64_t count) {
    runs_.clear();
    starts_.assign(1, 0);
    const auto add = [&](int64_t image, int64_t at, int64_t lane, int64_t length) {
      runs_.push_back({image * image_size + at - lane,
                       static_cast<uint32_t>(((int64_t{1} << length) - 1) << lane)});
    };
    for (int64_t done = 0; done < count; done += kBlockSide) {
      taps.for_each_run(first + done, std::min(kBlockSide, count - done), add);
      starts_.push_back(std::ssize(runs_));
    }
  }

  const OutputRun* first_of(int64_t block) const { return runs_.data() + starts_[block]; }

 private:
  std::vector<OutputRun> runs_;
  std::vector<int64_t> starts_;
};

// Up to 32 x 32 sums that are yet to be written.
struct PendingEpilogue {
  int64_t count = 0;
  const int32_t* sums = nullptr;
  const Dequantizer* dequantizers = nullptr;
  Float16* to = nullptr;  // The first row's plane in image 0.
  const OutputRun* runs = nullptr;
  const OutputRun* end_of_runs = nullptr;

  // Writes up to `most` rows. It also prefetches the line that lies `ahead` of each row, for the
  // next block.
  HWY_INLINE void write(int64_t most, int64_t plane, int64_t ahead) {
    const int64_t rows = std::min(most, count);
    count -= rows;
    if (rows == 0 || runs == end_of_runs) return;
    const Dequantizer* const end = dequantizers + rows;
    if (runs->lanes == UINT32_MAX) {
      const int64_t offset = runs->offset;
      for (; dequantizers != end; ++dequantizers, sums += kBlockSide, to += plane) {
        prefetch<kL1>(to, ahead);
        _mm256_storeu_epi16(to + offset, result(0));
        _mm256_storeu_epi16(to + offset + kLanes, result(kLanes));
      }
      return;
    }
    for (; dequantizers != end; ++dequantizers, sums += kBlockSide, to += plane) {
      const __m512i both = _mm512_inserti64x4(_mm512_castsi256_si512(result(0)), result(kLanes), 1);
      prefetch<kL1>(to, ahead);
      for (const OutputRun* run = runs; run != end_of_runs; ++run) {
        _mm512_mask_storeu_epi16(to + run->offset, run->lanes, both);
      }
    }
  }

  HWY_INLINE __m256i result(int64_t column) const {
    const Floats values = (*dequantizers)(hn::LoadU(WordTag(), sums + column));
    return narrow(FloatTag(), Float16{}, values).raw;
  }
};

}  // namespace foothill::kernels::HWY_NAMESPACE::int8
HWY_AFTER_NAMESPACE();
#endif

#endif
