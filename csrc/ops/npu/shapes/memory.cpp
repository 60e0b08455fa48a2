// Copies that the card makes by address, whatever the tensors' shapes.
#include "ops/framework/overlap.h"
#include "ops/npu/shapes/operators.h"

namespace foothill::ops::shapes {
namespace {

// The first elements of `source`, in order. It may overlap the target.
void copy_elements(const Call& call, const Argument& target, const Argument& source) {
  call.check_dtype(source, {target.scalar_type()});
  call.check(source.sym_numel() >= target.sym_numel(), kOpsParam, source.name, " must have the ",
             target.sym_numel(), " elements that are to be written, but has shape ",
             source.sym_sizes());
  check_apart(call, {target});
  if (call.is_meta()) return;
  const Tensor values = source.flatten().narrow(0, 0, target.numel()).view(target.sizes());
  target.copy_(values.is_alias_of(target) ? values.clone() : values);
}

}  // namespace

void copy_memory_in_place(const Call& call, const args::CopyMemoryInPlace& a) {
  copy_elements(call, a.self, a.src);
}

void view_copy(const Call& call, const args::ViewCopy& a) {
  call.check(a.other.sym_numel() == a.self.sym_numel(), kOpsParam,
             "self and other must have as many elements, but have shapes ", a.self.sym_sizes(),
             " and ", a.other.sym_sizes());
  copy_elements(call, a.self, a.other);
}

Tensor reshape(const Call& call, const args::Reshape& a) {
  Tensor result = call.empty(at::IntArrayRef(a.shape), a.self.scalar_type());
  copy_elements(call, {"the result", result}, a.self);
  return result;
}

Tensor stride_copy(const Call& call, const args::StrideCopy& a) {
  call.check(a.storage_offset.isIntegral(/*includeBool=*/false), kOpsType,
             "storage_offset must be an integer, but got ", a.storage_offset);
  return a.self.as_strided(a.shape, a.stride, a.storage_offset.toLong())
      .clone(at::MemoryFormat::Contiguous);
}

void one_in_place(const Call& call, const args::OneInPlace& a) {
  check_apart(call, {a.self});
  a.self.fill_(1);
}

}  // namespace foothill::ops::shapes
