# What `make install` and the packages install. The prefix may be chosen after the build, since
# every path in a binary is relative.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(userspace ${PROJECT_SOURCE_DIR}/userspace)
set(preload_directory ${CMAKE_INSTALL_LIBDIR}/pinbell)
set(cmake_directory ${CMAKE_INSTALL_LIBDIR}/cmake/pinbell)
set(generated ${PROJECT_BINARY_DIR}/install)
file(RELATIVE_PATH programs_to_preload ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/pinbell)

# The libraries.
if(NOT CMAKE_INSTALL_PREFIX STREQUAL /usr)
  set_target_properties(pinbell-tensor PROPERTIES INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
endif()
install(TARGETS pinbell pinbell-tensor EXPORT pinbell
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${userspace}/include/ TYPE INCLUDE)

# The preload, and what it looks for beside itself. It finds libpinbell there too, by a link: with
# the system's directory in its RPATH, it would pass over a libibverbs that the program brings.
set_target_properties(pinbell-preload pinbell-verbs-shim PROPERTIES
  INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
set_target_properties(pinbell-preload PROPERTIES EXPORT_NAME preload)
file(MAKE_DIRECTORY ${generated})
file(CREATE_LINK ../libpinbell.so.1 ${generated}/libpinbell.so.1 SYMBOLIC)
install(FILES ${generated}/libpinbell.so.1 DESTINATION ${preload_directory})
install(TARGETS pinbell-preload EXPORT pinbell DESTINATION ${preload_directory})
install(TARGETS pinbell-verbs-shim DESTINATION ${preload_directory})
install(FILES ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libpinbell-tsan.supp DESTINATION ${preload_directory})
install(DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libpinbell-sysfs DESTINATION ${preload_directory})

# The programs.
set(programs pinbell-command pinbell-launch pinbell_copybw pinbell_copylat)
set_target_properties(${programs} PROPERTIES
  INSTALL_RPATH $ORIGIN/${programs_to_preload} INSTALL_RPATH_USE_LINK_PATH ON)
if(NOT CMAKE_INSTALL_PREFIX STREQUAL /usr)
  # One path for both locations. To reserve space for a change, CMake would pad the built programs' path
  # with empty entries, which stand for the working directory.
  set_property(TARGET ${programs} APPEND PROPERTY INSTALL_RPATH $ORIGIN/../lib)
  set_property(TARGET ${programs} PROPERTY BUILD_WITH_INSTALL_RPATH ON)
endif()
set_property(SOURCE ${userspace}/tools/command/preload_path.cpp TARGET_DIRECTORY pinbell-command
  APPEND PROPERTY COMPILE_DEFINITIONS PINBELL_PRELOAD_DIRECTORY="${programs_to_preload}")
install(TARGETS ${programs})
if(TARGET pinbell_sanity)
  install(TARGETS pinbell_sanity)
endif()

# find_package.
install(EXPORT pinbell NAMESPACE pinbell:: FILE pinbell-targets.cmake DESTINATION ${cmake_directory})
write_basic_package_version_file(${generated}/pinbell-config-version.cmake
  COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/pinbell-config.cmake
  ${generated}/pinbell-config-version.cmake DESTINATION ${cmake_directory})

# pkg-config's files name the prefix, so they are written while installing.
configure_file(${CMAKE_CURRENT_LIST_DIR}/pkg-config.cmake.in ${generated}/pkg-config.cmake @ONLY)
install(SCRIPT ${generated}/pkg-config.cmake)
install(FILES ${generated}/pinbell.pc ${generated}/pinbell-preload.pc
  ${generated}/pinbell-tensor.pc
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# Documentation and completions.
foreach(section 1 3)
  install(DIRECTORY ${userspace}/man/ DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section}
    FILES_MATCHING PATTERN *.${section})
endforeach()
install(DIRECTORY ${userspace}/examples TYPE DOC)
foreach(command pinbell pinbell_copybw pinbell_copylat pinbell_sanity)
  install(FILES ${userspace}/tools/completion.bash RENAME ${command}
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endforeach()
