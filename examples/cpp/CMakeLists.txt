cmake_minimum_required(VERSION 3.25)
project(fit LANGUAGES CXX)

find_package(foothill 0.1 REQUIRED)

add_executable(fit fit.cpp)
target_link_libraries(fit PRIVATE foothill::foothill)
