# The product's CUDA sources, compiled as plain C++ and linked with doubles instead of NVIDIA's libraries.
find_package(Boost REQUIRED COMPONENTS context)

get_target_property(sources lockstep_cuda SOURCES_TO_EMULATE)
list(APPEND sources runtime.cpp stream_clock.cpp)
set(doubles cublas_double.cpp fibers.cpp runtime_double.cpp)
if(TARGET external::cudnn) # the double needs none of the front end's headers
  list(APPEND sources cudnn/attention.cpp cudnn/staging.cu cudnn/tensors.cpp)
  list(APPEND doubles cudnn_double.cpp)
endif()
set(kernels ${sources})
list(FILTER kernels INCLUDE REGEX "\\.cu$")
list(FILTER sources EXCLUDE REGEX "\\.cu$")
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/core/cuda/)
lockstep_unify_kernels(kernels kernels.cpp)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX
  COMPILE_OPTIONS "-xc++;-O2;-fno-strict-aliasing;-Wno-unknown-pragmas")

add_library(emulated_cuda OBJECT ${kernels} ${sources} ${doubles})
lockstep_unify(emulated_cuda)
set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON) # apart from their doubles
target_compile_options(emulated_cuda PRIVATE -O1 -fno-semantic-interposition)
target_include_directories(emulated_cuda BEFORE PRIVATE include)
target_include_directories(emulated_cuda SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
if(TARGET external::cudnn)
  target_include_directories(emulated_cuda SYSTEM PUBLIC ${LOCKSTEP_cudnn_INCLUDE})
endif()
target_link_libraries(emulated_cuda PUBLIC lockstep_core Boost::context ${CMAKE_DL_LIBS})

# The modules are linked in, and exported so that load_module finds them before it looks for a file.
lockstep_test_program(emulated_op_tests emulated_targets.cpp fp8_rules_test.cpp)
target_link_libraries(emulated_op_tests PRIVATE op_suite emulated_cuda)
set_target_properties(emulated_op_tests PROPERTIES ENABLE_EXPORTS ON)
if(TARGET external::cudnn)
  target_sources(emulated_op_tests PRIVATE cudnn_test.cpp)
endif()
lockstep_unify(emulated_op_tests)
gtest_discover_tests(emulated_op_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

if(NOT TARGET lockstep_nccl OR NOT TARGET external::cudnn)
  return()
endif()

add_library(emulated_nccl OBJECT nccl_double.cpp ${PROJECT_SOURCE_DIR}/parallel/nccl/nccl_communicator.cpp)
target_include_directories(emulated_nccl SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${LOCKSTEP_nccl_INCLUDE})
target_link_libraries(emulated_nccl PUBLIC lockstep_parallel MPI::MPI_CXX)

lockstep_test_program(emulated_mpi_tests collectives_mpi_test.cpp proof_mpi_test.cpp setup_mpi_test.cpp step_count_mpi_test.cpp)
target_link_libraries(emulated_mpi_tests PRIVATE gpu_layout_suite mpi_main emulated_cuda emulated_nccl)
set_target_properties(emulated_mpi_tests PROPERTIES ENABLE_EXPORTS ON)
lockstep_unify(emulated_mpi_tests)
lockstep_mpi_test(emulated_mpi_tests 8)
set_tests_properties(emulated_mpi_tests PROPERTIES LABELS slow)

# All three modules in one file. Under their names, beside a copy of a real program, it gives that program a GPU.
add_library(emulated_gpu MODULE environment.cpp)
target_link_libraries(emulated_gpu PRIVATE emulated_cuda emulated_nccl)
target_link_options(emulated_gpu PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic)
set_target_properties(emulated_gpu PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
