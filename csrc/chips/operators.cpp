#include "chips/operators.h"

#include <algorithm>
#include <string>
#include <unordered_map>

namespace foothill::chips {
namespace {

// clang-format off
// No source sorts operators in this way: these follow from what each one does.
constexpr std::string_view kMoving =
    "_foreach_zero _index_put_impl _stack cat channel_shuffle constant_pad_nd equal fill flip "
    "gather index index_copy index_fill index_select is_set_to masked_fill masked_scatter "
    "masked_select narrow_copy pixel_shuffle pixel_unshuffle put reflection_pad1d reflection_pad2d "
    "reflection_pad3d repeat repeat_interleave replication_pad1d replication_pad2d "
    "replication_pad3d roll scatter take tril triu where zero";

constexpr std::string_view kSelecting =
    "_aminmax _amp_foreach_non_finite_check_and_unscale _cummax_helper _cummin_helper _foreach_neg "
    "_unique _unique2 abs adaptive_max_pool2d adaptive_max_pool3d amax amin aminmax clamp "
    "clamp_max clamp_min hardtanh kthvalue max max_pool2d_with_indices max_pool3d_with_indices "
    "maximum median min minimum nan_to_num nanmedian neg relu sort threshold topk "
    "unique_consecutive unique_dim";

constexpr std::string_view kMultiplying = "_convolution addbmm addmm baddbmm bmm convolution mm";
// clang-format on

// Keyed by stem, or by "name.overload" for the exceptions in card_kernels().
using Table = std::unordered_map<std::string_view, OperatorRules>;

Table make_table() {
  Table table;
  for (const auto& [kernels, operators] : card_kernels()) {
    for (const auto name : words_of(operators)) table[name].kernels = kernels;
  }
  for (const auto& [documented, operators] : documented_dtypes()) {
    for (const auto name : words_of(operators)) table[name].documented = documented;
  }
  for (const auto name : words_of(kMoving)) table[name].work = Work::kMoves;
  for (const auto name : words_of(kSelecting)) table[name].work = Work::kSelects;
  for (const auto name : words_of(kMultiplying)) table[name].work = Work::kMultiplies;
  return table;
}

std::string_view without_namespace(std::string_view name) {
  return name.substr(name.rfind(':') + 1);  // npos + 1 is 0.
}

}  // namespace

OperatorRules rules_for(std::string_view name, std::string_view overload) {
  static const auto* const table = new Table(make_table());
  const auto found = table->find(stem_of(name));
  if (found == table->end()) return {};
  OperatorRules rules = found->second;
  const auto exception =
      table->find(std::string(without_namespace(name)).append(".").append(overload));
  if (exception != table->end()) rules.kernels = exception->second.kernels;
  return rules;
}

std::string stem_of(std::string_view name) {
  std::string stem(without_namespace(name));
  if (stem.ends_with("__")) {
    if (stem.starts_with("__i")) stem.erase(2, 1);
  } else if (stem.ends_with('_')) {
    stem.pop_back();
  }
  return stem;
}

std::vector<std::string_view> words_of(std::string_view list) {
  std::vector<std::string_view> words;
  while (!list.empty()) {
    words.push_back(list.substr(0, list.find(' ')));
    list.remove_prefix(std::min(list.size(), words.back().size() + 1));
  }
  return words;
}

bool lists(std::string_view list, std::string_view word) {
  for (size_t at = list.find(word); at != std::string_view::npos; at = list.find(word, at + 1)) {
    const size_t end = at + word.size();
    if ((at == 0 || list[at - 1] == ' ') && (end == list.size() || list[end] == ' ')) return true;
  }
  return false;
}

}  // namespace foothill::chips
