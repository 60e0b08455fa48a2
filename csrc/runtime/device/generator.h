// Random generators. Each owns a CPU generator, so a seed gives the numbers it gives on the CPU.
#pragma once

#include <ATen/core/Generator.h>

namespace foothill::runtime {

at::Generator new_generator(c10::DeviceIndex device);
const at::Generator& default_generator(c10::DeviceIndex device);

// What CPU kernels draw from on behalf of an npu generator.
const at::Generator& cpu_generator_of(const at::Generator& generator);

}  // namespace foothill::runtime
