# PyTorch's own CMake package demands a CUDA toolkit whenever the wheel is a CUDA build. Foothill
# needs only the CPU libraries, so it asks the interpreter where they are.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

execute_process(COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/users_torch.py"
  OUTPUT_VARIABLE torch_facts OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(POP_FRONT torch_facts TORCH_VERSION TORCH_ROOT torch_has_xpu)
string(REGEX REPLACE "\\+.*" "" TORCH_RELEASE "${TORCH_VERSION}")
if(NOT TORCH_VERSION OR TORCH_VERSION VERSION_LESS 2.10)
  if(NOT TORCH_VERSION)
    set(TORCH_VERSION "none")
  endif()
  message(FATAL_ERROR
    "Foothill builds against PyTorch 2.10 or later, but ${Python_EXECUTABLE} has ${TORCH_VERSION}. "
    "Install one with:\n  ${Python_EXECUTABLE} -m pip install torch==2.13.0")
elseif(TORCH_VERSION VERSION_GREATER_EQUAL 2.15)
  message(WARNING "Foothill has been tried up to PyTorch 2.14, and this is ${TORCH_VERSION}.")
endif()

add_library(foothill_torch_headers INTERFACE)
target_include_directories(foothill_torch_headers SYSTEM INTERFACE
  "${TORCH_ROOT}/include" "${TORCH_ROOT}/include/torch/csrc/api/include")

add_library(foothill_torch INTERFACE)
target_link_directories(foothill_torch INTERFACE "${TORCH_ROOT}/lib")
target_link_libraries(foothill_torch INTERFACE foothill_torch_headers c10 torch_cpu)
# at::parallel_for is inline OpenMP. At run time the library is the one that PyTorch has loaded.
target_compile_options(foothill_torch INTERFACE -fopenmp)
target_link_options(foothill_torch INTERFACE -fopenmp)
# The hot loops are in the kernels, so -O3 here would only cost build time.
set(FOOTHILL_TORCH_OPTIMIZATION -O2 CACHE STRING "For the sources that include PyTorch's headers")
target_compile_options(foothill_torch INTERFACE
  $<$<CONFIG:Release>:${FOOTHILL_TORCH_OPTIMIZATION}>)
if(torch_has_xpu)
  # It changes the layout of DispatchStub, in which ops/aten/products/flash_attention.cpp sets a pointer.
  target_compile_definitions(foothill_torch INTERFACE USE_XPU)
endif()

add_library(foothill_torch_python INTERFACE)
target_link_libraries(foothill_torch_python INTERFACE foothill_torch torch_python)
