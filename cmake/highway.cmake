find_package(hwy 1.0.3 CONFIG QUIET)
if(NOT hwy_FOUND)
  message(FATAL_ERROR
    "Foothill needs Google Highway 1.0.3 or later, and none was found. Install it with one of:\n"
    "  sudo apt-get install libhwy-dev\n"
    "  sudo dnf install highway-devel\n"
    "  conda install -c conda-forge libhwy\n"
    "If it is in an unusual place, add that prefix to CMAKE_PREFIX_PATH.")
endif()

add_library(foothill_highway INTERFACE)
target_link_libraries(foothill_highway INTERFACE hwy::hwy)
# VNNI needs opting in before Highway 1.3. SSSE3 adds nothing that the kernels use. SVE vectors
# cannot be kept in arrays, as the matmul tiles are, so Arm uses NEON.
target_compile_definitions(foothill_highway INTERFACE
  HWY_WANT_AVX3_DL
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
