#include "kernels/common/amx/scope.h"

#include <hwy/base.h>

namespace foothill::kernels {

AmxScope::AmxScope() {
#if HWY_ARCH_X86_64
  static constexpr struct alignas(64) {
    uint8_t palette[16] = {1};
    uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  } kShapes;
  asm volatile("ldtilecfg %0" : : "m"(kShapes));
#endif
}

AmxScope::~AmxScope() {
#if HWY_ARCH_X86_64
  asm volatile("tilerelease");
#endif
}

}  // namespace foothill::kernels
