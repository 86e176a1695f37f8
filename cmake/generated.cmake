# Sources made at build time: protobuf-c's messages, kernel text and the report's page as C arrays, and the library's identity.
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

macro(embed folder table)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*)
  add_custom_command(OUTPUT ${generated}/${table}.c
    COMMAND ${CMAKE_COMMAND} "-DFILES=${files}" -DTABLE=${table} -DOUT=${generated}/${table}.c -P ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
    DEPENDS ${files} ${CMAKE_CURRENT_LIST_DIR}/embed.cmake VERBATIM)
  list(APPEND generated_sources ${generated}/${table}.c)
endmacro()
embed(src/cuda/kernels bz_cuda_files)
embed(src/inspect/web bz_page_files)

file(GLOB_RECURSE library_files CONFIGURE_DEPENDS src/*.c src/*.h src/*.cu src/*.cuh src/*.proto include/braze/*.h)
list(FILTER library_files EXCLUDE REGEX "/src/cli/[^/]*$")
add_custom_command(OUTPUT ${generated}/build_id.c
  COMMAND ${CMAKE_COMMAND} "-DFILES=${library_files}" -DOUT=${generated}/build_id.c -P ${CMAKE_CURRENT_LIST_DIR}/build_id.cmake
  DEPENDS ${library_files} ${CMAKE_CURRENT_LIST_DIR}/build_id.cmake VERBATIM)
list(APPEND generated_sources ${generated}/build_id.c)
