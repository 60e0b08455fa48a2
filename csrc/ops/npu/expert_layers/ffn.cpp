// npu_ffn: two products with an activation between them, for one expert or several.
#include <optional>

#include "kernels/elementwise/activation.h"
#include "ops/framework/bounds.h"
#include "ops/framework/experts/product.h"
#include "ops/framework/experts/token_rows.h"
#include "ops/framework/rows.h"
#include "ops/npu/expert_layers/operators.h"

namespace foothill::ops::expert_layers {
namespace {

// Meta tensors give only the shape.
Tensor activated(const Call& call, std::string_view name, const Tensor& sums) {
  using enum kernels::Activation;
  const bool gated = name.ends_with("glu");
  call.check(!gated || sums.sym_size(1) % 2 == 0, kOpsParam, name,
             " needs an even number of columns in weight1, but got ", sums.sym_size(1));
  Tensor y = call.empty({sums.sym_size(0), sums.sym_size(1) / (gated ? 2 : 1)}, sums.scalar_type());
  if (call.is_meta() || y.numel() == 0) return y;
  const Tensor gate = sums.narrow(1, 0, y.size(1));
  const Tensor linear = gated ? sums.narrow(1, y.size(1), y.size(1)) : Tensor();
  if (name.starts_with("re"))
    return gated ? y.copy_(gate).relu_().mul_(linear) : y.copy_(gate).relu_();
  const auto f = name == "fastgelu" ? kFastGelu : name.starts_with("ge") ? kErfGelu : kSilu;
  if (gated) {
    kernels::apply_gate(f, row_shape(y, 1), RowView(gate, 1).rows(), RowView(linear, 1).rows(),
                        write(y), {}, torch_threads());
  } else {
    kernels::activate(f, row_shape(y, 1), RowView(gate, 1).rows(), write(y), torch_threads());
  }
  return y;
}

void check_mode(const Call& call, const args::Ffn& a) {
  call.check_dtype(a.weight2, {a.weight1.scalar_type()});
  const bool integers = a.x.scalar_type() == at::kChar;
  const bool weight_only = !integers && a.weight1.scalar_type() == at::kChar;
  if (!weight_only) call.check_dtype(a.weight1, {a.x.scalar_type()});
  for (const Argument* each : {&a.scale, &a.offset, &a.deq_scale1, &a.deq_scale2}) {
    call.check(each->defined() == integers, kOpsParam, each->name,
               " must be given for int8 x and no other, and x is ", dtype_name(a.x.scalar_type()));
  }
  for (const Argument* each :
       {&a.antiquant_scale1, &a.antiquant_scale2, &a.antiquant_offset1, &a.antiquant_offset2}) {
    call.check(weight_only || !each->defined(), kOpsParam, each->name,
               " needs floating-point x and int8 weights");
  }
}

class FeedForward {
 public:
  FeedForward(const Call& call, const args::Ffn& a, const c10::SymInt& rows) : call_(call), a_(a) {
    call.check(a.expert_tokens.empty() || a.expert_tokens_index.empty(), kOpsParam,
               "expert_tokens and expert_tokens_index exclude each other");
    const bool counts = a.expert_tokens_index.empty();
    const Named<at::IntArrayRef>& list = counts ? a.expert_tokens : a.expert_tokens_index;
    experts_ = std::ssize(list);
    for (const Argument* weight : {&a.weight1, &a.weight2}) {
      call.check(experts_ == 0 ? weight->dim() == 2
                               : weight->dim() == 3 && weight->sym_size(0) == experts_,
                 kOpsParam, weight->name, " must be a matrix, or one for each of ", list.name, " (",
                 experts_, "), but has shape ", weight->sym_sizes());
    }
    if (call.is_meta()) return;
    groups_.emplace(
        call, Argument(list.name, experts_ == 0 ? Tensor() : index_tensor(call, list.vec())),
        rows.expect_int(), counts && experts_ > 0 ? RowGroups::kCounts : RowGroups::kAllEnds);
    call.check(groups_->covered_rows() == rows, kOpsValue, list.name, " must add up to the ", rows,
               " rows of x, but adds up to ", groups_->covered_rows());
  }

  Tensor multiply(Product product, at::ScalarType dtype) const {
    product.rounds_weight = true;
    if (experts_ == 0) return product.result(call_, dtype);
    Tensor y = call_.empty({product.x.codes.sym_size(0), product.check_stacked(call_)}, dtype);
    if (groups_) multiply_groups(call_, product, *groups_, y);
    return y;
  }

  // The card scales in the dtype of the values.
  Tensor quantized(const Tensor& values) const {
    const int64_t count = std::max<int64_t>(experts_, 1);
    c10::SymDimVector by_channel{values.sym_size(1)};
    if (experts_ > 0) by_channel.insert(by_channel.begin(), experts_);
    const bool one_each = a_.scale.dim() == 1 && a_.scale.sym_size(0) == count;
    if (!one_each) call_.check_shape(a_.scale, by_channel);
    call_.check_shape(a_.offset, {count});
    for (int64_t i = 0; groups_ && i < count; ++i) {
      groups_->slice(values, i)
          .mul_((experts_ > 0 ? a_.scale[i] : Tensor(a_.scale)).to(values.scalar_type()))
          .add_(a_.offset[i].to(values.scalar_type()));
    }
    return encoded(call_, values, kInt8);
  }

 private:
  const Call& call_;
  const args::Ffn& a_;
  int64_t experts_ = 0;
  std::optional<RowGroups> groups_;  // Absent for meta tensors.
};

}  // namespace

Tensor ffn(const Call& call, const args::Ffn& a) {
  check_least_rank(call, a.x, 2);
  check_mode(call, a);
  const bool integers = a.x.scalar_type() == at::kChar;
  const at::ScalarType dtype = integers ? a.output_dtype.value_or(at::kHalf) : a.x.scalar_type();
  call.check(dtype == at::kHalf || dtype == at::kBFloat16, kOpsType,
             "output_dtype must be float16 or bfloat16, but got ", dtype_name(dtype));
  const Tensor x = a.x.flatten(0, -2);
  const FeedForward layer(call, a, x.sym_size(0));

  const Tensor sums =
      layer.multiply({operand_of(call, {a.x.name, x}),
                      operand_of(call, a.weight1, integers ? a.deq_scale1 : a.antiquant_scale1),
                      a.bias1, a.antiquant_offset1},
                     dtype);
  const Tensor hidden = activated(call, a.activation, sums);
  const Tensor y = layer.multiply(
      {operand_of(call, {"the activations", integers ? layer.quantized(hidden) : hidden}),
       operand_of(call, a.weight2, integers ? a.deq_scale2 : a.antiquant_scale2), a.bias2,
       a.antiquant_offset2},
      dtype);
  c10::SymDimVector sizes(a.x.sym_sizes().begin(), a.x.sym_sizes().end());
  sizes.back() = y.sym_size(1);
  return y.view_symint(sizes);
}

}  // namespace foothill::ops::expert_layers
