cmake_minimum_required(VERSION 3.25)
project(foothill LANGUAGES CXX)

option(FOOTHILL_KERNELS_ONLY "Build only the SIMD kernels, which need no PyTorch" OFF)
option(FOOTHILL_TESTS "Build the kernel tests, which need GoogleTest" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
add_compile_options(-Wall -Wextra)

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
