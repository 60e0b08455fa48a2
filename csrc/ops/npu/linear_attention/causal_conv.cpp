// Depthwise convolutions over the tokens up to the present one: y[t] = sum_k w[k] x[t + k - (W-1)].
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <vector>

#include "ops/framework/indices.h"
#include "ops/framework/tensors.h"
#include "ops/npu/linear_attention/operators.h"

namespace foothill::ops::linear_attention {
namespace {

void check_taps(const Call& call, const Argument& weight, const Tensor& x) {
  call.check(weight.dim() == 2 && weight.sym_size(0) > 0, kOpsParam,
             "weight must have shape [width, features], but got ", weight.sym_sizes());
  call.check_like(weight, {weight.sym_size(0), x.sym_size(-1)}, x.scalar_type());
}

// Rows `begin` and on of the convolution along the first axis, with zeros before the first row.
Tensor convolve(const Tensor& x, const Tensor& weight, int64_t begin) {
  const Tensor wide = x.to(at::kFloat);
  const Tensor taps = weight.to(at::kFloat);
  const int64_t rows = x.size(0);
  Tensor y = wide.slice(0, begin).mul(taps[-1]);
  for (int64_t lag = 1; lag < std::min(weight.size(0), rows); ++lag) {
    const int64_t first = std::max(begin, lag);
    y.slice(0, first - begin).addcmul_(wide.slice(0, first - lag, rows - lag), taps[-1 - lag]);
  }
  return y;
}

void check_masked(const Call& call, const args::MaskedCausalConv& a) {
  call.check(a.input.dim() == 3, kOpsParam,
             "input must have shape [tokens, batch, features], but got ", a.input.sym_sizes());
  check_taps(call, a.weight, a.input);
  if (a.mask.defined()) call.check_shape(a.mask, {a.input.sym_size(1), a.input.sym_size(0)});
}

Tensor where_kept(const Tensor& values, const Tensor& mask) {
  return mask.defined() ? values.masked_fill(mask.logical_not().t().unsqueeze(-1), 0) : values;
}

// The state at the end of a full block of a cached prefix.
struct Checkpoint {
  int64_t line;
  int64_t tokens;  // Of this call, that come before it.
};

struct ConvSequence {
  int64_t first = 0;
  int64_t length = 0;
  int64_t read_line = 0;
  int64_t write_line = 0;
  int64_t history = 0;  // The rows of its line that precede its tokens.
  bool is_new = false;
  int64_t silent = 0;  // First outputs that are zero.
  std::vector<Checkpoint> checkpoints = {};
};

// Checks a call, and finds what each sequence reads and writes.
class ConvPlanner {
 public:
  ConvPlanner(const Call& call, const args::FusedCausalConv& a);
  std::vector<ConvSequence> plan() const;

 private:
  Indices starts() const;
  int64_t checked_line(int64_t line) const;

  const Call& call_;
  const args::FusedCausalConv& a_;
  const bool caches_prefixes_;
  const bool is_pangu_;
  c10::SymInt batch_;
};

ConvPlanner::ConvPlanner(const Call& call, const args::FusedCausalConv& a)
    : call_(call),
      a_(a),
      caches_prefixes_(a.block_idx_last_scheduled_token.defined()),
      is_pangu_(a.conv_mode == "pangu") {
  call.check(a.x.dim() == 3 || (a.x.dim() == 2 && a.query_start_loc.defined()), kOpsParam,
             "x must have shape [batch, tokens, features], or [tokens, features] with "
             "query_start_loc, but got ",
             a.x.sym_sizes());
  check_taps(call, a.weight, a.x);
  const Argument& states = a.conv_states;
  call.check(states.dim() == 3 && states.sym_size(1) >= a.weight.sym_size(0) - 1 &&
                 states.sym_size(2) == a.x.sym_size(-1),
             kOpsParam, "conv_states must have shape [lines, at least ", a.weight.sym_size(0) - 1,
             ", ", a.x.sym_size(-1), "], but got ", states.sym_sizes());
  call.check_dtype(states, {a.x.scalar_type()});
  batch_ = a.x.sym_size(0);
  if (a.query_start_loc.defined()) {
    batch_ = a.query_start_loc.sym_numel() - 1;
    call.check(a.query_start_loc.dim() == 1 && batch_ >= 0, kOpsParam,
               "query_start_loc must have shape [batch + 1], but got ",
               a.query_start_loc.sym_sizes());
  }
  if (a.num_accepted_tokens.defined()) call.check_shape(a.num_accepted_tokens, {batch_});
  if (a.num_computed_tokens.defined() || is_pangu_ || caches_prefixes_) {
    call.check_shape(a.num_computed_tokens, {batch_});
  }
  for (const Argument* blocks : {&a.block_idx_first_scheduled_token,
                                 &a.block_idx_last_scheduled_token, &a.initial_state_idx}) {
    if (caches_prefixes_) call.check_shape(*blocks, {batch_});
    call.check(caches_prefixes_ || !blocks->defined(), kOpsParam, blocks->name,
               " needs block_idx_last_scheduled_token");
  }
  if (caches_prefixes_) {
    call.check_given(a.cache_indices);
    call.check(a.cache_indices.dim() == 2 && a.cache_indices.sym_size(0) == batch_, kOpsParam,
               "to cache prefixes, cache_indices must have shape [", batch_, ", blocks], but got ",
               a.cache_indices.sym_sizes());
    call.check(a.block_size.value_or(2) >= 2, kOpsValue, "block_size must be at least 2, but got ",
               a.block_size.value_or(2));
  } else if (a.cache_indices.defined()) {
    call.check_shape(a.cache_indices, {batch_});
  }
}

Indices ConvPlanner::starts() const {
  const int64_t tokens = a_.x.size(0) * (a_.x.dim() == 3 ? a_.x.size(1) : 1);
  if (!a_.query_start_loc.defined()) {
    Indices starts;
    for (int64_t i = 0; i <= a_.x.size(0); ++i) starts.push_back(i * a_.x.size(1));
    return starts;
  }
  Indices starts = read_indices(call_, a_.query_start_loc, 0, tokens);
  call_.check(std::ranges::is_sorted(starts), kOpsValue,
              "query_start_loc must never fall, but got ", at::IntArrayRef(starts));
  return starts;
}

int64_t ConvPlanner::checked_line(int64_t line) const {
  call_.check(line >= 0 && line < a_.conv_states.size(0), kOpsValue, "conv_states has ",
              a_.conv_states.size(0), " lines, but a sequence uses line ", line);
  return line;
}

std::vector<ConvSequence> ConvPlanner::plan() const {
  const auto values = [&](const Argument& tensor, int64_t most) {
    return tensor.defined() ? read_indices(call_, tensor, 0, most) : Indices();
  };
  const int64_t width = caches_prefixes_ ? a_.cache_indices.size(1) : 1;
  const int64_t lags = a_.weight.size(0) - 1;
  const int64_t rows = a_.conv_states.size(1);
  const int64_t block = a_.block_size.value_or(128);
  const Indices bounds = starts();
  const Indices lines = a_.cache_indices.defined() ? read_indices(a_.cache_indices) : Indices();
  const Indices computed = values(a_.num_computed_tokens, INT32_MAX);
  const Indices accepted = values(a_.num_accepted_tokens, INT32_MAX);
  const Indices initial = values(a_.initial_state_idx, width - 1);
  const Indices first_blocks = values(a_.block_idx_first_scheduled_token, width - 1);
  const Indices last_blocks = values(a_.block_idx_last_scheduled_token, width - 1);

  std::vector<ConvSequence> sequences;
  for (int64_t i = 0; i + 1 < std::ssize(bounds); ++i) {
    const auto line = [&](int64_t column) { return lines.empty() ? i : lines[i * width + column]; };
    ConvSequence s{bounds[i], bounds[i + 1] - bounds[i], line(caches_prefixes_ ? initial[i] : 0)};
    if (s.length == 0 || s.read_line == a_.pad_slot_id.value_or(-1)) continue;
    checked_line(s.read_line);
    s.write_line = checked_line(line(caches_prefixes_ ? last_blocks[i] : 0));
    s.is_new = !computed.empty() && computed[i] == 0;
    s.history = s.is_new ? lags : rows;
    // Only a state with spare rows holds speculated tokens.
    if (!s.is_new && !accepted.empty() && rows > lags) {
      call_.check(accepted[i] >= 1 && accepted[i] <= rows - lags + 1, kOpsValue,
                  "num_accepted_tokens[", i, "] must be from 1 to ", rows - lags + 1, ", but got ",
                  accepted[i]);
      s.history = lags + accepted[i] - 1;
    }
    if (is_pangu_) s.silent = std::clamp<int64_t>(lags - computed[i], 0, s.length);
    if (caches_prefixes_) {
      // The blocks that end before this call's last token.
      const int64_t ended = (computed[i] + s.length - 1) / block;
      const int64_t count = last_blocks[i] - first_blocks[i];
      call_.check(count >= 0 && count <= ended - computed[i] / block, kOpsValue, "sequence ", i,
                  " crosses ", ended - computed[i] / block,
                  " ends of blocks, but is scheduled from block ", first_blocks[i], " to ",
                  last_blocks[i]);
      for (int64_t back = count - 1; back >= 0; --back) {
        s.checkpoints.push_back(
            {checked_line(line(last_blocks[i] - 1 - back)), (ended - back) * block - computed[i]});
      }
    }
    sequences.push_back(std::move(s));
  }
  return sequences;
}

// `y` is contiguous. Its rows that belong to no sequence are left as they are.
void convolve_with_states(const Call& call, const args::FusedCausalConv& a,
                          const std::vector<ConvSequence>& sequences, const Tensor& y) {
  const Argument& states = a.conv_states;
  call.check(at::has_internal_overlap(states) != at::MemOverlap::Yes, kOpsParam,
             "conv_states must not overlap itself, but has strides ", states.strides());
  const Tensor x = (a.x.is_alias_of(states) ? a.x.clone() : Tensor(a.x)).flatten(0, -2);
  const Tensor weight = a.weight.to(at::kFloat, false, /*copy=*/true);
  const int64_t lags = weight.size(0) - 1;
  for (const ConvSequence& s : sequences) {
    const Tensor own = x.narrow(0, s.first, s.length);
    const Tensor known = at::cat({states[s.read_line].narrow(0, 0, s.history), own});
    if (s.is_new) known.narrow(0, 0, s.history).zero_();
    const auto store = [&](int64_t line, int64_t end, int64_t count) {
      states[line].slice(0, states.size(1) - count).copy_(known.slice(0, end - count, end));
    };
    store(s.write_line, known.size(0), std::min(states.size(1), known.size(0)));
    for (const auto& [line, tokens] : s.checkpoints) store(line, s.history + tokens, lags);

    const Tensor result = convolve(known, weight, s.history);
    result.narrow(0, 0, s.silent).zero_();
    if (a.residual_connection == 1) result.add_(own);
    y.flatten(0, -2).narrow(0, s.first, s.length).copy_(result);
  }
}

}  // namespace

Tensor masked_causal_conv1d(const Call& call, const args::MaskedCausalConv& a) {
  check_masked(call, a);
  if (call.is_meta()) return call.empty_like(a.input);
  return rounded_like(where_kept(convolve(a.input, a.weight, 0), a.mask), a.input);
}

TwoTensors masked_causal_conv1d_backward(const Call& call, const args::MaskedCausalConv& a) {
  check_masked(call, a);
  call.check_like(a.grad_output, a.input);
  const Tensor grad_weight = call.empty_like(a.weight);
  if (call.is_meta()) return {call.empty_like(a.input), grad_weight};
  const Tensor dy = where_kept(a.grad_output.to(at::kFloat), a.mask);
  const int64_t rows = dy.size(0);
  grad_weight.zero_();
  for (int64_t lag = 0; lag < std::min(a.weight.size(0), rows); ++lag) {
    grad_weight[-1 - lag].copy_(
        dy.slice(0, lag).mul(a.input.slice(0, 0, rows - lag)).sum(at::IntArrayRef{0, 1}));
  }
  return {rounded_like(convolve(dy.flip(0), a.weight, 0).flip(0), a.input), grad_weight};
}

Tensor fused_causal_conv1d(const Call& call, const args::FusedCausalConv& a) {
  const ConvPlanner planner(call, a);
  Tensor y = call.empty_like(a.x);
  if (!call.is_meta()) convolve_with_states(call, a, planner.plan(), y.zero_());
  return y;
}

void fused_causal_conv1d_v2(const Call& call, const args::FusedCausalConv& a) {
  const ConvPlanner planner(call, a);
  if (call.is_meta()) return;
  call.check(at::has_internal_overlap(a.x) != at::MemOverlap::Yes &&
                 at::get_overlap_status(a.x, a.conv_states) != at::MemOverlapStatus::Full &&
                 at::get_overlap_status(a.x, a.conv_states) != at::MemOverlapStatus::Partial,
             kOpsParam, "x must overlap neither itself nor conv_states");
  const Tensor y = a.x.clone(at::MemoryFormat::Contiguous);
  convolve_with_states(call, a, planner.plan(), y);
  a.x.copy_(y);
}

}  // namespace foothill::ops::linear_attention
