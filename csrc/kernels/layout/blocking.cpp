#include "kernels/layout/blocking.h"

#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/layout/blocking.cpp"
#include <hwy/foreach_target.h>

#include "kernels/layout/fractals-inl.h"
#include "kernels/layout/pieces-inl.h"
#include "kernels/layout/planes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace blocking {

template <class T>
void transpose_channels(const Blocking& b, char* plain_bytes, char* blocked_bytes, bool packs,
                        const Threads& threads) {
  T* const plain = reinterpret_cast<T*>(plain_bytes);
  T* const blocked = reinterpret_cast<T*>(blocked_bytes);
  if (b.position_stride == b.padded_batch * kBlock && b.batch_stride == kBlock &&
      b.padded_batch % kBlock == 0) {
    if (packs) return FractalMover<T, true>(b, plain, blocked).run(threads);
    return FractalMover<T, false>(b, plain, blocked).run(threads);
  }
  if (packs) return PlaneMover<T, true>::run(b, plain, blocked, threads);
  PlaneMover<T, false>::run(b, plain, blocked, threads);
}

}  // namespace blocking

void rearrange(const Blocking& b, char* plain, char* blocked, bool packs, const Threads& threads) {
  using namespace blocking;
  if (b.batch == 0 || b.channels == 0 || b.positions == 0) return;
  if (b.channels_last) {
    const PieceMover mover(b, plain, blocked);
    return packs ? mover.pack(threads) : mover.unpack(threads);
  }
  if (b.element_size == 1) return transpose_channels<uint8_t>(b, plain, blocked, packs, threads);
  if (b.element_size == 2) return transpose_channels<uint16_t>(b, plain, blocked, packs, threads);
  if (b.element_size == 4) return transpose_channels<uint32_t>(b, plain, blocked, packs, threads);
  if (b.element_size == 8) return transpose_channels<uint64_t>(b, plain, blocked, packs, threads);
  transpose_channels<std::array<uint64_t, 2>>(b, plain, blocked, packs, threads);
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(rearrange);

// One routine serves both directions, and never writes to its source.
void pack(const Blocking& blocking, const void* plain, void* blocked, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(rearrange)
  (blocking, static_cast<char*>(const_cast<void*>(plain)), static_cast<char*>(blocked), true,
   threads);
}

void unpack(const Blocking& blocking, const void* blocked, void* plain, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(rearrange)
  (blocking, static_cast<char*>(plain), static_cast<char*>(const_cast<void*>(blocked)), false,
   threads);
}

// As NDHWC, with the longer side for the positions, along which threads divide the work.
void transpose(const Transposition& shape, const void* from, void* to, const Threads& threads) {
  const bool packs = shape.rows <= shape.columns;
  const int64_t channels = packs ? shape.rows : shape.columns;
  const int64_t positions = packs ? shape.columns : shape.rows;
  const Blocking blocking{.element_size = shape.element_size,
                          .batch = shape.batch,
                          .channels = channels,
                          .positions = positions,
                          .channels_last = false,
                          .block = 16,
                          .batch_stride = channels * positions,
                          .block_stride = 16,
                          .position_stride = channels,
                          .plane = positions,
                          .plane_stride = channels * positions,
                          .padded_batch = shape.batch,
                          .padded_channels = channels,
                          .padded_positions = positions};
  packs ? pack(blocking, from, to, threads) : unpack(blocking, from, to, threads);
}

}  // namespace foothill::kernels
#endif
