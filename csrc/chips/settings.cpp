#include "chips/settings.h"

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <set>
#include <stdexcept>

#include "chips/environment.h"
#include "chips/text.h"

namespace foothill::chips {
namespace {

// An empty setting means the default.
std::string_view setting(const char* name, std::string_view otherwise) {
  const std::string_view value = variable(name);
  return value.empty() ? otherwise : value;
}

// Removes a leading number from `text`, and says whether there was one.
template <class Number>
bool take_number(std::string_view& text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(end - text.data());
  return error == std::errc();
}

[[noreturn]] void reject(const std::string& rule, std::string_view value) {
  throw std::invalid_argument(rule + ", but got '" + std::string(value) + "'");
}

int parse_devices(const std::string_view text) {
  std::string_view rest = text;
  int count = 0;
  if (!take_number(rest, count) || !rest.empty() || count < 1 || count > kMaxDevices) {
    reject(
        "the number of devices (FOOTHILL_DEVICES) must be from 1 to " + std::to_string(kMaxDevices),
        text);
  }
  return count;
}

// Zero if `unit` is none of B, KB, KiB, K, MB, MiB, M and so on.
double bytes_in(std::string_view unit) {
  if (unit.empty() || unit == "B") return 1;
  const size_t prefix = std::string_view("KMGT").find(unit.front());
  if (prefix == std::string_view::npos) return 0;
  unit.remove_prefix(1);
  const double base = unit == "B" ? 1000 : (unit.empty() || unit == "IB" ? 1024 : 0);
  return std::pow(base, prefix + 1);
}

int64_t parse_memory(const std::string_view text) {
  std::string_view rest = text;
  double amount = 0;
  take_number(rest, amount);
  if (rest.starts_with(' ')) rest.remove_prefix(1);
  const double bytes = amount * bytes_in(upper_case(rest));
  if (std::isnan(bytes) || bytes < 1 || bytes > 0x1p60) {
    reject("the memory (FOOTHILL_MEMORY) must be a size such as 512MiB, 1.5GiB or 2GB", text);
  }
  return static_cast<int64_t>(bytes);
}

bool parse_lenient(std::string_view text) {
  const std::string word = upper_case(text);
  if (word == "1" || word == "TRUE" || word == "YES" || word == "ON") return true;
  if (word == "0" || word == "FALSE" || word == "NO" || word == "OFF") return false;
  reject("FOOTHILL_LENIENT must be 1 or 0", text);
}

}  // namespace

// The list ends at the first item that is not the number of a further device.
int visible_devices() {
  const int installed = parse_devices(setting("FOOTHILL_DEVICES", "2"));
  const char* list = std::getenv("ASCEND_RT_VISIBLE_DEVICES");
  if (list == nullptr) return installed;
  std::set<int> ids;
  std::string_view rest = list;
  for (int id = 0; take_number(rest, id) && id >= 0 && id < installed; rest.remove_prefix(1)) {
    if (!ids.insert(id).second || !rest.starts_with(',')) break;
  }
  return static_cast<int>(ids.size());
}

Settings read_settings() {
  const Chip chip = find_chip(setting("FOOTHILL_CHIP", "A2"));
  visible_devices();  // Only to find a malformed count early.
  const std::string_view memory = variable("FOOTHILL_MEMORY");
  return {.chip = chip,
          .memory = memory.empty() ? chip.memory : parse_memory(memory),
          .lenient = parse_lenient(setting("FOOTHILL_LENIENT", "0")),
          .isa = std::string(variable("FOOTHILL_ISA"))};
}

}  // namespace foothill::chips
