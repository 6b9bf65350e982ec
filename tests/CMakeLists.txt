find_package(GTest REQUIRED)
include(GoogleTest)

# Tests spend their time in the product's code, and GoogleTest's macros are slow to optimise.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O0>)

# Open MPI needs telling that ranks may outnumber cores and that root may start them. Other MPIs ignore these.
# Naming its usual transport saves each launch the search for fast networks.
set(mpi_environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
                    OMPI_MCA_pml=ob1
                    PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)
if(LOCKSTEP_SANITIZE) # MPI never frees much of its memory, and support/faults.cpp is loaded before ASan
  list(APPEND mpi_environment ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0)
endif()

add_library(test_files STATIC support/files.cpp)
target_link_libraries(test_files PUBLIC lockstep_core GTest::gtest nlohmann_json::nlohmann_json)
add_library(test_support STATIC support/monitor_check.cpp support/numbers.cpp support/oracle.cpp support/rig.cpp
  support/same_bits.cpp support/targets.cpp)
target_link_libraries(test_support PUBLIC lockstep_training test_files)
set_source_files_properties(support/files.cpp PROPERTIES COMPILE_DEFINITIONS LOCKSTEP_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# Beside the modules, where load_module looks.
function(lockstep_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support GTest::gtest_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(${name} lockstep_modules)
endfunction()

# lockstep_job_test(NAME SECONDS CORES COMMAND...): one that starts ranks. A rank that waits yields its core, and beside
# a busy test loses a whole time slice for each message, which makes it three times as slow. So it claims its cores.
function(lockstep_job_test name seconds cores)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "${mpi_environment};LOCKSTEP=${PROJECT_BINARY_DIR}/lockstep" TIMEOUT ${seconds} PROCESSORS ${cores}
    COST ${seconds} SKIP_RETURN_CODE 77)
endfunction()

function(lockstep_mpi_test name ranks)
  lockstep_job_test(${name} 900 ${ranks} ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:${name}>)
endfunction()

# These two suites run on the real back ends and on the emulated one.
add_library(op_suite OBJECT
  core/ops/attention_test.cpp core/ops/bitwise_test.cpp core/ops/experts_test.cpp core/ops/fusion_test.cpp
  core/ops/linear_test.cpp core/ops/muon_test.cpp core/ops/values_test.cpp
  core/ops/loss_test.cpp core/ops/model_test.cpp core/ops/op_test.cpp core/ops/optimizer_test.cpp core/ops/residual_test.cpp)
add_library(gpu_layout_suite OBJECT training/gpu_mpi_test.cpp)
add_library(mpi_main OBJECT support/mpi_main.cpp)
target_link_libraries(mpi_main PUBLIC test_support MPI::MPI_CXX)
target_link_libraries(op_suite PUBLIC test_support)
target_link_libraries(gpu_layout_suite PUBLIC test_support)

lockstep_test_program(op_tests core/ops/digest_test.cpp support/real_targets.cpp)
target_link_libraries(op_tests PRIVATE op_suite)
gtest_discover_tests(op_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER -*/cuda_*
  PROPERTIES ENVIRONMENT GOMP_SPINCOUNT=5000) # as the program sets it, or threads spin on the cores of other tests
add_test(NAME op_tests_on_the_gpu COMMAND op_tests --gtest_filter=*/cuda_* --gtest_brief=1) # CUDA is slow to load

# These need only the data layer, and so build quickly.
add_executable(text_tests core/file_checksum_test.cpp core/unpacker_test.cpp data/chat_test.cpp data/corpus_test.cpp
  data/documents_test.cpp data/identity_test.cpp data/pairs_test.cpp data/reading_test.cpp data/shapes_test.cpp
  data/tables_test.cpp data/tokenizer_files_test.cpp data/tokenizer_test.cpp)
target_link_libraries(text_tests PRIVATE lockstep_data test_files GTest::gtest_main)
set_target_properties(text_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_definitions(text_tests PRIVATE LOCKSTEP_HAS_ARROW=$<TARGET_EXISTS:lockstep_arrow>)
if(TARGET lockstep_arrow)
  add_dependencies(text_tests lockstep_arrow)
endif()
gtest_discover_tests(text_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES LABELS readers)
add_custom_target(reader_tests DEPENDS text_tests) # with the fuzzers' replays, what `tools/dev/sanitize --readers` runs

lockstep_test_program(unit_tests
  core/file_test.cpp core/host_test.cpp core/memory_test.cpp core/model_folder_test.cpp core/gemm_test.cpp
  core/portable_math_test.cpp core/random_test.cpp core/safetensors_test.cpp
  data/blend_test.cpp data/masks_test.cpp data/sampler_test.cpp
  model/hugging_face_test.cpp model/rotary_test.cpp
  monitoring/console_test.cpp monitoring/log_test.cpp monitoring/monitoring_test.cpp monitoring/monitors_test.cpp
  monitoring/report_test.cpp monitoring/sinks_test.cpp
  optim/lr_schedule_test.cpp optim/muon_waves_test.cpp
  parallel/launcher_test.cpp parallel/schedule_test.cpp parallel/timeline_test.cpp
  training/bitwise_test.cpp
  training/checkpoint_test.cpp training/config_test.cpp training/divergence_test.cpp training/experts_test.cpp training/frozen_head_test.cpp
  training/generation_test.cpp training/host_memory_test.cpp training/lora_test.cpp training/peak_test.cpp
  training/plan_test.cpp training/precision_test.cpp training/random_batches_test.cpp training/trainer_test.cpp
  training/objectives_test.cpp training/update_rules_test.cpp training/yaml_test.cpp)
target_link_libraries(unit_tests PRIVATE external::protozero)
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

if(TARGET lockstep_cudnn_graph) # a program of its own, since no test that loads the mock driver can use a real one
  add_library(mock_driver SHARED support/mock_driver.cpp)
  target_include_directories(mock_driver SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_target_properties(mock_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY mock-driver)
  lockstep_test_program(cudnn_tests core/cudnn_test.cpp)
  target_link_libraries(cudnn_tests PRIVATE lockstep_cudnn_graph)
  target_compile_definitions(cudnn_tests PRIVATE LOCKSTEP_MOCK_DRIVER="$<TARGET_FILE:mock_driver>")
  add_dependencies(cudnn_tests mock_driver)
  gtest_discover_tests(cudnn_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES LABELS slow)
endif()

lockstep_test_program(mpi_tests parallel/communicator_mpi_test.cpp training/checkpoint_mpi_test.cpp training/experts_mpi_test.cpp
  training/bitwise_mpi_test.cpp training/layout_mpi_test.cpp training/monitors_mpi_test.cpp
  training/overlap_mpi_test.cpp training/scaling_mpi_test.cpp
  monitoring/timing_mpi_test.cpp)
target_link_libraries(mpi_tests PRIVATE gpu_layout_suite mpi_main MPI::MPI_CXX)
lockstep_mpi_test(mpi_tests 8)

lockstep_test_program(property_tests training/property_mpi_test.cpp)
target_link_libraries(property_tests PRIVATE mpi_main)
lockstep_mpi_test(property_tests 16)
if(NOT LOCKSTEP_SANITIZE)
  lockstep_job_test(more_property_draws 900 16 ${CMAKE_COMMAND} -E env LOCKSTEP_FIRST_DRAW=16 LOCKSTEP_DRAWS=32
    ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 16 $<TARGET_FILE:property_tests>)
  set_tests_properties(more_property_draws PROPERTIES LABELS slow)
endif()

lockstep_test_program(program_tests
  tools/bitwise_test.cpp tools/controls_test.cpp tools/import_megatron_test.cpp
  tools/cluster_test.cpp tools/damage_test.cpp tools/dataset_test.cpp tools/every_key_test.cpp tools/export_test.cpp
  tools/fine_tune_test.cpp tools/folder_property_test.cpp tools/folder_test.cpp tools/lineage_test.cpp
  tools/monitor_test.cpp tools/plan_test.cpp tools/prepare_test.cpp tools/program_test.cpp tools/resume_test.cpp
  tools/retention_test.cpp tools/scaling_test.cpp tools/stop_test.cpp tools/terminal_test.cpp tools/train_test.cpp
  tools/use_test.cpp tools/watch_test.cpp tools/experts_test.cpp tools/muon_test.cpp
  tools/distillation_test.cpp tools/preferences_test.cpp)
add_library(faults MODULE support/faults.cpp)
target_link_libraries(faults PRIVATE ${CMAKE_DL_LIBS})
target_compile_options(faults PRIVATE -fno-sanitize=all) # the launcher loads it too
target_link_options(faults PRIVATE -fno-sanitize=all)
set_target_properties(faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set_source_files_properties(tools/program_test.cpp PROPERTIES COMPILE_DEFINITIONS
  "LOCKSTEP_BINARY_DIR=\"${PROJECT_BINARY_DIR}\";LOCKSTEP_MPIEXEC=\"${MPIEXEC_EXECUTABLE}\"")
target_compile_definitions(program_tests PRIVATE LOCKSTEP_IS_SANITIZED=$<BOOL:${LOCKSTEP_SANITIZE}>)
add_dependencies(program_tests lockstep faults)
string(JOIN : long_ones EveryKey.* Seeds/FolderLife.* Planning.TwentyLayouts* Planning.TrainNamesALayout*
  ProgramTest.AKillAtAnyMoment* ProgramTest.AFullDiskOnOneRank* StopTest.AFrozenOrStuckRank* StopTest.ASecondJobIsKeptOut*)
# They spend much of their time waiting for a launcher or a signal. With GOMP_SPINCOUNT set, the program need not
# start itself again; the other tests that run it leave that to it.
foreach(half 0 1)
  set(shard ${CMAKE_COMMAND} -E env GOMP_SPINCOUNT=5000 GTEST_TOTAL_SHARDS=2 GTEST_SHARD_INDEX=${half}
    $<TARGET_FILE:program_tests>)
  lockstep_job_test(program_tests_${half} 2400 1 ${shard} --gtest_filter=-${long_ones})
  lockstep_job_test(long_program_tests_${half} 2400 1 ${shard} --gtest_filter=${long_ones})
  set_tests_properties(long_program_tests_${half} PROPERTIES LABELS slow)
endforeach()

add_executable(api_tests api/api_test.cpp api/custom_test.cpp)
target_link_libraries(api_tests PRIVATE lockstep::lockstep test_files GTest::gtest_main)
gtest_discover_tests(api_tests DISCOVERY_MODE PRE_TEST)
lockstep_unify(api_tests)
add_executable(api_mpi_tests api/custom_mpi_test.cpp)
target_link_libraries(api_mpi_tests PRIVATE lockstep::lockstep test_files MPI::MPI_CXX)
lockstep_mpi_test(api_mpi_tests 4)

foreach(example custom_loss embed policy_gradient) # here they meet our warnings and linters
  add_executable(${example} ${PROJECT_SOURCE_DIR}/examples/${example}/${example}.cpp)
  target_link_libraries(${example} PRIVATE lockstep::lockstep)
endforeach()
if(NOT LOCKSTEP_SANITIZE)
  lockstep_job_test(installed 1800 1 ${CMAKE_CURRENT_SOURCE_DIR}/tools/installed ${PROJECT_BINARY_DIR})
  set_tests_properties(installed PROPERTIES LABELS slow)
endif()

# For tools/dev/interop.
add_executable(print_logits interop/print_logits.cpp)
target_link_libraries(print_logits PRIVATE lockstep_training)
set_target_properties(print_logits PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

lockstep_job_test(soak 600 2 ${PROJECT_SOURCE_DIR}/tools/dev/soak 8 1)
lockstep_job_test(two_hosts 300 2 ${CMAKE_CURRENT_SOURCE_DIR}/tools/two-hosts $<TARGET_FILE:lockstep>)
set_tests_properties(soak two_hosts PROPERTIES LABELS slow)

foreach(target op_suite test_support) # but these work out fp64 references, and compare whole models
  target_compile_options(${target} PRIVATE -O1)
endforeach()
lockstep_unify(test_support op_suite op_tests text_tests unit_tests mpi_tests program_tests)

add_subdirectory(fuzz)
if(LOCKSTEP_CUDA)
  add_subdirectory(emulation)
  add_custom_target(gpu_check_programs DEPENDS lockstep op_tests mpi_tests)
  add_test(NAME cuda_defaults COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tools/cuda-defaults)
  set_tests_properties(cuda_defaults PROPERTIES LABELS slow)
  if(TARGET emulated_gpu AND TARGET lockstep_cudnn)
    lockstep_job_test(gpu_check 900 2 ${CMAKE_CURRENT_SOURCE_DIR}/tools/gpu-check ${PROJECT_BINARY_DIR})
    set_tests_properties(gpu_check PROPERTIES LABELS slow)
  endif()
endif()
