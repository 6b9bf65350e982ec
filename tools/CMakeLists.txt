add_executable(lockstep bench.cpp eval.cpp export.cpp generate.cpp inspect.cpp main.cpp prepare.cpp report.cpp
                        run_as_job.cpp supervise.cpp train.cpp verify.cpp)
target_link_libraries(lockstep PRIVATE lockstep_training CLI11::CLI11 nlohmann_json::nlohmann_json)
set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS LOCKSTEP_VERSION="${PROJECT_VERSION}")
add_dependencies(lockstep lockstep_modules)
set_target_properties(lockstep PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
