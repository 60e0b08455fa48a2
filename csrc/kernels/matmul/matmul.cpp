// Blocking and threading. A job is one block of the result. For each slice of the depth it packs
// a block of B, which stays in L2, and runs strips of A, which stay in L1, across it.
#include "kernels/matmul/matmul.h"

#include <algorithm>
#include <cassert>
#include <limits>

#include "kernels/matmul/panels.h"

namespace foothill::kernels {
namespace {

// Sizes are in 32-bit words.
constexpr int64_t kMaxSlice = 512;
constexpr int64_t kMaxStreamSlice = 4096;
constexpr int64_t kMaxBlockOfB = 64 << 10;
constexpr int64_t kMaxInPlaceB = 4 << 10;  // Fits L1 with room to spare.
constexpr int64_t kMaxBlockColumns = 1024;
constexpr int64_t kMaxStreamColumns = 4096;
constexpr int64_t kMaxPartialSums = 256 << 10;
constexpr int64_t kRowsPackedTogether = 48;  // Whole tiles and, for transposing, whole vectors.
constexpr int64_t kWorkPerThread = 1 << 17;  // Multiply-adds that repay waking a thread.

// Pages that a thread's products never reach are never touched.
struct Scratch {
  static constexpr int64_t kA = kRowsPackedTogether * (kMaxSlice + 3 * kMaxLanes);
  static constexpr int64_t kB = kMaxBlockOfB + kMaxBlockColumns;
  static_assert(kA >= kMaxStreamRows * (kMaxStreamSlice + 3 * kMaxLanes));

  AlignedFloats memory = allocate_floats(kA + kB + kMaxPartialSums + kMaxLanes);
  float* a = memory.get();
  float* b = a + kA;
  float* sums = b + kB;
};

// Of each group of alternatives, exactly one is set.
struct Problem {
  MatmulShape shape;
  const InputMatrix* a;
  const BlockReader* a_reader;
  const InputMatrix* b;
  const BlockReader* b_reader;
  const PackedMatrix* packed_b;
  const Destination* destination;
  const BlockWriter* writer;
};

enum class Method { kFloatPanels, kPairPanels, kInPlacePanels, kStreaming };

struct Plan {
  TileGeometry tile;
  Method method;
  bool a_in_place;
  bool sums_in_place;  // The microkernel writes to the destination itself.
  int64_t slice;       // In elements of depth.
  int64_t block_rows;
  int64_t block_columns;
  int64_t threads;
};

bool has_unit_stride(const InputMatrix* m) {
  return m != nullptr && (m->column_stride == 1 || m->row_stride == 1);
}

bool has_float_rows(const InputMatrix* m) {
  return m != nullptr && m->data.precision == Precision::kFloat32 && m->column_stride == 1;
}

Method choose_method(const Problem& p, const TileGeometry& tile) {
  const auto [batch, rows, depth, columns] = p.shape;
  if (has_float_rows(p.b) && columns % tile.lanes == 0 && depth * p.b->row_stride <= kMaxInPlaceB) {
    return Method::kInPlacePanels;
  }
  if (rows <= kMaxStreamRows && has_unit_stride(p.b)) return Method::kStreaming;
  const auto can_pair = [](const InputMatrix* m) {
    return has_unit_stride(m) && m->data.precision == Precision::kBFloat16;
  };
  return tile.has_pairs && can_pair(p.a) && can_pair(p.b) ? Method::kPairPanels
                                                          : Method::kFloatPanels;
}

bool can_sum_in_place(const Problem& p, const TileGeometry& tile) {
  if (p.destination == nullptr) return false;
  const auto& [c, alpha, beta, addend] = *p.destination;
  const bool adds_to_itself = beta == 1 && addend.data.data == c.data.data &&
                              addend.row_stride == c.row_stride && addend.column_stride == 1 &&
                              addend.batch_stride == c.batch_stride;
  return c.data.precision == Precision::kFloat32 && c.column_stride == 1 && alpha == 1 &&
         p.shape.columns % tile.lanes == 0 && (!p.destination->has_addend() || adds_to_itself);
}

// The size of the pieces, each a multiple of `unit`, that cut `size` most evenly into `count`.
int64_t piece_size(int64_t size, int64_t count, int64_t unit) {
  return count == 1 ? size : round_up(divide_up(size, count), unit);
}

int64_t pieces_within(int64_t size, int64_t limit, int64_t unit) {
  return size <= limit - unit ? 1 : divide_up(size, limit / unit * unit);
}

Plan make_plan(const Problem& p, const Threads& threads) {
  const auto [batch, rows, depth, columns] = p.shape;
  Plan plan{};
  plan.tile = tile_geometry();
  plan.method = choose_method(p, plan.tile);
  const bool streaming = plan.method == Method::kStreaming;
  const int64_t per_word = plan.method == Method::kPairPanels ? 2 : 1;
  const int64_t width = plan.tile.panel_width;
  plan.a_in_place = !streaming && has_float_rows(p.a);
  plan.sums_in_place = can_sum_in_place(p, plan.tile);

  const int64_t slice_limit = streaming ? kMaxStreamSlice : kMaxSlice * per_word;
  const int64_t slices = pieces_within(depth, slice_limit, kMaxLanes * per_word);
  plan.slice = piece_size(depth, slices, kMaxLanes * per_word);

  const int64_t words = std::max<int64_t>(divide_up(plan.slice, per_word), 1);
  const int64_t column_limit =
      streaming ? kMaxStreamColumns / rows : std::min(kMaxBlockColumns, kMaxBlockOfB / words);
  int64_t column_blocks = pieces_within(columns, column_limit, width);
  int64_t row_blocks = 1;
  if (slices > 1 && !plan.sums_in_place) {
    const int64_t stride = round_up(piece_size(columns, column_blocks, width), kMaxLanes);
    row_blocks = pieces_within(rows, kMaxPartialSums / stride, kTileRows);
  }

  // A product of few rows costs what its reading does. Cut the longer side, which repeats the least
  // packing, until the threads' shares are even.
  plan.threads = threads.parts(batch * std::max(rows, kTileRows) * depth * columns, kWorkPerThread);
  for (int64_t jobs = batch * row_blocks * column_blocks;
       jobs % plan.threads != 0 && jobs < 16 * plan.threads;
       jobs = batch * row_blocks * column_blocks) {
    const bool can_cut_rows = rows / row_blocks >= 2 * kTileRows;
    const bool can_cut_columns = columns / column_blocks >= 2 * width;
    if (!can_cut_rows && !can_cut_columns) break;
    const bool cut_rows =
        !can_cut_columns || (can_cut_rows && rows / row_blocks > columns / column_blocks);
    ++(cut_rows ? row_blocks : column_blocks);
  }
  plan.block_rows = piece_size(rows, row_blocks, kTileRows);
  plan.block_columns = piece_size(columns, column_blocks, width);
  return plan;
}

void pack_panels(const InputMatrix* b, const BlockReader* reader, const Block& block,
                 const Panels<float>& to) {
  if (b != nullptr) {
    return pack_floats(b->from(block.batch, block.row, block.column), block.rows, block.columns,
                       to);
  }
  const int64_t width = to.row_stride;
  float* panel = to.data;
  for (int64_t done = 0; done < block.columns; done += width, panel += to.panel_stride) {
    const int64_t columns = std::min(width, block.columns - done);
    // Stale padding could hold subnormal numbers, which are slow to multiply.
    if (columns % kMaxLanes != 0) std::fill_n(panel, block.rows * width, 0.0F);
    (*reader)({block.batch, block.row, block.column + done, block.rows, columns}, panel, width);
  }
}

// The dot product reads and writes subnormal numbers as zero. It meets none if every product is at
// least 2^-110: with at most 16 bits each, all their sums are then multiples of 2^-126.
Arithmetic pair_arithmetic(float smallest_a, float smallest_b) {
  const bool normal = std::min(smallest_a, smallest_b) >= std::numeric_limits<float>::min();
  return normal && smallest_a * smallest_b >= 0x1p-110F ? Arithmetic::kPairs
                                                        : Arithmetic::kWidenedPairs;
}

class Worker {
 public:
  Worker(const Problem& problem, const Plan& plan, const Scratch& scratch)
      : p_(problem), plan_(plan), scratch_(scratch) {}

  void run(const Block& job) {
    int64_t k = 0;
    do {  // A depth of 0 still has zeros to write.
      const int64_t depth = std::min(plan_.slice, p_.shape.depth - k);
      load_b({job.batch, k, job.column, depth, job.columns});
      for (int64_t row = 0; row < job.rows; row += kRowsPackedTogether) {
        const int64_t rows = std::min(kRowsPackedTogether, job.rows - row);
        load_a({job.batch, job.row + row, k, rows, depth});
        multiply({job.batch, job.row + row, job.column, rows, job.columns}, row, k, depth);
      }
      k += depth;
    } while (k < p_.shape.depth);
  }

 private:
  int64_t words(int64_t depth) const {
    return plan_.method == Method::kPairPanels ? (depth + 1) / 2 : depth;
  }

  void load_b(const Block& block) {
    const int64_t width = plan_.tile.panel_width;
    if (p_.packed_b != nullptr) {
      b_ = {p_.packed_b->panel(block.batch, block.row, block.column), width,
            p_.packed_b->panel_stride()};
      return;
    }
    if (p_.b != nullptr) unpacked_b_ = p_.b->from(block.batch, block.row, block.column);
    if (plan_.method == Method::kStreaming) return;
    if (plan_.method == Method::kInPlacePanels) {
      b_ = {unpacked_b_.data.as<float>(), unpacked_b_.row_stride, width};
      return;
    }
    // A broadcast block is still there from the previous job.
    const Block source{p_.b != nullptr && p_.b->batch_stride == 0 ? 0 : block.batch, block.row,
                       block.column, block.rows, block.columns};
    if (source == packed_block_) return;
    packed_block_ = source;
    // The spare row keeps the panels from sharing cache sets.
    const Panels<float> panels{scratch_.b, width, (words(block.rows) + 1) * width};
    if (plan_.method == Method::kPairPanels) {
      smallest_b_ = pack_pairs(unpacked_b_, block.rows, block.columns, Paired::kRows, panels);
    } else if (block.rows > 0) {
      pack_panels(p_.b, p_.b_reader, block, panels);
    }
    b_ = {panels.data, panels.row_stride, panels.panel_stride};
  }

  void load_a(const Block& block) {
    a_ = scratch_.a;
    // Room for a reader's last vector, and an odd number of cache lines.
    a_stride_ = round_up(words(block.columns) + kMaxLanes, kMaxLanes) | kMaxLanes;
    if (p_.a == nullptr) {
      if (block.columns == 0) return;
      if (plan_.method == Method::kStreaming) std::fill_n(scratch_.a, block.rows * a_stride_, 0.0F);
      return (*p_.a_reader)(block, scratch_.a, a_stride_);
    }
    const InputMatrix a = p_.a->from(block.batch, block.row, block.column);
    const Panels<float> rows{scratch_.a, a_stride_, plan_.tile.panel_width};
    if (plan_.a_in_place) {
      a_ = a.data.as<float>();
      a_stride_ = a.row_stride;
    } else if (plan_.method == Method::kPairPanels) {
      const float smallest_a = pack_pairs(a, block.rows, block.columns, Paired::kColumns, rows);
      arithmetic_ = pair_arithmetic(smallest_a, smallest_b_);
    } else {
      pack_floats(a, block.rows, block.columns, rows);
    }
  }

  // Adds depth [k, k + depth) to a block that starts `row_in_job` rows into its job.
  void multiply(const Block& block, int64_t row_in_job, int64_t k, int64_t depth) const {
    Strip strip{.rows = block.rows,
                .depth = words(depth),
                .columns = block.columns,
                .a = a_,
                .a_stride = a_stride_,
                .sums = scratch_.sums,
                .sums_stride = round_up(block.columns, kMaxLanes),
                .accumulate = k > 0};
    if (plan_.sums_in_place) {
      const OutputMatrix c = p_.destination->c.from(block.batch, block.row, block.column);
      strip.sums = c.data.as<float>();
      strip.sums_stride = c.row_stride;
      strip.accumulate |= p_.destination->has_addend();
    } else if (depth < p_.shape.depth) {
      strip.sums += row_in_job * strip.sums_stride;
    }

    if (plan_.method == Method::kStreaming) {
      multiply_unpacked(strip, unpacked_b_);
    } else {
      multiply_panels(strip, b_, arithmetic_);
    }

    if (plan_.sums_in_place || k + depth < p_.shape.depth) return;
    if (p_.writer != nullptr) return (*p_.writer)(block, strip.sums, strip.sums_stride);
    write_block(*p_.destination, block, strip.sums, strip.sums_stride);
  }

  const Problem& p_;
  const Plan& plan_;
  const Scratch& scratch_;
  const float* a_ = nullptr;
  int64_t a_stride_ = 0;
  Panels<const float> b_{};
  InputMatrix unpacked_b_;
  Block packed_block_;
  float smallest_b_ = 0;
  Arithmetic arithmetic_ = Arithmetic::kFloats;
};

void solve(const Problem& p, const Threads& threads) {
  const MatmulShape& shape = p.shape;
  if (shape.batch == 0 || shape.rows == 0 || shape.columns == 0) return;
  const Plan plan = make_plan(p, threads);
  const int64_t row_blocks = divide_up(shape.rows, plan.block_rows);
  const int64_t column_blocks = divide_up(shape.columns, plan.block_columns);
  const int64_t jobs = shape.batch * column_blocks * row_blocks;
  const int64_t parts = std::min(plan.threads, jobs);
  threads.run(parts, [&](int64_t part) {
    thread_local const Scratch scratch;
    Worker worker(p, plan, scratch);
    const int64_t first = jobs * part / parts;
    Block job{first / row_blocks / column_blocks, first % row_blocks * plan.block_rows,
              first / row_blocks % column_blocks * plan.block_columns};
    for (int64_t left = jobs * (part + 1) / parts - first; left > 0; --left) {
      job.rows = std::min(plan.block_rows, shape.rows - job.row);
      job.columns = std::min(plan.block_columns, shape.columns - job.column);
      worker.run(job);
      job.row += job.rows;
      if (job.row < shape.rows) continue;
      job.row = 0;
      job.column += job.columns;
      if (job.column < shape.columns) continue;
      job.column = 0;
      ++job.batch;
    }
  });
}

// Vectors run along the columns, and only the right operand can be streamed.
bool is_better_transposed(const MatmulShape& shape, const OutputMatrix& c) {
  if (std::min(shape.rows, shape.columns) <= kMaxStreamRows) return shape.columns < shape.rows;
  return c.column_stride != 1 && c.row_stride == 1;
}

// The stride of an axis of length 1 is arbitrary. A lone column is best read along its length.
InputMatrix normalized(InputMatrix m, int64_t rows, int64_t columns) {
  if (columns == 1) m.column_stride = m.row_stride == 1 ? rows : 1;
  return m;
}

}  // namespace

PackedMatrix::PackedMatrix(const MatmulShape& shape, const Operand& b, const Threads& threads)
    : depth_(shape.depth),
      width_(tile_geometry().panel_width),
      batch_stride_(shape.batch == 1 ? 0 : depth_ * round_up(shape.columns, width_)),
      panels_(allocate_floats(shape.batch * depth_ * round_up(shape.columns, width_))) {
  if (depth_ == 0) return;
  const int64_t panels = divide_up(shape.columns, width_);
  threads.split(shape.batch * panels, kMaxBlockOfB / panel_stride(), [&](int64_t i, int64_t end) {
    for (; i < end; ++i) {
      const int64_t column = i % panels * width_;
      pack_panels(std::get_if<InputMatrix>(&b), std::get_if<BlockReader>(&b),
                  {i / panels, 0, column, depth_, std::min(width_, shape.columns - column)},
                  {panels_.get() + i * panel_stride(), width_, panel_stride()});
    }
  });
}

bool PackedMatrix::suits_current_isa() const {
  return width_ == tile_geometry().panel_width;
}

void matmul(const MatmulShape& shape, const Operand& a, const Operand& b, const Result& result,
            const Threads& threads) {
  Problem p{shape,
            std::get_if<InputMatrix>(&a),
            std::get_if<BlockReader>(&a),
            std::get_if<InputMatrix>(&b),
            std::get_if<BlockReader>(&b),
            nullptr,
            std::get_if<Destination>(&result),
            std::get_if<BlockWriter>(&result)};
  if (p.a == nullptr || p.b == nullptr || p.destination == nullptr) return solve(p, threads);

  const bool transpose = is_better_transposed(shape, p.destination->c);
  if (transpose) std::swap(p.shape.rows, p.shape.columns);
  const InputMatrix left = transpose ? p.b->transposed() : *p.a;
  const InputMatrix right =
      normalized(transpose ? p.a->transposed() : *p.b, shape.depth, p.shape.columns);
  const Destination destination = transpose ? p.destination->transposed() : *p.destination;
  solve({p.shape, &left, nullptr, &right, nullptr, nullptr, &destination, nullptr}, threads);
}

void matmul(const MatmulShape& shape, const Operand& a, const PackedMatrix& b, const Result& result,
            const Threads& threads) {
  assert(b.suits_current_isa());
  solve({shape, std::get_if<InputMatrix>(&a), std::get_if<BlockReader>(&a), nullptr, nullptr, &b,
         std::get_if<Destination>(&result), std::get_if<BlockWriter>(&result)},
        threads);
}

}  // namespace foothill::kernels
