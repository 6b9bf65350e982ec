# lockstep_unify(TARGET... [APART folder...])
#
# Compiles each target's sources as one unit, so that their headers and templates are dealt with once. Names in
# anonymous namespaces must therefore differ within it. The folders named APART make a second unit, and a source with
# flags of its own stays alone.
function(lockstep_unify)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "" "APART")
  foreach(target ${arg_UNPARSED_ARGUMENTS})
    set_target_properties(${target} PROPERTIES UNITY_BUILD ${LOCKSTEP_UNITY} UNITY_BUILD_MODE GROUP)
    get_target_property(sources ${target} SOURCES)
    foreach(source ${sources})
      string(REGEX REPLACE "/.*" "" folder ${source})
      if(folder IN_LIST arg_APART)
        set_source_files_properties(${source} PROPERTIES UNITY_GROUP apart)
      else()
        set_source_files_properties(${source} PROPERTIES UNITY_GROUP main)
      endif()
    endforeach()
  endforeach()
endfunction()

# lockstep_unify_kernels(VARIABLE FILE)
#
# The same for the list of .cu files in VARIABLE, which CMake itself can join only from 3.31 on: replaces them by FILE,
# which includes them all. nvcc parses a file's headers once for each architecture.
function(lockstep_unify_kernels variable file)
  if(LOCKSTEP_UNITY)
    list(TRANSFORM ${variable} REPLACE "(.+)" "#include \"core/cuda/\\1\"\n" OUTPUT_VARIABLE lines)
    list(JOIN lines "" text)
    file(CONFIGURE OUTPUT ${file} CONTENT "${text}")
    set(${variable} ${CMAKE_CURRENT_BINARY_DIR}/${file} PARENT_SCOPE)
  else()
    list(TRANSFORM ${variable} PREPEND ${PROJECT_SOURCE_DIR}/core/cuda/)
    set(${variable} ${${variable}} PARENT_SCOPE)
  endif()
endfunction()

# lockstep_layer(NAME SOURCES ... [USES layer...] [PUBLIC library...] [PRIVATE library...] [APART folder...])
#
# One folder's static library, lockstep_NAME. It links only the layers that it may use.
function(lockstep_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;PUBLIC;PRIVATE;APART")
  list(TRANSFORM arg_USES PREPEND lockstep_)
  add_library(lockstep_${name} STATIC ${arg_SOURCES})
  target_include_directories(lockstep_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_compile_features(lockstep_${name} PUBLIC cxx_std_20)
  target_link_libraries(lockstep_${name} PUBLIC ${arg_USES} ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  lockstep_unify(lockstep_${name} APART ${arg_APART})
endfunction()

# lockstep_module(NAME SOURCES ... LINKS ... [COMPONENT main])
#
# lockstep_NAME.so, which the program loads at run time; see core/system/module.h. Its component is
# `cuda` by default.
function(lockstep_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "COMPONENT" "SOURCES;LINKS")
  if(NOT arg_COMPONENT)
    set(arg_COMPONENT cuda)
  endif()
  add_library(lockstep_${name} MODULE ${arg_SOURCES})
  target_link_libraries(lockstep_${name} PRIVATE ${arg_LINKS})
  if(NOT LOCKSTEP_SANITIZE AND NOT LOCKSTEP_FUZZ) # their runtime is in the program
    target_link_options(lockstep_${name} PRIVATE LINKER:--no-undefined)
  endif()
  set_target_properties(lockstep_${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(lockstep_modules lockstep_${name})
  install(TARGETS lockstep_${name} DESTINATION ${CMAKE_INSTALL_LIBDIR}/lockstep COMPONENT ${arg_COMPONENT})
endfunction()
add_custom_target(lockstep_modules)
