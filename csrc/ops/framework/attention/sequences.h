// The lengths of sequences, which the operators take as lists of int or of SymInt.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/attention/attention.h"
#include "ops/framework/attention/layout.h"

namespace foothill::ops::attention {

// From running totals, which have no leading 0.
template <class List>
std::vector<int64_t> lengths_from_totals(const Call& call, const Named<List>& totals,
                                         const c10::SymInt& tokens) {
  std::vector<int64_t> lengths;
  lengths.reserve(totals.size());
  int64_t previous = 0;
  for (const auto& item : totals) {
    const int64_t total = concrete(item);
    call.check(total >= previous, kOpsValue, totals.name,
               " must hold running totals, which never fall, but ", total, " follows ", previous);
    lengths.push_back(total - previous);
    previous = total;
  }
  call.check(previous <= tokens.maybe_as_int().value_or(previous), kOpsValue, totals.name,
             " must end within the ", tokens, " tokens of its tensor, but ends at ", previous);
  return lengths;
}

// All that can be said of lengths that belong to no sequence, or that the call's mode does not use.
template <class List>
void check_not_negative(const Call& call, const Named<List>& lengths) {
  for (const auto& length : lengths) {
    call.check(length >= 0, kOpsValue, lengths.name, " must not be negative, but has ", length);
  }
}

// The most queries and the most keys of any sequence.
inline kernels::Sequence longest(const std::vector<kernels::Sequence>& sequences) {
  kernels::Sequence most;
  for (const kernels::Sequence& sequence : sequences) {
    most.queries = std::max(most.queries, sequence.queries);
    most.keys = std::max(most.keys, sequence.keys);
  }
  return most;
}

}  // namespace foothill::ops::attention
