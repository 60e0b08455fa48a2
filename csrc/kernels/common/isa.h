// The instruction sets that the kernels were compiled for, and the choice among them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace foothill::kernels {

// Those that this processor can run, best first.
std::vector<std::string> available_isas();

std::string current_isa();

// "amx" is "avx512_vnni" with Intel's matrix unit, which works on squares of this many words.
bool uses_amx();
inline constexpr int64_t kAmxSide = 16;

// Sets the calling thread's unit up for such squares, where uses_amx() holds.
// Only one may live on a thread.
class MatrixUnit {
 public:
  MatrixUnit();
  ~MatrixUnit();  // Releasing the registers makes context switches cheap again.
  MatrixUnit(const MatrixUnit&) = delete;
  MatrixUnit& operator=(const MatrixUnit&) = delete;
};

// Throws std::invalid_argument, listing the choices, unless `name` is empty or an instruction set
// of this build, in any letter case.
void check_isa(std::string_view name);

// Makes the kernels use nothing better than `name`; empty lifts the cap. No kernel may be running.
void cap_isa(std::string_view name);

}  // namespace foothill::kernels
