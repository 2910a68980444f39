find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(kmod REQUIRED IMPORTED_TARGET libkmod)
pkg_check_modules(nl_genl REQUIRED IMPORTED_TARGET libnl-genl-3.0)

# What the tools share: diagnosis of access to the module, and terminal input and output.
file(GLOB sources CONFIGURE_DEPENDS host/*.cpp)
add_library(pinbell-host STATIC ${sources})
target_include_directories(pinbell-host PUBLIC .)
target_compile_definitions(pinbell-host INTERFACE PINBELL_VERSION="${PROJECT_VERSION}")
target_link_libraries(pinbell-host PUBLIC pinbell-os pinbell-public-headers)

# It does not link libpinbell: `pinbell doctor` must run where that is broken.
file(GLOB sources CONFIGURE_DEPENDS checkpoint/*.cpp command/*.cpp doctor/*.cpp stat/*.cpp)
add_executable(pinbell-command ${sources} ../verbs/fault_plan.cpp)
set_target_properties(pinbell-command PROPERTIES OUTPUT_NAME pinbell)
target_link_libraries(pinbell-command PRIVATE pinbell-checkpoints pinbell-host pinbell-verbs-headers
  CLI11::CLI11 PkgConfig::ibverbs PkgConfig::kmod PkgConfig::nl_genl)
configure_file(command/libpinbell-tsan.supp
  ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libpinbell-tsan.supp COPYONLY)

# The launcher is a program of its own, since it needs libpinbell. The fuzz tests link its archive.
file(GLOB sources CONFIGURE_DEPENDS launch/*.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(pinbell-launcher STATIC ${sources})
target_link_libraries(pinbell-launcher PUBLIC pinbell-host pinbell-rendezvous)
add_executable(pinbell-launch launch/main.cpp ../tensor/group/roster.cpp)
target_link_libraries(pinbell-launch PRIVATE pinbell-launcher pinbell CLI11::CLI11)

file(GLOB sources CONFIGURE_DEPENDS validation/*.cpp)
list(FILTER sources EXCLUDE REGEX "/copy(bw|lat)\\.cpp$")
add_library(pinbell-validation STATIC ${sources})
target_link_libraries(pinbell-validation
  PUBLIC pinbell pinbell-host PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
foreach(tool copybw copylat)
  add_executable(pinbell_${tool} validation/${tool}.cpp)
  target_link_libraries(pinbell_${tool} PRIVATE pinbell-validation PkgConfig::ibverbs)
endforeach()

use_precompiled_headers(
  pinbell-host pinbell-command pinbell-launcher pinbell-launch pinbell-validation)
