# In a directory of its own, so that nothing else finds it.
add_library(pinbell_cuda_stub SHARED cuda_stub.cpp)
set_target_properties(pinbell_cuda_stub PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libpinbell-stubs)
target_include_directories(pinbell_cuda_stub PRIVATE ..)
target_link_libraries(pinbell_cuda_stub PRIVATE Threads::Threads)

add_library(pinbell_api_fixture OBJECT fixture.cpp main.cpp)
target_link_libraries(pinbell_api_fixture PUBLIC pinbell_test_harness pinbell)

add_executable(pinbell_api_tests
  cuda.cpp dma_buffers.cpp errors.cpp exhaustion.cpp late_libibverbs.cpp mappings.cpp handshake.cpp
  posting.cpp queues.cpp stream_cases.cpp streams.cpp unmapping.cpp wrapper.cpp)
target_link_libraries(pinbell_api_tests
  PRIVATE pinbell_api_fixture pinbell_cuda_stub pinbell_test_resource_fault ${CMAKE_DL_LIBS})
use_precompiled_headers(pinbell_api_fixture pinbell_api_tests)
