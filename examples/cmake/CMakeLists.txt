cmake_minimum_required(VERSION 3.16)
project(classify LANGUAGES CXX)

# The model is compiled as part of the build, and again whenever its file changes.
find_program(NNKILN nnkiln)
set(model "${CMAKE_CURRENT_SOURCE_DIR}/../digits/digits.onnx")
add_custom_command(
  OUTPUT digits.h digits.cpp digits.params
  COMMAND "${NNKILN}" compile "${model}" -o . --name digits --lang c++
  DEPENDS "${model}"
  VERBATIM)

add_executable(classify classify.cpp digits.cpp digits.h)
target_include_directories(classify PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_compile_features(classify PRIVATE cxx_std_11)
