// Convolutions and their gradients under the card's own names. ATen's kernels compute them all.
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>

#include <algorithm>
#include <array>
#include <string>

#include "ops/npu/convolution/operators.h"
#include "runtime/memory/layout.h"
#include "runtime/plain_tensor.h"

namespace foothill::ops::convolution {
namespace {

enum class Direction { kOrdinary, kTransposed };
using enum Direction;

constexpr int64_t kEitherRank = 0;
constexpr int64_t kMaxExtent = INT32_MAX;

// The settings of a call that has been checked, and the shape of its result.
class Geometry {
 public:
  Geometry(const Call& call, const args::Convolution& a, int64_t axes, Direction direction,
           int64_t groups)
      : call_(call), a_(a), transposed_(direction == kTransposed), groups_(groups) {
    const int64_t rank = a.input.dim();
    call.check(
        (axes == kEitherRank ? rank == 4 || rank == 5 : rank == axes + 2) && a.weight.dim() == rank,
        kOpsParam, "the input and the weight must both have ",
        axes == kEitherRank ? "4 or 5" : std::to_string(axes + 2), " dimensions, but have shapes ",
        a.input.sym_sizes(), " and ", a.weight.sym_sizes());
    stride_ = per_axis(a.stride, 1);
    padding_ = per_axis(a.padding, 0);
    dilation_ = per_axis(a.dilation, 1);
    extra_ = transposed_ ? per_axis(a.output_padding, 0) : c10::DimVector(rank - 2, 0);
    sizes_ = {a.input.sym_size(0), result_channels()};
    for (int64_t axis = 0; axis < rank - 2; ++axis) sizes_.push_back(result_length(axis));
  }

  Tensor forward() const {
    const at::ScalarType dtype = a_.input.scalar_type();
    if (a_.bias.defined()) call_.check_shape(a_.bias, {sizes_[1]});
    if (call_.is_meta()) return call_.empty(sizes_, dtype);
    return as_image(at::convolution(a_.input, a_.weight.to(dtype),
                                    a_.bias.defined() ? a_.bias.to(dtype) : Tensor(), stride_,
                                    padding_, dilation_, transposed_, extra_, groups_));
  }

  // Those that the mask leaves out are undefined.
  ThreeTensors backward(at::ScalarType weight_dtype, size_t results = 3) const {
    call_.check_like(a_.grad_output, sizes_, a_.input.scalar_type());
    const c10::ArrayRef<bool> mask = a_.output_mask;
    call_.check(mask.size() == results, kOpsParam, "the mask must have ", results,
                " entries, but got ", mask.size());
    const std::array wanted = {mask[0], mask[1], results == 3 && mask[2]};
    const Tensor dx = wanted[0] ? call_.empty_like(a_.input) : Tensor();
    const Tensor dweight = wanted[1] ? call_.empty(a_.weight.sym_sizes(), weight_dtype) : Tensor();
    const Tensor dbias =
        wanted[2] ? call_.empty(c10::SymIntArrayRef(sizes_[1]), a_.input.scalar_type()) : Tensor();
    if (call_.is_meta()) return {dx, dweight, dbias};
    const auto [x, weight, bias] = at::convolution_backward(
        a_.grad_output.to(at::kFloat), a_.input.to(at::kFloat), a_.weight.to(at::kFloat),
        a_.grad_output.sizes().slice(1, 1), stride_, padding_, dilation_, transposed_, extra_,
        groups_, wanted);
    return {wanted[0] ? as_image(dx.copy_(x)) : dx, wanted[1] ? dweight.copy_(weight) : dweight,
            wanted[2] ? dbias.copy_(bias) : dbias};
  }

 private:
  // As on the card, entries beyond the last axis are not read.
  c10::DimVector per_axis(const Named<at::IntArrayRef>& values, int64_t least) const {
    const size_t axes = a_.input.dim() - 2;
    const auto fits = [&](int64_t value) { return value >= least && value <= kMaxExtent; };
    call_.check(values.size() >= axes && std::ranges::all_of(values.slice(0, axes), fits),
                kOpsParam, values.name, " must have ", axes, " values from ", least, " to ",
                kMaxExtent, ", but got ", at::IntArrayRef(values));
    return {values.begin(), values.begin() + axes};
  }

  c10::SymInt result_channels() const {
    const c10::SymInt whole = a_.weight.sym_size(0);
    const c10::SymInt part = a_.weight.sym_size(1);
    const c10::SymInt given = a_.input.sym_size(1);
    call_.check(groups_ >= 1 && groups_ <= kMaxExtent && whole > 0 && whole % groups_ == 0 &&
                    part > 0 && is_short(part) && given == (transposed_ ? whole : part * groups_),
                kOpsParam, "a weight of shape ", a_.weight.sym_sizes(), " in ", groups_,
                " groups does not suit an input of shape ", a_.input.sym_sizes());
    return transposed_ ? part * groups_ : whole;
  }

  c10::SymInt result_length(int64_t axis) const {
    const c10::SymInt given = a_.input.sym_size(axis + 2);
    const c10::SymInt kernel = a_.weight.sym_size(axis + 2);
    call_.check(given > 0 && kernel > 0 && is_short(given) && is_short(kernel), kOpsParam,
                "each spatial size must be from 1 to ", kMaxExtent, ", but got shapes ",
                a_.input.sym_sizes(), " and ", a_.weight.sym_sizes());
    const c10::SymInt span = (kernel - 1) * dilation_[axis] + 1;
    const c10::SymInt room = transposed_
                                 ? (given - 1) * stride_[axis] + span - 2 * padding_[axis] - 1
                                 : given + 2 * padding_[axis] - span;
    call_.check(room + extra_[axis] >= 0, kOpsParam, "the result would be empty along axis ", axis,
                ", where the input has ", given, " elements and the kernel spans ", span);
    return transposed_ ? room + extra_[axis] + 1 : room / stride_[axis] + 1;
  }

  bool is_short(const c10::SymInt& size) const {
    return !call_.has_known_sizes() || size <= kMaxExtent;
  }

  // The aclop kernels give float16 images in NC1HWC0.
  Tensor as_image(const Tensor& values) const {
    Tensor result = values.contiguous();
    if (result.dim() == 4 && result.scalar_type() == at::kHalf && runtime::is_plain(result) &&
        call_.generation() == Generation::kAclop) {
      runtime::request_format(result, runtime::Format::kNc1hwc0);
    }
    return result;
  }

  const Call& call_;
  const args::Convolution& a_;
  bool transposed_;
  int64_t groups_;
  c10::DimVector stride_;
  c10::DimVector padding_;
  c10::DimVector dilation_;
  c10::DimVector extra_;
  c10::SymDimVector sizes_;
};

Geometry with_kernel_size(const Call& call, const args::Convolution& a, Direction direction,
                          int64_t groups) {
  Geometry geometry(call, a, 2, direction, groups);
  call.check(a.kernel_size.size() == 2 && a.weight.sym_size(2) == a.kernel_size[0] &&
                 a.weight.sym_size(3) == a.kernel_size[1],
             kOpsParam, "kernel_size must be the last two sizes of weight, ", a.weight.sym_sizes(),
             ", but got ", at::IntArrayRef(a.kernel_size));
  return geometry;
}

}  // namespace

Tensor conv2d(const Call& call, const args::Convolution& a) {
  return Geometry(call, a, 2, kOrdinary, a.groups).forward();
}

Tensor conv3d(const Call& call, const args::Convolution& a) {
  return Geometry(call, a, 3, kOrdinary, a.groups).forward();
}

Tensor convolution(const Call& call, const args::Convolution& a) {
  return Geometry(call, a, kEitherRank, kOrdinary, a.groups).forward();
}

Tensor conv_transpose2d(const Call& call, const args::Convolution& a) {
  return Geometry(call, a, 2, kTransposed, a.groups).forward();
}

Tensor convolution_transpose(const Call& call, const args::Convolution& a) {
  return Geometry(call, a, kEitherRank, kTransposed, a.groups).forward();
}

ThreeTensors conv2d_backward(const Call& call, const args::Convolution& a) {
  return Geometry(call, a, 2, kOrdinary, a.groups).backward(at::kFloat);
}

ThreeTensors conv3d_backward(const Call& call, const args::Convolution& a) {
  return Geometry(call, a, 3, kOrdinary, a.groups).backward(at::kFloat);
}

ThreeTensors convolution_backward(const Call& call, const args::Convolution& a) {
  return Geometry(call, a, kEitherRank, kOrdinary, a.groups).backward(a.weight.scalar_type());
}

ThreeTensors conv_transpose2d_backward(const Call& call, const args::Convolution& a) {
  return Geometry(call, a, 2, kTransposed, a.groups).backward(at::kFloat);
}

ThreeTensors conv_transpose3d_backward(const Call& call, const args::Convolution& a) {
  return Geometry(call, a, 3, kTransposed, a.groups).backward(at::kFloat);
}

ThreeTensors convolution_transpose_backward(const Call& call, const args::Convolution& a) {
  return Geometry(call, a, kEitherRank, kTransposed, a.groups).backward(a.weight.scalar_type());
}

TwoTensors conv_depthwise2d_backward(const Call& call, const args::Convolution& a) {
  const int64_t groups = a.input.dim() > 1 ? a.input.sym_size(1).guard_int(__FILE__, __LINE__) : 1;
  const auto [dx, dweight, dbias] =
      with_kernel_size(call, a, kOrdinary, groups).backward(a.weight.scalar_type(), /*results=*/2);
  return {dx, dweight};
}

ThreeTensors slow_conv_dilated2d_backward(const Call& call, const args::Convolution& a) {
  return with_kernel_size(call, a, kOrdinary, 1).backward(a.weight.scalar_type());
}

ThreeTensors slow_conv_transpose2d_backward(const Call& call, const args::Convolution& a) {
  const bool widens = call.generation() == Generation::kAclop;
  return with_kernel_size(call, a, kTransposed, 1)
      .backward(widens ? at::kFloat : a.weight.scalar_type());
}

}  // namespace foothill::ops::convolution
