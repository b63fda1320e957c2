# The package of find_package(nnkiln). `nnkiln --cmake-dir` prints this folder.
#
#   nnkiln_add_model(<target> <model> [<option of `nnkiln compile`>...])
#
# Adds a library of the model's code, and sets <target>_PARAMS to the path of its parameter file.
# The header and the C identifiers are named after the target, unless --name is given. If the target
# exists already, the library is linked to it.

cmake_policy(VERSION 3.16...3.25)
find_program(NNKILN_EXECUTABLE nnkiln)

# The files that the model was made from, as the last compile listed them.
function(_nnkiln_read_inputs depfile result)
  file(READ "${depfile}" rule)
  string(REGEX REPLACE "^([^:]|:[^ ])*: " "" rule "${rule}")
  string(REPLACE "$$" "$" rule "${rule}")
  string(REGEX MATCHALL "([^ \n\\]|\\\\.)+" words "${rule}")
  set(paths "")
  foreach(word IN LISTS words)
    string(REGEX REPLACE "\\\\([ #])" "\\1" word "${word}")
    get_filename_component(path "${word}" ABSOLUTE)
    list(APPEND paths "${path}")
  endforeach()
  set(${result} "${paths}" PARENT_SCOPE)
endfunction()

function(nnkiln_add_model target model)
  if(NOT NNKILN_EXECUTABLE)
    message(FATAL_ERROR "nnkiln is not on the PATH: set NNKILN_EXECUTABLE to it")
  endif()
  if(CMAKE_CROSSCOMPILING AND NOT "${ARGN}" MATCHES "(^|;)--target[;=]")
    message(FATAL_ERROR "nnkiln_add_model: give --target, since this build is for another machine")
  endif()
  if("${ARGN}" MATCHES "(^|;)--name[;=]([^;]*)")
    set(name "${CMAKE_MATCH_2}")
  elseif(TARGET ${target})
    set(name net)
  else()
    string(MAKE_C_IDENTIFIER "${target}" name)
  endif()

  # The model is compiled while CMake configures, since only then is it known which files it gives.
  # The build configures again when one of the inputs changes, and so compiles it again.
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/nnkiln/${name}")
  set(depfile "${folder}/inputs.d")
  set(command "${NNKILN_EXECUTABLE}" compile "${model}" ${ARGN} --name ${name} --cmake --force
              -o "${folder}" --depfile "${depfile}")
  set(is_current FALSE)
  if(EXISTS "${depfile}" AND "${command}" STREQUAL "${NNKILN_LAST_COMMAND_${name}}")
    set(is_current TRUE)
    _nnkiln_read_inputs("${depfile}" inputs)
    foreach(input IN LISTS inputs NNKILN_EXECUTABLE)
      if("${input}" IS_NEWER_THAN "${depfile}")
        set(is_current FALSE)
      endif()
    endforeach()
  endif()
  if(NOT is_current)
    message(STATUS "Compiling ${model}")
    file(REMOVE "${depfile}")
    execute_process(COMMAND ${command} WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
                    RESULT_VARIABLE status OUTPUT_QUIET)
    if(NOT status EQUAL 0)
      message(FATAL_ERROR "nnkiln could not compile ${model}: ${status}")
    endif()
    set(NNKILN_LAST_COMMAND_${name} "${command}" CACHE INTERNAL "")
    _nnkiln_read_inputs("${depfile}" inputs)
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${inputs} "${NNKILN_EXECUTABLE}")

  set(user "")
  if(TARGET ${target})
    set(user ${target})
  endif()
  add_subdirectory("${folder}" "${folder}/build")
  get_property(has_shared_libraries GLOBAL PROPERTY TARGET_SUPPORTS_SHARED_LIBS)
  if(has_shared_libraries) # so that it can go into a plug-in
    set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  endif()
  if(user)
    set_property(TARGET ${user} APPEND PROPERTY LINK_LIBRARIES ${name})
  elseif(NOT target STREQUAL name)
    add_library(${target} ALIAS ${name})
  endif()
  set(${target}_PARAMS "${folder}/${name}.params" PARENT_SCOPE)
endfunction()
