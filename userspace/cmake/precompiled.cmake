# The standard library's headers are precompiled once, for all targets.
add_library(pinbell-precompiled STATIC EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/precompiled.cpp)
target_precompile_headers(pinbell-precompiled PRIVATE ${CMAKE_CURRENT_LIST_DIR}/precompiled.hpp)

function(use_precompiled_headers)
  if(CMAKE_DISABLE_PRECOMPILE_HEADERS)
    return()
  endif()
  foreach(target ${ARGN})
    target_precompile_headers(${target} REUSE_FROM pinbell-precompiled)
    target_link_libraries(${target} PRIVATE pinbell-precompiled)
  endforeach()
endfunction()
