# PyTorch's own CMake package demands a CUDA toolkit whenever the wheel is a CUDA build. Foothill
# needs only the CPU libraries, so it asks the interpreter where they are.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

execute_process(
  COMMAND "${CMAKE_COMMAND}" -E env --unset=FOOTHILL_CHIP TORCH_DEVICE_BACKEND_AUTOLOAD=0
    "${Python_EXECUTABLE}" -W ignore -c
    "import torch; print(torch.__path__[0], torch.__version__, int(torch._C._has_xpu), sep=';')"
  OUTPUT_VARIABLE torch_facts OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "Foothill builds against PyTorch, which ${Python_EXECUTABLE} cannot import. "
    "Install it with:\n  ${Python_EXECUTABLE} -m pip install torch==2.13.0")
endif()
list(POP_FRONT torch_facts TORCH_ROOT TORCH_VERSION torch_has_xpu)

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
target_compile_options(foothill_torch INTERFACE $<$<CONFIG:Release>:-O2>)
if(torch_has_xpu)
  # It changes the layout of DispatchStub, in which ops/routes.cpp sets a pointer.
  target_compile_definitions(foothill_torch INTERFACE USE_XPU)
endif()

add_library(foothill_torch_python INTERFACE)
target_link_libraries(foothill_torch_python INTERFACE foothill_torch torch_python)
