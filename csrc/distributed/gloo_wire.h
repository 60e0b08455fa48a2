// A Wire over the point-to-point calls of PyTorch's Gloo backend.
#pragma once

#include <ATen/ops/from_blob.h>

#include <climits>
#include <memory>
#include <mutex>
#include <set>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <utility>
#include <vector>

#include "distributed/link.h"

namespace foothill::distributed {

class GlooWire final : public Wire {
 public:
  explicit GlooWire(c10::intrusive_ptr<c10d::Backend> gloo) : gloo_(std::move(gloo)) {}

  std::unique_ptr<Transfer> send(Bytes bytes, int peer, int tag) override {
    auto message = tensors_over(bytes);
    return std::make_unique<Pending>(*this, gloo_->send(message, peer, tag), peer);
  }

  std::unique_ptr<Transfer> receive(Bytes bytes, int peer, int tag) override {
    auto message = tensors_over(bytes);
    return std::make_unique<Pending>(
        *this,
        peer == kAnyRank ? gloo_->recvAnysource(message, tag) : gloo_->recv(message, peer, tag),
        peer);
  }

  // Gloo has no call for this, but it closes all of its connections when a wait times out.
  void close() override {
    constexpr int kUnusedTag = INT_MAX;
    std::byte nothing{};
    auto message = tensors_over({&nothing, 1});
    try {
      gloo_->recvAnysource(message, kUnusedTag)->wait(Timeout(1));
    } catch (const std::exception&) {
      const std::scoped_lock lock(mutex_);
      closed_ = true;
      for (c10d::Work* work : from_any_rank_) work->abort();
    }
  }

 private:
  // A receive from any rank belongs to no connection, so closing those does not end it.
  class Pending final : public Transfer {
   public:
    Pending(GlooWire& wire, c10::intrusive_ptr<c10d::Work> work, int peer)
        : wire_(wire), work_(std::move(work)), peer_(peer) {
      if (peer_ != kAnyRank) return;
      const std::scoped_lock lock(wire_.mutex_);
      TORCH_CHECK(!wire_.closed_, "the connections are closed");
      wire_.from_any_rank_.insert(work_.get());
    }
    ~Pending() override {
      if (peer_ != kAnyRank) return;
      const std::scoped_lock lock(wire_.mutex_);
      wire_.from_any_rank_.erase(work_.get());
    }

    int wait(Timeout timeout) override {
      TORCH_CHECK(work_->wait(timeout), "the connections are closed");
      return peer_ == kAnyRank ? work_->sourceRank() : peer_;
    }

   private:
    GlooWire& wire_;
    c10::intrusive_ptr<c10d::Work> work_;
    int peer_;
  };

  static std::vector<at::Tensor> tensors_over(Bytes bytes) {
    return {at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte)};
  }

  c10::intrusive_ptr<c10d::Backend> gloo_;
  std::mutex mutex_;
  bool closed_ = false;
  std::set<c10d::Work*> from_any_rank_;
};

}  // namespace foothill::distributed
