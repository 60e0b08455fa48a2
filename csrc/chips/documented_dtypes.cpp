// The dtypes that Ascend's manual gives for each operator's input, on A2, A3 and 950.
//
// Source: the native API pages of Ascend/pytorch, and the dtypes that Ascend/op-plugin's tests
// expect to work. An entry joins all that is said of the function, the method, the in-place form
// and the functions and modules that lead straight to the operator.
#include "chips/operators.h"

namespace foothill::chips {
namespace {

using namespace dtypes;

// clang-format off
constexpr DocumentedDtypes kDocumented[] = {
    {kFloat32,
     "linalg_cholesky polar"},
    {kFloat16 | kFloat32,
     "_prelu_kernel addbmm celu frac hardshrink hardswish histc lerp logaddexp2 "
     "multilabel_margin_loss multinomial native_batch_norm vdot"},
    {kInt32 | kInt64,
     "one_hot"},
    {kInt64 | kFloat32,
     "scatter_reduce"},
    {kFloat16 | kFloat32 | kFloat64,
     "adaptive_max_pool3d sinh"},
    {kFloat32 | kComplex,
     "slogdet"},
    {kFloats,
     "_cdist_forward _log_softmax adaptive_avg_pool2d adaptive_avg_pool3d addmm avg_pool2d baddbmm "
     "binary_cross_entropy binary_cross_entropy_with_logits cdist gelu hann_window kl_div "
     "linalg_vector_norm logit matmul mish mm mv nanmean native_group_norm native_layer_norm "
     "normal scaled_dot_product_attention silu soft_margin_loss softplus softshrink std var"},
    {kInt32 | kFloat16 | kFloat32,
     "hardsigmoid kthvalue"},
    {kInt64 | kFloat16 | kFloat32,
     "index_put"},
    {kBool | kInt64 | kFloat16 | kFloat32,
     "erfc"},
    {kFloat32 | kFloat64 | kComplex,
     "linalg_qr linalg_solve_triangular"},
    {kFloats | kComplex64,
     "convolution"},
    {kFloats | kFloat64,
     "_softmax exponential glu leaky_relu softmax"},
    {kBool | kInt32 | kInt64 | kFloat16 | kFloat32,
     "index_fill"},
    {kBool | kInt64 | kFloats,
     "min"},
    {kFloats | kComplex,
     "mean"},
    {kInt16 | kInt32 | kInt64 | kFloat16 | kFloat32,
     "remainder"},
    {kInt32 | kInt64 | kFloats,
     "embedding"},
    {kInt64 | kFloats | kFloat64,
     "addcdiv"},
    {kIntegers,
     "bincount bitwise_left_shift"},
    {kBool | kInt16 | kInt32 | kInt64 | kFloat16 | kFloat32,
     "gather logaddexp masked_select repeat_interleave"},
    {kBool | kInt32 | kInt64 | kFloats,
     "max sign"},
    {kBool | kInt64 | kFloats | kFloat64,
     "erf expm1"},
    {kBool | kIntegers,
     "bitwise_and bitwise_not bitwise_or bitwise_xor"},
    {kInt32 | kInt64 | kFloats | kFloat64,
     "arange"},
    {kInt8 | kInt32 | kInt64 | kFloats,
     "_foreach_neg"},
    {kUInt8 | kInt8 | kInt32 | kFloats,
     "dot"},
    {kBool | kInt8 | kInt16 | kInt32 | kInt64 | kFloat16 | kFloat32,
     "take"},
    {kBool | kInt8 | kInt32 | kInt64 | kFloats,
     "masked_fill"},
    {kBool | kUInt8 | kInt8 | kInt32 | kInt64 | kFloat16 | kFloat32,
     "roll"},
    {kInt16 | kInt32 | kInt64 | kFloats | kFloat64,
     "pow"},
    {kIntegers | kFloat16 | kFloat32,
     "addmv argmin argsort ceil sort threshold trunc"},
    {kUInt8 | kInt8 | kInt32 | kInt64 | kFloat16 | kFloat32 | kFloat64,
     "max_unpool2d"},
    {kUInt8 | kInt8 | kInt32 | kInt64 | kFloats,
     "fmod relu"},
    {kBool | kInt64 | kFloats | kFloat64 | kComplex,
     "exp"},
    {kBool | kIntegers | kFloat16 | kFloat32,
     "addr amin aminmax atan2 floor_divide index_add isclose log1p logical_not logsumexp xlogy"},
    {kInt8 | kInt32 | kInt64 | kFloats | kComplex,
     "neg"},
    {kIntegers | kFloat16 | kFloat32 | kFloat64,
     "bucketize searchsorted"},
    {kIntegers | kFloats,
     "clamp median"},
    {kUInt8 | kInt8 | kInt32 | kInt64 | kFloats | kFloat64,
     "addcmul"},
    {kBool | kInt32 | kInt64 | kFloats | kFloat64 | kComplex,
     "sgn"},
    {kBool | kIntegers | kFloat16 | kFloat32 | kComplex64,
     "angle"},
    {kBool | kIntegers | kFloat16 | kFloat32 | kFloat64,
     "acos fill_diagonal"},
    {kBool | kIntegers | kFloats,
     "_foreach_asin erfinv exp2 eye gt index_select isneginf isposinf le lt maximum minimum "
     "nan_to_num nansum random tril triu"},
    {kIntegers | kFloat16 | kFloat32 | kComplex,
     "put"},
    {kIntegers | kFloats | kFloat64,
     "argmax cumprod floor hardtanh isin round topk uniform"},
    {kBool | kInt16 | kInt32 | kInt64 | kFloats | kFloat64 | kComplex,
     "linspace"},
    {kBool | kIntegers | kFloat16 | kFloat32 | kComplex,
     "asinh atanh cumsum flip index_copy logical_xor prod repeat"},
    {kBool | kIntegers | kFloats | kFloat64,
     "_foreach_sqrt abs add all amax any asin atan div elu equal ge isfinite masked_scatter ones "
     "scatter_add stack sum tanh"},
    {kBool | kIntegers | kFloats | kComplex,
     "count_nonzero eq logical_and logical_or mul ne reciprocal rsqrt sin"},
    {kBool | kIntegers | kFloats | kFloat64 | kComplex64,
     "cat"},
    {kIntegers | kFloats | kFloat64 | kComplex,
     "sub"},
    {kBool | kIntegers | kFloats | kFloat64 | kComplex,
     "acosh bernoulli bmm cos cosh fill full isnan log log10 log2 ones_like scatter sigmoid sqrt "
     "tan where zero"},
};
// clang-format on

}  // namespace

std::span<const DocumentedDtypes> documented_dtypes() {
  return kDocumented;
}

}  // namespace foothill::chips
