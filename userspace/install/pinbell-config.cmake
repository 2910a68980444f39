# pinbell::pinbell  the native calls, and libibverbs
# pinbell::tensor   the same, and the C++ library for tensors
# pinbell::preload  the native calls, and the program has the device pinbell0 without `pinbell run`
find_library(pinbell_IBVERBS_LIBRARY ibverbs)
find_path(pinbell_IBVERBS_INCLUDE_DIR infiniband/verbs.h)
if(NOT pinbell_IBVERBS_LIBRARY OR NOT pinbell_IBVERBS_INCLUDE_DIR)
  set(pinbell_FOUND FALSE)
  set(pinbell_NOT_FOUND_MESSAGE "pinbell needs libibverbs-dev (deb) or rdma-core-devel (rpm)")
  return()
endif()

if(NOT TARGET pinbell::pinbell)
  include("${CMAKE_CURRENT_LIST_DIR}/pinbell-targets.cmake")
  target_include_directories(pinbell::pinbell INTERFACE "${pinbell_IBVERBS_INCLUDE_DIR}")
  target_link_libraries(pinbell::pinbell INTERFACE "${pinbell_IBVERBS_LIBRARY}")
  # This puts the preload ahead of libibverbs, and lets an installed program find it.
  target_link_libraries(pinbell::preload INTERFACE pinbell::pinbell)
  target_link_options(pinbell::preload INTERFACE
    "LINKER:-rpath,$<TARGET_FILE_DIR:pinbell::preload>")
endif()
