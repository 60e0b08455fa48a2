// The choice among a kernel family's algorithms, or *paths*, and its override for tests and
// benchmarks. A family's select() lists its paths, the most specialised first:
//
//   return choose_path<Path>({
//       {Path::kWinograd, "qconv.winograd", is_3x3(shape), shape.channels >= 32},
//       {Path::kIm2col, "qconv.im2col"},
//   });
#pragma once

#include <initializer_list>
#include <set>
#include <string>
#include <string_view>

namespace foothill::kernels {

template <class Path>
struct Candidate {
  Path path;
  std::string_view name;
  bool can_run = true;    // It would give the right result.
  bool preferred = true;  // It is expected to be faster than those after it.
};

// Holds for the whole process. An empty name overrides nothing.
struct PathOverride {
  std::string forced = {};    // Taken wherever it can run.
  std::string disabled = {};  // Not taken, unless no later path can run.
  bool logs = false;
};

struct PathLog {
  std::set<std::string> runnable;
  std::set<std::string> taken;
};

// Replaces the override, and returns what was logged under the old one. No kernel may be running.
PathLog override_paths(PathOverride next);

namespace detail {
extern PathOverride path_override;
void log_path(std::string_view name, bool taken);
}  // namespace detail

// The first candidate that can run and is preferred, or else the last that can run. One must.
template <class Path>
Path choose_path(std::initializer_list<Candidate<Path>> candidates) {
  const auto& [forced, disabled, logs] = detail::path_override;
  const Candidate<Path>* chosen = candidates.begin();
  bool settled = false;
  for (const Candidate<Path>& candidate : candidates) {
    if (!candidate.can_run) continue;
    if (logs) detail::log_path(candidate.name, false);
    if (settled && candidate.name != forced) continue;
    chosen = &candidate;
    settled = candidate.name == forced || (candidate.preferred && candidate.name != disabled);
  }
  if (logs) detail::log_path(chosen->name, true);
  return chosen->path;
}

}  // namespace foothill::kernels
