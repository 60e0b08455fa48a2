#include "distributed/agreement.h"

#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace foothill::distributed {
namespace {

std::string count_of(const Intent& intent) {
  return c10::str(intent.elements, intent.elements == 1 ? " element" : " elements");
}

std::string dtype_of(const Intent& intent) {
  return std::string(c10::getDtypeNames(intent.dtype).first);
}

// "ranks 0 and 2: float32; rank 1: float16", or nothing if all have the same.
std::string differences(const Link& link, std::span<const Declaration> declarations,
                        const std::function<std::string(const Intent&)>& describe) {
  std::vector<std::pair<std::string, std::vector<int>>> camps;
  for (int rank = 0; rank < link.size(); ++rank) {
    std::string value = describe(declarations[rank].intent);
    const auto camp = std::ranges::find(camps, value, &decltype(camps)::value_type::first);
    if (camp == camps.end()) {
      camps.emplace_back(std::move(value), std::vector{rank});
    } else {
      camp->second.push_back(rank);
    }
  }
  if (camps.size() == 1) return "";
  std::string text;
  for (const auto& [value, ranks] : camps) {
    text += c10::str(text.empty() ? "" : "; ", link.name(ranks), ": ", value);
  }
  return text;
}

void report_first_difference(const Link& link, std::string_view op,
                             std::span<const Declaration> declarations) {
  const auto compare = [&](std::string_view what, runtime::ErrorCode code,
                           const std::function<std::string(const Intent&)>& describe) {
    const std::string found = differences(link, declarations, describe);
    if (!found.empty())
      fail_group(op, code, c10::str("ranks disagree on ", what, " (", found, ")"));
  };
  compare("the collective", runtime::kDistParam,
          [](const Intent& intent) { return std::string(name_of(intent.operation)); });
  compare("the dtype", runtime::kDistType, dtype_of);
  compare("the size", runtime::kDistValue, count_of);
  compare("the reduction", runtime::kDistParam,
          [](const Intent& intent) { return std::string(name_of(intent.reduction)); });
  compare("the root", runtime::kDistParam,
          [&](const Intent& intent) { return "root is " + link.name({intent.root}); });
  compare("the number of tensors", runtime::kDistParam,
          [](const Intent& intent) { return intent.last ? "fewer" : "more"; });
}

}  // namespace

std::string_view name_of(Operation operation) {
  constexpr std::array<std::string_view, 11> kNames{
      "barrier", "broadcast",      "all_reduce", "reduce", "all_gather", "gather",
      "scatter", "reduce_scatter", "all_to_all", "send",   "recv"};
  return kNames.at(static_cast<size_t>(operation));
}

void check_agreement(const Link& link, std::span<const Declaration> declarations) {
  const Intent& own = declarations[link.rank()].intent;
  const std::string_view op = name_of(own.operation);
  if (std::ranges::count(declarations, own, &Declaration::intent) != link.size()) {
    report_first_difference(link, op, declarations);
  }
  for (int from = 0; from < link.size(); ++from) {
    for (int to = 0; to < link.size(); ++to) {
      const int64_t sent = declarations[from].sends[to];
      const int64_t expected = declarations[to].expects[from];
      if (sent == expected) continue;
      fail_group(op, runtime::kDistValue,
                 c10::str("ranks disagree on the size (", link.name({from}), " has ", sent,
                          " elements for ", link.name({to}), ", which expects ", expected, ")"));
    }
  }
}

void check_match(const Link& link, Operation own, int sender, const Intent& sent, int receiver,
                 const Intent& expected) {
  const bool same_dtype = sent.dtype == expected.dtype;
  if (same_dtype && sent.elements == expected.elements) return;
  fail_group(
      name_of(own), same_dtype ? runtime::kDistValue : runtime::kDistType,
      c10::str("ranks disagree on the ", same_dtype ? "size" : "dtype", " (", link.name({sender}),
               " sends ", count_of(sent), " of ", dtype_of(sent), ", but ", link.name({receiver}),
               " expects ", count_of(expected), " of ", dtype_of(expected), ")"));
}

}  // namespace foothill::distributed
