#include "chips/settings.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <set>
#include <stdexcept>

#include "chips/environment.h"
#include "chips/text.h"

namespace foothill::chips {
namespace {

constexpr int kDefaultDevices = 2;

// An empty setting means the default.
std::string_view setting(const char* name, std::string_view otherwise) {
  const std::string_view value = trim(variable(name));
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

// Zero if `unit` is none of B, BYTES, KB, KIB, KI, K, MB, MIB, MI, M and so on.
double bytes_in(std::string_view unit) {
  if (unit.empty() || unit == "B" || unit == "BYTES") return 1;
  const size_t prefix = std::string_view("KMGTP").find(unit.front());
  if (prefix == std::string_view::npos) return 0;
  unit.remove_prefix(1);
  if (unit == "B") return std::pow(1000, prefix + 1);
  return unit.empty() || unit == "I" || unit == "IB" ? std::pow(1024, prefix + 1) : 0;
}

int64_t parse_memory(const std::string_view text) {
  std::string_view rest = text;
  double amount = 0;
  take_number(rest, amount);
  const double bytes = amount * bytes_in(upper_case(trim(rest)));
  if (std::isnan(bytes) || bytes < 1 || bytes > 0x1p60) {
    reject("the memory (FOOTHILL_MEMORY) must be a size such as 512MiB, 1.5GiB or 2GB", text);
  }
  // No tensor fits in so few bytes, so the number is in some other unit.
  if (rest.empty() && bytes < 512) {
    reject("the memory (FOOTHILL_MEMORY) needs a unit, as in " + std::string(text) + "GiB", text);
  }
  return static_cast<int64_t>(bytes);
}

// "AVX-512 VNNI" becomes "avx512_vnni". Other names stay as they are, to be checked later.
std::string spell_isa(std::string_view text) {
  const std::string wanted = folded(text);
  if (wanted == "AVX512F") return "avx512";
  if (wanted == "SSE4.2" || wanted == "SSE42") return "sse4";
  for (const char* name : {"avx512_vnni", "avx512", "avx2", "sse4", "ssse3", "sse2"}) {
    if (wanted == folded(name)) return name;
  }
  return std::string(text);
}

bool parse_lenient(std::string_view text) {
  const std::string word = upper_case(text);
  if (word == "1" || word == "TRUE" || word == "YES" || word == "Y" || word == "ON") return true;
  if (word == "0" || word == "FALSE" || word == "NO" || word == "N" || word == "OFF") return false;
  reject("FOOTHILL_LENIENT must be 1 or 0", text);
}

}  // namespace

// The list ends at the first item that is not the number of a further device.
int visible_devices() {
  const std::string_view count = setting("FOOTHILL_DEVICES", "");
  const char* list = std::getenv("ASCEND_RT_VISIBLE_DEVICES");
  if (list == nullptr) return count.empty() ? kDefaultDevices : parse_devices(count);
  std::set<int> ids;
  std::string_view rest = trim(list);
  for (int id = 0; take_number(rest, id) && id >= 0; rest.remove_prefix(1)) {
    if (!ids.insert(id).second || !rest.starts_with(',')) break;
  }
  return std::min(static_cast<int>(ids.size()), count.empty() ? kMaxDevices : parse_devices(count));
}

Settings read_settings() {
  const Chip chip = find_chip(setting("FOOTHILL_CHIP", "A2"));
  visible_devices();  // Only to find a malformed count early.
  const std::string_view memory = setting("FOOTHILL_MEMORY", "");
  return {.chip = chip,
          .memory = memory.empty() ? chip.memory : parse_memory(memory),
          .lenient = parse_lenient(setting("FOOTHILL_LENIENT", "0")),
          .isa = spell_isa(setting("FOOTHILL_ISA", ""))};
}

}  // namespace foothill::chips
