#include "dispatch/dry/placeholders.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "chips/operators.h"
#include "delegate/aliases.h"
#include "delegate/values.h"
#include "dispatch/dry/values.h"

namespace foothill::dispatch::dry {
namespace {

using at::Tensor;

Tensor on_host(const Tensor& tensor) {
  return tensor.is_cpu() ? tensor.variable_data()
                         : delegate::cpu_alias(tensor, delegate::Access::kWrite);
}

// Linux gives pages of zeros in place of those that it is handed back.
void zero_without_memory(const Tensor& dense) {
  auto* const data = static_cast<char*>(dense.mutable_data_ptr());
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t lead = -reinterpret_cast<uintptr_t>(data) % page;
  const size_t whole = (dense.nbytes() - lead) / page * page;
  std::memset(data, 0, lead);
  madvise(data + lead, whole, MADV_DONTNEED);
  std::memset(data + lead + whole, 0, dense.nbytes() - lead - whole);
}

// What the operator gives for single placeholders, so that x == x and x != inf hold.
bool compare_placeholders(const c10::OperatorHandle& op, ConstValues arguments) {
  c10::Stack stack(arguments.begin(), arguments.end());
  for (c10::IValue& value : stack) {
    delegate::map_tensors(value, [](const Tensor& tensor) {
      if (tensor.is_cpu()) return tensor;
      return at::full({1}, int{tensor.is_floating_point()}, tensor.options().device(at::kCPU));
    });
  }
  try {
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
    return stack.back().toTensor().item<bool>();
  } catch (const c10::Error&) {
    return false;  // The CPU lacks the dtype.
  }
}

// 0, 1, 2 and so on, in turn: a permutation for a sort, and an even load for a router.
void choose_in_turn(const c10::FunctionSchema& schema, ConstValues arguments,
                    const Tensor& indices) {
  const Tensor& self = arguments[0].toTensor();
  const auto place = schema.argumentIndexWithName("dim");
  if (!place || !arguments[*place].isInt() || self.dim() == 0) return;
  const int64_t dim = arguments[*place].toInt();
  const Tensor rows = indices.dim() == self.dim() ? indices.movedim(dim, -1) : indices;
  rows.copy_(at::arange(rows.numel()).remainder(self.size(dim)).view(rows.sizes()));
}

void spread_evenly(int64_t total, const Tensor& counts) {
  counts.fill_(total / counts.numel());
  counts.narrow(0, 0, total % counts.numel()).add_(1);
}

}  // namespace

void fill_with_placeholders(const Tensor& tensor) {
  if (is_large(tensor) || tensor.numel() == 0) return;
  const Tensor host = on_host(tensor);
  if (host.nbytes() > kSmallBytes && host.is_non_overlapping_and_dense()) {
    zero_without_memory(host);
  } else if (host.is_complex() || (host.is_floating_point() && host.itemsize() > 1)) {
    host.fill_(1);
  } else {
    host.zero_();
  }
}

bool has_own_placeholders(const c10::OperatorHandle& op) {
  return op.schema().name() == "aten::histc";
}

void make_plausible(const c10::OperatorHandle& op, ConstValues arguments, ConstValues results) {
  if (results.empty() || !results.back().isTensor() || !op.schema().name().starts_with("aten::")) {
    return;
  }
  const Tensor& last = results.back().toTensor();
  if (!last.defined() || is_large(last) || last.numel() == 0) return;
  const std::string stem = chips::stem_of(op.schema().name());
  if (stem == "all") {
    on_host(last).fill_(1);
  } else if (last.scalar_type() == at::kBool && op.hasTag(at::Tag::pointwise)) {
    on_host(last).fill_(compare_placeholders(op, arguments));
  } else if (chips::lists("argmax argmin max min sort topk", stem) &&
             (results.size() == 2 || stem.starts_with("arg"))) {
    choose_in_turn(op.schema(), arguments, on_host(last));
  } else if (chips::lists("bincount histc", stem)) {
    spread_evenly(arguments[0].toTensor().numel(), on_host(last));
  } else if (stem == "nonzero") {
    on_host(last).copy_(at::ones(arguments[0].toTensor().sizes(), at::kBool).nonzero());
  }
}

}  // namespace foothill::dispatch::dry
