#include "kernels/elementwise/copy.h"

#include <cstring>

namespace foothill::kernels {
namespace {

// Through memcpy, since the elements have other types and may be misaligned.
template <int64_t kSize>
void copy_rows(const Loop& loop, const char* from, char* to, const Threads& threads) {
  const int64_t to_step = loop.steps()[0];
  const int64_t from_step = loop.steps()[1];
  loop.for_each_row(threads, [=](const Loop::Offsets& offsets, int64_t length) {
    char* __restrict target = to + offsets[0] * kSize;
    const char* __restrict source = from + offsets[1] * kSize;
    if (to_step == 1 && from_step == 1) {
      std::memcpy(target, source, length * kSize);
    } else if (to_step == 1 && from_step == 0) {
      std::array<char, kSize> value;
      std::memcpy(value.data(), source, kSize);
      if (value == std::array<char, kSize>{}) {
        std::memset(target, 0, length * kSize);
        return;
      }
      for (int64_t i = 0; i < length; ++i) std::memcpy(target + i * kSize, value.data(), kSize);
    } else {
      for (int64_t i = 0; i < length; ++i) {
        std::memcpy(target + i * to_step * kSize, source + i * from_step * kSize, kSize);
      }
    }
  });
}

}  // namespace

void copy_elements(const Loop& loop, int64_t element_size, const void* from, void* to,
                   const Threads& threads) {
  const auto copy = element_size == 1   ? copy_rows<1>
                    : element_size == 2 ? copy_rows<2>
                    : element_size == 4 ? copy_rows<4>
                                        : copy_rows<8>;
  copy(loop, static_cast<const char*>(from), static_cast<char*>(to), threads);
}

}  // namespace foothill::kernels
