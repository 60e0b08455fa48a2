// renorm with p = 0, which the CPU refuses. On the card a slice's norm is then its number of
// elements other than zero. Source: Ascend/op-plugin, test_renorm.py.
#include <ATen/core/Tensor.h>
#include <ATen/ops/renorm_ops.h>
#include <ATen/ops/where.h>
#include <torch/library.h>

#include "delegate/delegate.h"
#include "ops/framework/tensors.h"

namespace foothill::ops {
namespace {

bool counts_elements(const at::Tensor& self, const at::Scalar& p, const at::Scalar& maxnorm) {
  return p.equal(0) && self.is_floating_point() && self.dim() >= 2 && !maxnorm.isComplex() &&
         maxnorm.toDouble() >= 0;
}

at::Tensor renormed(const at::Tensor& self, const at::Scalar& p, int64_t dim,
                    const at::Scalar& maxnorm) {
  if (!counts_elements(self, p, maxnorm)) {
    return delegate::call<at::_ops::renorm>(self, p, dim, maxnorm);
  }
  c10::DimVector others;
  for (int64_t axis = 0; axis < self.dim(); ++axis) {
    if (axis != c10::maybe_wrap_dim(dim, self.dim())) others.push_back(axis);
  }
  const at::Tensor norms = self.ne(0).sum(others, /*keepdim=*/true, wide_dtype(self));
  const at::Tensor factors =
      at::where(norms.gt(maxnorm), norms.add(1e-7).reciprocal().mul(maxnorm), 1);
  return rounded_like(self.mul(factors), self);
}

at::Tensor& renorm_into(const at::Tensor& self, const at::Scalar& p, int64_t dim,
                        const at::Scalar& maxnorm, at::Tensor& out) {
  if (counts_elements(self, p, maxnorm) && out.dtype() == self.dtype() &&
      out.device() == self.device()) {
    const at::Tensor result = renormed(self, p, dim, maxnorm);
    out.resize_(result.sizes()).copy_(result);
  } else {
    delegate::call<at::_ops::renorm_out>(self, p, dim, maxnorm, out);
  }
  return out;
}

at::Tensor& renorm_in_place(at::Tensor& self, const at::Scalar& p, int64_t dim,
                            const at::Scalar& maxnorm) {
  if (counts_elements(self, p, maxnorm)) return self.copy_(renormed(self, p, dim, maxnorm));
  delegate::call<at::_ops::renorm_>(self, p, dim, maxnorm);
  return self;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("renorm", TORCH_FN(renormed));
  m.impl("renorm.out", TORCH_FN(renorm_into));
  m.impl("renorm_", TORCH_FN(renorm_in_place));
}

}  // namespace foothill::ops
