add_executable(lockstep bench.cpp eval.cpp export.cpp generate.cpp inspect.cpp main.cpp prepare.cpp report.cpp
                        run_as_job.cpp supervise.cpp train.cpp verify.cpp)
target_link_libraries(lockstep PRIVATE lockstep_training CLI11::CLI11 nlohmann_json::nlohmann_json)
set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS LOCKSTEP_VERSION="${PROJECT_VERSION}")
add_dependencies(lockstep lockstep_modules)
set_target_properties(lockstep PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

find_package(benchmark QUIET)
if(LOCKSTEP_TESTS AND benchmark_FOUND)
  add_executable(kernel_benchmarks bench/kernels.cpp)
  target_link_libraries(kernel_benchmarks PRIVATE lockstep_cpu benchmark::benchmark)
  set_target_properties(kernel_benchmarks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
