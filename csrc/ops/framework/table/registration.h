#pragma once

namespace foothill::ops {

// Defines every operator of the tables, and registers its kernels. Call it once.
void register_table();

}  // namespace foothill::ops
