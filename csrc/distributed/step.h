// One exchange in terms of tensors: which elements go to each rank, and where each rank's arrive.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "dispatch/dry/values.h"
#include "distributed/communicator.h"
#include "distributed/lent_tensor.h"
#include "runtime/errors.h"
#include "runtime/memory/storage.h"

namespace foothill::distributed {

// The sending or the receiving half.
struct Side {
  struct Piece {
    size_t tensor = 0;
    int64_t begin = 0;
    int64_t count = 0;
  };

  std::vector<at::Tensor> tensors;
  std::vector<Piece> pieces;  // One for each rank.
};

// Describes the sides of one operation, and checks them.
class Layout {
 public:
  Layout(Operation operation, int ranks) : operation_(operation), ranks_(ranks) {}

  Operation operation() const { return operation_; }

  template <class... Parts>
  void check(bool holds, runtime::ErrorCode code, const Parts&... reason) const {
    if (!holds) runtime::fail(name_of(operation_), code, c10::str(reason...));
  }

  int rank(std::string_view name, int64_t value) const {
    check(value >= 0 && value < ranks_, runtime::kDistValue, name,
          " must be a rank of the group, from 0 to ", ranks_ - 1, ", but got ", value);
    return static_cast<int>(value);
  }

  template <class T>
  const T& only(const std::vector<T>& list) const {
    check(list.size() == 1, runtime::kDistParam, "takes one tensor in each process, but got ",
          list.size());
    return list.front();
  }

  void check_pairs(size_t outputs, size_t inputs) const {
    check(outputs == inputs, runtime::kDistParam, "got ", outputs, " outputs for ", inputs,
          " inputs");
  }

  Side nothing() const { return {{}, std::vector<Side::Piece>(ranks_)}; }

  Side all_ranks(const at::Tensor& tensor) const {
    return {{tensor}, std::vector<Side::Piece>(ranks_, {0, 0, tensor.numel()})};
  }

  Side one_rank(int rank, const at::Tensor& tensor) const {
    Side side{{tensor}, nothing().pieces};
    side.pieces[rank].count = tensor.numel();
    return side;
  }

  Side one_each(const std::vector<at::Tensor>& tensors) const {
    check(std::ssize(tensors) == ranks_, runtime::kDistParam,
          "the list needs a tensor for each of the ", ranks_, " ranks, but has ", tensors.size());
    Side side{tensors, {}};
    for (size_t i = 0; i < tensors.size(); ++i) side.pieces.push_back({i, 0, tensors[i].numel()});
    return side;
  }

  Side equal_parts(std::string_view name, const at::Tensor& tensor) const {
    check(tensor.numel() % ranks_ == 0, runtime::kDistValue, "the ", tensor.numel(),
          " elements of ", name, " do not divide among ", ranks_, " ranks");
    return consecutive(tensor, std::vector<int64_t>(ranks_, 1), tensor.numel() / ranks_);
  }

  // Along the first dimension; in equal parts if `rows` is empty.
  Side split(std::string_view name, const at::Tensor& tensor, std::vector<int64_t> rows) const {
    check(tensor.dim() > 0, runtime::kDistValue, name, " must have a dimension to split");
    const int64_t total = tensor.size(0);
    if (rows.empty()) {
      check(total % ranks_ == 0, runtime::kDistValue, "the ", total, " rows of ", name,
            " do not divide among ", ranks_, " ranks");
      rows.assign(ranks_, total / ranks_);
    }
    check(std::ssize(rows) == ranks_ && std::ranges::min(rows) >= 0 &&
              std::ranges::max(rows) <= total && c10::sum_integers(rows) == total,
          runtime::kDistValue, name, "_split_sizes must be ", ranks_, " sizes that add up to ",
          total, ", but got ", at::IntArrayRef(rows));
    return consecutive(tensor, rows, c10::multiply_integers(tensor.sizes().slice(1)));
  }

 private:
  static Side consecutive(const at::Tensor& tensor, at::IntArrayRef rows, int64_t row_size) {
    Side side{{tensor}, {}};
    int64_t begin = 0;
    for (const int64_t count : rows) {
      side.pieces.push_back({0, begin, count * row_size});
      begin += count * row_size;
    }
    return side;
  }

  Operation operation_;
  int ranks_;
};

class Step {
 public:
  Step(const Layout& layout, Side sends, Side receives)
      : intent{layout.operation()}, sends_(std::move(sends)), receives_(std::move(receives)) {
    at::Tensor first;
    for (const Side* side : {&receives_, &sends_}) {
      for (const at::Tensor& tensor : side->tensors) {
        if (!first.defined()) first = tensor;
        check_like(layout, tensor, first);
        if (side != &receives_) continue;
        at::assert_no_internal_overlap(tensor);
        runtime::mark_escaped(tensor);  // The write may come after the call.
      }
    }
    if (first.defined()) intent.dtype = first.scalar_type();
  }

  // These two are empty once the tensors have been borrowed.
  const std::vector<at::Tensor>& reads() const { return sends_.tensors; }
  const std::vector<at::Tensor>& writes() const { return receives_.tensors; }

  // For a step that runs later: takes its tensors from the front of these lists.
  void take_tensors(at::TensorList& reads, at::TensorList& writes) {
    for (auto [side, list] : {std::pair(&sends_, &reads), std::pair(&receives_, &writes)}) {
      std::ranges::copy(list->slice(0, side->tensors.size()), side->tensors.begin());
      *list = list->slice(side->tensors.size());
    }
  }
  void drop_tensors() {
    for (Side* side : {&sends_, &receives_}) std::ranges::fill(side->tensors, at::Tensor());
  }

  // Written tensors come first, because that may move copy-on-write memory.
  void borrow_tensors() {
    for (const at::Tensor& tensor : std::exchange(receives_.tensors, {})) {
      outputs_.emplace_back(tensor, delegate::Access::kWrite);
      if (dispatch::dry::is_dry()) dry_writes_.emplace_back(tensor);
    }
    for (const at::Tensor& tensor : std::exchange(sends_.tensors, {})) {
      inputs_.emplace_back(tensor, delegate::Access::kRead);
      known = known && dispatch::dry::is_known(tensor);
    }
  }

  // Calls exchange(sends, receives) with dense memory, and gives the tensors back. Earlier work may
  // still be writing them until this runs, so nothing is read before.
  template <class Exchange>
  void with_memory(const Exchange& exchange) {
    std::vector<at::Tensor> inputs = dense(inputs_);
    if (factor.defined() && known) {
      for (at::Tensor& input : inputs) input = input * factor;
    }
    const std::vector<at::Tensor> outputs = dense(outputs_);
    exchange(pieces_of(sends_, inputs), pieces_of(receives_, outputs));
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].is_same(outputs_[i].cpu())) outputs_[i].cpu().copy_(outputs[i]);
      outputs_[i].forward_writes();
    }
    for (const auto& write : dry_writes_) write.finish(known);
    for (LentTensor& tensor : inputs_) tensor.give_back();
    for (LentTensor& tensor : outputs_) tensor.give_back();
  }

  Intent intent;
  bool known = true;  // Only a dry run moves tensors that have no values.
  at::Tensor factor;  // If defined, a CPU scalar by which what is sent is multiplied.

 private:
  static void check_like(const Layout& layout, const at::Tensor& tensor, const at::Tensor& first) {
    layout.check(tensor.is_privateuseone(), runtime::kDistType,
                 "tensors must be on an npu, but got one on ", tensor.device());
    layout.check(tensor.layout() == at::kStrided, runtime::kDistType,
                 "tensors must be dense, but got the layout ", tensor.layout());
    layout.check(tensor.device() == first.device(), runtime::kDistParam,
                 "tensors must share a device, but got ", first.device(), " and ", tensor.device());
    layout.check(tensor.dtype() == first.dtype(), runtime::kDistType,
                 "tensors must share a dtype, but got ",
                 c10::getDtypeNames(first.scalar_type()).first, " and ",
                 c10::getDtypeNames(tensor.scalar_type()).first);
    const size_t needed = at::detail::computeStorageNbytes(
        tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
    layout.check(needed <= tensor.storage().nbytes(), runtime::kDistValue, "a tensor of size ",
                 tensor.sizes(), " needs ", needed,
                 " bytes, but its storage has been freed or cut to ", tensor.storage().nbytes());
  }

  static std::vector<at::Tensor> dense(const std::vector<LentTensor>& lent) {
    std::vector<at::Tensor> tensors;
    tensors.reserve(lent.size());
    for (const LentTensor& tensor : lent) {
      tensors.push_back(tensor.cpu().resolve_conj().resolve_neg().contiguous());
    }
    return tensors;
  }

  static PerRank pieces_of(const Side& side, const std::vector<at::Tensor>& tensors) {
    PerRank each(side.pieces.size());
    for (size_t rank = 0; rank < each.size(); ++rank) {
      const auto [index, begin, count] = side.pieces[rank];
      if (count == 0) continue;
      const at::Tensor& tensor = tensors[index];
      each[rank] = Bytes(static_cast<std::byte*>(tensor.mutable_data_ptr()), tensor.nbytes())
                       .subspan(begin * tensor.itemsize(), count * tensor.itemsize());
    }
    return each;
  }

  Side sends_;
  Side receives_;
  std::vector<LentTensor> inputs_;
  std::vector<LentTensor> outputs_;
  std::vector<dispatch::dry::Write> dry_writes_;
};

}  // namespace foothill::distributed
