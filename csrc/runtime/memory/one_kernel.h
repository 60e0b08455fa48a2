// Keeps Foothill's own temporaries off the card's books.
#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/util/SmallVector.h>

#include <cstddef>
#include <cstdint>

namespace foothill::runtime::memory {

// Spans what is one kernel on the card. What this thread allocates meanwhile is not counted until
// the end, and then only if it is still there. Of nested ones, the outermost does the counting.
class OneKernel {
 public:
  OneKernel();
  // Counts what an error has left behind, as far as it fits.
  ~OneKernel();
  OneKernel(const OneKernel&) = delete;
  OneKernel& operator=(const OneKernel&) = delete;

  // Throws torch.OutOfMemoryError if the results do not fit.
  void count_results();
  // For a kernel whose results are copied to their place and dropped.
  void count_nothing() const;

  struct CardsUse {
    size_t kept;         // For backward.
    size_t passing = 0;  // Beside that, during the call.
  };
  // Beside `result`, the card's kernel takes this in place of what Foothill's has kept.
  // It is counted for as long as autograd holds on to that.
  void stand_for(const at::TensorBase& result, CardsUse use) const;
  // The card's form of this new tensor has that size.
  void count_as(const at::TensorBase& tensor, size_t bytes) const;

  struct Uncounted {
    const void* data;
    uint64_t serial;
    size_t bytes;        // On the card.
    size_t passing = 0;  // Taken as well, but only for a moment.
  };
  using List = c10::SmallVector<Uncounted, 4>;

 private:
  List own_;  // Only the outermost's is used.
  size_t first_ = 0;
};

// For a block that is about to replace a storage's: fails now if it would fail to be counted later.
void ensure_room(const void* data);

}  // namespace foothill::runtime::memory
