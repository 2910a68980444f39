add_layer_headers(preload pinbell-cm-headers pinbell-link-headers)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(pinbell-preload SHARED ${sources})
target_compile_options(pinbell-preload PRIVATE -fvisibility=hidden)
target_link_libraries(pinbell-preload PRIVATE pinbell pinbell-preload-headers)
# A RUNPATH here would hide the program's RPATH, and so load the system's libibverbs into a
# program that brings a newer one, as conda's do.
target_link_options(pinbell-preload PRIVATE LINKER:--disable-new-dtags)

add_version_script(pinbell-preload ${CMAKE_CURRENT_SOURCE_DIR}/preload.map)
add_version_script(pinbell-preload ${CMAKE_CURRENT_SOURCE_DIR}/verbs_after_v44.map)

include(discovery/sources.cmake)
include(memory/sources.cmake)
include(cm/sources.cmake)
