# Apache Arrow's C++ library, for Parquet and Arrow files: the system's, or else that of Apache's pyarrow wheel, which
# tools/get-arrow unpacks into the build folder. This makes the target external::arrow, if there is either.
# tools/setup.sh reads LOCKSTEP_ARROW_FOUND from the cache.
set(LOCKSTEP_ARROW_WHEEL ${PROJECT_BINARY_DIR}/arrow CACHE PATH "The folder pyarrow/ of Apache's wheel")
set(arrow_libraries "") # those that are installed beside the module
find_package(Parquet QUIET)
if(Parquet_FOUND AND Parquet_VERSION VERSION_GREATER_EQUAL 21)
  add_library(external::arrow INTERFACE IMPORTED)
  target_link_libraries(external::arrow INTERFACE Parquet::parquet_shared)
elseif(EXISTS ${LOCKSTEP_ARROW_WHEEL}/include/parquet/arrow/reader.h)
  file(GLOB arrow_libraries ${LOCKSTEP_ARROW_WHEEL}/libarrow.so.* ${LOCKSTEP_ARROW_WHEEL}/libparquet.so.*)
  add_library(external::arrow INTERFACE IMPORTED)
  target_include_directories(external::arrow INTERFACE ${LOCKSTEP_ARROW_WHEEL}/include)
  target_link_libraries(external::arrow INTERFACE ${arrow_libraries})
endif()

if(TARGET external::arrow)
  set(LOCKSTEP_ARROW_FOUND ON CACHE INTERNAL "")
else()
  set(LOCKSTEP_ARROW_FOUND OFF CACHE INTERNAL "")
  message(NOTICE "Building without Apache Arrow: Parquet and Arrow files cannot be read. Run tools/get-arrow, or "
    "install its C++ library, version 21 or later.")
endif()
