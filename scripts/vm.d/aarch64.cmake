# Cross-builds for arm64: cmake --toolchain THIS -DCMAKE_SYSROOT=$(scripts/vm --arch arm64 --sysroot)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
cmake_path(REPLACE_FILENAME CMAKE_SYSROOT compiler/usr/bin OUTPUT_VARIABLE compiler_directory)
set(CMAKE_C_COMPILER ${compiler_directory}/aarch64-linux-gnu-gcc-16)
set(CMAKE_CXX_COMPILER ${compiler_directory}/aarch64-linux-gnu-g++-16)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES CMAKE_SYSROOT)

set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)

set(ENV{PKG_CONFIG_SYSROOT_DIR} ${CMAKE_SYSROOT})
set(ENV{PKG_CONFIG_LIBDIR}
  ${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu/pkgconfig:${CMAKE_SYSROOT}/usr/share/pkgconfig)
