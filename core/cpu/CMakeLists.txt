lockstep_layer(cpu
  SOURCES attention.cpp checksum.cpp cpu_backend.cpp cross_entropy.cpp decode_attention.cpp elementwise.cpp
          embedding.cpp exact_sums.cpp fill.cpp fp8.cpp fp8_rounding.cpp gemm.cpp gemm_plan.cpp grouped_gemm.cpp
          instructions.cpp kl_divergence.cpp matmul.cpp newton_schulz.cpp onednn.cpp optimizer.cpp peak.cpp
          permutation.cpp residual.cpp routing.cpp summary.cpp threads.cpp
  USES core
  PRIVATE external::dnnl hwy::hwy OpenMP::OpenMP_CXX)

# One build for each vector width. SVE is left out: its vectors have no size, so they cannot be members of a struct.
target_compile_definitions(lockstep_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_SSE4|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
target_compile_options(lockstep_cpu PRIVATE -fno-math-errno)

# Highway includes each of these again for every width.
set_source_files_properties(attention.cpp checksum.cpp cross_entropy.cpp decode_attention.cpp elementwise.cpp
  embedding.cpp exact_sums.cpp fp8.cpp gemm.cpp kl_divergence.cpp newton_schulz.cpp optimizer.cpp peak.cpp
  permutation.cpp residual.cpp summary.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(LOCKSTEP_SANITIZE OR LOCKSTEP_FUZZ) # these checks make the kernels six times as slow to compile, and ASan has their addresses
  target_compile_options(lockstep_cpu PRIVATE -fno-sanitize=null,alignment,pointer-overflow,object-size)
endif()
