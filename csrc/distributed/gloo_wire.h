// A Wire over the point-to-point calls of PyTorch's Gloo backend.
//
// When a connection fails, Gloo wakes only the transfers that are still queued on it: neither one
// that is under way nor a receive from any rank. So each connection has a *lifeline*, a receive
// that stays queued for ever. A thread looks at the lifelines, and wakes all transfers if one has
// failed.
#pragma once

#include <ATen/ops/from_blob.h>

#include <climits>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <utility>
#include <vector>

#include "distributed/link.h"

namespace foothill::distributed {

class GlooWire final : public Wire {
 public:
  explicit GlooWire(c10::intrusive_ptr<c10d::Backend> gloo) : gloo_(std::move(gloo)) {
    // Posting one sends a notice. Later, that could reset a peer that is leaving with data unsent.
    for (int peer = 0; peer < gloo_->getSize(); ++peer) {
      if (peer == gloo_->getRank()) continue;
      try {
        lifelines_.emplace(peer, post_receive({&nothing_, 1}, peer, kUnusedTag));
      } catch (const std::exception&) {
        lost_.insert(peer);
      }
    }
    watcher_ = std::thread([this] { watch(); });
  }

  ~GlooWire() override {
    stop_watching();
    watcher_.join();
  }

  std::unique_ptr<Transfer> send(Bytes bytes, int peer, int tag) override {
    auto message = tensors_over(bytes);
    return std::make_unique<Pending>(*this, gloo_->send(message, peer, tag), peer);
  }

  std::unique_ptr<Transfer> receive(Bytes bytes, int peer, int tag) override {
    return std::make_unique<Pending>(*this, post_receive(bytes, peer, tag), peer);
  }

  bool has_lost(int peer) override {
    const std::scoped_lock lock(mutex_);
    if (closed_) return true;
    return peer == kAnyRank ? std::ssize(lost_) == gloo_->getSize() - 1 : lost_.contains(peer);
  }

  // Gloo has no call for this, but it closes all of its connections when a wait times out.
  void close() override {
    try {
      post_receive({&nothing_, 1}, kAnyRank, kUnusedTag)->wait(Timeout(1));
    } catch (const std::exception&) {
      stop_watching();
    }
  }

 private:
  using GlooWork = c10::intrusive_ptr<c10d::Work>;

  static constexpr int kUnusedTag = INT_MAX;
  static constexpr Timeout kLookEvery{100};

  class Pending final : public Transfer {
   public:
    Pending(GlooWire& wire, GlooWork work, int peer)
        : wire_(wire), work_(std::move(work)), peer_(peer) {
      const std::scoped_lock lock(wire_.mutex_);
      wire_.pending_.insert(work_.get());
    }
    ~Pending() override {
      const std::scoped_lock lock(wire_.mutex_);
      wire_.pending_.erase(work_.get());
    }

    std::optional<int> wait(Timeout timeout) override {
      if (!work_->wait(timeout)) return std::nullopt;
      return peer_ == kAnyRank ? work_->sourceRank() : peer_;
    }

   private:
    GlooWire& wire_;
    GlooWork work_;
    int peer_;
  };

  static std::vector<at::Tensor> tensors_over(Bytes bytes) {
    return {at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte)};
  }

  GlooWork post_receive(Bytes bytes, int peer, int tag) {
    auto message = tensors_over(bytes);
    return peer == kAnyRank ? gloo_->recvAnysource(message, tag) : gloo_->recv(message, peer, tag);
  }

  // Gloo's abort() cancels nothing. It makes the current or next wait return false.
  void wake_transfers() {
    for (c10d::Work* work : pending_) work->abort();
  }

  static bool holds(c10d::Work& lifeline) {
    try {
      lifeline.abort();
      lifeline.wait(kLongestTimeout);
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  void watch() {
    std::unique_lock lock(mutex_);
    while (!closing_.wait_for(lock, kLookEvery, [&] { return closed_; })) {
      if (pending_.empty()) continue;
      for (const auto& [peer, lifeline] : lifelines_) {
        if (lost_.contains(peer) || holds(*lifeline)) continue;
        lost_.insert(peer);
        wake_transfers();
      }
    }
  }

  void stop_watching() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    wake_transfers();
    closing_.notify_one();
  }

  c10::intrusive_ptr<c10d::Backend> gloo_;
  std::byte nothing_{};
  std::mutex mutex_;
  std::condition_variable closing_;
  bool closed_ = false;
  std::set<c10d::Work*> pending_;
  std::map<int, GlooWork> lifelines_;
  std::set<int> lost_;
  std::thread watcher_;
};

}  // namespace foothill::distributed
