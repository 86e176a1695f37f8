# Other people's libraries. They are linked statically where the system has archives, so that the program can be copied
# to another machine.
include(CheckCSourceCompiles)
find_package(OpenMP REQUIRED)
find_program(PROTOC_C protoc-c REQUIRED)
find_library(PROTOBUF_C NAMES libprotobuf-c.a protobuf-c REQUIRED)
find_library(JANSSON NAMES libjansson.a jansson REQUIRED)
find_library(STB NAMES libstb.a stb REQUIRED)

set(openmp ${OpenMP_C_LIBRARIES})
if(OpenMP_gomp_LIBRARY)
  get_filename_component(folder ${OpenMP_gomp_LIBRARY} DIRECTORY)
  find_library(GOMP NAMES libgomp.a gomp HINTS ${folder} REQUIRED)
  set(openmp ${GOMP} pthread)
endif()
set(program_libraries ${PROTOBUF_C} ${JANSSON} ${openmp} m ${CMAKE_DL_LIBS})

# The shared library takes an archive only if its code is position-independent, and shares the process's OpenMP.
set(shared_libraries ${OpenMP_C_LIBRARIES} m ${CMAKE_DL_LIBS})
foreach(name protobuf-c jansson)
  string(MAKE_C_IDENTIFIER ${name} variable)
  string(TOUPPER ${variable} variable)
  set(CMAKE_REQUIRED_LINK_OPTIONS -shared)
  set(CMAKE_REQUIRED_LIBRARIES -Wl,--exclude-libs,ALL,--whole-archive ${${variable}} -Wl,--no-whole-archive)
  check_c_source_compiles("int main(void) { return 0; }" ${variable}_IS_PIC)
  list(APPEND shared_libraries $<IF:$<BOOL:${${variable}_IS_PIC}>,${${variable}},-l${name}>)
endforeach()
unset(CMAKE_REQUIRED_LINK_OPTIONS)
unset(CMAKE_REQUIRED_LIBRARIES)
