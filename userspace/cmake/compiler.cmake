# Selects GCC 16, and rejects other compilers.

# Call before project(). CC, CXX, a toolchain file and -DCMAKE_<LANG>_COMPILER take precedence.
function(select_default_compilers)
  if(CMAKE_TOOLCHAIN_FILE)
    return()
  endif()
  set(languages C CXX)
  set(variables CC CXX)
  set(tools gcc g++)
  foreach(language variable tool IN ZIP_LISTS languages variables tools)
    if(NOT CMAKE_${language}_COMPILER AND "$ENV{${variable}}" STREQUAL "")
      execute_process(COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts/toolchain ${tool}
        OUTPUT_VARIABLE path ERROR_VARIABLE error RESULT_VARIABLE status
        OUTPUT_STRIP_TRAILING_WHITESPACE)
      if(NOT status EQUAL 0)
        message(FATAL_ERROR "${error}")
      endif()
      set(CMAKE_${language}_COMPILER ${path} CACHE FILEPATH "The ${language} compiler")
    endif()
  endforeach()
endfunction()

function(check_compiler_version)
  set(required_id GNU)
  set(required_name GCC)
  set(required_version 16)
  if(PINBELL_LIBFUZZER)
    set(required_id Clang)
    set(required_name Clang)
    set(required_version 22)
  endif()
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL required_id
     OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS required_version)
    message(FATAL_ERROR "pinbell needs ${required_name} ${required_version} or later, and "
      "${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}. "
      "Unset CC and CXX, delete ${CMAKE_BINARY_DIR}, and run scripts/install-deps build.")
  endif()
endfunction()
