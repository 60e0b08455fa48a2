// What happens when a call meets one of the card's rules.
#pragma once

#include <string>
#include <string_view>

#include "chips/rule.h"

namespace foothill::runtime {

// Does nothing on a chip that lacks the rule. Otherwise it refuses or records a finding, as the
// rule says; `got` completes "but got ...". Returns whether lenient mode has passed over a refusal.
bool apply_rule(std::string_view op, const chips::Rule& rule, const std::string& got = "");

}  // namespace foothill::runtime
