option(PINBELL_LIBFUZZER "Build the fuzz targets for libFuzzer; tests/fuzz/run sets it" OFF)

# Compiled in, so that the programs run for a user who cannot read the checkout.
file(GLOB stored CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/tests found/*/* ../tensor/fixtures/*)
set(rows "")
foreach(name ${stored})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ../${name})
  file(READ ../${name} digits HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${digits}")
  string(APPEND rows "{\"${name}\", \"${escaped}\"sv},\n")
endforeach()
file(CONFIGURE OUTPUT stored_files.inc CONTENT "${rows}" @ONLY)

# An archive, so that each program takes only what it calls.
add_library(pinbell_fuzzing STATIC target.cpp)
target_include_directories(pinbell_fuzzing PRIVATE ${CMAKE_CURRENT_BINARY_DIR} PUBLIC ..)
target_link_libraries(pinbell_fuzzing
  PUBLIC pinbell-checkpoints pinbell-launcher pinbell-serving pinbell-tensor-headers)

set(checkpoints_sources checkpoints.cpp)
set(messages_sources groups.cpp control_messages.cpp handshake.cpp messages.cpp slices.cpp)
set(ids_sources ids.cpp)
# See device.cpp.
set(device_libraries pinbell-core -Wl,--wrap=getaddrinfo)

if(NOT PINBELL_LIBFUZZER)
  add_executable(pinbell_fuzz_tests
    quick.cpp device.cpp ${checkpoints_sources} ${messages_sources} ${ids_sources})
  target_link_libraries(pinbell_fuzz_tests PRIVATE pinbell_fuzzing ${device_libraries} GTest::gtest)
  use_precompiled_headers(pinbell_fuzz_tests)
  # Never built: it gives clang-tidy a command for that file.
  add_library(pinbell_fuzz_linted OBJECT EXCLUDE_FROM_ALL libfuzzer.cpp)
  target_compile_definitions(pinbell_fuzz_linted PRIVATE FUZZ_TARGET=ids)
  target_include_directories(pinbell_fuzz_linted PRIVATE ..)
  return()
endif()

foreach(name checkpoints messages ids)
  add_executable(pinbell_fuzz_${name} libfuzzer.cpp ${${name}_sources})
  set_property(TARGET pinbell_fuzz_${name} PROPERTY COMPILE_DEFINITIONS FUZZ_TARGET=${name})
  target_link_libraries(pinbell_fuzz_${name} PRIVATE pinbell_fuzzing -fsanitize=fuzzer)
  if(NOT name STREQUAL checkpoints)
    target_sources(pinbell_fuzz_${name} PRIVATE device.cpp)
    target_link_libraries(pinbell_fuzz_${name} PRIVATE ${device_libraries})
  endif()
endforeach()
