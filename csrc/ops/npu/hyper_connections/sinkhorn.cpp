// Sinkhorn's iteration, which makes a matrix doubly stochastic. Even steps normalise the rows, the
// first of them by a softmax, and odd steps the columns.
#include <ATen/TensorOperators.h>

#include <algorithm>

#include "ops/npu/hyper_connections/operators.h"

namespace foothill::ops::hyper_connections {
namespace {

constexpr int64_t kPaddedRow = 8;

// Returns the number of tokens.
c10::SymInt check_matrices(const Call& call, const Argument& x) {
  call.check((x.dim() == 3 || x.dim() == 4) && x.sym_size(-1) == x.sym_size(-2) &&
                 x.sym_size(-1) <= kPaddedRow && x.sym_numel() > 0,
             kOpsParam, x.name, " must be [T, n, n] or [B, S, n, n], with n at most ", kPaddedRow,
             " and no size of 0, but got ", x.sym_sizes());
  return x.dim() == 3 ? x.sym_size(0) : x.sym_size(0) * x.sym_size(1);
}

// Each step's matrices, [steps, tokens, n, n], and its divisors, [steps, tokens, n].
struct History {
  History(const Call& call, int64_t steps, int64_t tokens, int64_t n)
      : matrices(call.empty({steps, tokens, n, n}, at::kFloat)),
        sums(call.empty({steps, tokens, n}, at::kFloat)) {}

  // Calls visit(own, saved) with matching views of this history and of the flat buffers. Those hold
  // one tile of tokens after another, and pad n to 8 where it says so:
  //   norm  [steps, n, tile, 8]
  //   sum   [steps / 2] of [8, tile] for the rows and [tile, 8] for the columns
  template <class Visit>
  void match(const Tensor& norm, const Tensor& sum, const Visit& visit) const {
    const int64_t steps = sums.size(0);
    const int64_t tokens = sums.size(1);
    const int64_t n = sums.size(2);
    const int64_t share = (tokens + kCores - 1) / kCores;
    for (int64_t first = 0, tile = 0; first < tokens; first += tile) {
      tile = std::min({tile_for(share, n), share - first % share, tokens - first});
      const auto piece = [&](const Tensor& flat, int64_t rows) {
        return flat.narrow(0, first * rows * kPaddedRow, tile * rows * kPaddedRow);
      };
      visit(matrices.narrow(1, first, tile),
            piece(norm, steps * n).view({steps, n, tile, -1}).transpose(1, 2).narrow(3, 0, n));
      const Tensor own = sums.narrow(1, first, tile).unflatten(0, {-1, 2});
      const Tensor saved = piece(sum, steps).view({steps / 2, 2, -1});
      visit(own.select(1, 0), saved.select(1, 0).unflatten(1, {-1, tile}).mT().narrow(2, 0, n));
      visit(own.select(1, 1), saved.select(1, 1).unflatten(1, {tile, -1}).narrow(2, 0, n));
    }
  }

  // The card shares the tokens among its cores, and each cuts its share to fit its buffer.
  static int64_t tile_for(int64_t share, int64_t n) {
    const auto floats_for = [&](int64_t tokens) {
      return 2 * ((tokens * n * n + 7) / 8 * 8 + tokens * (n + 1) * kPaddedRow);
    };
    return floats_for(share) <= kBufferFloats ? share : kBufferFloats / floats_for(1) / 8 * 8;
  }

  static constexpr int64_t kCores = 64;
  static constexpr int64_t kBufferFloats = 31672;

  Tensor matrices;
  Tensor sums;
};

int64_t summed_dim(int64_t step) {
  return step % 2 == 0 ? -1 : -2;
}

}  // namespace

ThreeTensors mhc_sinkhorn(const Call& call, const args::MhcSinkhorn& a) {
  const c10::SymInt tokens = check_matrices(call, a.x);
  call.check(a.num_iters >= 1 && a.num_iters <= 100, kOpsValue,
             "num_iters must be from 1 to 100, but got ", a.num_iters);
  const bool saves = a.out_flag == 1;
  const auto buffer = [&](const c10::SymInt& rows) {
    const c10::SymInt size = a.num_iters * 2 * tokens * rows * kPaddedRow;
    return saves ? call.empty(c10::SymIntArrayRef(size), at::kFloat).zero_() : Tensor();
  };
  const Tensor norm = buffer(a.x.sym_size(-1));
  const Tensor sum = buffer(1);
  if (call.is_meta()) return {call.empty_like(a.x), norm, sum};

  const int64_t steps = 2 * a.num_iters.expect_int();
  const History history(call, saves ? steps : 0, tokens.expect_int(), a.x.size(-1));
  const Tensor y = a.x.flatten(0, -3).softmax(-1);
  if (saves) {
    history.matrices[0].copy_(y);
    history.sums[0].fill_(1);
  }
  y.add_(a.eps);
  for (int64_t step = 1; step < steps; ++step) {
    const Tensor sums = y.sum(summed_dim(step)).add_(a.eps);
    y.div_(sums.unsqueeze(summed_dim(step)));
    if (!saves) continue;
    history.matrices[step].copy_(y);
    history.sums[step].copy_(sums);
  }
  if (saves) {
    history.match(norm, sum, [](const Tensor& own, const Tensor& saved) { saved.copy_(own); });
  }
  return {y.view(a.x.sizes()), norm, sum};
}

// A step y = x / s, with s = sum(x) + eps, has the gradient (dy - sum(dy y)) / s.
Tensor mhc_sinkhorn_backward(const Call& call, const args::MhcSinkhornBackward& a) {
  const c10::SymInt tokens = check_matrices(call, a.grad_y);
  const c10::SymInt per_iteration = tokens * (2 * kPaddedRow);
  call.check(a.sum.dim() == 1 && a.sum.sym_numel() > 0 && a.sum.sym_numel() % per_iteration == 0,
             kOpsParam, "sum must be flat, with ", per_iteration,
             " values for each iteration, but has shape ", a.sum.sym_sizes());
  call.check_shape(a.norm, {a.sum.sym_numel() * a.grad_y.sym_size(-1)});
  if (call.is_meta()) return call.empty_like(a.grad_y);

  const int64_t steps = 2 * a.sum.numel() / per_iteration.expect_int();
  const History history(call, steps, tokens.expect_int(), a.grad_y.size(-1));
  history.match(a.norm.contiguous(), a.sum.contiguous(),
                [](const Tensor& own, const Tensor& saved) { own.copy_(saved); });
  Tensor result = call.empty_like(a.grad_y).copy_(a.grad_y);
  const Tensor dy = result.flatten(0, -3);
  for (int64_t step = steps - 1; step >= 0; --step) {
    const Tensor y = history.matrices[step];
    dy.sub_((dy * y).sum(summed_dim(step), /*keepdim=*/true));
    step == 0 ? dy.mul_(y) : dy.div_(history.sums[step].unsqueeze(summed_dim(step)));
  }
  return result;
}

}  // namespace foothill::ops::hyper_connections
