// Where the tokens of sequences lie, whether they are padded, packed or paged.
//
// Every tensor is first viewed as [items, rows, heads, features]. An item is one sequence if they
// are padded, all of them if they are packed, and one page of a cache.
#pragma once

#include <string_view>
#include <vector>

#include "ops/framework/call.h"
#include "ops/framework/indices.h"

namespace foothill::ops::sparse {

// The layout is BSND, PA_BSND, BNSD or TND. An absent tensor stays so.
Tensor by_token(const Tensor& tensor, std::string_view layout);

// The same for an argument, which must have that layout's rank, a head and a feature.
Tensor by_token(const Call& call, const Argument& tensor, std::string_view layout);

// The sizes of `model`, with these in place of its last two.
c10::SymDimVector with_last(const Tensor& model, c10::SymIntArrayRef last);

// Of two views. Returns how many query heads share each key head.
int64_t check_group(const Call& call, const Tensor& query, const Tensor& key);

// An argument with a number for each sequence.
struct Lengths {
  Lengths(const Call& call, const Argument& tensor);
  explicit Lengths(const Named<at::IntArrayRef>& list) : name(list.name), values(list.vec()) {}
  explicit Lengths(const Named<c10::SymIntArrayRef>& list);
  Lengths(std::string_view name, Indices values) : name(name), values(std::move(values)) {}

  // If they are running totals, the lengths themselves.
  Lengths differences(const Call& call) const;

  std::string_view name;
  Indices values;  // Empty if it is absent.
};

// The card's custom: running totals in layout TND, and plain lengths in the others.
Lengths plain_lengths(const Call& call, const Lengths& lengths, std::string_view layout);

class Tokens {
 public:
  // Checks the lengths, and the pages that they reach, against `view`. Without lengths, padded
  // sequences are full. `table` is for layout PA_BSND.
  Tokens(const Call& call, const Tensor& view, std::string_view layout, const Lengths& lengths,
         const Tensor& table = {});

  int64_t count() const { return std::ssize(spans_); }
  int64_t length(int64_t sequence) const { return spans_[sequence].length; }
  int64_t longest() const;
  void check_count(const Call& call, const Tokens& keys) const;

  // [count, heads, features], as a view. Not of a paged cache.
  Tensor rows(const Tensor& view, int64_t sequence, int64_t first, int64_t count) const;

  // [length, heads, features]: a view, or of a paged cache a copy of that sequence alone.
  Tensor all(const Tensor& view, int64_t sequence) const;

  // [positions, heads, features], as a copy.
  Tensor gather(const Tensor& view, int64_t sequence, const Indices& positions) const;

  // Adds [positions, features] to one head of contiguous float32 sums.
  void add_to(const Tensor& sums, int64_t sequence, const Indices& positions, int64_t head,
              const Tensor& values) const;

 private:
  struct Span {
    int64_t item;
    int64_t first;
    int64_t length;
  };

  void read_pages(const Call& call, const Tensor& view, const Tensor& table);
  std::pair<int64_t, int64_t> item_and_row(int64_t sequence, int64_t position) const;

  std::vector<Span> spans_;
  std::vector<Indices> pages_;  // Of each sequence.
  int64_t page_size_ = 0;
};

// first, first + 1, ..., up to but without `end`.
Indices positions_from(int64_t first, int64_t end);

}  // namespace foothill::ops::sparse
