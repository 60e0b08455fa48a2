// Manifold-constrained hyper-connections (mHC) keep n residual streams for each token. The step
// before a layer mixes them into its input, and the step after it spreads its output over them.
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "ops/framework/tensors.h"
#include "ops/npu/hyper_connections/operators.h"

namespace foothill::ops::hyper_connections {
namespace {

// The sizes of x, which is [tokens..., n, width].
struct Streams {
  Streams(const Call& call, const Tensor& x) {
    call.check(x.dim() == 3 || x.dim() == 4, kOpsValue,
               "x must be [T, n, D] or [B, S, n, D], but got ", x.sym_sizes());
    tokens = x.sym_sizes().slice(0, x.dim() - 2);
    n = x.sym_size(-2);
    width = x.sym_size(-1);
  }

  c10::SymDimVector per_token(std::initializer_list<c10::SymInt> sizes) const {
    c10::SymDimVector all(tokens);
    all.append(sizes);
    return all;
  }

  c10::SymIntArrayRef tokens;
  c10::SymInt n;
  c10::SymInt width;
};

// Returns how many gates there are: n to read the streams, n to write them, and with a third alpha
// n * n to mix them.
c10::SymInt check_gates(const Call& call, const args::Pre& a, const Streams& s) {
  call.check(a.x.sym_numel() > 0, kOpsValue, "x should not be empty, but has shape ",
             a.x.sym_sizes());
  call.check(a.alpha.dim() == 1 && (a.alpha.sym_numel() == 2 || a.alpha.sym_numel() == 3),
             kOpsValue, "alpha must have 3 or 2 elements, but has shape ", a.alpha.sym_sizes());
  c10::SymInt gates = a.alpha.sym_numel() == 3 ? s.n * (s.n + 2) : s.n * 2;
  call.check_shape(a.phi, {gates, s.n * s.width});
  if (a.gamma.defined()) call.check_shape(a.gamma, {s.n, s.width});
  return gates;
}

// Each gate's own alpha.
Tensor alpha_by_gate(const Tensor& alpha, int64_t n) {
  std::vector<Tensor> parts = {alpha[0].expand(n), alpha[1].expand(n)};
  if (alpha.numel() == 3) parts.push_back(alpha[2].expand(n * n));
  return at::cat(parts);
}

Tensor weighted_rows(const Tensor& x, const Tensor& gamma) {
  return (gamma.defined() ? x * gamma : x).flatten(-2);
}

// HF32 keeps 10 of float32's 23 bits of mantissa, and rounds halves away from zero.
Tensor to_hf32(const Tensor& x) {
  return x.view(at::kInt).add(0x1000).bitwise_and_(~0x1FFF).view(at::kFloat).where(x.isfinite(), x);
}

void check_post(const Call& call, const args::Post& a, const Streams& s) {
  if (a.h_res.defined()) call.check_shape(a.h_res, s.per_token({s.n, s.n}));
  call.check_like(a.h_out, s.per_token({s.width}), a.x.scalar_type());
  call.check_shape(a.h_post, s.per_token({s.n}));
}

}  // namespace

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> mhc_pre(const Call& call,
                                                                   const args::Pre& a) {
  const Streams s(call, a.x);
  const c10::SymInt gates = check_gates(call, a, s);
  call.check_shape(a.bias, {gates});
  const bool mixes = a.alpha.sym_numel() == 3;
  const auto floats = [&](std::initializer_list<c10::SymInt> sizes) {
    return call.empty(s.per_token(sizes), at::kFloat);
  };
  const Tensor h_in = call.empty(s.per_token({s.width}), a.x.scalar_type());
  const Tensor h_post = floats({s.n});
  const Tensor h_res = mixes ? floats({s.n, s.n}) : call.empty({1}, at::kFloat).zero_();
  const Tensor inv_rms = floats({});
  const Tensor h_mix = floats({gates});
  const Tensor h_pre = floats({s.n});

  if (!call.is_meta()) {
    const int64_t n = a.x.size(-2);
    const Tensor x = a.x.to(at::kFloat);
    const Tensor rows = weighted_rows(x, a.gamma);
    inv_rms.copy_(x.flatten(-2).square().mean(-1).add_(a.norm_eps).rsqrt_());
    h_mix.copy_(a.inner_precise == 1 ? to_hf32(rows).matmul(to_hf32(a.phi).t())
                                     : rows.matmul(a.phi.t()));
    const Tensor z = h_mix * inv_rms.unsqueeze(-1) * alpha_by_gate(a.alpha, n) + a.bias;
    h_pre.copy_(z.narrow(-1, 0, n).sigmoid() + a.hc_eps);
    h_post.copy_(z.narrow(-1, n, n).sigmoid() * 2);
    if (mixes) h_res.flatten(-2).copy_(z.narrow(-1, 2 * n, n * n));
    h_in.copy_(h_pre.unsqueeze(-2).matmul(x).squeeze(-2));
  }
  if (a.out_flag == 0) return {h_in, h_post, h_res, {}, {}, {}};
  return {h_in, h_post, h_res, inv_rms, h_mix, h_pre};
}

// The gates start from z = alpha r m + bias, with r = inv_rms and m = h_mix. x reaches them through
// both, where dr/dx = -r^3 x / (n D), and it reaches h_in directly too.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> mhc_pre_backward(const Call& call,
                                                                    const args::Pre& a) {
  const Streams s(call, a.x);
  const c10::SymInt gates = check_gates(call, a, s);
  const bool mixes = a.alpha.sym_numel() == 3;
  call.check_like(a.grad_h_in, s.per_token({s.width}), a.x.scalar_type());
  for (const Argument* gate : {&a.grad_h_post, &a.h_pre, &a.h_post}) {
    call.check_like(*gate, s.per_token({s.n}), at::kFloat);
  }
  if (mixes) call.check_like(a.grad_h_res, s.per_token({s.n, s.n}), at::kFloat);
  call.check_like(a.inv_rms, s.tokens, at::kFloat);
  call.check_like(a.h_mix, s.per_token({gates}), at::kFloat);
  if (a.grad_x_post.defined()) call.check_like(a.grad_x_post, a.x);
  const Tensor dgamma = call.empty(c10::SymIntArrayRef({s.n, s.width}), at::kFloat);
  if (call.is_meta()) {
    return {call.empty_like(a.x), call.empty_like(a.phi), call.empty_like(a.alpha),
            call.empty(c10::SymIntArrayRef(gates), at::kFloat), dgamma};
  }

  const int64_t n = a.x.size(-2);
  const auto by_token = [&](const Tensor& values) { return values.flatten(0, a.x.dim() - 3); };
  const Tensor x = by_token(a.x).to(at::kFloat);
  const Tensor dh_in = by_token(a.grad_h_in).to(at::kFloat).unsqueeze(1);
  const Tensor h_pre = by_token(a.h_pre);
  const Tensor r = by_token(a.inv_rms).unsqueeze(1);
  const Tensor sigmoid = h_pre - a.hc_eps;
  std::vector<Tensor> parts = {dh_in.bmm(x.mT()).squeeze(1) * sigmoid * (1 - sigmoid),
                               by_token(a.grad_h_post * a.h_post * (1 - a.h_post / 2))};
  if (mixes) parts.push_back(by_token(a.grad_h_res).flatten(1));
  const Tensor dz = at::cat(parts, 1);
  const Tensor normalised = by_token(a.h_mix) * r;
  std::vector<Tensor> dalpha = (dz * normalised).sum(0).tensor_split({n, 2 * n});
  dalpha.resize(parts.size());
  for (Tensor& part : dalpha) part = part.sum();

  const Tensor dm = dz * alpha_by_gate(a.alpha, n) * r;
  const Tensor dx = dm.mm(a.phi).view_as(x);
  a.gamma.defined() ? dgamma.copy_((dx * x).sum(0)) : dgamma.zero_();
  if (a.gamma.defined()) dx.mul_(a.gamma);
  const Tensor through_rms = (dm * by_token(a.h_mix)).sum(1, /*keepdim=*/true) * r.square();
  dx.addcmul_(x, through_rms.unsqueeze(2), -1 / static_cast<double>(a.phi.size(1)));
  dx.addcmul_(h_pre.unsqueeze(2), dh_in);
  if (a.grad_x_post.defined()) dx.add_(by_token(a.grad_x_post));
  return {rounded_like(dx.view_as(a.x), a.x), dm.t().mm(weighted_rows(x, a.gamma)),
          at::stack(dalpha), dz.sum(0), dgamma};
}

Tensor mhc_post(const Call& call, const args::Post& a) {
  check_post(call, a, Streams(call, a.x));
  if (call.is_meta()) return call.empty_like(a.x);
  const Tensor x = a.x.to(at::kFloat);
  const Tensor mixed = a.h_res.defined() ? a.h_res.mT().matmul(x) : x;
  return rounded_like(mixed.addcmul(a.h_post.unsqueeze(-1), a.h_out.to(at::kFloat).unsqueeze(-2)),
                      a.x);
}

FourTensors mhc_post_backward(const Call& call, const args::Post& a) {
  const Streams s(call, a.x);
  check_post(call, a, s);
  call.check_like(a.grad_y, a.x);
  const Tensor dx = call.empty_like(a.x);
  if (call.is_meta()) {
    return {dx, call.empty(s.per_token({s.n, s.n}), at::kFloat), call.empty_like(a.h_out),
            call.empty_like(a.h_post)};
  }
  const Tensor dy = a.grad_y.to(at::kFloat);
  return {dx.copy_(a.h_res.defined() ? a.h_res.matmul(dy) : dy), a.x.to(at::kFloat).matmul(dy.mT()),
          rounded_like(a.h_post.unsqueeze(-2).matmul(dy).squeeze(-2), a.h_out),
          dy.matmul(a.h_out.to(at::kFloat).unsqueeze(-1)).squeeze(-1)};
}

}  // namespace foothill::ops::hyper_connections
