# How each binary gets its C++ runtime, so that none needs GCC 16's shared libraries. See "The C++
# runtime" in docs/architecture.md.
option(PINBELL_PORTABLE_RUNTIME "Do not need the compiler's shared libraries at run time" ON)

function(add_version_script target path)
  target_link_options(${target} PRIVATE LINKER:--version-script=${path})
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${path})
endfunction()

# For targets that exchange C++ objects or exceptions with other binaries. They link the system's
# libstdc++, and take from the compiler's archive only the symbols that it lacks.
function(use_system_runtime)
  if(PINBELL_PORTABLE_RUNTIME)
    foreach(target ${ARGN})
      target_link_libraries(${target} PRIVATE pinbell-system-runtime)
    endforeach()
  endif()
endfunction()

if(NOT PINBELL_PORTABLE_RUNTIME)
  return()
endif()

# By default a binary has a private libstdc++. libgcc.a precedes libgcc_s, since std::format needs
# conversions that older copies lack. The unwinder, which pthread_cancel shares, is not in libgcc.a.
add_link_options(-static-libstdc++ LINKER:--exclude-libs,libstdc++.a:libgcc.a,--gc-sections)
string(APPEND CMAKE_CXX_STANDARD_LIBRARIES " -Wl,--push-state,-Bstatic -lstdc++ -lgcc -Wl,--pop-state")

# The oldest copy is the distribution's; a compiler's may have taken over the libstdc++.so.6 link.
set(patterns lib/${CMAKE_LIBRARY_ARCHITECTURE} lib64)
list(TRANSFORM patterns REPLACE "(.+)" "${CMAKE_SYSROOT}/usr/\\1/libstdc++.so.6.*[0-9]")
file(GLOB copies ${patterns})
if(NOT copies)
  message(FATAL_ERROR "The system's libstdc++ is missing; no file matches ${patterns}")
endif()
list(SORT copies COMPARE NATURAL)
list(GET copies 0 system_libstdcxx)

# Replaces the archive's members that would duplicate the runtime's global state.
add_library(pinbell-runtime-supplement STATIC
  ${CMAKE_CURRENT_LIST_DIR}/call_terminate.cpp ${CMAKE_CURRENT_LIST_DIR}/iostream_init.cpp)
target_compile_options(pinbell-runtime-supplement PRIVATE -fvisibility=hidden)
add_library(pinbell-system-runtime INTERFACE)
target_link_libraries(pinbell-system-runtime
  INTERFACE pinbell-runtime-supplement ${system_libstdcxx})
