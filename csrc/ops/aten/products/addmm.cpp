// mm, addmm, baddbmm, addmv and addbmm, which `linear`, `matmul` and `mv` also come down to. Their
// rules are PyTorch's, so a call that is not plainly valid is delegated, and gets PyTorch's result
// or error.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/Tensor.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/addbmm_ops.h>
#include <ATen/ops/addmm_ops.h>
#include <ATen/ops/addmv_ops.h>
#include <ATen/ops/baddbmm_ops.h>
#include <ATen/ops/mm_ops.h>
#include <torch/library.h>

#include "delegate/delegate.h"
#include "dispatch/direct.h"
#include "ops/framework/call.h"
#include "ops/framework/matrices.h"
#include "ops/framework/packed_weight.h"

namespace foothill::ops {
namespace {

using at::Scalar;

Tensor& assign(Tensor& out, const Tensor& result) {
  at::native::resize_output(out, result.sizes());
  return out.copy_(result);
}

// PyTorch's kernels write to their output before they have checked everything.
template <class OutForm, class... Arguments>
Tensor delegated_into_new(const Tensor& out, const Arguments&... arguments) {
  Tensor result = out.new_empty({0});
  delegate::call<OutForm>(arguments..., result);
  return result;
}

// beta * addend + alpha * (a @ b). The addend may be undefined.
struct Product {
  std::string_view op;
  int64_t rank;
  const Tensor& a;
  const Tensor& b;
  const Tensor& addend;
  const Scalar& beta;
  const Scalar& alpha;

  c10::DimVector sizes() const {
    c10::DimVector result(a.sizes());
    result.back() = b.size(-1);
    return result;
  }

  bool has_valid_shapes() const {
    return a.dim() == rank && b.dim() == rank && a.size(-1) == b.size(-2) &&
           (rank == 2 || a.size(0) == b.size(0)) &&
           (!addend.defined() || at::is_expandable_to(addend.sizes(), sizes()));
  }

  bool suits_kernel() const {
    return is_kernel_float(a.scalar_type()) && is_like(b, a) &&
           (!addend.defined() || is_like(addend, a)) && !alpha.isComplex() && !beta.isComplex() &&
           has_valid_shapes() &&
           !suits_float16_amx(a.scalar_type(), a.size(-2), a.size(-1), b.size(-1));
  }

  bool suits_kernel(const Tensor& out) const {
    return suits_kernel() && is_like(out, a) &&
           at::has_internal_overlap(out) != at::MemOverlap::Yes;
  }

  Call call() const {
    Call call(op, {{"mat1", a}, {"mat2", b}, {"self", addend}});
    for (const Scalar* factor : {&alpha, &beta}) {
      call.check(!factor->isComplex() && !c10::overflows<float>(factor->toDouble()), kOpsValue,
                 "alpha and beta must be real, and convert to float32 without overflow, but got ",
                 *factor);
    }
    return call;
  }

  void run(const Tensor& result) const {
    // As in BLAS, a factor of 0 leaves its term unread, so that not even NaN comes through.
    const float factor = alpha.toFloat();
    const int64_t depth = factor == 0 ? 0 : a.size(-1);
    const kernels::Epilogue destination{write_matrices(result), depth == 0 ? 1 : factor,
                                        beta.toFloat(), read_matrices(addend)};
    multiply_matrices({rank == 3 ? a.size(0) : 1, a.size(-2), depth, b.size(-1)}, a, b,
                      destination);
  }

  Tensor compute(at::ScalarType dtype) const {
    Tensor result = call().empty(at::IntArrayRef(sizes()), dtype);
    run(result);
    return result;
  }

  Tensor& compute_into(Tensor& out) const {
    const c10::DimVector wanted = sizes();
    const bool accumulates = out.is_same(addend) && out.sizes() == at::IntArrayRef(wanted);
    if (out.is_alias_of(a) || out.is_alias_of(b) ||
        (addend.defined() && out.is_alias_of(addend) && !accumulates)) {
      return assign(out, compute(out.scalar_type()));
    }
    call();
    at::native::resize_output(out, wanted);
    run(out);
    return out;
  }

  // The forms with an out_dtype have no CPU kernel to delegate to. These are their rules on CUDA.
  void check_for(at::ScalarType out_dtype) const {
    const Call checks = call();
    checks.check_dtype({"mat1", a}, {at::kFloat, at::kHalf, at::kBFloat16}, kPtaAcl);
    checks.check_dtype({"mat2", b}, {a.scalar_type()}, kPtaAcl);
    if (out_dtype != a.scalar_type() && out_dtype != at::kFloat) {
      checks.fail(kPtaAcl, "out_dtype must be float32 or the operands' dtype, but got ",
                  dtype_name(out_dtype));
    }
    if (addend.defined())
      checks.check_dtype({"self", addend}, {a.scalar_type(), out_dtype}, kPtaAcl);
    checks.check(has_valid_shapes(), kPtaAcl, "the operands must be ", rank,
                 "D and fit together, but got ", a.sizes(), " and ", b.sizes(),
                 addend.defined() ? c10::str(" for self of ", addend.sizes()) : "");
  }

  Tensor compute_as(at::ScalarType out_dtype) const {
    check_for(out_dtype);
    return compute(out_dtype);
  }

  Tensor& compute_as(at::ScalarType out_dtype, Tensor& out) const {
    check_for(out_dtype);
    const Call checks(op, {{"mat1", a}, {"out", out}});
    checks.check_dtype({"out", out}, {out_dtype});
    at::assert_no_internal_overlap(out);
    return compute_into(out);
  }
};

Product plain_product(const Tensor& self, const Tensor& mat2) {
  static const Tensor none;
  static const Scalar one = 1;
  return {"mm", 2, self, mat2, none, one, one};
}

Tensor mm(const Tensor& self, const Tensor& mat2) {
  const Product product = plain_product(self, mat2);
  return product.suits_kernel() ? product.compute(self.scalar_type()) : Tensor();
}

Tensor& mm_out(const Tensor& self, const Tensor& mat2, Tensor& out) {
  const Product product = plain_product(self, mat2);
  if (product.suits_kernel(out)) return product.compute_into(out);
  if (out.is_alias_of(self) || out.is_alias_of(mat2)) {
    return assign(out, delegated_into_new<at::_ops::mm_out>(out, self, mat2));
  }
  delegate::call<at::_ops::mm_out>(self, mat2, out);
  return out;
}

Tensor mm_dtype(const Tensor& self, const Tensor& mat2, at::ScalarType out_dtype) {
  return plain_product(self, mat2).compute_as(out_dtype);
}

Tensor& mm_dtype_out(const Tensor& self, const Tensor& mat2, at::ScalarType out_dtype,
                     Tensor& out) {
  return plain_product(self, mat2).compute_as(out_dtype, out);
}

// The five forms that addmm and baddbmm both have.
template <int64_t kRank, class Functional, class OutForm, class InPlace>
struct AddedProduct {
  static constexpr std::string_view kName = kRank == 2 ? "addmm" : "baddbmm";

  static Tensor functional(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta,
                           const Scalar& alpha) {
    const Product product{kName, kRank, a, b, self, beta, alpha};
    return product.suits_kernel() ? product.compute(a.scalar_type()) : Tensor();
  }

  static Tensor& out_form(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta,
                          const Scalar& alpha, Tensor& out) {
    const Product product{kName, kRank, a, b, self, beta, alpha};
    if (product.suits_kernel(out)) return product.compute_into(out);
    return assign(out, delegated_into_new<OutForm>(out, self, a, b, beta, alpha));
  }

  static Tensor& in_place(Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta,
                          const Scalar& alpha) {
    const Product product{kName, kRank, a, b, self, beta, alpha};
    if (product.suits_kernel(self) && self.sizes() == at::IntArrayRef(product.sizes())) {
      return product.compute_into(self);
    }
    at::assert_no_internal_overlap(self);  // baddbmm_ does not look.
    delegate::call<InPlace>(self, a, b, beta, alpha);
    return self;
  }

  static Tensor with_dtype(const Tensor& self, const Tensor& a, const Tensor& b,
                           at::ScalarType out_dtype, const Scalar& beta, const Scalar& alpha) {
    return Product{kName, kRank, a, b, self, beta, alpha}.compute_as(out_dtype);
  }

  static Tensor& with_dtype_out(const Tensor& self, const Tensor& a, const Tensor& b,
                                at::ScalarType out_dtype, const Scalar& beta, const Scalar& alpha,
                                Tensor& out) {
    return Product{kName, kRank, a, b, self, beta, alpha}.compute_as(out_dtype, out);
  }

  static void register_in(torch::Library& m) {
    const std::string name(kName);
    dispatch::implement_directly<Functional, functional>(m);
    m.impl((name + ".out").c_str(), TORCH_FN(out_form));
    m.impl((name + "_").c_str(), TORCH_FN(in_place));
    m.impl((name + ".dtype").c_str(), TORCH_FN(with_dtype));
    m.impl((name + ".dtype_out").c_str(), TORCH_FN(with_dtype_out));
  }
};

// These restate an operator as addmm. The result is undefined if the call should be delegated.
Tensor addmv_as_addmm(const Tensor& self, const Tensor& mat, const Tensor& vec, const Scalar& beta,
                      const Scalar& alpha) {
  if (self.dim() > 1 || mat.dim() != 2 || vec.dim() != 1) return {};
  const Tensor row = vec.unsqueeze(0);
  const Tensor columns = mat.t();
  const Product product{"addmv", 2, row, columns, self, beta, alpha};
  return product.suits_kernel() ? product.compute(mat.scalar_type()).squeeze_(0) : Tensor();
}

// Joining the batch to the depth may copy the operands. That pays only in half precision, where
// PyTorch rounds after each matrix of the batch.
Tensor addbmm_as_addmm(const Tensor& self, const Tensor& batch1, const Tensor& batch2,
                       const Scalar& beta, const Scalar& alpha) {
  if (!at::isReducedFloatingType(batch1.scalar_type()) || batch1.dim() != 3 || batch2.dim() != 3 ||
      batch1.size(0) != batch2.size(0) || batch1.size(2) != batch2.size(1)) {
    return {};
  }
  const Tensor a = batch1.transpose(0, 1).flatten(1);
  const Tensor b = batch2.flatten(0, 1);
  const Product product{"addbmm", 2, a, b, self, beta, alpha};
  return product.suits_kernel() ? product.compute(a.scalar_type()) : Tensor();
}

template <auto kRestate, class Functional, class OutForm, class InPlace>
struct Restated {
  static Tensor functional(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta,
                           const Scalar& alpha) {
    const Tensor result = kRestate(self, a, b, beta, alpha);
    return result.defined() ? result : delegate::call<Functional>(self, a, b, beta, alpha);
  }

  static Tensor& out_form(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta,
                          const Scalar& alpha, Tensor& out) {
    Tensor result = kRestate(self, a, b, beta, alpha);
    if (!result.defined() || !is_like(out, result)) {
      result = delegated_into_new<OutForm>(out, self, a, b, beta, alpha);
    }
    return assign(out, result);
  }

  static Tensor& in_place(Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta,
                          const Scalar& alpha) {
    const Tensor result = kRestate(self, a, b, beta, alpha);
    if (result.defined() && result.sizes() == self.sizes()) return self.copy_(result);
    delegate::call<InPlace>(self, a, b, beta, alpha);
    return self;
  }

  static void register_in(torch::Library& m, const std::string& name) {
    m.impl(name.c_str(), TORCH_FN(functional));
    m.impl((name + ".out").c_str(), TORCH_FN(out_form));
    m.impl((name + "_").c_str(), TORCH_FN(in_place));
  }
};

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  dispatch::implement_directly<at::_ops::mm, mm>(m);
  m.impl("mm.out", TORCH_FN(mm_out));
  m.impl("mm.dtype", TORCH_FN(mm_dtype));
  m.impl("mm.dtype_out", TORCH_FN(mm_dtype_out));
  AddedProduct<2, at::_ops::addmm, at::_ops::addmm_out, at::_ops::addmm_>::register_in(m);
  AddedProduct<3, at::_ops::baddbmm, at::_ops::baddbmm_out, at::_ops::baddbmm_>::register_in(m);
  Restated<addmv_as_addmm, at::_ops::addmv, at::_ops::addmv_out, at::_ops::addmv_>::register_in(
      m, "addmv");
  Restated<addbmm_as_addmm, at::_ops::addbmm, at::_ops::addbmm_out, at::_ops::addbmm_>::register_in(
      m, "addbmm");
}

}  // namespace foothill::ops
