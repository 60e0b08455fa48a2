// The use that FRACTAL_NZ has on a CPU: a weight in it keeps its packed image between products.
#pragma once

#include "kernels/gemm/matmul.h"
#include "ops/framework/matrices.h"
#include "runtime/memory/layout.h"

namespace foothill::ops {

inline void multiply_matrices(const kernels::MatmulShape& shape, const at::Tensor& a,
                              const at::Tensor& b, const kernels::Epilogue& destination) {
  const kernels::InputMatrix weight = read_matrices(b);
  // A few rows are quicker streamed past the weight as it is than past its float32 image.
  if (shape.m > kernels::kMaxGemvM && shape.k != 0 && b.numel() != 0 &&
      runtime::has_private_format(b) && chips::is_nz(runtime::format_of(b))) {
    const auto image = runtime::cached_image(b, {}, [&] {
      const int64_t batch = weight.batch_stride == 0 ? 1 : shape.batch;
      return kernels::PackedMatrix({batch, 0, shape.k, shape.n}, weight, torch_threads());
    });
    if (image->suits_current_isa()) {
      return kernels::matmul(shape, read_matrices(a), weight, *image, destination, torch_threads());
    }
  }
  kernels::matmul(shape, read_matrices(a), weight, destination, torch_threads());
}

}  // namespace foothill::ops
