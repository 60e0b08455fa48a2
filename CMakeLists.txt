cmake_minimum_required(VERSION 3.25)
project(foothill LANGUAGES CXX)

option(FOOTHILL_KERNELS_ONLY "Build only the SIMD kernels, which need no PyTorch" OFF)
option(FOOTHILL_TESTS "Build the kernel tests, which need GoogleTest" OFF)
option(FOOTHILL_BATCHES "Compile sources in batches: quicker from cold, slower after an edit" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
add_compile_options(-Wall -Wextra -fno-semantic-interposition)

# One target for each folder of csrc/, made of every source in it.
function(foothill_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/csrc/${name}/*.cpp")
  add_library(foothill_${name} OBJECT ${sources})
  target_include_directories(foothill_${name} PUBLIC "${PROJECT_SOURCE_DIR}/csrc")
  target_link_libraries(foothill_${name} PUBLIC ${ARGN})
endfunction()

include(cmake/highway.cmake)
foothill_layer(kernels foothill_highway)
target_compile_options(foothill_kernels PRIVATE -fno-math-errno)

if(FOOTHILL_TESTS)
  enable_testing()
  add_subdirectory(tests/kernels)
endif()

if(FOOTHILL_KERNELS_ONLY)
  return()
endif()

include(cmake/torch.cmake)
foothill_layer(chips)
include(cmake/rules.cmake)
foothill_layer(runtime foothill_chips foothill_torch)
foothill_layer(delegate foothill_runtime)
foothill_layer(dispatch foothill_delegate)
foothill_layer(distributed foothill_dispatch foothill_kernels)
foothill_layer(ops foothill_distributed)
foothill_layer(api foothill_ops)
include(cmake/operators.cmake)

# The device and its operators, with no Python in them.
add_library(foothill SHARED)
target_link_libraries(foothill
  PRIVATE foothill_kernels foothill_chips foothill_runtime foothill_delegate foothill_dispatch foothill_distributed
    foothill_ops foothill_api
  PUBLIC foothill_torch)
target_include_directories(foothill PUBLIC csrc csrc/api)

function(foothill_python_module name folder)
  file(GLOB sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/csrc/bindings/${folder}/*.cpp")
  Python_add_library(${name} MODULE WITH_SOABI ${sources})
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden)
  target_compile_options(${name} PRIVATE -O1)
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

foothill_python_module(_C native foothill foothill_torch_python)
foothill_python_module(_chips chips foothill_chips foothill_highway foothill_torch_headers)
target_sources(_chips PRIVATE csrc/kernels/common/isa.cpp)
target_compile_definitions(_chips PRIVATE
  FOOTHILL_TORCH_VERSION="${TORCH_VERSION}" FOOTHILL_TORCH_HAS_XPU=$<BOOL:${torch_has_xpu}>
  FOOTHILL_HIGHWAY_VERSION="${hwy_VERSION}")

# PyTorch's headers cost several seconds in each unit. So the sources of a folder are compiled as one
# unit, and their private names must differ.
foreach(target foothill_runtime foothill_delegate foothill_dispatch foothill_distributed foothill_ops _C)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${FOOTHILL_BATCHES} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    string(REGEX REPLACE ".*/(csrc|generated)/(.*)/[^/]*" "\\2" folder "${source}")
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endforeach()

# Even so they would be most of a small family's time, so they are also precompiled.
if(FOOTHILL_BATCHES)
  target_precompile_headers(foothill_runtime PRIVATE
    <ATen/core/Tensor.h> <ATen/core/dispatch/Dispatcher.h> <torch/library.h>)
  foreach(layer delegate dispatch distributed ops api)
    target_precompile_headers(foothill_${layer} REUSE_FROM foothill_runtime)
  endforeach()
endif()

# Never built here: this gives clang-tidy and editors the example's flags.
add_executable(cpp_example EXCLUDE_FROM_ALL examples/cpp/fit.cpp)
target_link_libraries(cpp_example PRIVATE foothill)

include(cmake/package.cmake)
include(cmake/sanitizers.cmake)
