#pragma once

#include <algorithm>
#include <cctype>
#include <string>
#include <string_view>

namespace foothill::chips {

inline std::string upper_case(std::string_view text) {
  std::string result(text);
  std::ranges::transform(result, result.begin(), [](unsigned char c) { return std::toupper(c); });
  return result;
}

inline std::string_view trim(std::string_view text, std::string_view unwanted = " \t\r\n") {
  text.remove_prefix(std::min(text.find_first_not_of(unwanted), text.size()));
  return text.substr(0, text.find_last_not_of(unwanted) + 1);
}

// What is left of a name whichever way it is typed: "Ascend 910b-3" gives "ASCEND910B3".
inline std::string folded(std::string_view name) {
  std::string result = upper_case(name);
  std::erase_if(result,
                [](unsigned char c) { return std::isspace(c) != 0 || c == '-' || c == '_'; });
  return result;
}

}  // namespace foothill::chips
