find_package(nlohmann_json REQUIRED)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)

add_layer_headers(tensor pinbell-rendezvous-headers)

# Checkpoints need no device, so the pinbell command links them without libpinbell.
file(GLOB checkpoint_sources CONFIGURE_DEPENDS *.cpp checkpoint/*.cpp)
list(FILTER checkpoint_sources EXCLUDE REGEX "/callbacks\\.cpp$")
add_library(pinbell-checkpoints OBJECT ${checkpoint_sources})
target_include_directories(pinbell-checkpoints SYSTEM PUBLIC ${PROTOZERO_INCLUDE_DIR})

# An object library, so that the fuzz tests can call what the shared one does not export.
file(GLOB serving_sources CONFIGURE_DEPENDS callbacks.cpp group/*.cpp slices/*.cpp)
add_library(pinbell-serving OBJECT ${serving_sources})

foreach(target pinbell-checkpoints pinbell-serving)
  target_compile_options(${target} PRIVATE -fvisibility=hidden -fvisibility-inlines-hidden)
  target_link_libraries(${target}
    PRIVATE pinbell-tensor-headers
    PUBLIC pinbell-rendezvous PkgConfig::isal nlohmann_json::nlohmann_json)
  use_precompiled_headers(${target})
endforeach()

add_library(pinbell-tensor SHARED)
target_compile_features(pinbell-tensor INTERFACE cxx_std_20)
target_link_libraries(pinbell-tensor PUBLIC pinbell PRIVATE pinbell-checkpoints pinbell-serving)
target_link_options(pinbell-tensor PRIVATE LINKER:-z,defs)
add_version_script(pinbell-tensor ${CMAKE_CURRENT_SOURCE_DIR}/tensor.map)
use_system_runtime(pinbell-tensor)
set_target_properties(pinbell-tensor PROPERTIES SOVERSION 1 EXPORT_NAME tensor)
