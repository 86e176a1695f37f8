# What the wheel holds besides the Python sources. `pip wheel .` installs this component alone.
if(SKBUILD)
  install(TARGETS braze RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
  install(TARGETS braze_shared LIBRARY DESTINATION braze/lib COMPONENT wheel NAMELINK_SKIP)
  install(DIRECTORY include/ DESTINATION braze/include COMPONENT wheel)
  if(NOT JANSSON_IS_PIC)
    find_library(JANSSON_SHARED libjansson.so.4 REQUIRED)
    get_filename_component(jansson ${JANSSON_SHARED} REALPATH)
    install(FILES ${jansson} DESTINATION braze/lib RENAME libjansson.so.4 COMPONENT wheel)
  endif()

  # NVRTC is opened by its bare name, so these find the one in NVIDIA's wheel: from site-packages/braze/lib, and from
  # the environment's bin, whichever Python it is for.
  set(nvrtc nvidia/cuda_nvrtc/lib)
  set_target_properties(braze_shared PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/../../${nvrtc}")
  foreach(minor RANGE 10 16)
    set_property(TARGET braze APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../lib/python3.${minor}/site-packages/${nvrtc}")
  endforeach()
endif()
