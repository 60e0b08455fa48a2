// Each collective of torch.distributed, as the steps that make it up.
#pragma once

#include <utility>
#include <vector>

#include "distributed/group_base.h"

namespace foothill::distributed {

using TensorLists = std::vector<Tensors>;

inline Step reducing(const Layout& layout, Side sends, Side receives, const c10d::ReduceOp& op) {
  Step step(layout, std::move(sends), std::move(receives));
  const std::string_view name = name_of(layout.operation());
  const at::ScalarType dtype = step.intent.dtype;
  const std::string_view dtype_name = c10::getDtypeNames(dtype).first;
  CardRules(layout.operation()).reduction(op, dtype);
  if (op.op_ == c10d::ReduceOp::PREMUL_SUM) {
    const auto* by = dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
    layout.check(by != nullptr, runtime::kDistParam, "PREMUL_SUM needs a factor");
    layout.check(at::isFloatingType(dtype), runtime::kDistType, "cannot apply PREMUL_SUM to ",
                 dtype_name);
    const bool is_tensor = by->tensor_factor.defined();
    step.factor = at::scalar_tensor(
        is_tensor ? by->tensor_factor.item<double>() : by->double_factor, at::kDouble);
    step.intent.reduction = Reduction::kSum;
  } else {
    layout.check(op.op_ <= c10d::ReduceOp::BXOR, runtime::kDistParam, "unknown reduction");
    step.intent.reduction = static_cast<Reduction>(op.op_);
  }
  layout.check(can_reduce(step.intent.reduction, dtype), runtime::kDistType, "cannot apply ",
               name_of(step.intent.reduction), " to ", dtype_name);
  if (dtype == at::kBFloat16) runtime::require(name, chips::kBFloat16, runtime::kDistHccl);
  return step;
}

class Collectives : public GroupBase {
  using enum Operation;

 public:
  using GroupBase::GroupBase;

  Handle barrier(const c10d::BarrierOptions& options) override {
    const Layout layout(kBarrier, size_);
    return collective({Step(layout, layout.nothing(), layout.nothing())}, {}, options);
  }

  Handle broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    const Layout layout(kBroadcast, size_);
    const at::Tensor& tensor = layout.only(tensors);
    const int root = layout.rank("src", options.rootRank);
    CardRules(kBroadcast).in_place(tensor);
    Side sends = rank_ == root ? layout.all_ranks(tensor) : layout.nothing();
    sends.pieces[rank_] = {};
    Side receives = rank_ == root ? layout.nothing() : layout.one_rank(root, tensor);
    return collective({whole({layout, std::move(sends), std::move(receives)}, tensor, root)},
                      tensors, options);
  }

  Handle allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    CardRules(kAllReduce).in_place(Layout(kAllReduce, size_).only(tensors));
    return all_reduce_each(tensors, options);
  }

  Handle allreduce_coalesced(Tensors& tensors,
                             const c10d::AllreduceCoalescedOptions& options) override {
    CardRules(kAllReduce).coalesced(tensors);
    return all_reduce_each(tensors, options);
  }

  Handle reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    const Layout layout(kReduce, size_);
    const at::Tensor& tensor = layout.only(tensors);
    const int root = layout.rank("dst", options.rootRank);
    CardRules(kReduce).in_place(tensor);
    Step step =
        reducing(layout, layout.one_rank(root, tensor),
                 rank_ == root ? layout.all_ranks(tensor) : layout.nothing(), options.reduceOp);
    return collective({whole(std::move(step), tensor, root)}, tensors, options);
  }

  Handle allgather(TensorLists& outputs, Tensors& inputs,
                   const c10d::AllgatherOptions& options) override {
    const Layout layout(kAllGather, size_);
    const Tensors& list = layout.only(outputs);
    CardRules(kAllGather).dense(list);
    CardRules(kAllGather).contiguous(inputs);
    return collective({Step(layout, layout.all_ranks(layout.only(inputs)), layout.one_each(list))},
                      list, options);
  }

  // outputs[rank][i] receives that rank's inputs[i].
  Handle allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                             const c10d::AllgatherOptions& options) override {
    const Layout layout(kAllGather, size_);
    TensorLists by_input(inputs.size());
    Tensors results;
    for (const Tensors& from_rank : outputs) {
      layout.check_pairs(from_rank.size(), inputs.size());
      for (size_t i = 0; i < inputs.size(); ++i) by_input[i].push_back(from_rank[i]);
      results.insert(results.end(), from_rank.begin(), from_rank.end());
    }
    std::vector<Step> steps;
    steps.reserve(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      steps.emplace_back(layout, layout.all_ranks(inputs[i]), layout.one_each(by_input[i]));
    }
    return collective(std::move(steps), std::move(results), options);
  }

  Handle _allgather_base(at::Tensor& output, at::Tensor& input,
                         const c10d::AllgatherOptions& options) override {
    CardRules(kAllGather).contiguous({input, output});
    return all_gather_each({output}, {input}, options);
  }

  Handle allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::AllgatherOptions& options) override {
    CardRules(kAllGather).assumed_contiguous(outputs);
    CardRules(kAllGather).assumed_contiguous(inputs);
    return all_gather_each(outputs, inputs, options);
  }

  Handle gather(TensorLists& outputs, Tensors& inputs,
                const c10d::GatherOptions& options) override {
    const Layout layout(kGather, size_);
    const int root = layout.rank("dst", options.rootRank);
    const Side receives = rank_ == root ? layout.one_each(layout.only(outputs)) : layout.nothing();
    CardRules(kGather).dense(receives.tensors);
    CardRules(kGather).contiguous(inputs);
    Step step(layout, layout.one_rank(root, layout.only(inputs)), receives);
    step.intent.root = root;
    return collective({std::move(step)}, receives.tensors, options);
  }

  Handle scatter(Tensors& outputs, TensorLists& inputs,
                 const c10d::ScatterOptions& options) override {
    const Layout layout(kScatter, size_);
    const int root = layout.rank("src", options.rootRank);
    CardRules(kScatter).contiguous(outputs);
    if (rank_ == root) CardRules(kScatter).scattered(layout.only(inputs), layout.only(outputs));
    Step step(layout, rank_ == root ? layout.one_each(layout.only(inputs)) : layout.nothing(),
              layout.one_rank(root, layout.only(outputs)));
    step.intent.root = root;
    return collective({std::move(step)}, outputs, options);
  }

  Handle reduce_scatter(Tensors& outputs, TensorLists& inputs,
                        const c10d::ReduceScatterOptions& options) override {
    const Layout layout(kReduceScatter, size_);
    CardRules(kReduceScatter).contiguous(outputs);
    CardRules(kReduceScatter).dense(layout.only(inputs));
    return collective({reducing(layout, layout.one_each(layout.only(inputs)),
                                layout.all_ranks(layout.only(outputs)), options.reduceOp)},
                      outputs, options);
  }

  Handle _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                              const c10d::ReduceScatterOptions& options) override {
    CardRules(kReduceScatter).contiguous(input);
    CardRules(kReduceScatter).assumed_contiguous(output);
    return reduce_scatter_each({output}, {input}, options);
  }

  Handle reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::ReduceScatterOptions& options) override {
    for (const Tensors* tensors : {&outputs, &inputs}) {
      CardRules(kReduceScatter).coalesced(*tensors);
      CardRules(kReduceScatter).assumed_contiguous(*tensors);
    }
    return reduce_scatter_each(outputs, inputs, options);
  }

  Handle alltoall(Tensors& outputs, Tensors& inputs,
                  const c10d::AllToAllOptions& options) override {
    const Layout layout(kAllToAll, size_);
    CardRules(kAllToAll).contiguous(outputs);
    CardRules(kAllToAll).contiguous(inputs);
    return collective({Step(layout, layout.one_each(inputs), layout.one_each(outputs))}, outputs,
                      options);
  }

  Handle alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_rows,
                       std::vector<int64_t>& input_rows,
                       const c10d::AllToAllOptions& options) override {
    const Layout layout(kAllToAll, size_);
    CardRules(kAllToAll).contiguous({output, input});
    return collective({Step(layout, layout.split("input", input, input_rows),
                            layout.split("output", output, output_rows))},
                      {output}, options);
  }

 private:
  Handle all_reduce_each(const Tensors& tensors, const c10d::AllreduceOptions& options) {
    const Layout layout(kAllReduce, size_);
    std::vector<Step> steps;
    for (const at::Tensor& tensor : tensors) {
      const Side all = layout.all_ranks(tensor);
      steps.push_back(whole(reducing(layout, all, all, options.reduceOp), tensor));
    }
    return collective(std::move(steps), tensors, options);
  }

  Handle all_gather_each(const Tensors& outputs, const Tensors& inputs,
                         const c10d::AllgatherOptions& options) {
    const Layout layout(kAllGather, size_);
    layout.check_pairs(outputs.size(), inputs.size());
    std::vector<Step> steps;
    steps.reserve(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      steps.emplace_back(layout, layout.all_ranks(inputs[i]),
                         layout.equal_parts("output", outputs[i]));
    }
    return collective(std::move(steps), outputs, options);
  }

  Handle reduce_scatter_each(const Tensors& outputs, const Tensors& inputs,
                             const c10d::ReduceScatterOptions& options) {
    CardRules(kReduceScatter).reduction_from_input(options.reduceOp);
    const Layout layout(kReduceScatter, size_);
    layout.check_pairs(outputs.size(), inputs.size());
    std::vector<Step> steps;
    steps.reserve(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      steps.push_back(reducing(layout, layout.equal_parts("input", inputs[i]),
                               layout.all_ranks(outputs[i]), options.reduceOp));
    }
    return collective(std::move(steps), outputs, options);
  }
};

}  // namespace foothill::distributed
