# The builds of scripts/sanitize. Only the layers under test are instrumented, so a compiler cache
# shares the rest with the ordinary build.
set(FOOTHILL_SANITIZE "" CACHE STRING "address (which includes undefined), thread, or nothing")

if(FOOTHILL_TESTS)
  add_executable(runtime_tests tests/robustness/runtime_test.cpp)
  find_package(GTest REQUIRED)
  target_link_libraries(runtime_tests PRIVATE foothill_runtime foothill_chips GTest::gtest_main)
  set_target_properties(runtime_tests PROPERTIES BUILD_RPATH "${TORCH_ROOT}/lib")
  add_test(NAME runtime COMMAND runtime_tests)
endif()

if(FOOTHILL_SANITIZE STREQUAL "address")
  set(sanitizers -fsanitize=address,undefined)
  # A null pointer faults by itself. Those checks, and inline ones, multiply the build time.
  set(tuning -fno-sanitize-recover=all -fno-sanitize=null,object-size,vptr
    -fsanitize=float-cast-overflow -fno-sanitize-address-use-after-scope
    $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
  set(layers foothill_chips foothill_runtime foothill_delegate foothill_dispatch foothill_ops)
elseif(FOOTHILL_SANITIZE STREQUAL "thread")
  set(sanitizers -fsanitize=thread)
  set(tuning)
  set(layers foothill_chips foothill_runtime)
  # How work is shared among threads does not depend on the instruction set.
  target_compile_definitions(foothill_kernels PRIVATE HWY_COMPILE_ONLY_STATIC)
elseif(FOOTHILL_SANITIZE)
  message(FATAL_ERROR "FOOTHILL_SANITIZE must be address or thread, but got ${FOOTHILL_SANITIZE}")
else()
  return()
endif()

# Options from the last library come last on the command line, so this -O wins over the others.
function(foothill_instrument name level)
  add_library(${name} INTERFACE)
  target_compile_options(${name} INTERFACE -g1 -fno-omit-frame-pointer ${sanitizers} ${tuning} ${level})
  foreach(target IN LISTS ARGN)
    target_link_libraries(${target} PRIVATE ${name})
  endforeach()
endfunction()

foothill_instrument(sanitized_kernels -O1 foothill_kernels)
foothill_instrument(sanitized_layers -O0 ${layers} runtime_tests)
foreach(target foothill kernel_tests runtime_tests)
  target_link_options(${target} PRIVATE ${sanitizers})
endforeach()
