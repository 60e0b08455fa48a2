#include "dispatch/inner_steps.h"

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <unordered_set>
#include <vector>

#include "delegate/values.h"

namespace foothill::dispatch {
namespace {

using torch::autograd::Node;
using torch::autograd::variable_list;
using torch::dynamo::autograd::CompiledNodeArgs;

// Only compared, since an exception can leave it behind.
thread_local const Node* running_inner_node = nullptr;

// A node runs its tensors' hooks first and these two next to its formula, so the program's hooks
// stay outside.
struct EnterInnerNode final : torch::autograd::FunctionPreHook {
  variable_list operator()(const variable_list& gradients) override {
    running_inner_node = torch::autograd::get_current_node().get();
    return gradients;
  }
  void compiled_args(CompiledNodeArgs& /*args*/) const override {}
};

struct LeaveInnerNode final : torch::autograd::FunctionPostHook {
  variable_list operator()(const variable_list& outputs, const variable_list& /*inputs*/) override {
    running_inner_node = nullptr;
    return outputs;
  }
  void compiled_args(CompiledNodeArgs& /*args*/) const override {}
};

}  // namespace

// Each thread numbers its nodes in order, so the new ones are those in a range.
Values record_as_inner_steps(c10::function_ref<Values()> kernel) {
  const uint64_t first = at::sequence_number::peek();
  const Values results = kernel();
  const uint64_t end = at::sequence_number::peek();
  if (first == end) return results;

  const uint64_t thread = at::RecordFunction::currentThreadId();
  std::vector<Node*> pending;
  for (const c10::IValue& result : results) {
    delegate::for_each_tensor(
        result, [&](const at::Tensor& tensor) { pending.push_back(tensor.grad_fn().get()); });
  }
  for (std::unordered_set<Node*> seen; !pending.empty();) {
    Node* node = pending.back();
    pending.pop_back();
    if (node == nullptr || node->thread_id() != thread || node->sequence_nr() < first ||
        node->sequence_nr() >= end || !seen.insert(node).second) {
      continue;
    }
    node->add_pre_hook(std::make_unique<EnterInnerNode>());
    node->add_post_hook(std::make_unique<LeaveInnerNode>());
    for (const auto& edge : node->next_edges()) pending.push_back(edge.function.get());
  }
  return results;
}

bool is_inner_step() {
  return running_inner_node != nullptr &&
         running_inner_node == torch::autograd::get_current_node().get() && is_autograds_step();
}

// The second forward has gradients on, in a graph that is not kept.
bool is_autograds_step() {
  return torch::autograd::get_current_graph_task_id() != -1 &&
         (!c10::GradMode::is_enabled() || torch::autograd::get_current_graph_task_keep_graph());
}

}  // namespace foothill::dispatch
