# Sources made at build time: protobuf-c's messages, the CUDA kernel text as C arrays, and the library's identity.
set(generated ${CMAKE_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

file(GLOB_RECURSE protos CONFIGURE_DEPENDS src/*.proto)
foreach(proto ${protos})
  get_filename_component(name ${proto} NAME_WE)
  get_filename_component(folder ${proto} DIRECTORY)
  add_custom_command(OUTPUT ${generated}/${name}.pb-c.c ${generated}/${name}.pb-c.h
    COMMAND ${PROTOC_C} --c_out=${generated} -I${folder} ${proto} DEPENDS ${proto} VERBATIM)
  list(APPEND generated_sources ${generated}/${name}.pb-c.c)
endforeach()

file(GLOB kernels CONFIGURE_DEPENDS src/cuda/kernels/*)
add_custom_command(OUTPUT ${generated}/kernel_files.c
  COMMAND ${CMAKE_COMMAND} "-DFILES=${kernels}" -DOUT=${generated}/kernel_files.c -P ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  DEPENDS ${kernels} ${CMAKE_CURRENT_LIST_DIR}/embed.cmake VERBATIM)
list(APPEND generated_sources ${generated}/kernel_files.c)

file(GLOB_RECURSE library_files CONFIGURE_DEPENDS src/*.c src/*.h src/*.cu src/*.cuh src/*.proto include/braze/*.h)
list(FILTER library_files EXCLUDE REGEX "/src/cli/[^/]*$")
add_custom_command(OUTPUT ${generated}/build_id.c
  COMMAND ${CMAKE_COMMAND} "-DFILES=${library_files}" -DOUT=${generated}/build_id.c -P ${CMAKE_CURRENT_LIST_DIR}/build_id.cmake
  DEPENDS ${library_files} ${CMAKE_CURRENT_LIST_DIR}/build_id.cmake VERBATIM)
list(APPEND generated_sources ${generated}/build_id.c)
