if(CMAKE_VERSION VERSION_LESS 4.4)
  message(FATAL_ERROR "pinbell needs CMake 4.4 or later, and this is ${CMAKE_VERSION}. "
    "Run scripts/install-deps build, then build with make.")
endif()
cmake_minimum_required(VERSION 4.4)
file(STRINGS VERSION version)
include(userspace/cmake/compiler.cmake)
select_default_compilers()
project(pinbell VERSION ${version} LANGUAGES C CXX)
check_compiler_version()

option(PINBELL_TESTS "Build the tests" ON)
option(PINBELL_SANITY "Build pinbell_sanity even without the other tests" OFF)
option(PINBELL_LTO "Optimise the library at link time" ON)
option(PINBELL_MINIMAL_DEBUG_INFO "Generate only line tables, which builds faster" OFF)
option(PINBELL_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
# The tests run the system's Python, which has the distribution's packages.
set(Python_EXECUTABLE /usr/bin/python3 CACHE FILEPATH "The Python that the module is built for")
set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers
                    $<$<BOOL:${PINBELL_WERROR}>:-Werror> $<$<BOOL:${PINBELL_MINIMAL_DEBUG_INFO}>:-g1>)
# Programs too, so that they share the precompiled headers with the libraries.
add_compile_options(-fPIC)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(ibverbs REQUIRED IMPORTED_TARGET libibverbs)
pkg_check_modules(rdmacm REQUIRED IMPORTED_TARGET librdmacm)

include(userspace/cmake/runtime.cmake)
include(userspace/cmake/precompiled.cmake)
include(userspace/cmake/layers.cmake)
add_subdirectory(userspace)

enable_testing()
add_subdirectory(tests)

if(SKBUILD)
  include(userspace/install/wheel.cmake)
else()
  include(userspace/install/rules.cmake)
endif()
