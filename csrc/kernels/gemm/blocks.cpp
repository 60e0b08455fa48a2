// A job is one block of the result. For each slice of the depth it packs
// a block of B, which stays in L2, and runs strips of A, which stay in L1, across it.
#include "kernels/gemm/blocks.h"

#include <algorithm>
#include <limits>

#include "kernels/common/shared_work.h"
#include "kernels/gemm/term_blocks.h"

namespace foothill::kernels {
namespace {

constexpr int64_t kRowsPackedTogether = 48;  // Whole tiles and, for transposing, whole vectors.
constexpr int64_t kStagedDepth = 256;

// Pages that a thread's products never reach are never touched.
struct Scratch {
  static constexpr int64_t kA = kRowsPackedTogether * (kMaxSlice + 3 * kMaxLanes);
  static constexpr int64_t kB = kMaxBlockOfB + kMaxBlockColumns;
  static constexpr int64_t kStaged = kMaxPanelWidth * (kStagedDepth + kMaxLanes);
  static_assert(kA >= kMaxStreamRows * (kMaxStreamSlice + 3 * kMaxLanes));

  AlignedFloats memory = allocate_floats(kA + kB + kStaged + kMaxPartialSums + kMaxLanes);
  float* a = memory.get();
  float* b = a + kA;
  float* staged = b + kB;  // What a reader gave, on its way to becoming pairs.
  float* sums = staged + kStaged;
};

const Scratch& thread_scratch() {
  thread_local const Scratch scratch;
  return scratch;
}

InputMatrix start_of(const InputMatrix& matrix, const Block& block) {
  return matrix.from(block.batch, block.row, block.column);
}

// Calls body(columns of the block, their panel) for each panel.
template <class Body>
void for_each_panel(const Block& block, const Panels<float>& panels, const Body& body) {
  const int64_t width = panels.row_stride;
  float* panel = panels.data;
  for (int64_t done = 0; done < block.columns; done += width, panel += panels.panel_stride) {
    const int64_t columns = std::min(width, block.columns - done);
    body(Block{block.batch, block.row, block.column + done, block.rows, columns}, panel);
  }
}

// Calls body(matrix, its place in the block) on parts of a block that a reader gives transposed.
// They are several panels wide, because a reader of windows prepares each of its columns anew.
template <class Body>
void for_each_transposed_chunk(const Source& b, const Block& block, const Body& body) {
  constexpr int64_t kDepth = 64;
  constexpr int64_t kWidth = 3 * kMaxPanelWidth;
  constexpr int64_t kStride = kDepth + kMaxLanes;
  alignas(64) float chunk[kWidth * kStride];
  for (int64_t column = 0; column < block.columns; column += kWidth) {
    const int64_t columns = std::min(kWidth, block.columns - column);
    for (int64_t k = 0; k < block.rows; k += kDepth) {
      const int64_t rows = std::min(kDepth, block.rows - k);
      (*b.reader)({block.batch, block.column + column, block.row + k, columns, rows}, chunk,
                  kStride);
      body(InputMatrix{{chunk}, 1, kStride}, Block{0, k, column, rows, columns});
    }
  }
}

// The panels from a word on, which must be in a panel's first column.
Panels<float> panels_from(Panels<float> panels, int64_t row, int64_t column) {
  panels.data += column / panels.row_stride * panels.panel_stride + row * panels.row_stride;
  return panels;
}

// These two return the smallest magnitude, as pack_pairs() does.
float pack_pair_panels(const Source& b, const Block& block, const Panels<float>& to,
                       float* staged) {
  if (b.matrix != nullptr) {
    return pack_pairs(start_of(*b.matrix, block), block.rows, block.columns, Paired::kRows, to);
  }
  const int64_t width = to.row_stride;
  float smallest = std::numeric_limits<float>::infinity();
  const auto pack = [&](const InputMatrix& from, const Block& place) {
    smallest = std::min(smallest, pack_pairs(from, place.rows, place.columns, Paired::kRows,
                                             panels_from(to, place.row / 2, place.column)));
  };
  if (b.reads_transpose) {
    for_each_transposed_chunk(b, block, pack);
    return smallest;
  }
  for_each_panel(block, to, [&](Block part, float* /*panel*/) {
    for (int64_t k = 0; k < block.rows; k += kStagedDepth) {
      part.row = block.row + k;
      part.rows = std::min(kStagedDepth, block.rows - k);
      (*b.reader)(part, staged, width);
      pack({{staged}, width}, {0, k, part.column - block.column, part.rows, part.columns});
    }
  });
  return smallest;
}

float pack_pair_rows(const Source& a, const Block& block, Panels<float> to, float* staged) {
  if (a.matrix != nullptr) {
    return pack_pairs(start_of(*a.matrix, block), block.rows, block.columns, Paired::kColumns, to);
  }
  constexpr int64_t kStride = kStagedDepth + kMaxLanes;
  float smallest = std::numeric_limits<float>::infinity();
  for (int64_t k = 0; k < block.columns; k += kStagedDepth, to.data += kStagedDepth / 2) {
    const int64_t depth = std::min(kStagedDepth, block.columns - k);
    (*a.reader)({block.batch, block.row, block.column + k, block.rows, depth}, staged, kStride);
    smallest = std::min(smallest,
                        pack_pairs({{staged}, kStride}, block.rows, depth, Paired::kColumns, to));
  }
  return smallest;
}

class Worker {
 public:
  Worker(const Problem& problem, const Plan& plan)
      : p_(problem), plan_(plan), scratch_(thread_scratch()) {}

  void run(const Block& job) {
    int64_t k = 0;
    do {  // A depth of 0 still has zeros to write.
      const int64_t depth = std::min(plan_.slice, p_.shape.depth - k);
      load_b({job.batch, p_.first_k + k, job.column, depth, job.columns});
      for (int64_t row = 0; row < job.rows; row += kRowsPackedTogether) {
        const int64_t rows = std::min(kRowsPackedTogether, job.rows - row);
        load_a({job.batch, job.row + row, p_.first_k + k, rows, depth});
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
    if (p_.b.has_packed_floats()) {
      b_ = {p_.b.packed->panel(block.batch, block.row, block.column), width,
            p_.b.packed->panel_stride()};
      return;
    }
    if (p_.b.matrix != nullptr) unpacked_b_ = start_of(*p_.b.matrix, block);
    if (plan_.method == Method::kStreaming) return;
    if (plan_.method == Method::kInPlacePanels) {
      b_ = {unpacked_b_.data.as<float>(), unpacked_b_.row_stride, width};
      return;
    }
    // A broadcast block is still there from the previous job.
    const Block source = p_.b.identity_of(block);
    if (source == packed_block_) return;
    packed_block_ = source;
    // The spare row keeps the panels from sharing cache sets.
    const Panels<float> panels{scratch_.b, width, (words(block.rows) + 1) * width};
    if (plan_.method == Method::kPairPanels) {
      smallest_b_ = pack_pair_panels(p_.b, block, panels, scratch_.staged);
    } else {
      pack_float_panels(p_.b, block, panels);
    }
    b_ = {panels.data, panels.row_stride, panels.panel_stride};
  }

  void load_a(const Block& block) {
    a_ = scratch_.a;
    // Room for a reader's last vector, and an odd number of cache lines.
    a_stride_ = round_up(words(block.columns) + kMaxLanes, kMaxLanes) | kMaxLanes;
    const Panels<float> rows{scratch_.a, a_stride_, plan_.tile.panel_width};
    if (plan_.a_in_place) {
      a_ = start_of(*p_.a.matrix, block).data.as<float>();
      a_stride_ = p_.a.matrix->row_stride;
    } else if (plan_.method == Method::kPairPanels) {
      arithmetic_ =
          pair_arithmetic(pack_pair_rows(p_.a, block, rows, scratch_.staged), smallest_b_);
    } else if (p_.a.matrix != nullptr) {
      pack_floats(start_of(*p_.a.matrix, block), block.rows, block.columns, rows);
    } else if (block.columns > 0) {
      if (plan_.method == Method::kStreaming) std::fill_n(scratch_.a, block.rows * a_stride_, 0.0F);
      (*p_.a.reader)(block, scratch_.a, a_stride_);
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
                .accumulate = k > 0,
                .fetches_b = plan_.fetches_b};
    if (plan_.sums_in_place) {
      const OutputMatrix c = p_.destination->c.from(block.batch, block.row, block.column);
      strip.sums = c.data.as<float>();
      strip.sums_stride = c.row_stride;
      strip.accumulate |= p_.destination->has_addend();
      if (block.columns % plan_.tile.lanes != 0) return multiply_ragged(block, strip);
    } else if (plan_.rounds_in_place && arithmetic_ == Arithmetic::kPairs) {
      const OutputMatrix c = p_.destination->c.from(block.batch, block.row, block.column);
      strip.rounded = c.data.as<BFloat16>();
      strip.rounded_stride = c.row_stride;
      return multiply_panels(strip, b_, arithmetic_);
    } else if (depth < p_.shape.depth) {
      strip.sums += row_in_job * strip.sums_stride;
    }

    if (plan_.method == Method::kStreaming) {
      multiply_unpacked(strip, unpacked_b_);
    } else {
      multiply_panels(strip, b_, arithmetic_);
    }

    if (plan_.sums_in_place || k + depth < p_.shape.depth) return;
    finish(p_, block, strip.sums, strip.sums_stride);
  }

  // Sums in place, but for the last panel, whose last vector would overrun the rows.
  void multiply_ragged(Block block, Strip strip) const {
    const int64_t width = plan_.tile.panel_width;
    const int64_t panels = block.columns / width;
    strip.columns = panels * width;
    multiply_panels(strip, b_, arithmetic_);

    const OutputMatrix& c = p_.destination->c;
    const InputMatrix so_far{{c.data.data}, c.row_stride, 1, c.batch_stride};
    const Destination to{c, 1, strip.accumulate ? 1.0F : 0.0F, so_far};
    block.column += strip.columns;
    strip.columns = block.columns -= strip.columns;
    strip.sums = scratch_.sums;
    strip.sums_stride = width;
    strip.accumulate = false;
    multiply_panels(strip, {b_.data + panels * b_.panel_stride, b_.row_stride, 0}, arithmetic_);
    write_block(to, block, strip.sums, width);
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

template <class AnyWorker>
void run_jobs(const Problem& p, const Plan& plan, const Threads& threads) {
  const MatmulShape& shape = p.shape;
  const int64_t row_blocks = divide_up(shape.rows, plan.block_rows);
  const int64_t column_blocks = divide_up(shape.columns, plan.block_columns);
  const int64_t jobs = shape.batch * column_blocks * row_blocks;
  const int64_t parts = std::min(plan.threads, jobs);
  // Blocks differ by a panel at most. A narrow last one would leave its thread idle.
  const int64_t width = plan.tile.panel_width;
  const int64_t panels = divide_up(shape.columns, width);
  const auto start_of_block = [&](int64_t index) {
    if (index == 0 || index == column_blocks) return index == 0 ? 0 : shape.columns;
    return panels * index / column_blocks * width;
  };
  SharedWork work(jobs, parts);
  threads.run(parts, [&](int64_t part) {
    AnyWorker worker(p, plan);
    work.take(part, [&](int64_t first, int64_t end) {
      int64_t across = first / row_blocks % column_blocks;
      Block job{first / row_blocks / column_blocks, first % row_blocks * plan.block_rows,
                start_of_block(across)};
      for (int64_t left = end - first; left > 0; --left) {
        job.rows = std::min(plan.block_rows, shape.rows - job.row);
        job.columns = start_of_block(across + 1) - job.column;
        worker.run(job);
        job.row += job.rows;
        if (job.row < shape.rows) continue;
        job.row = 0;
        job.column += job.columns;
        if (++across < column_blocks) continue;
        job.column = across = 0;
        ++job.batch;
      }
    });
  });
}

}  // namespace

void pack_float_panels(const Source& b, const Block& block, const Panels<float>& to) {
  if (block.rows == 0) return;
  if (b.matrix != nullptr) {
    return pack_floats(start_of(*b.matrix, block), block.rows, block.columns, to);
  }
  if (b.reads_transpose) {
    return for_each_transposed_chunk(b, block, [&](const InputMatrix& from, const Block& place) {
      pack_floats(from, place.rows, place.columns, panels_from(to, place.row, place.column));
    });
  }
  for_each_panel(block, to, [&](const Block& part, float* panel) {
    // Stale padding could hold subnormal numbers, which are slow to multiply.
    if (part.columns % kMaxLanes != 0) std::fill_n(panel, part.rows * to.row_stride, 0.0F);
    (*b.reader)(part, panel, to.row_stride);
  });
}

void finish(const Problem& p, const Block& block, const float* sums, int64_t stride) {
  if (p.writer != nullptr) return (*p.writer)(block, sums, stride);
  write_block(*p.destination, block, sums, stride);
}

void solve_with_vectors(const Problem& p, const Block& place) {
  const Plan plan = make_vector_plan(p, {});
  Worker worker(p, plan);
  for (int64_t column = 0; column < place.columns; column += plan.block_columns) {
    for (int64_t row = 0; row < place.rows; row += plan.block_rows) {
      worker.run({place.batch, place.row + row, place.column + column,
                  std::min(plan.block_rows, place.rows - row),
                  std::min(plan.block_columns, place.columns - column)});
    }
  }
}

void share_result(const Problem& p, const Threads& threads) {
  const Plan plan = make_plan(p, threads);
  plan.method == Method::kTerms ? run_jobs<TermWorker>(p, plan, threads)
                                : run_jobs<Worker>(p, plan, threads);
}

}  // namespace foothill::kernels
