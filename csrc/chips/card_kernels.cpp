// The ATen operators that have a kernel on the card.
//
// Source: the operator lists of Ascend/op-plugin and Ascend/pytorch, for PyTorch 2.13. A bare name
// stands for every overload and the in-place form; a name with an overload overrides that.
#include "chips/operators.h"

namespace foothill::chips {
namespace {

// clang-format off
constexpr std::string_view kBothGenerations =
    "__lshift__ __or__ __rshift__ _adaptive_avg_pool2d _adaptive_avg_pool2d_backward "
    "_adaptive_avg_pool3d _adaptive_avg_pool3d_backward _add_relu _aminmax "
    "_amp_foreach_non_finite_check_and_unscale _cdist_backward _cdist_forward _conv_depthwise2d "
    "_convolution _copy_from_and_resize _ctc_loss _ctc_loss_backward _cummax_helper _cummin_helper "
    "_embedding_bag _embedding_bag_forward_only _embedding_bag_per_sample_weights_backward "
    "_index_put_impl _lazy_clone _linalg_svd _local_scalar_dense _log_softmax "
    "_log_softmax_backward_data _native_batch_norm_legit _nnpack_spatial_convolution "
    "_pdist_forward _pin_memory _prelu_kernel _prelu_kernel_backward _reshape_alias "
    "_slow_conv2d_backward _slow_conv2d_forward _softmax _softmax_backward_data _to_copy "
    "_to_sparse _unique _unique2 abs acos acosh adaptive_avg_pool2d adaptive_avg_pool3d "
    "adaptive_avg_pool3d_backward adaptive_max_pool2d adaptive_max_pool2d_backward add addbmm "
    "addcdiv addcmul addmm addmv addr affine_grid_generator affine_grid_generator_backward all "
    "amax amin aminmax.out any arange argmax argmin argsort as_strided asin asinh atan atan2 atanh "
    "avg_pool2d avg_pool2d_backward avg_pool3d avg_pool3d_backward baddbmm bartlett_window "
    "batch_norm_backward_elemt batch_norm_backward_reduce batch_norm_elemt "
    "batch_norm_gather_stats_with_counts batch_norm_stats bernoulli binary_cross_entropy "
    "binary_cross_entropy_backward binary_cross_entropy_with_logits bincount bitwise_and "
    "bitwise_not bitwise_or bitwise_xor blackman_window bmm cat cdist ceil celu channel_shuffle "
    "clamp clamp_max clamp_min clone col2im complex constant_pad_nd contiguous conv_tbc "
    "conv_tbc_backward convolution convolution_backward convolution_backward_overrideable "
    "convolution_overrideable copy cos cosh count_nonzero cumprod cumsum div dot elu elu_backward "
    "embedding embedding_dense_backward embedding_renorm empty empty_like empty_strided eq equal "
    "erf erfc erfinv exp exp2 expm1 eye fill fill_diagonal flatten_dense_tensors flip floor "
    "floor_divide fmod frac full gather gcd ge gelu gelu_backward glu glu_backward grid_sampler_2d "
    "grid_sampler_2d_backward grid_sampler_3d grid_sampler_3d_backward gru gt hamming_window "
    "hann_window hardshrink hardshrink_backward hardsigmoid hardsigmoid_backward hardswish "
    "hardswish_backward hardtanh hardtanh_backward histc im2col index index_add index_copy "
    "index_fill index_put index_select inverse is_pinned is_set_to isclose isfinite isin isnan "
    "isneginf isposinf kl_div kthvalue l1_loss le leaky_relu leaky_relu_backward lerp linalg_cross "
    "linalg_qr linalg_vector_norm linspace log log10 log1p log2 log_sigmoid log_sigmoid_backward "
    "log_sigmoid_forward logaddexp logaddexp2 logical_and logical_not logical_or logical_xor "
    "logspace logsumexp lstm lt masked_fill masked_scatter masked_select matmul matmul_backward "
    "max max_pool2d_with_indices max_pool2d_with_indices_backward max_pool3d_with_indices "
    "max_pool3d_with_indices_backward max_unpool2d max_unpool3d maximum mean median min minimum "
    "mish mish_backward mm mse_loss mse_loss_backward mul multilabel_margin_loss "
    "multilabel_margin_loss_forward multinomial mv nan_to_num nanmedian native_batch_norm "
    "native_batch_norm_backward native_dropout native_dropout_backward native_group_norm "
    "native_group_norm_backward native_layer_norm native_layer_norm_backward ne neg "
    "new_empty_strided nll_loss2d_backward nll_loss2d_forward nll_loss_backward nll_loss_forward "
    "nonzero norm normal one_hot ones ones_like pdist polar pow prod put quantize_per_channel "
    "quantize_per_tensor random randperm range reciprocal record_stream reflection_pad1d "
    "reflection_pad1d_backward reflection_pad2d reflection_pad2d_backward relu remainder renorm "
    "repeat repeat_interleave replication_pad1d replication_pad1d_backward replication_pad2d "
    "replication_pad2d_backward resize resize_as roll round rrelu_with_noise rsqrt rsub scatter "
    "scatter_add searchsorted set sgn sigmoid sigmoid_backward sign silu silu_backward sin sinc "
    "sinh slogdet slow_conv_dilated2d slow_conv_transpose2d smooth_l1_loss smooth_l1_loss_backward "
    "soft_margin_loss soft_margin_loss_backward softmax softplus softplus_backward softshrink "
    "softshrink_backward sort sqrt squeeze stack std std_mean sub sum take tan tanh tanh_backward "
    "threshold threshold_backward topk trace triangular_solve tril tril_indices triu triu_indices "
    "trunc unfold uniform unique_consecutive unique_dim unsqueeze upsample_bicubic2d "
    "upsample_bicubic2d_backward upsample_bilinear2d upsample_bilinear2d_backward "
    "upsample_linear1d upsample_linear1d_backward upsample_nearest1d upsample_nearest1d_backward "
    "upsample_nearest2d upsample_nearest2d_backward upsample_nearest3d upsample_nearest3d_backward "
    "upsample_trilinear3d upsample_trilinear3d_backward var var_mean vdot view where xlogy zero "
    "zeros";

constexpr std::string_view kAclnnOnly =
    "_addmm_activation _amp_update_scale _chunk_cat _fft_c2c _fft_c2r _fft_r2c _foreach_abs "
    "_foreach_acos _foreach_add _foreach_addcdiv _foreach_addcmul _foreach_asin _foreach_atan "
    "_foreach_ceil _foreach_clamp_max _foreach_clamp_min _foreach_copy _foreach_cos _foreach_cosh "
    "_foreach_div _foreach_erf _foreach_erfc _foreach_exp _foreach_expm1 _foreach_floor "
    "_foreach_frac _foreach_lerp _foreach_log _foreach_log10 _foreach_log1p _foreach_log2 "
    "_foreach_maximum _foreach_minimum _foreach_mul _foreach_neg _foreach_norm _foreach_pow "
    "_foreach_reciprocal _foreach_round _foreach_sigmoid _foreach_sign _foreach_sin _foreach_sinh "
    "_foreach_sqrt _foreach_sub _foreach_tan _foreach_tanh _foreach_trunc _foreach_zero "
    "_fused_adamw _fused_sdp_choice _fused_sgd _masked_scale _masked_softmax "
    "_native_multi_head_attention _pack_padded_sequence _pad_packed_sequence _scaled_grouped_mm "
    "_scaled_grouped_mm_v2 _scaled_mm _scaled_mm_v2 _thnn_fused_gru_cell _thnn_fused_lstm_cell "
    "_thnn_fused_lstm_cell_backward_impl _transform_bias_rescale_qkv _upsample_bicubic2d_aa "
    "_upsample_bicubic2d_aa_backward _upsample_bilinear2d_aa _upsample_bilinear2d_aa_backward "
    "_upsample_nearest_exact1d _upsample_nearest_exact1d_backward _upsample_nearest_exact2d "
    "_upsample_nearest_exact2d_backward _upsample_nearest_exact3d "
    "_upsample_nearest_exact3d_backward _weight_norm adaptive_max_pool3d "
    "adaptive_max_pool3d_backward addmm.dtype addmm.dtype_out aminmax angle argsort.stable "
    "baddbmm.dtype baddbmm.dtype_out bitwise_left_shift bitwise_right_shift bmm.dtype "
    "bmm.dtype_out bucketize exponential fft_fftshift fft_ifftshift index_copy.out "
    "isin.Tensor_Tensor isin.Tensor_Tensor_out leaky_relu_backward.grad_input linalg_cholesky "
    "linalg_solve_triangular logit logit_backward mm.dtype mm.dtype_out nanmean nansum "
    "reflection_pad3d reflection_pad3d_backward repeat_interleave.Tensor replication_pad3d "
    "replication_pad3d_backward scaled_dot_product_attention scatter_reduce signbit sort.stable "
    "sort.values_stable split_with_sizes_copy stft unfold_backward view_as_complex view_as_real";

constexpr std::string_view kAclopOnly = "lstm_cell slow_conv3d_forward";

// Overloads that the card lacks, of operators that it has.
constexpr std::string_view kMissing =
    "_add_relu.Scalar _add_relu_.Scalar _ctc_loss.Tensor _ctc_loss_backward.Tensor "
    "_fused_adamw_.tensor_lr _native_batch_norm_legit.no_stats "
    "_native_batch_norm_legit.no_stats_out _native_batch_norm_legit.out _scaled_mm.out "
    "_scaled_mm_v2.out _slow_conv2d_backward.grad_input gelu_backward.grad_input "
    "hardsigmoid_backward.grad_input index.Tensor_out max.unary_out min.unary_out "
    "nanmedian.dim_values quantize_per_tensor.tensor_qparams quantize_per_tensor.tensors "
    "scatter.reduce scatter.reduce_out scatter.value_reduce scatter.value_reduce_out "
    "scatter_.reduce scatter_.value_reduce scatter_add.out searchsorted.Scalar_out "
    "threshold_backward.grad_input upsample_linear1d_backward.grad_input";
// clang-format on

constexpr KernelList kLists[] = {{{.aclop = true, .aclnn = true}, kBothGenerations},
                                 {{.aclop = false, .aclnn = true}, kAclnnOnly},
                                 {{.aclop = true, .aclnn = false}, kAclopOnly},
                                 {{.aclop = false, .aclnn = false}, kMissing}};

}  // namespace

std::span<const KernelList> card_kernels() {
  return kLists;
}

}  // namespace foothill::chips
