file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(pinbell_unit_tests ${sources})
target_link_libraries(pinbell_unit_tests PRIVATE pinbell-core GTest::gtest_main)
use_precompiled_headers(pinbell_unit_tests)
