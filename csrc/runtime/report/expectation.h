// A test that waits for a refusal must get it, even in lenient mode.
#pragma once

#include <atomic>
#include <string>

#include "chips/rule.h"

namespace foothill::runtime {

// Whether the running test would take this error. Null while it expects none. It takes Python's
// interpreter lock, so the caller must hold no lock of its own.
using Expectation = bool (*)(chips::Rule::Error error, const std::string& message);
extern std::atomic<Expectation> test_expects;

}  // namespace foothill::runtime
