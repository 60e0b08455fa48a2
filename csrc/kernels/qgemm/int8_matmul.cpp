#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernels/elementwise/convert.h"
#include "kernels/qconv/grid.h"
#include "kernels/qgemm/matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/qgemm/int8_matmul.cpp"
#include <hwy/foreach_target.h>

#include "kernels/qgemm/int8_amx-inl.h"
#include "kernels/qgemm/int8_core-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace {

using namespace int8;

// Weights stay one byte each, since a product with few rows is bound by reading them.
template <Code kCode>
void pack_columns(const CodeMatrix& b, int64_t first, NarrowWord* panel) {
  const int64_t count = std::min(kTileColumns, b.n - first);
  const uint8_t* codes = b.codes.data;
  const auto biased = [codes](int64_t i) -> uint8_t {
    if constexpr (kCode == Code::kInt8) return codes[i] ^ 0x80;
    return ((codes[i / 2] >> (i % 2 * 4) & 15) ^ 8) + 120;
  };
  auto* HWY_RESTRICT to = reinterpret_cast<uint8_t*>(panel);
  const int64_t k_step = b.transposed ? 1 : b.n;
  const int64_t n_step = b.transposed ? b.k : 1;
  for (int64_t k = 0; k < b.k; k += kPerWord, to += kTileColumns * kPerWord) {
    const int64_t values = std::min(kPerWord, b.k - k);
    const auto copy = [&](int64_t length, int64_t down, int64_t across) {
      const int64_t corner = k * down + first * across;
      for (int64_t j = 0; j < count; ++j) {
        for (int64_t i = 0; i < length; ++i) {
          to[j * kPerWord + i] = biased(corner + i * down + j * across);
        }
      }
    };
    if (values < kPerWord || count < kTileColumns) std::memset(to, 0, kTileColumns * kPerWord);
    // The constants let the compiler move whole words or vectors.
    if (values < kPerWord) {
      copy(values, k_step, n_step);
    } else if (b.transposed) {
      copy(kPerWord, 1, n_step);
    } else {
      copy(kPerWord, k_step, 1);
    }
  }
}

// The output stage, for `count` results of one row.
void finish_row(const Int8Matmul& job, const int32_t* sums, int64_t row, int64_t first,
                int64_t count) {
  const FloatTag d;
  const WordTag di;
  const int64_t at = row * job.n + first;
  const bool unscaled = job.integer_output.code == Code::kInt32;
  const Floats row_scale = hn::Set(d, job.row_scale == nullptr ? 1 : job.row_scale[row]);
  HWY_ALIGN float values[kStripColumns];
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

// Multiplies a panel of rows by a strip of columns in the vector registers.
class VectorRows {
 public:
  static constexpr int64_t kRows = kTileRows;
  static constexpr int64_t kBytesKept = 2 * kBlockBytes;

  static int64_t words(int64_t depth) { return panel_words(depth); }
  static void pack(const int8_t* a, int64_t rows, int64_t k, int32_t* to) {
    pack_panel(a, rows, k, 1, to);
  }

  void multiply(const int32_t* panel, int64_t rows, const NarrowWord* columns, int64_t count,
                int64_t depth) {
    multiply_strip(panel, rows, columns, count, depth, sums_.values);
  }

  const int32_t* sums(int64_t row) const { return sums_.row(row); }

 private:
  StripSums sums_;
};

#if FOOTHILL_AMX
// The same on the matrix unit, where a panel is two bands.
class AmxRows {
 public:
  static constexpr int64_t kRows = kBlockSide;
  static constexpr int64_t kBytesKept = 4 * kBlockBytes;

  static int64_t words(int64_t depth) { return 2 * band_words(depth); }
  static void pack(const int8_t* a, int64_t rows, int64_t k, int32_t* to) {
    for (int64_t row = 0; row < rows; row += kSide, to += band_words(divide_up(k, kPerWord))) {
      pack_band(a + row * k, std::min(kSide, rows - row), k, 1, to);
    }
  }

  void multiply(const int32_t* panel, int64_t rows, const int32_t* columns, int64_t count,
                int64_t depth) {
    const int64_t band = band_words(depth);
    const auto offset = [&](int64_t c) {
      return (c - c % kTileColumns) * depth + c % kTileColumns;
    };
    for (int64_t row = 0; row < rows; ++row) {
      const Words start = splat_word(panel[row / kSide * band + row % kSide]);
      for (const int64_t half : {int64_t{0}, kSide})
        hn::Store(start, WordTag(), starts_ + row * kBlockSide + half);
    }
    for (int64_t first = 0; first < count; first += kBlockSide) {
      amx::with_block<int32_t>(rows, count - first, [&](auto block) FOOTHILL_INLINE_LAMBDA {
        block.load(starts_, kBlockSide);
        for (int64_t k = 0; k < depth; k += kSide) {
          block.template add<amx::Streamed::kColumns>(
              {panel + kSide + k * kSide, kSide, band},
              {columns + offset(first) + k * kTileColumns, kTileColumns,
               offset(first + kSide) - offset(first)});
        }
        block.store(sums_.get() + first, kPitch);
      });
    }
  }

  const int32_t* sums(int64_t row) const { return sums_.get() + row * kPitch; }

 private:
  static constexpr int64_t kPitch = kStripColumns + kLanes;

  AmxScope unit_;
  HWY_ALIGN int32_t starts_[kBlockSide * kBlockSide] = {};
  hwy::AlignedFreeUniquePtr<int32_t[]> sums_ = scratch_words(kRows * kPitch);
};
#endif

template <class Rows>
void multiply_share(const Int8Matmul& job, TileSpan panels, TileSpan tiles) {
  const int64_t depth = divide_up(job.k, kPerWord);
  const int64_t words = Rows::words(depth);
  const int64_t block =
      std::clamp<int64_t>(Rows::kBytesKept / (4 * words), 1, panels.end - panels.begin);
  const int64_t width = strip_width<NarrowWord>(depth);
  const int64_t end = std::min(tiles.end * kTileColumns, job.n);
  const auto rows_in = [&](int64_t panel) {
    return std::min(Rows::kRows, job.m - panel * Rows::kRows);
  };
  const auto packed_a = scratch_words(block * words);
  Rows product;
  for (int64_t top = panels.begin; top < panels.end; top += block) {
    const int64_t bottom = std::min(top + block, panels.end);
    for (int64_t panel = top; panel < bottom; ++panel) {
      Rows::pack(job.a + panel * Rows::kRows * job.k, rows_in(panel), job.k,
                 packed_a.get() + (panel - top) * words);
    }
    for (int64_t first = tiles.begin * kTileColumns; first < end; first += width) {
      const int64_t count = std::min(width, end - first);
      const NarrowWord* columns = static_cast<const NarrowWord*>(job.packed_b) + first * depth;
      for (int64_t panel = top; panel < bottom; ++panel) {
        product.multiply(packed_a.get() + (panel - top) * words, rows_in(panel), columns, count,
                         depth);
        for (int64_t row = 0; row < rows_in(panel); ++row) {
          finish_row(job, product.sums(row), panel * Rows::kRows + row, first, count);
        }
      }
    }
  }
}

template <class Rows>
void multiply_with(const Int8Matmul& job, const Threads& threads) {
  const TileGrid grid = {.rows = divide_up(job.m, Rows::kRows),
                         .columns = divide_up(job.n, kTileColumns),
                         .row_cost = 0.7,
                         .column_cost = 1,
                         .grain = 4096 / (job.k + 16)};
  split_grid(grid, threads,
             [&](TileSpan panels, TileSpan tiles) { multiply_share<Rows>(job, panels, tiles); });
}

}  // namespace

int64_t int8_tile_bytes() {
  return kTileColumns * kPerWord;
}

// The matrix unit reads on to the end of a square.
int64_t int8_matrix_bytes(int64_t k, int64_t n) {
  const int64_t spare = uses_amx() ? kAmxRows * int8_tile_bytes() : 0;
  return round_up(k, kPerWord) * round_up(n, kTileColumns) + spare;
}

void pack_int8_columns(const CodeMatrix& b, void* packed, const Threads& threads) {
  const auto pack =
      b.codes.code == Code::kInt8 ? pack_columns<Code::kInt8> : pack_columns<Code::kInt4>;
  const int64_t words = divide_up(b.k, kPerWord) * kTileColumns;
  threads.split(divide_up(b.n, kTileColumns), (1 << 14) / (words + 1),
                [&](int64_t begin, int64_t end) {
                  for (int64_t i = begin; i < end; ++i) {
                    pack(b, i * kTileColumns, static_cast<NarrowWord*>(packed) + i * words);
                  }
                });
}

void multiply_int8(const Int8Matmul& job, const Threads& threads) {
#if FOOTHILL_AMX
  if (uses_amx() && job.m > kTileRows / 2) return multiply_with<AmxRows>(job, threads);
#endif
  multiply_with<VectorRows>(job, threads);
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(int8_tile_bytes);
HWY_EXPORT(int8_matrix_bytes);
HWY_EXPORT(pack_int8_columns);
HWY_EXPORT(multiply_int8);

int64_t int8_layout() {
  return HWY_DYNAMIC_DISPATCH(int8_tile_bytes)() + (uses_amx() ? 1 : 0);
}

int64_t packed_int8_matrix_bytes(int64_t k, int64_t n) {
  return HWY_DYNAMIC_DISPATCH(int8_matrix_bytes)(k, n);
}

void pack_int8_matrix(const CodeMatrix& b, void* packed, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(pack_int8_columns)(b, packed, threads);
}

void int8_matmul(const Int8Matmul& matmul, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(multiply_int8)(matmul, threads);
}

}  // namespace foothill::kernels
#endif
