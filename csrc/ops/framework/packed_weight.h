// The use that FRACTAL_NZ has on a CPU: a weight in it stays packed between products.
#pragma once

#include "kernels/gemm/matmul.h"
#include "ops/framework/matrices.h"
#include "runtime/memory/layout.h"
#include "runtime/memory/prepack.h"

namespace foothill::ops {

inline void multiply_matrices(const kernels::MatmulShape& shape, const at::Tensor& a,
                              const at::Tensor& b, const kernels::Epilogue& destination) {
  const kernels::InputMatrix weight = read_matrices(b);
  // A few rows are quicker streamed past the weight as it is than past its float32 copy.
  if (shape.m > kernels::kMaxGemvM && shape.k != 0 && b.numel() != 0 &&
      runtime::has_private_format(b) && chips::is_nz(runtime::format_of(b))) {
    const int64_t batch = weight.batch_stride == 0 ? 1 : shape.batch;
    const size_t bytes = sizeof(float) * batch * shape.k * kernels::round_up(shape.n, 64);
    const auto packed = runtime::prepacked(b, {}, bytes, [&] {
      return kernels::PackedMatrix({batch, 0, shape.k, shape.n}, weight, torch_threads());
    });
    if (packed->suits_current_isa()) {
      return kernels::matmul(shape, read_matrices(a), weight, *packed, destination,
                             torch_threads());
    }
  }
  kernels::matmul(shape, read_matrices(a), weight, destination, torch_threads());
}

}  // namespace foothill::ops
