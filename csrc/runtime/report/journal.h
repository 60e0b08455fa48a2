// This process's findings and memory use, kept in files for another process to report.
//
// The numbers live in a shared mapping, so nothing needs flushing: they outlast os._exit, a crash
// and SIGKILL. The files appear at the first event and have a bounded size. A forked child starts
// its own. foothill/report/journal.py reads them, and learns from ledger.h if any is lost.
#pragma once

#include <cstddef>
#include <string>

#include "runtime/report/findings.h"

namespace foothill::runtime::journal {

struct SourceLine {
  std::string file;  // Empty if unknown.
  int line = 0;
};

struct Origin {
  SourceLine user;
  SourceLine library;     // Where the call left the library that it went through, if any.
  SourceLine other = {};  // A race's earlier access.
};

// An empty name stops the journal.
void keep_in(const std::string& directory);

// For a program without Python, if its environment asks for a journal.
void keep_without_origins();

void count(const Finding& finding, const Origin& origin);

// These cost one atomic load while no journal is kept, and may be called under a lock.
void note_allocation(int device, size_t now_allocated);
void note_release(int device, size_t now_allocated);
void note_out_of_memory(int device, size_t requested);

}  // namespace foothill::runtime::journal
