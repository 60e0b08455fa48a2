// FloydNet's attention over pairs. The pair (i, k) attends to each pivot j, whose key is
// key_ij[i, j] + key_jk[j, k], and whose value is the same sum of values.
#include <algorithm>

#include "ops/framework/sparse/scores.h"
#include "ops/npu/sparse_attention/operators.h"

namespace foothill::ops::sparse_attention {
namespace {

using namespace sparse;

constexpr int64_t kFloydCopies = 8;  // Of each softmax statistic.

// Returns the sizes of a statistic.
c10::SymDimVector check_floyd(const Call& call, const args::Floyd& a) {
  for (const Argument* tensor : {&a.query_ik, &a.key_ij}) {
    call.check(tensor->dim() == 5, kOpsParam, tensor->name,
               " must have 5 dimensions, but got shape ", tensor->sym_sizes());
  }
  const c10::SymIntArrayRef q = a.query_ik.sym_sizes();
  const c10::SymInt pivots = a.key_ij.sym_size(3);
  call.check(pivots > 0, kOpsParam, "key_ij must have a pivot, but got shape ",
             a.key_ij.sym_sizes());
  call.check_like(a.key_ij, {q[0], q[1], q[2], pivots, q[4]}, a.query_ik.scalar_type());
  call.check_like(a.key_jk, {q[0], q[1], pivots, q[3], q[4]}, a.query_ik.scalar_type());
  call.check_like(a.value_ij, a.key_ij);
  call.check_like(a.value_jk, a.key_jk);
  if (a.atten_mask.defined()) call.check_shape(a.atten_mask, {q[0], 1, q[2], 1, pivots});
  return {q[0], q[1], q[2], q[3], kFloydCopies};
}

// Keys or values of one head, for some rows i.
struct Pivots {
  // [i, k, features] gives [i, k, j], and the other way round.
  Tensor products(const Tensor& x) const {
    return x.bmm(ij.mT()).add_(x.transpose(0, 1).bmm(jk.permute({1, 2, 0})).transpose(0, 1));
  }
  Tensor weighted(const Tensor& weights) const {
    return weights.bmm(ij).add_(weights.transpose(0, 1).bmm(jk.transpose(0, 1)).transpose(0, 1));
  }

  Tensor ij;
  Tensor jk;
};

// Some rows i of one head.
struct FloydBlock {
  Tensor rows(const Tensor& tensor) const { return tensor[item][head].slice(0, first, end); }
  Tensor floats(const Tensor& tensor) const { return rows(tensor).to(at::kFloat); }

  Tensor scores(const args::Floyd& a) const {
    Tensor all = keys.products(floats(a.query_ik)).mul_(a.scale_value);
    if (!a.atten_mask.defined()) return all;
    return all.masked_fill_(a.atten_mask[item][0].slice(0, first, end).ne(0), kHidden);
  }

  // Of the keys or values, given the gradient of products(x).
  void add_gradients(const Tensor& grad_ij, const Tensor& grad_jk, const Tensor& gradient,
                     const Tensor& x) const {
    rows(grad_ij).copy_(gradient.mT().bmm(x));
    grad_jk[item][head].add_(gradient.permute({1, 2, 0}).bmm(x.transpose(0, 1)).transpose(0, 1));
  }

  int64_t item = 0;
  int64_t head = 0;
  int64_t first = 0;
  int64_t end = 0;
  Pivots keys;
  Pivots values;
};

template <class Visit>
void for_each_floyd_block(const args::Floyd& a, const Visit& visit) {
  const at::IntArrayRef sizes = a.query_ik.sizes();
  const int64_t step = queries_in_block(sizes[3] * a.key_ij.size(3));
  FloydBlock b;
  for (b.item = 0; b.item < sizes[0]; ++b.item) {
    for (b.head = 0; b.head < sizes[1]; ++b.head) {
      b.keys.jk = a.key_jk[b.item][b.head].to(at::kFloat);
      b.values.jk = a.value_jk[b.item][b.head].to(at::kFloat);
      for (b.first = 0; b.first < sizes[2]; b.first = b.end) {
        b.end = std::min(b.first + step, sizes[2]);
        b.keys.ij = b.floats(a.key_ij);
        b.values.ij = b.floats(a.value_ij);
        visit(b);
      }
    }
  }
}

}  // namespace

ThreeTensors fused_floyd_attention(const Call& call, const args::Floyd& a) {
  const c10::SymDimVector sizes = check_floyd(call, a);
  const Tensor largest = call.empty(sizes, at::kFloat);
  const Tensor sum = call.empty(sizes, at::kFloat);
  const Tensor output = call.empty_like(a.query_ik);
  if (call.is_meta() || sum.numel() == 0) return {largest, sum, output};
  for_each_floyd_block(a, [&](const FloydBlock& b) {
    const Tensor scores = b.scores(a);
    const Softmax softmax = exponentiate(scores);
    b.rows(output).copy_(normalise(b.values.weighted(scores), softmax.sum));
    b.rows(largest).copy_(softmax.largest);
    b.rows(sum).copy_(softmax.sum);
  });
  return {largest, sum, output};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> fused_floyd_attention_backward(
    const Call& call, const args::Floyd& a) {
  const c10::SymDimVector sizes = check_floyd(call, a);
  call.check_like(a.grad_output, a.query_ik);
  call.check_like(a.attention_out, a.query_ik);
  call.check_shape(a.softmax_max, sizes);
  call.check_shape(a.softmax_sum, sizes);
  const at::ScalarType dtype = a.query_ik.scalar_type();
  const Tensor dq = call.empty_like(a.query_ik);
  const Tensor dk_ij = filled(call, a.key_ij.sym_sizes(), dtype);
  const Tensor dv_ij = filled(call, a.key_ij.sym_sizes(), dtype);
  const Tensor dk_jk = filled(call, a.key_jk.sym_sizes(), at::kFloat);
  const Tensor dv_jk = filled(call, a.key_jk.sym_sizes(), at::kFloat);
  if (!call.is_meta() && dq.numel() != 0) {
    for_each_floyd_block(a, [&](const FloydBlock& b) {
      const Tensor dy = b.floats(a.grad_output);
      const Tensor p = to_probabilities(b.scores(a), {b.rows(a.softmax_max).narrow(2, 0, 1),
                                                      b.rows(a.softmax_sum).narrow(2, 0, 1)});
      const Tensor ds = to_score_gradient(b.values.products(dy), p, b.rows(a.attention_out), dy)
                            .mul_(a.scale_value);
      b.rows(dq).copy_(b.keys.weighted(ds));
      b.add_gradients(dk_ij, dk_jk, ds, b.floats(a.query_ik));
      b.add_gradients(dv_ij, dv_jk, p, dy);
    });
  }
  return {dq, dk_ij, dv_ij, result_like(call, dk_jk, a.key_jk), result_like(call, dv_jk, a.key_jk)};
}

}  // namespace foothill::ops::sparse_attention
