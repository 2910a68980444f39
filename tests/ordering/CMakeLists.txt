# The link layer's own sources, compiled with the model checker's atomics. Not every distribution
# has Relacy; its tests are then reported as skipped.
find_path(relacy_directory relacy/relacy.hpp)
if(NOT relacy_directory OR CMAKE_CROSSCOMPILING)
  return()
endif()

add_library(pinbell_explorer OBJECT explorer.cpp)
target_include_directories(pinbell_explorer PRIVATE ..)
# Relacy is older than C++17, and its threads are fibres that longjmp() between stacks.
set_target_properties(pinbell_explorer PROPERTIES CXX_STANDARD 14)
target_compile_options(pinbell_explorer PRIVATE -U_FORTIFY_SOURCE)

set(checked
  link/consumer.cpp link/doorbell.cpp link/imports.cpp link/peer.cpp link/producer.cpp
  link/producer_delivery.cpp link/range_allocator.cpp link/remote_channels.cpp
  link/remote_memory.cpp link/revocable_mapping.cpp link/shared_segment.cpp link/tx_channel.cpp
  os/biased_lock.cpp)
list(TRANSFORM checked PREPEND ${PROJECT_SOURCE_DIR}/userspace/)

add_executable(pinbell_ordering_tests ${checked} no_monitor.cpp protocols.cpp)
target_compile_options(pinbell_ordering_tests PRIVATE -include ${CMAKE_CURRENT_SOURCE_DIR}/atomics.h)
use_precompiled_headers(pinbell_ordering_tests)
# The operator new of the resource fault library replaces Relacy's, which lacks some overloads.
target_link_libraries(pinbell_ordering_tests
  PRIVATE pinbell_explorer pinbell_test_resource_fault pinbell-link-headers pinbell-os)
