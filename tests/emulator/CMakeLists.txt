# A CUDA driver and NVRTC that run kernels on the CPU; see docs/testing.md.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  return()
endif()

# Compiled kernels are cached under NVRTC's version, so that is a digest of all that goes into them.
file(GLOB inputs CONFIGURE_DEPENDS device/* nvrtc.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${inputs})
foreach(input ${inputs})
  file(READ ${input} text)
  string(MD5 digest "${digest}${text}")
endforeach()
string(SUBSTRING ${digest} 0 7 digest)
set_source_files_properties(nvrtc.c PROPERTIES
  COMPILE_DEFINITIONS "EMU_VERSION=0x${digest};EMU_DEVICE_FOLDER=\"${CMAKE_CURRENT_SOURCE_DIR}/device\"")

file(GLOB emulator_sources CONFIGURE_DEPENDS *.c)
add_library(cuda_emulator SHARED ${emulator_sources})
set_target_properties(cuda_emulator PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
# Sanitisers and shadow stacks cannot follow the fibers. Kernels reach libm through this library.
target_compile_options(cuda_emulator PRIVATE -O3 -mavx2 -mfma -mf16c -ffp-contract=fast -fno-strict-aliasing
  -fno-sanitize=all -fcf-protection=none)
target_link_libraries(cuda_emulator PRIVATE -Wl,-Bsymbolic-functions,--no-as-needed m dl)
foreach(target checks test_emulator test_cuda_kernels test_cuda_tune)
  add_dependencies(${target} cuda_emulator)
endforeach()
