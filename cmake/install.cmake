include(GNUInstallDirs)
file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(${CMAKE_CURRENT_LIST_DIR}/braze.pc.in braze.pc @ONLY)

install(TARGETS braze braze_static)
set_target_properties(braze_shared PROPERTIES EXPORT_NAME braze)
install(TARGETS braze_shared EXPORT braze INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES ${CMAKE_BINARY_DIR}/braze.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(EXPORT braze NAMESPACE braze:: FILE braze-config.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/braze)

# For builds that say -lnvinfer. They get libbraze itself, and no name here is one that TensorRT loads by.
# The library's own name is here too, for programs whose run path is the folder that they were linked from.
file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/braze-tensorrt)
set(soname libbraze.so.${PROJECT_VERSION_MAJOR})
foreach(name libnvinfer.so libnvinfer_plugin.so libnvonnxparser.so libnvparsers.so libnvcaffe_parser.so ${soname})
  file(CREATE_LINK ../${soname} ${CMAKE_BINARY_DIR}/braze-tensorrt/${name} SYMBOLIC)
endforeach()
install(DIRECTORY ${CMAKE_BINARY_DIR}/braze-tensorrt TYPE LIB)
