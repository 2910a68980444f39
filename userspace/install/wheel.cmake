# What a wheel holds: bin/ and lib/ as in the build directory, inside the Python package.
# packaging/wheel/backend.py then adds the libraries that they need.
set(programs pinbell-command pinbell-launch pinbell_copybw pinbell_copylat pinbell_sanity)
set(libraries pinbell pinbell-tensor pinbell-preload pinbell-verbs-shim)
set_target_properties(${programs} PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
set_target_properties(pinbell-tensor pinbell-preload pinbell-verbs-shim PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(pinbell-python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
set_property(SOURCE ${PROJECT_SOURCE_DIR}/userspace/tools/command/preload_path.cpp
  TARGET_DIRECTORY pinbell-command APPEND PROPERTY COMPILE_DEFINITIONS PINBELL_PRELOAD_DIRECTORY="../lib")

install(TARGETS ${programs} DESTINATION pinbell/bin)
install(TARGETS ${libraries} LIBRARY DESTINATION pinbell/lib NAMELINK_SKIP)
install(TARGETS pinbell-python DESTINATION pinbell)
install(FILES ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libpinbell-tsan.supp DESTINATION pinbell/lib)
install(DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libpinbell-sysfs DESTINATION pinbell/lib)
install(FILES ${PROJECT_SOURCE_DIR}/userspace/python/_pinbell_commands.py DESTINATION .)
