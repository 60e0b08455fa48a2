// npu_advance_step_flashattn: the inputs of the next decoding step, from the tokens just sampled.
#include <algorithm>

#include "ops/framework/indices.h"
#include "ops/framework/overlap.h"
#include "ops/npu/cache/operators.h"

namespace foothill::ops::cache {
namespace {

using StepArguments = args::AdvanceStepFlashattn;

// Counts below this cannot overflow in the products that make a slot.
constexpr int64_t kMostCount = INT32_MAX;

void check_step(const Call& call, const StepArguments& a) {
  call.check(a.block_size > 0 && a.block_size <= kMostCount, kOpsValue,
             "block_size must be from 1 to ", kMostCount, ", but got ", a.block_size);
  call.check(a.num_queries >= 0 && a.num_queries <= a.num_seqs, kOpsValue,
             "num_queries must be from 0 to num_seqs (", a.num_seqs, "), but got ", a.num_queries);
  call.check(a.block_tables.dim() == 2 && a.block_tables.sym_size(0) == a.num_seqs, kOpsParam,
             "block_tables must have a row for each of ", a.num_seqs, " sequences, but got shape ",
             a.block_tables.sym_sizes());
  c10::SymInt per_sequence = 1;
  if (a.spec_token.defined() || a.accepted_num.defined()) {
    call.check_shape(a.accepted_num, {a.num_seqs});
    call.check_given(a.spec_token);
    call.check(a.spec_token.dim() == 2 && a.spec_token.sym_size(0) == a.num_seqs &&
                   a.num_queries == a.num_seqs,
               kOpsParam, "spec_token must have a row for each of ", a.num_seqs,
               " sequences, and num_queries be as many, but got shape ", a.spec_token.sym_sizes(),
               " and ", a.num_queries);
    per_sequence += a.spec_token.sym_size(1);
  }
  call.check_shape(a.sampled_token_ids, {a.num_queries, per_sequence});
  for (const Argument* state :
       {&a.input_tokens, &a.input_positions, &a.seq_lens, &a.slot_mapping}) {
    call.check_shape(*state, {per_sequence * a.num_seqs});
  }
}

struct Step {
  Step(const Call& call, const StepArguments& a)
      : table(a.block_tables.accessor<const int64_t, 2>()),
        sampled(read_indices(a.sampled_token_ids)),
        lengths(read_indices(a.seq_lens)),
        tokens(lengths.size()),
        positions(lengths.size()),
        slots(lengths.size(), -1),
        call(call),
        a(a) {}

  // Token i goes to `position`, in the block that a row of the table names, plus `shift`.
  void place(int64_t i, int64_t position, int64_t row, int64_t shift) {
    const int64_t columns = table.size(1);
    call.check(position >= 0 && position / a.block_size < columns, kOpsValue, "position ", position,
               " must lie within the ", columns, " blocks of ", a.block_size,
               " that block_tables lists");
    const int64_t block = table[row][position / a.block_size];
    call.check(block >= 0 && block <= kMostCount - shift, kOpsValue,
               "block_tables must name blocks from 0 to ", kMostCount - shift, ", but holds ",
               block);
    positions[i] = position;
    lengths[i] = position + 1;
    slots[i] = (block + shift) * a.block_size + position % a.block_size;
  }

  void advance() {
    for (int64_t i = 0; i < a.num_queries; ++i) {
      tokens[i] = sampled[i];
      place(i, lengths[i], 0, i * table.size(1));
    }
  }

  void advance_with_drafts() {
    const Indices accepted = read_indices(call, a.accepted_num, 0, kMostCount);
    const Indices before = read_indices(call, a.input_positions, 0, kMostCount);
    const Indices drafts = read_indices(a.spec_token);
    const int64_t width = a.sampled_token_ids.size(1);
    for (int64_t row = 0; row < a.num_seqs; ++row) {
      const auto first = sampled.begin() + row * width;
      const auto rejected = std::find(first + 1, first + width, -1);
      tokens[row * width] = *(rejected - 1);
      std::copy_n(drafts.begin() + row * (width - 1), width - 1, tokens.begin() + row * width + 1);
      for (int64_t i = row * width; i < (row + 1) * width; ++i) {
        place(i, before[i] + accepted[row] + 1, row, 0);
      }
    }
  }

  const at::TensorAccessor<const int64_t, 2> table;
  const Indices sampled;
  Indices lengths;
  Indices tokens;
  Indices positions;
  Indices slots;
  const Call& call;
  const StepArguments& a;
};

void assign(const Tensor& vector, const Indices& values) {
  auto* data = vector.mutable_data_ptr<int64_t>();
  const int64_t stride = vector.stride(0);
  for (int64_t i = 0; i < std::ssize(values); ++i) data[i * stride] = values[i];
}

}  // namespace

void advance_step_flashattn(const Call& call, const StepArguments& a) {
  check_step(call, a);
  if (call.is_meta()) return;
  for (const Argument* state :
       {&a.input_tokens, &a.input_positions, &a.seq_lens, &a.slot_mapping}) {
    check_writable(call, *state);
  }

  Step step(call, a);
  a.spec_token.defined() ? step.advance_with_drafts() : step.advance();
  assign(a.input_tokens, step.tokens);
  assign(a.input_positions, step.positions);
  assign(a.seq_lens, step.lengths);
  assign(a.slot_mapping, step.slots);
}

}  // namespace foothill::ops::cache
