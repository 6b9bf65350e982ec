lockstep_layer(parallel
  SOURCES exact_sums.cpp grid.cpp groups.cpp launcher.cpp shape_world.cpp timed_communicator.cpp timeline.cpp world.cpp
          gpu/collective_proof.cpp gpu/gpu_world.cpp gpu/serial_communicator.cpp gpu/staged_communicator.cpp
          mpi/mpi_communicator.cpp mpi/mpi_handles.cpp mpi/mpi_progress.cpp mpi/mpi_world.cpp
          pipeline/executor.cpp pipeline/schedule.cpp pipeline/schedule_check.cpp pipeline/schedule_timing.cpp
          sharding/fixed_point_gradients.cpp sharding/gradient_reducer.cpp sharding/parameters.cpp
          sharding/weight_gatherer.cpp
  USES core
  PRIVATE MPI::MPI_CXX)

if(LOCKSTEP_CUDA AND TARGET external::nccl)
  lockstep_module(nccl SOURCES nccl/nccl_communicator.cpp LINKS lockstep_cuda_runtime external::nccl)
endif()
