// What a program can do with a stream.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Stream.h>

#include <string_view>

#include "runtime/streams/backlog.h"

namespace foothill::runtime::streams {

// Whether work that is given to the stream now would be kept for later, and not run.
bool is_diverted(c10::Stream stream);

// Gives the task to the stream's graph or backlog, or runs it. `name` must be a lasting one.
void submit(c10::Stream stream, const char* name, Task task);

// The host's waits. `op` is the caller's name.
void synchronize(c10::Stream stream, std::string_view op);
void synchronize_device(c10::DeviceIndex device, std::string_view op);

// A program that has seen true may rely on it, so that counts as a wait.
bool query(c10::Stream stream);

// Keeps the block from being reused, once freed, until `stream` is done with it.
void record_stream(const c10::DataPtr& data, c10::Stream stream);
void erase_stream(const c10::DataPtr& data, c10::Stream stream);

}  // namespace foothill::runtime::streams
