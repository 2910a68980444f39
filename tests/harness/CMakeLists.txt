add_library(pinbell_test_harness STATIC
  seeded_random.cpp check.cpp child_process.cpp container.cpp supervisor.cpp fd_passing.cpp peer.cpp runner.cpp)
target_include_directories(pinbell_test_harness PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(pinbell_test_harness PRIVATE PkgConfig::cunit PUBLIC Threads::Threads)

# Replaces operator new in the programs that link it, and libpinbell's malloc.
if(PINBELL_TESTS)
  add_library(pinbell_test_resource_fault OBJECT heap_hooks.cpp got_hooks.cpp resource_fault.cpp)
  target_link_libraries(pinbell_test_resource_fault PUBLIC pinbell_test_harness)
endif()
