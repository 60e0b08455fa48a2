#include "runtime/memory/host_memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace foothill::runtime {

size_t host_memory(const std::string& root) {
  size_t least = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  std::ifstream groups(root + "/proc/self/cgroup");
  // Version 2 has the line "0::<group>", and version 1 "<number>:memory:<group>".
  for (std::string line; std::getline(groups, line);) {
    const bool version_2 = line.starts_with("0::");
    if (!version_2 && line.find(":memory:") == std::string::npos) continue;
    const std::string top = root + (version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory");
    // A container often sees its own group at the top, and none of the folders below.
    std::string folder = top + line.substr(line.find(':', line.find(':') + 1) + 1);
    for (; folder.size() >= top.size(); folder.erase(folder.rfind('/'))) {
      std::ifstream file(folder + (version_2 ? "/memory.max" : "/memory.limit_in_bytes"));
      if (size_t limit = 0; file >> limit) least = std::min(least, limit);
    }
  }
  return least;
}

}  // namespace foothill::runtime
