pkg_check_modules(nl_genl REQUIRED IMPORTED_TARGET libnl-genl-3.0)

file(GLOB sources CONFIGURE_DEPENDS *.cpp support/*.cpp)
add_executable(pinbell_module_tests ${sources})
target_include_directories(pinbell_module_tests PRIVATE ${PROJECT_SOURCE_DIR}/kernel)
target_compile_definitions(pinbell_module_tests PRIVATE PINBELL_VERSION="${PROJECT_VERSION}")
target_link_libraries(pinbell_module_tests PRIVATE pinbell_test_harness PkgConfig::nl_genl)
use_precompiled_headers(pinbell_module_tests)
