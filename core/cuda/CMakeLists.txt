lockstep_layer(cuda_runtime SOURCES runtime.cpp stream_clock.cpp USES core PUBLIC CUDA::cudart)

set(kernels activation.cu attention.cu checksum.cu cross_entropy.cu decode_attention.cu elementwise.cu embedding.cu
            exact_sums.cu fp8_rounding.cu kl_divergence.cu newton_schulz.cu norm_backward.cu optimizer.cu
            ordered_gemm.cu permutation.cu prediction_stats.cu quantize.cu residual.cu routing.cu row_sums.cu
            sinks.cu summary.cu)
set(host_code cuda_backend.cpp graph_cache.cpp matmul.cpp)
set(sources ${kernels} ${host_code})
lockstep_unify_kernels(kernels kernels.cu)
lockstep_module(cuda SOURCES ${kernels} ${host_code} LINKS lockstep_cuda_runtime CUDA::cublasLt ${CMAKE_DL_LIBS})
set_target_properties(lockstep_cuda PROPERTIES SOURCES_TO_EMULATE "${sources}")


if(TARGET external::cudnn AND LOCKSTEP_CUDNN_FRONTEND)
  lockstep_layer(cudnn_graph
    SOURCES cudnn/graph.cpp cudnn/tensors.cpp
    USES cuda_runtime
    PUBLIC external::cudnn
    PRIVATE CUDA::nvrtc)
  target_include_directories(lockstep_cudnn_graph SYSTEM PRIVATE ${LOCKSTEP_CUDNN_FRONTEND})
  # The front end is all headers and only describes work, so optimising it would cost minutes and gain nothing.
  set_source_files_properties(cudnn/graph.cpp PROPERTIES COMPILE_OPTIONS -O1 COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB)
  lockstep_module(cudnn SOURCES cudnn/attention.cpp cudnn/staging.cu LINKS lockstep_cudnn_graph)
endif()
