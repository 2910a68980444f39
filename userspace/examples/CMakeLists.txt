# Builds the examples against an installed pinbell: cmake -S . -B /tmp/examples
cmake_minimum_required(VERSION 3.20)
project(pinbell-examples LANGUAGES C CXX)

find_package(pinbell REQUIRED)

add_executable(rdma_write rdma_write.c)
target_link_libraries(rdma_write PRIVATE pinbell::preload)

add_executable(hello hello.c)
target_link_libraries(hello PRIVATE pinbell::pinbell)

add_executable(tensors tensors.cpp)
target_link_libraries(tensors PRIVATE pinbell::tensor)

add_executable(embedding embedding.cpp)
target_link_libraries(embedding PRIVATE pinbell::tensor)
