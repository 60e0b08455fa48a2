// The handle that torch.distributed gets for one operation.
#pragma once

#include <ATen/ThreadLocalState.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/Logging.h>

#include <atomic>
#include <functional>
#include <optional>
#include <string_view>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <utility>
#include <vector>

#include "distributed/lanes.h"
#include "distributed/link.h"

namespace foothill::distributed {

class Work final : public c10d::Work {
 public:
  // Returns the sender, if it is a receive.
  using Body = std::function<std::optional<int>()>;

  // The lane keeps the work alive, so it completes even if the program drops the handle.
  static c10::intrusive_ptr<c10d::Work> start(std::string_view op, const Lane& lane,
                                              std::vector<at::Tensor> results, bool caller_waits,
                                              Body body) {
    auto work = c10::make_intrusive<Work>(op, std::move(results));
    submit(lane, [work, body = std::move(body)] { work->run(body); }, caller_waits);
    return work;
  }

  Work(std::string_view op, std::vector<at::Tensor> results)
      : op_(op), results_(std::move(results)) {
    // First of the callbacks, so that the others may wait for this work.
    future_->addCallback([this](c10::ivalue::Future& future) { finish(future.exception_ptr()); },
                         /*uses_future=*/false);
  }

  ~Work() override {
    if (!watched_ && !error_text_.empty()) {
      LOG(WARNING) << "Nothing waited for this error: " << error_text_;
    }
  }

  bool wait(Timeout timeout) override {
    if (timeout > kNoTimeout) {
      std::unique_lock lock(mutex_);
      if (!cv_.wait_for(lock, timeout, [&] { return completed_; })) {
        fail_group(op_, runtime::kDistTimeout,
                   c10::str("still running after a wait of ", timeout.count(), " ms"));
      }
    }
    watched_ = true;
    return c10d::Work::wait(kNoTimeout);
  }

  int sourceRank() const override {
    const std::scoped_lock lock(mutex_);
    TORCH_CHECK(completed_ && sender_.has_value(), "Only a completed receive has a source rank");
    return sender_.value_or(kAnyRank);
  }

  std::vector<at::Tensor> result() override { return results_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    watched_ = true;
    return future_;
  }
  void blockCurrentStream() override { wait(kNoTimeout); }

 private:
  void run(const Body& body) {
    const c10::OptionalDeviceGuard on_device(results_.empty() ? std::nullopt
                                                              : at::device_of(results_.front()));
    std::exception_ptr error;
    try {
      // Autograd, autocast and Python's modes have no business with the transport's CPU tensors.
      const c10::impl::ForceDispatchKeyGuard plain(
          c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
          c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView);
      sender_ = body();
    } catch (const c10::Error& caught) {
      error = std::current_exception();
      error_text_ = caught.msg();
    } catch (const std::exception& caught) {
      error = std::current_exception();
      error_text_ = caught.what();
    }
    const at::ThreadLocalStateGuard for_callbacks(caller_state_);
    if (error) return future_->setError(error);
    future_->markCompleted(results_);
  }

  std::string_view op_;
  std::vector<at::Tensor> results_;
  std::optional<int> sender_;
  std::string error_text_;
  std::atomic<bool> watched_ = false;
  at::ThreadLocalState caller_state_;
  c10::intrusive_ptr<c10::ivalue::Future> future_ =
      c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
};

}  // namespace foothill::distributed
