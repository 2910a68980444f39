file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(pinbell_cm_tests ${sources})
target_link_libraries(pinbell_cm_tests PRIVATE
  pinbell_test_harness pinbell_test_resource_fault PkgConfig::rdmacm PkgConfig::ibverbs ${CMAKE_DL_LIBS})
use_precompiled_headers(pinbell_cm_tests)
