add_executable(lockstep
  cli/bench.cpp cli/eval.cpp cli/export.cpp cli/generate.cpp cli/import_megatron.cpp
  cli/inspect.cpp cli/keys.cpp cli/main.cpp cli/plan.cpp
  cli/prepare.cpp cli/report.cpp cli/run_as_job.cpp cli/supervise.cpp cli/train.cpp cli/verify.cpp cli/version.cpp)
target_link_libraries(lockstep PRIVATE lockstep_training CLI11::CLI11 nlohmann_json::nlohmann_json
                      external::utf8proc external::xxhash external::zstd ZLIB::ZLIB)

set(built_with "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}, OpenMP ${OpenMP_CXX_SPEC_DATE}")
foreach(name hwy fmt spdlog yaml-cpp CLI11 nlohmann_json simdjson Eigen3)
  string(APPEND built_with ", ${name} ${${name}_VERSION}")
endforeach()
set_source_files_properties(cli/version.cpp PROPERTIES COMPILE_DEFINITIONS
  "LOCKSTEP_VERSION=\"${PROJECT_VERSION}\";LOCKSTEP_BUILT_WITH=\"${built_with}\"")
lockstep_unify(lockstep)
add_dependencies(lockstep lockstep_modules)
set_target_properties(lockstep PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

find_package(benchmark QUIET)
if(LOCKSTEP_TESTS AND benchmark_FOUND)
  add_executable(kernel_benchmarks bench/kernels.cpp)
  target_link_libraries(kernel_benchmarks PRIVATE lockstep_cpu benchmark::benchmark)
  set_target_properties(kernel_benchmarks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
