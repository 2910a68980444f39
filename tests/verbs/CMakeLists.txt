file(GLOB sources CONFIGURE_DEPENDS fixture/*.cpp)
add_library(pinbell_verbs_fixture STATIC ${sources})
target_link_libraries(pinbell_verbs_fixture PUBLIC pinbell_test_harness PkgConfig::ibverbs)
# Headers only: the programs also run without libpinbell.
target_include_directories(pinbell_verbs_fixture PUBLIC ${PROJECT_SOURCE_DIR}/userspace/include)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(pinbell_sanity ${sources})
target_include_directories(pinbell_sanity PRIVATE ${PROJECT_SOURCE_DIR}/kernel)
target_link_libraries(pinbell_sanity PRIVATE pinbell_verbs_fixture)
use_precompiled_headers(pinbell_verbs_fixture pinbell_sanity)
