target_sources(pinbell_tensor_tests PRIVATE roster_test.cpp)

add_executable(pinbell_example_embedding ${PROJECT_SOURCE_DIR}/userspace/examples/embedding.cpp)
target_link_libraries(pinbell_example_embedding PRIVATE pinbell-tensor)
