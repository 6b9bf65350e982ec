# What `cmake --install` puts where. The GPU's modules are the component `cuda`; see lockstep_module.
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)
install(TARGETS lockstep_library EXPORT lockstep)
install(DIRECTORY api/include/lockstep monitoring/include/lockstep training/include/lockstep TYPE INCLUDE)
# The library has no public dependency, so its exported target is all the config that it needs.
install(EXPORT lockstep NAMESPACE lockstep:: FILE lockstepConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/lockstepConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/lockstepConfigVersion.cmake DESTINATION ${package_folder})

if(TARGET lockstep)
  add_dependencies(lockstep lockstep_library) # so that a build of the program alone, as the quickstart's, can be installed
  install(TARGETS lockstep)
  install(DIRECTORY configs examples DESTINATION ${CMAKE_INSTALL_DATADIR}/lockstep)
  install(DIRECTORY training/plan/profiles DESTINATION ${CMAKE_INSTALL_DATADIR}/lockstep)
  install(PROGRAMS tools/train.sbatch DESTINATION ${CMAKE_INSTALL_DATADIR}/lockstep/tools)
  install(FILES README.md CHANGELOG.md TYPE DOC)
  install(DIRECTORY docs TYPE DOC)
endif()
