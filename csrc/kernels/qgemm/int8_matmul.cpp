// The int8 GEMM's loops round the micro-kernel: over MC rows of A, which are packed on every call,
// then over NC columns of prepacked B, then over MR rows. The epilogue adds the bias, and then
// dequantises to floating point or requantises to int8.
#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernels/common/paths.h"
#include "kernels/elementwise/convert.h"
#include "kernels/qgemm/matmul.h"
#include "kernels/qgemm/partition.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/qgemm/int8_matmul.cpp"
#include <hwy/foreach_target.h>

#include "kernels/qgemm/amx/microkernel-inl.h"
#include "kernels/qgemm/microkernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

using namespace int8;

// B stays one byte to a value even without VNNI, since a small M is bound by reading it.
template <Code kCode>
void pack_b_panel(const CodeMatrix& b, int64_t first, NarrowWord* panel) {
  const int64_t count = std::min(kNR, b.n - first);
  const uint8_t* codes = b.codes.data;
  const auto biased = [codes](int64_t i) -> uint8_t {
    if constexpr (kCode == Code::kInt8) return codes[i] ^ 0x80;
    return ((codes[i / 2] >> (i % 2 * 4) & 15) ^ 8) + 120;
  };
  auto* HWY_RESTRICT to = reinterpret_cast<uint8_t*>(panel);
  const int64_t k_step = b.transposed ? 1 : b.n;
  const int64_t n_step = b.transposed ? b.k : 1;
  for (int64_t k = 0; k < b.k; k += kKR, to += kNR * kKR) {
    const int64_t values = std::min(kKR, b.k - k);
    const auto copy = [&](int64_t length, int64_t down, int64_t across) {
      const int64_t corner = k * down + first * across;
      for (int64_t j = 0; j < count; ++j) {
        for (int64_t i = 0; i < length; ++i) {
          to[j * kKR + i] = biased(corner + i * down + j * across);
        }
      }
    };
    if (values < kKR || count < kNR) std::memset(to, 0, kNR * kKR);
    // The constants let the compiler move whole words or vectors.
    if (values < kKR) {
      copy(values, k_step, n_step);
    } else if (b.transposed) {
      copy(kKR, 1, n_step);
    } else {
      copy(kKR, k_step, 1);
    }
  }
}

// Finishes `count` results of one row, from column `first` on.
void epilogue(const Int8Matmul& job, const int32_t* sums, int64_t row, int64_t first,
              int64_t count) {
  const FloatTag d;
  const WordTag di;
  const int64_t at = row * job.n + first;
  const bool unscaled = job.integer_output.code == Code::kInt32;
  const Floats row_scale = hn::Set(d, job.row_scale == nullptr ? 1 : job.row_scale[row]);
  HWY_ALIGN float values[kMaxNC];
  const auto finish = [&](int64_t i, const auto& read) HWY_ATTR {
    Words sum = hn::Load(di, sums + i);
    if (job.bias != nullptr) sum = hn::Add(sum, read(di, job.bias + first + i));
    Floats value = hn::BitCast(d, sum);
    if (!unscaled) {
      value = hn::Mul(hn::ConvertTo(d, sum), read(d, job.scale + first + i));
      value = rounded_product(value, row_scale);
      if (job.addend != nullptr) value = hn::Add(value, read(d, job.addend + first + i));
    }
    hn::Store(value, d, values + i);
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    finish(i, [](auto tag, const auto* from) HWY_ATTR { return hn::LoadU(tag, from); });
  }
  if (i < count) {
    finish(i,
           [&](auto tag, const auto* from) HWY_ATTR { return load_first(tag, from, count - i); });
  }
  if (unscaled) {
    std::memcpy((job.integer_output + at).data, values, count * sizeof(int32_t));
  } else if (job.output) {
    convert({values, Precision::kFloat32}, job.output + at, count);
  } else {
    encode({values, Precision::kFloat32}, job.integer_output + at, count);
  }
}

// Multiplies MR rows of A by up to NC columns of B. AmxKernel has the same interface.
class VectorKernel {
 public:
  static constexpr int64_t kRows = kMR;
  static constexpr int64_t kBlockBytesOfA = 2 * kBlockBytesOfB;

  static int64_t packed_words(int64_t k_words) { return a_panel_words(k_words); }
  static void pack(const int8_t* a, int64_t rows, int64_t k, int32_t* to) {
    pack_a_panel(a, rows, k, 1, to);
  }

  void multiply(const int32_t* a, int64_t rows, const NarrowWord* b, int64_t columns,
                int64_t k_words) {
    multiply_block(a, rows, b, columns, k_words, sums_.values);
  }

  const int32_t* sums(int64_t row) const { return sums_.row(row); }

 private:
  BlockSums sums_;
};

// One thread's rectangle of C, counted in micro-panels.
template <class Kernel>
void multiply_share(const Int8Matmul& job, IndexRange a_panels, IndexRange b_panels) {
  const int64_t k_words = divide_up(job.k, kKR);
  const int64_t words = Kernel::packed_words(k_words);
  const int64_t mc_panels =
      std::clamp<int64_t>(Kernel::kBlockBytesOfA / (4 * words), 1, a_panels.end - a_panels.begin);
  const int64_t nc = choose_nc<NarrowWord>(k_words);
  const int64_t end = std::min(b_panels.end * kNR, job.n);
  const auto rows_in = [&](int64_t panel) {
    return std::min(Kernel::kRows, job.m - panel * Kernel::kRows);
  };
  const auto packed_a = scratch_words(mc_panels * words);
  Kernel kernel;
  for (int64_t top = a_panels.begin; top < a_panels.end; top += mc_panels) {
    const int64_t bottom = std::min(top + mc_panels, a_panels.end);
    for (int64_t panel = top; panel < bottom; ++panel) {
      Kernel::pack(job.a + panel * Kernel::kRows * job.k, rows_in(panel), job.k,
                   packed_a.get() + (panel - top) * words);
    }
    for (int64_t first = b_panels.begin * kNR; first < end; first += nc) {
      const int64_t count = std::min(nc, end - first);
      const NarrowWord* b = static_cast<const NarrowWord*>(job.packed_b) + first * k_words;
      for (int64_t panel = top; panel < bottom; ++panel) {
        kernel.multiply(packed_a.get() + (panel - top) * words, rows_in(panel), b, count, k_words);
        for (int64_t row = 0; row < rows_in(panel); ++row) {
          epilogue(job, kernel.sums(row), panel * Kernel::kRows + row, first, count);
        }
      }
    }
  }
}

template <class Kernel>
void multiply_with(const Int8Matmul& job, const Threads& threads) {
  const TileGrid grid = {.rows = divide_up(job.m, Kernel::kRows),
                         .columns = divide_up(job.n, kNR),
                         .row_cost = 0.7,
                         .column_cost = 1,
                         .grain = 4096 / (job.k + 16)};
  split_grid(grid, threads, [&](IndexRange a_panels, IndexRange b_panels) {
    multiply_share<Kernel>(job, a_panels, b_panels);
  });
}

using Path = void (*)(const Int8Matmul&, const Threads&);

// Both paths take the same prepacked B.
Path select([[maybe_unused]] int64_t m) {
  return choose_path<Path>({
#if FOOTHILL_AMX
      {multiply_with<AmxKernel>, "int8_matmul.amx", uses_amx(), m > kMR / 2},
#endif
      {multiply_with<VectorKernel>, "int8_matmul.vector"},
  });
}

}  // namespace

int64_t int8_panel_line_bytes() {
  return kNR * kKR;
}

// AMX reads on to the end of a tile.
int64_t int8_matrix_bytes(int64_t k, int64_t n) {
  const int64_t spare = uses_amx() ? kAmxRows * int8_panel_line_bytes() : 0;
  return round_up(k, kKR) * round_up(n, kNR) + spare;
}

void pack_int8_b(const CodeMatrix& b, void* packed, const Threads& threads) {
  const auto pack =
      b.codes.code == Code::kInt8 ? pack_b_panel<Code::kInt8> : pack_b_panel<Code::kInt4>;
  const int64_t words = divide_up(b.k, kKR) * kNR;
  threads.split(divide_up(b.n, kNR), (1 << 14) / (words + 1), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      pack(b, i * kNR, static_cast<NarrowWord*>(packed) + i * words);
    }
  });
}

void multiply_int8(const Int8Matmul& job, const Threads& threads) {
  select(job.m)(job, threads);
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(int8_panel_line_bytes);
HWY_EXPORT(int8_matrix_bytes);
HWY_EXPORT(pack_int8_b);
HWY_EXPORT(multiply_int8);

int64_t int8_layout() {
  return HWY_DYNAMIC_DISPATCH(int8_panel_line_bytes)() + (uses_amx() ? 1 : 0);
}

int64_t packed_int8_matrix_bytes(int64_t k, int64_t n) {
  return HWY_DYNAMIC_DISPATCH(int8_matrix_bytes)(k, n);
}

void pack_int8_matrix(const CodeMatrix& b, void* packed, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(pack_int8_b)(b, packed, threads);
}

void int8_matmul(const Int8Matmul& matmul, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(multiply_int8)(matmul, threads);
}

}  // namespace foothill::kernels
#endif
