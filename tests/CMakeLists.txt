pkg_check_modules(cunit REQUIRED IMPORTED_TARGET cunit)

add_subdirectory(harness)
add_subdirectory(verbs)
if(NOT PINBELL_TESTS)
  return()
endif()

add_subdirectory(api)
add_subdirectory(bench)
add_subdirectory(cm)
add_subdirectory(module)
add_subdirectory(tensor)
add_subdirectory(unit)
