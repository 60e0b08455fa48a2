// A libtorch program on the npu: it fits a line, calls an Ascend operator and meets a chip's rule.
#include <ATen/TensorOperators.h>
#include <ATen/ops/group_norm.h>
#include <ATen/ops/linspace.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/zeros.h>
#include <foothill.h>

#include <exception>
#include <iostream>

namespace {

void fit_line(at::Device npu) {
  const at::Tensor x = at::linspace(-1, 1, 64, npu);
  const at::Tensor y = 3 * x + 2;
  const at::Tensor line = at::zeros({2}, npu).requires_grad_();
  for (int step = 0; step < 100; ++step) {
    at::mse_loss(line[0] * x + line[1], y).backward();
    line.detach().sub_(line.grad(), /*alpha=*/0.5);
    line.grad().zero_();
  }
  std::cout << "y = " << line[0].item<float>() << " x + " << line[1].item<float>() << " on "
            << line.device() << '\n';
}

void call_ascend_operator(at::Device npu) {
  const at::Tensor x = at::randn({2, 8, 4, 4});
  const auto results =
      foothill::call("npu_group_norm_swish",
                     {x.to(npu), 4, at::ones({8}, npu), at::zeros({8}, npu)}, {{"eps", 1e-3}});
  const at::Tensor expected = at::silu(at::group_norm(x, 4, {}, {}, 1e-3));
  std::cout << "npu_group_norm_swish equals the CPU's: " << std::boolalpha
            << results[0].toTensor().cpu().allclose(expected, 1e-5, 1e-5) << '\n';
}

void meet_a_rule(at::Device npu) {
  try {
    at::ones({1, 2, 3, 3}, npu).contiguous(at::MemoryFormat::ChannelsLast);
  } catch (const c10::Error& error) {
    std::cout << "The card refuses: " << error.what_without_backtrace() << '\n';
  }
}

}  // namespace

int main() {
  try {
    foothill::enable();
    const at::Device npu("npu:0");
    fit_line(npu);
    call_ascend_operator(npu);
    meet_a_rule(npu);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
