include(GNUInstallDirs)
file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(${CMAKE_CURRENT_LIST_DIR}/braze.pc.in braze.pc @ONLY)

install(TARGETS braze braze_shared braze_static)
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES ${CMAKE_BINARY_DIR}/braze.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
