# cmake -S . -B build [-DCMAKE_PREFIX_PATH=where/it/is/installed]
cmake_minimum_required(VERSION 3.22)
project(policy_gradient LANGUAGES CXX)

find_package(lockstep 0.1 REQUIRED)
add_executable(policy_gradient policy_gradient.cpp)
target_link_libraries(policy_gradient PRIVATE lockstep::lockstep)
