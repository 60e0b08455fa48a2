#include "kernels/image/resample.h"

#include <algorithm>
#include <cstring>

#include "kernels/common/paths.h"
#include "kernels/common/shared_work.h"

namespace foothill::kernels {
namespace {

enum class Path { kDoubled, kIndexed };

Path select(const ResampledAxis& across) {
  bool doubles = std::ssize(across.sources) == 2 * across.input;
  for (int64_t i = 0; doubles && i < 2 * across.input; ++i) doubles = across.sources[i] == i / 2;
  return choose_path<Path>({
      {Path::kDoubled, "resample.doubled", doubles},
      {Path::kIndexed, "resample.indexed"},
  });
}

template <class T>
void resample_row(Path path, const ResampledAxis& across, const T* __restrict from,
                  T* __restrict to) {
  if (path == Path::kDoubled) {
    for (int64_t i = 0; i < across.input; ++i) to[2 * i] = to[2 * i + 1] = from[i];
  } else {
    for (const int32_t source : across.sources) *to++ = from[source];
  }
}

template <class T>
void resample_planes(int64_t planes, const ResampledAxis& down, const ResampledAxis& across,
                     const T* x, T* y, const Threads& threads) {
  constexpr int64_t kGrain = 1 << 14;
  const Path path = select(across);
  const int64_t height = std::ssize(down.sources);
  const int64_t width = std::ssize(across.sources);
  share_work(threads, planes * height, divide_up(kGrain, width), [&](int64_t begin, int64_t end) {
    int64_t plane = begin / height;
    int64_t row = begin % height;
    const T* previous = nullptr;
    for (T* to = y + begin * width; to != y + end * width; to += width) {
      const T* from = x + (plane * down.input + down.sources[row]) * across.input;
      if (from == previous && path == Path::kIndexed) {
        std::memcpy(to, to - width, width * sizeof(T));
      } else {
        resample_row(path, across, from, to);
      }
      previous = from;
      if (++row == height) {
        row = 0;
        ++plane;
      }
    }
  });
}

}  // namespace

void resample(int64_t planes, const ResampledAxis& down, const ResampledAxis& across, Input x,
              Output y, const Threads& threads) {
  if (x.precision == Precision::kFloat32) {
    return resample_planes(planes, down, across, x.as<float>(), y.as<float>(), threads);
  }
  resample_planes(planes, down, across, x.as<uint16_t>(), y.as<uint16_t>(), threads);
}

}  // namespace foothill::kernels
