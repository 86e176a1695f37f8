# A project of its own, which needs only braze's installed headers. The CUDA kernel is built if there is a compiler.
cmake_minimum_required(VERSION 3.18)
set(CMAKE_CUDA_ARCHITECTURES 80 CACHE STRING "GPUs to compile for; later ones compile the PTX when they load it")
project(gate LANGUAGES C)

find_path(BRAZE_INCLUDE braze/plugin.h REQUIRED)
add_library(gate MODULE gate.c)
target_include_directories(gate PRIVATE ${BRAZE_INCLUDE})
target_link_libraries(gate PRIVATE m)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  target_sources(gate PRIVATE gate_kernel.cu)
  target_compile_definitions(gate PRIVATE WITH_CUDA)
endif()
