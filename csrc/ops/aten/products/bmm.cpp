// bmm with Ascend's rules: a batch of 1 broadcasts, and float dtypes mix.
#include <ATen/ops/bmm.h>
#include <torch/library.h>

#include "chips/rules/products.h"
#include "delegate/delegate.h"
#include "ops/framework/aten_rule.h"
#include "ops/framework/matrices.h"
#include "ops/framework/out.h"
#include "ops/framework/packed_weight.h"
#include "runtime/kernel_scope.h"
#include "runtime/plain_tensor.h"

namespace foothill::ops {
namespace {

using OptionalDtype = std::optional<at::ScalarType>;

// Written for symbolic sizes. Only a size that is known to be 1 broadcasts.
bool broadcasts(const Tensor& operand) {
  return TORCH_GUARD_OR_FALSE(operand.sym_size(0).sym_eq(1));
}

void doubt_aclop_broadcast(const Call& call, const Tensor& self, const Tensor& mat2) {
  call.refuse_unless(!broadcasts(self) || broadcasts(mat2), chips::rules::kBmmAclopBroadcast);
}

void bmm_rule(std::string_view op, const AtenArguments& arguments) {
  const Call call = arguments.call(op);
  if (call.inputs().size() != 2 || call.inputs()[0].dim() != 3 || call.inputs()[1].dim() != 3) {
    return;
  }
  doubt_aclop_broadcast(call, call.inputs()[0], call.inputs()[1]);
}

const dispatch::RuleFor kBmmRule("bmm", aten_rule<bmm_rule>);

// Returns the dtype of the result.
at::ScalarType check(const Call& call, const Tensor& self, const Tensor& mat2,
                     OptionalDtype out_dtype) {
  if (self.dim() != 3 || mat2.dim() != 3) {
    call.fail(call.generation() == Generation::kAclop ? kOpsParam : kNoCode,
              "self and mat2 must be 3D tensors, but got ", self.dim(), "D and ", mat2.dim(), "D");
  }
  const auto equal = [](const c10::SymInt& a, const c10::SymInt& b) {
    return a.sym_eq(b).expect_true(__FILE__, __LINE__);
  };
  call.check(equal(self.sym_size(2), mat2.sym_size(1)), kPtaAcl,
             "self must have as many columns as mat2 has rows, but got ", self.sym_sizes(), " and ",
             mat2.sym_sizes());
  call.check(broadcasts(self) || broadcasts(mat2) || equal(self.sym_size(0), mat2.sym_size(0)),
             kPtaAcl, "the batch sizes must be equal, or one of them 1, but got ", self.sym_size(0),
             " and ", mat2.sym_size(0));
  call.check(self.scalar_type() == mat2.scalar_type() ||
                 (is_kernel_float(self.scalar_type()) && is_kernel_float(mat2.scalar_type())),
             kPtaAcl, "only float32, float16 and bfloat16 can mix, but self is ",
             dtype_name(self.scalar_type()), " and mat2 is ", dtype_name(mat2.scalar_type()));

  if (out_dtype && *out_dtype != self.scalar_type() &&
      !(is_kernel_float(*out_dtype) && is_kernel_float(self.scalar_type()))) {
    call.fail(kPtaAcl,
              "out_dtype must be float32, float16 or bfloat16, as the operands must, but got ",
              dtype_name(*out_dtype), " for ", dtype_name(self.scalar_type()));
  }
  return out_dtype.value_or(self.scalar_type());
}

std::array<int64_t, 3> result_sizes(const Tensor& self, const Tensor& mat2) {
  return {(self.size(0) == 1 ? mat2 : self).size(0), self.size(1), mat2.size(2)};
}

void multiply(const Tensor& self, const Tensor& mat2, Tensor result) {
  const kernels::MatmulShape shape{result.size(0), self.size(1), self.size(2), mat2.size(2)};
  const at::ScalarType dtype = self.scalar_type();
  if (!is_kernel_float(dtype) || !is_kernel_float(mat2.scalar_type()) ||
      (dtype == mat2.scalar_type() && dtype == result.scalar_type() &&
       suits_float16_amx(dtype, shape.m, shape.k, shape.n))) {
    return delegate::call<at::_ops::bmm_out>(self.expand({shape.batch, -1, -1}),
                                             mat2.expand({shape.batch, -1, -1}), result);
  }
  const kernels::Epilogue destination{write_matrices(result)};
  multiply_matrices(shape, self, mat2, destination);
}

Tensor bmm_as(const Tensor& self, const Tensor& mat2, OptionalDtype out_dtype) {
  const Call call("bmm", {{"self", self}, {"mat2", mat2}});
  const at::ScalarType dtype = check(call, self, mat2, out_dtype);
  Tensor result = call.empty(at::IntArrayRef(result_sizes(self, mat2)), dtype);
  multiply(self, mat2, result);
  return result;
}

Tensor& bmm_into(const Tensor& self, const Tensor& mat2, OptionalDtype out_dtype, Tensor& out) {
  const Call call("bmm", {{"self", self}, {"mat2", mat2}});
  const at::ScalarType dtype = check(call, self, mat2, out_dtype);
  Out result(call, "out", out, result_sizes(self, mat2), dtype);
  multiply(self, mat2, result.dense());
  return result.commit();
}

// PyTorch's own autograd kernel, which this file's hides.
Tensor stock_autograd(c10::DispatchKeySet keys, const Tensor& self, const Tensor& mat2) {
  return at::_ops::bmm::redispatch(
      (keys & c10::after_autograd_keyset).add(c10::DispatchKey::AutogradOther), self, mat2);
}

// The Meta kernel and the compiler know only stock bmm, and the CPU shares both. So a call that
// may be traced is first put in stock terms. Autograd itself sums a broadcast operand's gradient.
Tensor bmm_above_autograd(c10::DispatchKeySet keys, const Tensor& self, const Tensor& mat2) {
  if ((runtime::is_plain(self) && runtime::is_plain(mat2)) || self.layout() != at::kStrided ||
      mat2.layout() != at::kStrided) {
    return stock_autograd(keys, self, mat2);
  }
  const Call call("bmm", {{"self", self}, {"mat2", mat2}});
  const at::ScalarType dtype = check(call, self, mat2, {});
  // The rule will see the operands once they are expanded.
  if (!runtime::KernelScope::active()) doubt_aclop_broadcast(call, self, mat2);
  if (dtype != mat2.scalar_type() && is_kernel_float(dtype) &&
      is_kernel_float(mat2.scalar_type())) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    return at::bmm(self.to(at::kFloat), mat2.to(at::kFloat)).to(dtype);
  }
  const auto expanded = [](const Tensor& operand, const Tensor& other) {
    return broadcasts(operand) && !broadcasts(other)
               ? operand.expand_symint({other.sym_size(0), -1, -1})
               : operand;
  };
  return stock_autograd(keys, expanded(self, mat2), expanded(mat2, self));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("bmm", [](const Tensor& self, const Tensor& mat2) { return bmm_as(self, mat2, {}); });
  m.impl("bmm.dtype", [](const Tensor& self, const Tensor& mat2, at::ScalarType out_dtype) {
    return bmm_as(self, mat2, out_dtype);
  });
  m.impl("bmm.out", [](const Tensor& self, const Tensor& mat2, Tensor& out) -> Tensor& {
    return bmm_into(self, mat2, {}, out);
  });
  m.impl("bmm.dtype_out",
         [](const Tensor& self, const Tensor& mat2, at::ScalarType out_dtype,
            Tensor& out) -> Tensor& { return bmm_into(self, mat2, out_dtype, out); });
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("bmm", TORCH_FN(bmm_above_autograd));
}

}  // namespace foothill::ops
