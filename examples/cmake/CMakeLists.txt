cmake_minimum_required(VERSION 3.16)
project(classify LANGUAGES CXX)

execute_process(COMMAND nnkiln --cmake-dir OUTPUT_VARIABLE nnkiln_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nnkiln REQUIRED)

# The model is compiled again whenever its file changes.
nnkiln_add_model(digits ../digits/digits.onnx --lang c++)
configure_file("${digits_PARAMS}" digits.params COPYONLY)

add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE digits)
