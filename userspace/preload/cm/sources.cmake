target_sources(pinbell-preload PRIVATE cm/calls.cpp cm/librdmacm.cpp)
add_version_script(pinbell-preload ${CMAKE_CURRENT_LIST_DIR}/rdmacm.map)
