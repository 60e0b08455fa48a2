// Tells a report how many journals to expect, and that one could not be written.
//
// A ledger is System V shared memory, so it needs no file, no descriptor and no room on a disk:
// it works when a journal does not. foothill/report/ledger.py makes one for each report.
#pragma once

#include <sys/shm.h>

#include <atomic>
#include <cstdint>
#include <sstream>
#include <string>
#include <vector>

#include "chips/environment.h"

namespace foothill::runtime {

struct Ledger {
  int64_t token;  // The kernel reuses ids, so a process that outlives its report checks this.
  std::atomic<int64_t> journals;
  std::atomic<int64_t> error;  // The errno of a failed write, or 0.
};

// Those in FOOTHILL_LEDGERS, a list of ids and tokens. Reports nest, so there may be several.
// Forked children inherit them.
inline std::vector<Ledger*> attach_ledgers() {
  std::vector<Ledger*> ledgers;
  std::istringstream list{std::string(chips::variable("FOOTHILL_LEDGERS"))};
  int id = 0;
  for (int64_t token = 0; list >> id >> token;) {
    void* address = shmat(id, nullptr, 0);
    if (reinterpret_cast<intptr_t>(address) == -1) continue;
    if (auto* ledger = static_cast<Ledger*>(address); ledger->token == token) {
      ledgers.push_back(ledger);
    } else {
      shmdt(address);
    }
  }
  return ledgers;
}

}  // namespace foothill::runtime
