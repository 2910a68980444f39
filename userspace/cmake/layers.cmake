# One target for each layer. A target sees only the headers of the layers that it links, so an
# include that points up does not compile.

# Defines pinbell-LAYER-headers, whose include directory holds nothing but a link to the layer.
function(add_layer_headers layer)
  set(directory ${PROJECT_BINARY_DIR}/layers/${layer})
  file(MAKE_DIRECTORY ${directory})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/userspace/${layer} ${directory}/${layer} SYMBOLIC)
  add_library(pinbell-${layer}-headers INTERFACE)
  target_include_directories(pinbell-${layer}-headers INTERFACE ${directory})
  target_link_libraries(pinbell-${layer}-headers INTERFACE ${ARGN})
endfunction()

# Defines pinbell-LAYER from all sources of userspace/LAYER. The remaining arguments are what its
# headers need: other layers' headers, and libraries.
function(add_layer layer type)
  add_layer_headers(${layer} ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/userspace/${layer}/*.cpp)
  add_library(pinbell-${layer} ${type} ${sources})
  target_link_libraries(pinbell-${layer} PUBLIC pinbell-${layer}-headers)
  target_compile_options(pinbell-${layer} PRIVATE -fvisibility=hidden -fvisibility-inlines-hidden)
  use_precompiled_headers(pinbell-${layer})
endfunction()

# Defines a target with the include directories of a pkg-config module, and not its libraries.
function(add_system_headers target)
  add_library(${target} INTERFACE)
  target_include_directories(${target} SYSTEM INTERFACE ${ARGN})
endfunction()
