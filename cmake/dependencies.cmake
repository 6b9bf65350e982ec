# tools/setup.sh names the Debian package of each.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(hwy REQUIRED)
find_package(CLI11 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json REQUIRED)
find_package(simdjson REQUIRED)
find_package(ZLIB REQUIRED)

find_package(yaml-cpp REQUIRED)
if(NOT TARGET yaml-cpp::yaml-cpp) # before 0.8
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

# For a library with no usable CMake package: lockstep_find_library(NAME HEADER [LIBRARY]) makes external::NAME.
function(lockstep_find_library name header)
  add_library(external::${name} INTERFACE IMPORTED)
  find_path(LOCKSTEP_${name}_INCLUDE ${header} REQUIRED)
  target_include_directories(external::${name} INTERFACE ${LOCKSTEP_${name}_INCLUDE})
  if(ARGN)
    find_library(LOCKSTEP_${name}_LIBRARY ${ARGN} REQUIRED)
    target_link_libraries(external::${name} INTERFACE ${LOCKSTEP_${name}_LIBRARY})
  endif()
endfunction()

lockstep_find_library(dnnl dnnl.hpp dnnl) # its own package insists on OpenCL's headers
lockstep_find_library(pcre2 pcre2.h pcre2-8)
lockstep_find_library(protozero protozero/pbf_builder.hpp)
lockstep_find_library(random123 Random123/philox.h)
lockstep_find_library(utf8proc utf8proc.h utf8proc)
lockstep_find_library(xxhash xxhash.h xxhash)
lockstep_find_library(zstd zstd.h zstd)
