// The `hccl` backend of torch.distributed.
#pragma once

#include "distributed/collectives.h"

namespace foothill::distributed {

class ProcessGroupHccl final : public Collectives {
 public:
  // Makes a Gloo backend. PyTorch does not ship the headers to do that from C++.
  using Connect = c10::intrusive_ptr<c10d::Backend> (*)(const c10::intrusive_ptr<c10d::Store>&,
                                                        int rank, int size, Timeout timeout);

  static c10::intrusive_ptr<ProcessGroupHccl> create(const c10::intrusive_ptr<c10d::Store>& store,
                                                     int rank, int size, const Options& options,
                                                     Connect connect);

  using Collectives::Collectives;

  bool supportsSplitting() const override { return true; }
  c10::intrusive_ptr<Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                    const std::vector<int>& ranks,
                                    const c10::intrusive_ptr<Backend::Options>& given) override;

 private:
  Connect connect_ = nullptr;
  c10::intrusive_ptr<c10d::Store> store_;
  int splits_ = 0;
};

}  // namespace foothill::distributed
