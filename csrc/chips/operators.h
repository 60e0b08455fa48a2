// What the card does with each operator.
//
// Tables name operators in lists of words, by their stem: no namespace, overload or in-place mark.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "chips/chip.h"
#include "chips/dtypes.h"

namespace foothill::chips {

// The generations of kernel that an operator has on the card.
struct CardKernels {
  bool aclop = false;
  bool aclnn = false;

  bool any() const { return aclop || aclnn; }
};

struct KernelList {
  CardKernels kernels;
  std::string_view operators;
};

struct DocumentedDtypes {
  Dtypes dtypes;
  std::string_view operators;
};

enum class Work {
  kMoves,    // Copies or rearranges, so it works on a dtype that the chip can only store.
  kSelects,  // Compares or picks, so it cannot overflow.
  kComputes,
  kMultiplies,  // Runs on the matrix unit.
};

struct OperatorRules {
  CardKernels kernels;
  Work work = Work::kComputes;
  Dtypes documented = 0;  // None if the manual is silent.
};

// For an ATen operator, such as ("aten::add_", "Tensor").
OperatorRules rules_for(std::string_view name, std::string_view overload);

// "add" for "aten::add_", and "__or__" for "aten::__ior__".
std::string stem_of(std::string_view name);

std::vector<std::string_view> words_of(std::string_view list);

bool lists(std::string_view list, std::string_view word);

std::span<const KernelList> card_kernels();
std::span<const DocumentedDtypes> documented_dtypes();

}  // namespace foothill::chips
