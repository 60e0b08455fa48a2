// Where a collective stands among the streams.
//
// As on the card, it runs on a stream of its communicator, after the caller's current stream. A
// wait orders only the stream that is current then.
#pragma once

#include <ATen/core/ivalue.h>
#include <c10/core/StreamGuard.h>

#include <optional>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <utility>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/streams/event.h"
#include "runtime/streams/stream.h"

namespace foothill::distributed {

class OrderedWork : public c10d::Work {
 public:
  // Marks the end of all that the communicator's stream has been given so far.
  void ends_here(c10::Stream stream, bool is_barrier) {
    stream_ = stream;
    is_barrier_ = is_barrier;
    end_.record(stream);
  }
  const runtime::streams::Event& end() const { return end_; }

  // The host's part of a wait, which orders no stream.
  virtual void finish_on_host(std::chrono::milliseconds timeout) = 0;

  bool wait(std::chrono::milliseconds timeout) override {
    finish_on_host(timeout);
    if (!stream_) return true;
    end_.wait(runtime::current_stream(stream_->device_index()));
    if (is_barrier_) runtime::streams::synchronize_device(stream_->device_index(), "barrier");
    return true;
  }
  void blockCurrentStream() override { wait(kNoTimeout); }

  // A program that has seen true may rely on it.
  bool isCompleted() override { return has_ended() && end_.query(); }

  std::vector<at::Tensor> result() override { return results_; }

 protected:
  OrderedWork(std::vector<at::Tensor> results, std::optional<c10::Device> device)
      : results_(std::move(results)),
        future_(c10::make_intrusive<c10::ivalue::Future>(
            c10::ListType::ofTensors(),
            device ? std::vector{*device} : std::vector<c10::Device>())) {}

  bool has_ended() { return c10d::Work::isCompleted(); }

  // A future takes its event from the current stream. The communicator's has gone on meanwhile.
  void complete_future() {
    c10::OptionalStreamGuard current;
    if (stream_) {
      const c10::Stream at_end =
          runtime::make_stream(stream_->device_index(), runtime::StreamKind::kCompletion,
                               stream_->id() % runtime::kStreamsOfAKind);
      end_.wait(at_end);
      current.reset_stream(at_end);
    }
    future_->markCompleted(results_);
  }

  std::vector<at::Tensor> results_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;

 private:
  std::optional<c10::Stream> stream_;  // None inside a kernel, whose steps are in order anyway.
  bool is_barrier_ = false;
  runtime::streams::Event end_;
};

// Work that a graph or a held stream will start later. Only streams can wait for it.
class KeptWork final : public OrderedWork {
 public:
  KeptWork(std::vector<at::Tensor> results, c10::Stream stream, bool is_barrier)
      : OrderedWork(std::move(results), stream.device()) {
    ends_here(stream, is_barrier);
    finish();
    complete_future();
  }

  void finish_on_host(std::chrono::milliseconds /*timeout*/) override {}
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }
};

}  // namespace foothill::distributed
