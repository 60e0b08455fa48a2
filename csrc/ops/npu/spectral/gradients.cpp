// The gradients of Fourier transforms. A transform is linear, so its gradient is its adjoint: the
// inverse transform with the same normalisation.
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/native/SpectralOpsUtils.h>
#include <ATen/ops/_fft_c2c.h>
#include <ATen/ops/_fft_r2c.h>
#include <ATen/ops/real.h>
#include <ATen/ops/unfold_backward.h>
#include <ATen/ops/view_as_complex.h>

#include <algorithm>

#include "ops/framework/tensors.h"
#include "ops/npu/spectral/operators.h"

namespace foothill::ops::spectral {
namespace {

c10::DimVector transformed_dims(const Call& call, const Tensor& x, at::IntArrayRef given) {
  call.check(!given.empty() && x.dim() > 0 && x.sym_numel() > 0, kOpsParam,
             "dim must not be empty, nor grad, but got ", given, " for shape ", x.sym_sizes());
  at::dim_list_to_bitset(given, x.dim());  // Refuses one that is out of range or repeated.
  c10::DimVector dims(given);
  at::maybe_wrap_dims(dims, x.dim());
  return dims;
}

// A one-sided transform drops the last frequencies along its last dimension, which so get zeros.
Tensor adjoint(const Tensor& grad, at::IntArrayRef dims, int64_t normalization, int64_t length) {
  c10::DimVector sizes(grad.sizes());
  sizes[dims.back()] = length;
  const Tensor whole = grad.new_zeros(sizes);
  whole.narrow(dims.back(), 0, grad.size(dims.back())).copy_(grad);
  return at::_fft_c2c(whole, dims, normalization, /*forward=*/false);
}

}  // namespace

Tensor fft_r2c_backward(const Call& call, const args::FftR2CBackward& a) {
  call.check_dtype(a.grad, {at::kComplexFloat, at::kComplexDouble});
  const c10::DimVector dims = transformed_dims(call, a.grad, a.dim);
  c10::SymDimVector sizes(a.grad.sym_sizes());
  if (a.onesided) {
    call.check(a.last_dim_size > 0 && sizes[dims.back()] == a.last_dim_size / 2 + 1, kOpsParam,
               "a last_dim_size of ", a.last_dim_size, " does not give ", sizes[dims.back()],
               " frequencies");
    sizes[dims.back()] = a.last_dim_size;
  }
  Tensor dx = call.empty(sizes, c10::toRealValueType(a.grad.scalar_type()));
  if (call.is_meta()) return dx;
  return dx.copy_(at::real(adjoint(a.grad, dims, a.normalization, dx.size(dims.back()))));
}

Tensor fft_c2r_backward(const Call& call, const args::FftC2RBackward& a) {
  const c10::DimVector dims = transformed_dims(call, a.grad, a.dim);
  const int64_t last = dims.back();
  c10::SymDimVector sizes(a.grad.sym_sizes());
  sizes[last] = sizes[last] / 2 + 1;
  Tensor dx = call.empty(sizes, c10::toComplexType(a.grad.scalar_type()));
  if (call.is_meta()) return dx;
  dx.copy_(at::_fft_r2c(a.grad, dims, a.normalization, /*onesided=*/true));
  // These frequencies also stood for their mirror images.
  dx.slice(last, 1, 1 + a.grad.size(last) - dx.size(last)).mul_(2);
  return dx;
}

Tensor stft_backward(const Call& call, const args::StftBackward& a) {
  const Dtypes signals = {at::kFloat, at::kDouble, at::kComplexFloat, at::kComplexDouble};
  for (const Argument& input : call.inputs()) call.check_dtype(input, signals);
  const int64_t hop = a.hop_length.value_or(a.n_fft / 4);
  const int64_t width = a.win_length.value_or(a.n_fft);
  call.check(a.self.dim() == 1 || a.self.dim() == 2, kOpsParam,
             "self must have 1 or 2 dimensions, but got ", a.self.sym_sizes());
  call.check(hop > 0 && width > 0 && width <= a.n_fft && a.n_fft <= a.self.sym_size(-1), kOpsValue,
             "hop_length must be positive, and 0 < win_length <= n_fft <= the signal's length, but "
             "got ",
             hop, ", ", width, ", ", a.n_fft, " and ", a.self.sym_size(-1));
  if (a.window.defined()) call.check_shape(a.window, {width});
  const bool is_complex = a.self.is_complex() || (a.window.defined() && a.window.is_complex());
  const bool onesided = a.onesided.value_or(!is_complex);
  call.check(!onesided || !is_complex, kOpsValue, "a complex transform cannot be onesided");
  const bool in_pairs = !a.return_complex.value_or(is_complex);
  c10::SymDimVector sizes(a.self.sym_sizes().slice(0, a.self.dim() - 1));
  sizes.append({onesided ? a.n_fft / 2 + 1 : a.n_fft, (a.self.sym_size(-1) - a.n_fft) / hop + 1});
  if (in_pairs) sizes.emplace_back(2);
  const at::ScalarType real = c10::toRealValueType(a.self.scalar_type());
  call.check_like(a.grad_output, sizes, in_pairs ? real : c10::toComplexType(real));
  if (call.is_meta() || a.self.numel() == 0) return call.empty_like(a.self);

  using at::native::fft_norm_mode;
  const auto norm = a.normalized ? fft_norm_mode::by_root_n : fft_norm_mode::none;
  const Tensor grad = in_pairs
                          ? at::view_as_complex(call.empty_like(a.grad_output).copy_(a.grad_output))
                          : Tensor(a.grad_output);
  const Tensor window = call.empty({a.n_fft}, grad.scalar_type()).zero_();
  const Tensor middle = window.narrow(0, (a.n_fft - width) / 2, width);
  a.window.defined() ? middle.copy_(a.window.conj()) : middle.fill_(1);
  const Tensor frames =
      adjoint(grad.mT(), a.self.dim(), static_cast<int64_t>(norm), a.n_fft).mul_(window);
  return rounded_like(
      at::unfold_backward(a.self.is_complex() ? frames : at::real(frames), a.self.sizes(),
                          a.self.dim() - 1, a.n_fft, std::min(hop, a.self.size(-1))),
      a.self);
}

}  // namespace foothill::ops::spectral
