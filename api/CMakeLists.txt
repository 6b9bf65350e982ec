# liblockstep.so holds every layer and exports only this folder's functions, so its users need none of our dependencies'
# headers, and may use other versions of them.
add_library(lockstep_library SHARED clipping.cpp flops.cpp job.cpp masks.cpp model.cpp train.cpp)
add_library(lockstep::lockstep ALIAS lockstep_library)
lockstep_unify(lockstep_library)
target_include_directories(lockstep_library PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/monitoring/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/training/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(lockstep_library PUBLIC cxx_std_20)
target_link_libraries(lockstep_library PRIVATE lockstep_training)
target_link_options(lockstep_library PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(lockstep_library PROPERTIES
  OUTPUT_NAME lockstep EXPORT_NAME lockstep LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
add_dependencies(lockstep_library lockstep_modules)
