// Which chips have the fused operators of language and diffusion models.
//
// A manual page that names the A2 is taken to cover the A3, which has the same cores, and the 950,
// which most pages predate.
#pragma once

#include "chips/capabilities.h"

namespace foothill::chips {

inline constexpr Families kFromA2 = kA2 | kA3 | k950;

// clang-format off

// Norms, rotary embedding, activations and losses.

// Attention.

// Mixture of experts.

// clang-format on

}  // namespace foothill::chips
