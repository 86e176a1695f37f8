include(GNUInstallDirs)
file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(${CMAKE_CURRENT_LIST_DIR}/braze.pc.in braze.pc @ONLY)

install(TARGETS braze braze_static)
set_target_properties(braze_shared PROPERTIES EXPORT_NAME braze)
install(TARGETS braze_shared EXPORT braze INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES ${CMAKE_BINARY_DIR}/braze.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(EXPORT braze NAMESPACE braze:: FILE braze-config.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/braze)

# For builds that say -lnvinfer. They get libbraze itself, and only the linker looks here, so TensorRT is not shadowed.
foreach(name nvinfer nvinfer_plugin nvonnxparser)
  file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/braze-tensorrt)
  file(CREATE_LINK ../libbraze.so ${CMAKE_BINARY_DIR}/braze-tensorrt/lib${name}.so SYMBOLIC)
endforeach()
install(DIRECTORY ${CMAKE_BINARY_DIR}/braze-tensorrt TYPE LIB)
