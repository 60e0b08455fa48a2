#include "runtime/report/site.h"

#include <mutex>
#include <set>
#include <string>

#include "runtime/fork.h"

namespace foothill::runtime {
namespace {

ForkSafeMutex names_mutex;

}  // namespace

std::atomic<Site (*)()> site_finder = nullptr;

const char* lasting_name(std::string_view name) {
  static auto* const names = new std::set<std::string, std::less<>>;
  const std::scoped_lock lock(names_mutex);
  const auto found = names->find(name);
  return (found != names->end() ? found : names->emplace(name).first)->c_str();
}

}  // namespace foothill::runtime
