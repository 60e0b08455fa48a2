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
# SSSE3 adds nothing that the kernels use, nor do the later variants of AVX-512. SVE vectors cannot be
# kept in arrays, as the matmul tiles are, so Arm uses NEON.
set(disabled_targets "HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128")
get_target_property(hwy_headers hwy::hwy INTERFACE_INCLUDE_DIRECTORIES)
file(READ "${hwy_headers}/hwy/detect_targets.h" known_targets)
foreach(target HWY_AVX3_ZEN4 HWY_AVX3_SPR HWY_AVX10_2 HWY_AVX10_2_512)
  if(known_targets MATCHES "#define ${target} ")
    string(APPEND disabled_targets "|${target}")
  endif()
endforeach()
# VNNI needs opting in before Highway 1.3.
target_compile_definitions(foothill_highway INTERFACE
  HWY_WANT_AVX3_DL "HWY_DISABLED_TARGETS=(${disabled_targets})")
