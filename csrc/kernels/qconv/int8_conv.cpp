// Chooses the int8 convolution's algorithm. All of them give the same bits.
#include <bit>
#include <cstdint>

#include "kernels/common/paths.h"
#include "kernels/qconv/conv.h"
#include "kernels/qconv/int8_path.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/qconv/int8_conv.cpp"
#include <hwy/foreach_target.h>

#include "kernels/qconv/amx/conv-inl.h"
#include "kernels/qconv/depthwise-inl.h"
#include "kernels/qconv/dot_product-inl.h"
#include "kernels/qconv/gemm_conv-inl.h"
#include "kernels/qconv/sign_trick-inl.h"
#include "kernels/qconv/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace foothill::kernels::HWY_NAMESPACE {
namespace int8 {
namespace {

template <class Algorithm>
Int8ConvPath path_of(int64_t number) {
  const int64_t target = std::countr_zero(uint64_t{HWY_TARGET});
  return {8 * target + number, Algorithm::words_per_group, Algorithm::pack, Algorithm::run};
}

// The image's size has no say, or a weight that serves several sizes would be packed twice.
Int8ConvPath select(const QuantConvShape& shape) {
  return choose_path<Int8ConvPath>({
      {path_of<DepthwiseConv>(0), "int8_conv.depthwise", DepthwiseConv::can_run(shape),
       shape.filters <= 3},
#if FOOTHILL_AMX
      {path_of<AmxConv>(1), "int8_conv.amx", uses_amx()},
#endif
#if FOOTHILL_WINOGRAD
      {path_of<WinogradConv>(2), "int8_conv.winograd", WinogradConv::can_run(shape),
       shape.channels >= 16},
#endif
#if FOOTHILL_SIGN_TRICK
      {path_of<GemmConv<sign_trick::Gemm>>(3), "int8_conv.sign_trick"},
#else
      {path_of<GemmConv<DotProductGemm>>(3), "int8_conv.dot_product"},
#endif
  });
}

}  // namespace
}  // namespace int8

Int8ConvPath select_int8_conv(const QuantConvShape& shape) {
  return int8::select(shape);
}

}  // namespace foothill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foothill::kernels {

HWY_EXPORT(select_int8_conv);

int64_t int8_conv_packing(const QuantConvShape& shape) {
  return HWY_DYNAMIC_DISPATCH(select_int8_conv)(shape).packing;
}

int64_t packed_int8_conv_bytes(const QuantConvShape& shape) {
  return 4 * shape.groups * HWY_DYNAMIC_DISPATCH(select_int8_conv)(shape).words_per_group(shape);
}

void pack_int8_conv(const QuantConvShape& shape, const int8_t* weight, void* packed,
                    const Threads& threads) {
  const Int8ConvPath path = HWY_DYNAMIC_DISPATCH(select_int8_conv)(shape);
  path.pack(shape, weight, static_cast<int32_t*>(packed), threads);
}

void int8_conv(const Int8Conv& conv, const Threads& threads) {
  HWY_DYNAMIC_DISPATCH(select_int8_conv)(conv.shape).run(conv, threads);
}

}  // namespace foothill::kernels
#endif
