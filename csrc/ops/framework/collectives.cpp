#include "ops/framework/collectives.h"

#include <numeric>
#include <vector>

#include "distributed/groups.h"
#include "ops/framework/experts/token_rows.h"

namespace foothill::ops {
namespace {

// The caller waits, so the collective may run on its thread.
template <class Options>
Options blocking() {
  Options options;
  options.asyncOp = false;
  return options;
}

Tensor with_rows(const Call& call, const Tensor& model, int64_t rows) {
  c10::DimVector sizes(model.sizes());
  sizes.front() = rows;
  return call.empty(sizes, model.scalar_type());
}

// hccl lacks most of the one-byte dtypes.
Tensor for_transport(const Tensor& tensor) {
  return (tensor.itemsize() == 1 ? tensor.view(at::kChar) : tensor).contiguous();
}

}  // namespace

Ranks::Ranks(const Call& call, std::string_view name)
    : call_(call), group_(distributed::find_group(call.op(), name)) {}

Ranks::Ranks(const Call& call, std::string_view name, std::string_view size_name, int64_t size)
    : Ranks(call, name) {
  call.check(group_->getSize() == size, kOpsValue, size_name, " is ", size, ", but the group '",
             name, "' has ", group_->getSize(), " ranks");
}

// Unlike the group's own barrier, this can be captured.
void Ranks::barrier() const {
  all_to_all(Indices(size()));
}

void Ranks::all_reduce(const Tensor& contiguous) const {
  std::vector<Tensor> tensors{contiguous};
  group_->allreduce(tensors, blocking<c10d::AllreduceOptions>())->wait();
}

Tensor Ranks::reduce_scatter(const Tensor& whole) const {
  Tensor from = whole.contiguous();
  Tensor part = with_rows(call_, whole, whole.size(0) / size());
  group_->_reduce_scatter_base(part, from, blocking<c10d::ReduceScatterOptions>())->wait();
  return part;
}

Tensor Ranks::all_gather(const Tensor& part) const {
  Tensor whole = with_rows(call_, part, part.size(0) * size());
  Tensor from = for_transport(part);
  Tensor to = for_transport(whole);
  group_->_allgather_base(to, from, blocking<c10d::AllgatherOptions>())->wait();
  return whole;
}

Tensor Ranks::all_to_all(const Tensor& rows, Indices sent, Indices received) const {
  Tensor result = with_rows(
      call_, rows, received.empty() ? rows.size(0) : std::reduce(received.begin(), received.end()));
  Tensor from = for_transport(rows);
  Tensor to = for_transport(result);
  group_->alltoall_base(to, from, received, sent, blocking<c10d::AllToAllOptions>())->wait();
  return result;
}

Indices Ranks::all_to_all(const Indices& numbers) const {
  return read_indices(all_to_all(index_tensor(call_, numbers)));
}

}  // namespace foothill::ops
