#include "kernels/common/paths.h"

#include <mutex>
#include <utility>

namespace foothill::kernels {
namespace {

std::mutex log_mutex;
PathLog path_log;

}  // namespace

PathOverride detail::path_override;

void detail::log_path(std::string_view name, bool taken) {
  const std::scoped_lock lock(log_mutex);
  (taken ? path_log.taken : path_log.runnable).emplace(name);
}

PathLog override_paths(PathOverride next) {
  detail::path_override = std::move(next);
  return std::exchange(path_log, {});
}

}  // namespace foothill::kernels
