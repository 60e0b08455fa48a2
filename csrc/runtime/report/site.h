// A place in the program, cheap enough to note at every launch. Only a finding needs its line.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

namespace foothill::runtime {

struct Site {
  struct Frame {
    const void* code = nullptr;  // Null if unknown.
    int32_t offset = 0;

    bool operator==(const Frame&) const = default;
  };

  Frame user;
  Frame library;  // Where the call left the library that it went through, if any.

  bool operator==(const Site&) const = default;
};

// Null in a program without Python.
extern std::atomic<Site (*)()> site_finder;

// It may take Python's interpreter lock, so the caller must hold no lock of its own.
inline Site current_site() {
  const auto find = site_finder.load(std::memory_order_acquire);
  return find != nullptr ? find() : Site();
}

// A copy of an operator's name that lasts as long as the process.
const char* lasting_name(std::string_view name);

// The same, as users know the operator.
inline const char* label_of_operator(std::string_view stem) {
  return lasting_name(stem == "_local_scalar_dense" ? "item" : stem);
}

}  // namespace foothill::runtime
