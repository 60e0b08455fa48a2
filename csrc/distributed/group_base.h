// A group apart from its collectives: how work starts, point-to-point calls and closing.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <utility>
#include <variant>
#include <vector>

#include "dispatch/launch.h"
#include "distributed/card_rules.h"
#include "distributed/lanes.h"
#include "distributed/step.h"
#include "distributed/work.h"
#include "runtime/kernel_scope.h"

namespace foothill::distributed {

using Tensors = std::vector<at::Tensor>;
using Handle = c10::intrusive_ptr<c10d::Work>;

// For the operations in which every rank has the same one tensor.
inline Step whole(Step step, const at::Tensor& tensor, int root = 0) {
  step.intent.elements = tensor.numel();
  step.intent.root = root;
  return step;
}

class GroupBase : public c10d::Backend {
 public:
  // Beyond the timeout, the ranks and the names, these only tune a card, and have no effect.
  struct Options : c10d::Backend::Options {
    Options() : c10d::Backend::Options("hccl") {}

    bool is_high_priority_stream = false;
    std::chrono::milliseconds op_timeout{0};
    // "group_name" becomes the communicator's name.
    std::map<std::string, std::variant<int64_t, double, std::string>> hccl_config;
  };

  GroupBase(std::shared_ptr<Communicator> communicator, const Options& options, std::string name)
      : Backend(communicator->link().rank(), communicator->link().size()),
        communicator_(std::move(communicator)),
        options_(c10::make_intrusive<Options>(options)),
        name_(std::move(name)) {}

  ~GroupBase() override { close_if_busy("it was dropped"); }

  const std::string getBackendName() const override { return "hccl"; }
  const std::string& comm_name() const { return name_; }
  c10::intrusive_ptr<Backend::Options> getBackendOptions() override { return options_; }
  void setTimeout(Timeout timeout) override { options_->timeout = timeout; }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return collectives_; }

  // As on the card, tags choose nothing.
  Handle send(Tensors& tensors, int peer, int tag) override {
    check_message(Operation::kSend, tensors, tag);
    return transfer(Operation::kSend, tensors, other_rank(Operation::kSend, "dst", peer));
  }
  Handle recv(Tensors& tensors, int peer, int tag) override {
    check_message(Operation::kRecv, tensors, tag);
    return transfer(Operation::kRecv, tensors, other_rank(Operation::kRecv, "src", peer));
  }
  Handle recvAnysource(Tensors& tensors, int /*tag*/) override {
    CardRules(Operation::kRecv).from_any_rank();
    return transfer(Operation::kRecv, tensors, kAnyRank);
  }

  // So batch_isend_irecv returns one handle for all of its messages.
  bool supportsCoalescing() const override { return true; }
  void startCoalescing() override { batch_.emplace(); }
  Handle endCoalescing() override {
    auto batch = std::exchange(batch_, std::nullopt).value_or(Batch());
    const c10::Stream own = own_stream(lane(Lane::kBatches), batch_device_);
    for (const auto& work : batch) work->end().wait(own);
    if (runtime::streams::is_diverted(own))
      return c10::make_intrusive<KeptWork>(Tensors(), own, false);
    return start("coalesced work", {}, {}, lane(Lane::kBatches), /*caller_waits=*/false,
                 [batch = std::move(batch)](std::span<Step> /*none*/) {
                   wait_for_all(batch);
                   return std::nullopt;
                 });
  }

  void waitForPendingWorks() override { finish(own_lanes()); }

  // Other ranks rely on the collectives and sends, but nobody on a receive that is still open. A
  // signal handler that destroys the group wants to get out of the wait that it interrupted.
  void shutdown() override {
    if (!inside_a_wait()) {
      finish([&](const Lane& busy) { return own_lanes()(busy) && busy.kind <= Lane::kSends; });
    }
    close("it was destroyed");
  }
  void abort() override { close("it was aborted"); }

  void close_if_busy(const std::string& why) {
    if (!drain(own_lanes(), Timeout(0))) communicator_->link().close(why);
  }

  bool is_open() const { return open_; }
  Outcomes& outcomes() { return *outcomes_; }

 protected:
  const Link& link() const { return communicator_->link(); }

  template <class CallOptions>
  Handle collective(std::vector<Step> steps, Tensors results, const CallOptions& options) {
    const Timeout timeout =
        bounded(options.timeout > Timeout(0) ? options.timeout : options_->timeout);
    ++collectives_;
    for (Step& step : steps) step.intent.last = &step == &steps.back();
    const auto op = steps.empty() ? "coalesced work" : name_of(steps.front().intent.operation);
    return start(op, std::move(steps), std::move(results), lane(Lane::kCollectives),
                 !options.asyncOp, [communicator = communicator_, timeout](std::span<Step> all) {
                   for (Step& step : all) {
                     step.with_memory([&](PerRank sends, const PerRank& receives) {
                       communicator->collective(step.intent, std::move(sends), receives, timeout,
                                                step.known);
                     });
                   }
                   return std::nullopt;
                 });
  }

 private:
  using Body = std::function<std::optional<int>(std::span<Step>)>;
  using Batch = std::vector<c10::intrusive_ptr<OrderedWork>>;

  // Every operation of a group starts here, on the caller's thread. It reads and writes no tensors
  // but those that its steps name. `body` runs in the lane, even if the program drops the handle.
  Handle start(std::string_view op, std::vector<Step> steps, Tensors results, const Lane& lane,
               bool caller_waits, Body body) {
    const std::shared_ptr<Link> link(communicator_, &communicator_->link());
    link->check_process(op);
    Tensors reads;
    Tensors writes;
    for (const Step& step : steps) {
      reads.insert(reads.end(), step.reads().begin(), step.reads().end());
      writes.insert(writes.end(), step.writes().begin(), step.writes().end());
    }
    const bool ordered = !runtime::KernelScope::active();
    const bool is_barrier = op == name_of(Operation::kBarrier);
    const c10::DeviceIndex device = !reads.empty()                ? reads.front().device().index()
                                    : !writes.empty()             ? writes.front().device().index()
                                    : lane.kind == Lane::kBatches ? batch_device_
                                                                  : runtime::current_device();
    const c10::Stream own = own_stream(lane, device);
    if (ordered) follow_caller(own, {reads, writes});

    c10::intrusive_ptr<OrderedWork> handle;
    if (ordered && runtime::streams::is_diverted(own)) {
      keep(op, own, reads, writes, std::move(steps), lane, std::move(body));
      handle = c10::make_intrusive<KeptWork>(std::move(results), own, is_barrier);
    } else {
      // The launch hands the memory over. A wait runs signal handlers, and so stays outside it.
      dispatch::launch_on(own, op, reads, writes, [&] {
        for (Step& step : steps) step.borrow_tensors();
      });
      const auto work = c10::make_intrusive<Work>(
          op, std::move(results), ordered ? std::optional(own.device()) : std::nullopt, link,
          outcomes_);
      if (ordered) work->ends_here(own, is_barrier);
      run_in_lane(work, std::move(steps), lane, caller_waits, std::move(body));
      handle = work;
    }
    if (batch_.has_value()) {
      batch_->push_back(handle);
      batch_device_ = device;
    }
    return handle;
  }

  static void run_in_lane(const c10::intrusive_ptr<Work>& work, std::vector<Step> steps,
                          const Lane& lane, bool caller_waits, Body body) {
    auto job = [work, steps = std::move(steps), body = std::move(body)]() mutable {
      work->run([&] { return body(steps); });
    };
    try {
      submit(lane, std::move(job), caller_waits);
    } catch (...) {
      work->interrupt();
      throw;
    }
  }

  // The card's allocator is told of the tensors, so the program may drop them early.
  static void follow_caller(c10::Stream own, std::initializer_list<at::TensorList> lists) {
    runtime::streams::wait_stream(own, runtime::current_stream(own.device_index()));
    for (const at::TensorList tensors : lists) {
      for (const at::Tensor& tensor : tensors) {
        runtime::streams::record_stream(runtime::pointer_of(tensor.storage()), own);
      }
    }
  }

  // As two tasks, so that a send and a receive have both started before either is waited for.
  void keep(std::string_view op, c10::Stream own, const Tensors& reads, const Tensors& writes,
            std::vector<Step> steps, const Lane& lane, Body body) {
    for (Step& step : steps) step.drop_tensors();
    const auto running = std::make_shared<c10::intrusive_ptr<Work>>();
    const std::shared_ptr<Link> link(communicator_, &communicator_->link());
    auto begin = [=, steps = std::move(steps), body = std::move(body), outcomes = outcomes_](
                     at::TensorList inputs, at::TensorList outputs) {
      link->check_process(op);
      std::vector<Step> copies = steps;
      for (Step& step : copies) {
        step.take_tensors(inputs, outputs);
        step.borrow_tensors();
      }
      *running = c10::make_intrusive<Work>(op, Tensors(), std::nullopt, link, outcomes);
      run_in_lane(*running, std::move(copies), lane, /*caller_waits=*/false, body);
    };
    dispatch::launch_later(own, op, reads, writes, std::move(begin));
    runtime::streams::submit(own, "wait", [running](const runtime::streams::Turn& turn) {
      if (turn.urgency == runtime::streams::Turn::kInPassing) return false;
      if (*running) std::exchange(*running, {})->finish_on_host(kNoTimeout);
      return true;
    });
  }

  // As on the card they come from a pool, so a program with many groups shares them.
  c10::Stream own_stream(const Lane& lane, c10::DeviceIndex device) {
    constexpr c10::StreamId kPool = 64;
    static std::atomic<c10::StreamId> handed_out = 0;
    const std::scoped_lock lock(streams_mutex_);
    const auto [entry, is_new] = streams_.try_emplace(lane);
    if (is_new) entry->second = handed_out++ % kPool;
    return runtime::make_stream(device, runtime::StreamKind::kHccl, entry->second);
  }

  // Throws the first error, but only once nothing is running.
  static void wait_for_all(const Batch& batch) {
    std::exception_ptr first;
    for (const auto& work : batch) {
      try {
        work->finish_on_host(kNoTimeout);
      } catch (const std::exception&) {
        if (!first) first = std::current_exception();
      }
    }
    if (first) std::rethrow_exception(first);
  }

  void finish(const std::function<bool(const Lane&)>& lanes) {
    try {
      drain(lanes);
    } catch (...) {
      communicator_->link().close(kInterrupted);
      throw;
    }
  }

  Lane lane(Lane::Kind kind, int peer = 0) const { return {communicator_.get(), kind, peer}; }

  std::function<bool(const Lane&)> own_lanes() const {
    return [this](const Lane& busy) { return busy.group == communicator_.get(); };
  }

  void close(const std::string& why) {
    open_ = false;
    communicator_->link().close(why);
    waitForPendingWorks();
  }

  int other_rank(Operation operation, std::string_view name, int peer) const {
    const Layout layout(operation, size_);
    layout.check(peer != rank_, runtime::kDistValue, name, " must be another rank, but got ", peer);
    return layout.rank(name, peer);
  }

  void check_message(Operation operation, const Tensors& tensors, int tag) const {
    CardRules(operation).message(Layout(operation, 1).only(tensors), tag, batch_.has_value());
  }

  Handle transfer(Operation operation, const Tensors& tensors, int peer) {
    const Layout layout(operation, 1);
    const at::Tensor& tensor = layout.only(tensors);
    const bool sending = operation == Operation::kSend;
    const Side data = layout.all_ranks(tensor);
    Step step = whole(
        {layout, sending ? data : layout.nothing(), sending ? layout.nothing() : data}, tensor);
    auto body = [=, communicator = communicator_,
                 timeout = bounded(options_->timeout)](std::span<Step> steps) {
      const Intent& intent = steps.front().intent;
      std::optional<int> sender;
      steps.front().with_memory([&](const PerRank& sends, const PerRank& receives) {
        if (sending) return communicator->send(intent, sends.front(), peer, timeout);
        steps.front().known = false;
        sender = communicator->receive(intent, receives.front(), peer, timeout);
      });
      return sender;
    };
    return start(name_of(operation), {std::move(step)}, tensors,
                 lane(sending ? Lane::kSends : Lane::kReceives, peer),
                 /*caller_waits=*/false, std::move(body));
  }

  std::shared_ptr<Communicator> communicator_;
  c10::intrusive_ptr<Options> options_;
  std::string name_;
  std::shared_ptr<Outcomes> outcomes_ = std::make_shared<Outcomes>();
  std::atomic<bool> open_ = true;
  std::atomic<uint64_t> collectives_ = 0;
  std::optional<Batch> batch_;
  c10::DeviceIndex batch_device_ = runtime::current_device();
  std::mutex streams_mutex_;
  std::map<Lane, c10::StreamId> streams_;
};

}  // namespace foothill::distributed
