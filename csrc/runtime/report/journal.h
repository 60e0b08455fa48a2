// This process's findings and memory use, kept in files for another process to report.
//
// The numbers live in a shared mapping, so nothing needs flushing: they outlast os._exit, a crash
// and SIGKILL. The files appear at the first event and have a bounded size. A forked child starts
// its own. foothill/report/journal.py reads them, and learns from ledger.h if any is lost.
#pragma once

#include <c10/util/FunctionRef.h>

#include <atomic>
#include <cstddef>
#include <string>
#include <string_view>

#include "runtime/report/findings.h"
#include "runtime/report/memory_use.h"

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

// Later findings were met by this test. An empty name is no test.
void set_test(std::string_view name);

// A call of one of Ascend's operators, whose name is a lasting_name(). It costs one atomic load
// while no journal is kept.
void count_operator(const char* name, bool is_backward);

// Lets `note` write in the device's record, which is begun now only if `may_begin`. It costs one
// atomic load while no journal is kept, and may be called under a lock.
void note_memory(int device, bool may_begin, c10::function_ref<void(MemoryUse&)> note);

// Takes no lock, and so gives the file's name in Python's escapes. Null without Python.
extern std::atomic<SourceLine (*)(Site::Frame)> line_of_frame;

}  // namespace foothill::runtime::journal
