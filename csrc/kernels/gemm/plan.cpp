#include "kernels/gemm/plan.h"

#include <unistd.h>

#include <algorithm>

#include "kernels/gemm/terms.h"

namespace foothill::kernels {
namespace {

constexpr int64_t kMaxInPlaceB = 4 << 10;  // Fits L1 with room to spare.
constexpr int64_t kShallowSlice = 64;
constexpr int64_t kMaxStreamColumns = 4096;
constexpr int64_t kWorkPerThread = 1 << 17;  // Multiply-adds that repay waking a thread.

// Half of L2. This sets only the width of a block, on which no result depends.
int64_t words_in_block_of_b() {
  static const int64_t words = [] {
    int64_t l2_bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    l2_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return l2_bytes > 0 ? std::clamp(l2_bytes / 8, kMaxBlockOfB / 4, kMaxBlockOfB)
                        : kMaxBlockOfB / 2;
  }();
  return words;
}

bool has_float_rows(const InputMatrix* m) {
  return m != nullptr && m->data.precision == Precision::kFloat32 && m->column_stride == 1;
}

Method choose_method(const Problem& p, const TileGeometry& tile) {
  const auto [batch, rows, depth, columns] = p.shape;
  if (p.b.has_packed_floats()) return Method::kFloatPanels;
  if (has_float_rows(p.b.matrix) && columns % tile.lanes == 0 &&
      (depth * p.b.matrix->row_stride <= kMaxInPlaceB || is_bound_by_reading(p))) {
    return Method::kInPlacePanels;
  }
  if (rows <= kMaxStreamRows && p.b.has_unit_stride()) return Method::kStreaming;
  const auto can_pair = [](const Source& s) {
    return s.precision == Precision::kBFloat16 && s.has_lines();
  };
  return tile.has_pairs && can_pair(p.a) && can_pair(p.b) ? Method::kPairPanels
                                                          : Method::kFloatPanels;
}

bool can_sum_in_place(const Problem& p) {
  if (p.destination == nullptr) return false;
  const auto& [c, alpha, beta, addend] = *p.destination;
  const bool adds_to_itself = beta == 1 && addend.data.data == c.data.data &&
                              addend.row_stride == c.row_stride && addend.column_stride == 1 &&
                              addend.batch_stride == c.batch_stride;
  return c.data.precision == Precision::kFloat32 && c.column_stride == 1 && alpha == 1 &&
         (!p.destination->has_addend() || adds_to_itself);
}

bool can_round_in_place(const Problem& p) {
  if (p.destination == nullptr) return false;
  const OutputMatrix& c = p.destination->c;
  return c.data.precision != Precision::kFloat32 && c.column_stride == 1 &&
         p.destination->alpha == 1 && !p.destination->has_addend();
}

// The size of the pieces, each a multiple of `unit`, that cut `size` most evenly into `count`.
int64_t piece_size(int64_t size, int64_t count, int64_t unit) {
  return count == 1 ? size : round_up(divide_up(size, count), unit);
}

int64_t pieces_within(int64_t size, int64_t limit, int64_t unit) {
  return size <= limit - unit ? 1 : divide_up(size, limit / unit * unit);
}

// Starts from the fewest blocks that fit the scratch memory.
void cut_into_jobs(const MatmulShape& shape, int64_t row_blocks, int64_t column_blocks,
                   int64_t row_unit, const Threads& threads, Plan& plan) {
  const auto [batch, rows, depth, columns] = shape;
  const int64_t width = plan.tile.panel_width;
  // A product of few rows costs what its reading does, and a shallow one what its writing does.
  const int64_t work = std::max(std::max(rows, kTileRows) * depth, rows * kTileRows);
  plan.threads = threads.parts(batch * work * columns, kWorkPerThread);
  // Cut the longer side, which repeats the least packing, until the threads' shares are even.
  for (int64_t jobs = batch * row_blocks * column_blocks;
       jobs % plan.threads != 0 && jobs < 16 * plan.threads;
       jobs = batch * row_blocks * column_blocks) {
    const bool can_cut_rows = rows / row_blocks >= 2 * row_unit;
    const bool can_cut_columns = columns / column_blocks >= 2 * width;
    if (!can_cut_rows && !can_cut_columns) break;
    const bool cut_rows =
        !can_cut_columns || (can_cut_rows && rows / row_blocks > columns / column_blocks);
    ++(cut_rows ? row_blocks : column_blocks);
  }
  plan.block_rows = piece_size(rows, row_blocks, row_unit);
  plan.block_columns = piece_size(columns, column_blocks, width);
}

// With one slice, a thread keeps its packed block from job to job. Shorter jobs then cost nothing,
// and let a fast thread help a slow one.
void shorten_jobs(const MatmulShape& shape, Plan& plan) {
  constexpr int64_t kFewestRows = 96;
  constexpr int64_t kJobsForEach = 8;
  const int64_t across = shape.batch * divide_up(shape.columns, plan.block_columns);
  int64_t down = divide_up(shape.rows, plan.block_rows);
  while (across * down < kJobsForEach * plan.threads && plan.block_rows >= 2 * kFewestRows) {
    down *= 2;
    plan.block_rows = piece_size(shape.rows, down, kTileRows);
  }
}

Plan make_term_plan(const Problem& p, const Threads& threads) {
  const auto [batch, rows, depth, columns] = p.shape;
  Plan plan{};
  plan.tile = {kAmxSide, kTermBlockSide, false};
  plan.method = Method::kTerms;
  const int64_t terms = terms_of(p.b.precision);
  const int64_t slices = pieces_within(
      depth, is_bound_by_reading(p) ? 4 * kShallowSlice : kMaxTermSlice >> (terms - 1),
      kSquareDepth);
  plan.slice = piece_size(depth, slices, kSquareDepth);
  // The unit would flush an addend's subnormal numbers.
  plan.sums_in_place = can_sum_in_place(p) && rows % kAmxSide == 0 && columns % kAmxSide == 0 &&
                       !p.destination->has_addend();
  plan.rounds_in_place = can_round_in_place(p) && columns % kAmxSide == 0;
  const int64_t bands = kMaxBlockOfTerms / term_band_words(plan.slice, terms);
  const int64_t column_blocks =
      pieces_within(columns, std::min(kMaxBlockColumns, bands * kAmxSide), kTermBlockSide);
  const int64_t stride = piece_size(columns, column_blocks, kTermBlockSide) + 2 * kMaxLanes;
  const int64_t row_blocks = slices == 1 || plan.sums_in_place
                                 ? 1
                                 : pieces_within(rows, kMaxPartialSums / stride, kTermBlockSide);
  cut_into_jobs(p.shape, row_blocks, column_blocks, kTermBlockSide, threads, plan);
  return plan;
}

}  // namespace

// Compares the nanoseconds that one core of an Emerald Rapids takes either way.
bool suits_matrix_unit(const Problem& p) {
  const auto [batch, rows, depth, columns] = p.shape;
  if (rows <= kMaxStreamRows || depth == 0 || !uses_amx() || !p.a.has_lines() || !p.b.has_lines()) {
    return false;
  }
  const auto padded = [](int64_t size, int64_t unit) {
    return static_cast<double>(round_up(size, unit));
  };
  const double m = padded(rows, kAmxSide);
  const double k = padded(depth, kSquareDepth);
  const double n = padded(columns, kAmxSide);
  const int64_t a_terms = terms_of(p.a.precision);
  const int64_t b_terms = terms_of(p.b.precision);
  const double splitting = m * k * static_cast<double>(a_terms) +
                           (p.b.has_packed_terms() ? 0 : k * n * static_cast<double>(b_terms));
  const double unit = 150 + 0.11 * splitting + 0.12 * m * n +
                      0.0011 * m * k * n * static_cast<double>(term_products(a_terms, b_terms));
  const double packing = p.b.has_packed_floats() || p.b.reader != nullptr ? 0 : 0.08;
  const double widening = a_terms < 3 ? 0.08 * (k + n) : 0;
  const double in_row = static_cast<double>(depth) * n;
  return unit < (0.0135 * in_row + widening) * static_cast<double>(rows) + packing * in_row;
}

bool is_bound_by_reading(const Problem& p) {
  const InputMatrix* b = p.b.matrix;
  return p.shape.rows > kMaxStreamRows && p.shape.rows <= 64 && p.shape.columns >= 256 &&
         b != nullptr && b->column_stride == 1 && (b->batch_stride != 0 || p.shape.batch == 1) &&
         p.b.packed == nullptr;
}

bool is_dot_product(const Problem& p) {
  return p.shape.rows == 1 && p.shape.columns == 1 && p.shape.depth <= kMaxSlice &&
         p.a.matrix->column_stride == 1 && p.b.matrix->row_stride == 1 &&
         p.a.matrix->data.precision == p.b.matrix->data.precision;
}

bool is_tiny(const Problem& p) {
  const auto [batch, rows, depth, columns] = p.shape;
  return batch >= kMaxLanes && std::min({rows, depth, columns}) > 0 &&
         (is_dot_product(p) ||
          (depth <= kMaxLanes && (rows + columns) * depth + rows * columns <= kMaxTinyElements));
}

bool is_small(const Problem& p) {
  const auto [batch, rows, depth, columns] = p.shape;
  if (rows <= kMaxStreamRows || std::min(depth, columns) == 0 ||
      std::max({rows, depth, columns}) > kMaxSmallSide) {
    return false;
  }
  const Destination& to = *p.destination;
  const bool plain = p.a.has_unit_stride() && p.b.has_unit_stride() &&
                     p.a.precision == p.b.precision && p.a.precision == to.c.data.precision &&
                     to.c.column_stride == 1 && to.alpha == 1 && !to.has_addend();
  // Parts of vectors are slow without AVX-512's masks, and wide float32 tiles need no packing.
  const int64_t lanes = tile_geometry().lanes;
  return plain && (lanes == kMaxLanes || columns >= lanes) &&
         (columns < kMaxSmallSide || !has_float_rows(p.b.matrix)) && !suits_matrix_unit(p);
}

// Threads that shared a small result would all pack the same operands, or have nothing to do.
int64_t depth_shares(const MatmulShape& s, const Threads& threads) {
  constexpr int64_t kMinShare = 1024;
  constexpr int64_t kMostForEach = 8;
  const int64_t sums = s.batch * s.rows * s.columns;
  if (s.batch >= threads.count() || sums > kMaxPartialSums) return 1;
  const int64_t least = std::max({kMinShare, s.rows, s.columns});
  const int64_t parts = threads.parts(s.depth, least);
  if (parts == 1) return 1;
  // With several shares each, a fast thread can help a slow one.
  return parts * std::min({kMostForEach, s.depth / least / parts, kMaxPartialSums / sums});
}

Plan make_vector_plan(const Problem& p, const Threads& threads) {
  const auto [batch, rows, depth, columns] = p.shape;
  Plan plan{};
  plan.tile = tile_geometry();
  plan.method = choose_method(p, plan.tile);
  const bool streaming = plan.method == Method::kStreaming;
  const int64_t per_word = plan.method == Method::kPairPanels ? 2 : 1;
  const int64_t width = plan.tile.panel_width;
  plan.a_in_place = !streaming && has_float_rows(p.a.matrix);
  // A ragged last panel goes through scratch memory, which only a wide result repays.
  plan.sums_in_place = can_sum_in_place(p) &&
                       (columns % plan.tile.lanes == 0 || (!streaming && columns > 4 * width));

  const bool shallow = per_word == 1 && is_bound_by_reading(p);
  plan.fetches_b = shallow && plan.method == Method::kInPlacePanels;
  // Rows that are read in place may share cache sets, and few rows of A do little to hide that.
  const int64_t shallow_slice = plan.fetches_b && rows <= 32 ? kShallowSlice / 2 : kShallowSlice;
  const int64_t slice_limit = streaming ? kMaxStreamSlice
                              : shallow ? shallow_slice
                                        : kMaxSlice * per_word;
  const int64_t slices = pieces_within(depth, slice_limit, kMaxLanes * per_word);
  plan.slice = piece_size(depth, slices, kMaxLanes * per_word);
  plan.rounds_in_place = slices == 1 && can_round_in_place(p) &&
                         p.destination->c.data.precision == Precision::kBFloat16;

  const int64_t words = std::max<int64_t>(divide_up(plan.slice, per_word), 1);
  const int64_t column_limit = streaming
                                   ? kMaxStreamColumns / rows
                                   : std::min(kMaxBlockColumns, words_in_block_of_b() / words);
  const int64_t column_blocks = pieces_within(columns, column_limit, width);
  int64_t row_blocks = 1;
  if (slices > 1 && !plan.sums_in_place) {
    const int64_t stride = round_up(piece_size(columns, column_blocks, width), kMaxLanes);
    row_blocks = pieces_within(rows, kMaxPartialSums / stride, kTileRows);
  }

  cut_into_jobs(p.shape, row_blocks, column_blocks, kTileRows, threads, plan);
  if (slices == 1 && plan.threads > 1) shorten_jobs(p.shape, plan);
  return plan;
}

Plan make_plan(const Problem& p, const Threads& threads) {
  return suits_matrix_unit(p) ? make_term_plan(p, threads) : make_vector_plan(p, threads);
}

}  // namespace foothill::kernels
