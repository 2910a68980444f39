add_executable(pinbell_tensor_tests callbacks_test.cpp checkpoint_test.cpp saving_test.cpp
  buffer_mapping_test.cpp ${PROJECT_SOURCE_DIR}/userspace/tensor/slices/buffer_mapping.cpp)
target_include_directories(pinbell_tensor_tests PRIVATE ..)
target_link_libraries(pinbell_tensor_tests PRIVATE pinbell-rendezvous pinbell-tensor-headers pinbell-tensor
  GTest::gtest_main)

# These run across processes, and on any device.
add_executable(pinbell_slice_tests fetching.cpp publishing.cpp)
target_link_libraries(pinbell_slice_tests PRIVATE pinbell_api_fixture pinbell-tensor)

add_executable(pinbell_example_tensors ${PROJECT_SOURCE_DIR}/userspace/examples/tensors.cpp)
target_link_libraries(pinbell_example_tensors PRIVATE pinbell-tensor)

use_system_runtime(pinbell_tensor_tests pinbell_slice_tests pinbell_example_tensors)
use_precompiled_headers(pinbell_tensor_tests pinbell_slice_tests)
