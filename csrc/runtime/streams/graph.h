// NPUGraph: work that is captured once, and replayed at the same addresses with the same numbers.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "runtime/streams/capture.h"

namespace foothill::runtime::streams {

class Graph {
 public:
  Graph() = default;
  ~Graph() { reset(); }  // NOLINT(bugprone-exception-escape): ending a capture admits no stream.
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  // On the current stream. The pool {0, 0} asks for a new one.
  void capture_begin(c10::MempoolId_t pool, CaptureMode mode);
  void capture_end();

  // On the current stream. It returns early if the graph waits for an external event.
  void replay() const;

  void reset();
  c10::MempoolId_t pool() const;

  // Whether a replay writes to the tensor's storage.
  bool writes(const at::Tensor& tensor) const;

  // Each branch's operators, as JSON.
  void debug_dump(const std::string& path) const;

 private:
  const Captured& captured(std::string_view caller) const;

  std::shared_ptr<Capture> capture_;
  std::shared_ptr<const Captured> captured_;
};

c10::MempoolId_t new_pool_handle();
CaptureMode parse_capture_mode(std::string_view name);

void begin_task_group(c10::Stream stream);
std::shared_ptr<TaskGroup> end_task_group(c10::Stream stream);

// The calls that the stream is given between these two do not run. They replace the group's.
void begin_task_update(c10::Stream stream, std::shared_ptr<TaskGroup> group);
void end_task_update(c10::Stream stream);

void register_accelerator_graph();

}  // namespace foothill::runtime::streams
