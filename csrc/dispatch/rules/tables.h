// Applies the entries of chips/rules/ that have a condition.
#pragma once

#include "chips/operators.h"
#include "chips/rule.h"
#include "dispatch/operator_info.h"

namespace foothill::dispatch {

class TableRules {
 public:
  // The schema must outlive it.
  explicit TableRules(const c10::FunctionSchema& schema);

  bool empty() const { return rules_.empty(); }

  // Stops at a refusal that lenient mode has passed over, since the card would have.
  void check(std::string_view op, ConstValues arguments, chips::Generation generation,
             Verdict& verdict) const;

 private:
  struct Bound {
    const chips::Rule* rule;
    std::vector<int> places;  // Of its operands in the schema.
  };

  const c10::FunctionSchema* schema_;
  std::vector<Bound> rules_;
};

// For an ATen operator. Empty if no table names it.
Rule table_rule(const OperatorInfo& op, const chips::OperatorRules& card);

}  // namespace foothill::dispatch
