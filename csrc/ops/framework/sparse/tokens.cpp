#include "ops/framework/sparse/tokens.h"

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstring>
#include <numeric>

namespace foothill::ops::sparse {

Tensor by_token(const Tensor& tensor, std::string_view layout) {
  if (!tensor.defined()) return tensor;
  return layout == "TND" ? tensor.unsqueeze(0) : layout == "BNSD" ? tensor.transpose(1, 2) : tensor;
}

Tensor by_token(const Call& call, const Argument& tensor, std::string_view layout) {
  const int64_t rank = layout == "TND" ? 3 : 4;
  call.check(tensor.dim() == rank, kOpsParam, tensor.name, " must have ", rank,
             " dimensions in layout ", layout, ", but got shape ", tensor.sym_sizes());
  Tensor view = by_token(tensor, layout);
  call.check(view.sym_size(2) > 0 && view.sym_size(3) > 0, kOpsParam, tensor.name,
             " must have at least one head and one feature, but got shape ", tensor.sym_sizes());
  return view;
}

c10::SymDimVector with_last(const Tensor& model, c10::SymIntArrayRef last) {
  c10::SymDimVector sizes(model.sym_sizes().begin(), model.sym_sizes().end() - 2);
  sizes.append(last.begin(), last.end());
  return sizes;
}

int64_t check_group(const Call& call, const Tensor& query, const Tensor& key) {
  call.check(query.sym_size(2) % key.sym_size(2) == 0, kOpsParam, "the heads of query (",
             query.sym_size(2), ") must be a multiple of those of key (", key.sym_size(2), ")");
  call.check(query.sym_size(3) == key.sym_size(3), kOpsParam,
             "query and key must have one head size, but got ", query.sym_size(3), " and ",
             key.sym_size(3));
  return (query.sym_size(2) / key.sym_size(2)).guard_int(__FILE__, __LINE__);
}

Lengths::Lengths(const Call& call, const Argument& tensor) : name(tensor.name) {
  if (!tensor.defined()) return;
  call.check(tensor.dim() == 1 && tensor.numel() > 0, kOpsParam, name,
             " must have shape [batch], but got ", tensor.sizes());
  values = read_indices(tensor);
}

Lengths::Lengths(const Named<c10::SymIntArrayRef>& list) : name(list.name) {
  for (const c10::SymInt& value : list) values.push_back(value.guard_int(__FILE__, __LINE__));
}

Lengths Lengths::differences(const Call& call) const {
  Indices lengths;
  int64_t previous = 0;
  for (const int64_t total : values) {
    call.check(total >= previous, kOpsValue, name,
               " must hold running totals, which never fall, but ", total, " follows ", previous);
    lengths.push_back(total - previous);
    previous = total;
  }
  return {name, std::move(lengths)};
}

Lengths plain_lengths(const Call& call, const Lengths& lengths, std::string_view layout) {
  return layout == "TND" ? lengths.differences(call) : lengths;
}

Tokens::Tokens(const Call& call, const Tensor& view, std::string_view layout,
               const Lengths& lengths, const Tensor& table) {
  const bool packed = layout == "TND";
  const bool paged = layout == "PA_BSND";
  call.check(paged == table.defined(), kOpsParam,
             "block_table must be given with a paged cache, and only then");
  call.check(!lengths.values.empty() || !(packed || paged), kOpsParam, lengths.name,
             " must be specified in layout ", layout);
  const Indices values =
      lengths.values.empty() ? Indices(view.size(0), view.size(1)) : lengths.values;
  call.check(packed || paged || std::ssize(values) == view.size(0), kOpsParam, lengths.name,
             " must have ", view.size(0), " values, but has ", values.size());
  if (paged) {
    call.check(table.dim() == 2 && table.size(0) >= std::ssize(values), kOpsParam,
               "block_table must have shape [", values.size(), ", pages], but got ", table.sizes());
  }
  int64_t room = paged ? table.size(1) * view.size(1) : view.size(1);
  for (const int64_t length : values) {
    call.check(length >= 0 && length <= room, kOpsValue, "by ", lengths.name, ", sequence ",
               count(), " has ", length, " tokens, but there is room for 0 to ", room);
    spans_.push_back(packed ? Span{0, view.size(1) - room, length} : Span{count(), 0, length});
    if (packed) room -= length;
  }
  if (paged) read_pages(call, view, table);
}

void Tokens::read_pages(const Call& call, const Tensor& view, const Tensor& table) {
  page_size_ = view.size(1);
  for (int64_t sequence = 0; sequence < count(); ++sequence) {
    const int64_t used = length(sequence) == 0 ? 0 : (length(sequence) - 1) / page_size_ + 1;
    pages_.push_back(read_indices(table[sequence].narrow(0, 0, used)));
    for (const int64_t page : pages_.back()) {
      call.check(page >= 0 && page < view.size(0), kOpsValue,
                 "block_table must name pages from 0 to ", view.size(0) - 1, ", but has ", page,
                 " for sequence ", sequence);
    }
  }
}

int64_t Tokens::longest() const {
  int64_t most = 0;
  for (const Span& span : spans_) most = std::max(most, span.length);
  return most;
}

void Tokens::check_count(const Call& call, const Tokens& keys) const {
  call.check(count() == keys.count(), kOpsParam, "there are ", count(),
             " sequences of queries, but ", keys.count(), " of keys");
}

std::pair<int64_t, int64_t> Tokens::item_and_row(int64_t sequence, int64_t position) const {
  if (pages_.empty()) return {spans_[sequence].item, spans_[sequence].first + position};
  return {pages_[sequence][position / page_size_], position % page_size_};
}

Tensor Tokens::rows(const Tensor& view, int64_t sequence, int64_t first, int64_t count) const {
  TORCH_INTERNAL_ASSERT(pages_.empty());
  return view[spans_[sequence].item].narrow(0, spans_[sequence].first + first, count);
}

Tensor Tokens::all(const Tensor& view, int64_t sequence) const {
  return pages_.empty() ? rows(view, sequence, 0, length(sequence))
                        : gather(view, sequence, positions_from(0, length(sequence)));
}

Tensor Tokens::gather(const Tensor& view, int64_t sequence, const Indices& positions) const {
  const int64_t heads = view.size(2);
  const int64_t features = view.size(3);
  Tensor result = at::empty({std::ssize(positions), heads, features}, view.options());
  const at::IntArrayRef strides = view.strides();
  const int64_t width = view.element_size();
  const int64_t run = strides[3] == 1 ? features : 1;
  const auto* from = static_cast<const char*>(view.const_data_ptr());
  auto* to = static_cast<char*>(result.mutable_data_ptr());
  const int64_t grain = std::max<int64_t>(1, at::internal::GRAIN_SIZE / (heads * features));
  at::parallel_for(0, std::ssize(positions), grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto [item, row] = item_and_row(sequence, positions[i]);
      for (int64_t head = 0; head < heads; ++head) {
        const int64_t first = item * strides[0] + row * strides[1] + head * strides[2];
        for (int64_t j = 0; j < features; j += run) {
          std::memcpy(to + ((i * heads + head) * features + j) * width,
                      from + (first + j * strides[3]) * width, run * width);
        }
      }
    }
  });
  return result;
}

void Tokens::add_to(const Tensor& sums, int64_t sequence, const Indices& positions, int64_t head,
                    const Tensor& values) const {
  const Tensor places = at::empty({std::ssize(positions)}, sums.options().dtype(at::kLong));
  auto* place = places.mutable_data_ptr<int64_t>();
  const at::IntArrayRef sizes = sums.sizes();
  for (const int64_t position : positions) {
    const auto [item, row] = item_and_row(sequence, position);
    *place++ = (item * sizes[1] + row) * sizes[2] + head;
  }
  sums.flatten(0, 2).index_add_(0, places, values);
}

Indices positions_from(int64_t first, int64_t end) {
  Indices positions(end - first);
  std::iota(positions.begin(), positions.end(), first);
  return positions;
}

}  // namespace foothill::ops::sparse
