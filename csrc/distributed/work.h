// The handle that torch.distributed gets for one operation.
#pragma once

#include <ATen/ThreadLocalState.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/Logging.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <utility>
#include <vector>

#include "distributed/link.h"
#include "distributed/ordered_work.h"
#include "distributed/waiting.h"

namespace foothill::distributed {

inline constexpr const char* kInterrupted = "it was interrupted";

// What a group knows of its work, whether or not the program has kept the handles.
class Outcomes {
 public:
  struct Outcome {
    std::exception_ptr error;
    std::string message;
    std::atomic<bool> seen = false;  // The program has asked for it.
  };

  void add_failure(std::shared_ptr<Outcome> failure) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(failures_, [](const auto& each) { return each->seen.load(); });
    failures_.push_back(std::move(failure));
  }

  // Throws the first error that the program has not seen. The others then count as seen too.
  void raise_unseen() {
    std::exception_ptr first;
    const std::scoped_lock lock(mutex_);
    for (const auto& failure : std::exchange(failures_, {})) {
      if (!failure->seen.exchange(true) && !first) first = failure->error;
    }
    if (first) std::rethrow_exception(first);
  }

  std::atomic<int> pending_futures = 0;  // Those that the program has been given.

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<Outcome>> failures_;
};

class Work final : public OrderedWork {
 public:
  // Returns the sender, if it is a receive.
  using Body = std::function<std::optional<int>()>;

  Work(std::string_view op, std::vector<at::Tensor> results, std::optional<c10::Device> device,
       std::weak_ptr<Link> link, std::shared_ptr<Outcomes> outcomes)
      : OrderedWork(std::move(results), device),
        op_(op),
        link_(std::move(link)),
        outcomes_(std::move(outcomes)) {
    // First of the callbacks, so that the others may wait for this work.
    future_->addCallback([this](c10::ivalue::Future& /*future*/) { complete(); },
                         /*uses_future=*/false);
  }

  // The program would go on with a result that was never computed, so its next call must fail.
  ~Work() override {
    if (!outcome_->error || outcome_->seen) return;
    LOG(WARNING) << "Nothing waited for this error: " << outcome_->message;
    close_link("nothing waited for this error: " + first_line_of(outcome_->message));
  }

  void run(const Body& body) {
    const c10::OptionalDeviceGuard on_device(results_.empty() ? std::nullopt
                                                              : at::device_of(results_.front()));
    try {
      // Autograd, autocast and Python's modes have no business with the transport's CPU tensors.
      const c10::impl::ForceDispatchKeyGuard plain(
          c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
          c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView);
      sender_ = body();
    } catch (const c10::DistBackendError& caught) {
      record_failure(caught.msg());
    } catch (const std::exception& caught) {
      // The peers know nothing of it, and would pair this operation with the next one.
      close_link(c10::str(op_, " failed: ", first_line_of(caught.what())));
      record_failure(caught.what());
    }
    const at::ThreadLocalStateGuard for_callbacks(caller_state_);
    if (outcome_->error) return future_->setError(outcome_->error);
    complete_future();
  }

  // For when a signal has ended the caller's wait. Left running, the work would write its tensors
  // at some later time, and a second attempt would be out of step with the peers.
  void interrupt() {
    outcome_->seen = true;
    close_link(kInterrupted);
    std::unique_lock lock(mutex_);
    cv_.wait_for(lock, std::chrono::seconds(1), [&] { return completed_; });
  }

  void finish_on_host(Timeout timeout) override {
    if (const auto link = link_.lock(); link && !has_ended()) link->check_process(op_);
    bool completed = false;
    try {
      completed =
          wait_interruptibly(cv_, mutex_, timeout > kNoTimeout ? bounded(timeout) : kUntilDone,
                             [&] { return completed_; });
    } catch (...) {
      interrupt();
      throw;
    }
    if (!completed) {
      fail_group(op_, runtime::kDistTimeout,
                 c10::str("still running after a wait of ", timeout.count(), " ms"));
    }
    outcome_->seen = true;
    if (const std::exception_ptr error = c10d::Work::exception()) std::rethrow_exception(error);
  }

  bool isSuccess() const override { return exception() == nullptr; }
  std::exception_ptr exception() const override {
    std::exception_ptr error = c10d::Work::exception();
    if (error) outcome_->seen = true;
    return error;
  }

  int sourceRank() const override {
    const std::scoped_lock lock(mutex_);
    TORCH_CHECK(completed_ && sender_.has_value(), "Only a completed receive has a source rank");
    return sender_.value_or(kAnyRank);
  }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    outcome_->seen = true;
    const std::scoped_lock lock(mutex_);
    if (!completed_ && !std::exchange(future_is_pending_, true)) ++outcomes_->pending_futures;
    return future_;
  }

 private:
  static std::string first_line_of(const std::string& text) {
    return text.substr(0, text.find('\n'));
  }

  void close_link(const std::string& why) const {
    if (const auto link = link_.lock()) link->close(why);
  }

  void record_failure(std::string message) {
    outcome_->error = std::current_exception();
    outcome_->message = std::move(message);
    outcomes_->add_failure(outcome_);
  }

  void complete() {
    finish(outcome_->error);
    const std::scoped_lock lock(mutex_);
    if (future_is_pending_) --outcomes_->pending_futures;
  }

  std::string_view op_;
  std::weak_ptr<Link> link_;
  std::shared_ptr<Outcomes> outcomes_;
  std::shared_ptr<Outcomes::Outcome> outcome_ = std::make_shared<Outcomes::Outcome>();
  std::optional<int> sender_;
  bool future_is_pending_ = false;
  at::ThreadLocalState caller_state_;
};

}  // namespace foothill::distributed
