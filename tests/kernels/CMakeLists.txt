find_package(GTest REQUIRED)
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(kernel_tests ${sources})
target_link_libraries(kernel_tests PRIVATE foothill_kernels GTest::gtest_main Threads::Threads)
# The references are scalar loops: full optimisation would cost more build time than it saves.
target_compile_options(kernel_tests PRIVATE -O1)
add_test(NAME kernels COMMAND kernel_tests)
