#include <algorithm>
#include <cstdint>
#include <cstring>

#include "kernels/convert.h"
#include "kernels/quant/grid.h"
#include "kernels/quant/matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quant/int8_matmul.cpp"
#include <hwy/foreach_target.h>

#include "kernels/quant/int8_core-inl.h"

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

void multiply_share(const Int8Matmul& job, TileSpan panels, TileSpan tiles) {
  const int64_t depth = divide_up(job.k, kPerWord);
  const int64_t words = panel_words(depth);
  const int64_t block =
      std::clamp<int64_t>(2 * kBlockBytes / (4 * words), 1, panels.end - panels.begin);
  const int64_t width = strip_width<NarrowWord>(depth);
  const int64_t end = std::min(tiles.end * kTileColumns, job.n);
  const auto rows_in = [&](int64_t panel) {
    return std::min<int64_t>(kTileRows, job.m - panel * kTileRows);
  };
  const auto packed_a = scratch_words(block * words);
  StripSums sums;
  for (int64_t top = panels.begin; top < panels.end; top += block) {
    const int64_t bottom = std::min(top + block, panels.end);
    for (int64_t panel = top; panel < bottom; ++panel) {
      pack_panel(job.a + panel * kTileRows * job.k, rows_in(panel), job.k, 1,
                 packed_a.get() + (panel - top) * words);
    }
    for (int64_t first = tiles.begin * kTileColumns; first < end; first += width) {
      const int64_t count = std::min(width, end - first);
      const NarrowWord* columns = static_cast<const NarrowWord*>(job.packed_b) + first * depth;
      for (int64_t panel = top; panel < bottom; ++panel) {
        multiply_strip(packed_a.get() + (panel - top) * words, rows_in(panel), columns, count,
                       depth, sums);
        for (int64_t row = 0; row < rows_in(panel); ++row) {
          finish_row(job, sums.row(row), panel * kTileRows + row, first, count);
        }
      }
    }
  }
}

}  // namespace

int64_t int8_tile_bytes() {
  return kTileColumns * kPerWord;
}

int64_t int8_matrix_bytes(int64_t k, int64_t n) {
  return round_up(k, kPerWord) * round_up(n, kTileColumns);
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
  const TileGrid grid = {.rows = divide_up(job.m, kTileRows),
                         .columns = divide_up(job.n, kTileColumns),
                         .row_cost = 0.7,
                         .column_cost = 1,
                         .grain = 4096 / (job.k + 16)};
  split_grid(grid, threads,
             [&](TileSpan panels, TileSpan tiles) { multiply_share(job, panels, tiles); });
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
  return HWY_DYNAMIC_DISPATCH(int8_tile_bytes)();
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
