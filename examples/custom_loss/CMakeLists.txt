# cmake -S . -B build [-DCMAKE_PREFIX_PATH=where/it/is/installed]
cmake_minimum_required(VERSION 3.22)
project(custom_loss LANGUAGES CXX)

find_package(lockstep 0.1 REQUIRED)
add_executable(custom_loss custom_loss.cpp)
target_link_libraries(custom_loss PRIVATE lockstep::lockstep)
